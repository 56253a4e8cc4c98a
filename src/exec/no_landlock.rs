//! Other systems than Linux confine nothing.

use std::io;
use std::path::Path;

use super::sandbox::Paths;

pub fn gaps() -> Option<Vec<&'static str>> {
    None
}

pub fn confine(_: &mut tokio::process::Command, _: &Paths) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn within<T: Send>(_: &Path, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    work()
}
