//! `plangate.yaml`. A mistake is an error that names its line; nothing is guessed or ignored.

pub mod allowlist;
pub mod credentials;
mod gate;
pub mod paths;
pub mod server;
mod span;
mod stacks;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Spanned, UserMessageFormatter};

pub use self::gate::{Gate, Stated};
use self::paths::Glob;
pub use self::span::Span;
pub use self::stacks::{ApplySetting, StackEntry};
use crate::model::prose::{Prose, prose};

/// The second is accepted too, but not both.
pub const FILE_NAMES: [&str; 2] = ["plangate.yaml", "plangate.yml"];
const LARGEST_FILE: usize = 1 << 20;
const MOST_PATTERNS: usize = 2000;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "or_default")]
    pub ignore: Vec<Glob>,
    pub verify_after: Option<Span>,
    pub max_age: Option<Span>,
    pub drift: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    pub drafts: Drafts,
    #[serde(deserialize_with = "or_default")]
    pub stacks: Vec<Spanned<StackEntry>>,
    #[serde(deserialize_with = "or_default")]
    pub gate: Gate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drafts {
    #[default]
    OnPush,
    OnRequest,
}

/// For a key with nothing after it, as when all its lines are commented out.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(value: D) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

/// A file's text, whichever byte order mark it was saved with.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// What is wrong in a settings file, and where.
#[derive(Debug)]
pub struct Mistake {
    line: u64,
    what: Prose,
}

impl Mistake {
    /// At the place where `value` is written.
    pub fn at<T>(value: &Spanned<T>, what: Prose) -> Self {
        Self { line: value.referenced.line(), what }
    }

    pub fn in_file(&self, file: &str) -> Prose {
        prose!("{}, line {}: {}", file, self.line, self.what)
    }
}

fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T, Mistake> {
    if text.len() > LARGEST_FILE {
        return Err(Mistake { line: 1, what: prose!("the file is larger than the limit of 1 MiB.") });
    }
    let parsed: Result<Option<T>, _> = serde_saphyr::from_str(text);
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        let message = error.without_snippet().render_with_formatter(&UserMessageFormatter);
        Mistake {
            line: error.location().map_or(1, |at| at.line()),
            what: prose!("{}", plain_words(&message)),
        }
    })
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let settings: Self = parse(text)?;
        let dirs = settings.stacks.iter().map(|entry| &entry.value.dir);
        if dirs.chain(&settings.ignore).filter(|glob| !glob.is_literal()).count() > MOST_PATTERNS {
            return Err(Mistake {
                line: 1,
                what: prose!("there are more than the limit of {} patterns with wildcards.", MOST_PATTERNS),
            });
        }
        settings.gates().try_for_each(Gate::check)?;
        settings.stacks.iter().try_for_each(stacks::check)?;
        Ok(settings)
    }

    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        [&self.gate].into_iter().chain(self.stacks.iter().map(|entry| &entry.value.gate))
    }

    /// The entries for a stack in `dir`. Later ones win.
    pub fn entries_for(&self, dir: &str, workspace: &str) -> Vec<&Spanned<StackEntry>> {
        let matching = self.stacks.iter().filter(|entry| entry.value.dir.matches(dir));
        let (own, mut entries): (Vec<_>, Vec<_>) = matching.partition(|entry| entry.value.declares_stack());
        entries.extend(own.into_iter().filter(|entry| entry.value.workspace() == workspace));
        entries
    }

    pub fn stated(&self, entries: &[&Spanned<StackEntry>]) -> Stated {
        Stated::of([&self.gate], entries.iter().map(|entry| &entry.value.gate))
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
        ("invalid u64", "expected a whole number, without quotes"),
    ];
    words.iter().fold(message.to_owned(), |message, (theirs, ours)| message.replace(theirs, ours))
}

/// A mistake at the place in the repository's settings where `value` is written.
pub fn mistake_at<T>(value: &Spanned<T>, what: &Prose) -> Prose {
    Mistake::at(value, what.clone()).in_file(FILE_NAMES[0])
}

/// " Did you mean `x`?" for the nearest of `known`, if one is near.
pub fn suggestion<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Prose {
    let scored = known.into_iter().map(|name| (strsim::damerau_levenshtein(wrong, name), name));
    let nearest = scored.min().filter(|(distance, name)| *distance <= name.len().div_ceil(3));
    nearest.map(|(_, name)| prose!(" Did you mean {}?", name)).unwrap_or_default()
}

#[cfg(test)]
mod tests;
