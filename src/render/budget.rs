//! Shares a comment's size among its parts, the most important first.

use serde::Serialize;

/// GitHub takes 65,536 characters. The rest is kept for the lead, the footer and the headings.
/// Bytes are counted, which are never fewer than characters.
const ROOM: usize = 54_000;
/// More than any template puts around one entry of a list.
const AROUND_AN_ENTRY: usize = 24;

pub struct Budget {
    left: usize,
}

/// The entries that fit, and how many did not.
#[derive(Serialize)]
pub struct Fitted<T> {
    pub shown: Vec<T>,
    pub left_out: usize,
}

impl<T> Default for Fitted<T> {
    fn default() -> Self {
        Self { shown: Vec::new(), left_out: 0 }
    }
}

impl Budget {
    pub fn of_comment() -> Self {
        Self { left: ROOM }
    }

    /// Whether `bytes` fit. If so, they are spent.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.left.checked_sub(bytes).map(|left| self.left = left).is_some()
    }

    /// Gives `part` one of `shares` equal shares of what is left, and takes back what it does not use.
    pub fn lend<T>(&mut self, shares: usize, part: impl FnOnce(&mut Self) -> T) -> T {
        let mut share = Self { left: self.left / shares };
        self.left -= share.left;
        let result = part(&mut share);
        self.left += share.left;
        result
    }

    /// Takes entries from the front, up to `percent` of what is left. Only those taken are built.
    pub fn fit<S, T: Serialize>(
        &mut self,
        percent: usize,
        sources: impl IntoIterator<Item = S>,
        mut entry: impl FnMut(S) -> T,
    ) -> Fitted<T> {
        let floor = self.left - self.left * percent / 100;
        let mut sources = sources.into_iter();
        let mut shown = Vec::new();
        while let Some(source) = sources.next() {
            let entry = entry(source);
            let size = serde_json::to_vec(&entry).map_or(usize::MAX, |json| json.len() + AROUND_AN_ENTRY);
            if size > self.left - floor {
                return Fitted { shown, left_out: 1 + sources.count() };
            }
            self.left -= size;
            shown.push(entry);
        }
        Fitted { shown, left_out: 0 }
    }
}
