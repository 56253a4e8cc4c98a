//! A comment as it was when it was read, and assertions on its text.

use jiff::Timestamp;

use super::forge::User;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comment {
    pub id: u64,
    pub author: User,
    pub body: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Comment {
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let body = &self.body;
        assert!(body.contains(text), "{text:?} is missing from:\n{body}");
        self
    }

    #[track_caller]
    pub fn omits(&self, text: &str) -> &Self {
        let body = &self.body;
        assert!(!body.contains(text), "{text:?} should not be in:\n{body}");
        self
    }

    /// What a reader sees without opening a fold.
    pub fn unfolded(&self) -> Self {
        Self { body: self.body.split("<details").next().unwrap().to_owned(), ..self.clone() }
    }

    /// The first `/plangate VERB HEX` that the comment offers for copying.
    pub fn command(&self, verb: &str) -> Option<String> {
        let prefix = format!("/plangate {verb} ");
        self.body.split(&prefix).skip(1).find_map(|rest| {
            let id: String = rest.chars().take_while(char::is_ascii_hexdigit).collect();
            // Shorter runs are words that happen to start with a to f.
            (id.len() >= 7).then(|| format!("{prefix}{id}"))
        })
    }
}
