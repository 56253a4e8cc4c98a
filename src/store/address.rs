//! Where the database is.

use std::fmt;
use std::path::{Path, PathBuf};

use url::Url;

/// It has no `Debug`, since it can hold a password.
#[derive(Clone)]
pub enum Address {
    /// SQLite, at an absolute path.
    File(PathBuf),
    /// PostgreSQL, which several replicas can share.
    Server(Url),
}

impl Address {
    pub fn in_dir(data_dir: &Path) -> Self {
        Self::File(data_dir.join(super::FILE_NAME))
    }

    /// No error quotes the text.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected postgres://USER:PASSWORD@HOST/DATABASE, with special characters percent-encoded, or sqlite:FILE";
        if let Some(rest) = text.strip_prefix("sqlite:") {
            let file =
                rest.strip_prefix("//").unwrap_or(rest).split('?').next().filter(|file| *file != ":memory:");
            return file.and_then(|file| std::path::absolute(file).ok()).map(Self::File).ok_or(EXPECTED);
        }
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        url.map(Self::Server).ok_or(EXPECTED)
    }

    pub fn password(&self) -> Option<String> {
        let Self::Server(url) = self else { return None };
        let as_pair = format!(
            "password={}",
            url.password().unwrap_or_default().replace('+', "%2B").replace('&', "%26")
        );
        let mut pairs = url.query_pairs().chain(form_urlencoded::parse(as_pair.as_bytes()));
        pairs
            .find(|(name, value)| name == "password" && !value.is_empty())
            .map(|(_, value)| value.into_owned())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => file.display().fmt(f),
            Self::Server(url) => {
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                write!(f, "postgres://{}{port}{}", url.host_str().unwrap_or_default(), url.path())
            }
        }
    }
}
