//! Finds the comments that are addressed to plangate, and the rights of those who wrote them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::Service;
use crate::discover::Catalog;
use crate::forge;
use crate::model::forge::{Comment, Pull};
use crate::model::ids::{PullNumber, RepoName};
use crate::model::ledger::{Actor, Ledger, RepoRecord};
use crate::model::prose::{Prose, prose};
use crate::reconcile::Request;
use crate::reconcile::command::{self, Command};

/// A comment can appear in the list a little after the time that it bears.
const OVERLAP: SignedDuration = SignedDuration::from_secs(60);

pub struct Addressed {
    pub pull: PullNumber,
    comment: Comment,
    command: Result<Command, Prose>,
}

/// Oldest first. Commands from before the first look are not ours.
pub async fn unanswered(
    service: &Service,
    repo: &RepoName,
    api: &forge::Repo,
    record: Option<&RepoRecord>,
    now: Timestamp,
) -> anyhow::Result<Vec<Addressed>> {
    let (first_seen, read) = record.map_or((now, now), |record| (record.first_seen, record.comments_read));
    let bot = service.forge.bot().await?;
    let comments = api
        .comments_since(read - OVERLAP)
        .await?
        .into_iter()
        .filter(|comment| comment.created >= first_seen && comment.author != *bot);
    let mut addressed = Vec::new();
    for comment in comments.map(|comment| (comment.id, comment)).collect::<BTreeMap<_, _>>().into_values() {
        let (Some(pull), Some(mut command)) = (comment.pull, command::parse(&comment.body)) else { continue };
        let marks = service.store.comment_marks(repo, comment.id).await?;
        // A writer can edit anyone's comment, and it still bears its first author's name.
        if marks.altered || comment.updated != comment.created {
            command = Err(prose!("an edited comment never counts as a command. Write a new one."));
        }
        if !marks.answered {
            addressed.push(Addressed { pull, comment, command });
        }
    }
    Ok(addressed)
}

pub async fn requests(
    api: &forge::Repo,
    comments: Vec<Addressed>,
    pulls: &BTreeMap<PullNumber, Pull>,
    ledger: &Ledger,
    catalog: &Catalog,
) -> anyhow::Result<Vec<Request>> {
    let mut requests = Vec::new();
    for Addressed { pull, comment, command } in
        comments.into_iter().filter(|addressed| pulls.contains_key(&addressed.pull))
    {
        let mut by = Actor { login: comment.author, writer: false, teams: Vec::new() };
        if command.as_ref().is_ok_and(|command| *command != Command::Help) {
            by.writer = api.can_write(&by.login).await?;
        }
        if matches!(command, Ok(Command::Approve(_))) {
            for team in listed_teams(ledger, catalog) {
                if api.is_in_team(&team, &by.login).await? {
                    by.teams.push(team);
                }
            }
        }
        requests.push(Request { comment: comment.id, pull, by, at: comment.created, command });
    }
    Ok(requests)
}

fn listed_teams(ledger: &Ledger, catalog: &Catalog) -> BTreeSet<String> {
    let earlier = ledger
        .landings
        .values()
        .flat_map(|landing| &landing.items)
        .flat_map(|item| item.rules.approvers().cloned());
    catalog.rulebook.approvers().chain(earlier).filter(|name| name.contains('/')).collect()
}
