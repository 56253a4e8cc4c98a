//! `plangate.yaml`. A mistake is an error that names its line; nothing is guessed or ignored.

pub mod allowlist;
mod gate;
pub mod paths;
mod stacks;

use serde::{Deserialize, Deserializer};
use serde_saphyr::{Spanned, UserMessageFormatter};

pub use self::gate::Gate;
use self::paths::Glob;
pub use self::stacks::StackEntry;
use crate::model::prose::{Prose, prose};

/// The second is accepted too, but not both.
pub const FILE_NAMES: [&str; 2] = ["plangate.yaml", "plangate.yml"];
const LARGEST_FILE: usize = 1 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "or_default")]
    pub ignore: Vec<Glob>,
    #[serde(deserialize_with = "or_default")]
    pub stacks: Vec<Spanned<StackEntry>>,
    #[serde(deserialize_with = "or_default")]
    pub gate: Gate,
}

/// For a key with nothing after it, as when all its lines are commented out.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(value: D) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

/// A file's text, whichever byte order mark it was saved with.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self, Prose> {
        if text.len() > LARGEST_FILE {
            return Err(prose!("`plangate.yaml` is larger than the limit of 1 MiB."));
        }
        let settings: Option<Self> = serde_saphyr::from_str(text).map_err(|error| {
            let message = error.without_snippet().render_with_formatter(&UserMessageFormatter);
            mistake(error.location().map_or(1, |at| at.line()), &prose!("{}", plain_words(&message)))
        })?;
        let settings = settings.unwrap_or_default();
        settings.gate.check()?;
        settings.stacks.iter().try_for_each(stacks::check)?;
        Ok(settings)
    }

    /// Everyone that any gate lists.
    pub fn approvers(&self) -> impl Iterator<Item = String> {
        self.stacks
            .iter()
            .map(|entry| &entry.value.gate)
            .chain([&self.gate])
            .flat_map(|gate| gate.rules().quorum.approvers)
    }

    pub fn ignores(&self, path: &str) -> bool {
        self.ignore.iter().any(|glob| glob.covers(path))
    }
}

/// The parser's message without its place, and without the names of events and types.
fn plain_words(message: &str) -> String {
    let message = message.rsplit_once(" at line ").map_or(message, |(what, _)| what);
    let words = [
        ("sequence start", "a list"),
        ("mapping start", "keys with values"),
        ("nonzero usize", "number above 0"),
        ("usize", "number"),
    ];
    words.iter().fold(message.to_owned(), |message, (theirs, ours)| message.replace(theirs, ours))
}

pub fn mistake(line: u64, what: &Prose) -> Prose {
    prose!("`plangate.yaml`, line {}: {}", line, what)
}

/// A mistake at the place where `value` is written.
pub fn mistake_at<T>(value: &Spanned<T>, what: &Prose) -> Prose {
    mistake(value.referenced.line(), what)
}

/// " Did you mean `x`?" for the nearest of `known`, if one is near.
pub fn suggestion<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Prose {
    let scored = known.into_iter().map(|name| (strsim::damerau_levenshtein(wrong, name), name));
    let nearest = scored.min().filter(|(distance, name)| *distance <= name.len().div_ceil(3));
    nearest.map(|(_, name)| prose!(" Did you mean {}?", name)).unwrap_or_default()
}

#[cfg(test)]
mod tests;
