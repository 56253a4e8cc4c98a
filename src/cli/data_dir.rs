//! The data directory and the seal key.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretString};

use super::{Usage, secrets};
use crate::store::{self, SealKey, Store};

#[derive(clap::Args)]
pub struct DataDir {
    /// Where the database, the seal key and the Git mirrors are kept
    #[arg(long = "data-dir", env = "PLANGATE_DATA_DIR", value_name = "DIR", default_value = "plangate-data")]
    pub path: PathBuf,
}

impl DataDir {
    /// For the commands that work beside a service.
    pub fn existing(&self) -> anyhow::Result<PathBuf> {
        let path = std::path::absolute(&self.path)?;
        ensure!(
            path.join(store::FILE_NAME).exists(),
            "{} holds no database: name plangate's --data-dir",
            path.display()
        );
        Ok(path)
    }

    /// For those that touch nothing that is sealed, and so need not be given the key.
    pub async fn open_without_key(&self) -> anyhow::Result<Store> {
        Store::open(&self.existing()?, SealKey::new(store::random())).await
    }
}

/// From `PLANGATE_SEAL_KEY`, else from the data directory, where it is made once.
pub fn seal_key(data_dir: &Path) -> anyhow::Result<SealKey> {
    let file = data_dir.join("seal.key");
    let (text, source) = match secrets::read("PLANGATE_SEAL_KEY")? {
        Some(text) => (text, "PLANGATE_SEAL_KEY".to_owned()),
        None => {
            if !file.exists() {
                make_key(data_dir, &file)?;
            }
            let text = fs::read_to_string(&file).with_context(|| format!("reading {}", file.display()))?;
            (SecretString::from(text.trim()), file.display().to_string())
        }
    };
    let key = BASE64_STANDARD.decode(text.expose_secret()).ok().and_then(|bytes| bytes.try_into().ok());
    Ok(SealKey::new(key.ok_or_else(|| {
        Usage(format!("{source} must be 32 bytes in base64, as `openssl rand -base64 32` prints"))
    })?))
}

fn make_key(data_dir: &Path, file: &Path) -> anyhow::Result<()> {
    if data_dir.join(store::FILE_NAME).exists() {
        bail!(
            "{} has a database but no seal key: set PLANGATE_SEAL_KEY, or restore {}",
            data_dir.display(),
            file.display()
        );
    }
    let partial = file.with_extension("new");
    let write = || {
        let mut out = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        writeln!(out, "{}", BASE64_STANDARD.encode(store::random::<32>()))?;
        out.sync_all()?;
        fs::rename(&partial, file)?;
        File::open(data_dir)?.sync_all()
    };
    write().with_context(|| format!("writing {}", file.display()))
}

/// Held for as long as the service runs, since a second one would take over its runs.
pub fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let lock =
        File::create(data_dir.join("lock")).with_context(|| format!("writing to {}", data_dir.display()))?;
    lock.try_lock().with_context(|| format!("another plangate is using {}", data_dir.display()))?;
    Ok(lock)
}
