//! The change that one commit makes. Changes are joined with `+`, and the later one wins.

use std::ops::Add;

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Files(pub(super) Vec<(String, Edit)>);

#[derive(Clone, Debug)]
pub(super) enum Edit {
    Write { mode: &'static str, bytes: Vec<u8> },
    Submodule(String),
    Delete,
}

pub fn file(path: &str, content: impl AsRef<[u8]>) -> Files {
    write(path, "100644", content.as_ref())
}

pub fn executable(path: &str, script: &str) -> Files {
    write(path, "100755", script.as_bytes())
}

pub fn symlink(path: &str, target: &str) -> Files {
    write(path, "120000", target.as_bytes())
}

pub fn submodule(path: &str, commit: &str) -> Files {
    Files(vec![(path.to_owned(), Edit::Submodule(commit.to_owned()))])
}

/// The repository's `plangate.yaml`.
pub fn settings(yaml: &str) -> Files {
    file("plangate.yaml", yaml)
}

/// Deletes a file or a whole directory.
pub fn delete(path: &str) -> Files {
    Files(vec![(path.to_owned(), Edit::Delete)])
}

fn write(path: &str, mode: &'static str, bytes: &[u8]) -> Files {
    let bytes = bytes.to_vec();
    Files(vec![(path.to_owned(), Edit::Write { mode, bytes })])
}

impl Add for Files {
    type Output = Self;

    fn add(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }
}

impl FromIterator<Files> for Files {
    fn from_iter<I: IntoIterator<Item = Files>>(changes: I) -> Self {
        changes.into_iter().fold(Self::default(), Add::add)
    }
}
