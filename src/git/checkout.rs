//! Writes a tree into an empty directory, byte for byte: no filters, so the digest is what runs.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use anyhow::{Context, ensure};

use super::Mirror;
use crate::config::paths;
use crate::discover::is_cached;
use crate::discover::tree::{Entry, Kind};
use crate::model::ids::Sha;

const LARGEST_CHECKOUT_GIB: usize = 8;

impl Mirror {
    pub fn check_out(&self, tree: &Sha, into: &Path) -> anyhow::Result<()> {
        // A committed `.terraform` could choose the workspace, the providers and the modules.
        let (mut entries, objects, mut size) = (self.entries(tree)?, self.0.odb()?, 0);
        entries.retain(|path, _| !is_cached(path));
        for entry in entries.values().filter(|entry| entry.kind != Kind::Submodule) {
            size += objects.read_header(entry.id.parse()?)?.0;
            ensure!(
                size >> 30 < LARGEST_CHECKOUT_GIB,
                "the repository's files are larger than the limit of {LARGEST_CHECKOUT_GIB} GiB"
            );
        }
        for (path, entry) in &entries {
            self.write(into, path, entry).with_context(|| format!("checking out {path}"))?;
        }
        Ok(())
    }

    fn write(&self, into: &Path, path: &str, entry: &Entry) -> anyhow::Result<()> {
        fs::create_dir_all(into.join(paths::parent(path)))?;
        let target = into.join(path);
        let mode = match entry.kind {
            Kind::Submodule => return Ok(fs::create_dir(target)?),
            Kind::Link => return Ok(symlink(OsStr::from_bytes(&self.blob(&entry.id)?), target)?),
            Kind::Executable => 0o755,
            Kind::File => 0o644,
        };
        Ok(fs::File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(target)?
            .write_all(&self.blob(&entry.id)?)?)
    }
}
