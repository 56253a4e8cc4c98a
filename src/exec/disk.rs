//! A run is refused on a disk that is nearly full, where an apply could not record what it does.

use std::path::Path;

use anyhow::ensure;

pub fn has_room(dir: &Path, needed_mib: u64) -> anyhow::Result<()> {
    let disk = rustix::fs::statvfs(dir)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize) >> 20;
    ensure!(
        free >= needed_mib,
        "the disk is nearly full: {} has {free} MiB free, and a run needs {needed_mib} MiB. Ask plangate's operator to make room",
        dir.display()
    );
    Ok(())
}
