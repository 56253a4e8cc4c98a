//! The one redactor, for all that is stored, logged or published.
//!
//! It masks secrets that are known by value, also where they were encoded, and text that looks
//! like a secret. The engine's own marks are the business of `plan`, which makes values known.

mod known;
mod telling;

use std::ops::Range;
use std::sync::Arc;

use self::known::Known;
use self::telling::is_public_variable;
pub use self::telling::{is_ordinary, is_telling};
use crate::model::address;

pub const MASK: &str = "(sensitive)";

#[derive(Clone, Default)]
pub struct Redactor(Vec<Arc<Known>>);

impl Redactor {
    /// One that knows these secrets too.
    pub fn and<T: AsRef<str>>(&self, secrets: impl IntoIterator<Item = T>) -> Self {
        Self(self.0.iter().cloned().chain(Known::new(secrets).map(Arc::new)).collect())
    }

    /// The same for the values of variables, unless they are plainly no secrets.
    pub fn and_variables<'a>(&self, variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        self.and(
            variables
                .into_iter()
                .filter(|(name, value)| !is_public_variable(name, value))
                .map(|(_, value)| value),
        )
    }

    /// For output that comes a line at a time, where no secret of several lines is ever seen whole.
    pub fn for_lines(&self) -> Self {
        self.and(self.0.iter().flat_map(|known| known.short_lines()))
    }

    /// Where `text` holds secrets that are known by value, in order.
    pub fn known_in(&self, text: &str) -> Vec<Range<usize>> {
        joined(self.0.iter().flat_map(|known| known.find(text)).collect())
    }

    /// Where it holds those, or what looks like a secret.
    pub fn secrets_in(&self, text: &str) -> Vec<Range<usize>> {
        joined(self.known_in(text).into_iter().chain(telling::find(text)).collect())
    }

    pub fn mask(&self, text: &str) -> String {
        cover(text, &self.secrets_in(text))
    }

    /// Only an instance's key can come from a value. The names in the code stay readable.
    pub fn mask_address(&self, address: &str) -> String {
        let piece = |piece: &str| match piece.strip_prefix("[\"").and_then(|key| key.strip_suffix("\"]")) {
            Some(key) => format!("[\"{}\"]", self.mask(key)),
            None => piece.to_owned(),
        };
        address::pieces(address).map(piece).collect()
    }
}

/// `text` with the mask in place of each span.
pub fn cover(text: &str, spans: &[Range<usize>]) -> String {
    let (mut covered, mut from) = (String::new(), 0);
    for span in spans {
        covered.extend([&text[from..span.start], MASK]);
        from = span.end;
    }
    covered + &text[from..]
}

fn joined(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

#[cfg(test)]
mod tests;
