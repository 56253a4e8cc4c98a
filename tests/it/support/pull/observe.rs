//! What plangate shows on a pull request. Each single thing is waited for; lists are read at once.

use super::Pull;
use crate::support::comment::Comment;
use crate::support::commit::PLAN;
use crate::support::forge::{State, Status, User};

const SUMMARY: &str = "<!-- plangate:summary -->";
const MERGE: &str = "<!-- plangate:merge -->";
const ALERT: &str = "<!-- plangate:alert";

impl Pull<'_> {
    #[track_caller]
    pub fn plan_passes(&self) -> Status {
        self.head().plan_passes()
    }

    #[track_caller]
    pub fn plan_fails(&self) -> Status {
        self.head().plan_fails()
    }

    /// Waits for `plangate/plan` to be anything but pending.
    #[track_caller]
    pub fn plan_verdict(&self) -> Status {
        self.head().reaches(PLAN, &[State::Success, State::Failure])
    }

    /// From the summary's footer.
    #[track_caller]
    pub fn plan_id(&self) -> String {
        let body = self.summary_saying("plan id `").body;
        body.split("plan id `").nth(1).unwrap()[..10].to_owned()
    }

    #[track_caller]
    pub fn plan_is_pending(&self) -> Status {
        self.head().reaches(PLAN, &[State::Pending])
    }

    /// The states that `plangate/plan` has had on the present head, oldest first.
    pub fn plan_history(&self) -> Vec<State> {
        self.head().plan_history()
    }

    #[track_caller]
    pub fn summary(&self) -> Comment {
        self.summary_saying("")
    }

    #[track_caller]
    pub fn summary_saying(&self, text: &str) -> Comment {
        self.the_only(SUMMARY, text)
    }

    /// The comment with the results of the merge and any recovery plan.
    #[track_caller]
    pub fn merge_comment(&self) -> Comment {
        self.merge_comment_saying("")
    }

    #[track_caller]
    pub fn merge_comment_saying(&self, text: &str) -> Comment {
        self.the_only(MERGE, text)
    }

    /// The newest announcement of a refusal.
    #[track_caller]
    pub fn alert(&self) -> Comment {
        self.bot_says(ALERT)
    }

    pub fn alerts(&self) -> Vec<Comment> {
        self.bot_comments_with(ALERT)
    }

    #[track_caller]
    pub fn reply_to(&self, command: &Comment) -> Comment {
        self.the_only(&reply_marker(command), "")
    }

    pub fn replies_to(&self, command: &Comment) -> Vec<Comment> {
        self.bot_comments_with(&reply_marker(command))
    }

    /// The bot's newest comment with this text.
    #[track_caller]
    pub fn bot_says(&self, text: &str) -> Comment {
        let what = format!("the bot to say {text:?} on #{}", self.number);
        self.world.wait_until(&what, || self.bot_comments_with(text).pop())
    }

    pub fn bot_comments(&self) -> Vec<Comment> {
        self.bot_comments_with("")
    }

    pub fn comments(&self) -> Vec<Comment> {
        self.world.forge().comments(self.number)
    }

    /// The `/plangate approve ID` of the merge comment if there is one, else of the summary.
    #[track_caller]
    pub fn approve_command(&self) -> String {
        self.offered("approve")
    }

    /// The `/plangate apply ID` of the merge comment if there is one, else of the summary.
    #[track_caller]
    pub fn apply_command(&self) -> String {
        self.offered("apply")
    }

    /// The `/plangate allow SHA` for the present head.
    #[track_caller]
    pub fn allow_command(&self) -> String {
        self.summary_saying(&format!("/plangate allow {}", &self.head().sha[..7]));
        self.offered("allow")
    }

    #[track_caller]
    fn offered(&self, verb: &str) -> String {
        let what = format!("`/plangate {verb}` to be offered on #{}", self.number);
        self.world.wait_until(&what, || {
            let comments = self.bot_comments();
            let marked = |marker| comments.iter().find(|c| c.body.contains(marker));
            marked(MERGE).or_else(|| marked(SUMMARY))?.command(verb)
        })
    }

    #[track_caller]
    fn the_only(&self, marker: &str, text: &str) -> Comment {
        let what = format!("{marker} to say {text:?} on #{}", self.number);
        self.world.wait_until(&what, || {
            let mut marked = self.bot_comments_with(marker);
            assert!(marked.len() <= 1, "{marker} is in several comments");
            marked.pop().filter(|comment| comment.body.contains(text))
        })
    }

    fn bot_comments_with(&self, text: &str) -> Vec<Comment> {
        let mut comments = self.comments();
        comments.retain(|comment| comment.author == User::Bot && comment.body.contains(text));
        comments
    }
}

fn reply_marker(command: &Comment) -> String {
    format!("<!-- plangate:reply:{} -->", command.id)
}
