//! The real programs and published descriptions that the tests use, installed on first need.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::process::output_of;

static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let installer = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/install-tools");
    output_of(&mut Command::new(installer)).into()
});

/// A path within the tools' directory, such as `bin/tofu` or `github/examples.json`.
pub fn path(relative: &str) -> PathBuf {
    DIRECTORY.join(relative)
}
