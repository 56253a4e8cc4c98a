//! Sends what is due. A failure leaves it due, and nothing is planned or applied again for that.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Service;
use super::repository::Repository;
use crate::forge;
use crate::model::forge::Comment;
use crate::model::ids::{RepoName, Sha};
use crate::model::message::{Check, Message, Note, State, Status};
use crate::store::Due;

const BETWEEN_PROGRESS: Duration = Duration::from_secs(2);

/// Returns how soon what was held back is due.
pub async fn publish(
    service: &Service,
    repository: &Repository,
    api: &forge::Repo,
) -> anyhow::Result<Option<Duration>> {
    let repo = &repository.name;
    let mut due = service.store.due_messages(repo).await?;

    let (mut failure, mut unshown) = (None, BTreeSet::new());
    let count = due.len();
    due.retain(|due| !is_too_soon(repository, due));
    let held_back = (due.len() < count).then_some(BETWEEN_PROGRESS);
    for due in &due {
        let sent = match &due.message {
            Message::Comment(note) => send_comment(service, repo, api, due, note).await?.map(Some),
            Message::Status(status)
                if (status.check, status.state) == (Check::Plan, State::Success)
                    && unshown.contains(&status.commit) =>
            {
                continue;
            }
            Message::Status(status) => api.set_status(status).await.map(|()| None),
        };
        match sent {
            Ok(comment) => service.store.mark_sent(repo, due, comment.as_ref()).await?,
            Err(error) if error.wait().is_some() => return Err(error.into()),
            Err(error) => {
                if let Message::Comment(Note { shows: Some(shown), .. }) = &due.message {
                    unshown.insert(shown.head.clone());
                    // The verdict stays due, and replaces this once the comment is taken.
                    let attempt = (due.message.slot(), due.version);
                    if error.is_lasting()
                        && !repository.remember(|memory| memory.unshowable.contains(&attempt))
                    {
                        api.set_status(&unshowable(&shown.head, &error)).await?;
                        repository.remember(|memory| memory.unshowable.insert(attempt));
                    }
                } else if error.is_invalid() {
                    tracing::error!(%repo, "giving up on {}: {error}", due.message.slot());
                    service.store.mark_sent(repo, due, None).await?;
                    continue;
                }
                failure.get_or_insert(error);
            }
        }
    }
    failure.map_or(Ok(held_back), |error| Err(error.into()))
}

/// GitHub takes 80 edits a minute, and a large change would use them up on its progress.
fn is_too_soon(repository: &Repository, due: &Due) -> bool {
    let Message::Comment(Note { in_progress: true, .. }) = due.message else { return false };
    repository.remember(|memory| {
        memory.progress.retain(|_, edited| edited.elapsed() < BETWEEN_PROGRESS);
        let is_recent = memory.progress.contains_key(&due.message.slot());
        memory.progress.entry(due.message.slot()).or_insert_with(Instant::now);
        is_recent
    })
}

/// Lets a warning pass the progress before it, though not a warning that has just done so.
pub fn hurry(repository: &Repository, warning: &Message) {
    repository.remember(|memory| {
        let mark = format!("{} hurried", warning.slot());
        if memory.progress.get(&mark).is_none_or(|at| at.elapsed() >= BETWEEN_PROGRESS) {
            memory.progress.insert(mark, Instant::now());
            memory.progress.remove(&warning.slot());
        }
    });
}

fn unshowable(commit: &Sha, error: &forge::Error) -> Status {
    let status = error.status().map(|status| status.to_string()).unwrap_or_default();
    let description =
        format!("The forge refused plangate's comment ({status}). Check the rights of its token");
    Status { commit: commit.clone(), check: Check::Plan, state: State::Failure, description }
}

/// The outer error is the store's, and the inner one the forge's.
async fn send_comment(
    service: &Service,
    repo: &RepoName,
    api: &forge::Repo,
    due: &Due,
    note: &Note,
) -> anyhow::Result<forge::Result<Comment>> {
    if let Some(id) = due.remote {
        match api.edit_comment(id, &note.body()).await {
            Err(error) if error.is_not_found() => {}
            edited => return Ok(edited),
        }
    }
    service.store.mark_tried(repo, due).await?;
    let create = async {
        // An earlier try may have worked although no answer came.
        if due.tried {
            let bot = service.forge.bot().await?;
            let comments = api.comments_on(note.pull).await?;
            if let Some(comment) = comments
                .iter()
                .find(|comment| comment.author == *bot && comment.body.starts_with(&note.marker()))
            {
                return api.edit_comment(comment.id, &note.body()).await;
            }
        }
        api.add_comment(note.pull, &note.body()).await
    };
    Ok(create.await)
}
