//! `--env-file`: variables from a file, such as the one that `plangate setup` writes.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::CommandFactory;

use super::{Cli, Usage};
use crate::config;

/// It is looked for ahead of the other flags, whose variables it may set.
pub fn named() -> Option<PathBuf> {
    Cli::command().ignore_errors(true).try_get_matches().ok()?.remove_one("env_file")
}

/// Before any thread starts. A variable that is set already wins.
pub fn load(path: &Path) -> anyhow::Result<()> {
    let text = config::decode(&std::fs::read(path).with_context(|| format!("reading {}", path.display()))?);
    // The parser's own message would quote the line, which can hold a secret.
    dotenvy::from_read(text.as_bytes()).map_err(|error| {
        let line = match error {
            dotenvy::Error::LineParse(bad, _) => {
                text.lines().position(|line| bad.lines().next().is_some_and(|bad| line.ends_with(bad)))
            }
            _ => None,
        };
        let line = line.map(|index| format!(", line {}", index + 1)).unwrap_or_default();
        Usage(format!(
            "{}{line}: expected NAME=value, with single quotes around a value that has spaces",
            path.display()
        ))
        .into()
    })
}
