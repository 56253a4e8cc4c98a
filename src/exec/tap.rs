//! Hands a program's output on line by line, while it runs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

/// A longer line is dropped: a part of one could hold a part of a secret, which nothing would recognise.
const LONGEST_LINE: usize = 256 << 10;
pub(super) const CHUNK: usize = 64 << 10;
const BETWEEN_READS: Duration = Duration::from_millis(200);

pub struct Tap<'a> {
    listener: Box<dyn FnMut(&str) + Send + 'a>,
    line: Vec<u8>,
    heard: u64,
}

impl<'a> Tap<'a> {
    pub fn new(listener: impl FnMut(&str) + Send + 'a) -> Self {
        Self { listener: Box::new(listener), line: Vec::new(), heard: 0 }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.heard += bytes.len() as u64;
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.line.len() <= LONGEST_LINE {
                self.line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    pub fn end_line(&mut self) {
        if (1..=LONGEST_LINE).contains(&self.line.len()) {
            (self.listener)(String::from_utf8_lossy(&self.line).trim_end());
        }
        self.line.clear();
    }

    /// Reads what the program has added to `file`, up to `limit` bytes in all.
    pub(super) async fn catch_up(&mut self, file: &File, limit: u64) {
        let mut chunk = vec![0; CHUNK];
        while self.heard < limit
            && let Ok(read @ 1..) = file.read_at(&mut chunk, self.heard)
        {
            self.feed(&chunk[..read]);
            tokio::task::yield_now().await;
        }
    }

    pub(super) async fn follow(&mut self, file: &File, limit: u64) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(BETWEEN_READS).await;
            self.catch_up(file, limit).await;
        }
    }
}
