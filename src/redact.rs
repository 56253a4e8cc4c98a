//! Masks known secrets in text that is about to be stored, logged or published.

use aho_corasick::{AhoCorasick, MatchKind};

const MASK: &str = "(secret)";
/// Shorter values, such as `true` or `1`, would mask ordinary words.
const SHORTEST_SECRET: usize = 6;

#[derive(Clone)]
pub struct Redactor {
    secrets: Vec<String>,
    finder: AhoCorasick,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> anyhow::Result<Self> {
        let secrets: Vec<String> =
            secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET).map(str::to_owned).collect();
        Ok(Self {
            finder: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&secrets)?,
            secrets,
        })
    }

    pub fn and<'a>(&'a self, more: impl IntoIterator<Item = &'a str>) -> anyhow::Result<Self> {
        Self::new(self.secrets.iter().map(String::as_str).chain(more))
    }

    pub fn mask(&self, text: &str) -> String {
        let mut masked = String::new();
        self.finder.replace_all_with(text, &mut masked, |_, _, masked| {
            masked.push_str(MASK);
            true
        });
        masked
    }
}
