//! The service's log. Each line goes through the redactor.

use std::io::{self, Write};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::redact::Redactor;

struct Masked(Redactor);

impl Write for Masked {
    /// It is given one whole event at a time.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(self.0.mask(&String::from_utf8_lossy(event)).as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

pub fn start(level: LevelFilter, redactor: Redactor) {
    let log = tracing_subscriber::fmt::layer()
        .with_writer(move || Masked(redactor.clone()))
        .with_ansi(false)
        .with_target(false);
    // Only our own lines: a library's can hold a request's headers.
    tracing_subscriber::registry().with(log).with(Targets::new().with_target("plangate", level)).init();
}
