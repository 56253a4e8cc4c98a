//! The issues that the bot opens. Nobody comments on them here.

use serde_json::{Value, json};

use super::api::{Answer, NOT_FOUND};
use super::hub::Hub;
use crate::support::forge::{Issue, User};

/// Above the numbers of pull requests, which are places in a list.
const FIRST: u64 = 9001;

impl Hub {
    fn own_issue_json(&self, issue: &Issue) -> Value {
        let state = if issue.is_open { "open" } else { "closed" };
        json!({"number": issue.number, "title": issue.title, "body": issue.body, "state": state, "user": self.user_json(User::Bot)})
    }

    pub fn post_issue(&mut self, request: &Value) -> Answer {
        let [title, body] = ["title", "body"].map(|field| request[field].as_str().unwrap().to_owned());
        let issue = Issue { number: FIRST + self.issues.len() as u64, title, body, is_open: true };
        self.issues.push(issue.clone());
        Answer::Created(self.own_issue_json(&issue))
    }

    pub fn patch_issue(&mut self, number: u64, request: &Value) -> Answer {
        let Some(at) = self.issues.iter().position(|issue| issue.number == number) else { return NOT_FOUND };
        let [title, body] = ["title", "body"].map(|field| request[field].as_str().unwrap().to_owned());
        self.issues[at] = Issue { number, title, body, is_open: request["state"] == "open" };
        Answer::One(self.own_issue_json(&self.issues[at]))
    }

    pub fn list_open_issues(&self) -> Answer {
        Answer::List(
            self.issues
                .iter()
                .filter(|issue| issue.is_open)
                .map(|issue| self.own_issue_json(issue))
                .collect(),
        )
    }
}
