//! The job queue.
//!
//! Indexes, not code, make sure that one run at a time has a state and that a plan has one apply.

use sqlx::{AssertSqlSafe, Row};

use super::plans::json_place;
use super::{Document, PackedLog, Store, Transaction, batch, freezes, hints, history, json, now, random};
use crate::model::freeze::Freeze;
use crate::model::hash::Hasher;
use crate::model::ids::{PullNumber, RepoName, RunId};
use crate::model::run::{Failure, Loss, Outcome, Run, Step, Task};

/// A run that this process has taken from the queue.
pub struct Claimed {
    pub id: RunId,
    pub task: Task,
    /// Opens the stack's built-in state until the run ends.
    pub token: String,
}

/// What a plan run leaves besides its summary. Both hold secrets.
pub struct PlanFiles {
    pub bundle: Vec<u8>,
    pub json: Vec<u8>,
}

/// What a run leaves besides its outcome.
#[derive(Default)]
pub struct Remains {
    pub files: Option<PlanFiles>,
    /// The redacted plan, with nothing cut.
    pub review: Option<Document>,
    pub log: Option<PackedLog>,
}

#[derive(PartialEq, Eq)]
pub enum Start {
    Recorded,
    Cancelled,
    Frozen,
}

/// In the column `draft`, above the 1 of a draft's plan.
const DRIFT_TURN: i64 = 2;

/// Why a run should stop.
#[derive(Default)]
pub struct Wanted {
    pub retired: bool,
    pub cancelled: bool,
}

impl Claimed {
    pub fn repo(&self) -> &RepoName {
        &self.task.binding.repo
    }
}

pub(super) fn token_hash(token: &str) -> String {
    Hasher::new("run token").add(token).finish().0
}

pub(super) async fn queue(
    tx: &mut Transaction,
    repo: &RepoName,
    runs: &[(&RunId, &Run)],
) -> anyhow::Result<()> {
    let sql =
        "INSERT INTO runs (repo, id, state_key, applies, state, queued_at, task, pull, draft) VALUES {rows}";
    let now = now();
    batch::execute(tx, sql, 9, runs, |query, (id, Run { task, .. })| {
        Ok(query
            .bind(&repo.0)
            .bind(id.0)
            .bind(&task.stack.key.0)
            .bind(task.saved_plan().map(|saved| saved.run.0))
            .bind("queued")
            .bind(now)
            .bind(serde_json::to_string(task)?)
            .bind(task.binding.pull.unwrap_or_default().0)
            .bind(if task.step == Step::Drift { DRIFT_TURN } else { 0 }))
    })
    .await
}

pub(super) async fn mark_draft(
    tx: &mut Transaction,
    repo: &RepoName,
    pull: PullNumber,
    is_draft: bool,
) -> sqlx::Result<()> {
    let query = sqlx::query("UPDATE runs SET draft = $3 WHERE repo = $1 AND pull = $2 AND state = 'queued'");
    query.bind(&repo.0).bind(pull.0).bind(i64::from(is_draft)).execute(&mut **tx).await.map(drop)
}

/// A plan or an apply that is still queued ends here and now.
pub(super) async fn cancel_if_asked(
    tx: &mut Transaction,
    repo: &RepoName,
    id: RunId,
    run: &Run,
) -> anyhow::Result<()> {
    let Some(by) = &run.cancelled_by else { return Ok(()) };
    let query = sqlx::query("UPDATE runs SET cancelled_by = $3 WHERE repo = $1 AND id = $2");
    query.bind(&repo.0).bind(id.0).bind(&by.0).execute(&mut **tx).await?;
    if matches!(run.task.step, Step::Plan { .. } | Step::Apply(_)) {
        let query = sqlx::query(
            "UPDATE runs SET state = 'done', outcome = $3 WHERE repo = $1 AND id = $2 AND state = 'queued'",
        );
        let outcome = Outcome::Failed(Failure::cancelled());
        if query
            .bind(&repo.0)
            .bind(id.0)
            .bind(serde_json::to_string(&outcome)?)
            .execute(&mut **tx)
            .await?
            .rows_affected()
            > 0
        {
            history::end(tx, repo, id, &outcome, None).await?;
            hints::add(tx, repo, None).await?;
        }
    }
    Ok(())
}

pub(super) async fn retire(tx: &mut Transaction, repo: &RepoName, id: RunId) -> sqlx::Result<()> {
    for sql in [
        "UPDATE runs SET retired = 1, state = CASE state WHEN 'queued' THEN 'done' ELSE state END WHERE repo = $1 AND id = $2",
        "UPDATE history SET status = 'superseded' WHERE repo = $1 AND id = $2 AND (status = 'queued' OR (status = 'running' AND kind <> 'apply'))",
        "DELETE FROM saved_plans WHERE repo = $1 AND run = $2",
        // Applies stay on record.
        "DELETE FROM runs WHERE repo = $1 AND id = $2 AND applies IS NULL AND state = 'done'",
    ] {
        sqlx::query(sql).bind(&repo.0).bind(id.0).execute(&mut **tx).await?;
    }
    Ok(())
}

/// Ends the runs that meet `condition`, with an outcome that nobody knows.
pub(super) async fn interrupt(tx: &mut Transaction, condition: &'static str) -> anyhow::Result<()> {
    let sql = format!(
        "UPDATE runs SET state = 'done', outcome = $1, token_hash = NULL WHERE {condition} RETURNING repo, id"
    );
    let query = sqlx::query_as::<_, (String, i64)>(AssertSqlSafe(sql))
        .bind(serde_json::to_string(&Outcome::Interrupted)?);
    for (repo, id) in query.fetch_all(&mut **tx).await? {
        history::end(tx, &RepoName(repo), RunId(id), &Outcome::Interrupted, None).await?;
    }
    Ok(())
}

impl Store {
    /// Takes the oldest run whose state is free, applies first. Pull requests take turns: the
    /// rest of its pull request's plans go to the back. A drift check waits until nothing else is
    /// queued, and until no other is running.
    pub async fn claim(&self) -> anyhow::Result<Option<Claimed>> {
        let token = hex::encode(random::<32>());
        let sql = "UPDATE runs SET state = 'running', token_hash = $1 WHERE (repo, id) IN (
                       SELECT repo, id FROM runs AS next WHERE state = 'queued' AND NOT EXISTS (
                           SELECT 1 FROM runs WHERE repo = next.repo AND state_key = next.state_key AND state = 'running')
                       AND (draft < $2 OR NOT EXISTS (SELECT 1 FROM runs WHERE state = 'queued' AND draft < $2)
                                      AND NOT EXISTS (SELECT 1 FROM runs WHERE state = 'running' AND draft = $2))
                       ORDER BY applies IS NULL, draft, queued_at, id LIMIT 1)
                   RETURNING id, task";
        let mut tx = self.writer.begin().await?;
        let Some(row) =
            sqlx::query(sql).bind(token_hash(&token)).bind(DRIFT_TURN).fetch_all(&mut *tx).await?.pop()
        else {
            // A transaction that is merely dropped ends later, and keeps the next writer waiting.
            return Ok(tx.rollback().await.map(|()| None)?);
        };
        let run = Claimed { id: RunId(row.try_get("id")?), task: json(&row, "task")?, token };
        let sql = "UPDATE runs SET queued_at = (SELECT max(queued_at) + 1 FROM runs WHERE state = 'queued')
                   WHERE repo = $1 AND pull = $2 AND state = 'queued' AND applies IS NULL";
        sqlx::query(sql)
            .bind(&run.repo().0)
            .bind(run.task.binding.pull.unwrap_or_default().0)
            .execute(&mut *tx)
            .await?;
        history::start(&mut tx, run.repo(), run.id).await?;
        tx.commit().await?;
        Ok(Some(run))
    }

    /// Records "apply started". Only one caller ever gets that for a saved plan, and none during a freeze.
    pub async fn mark_started(&self, run: &Claimed) -> anyhow::Result<Start> {
        let mut tx = self.writer.begin().await?;
        let sql = "UPDATE runs SET started = 1 WHERE repo = $1 AND id = $2 AND state = 'running' AND started = 0 AND retired = 0
                   AND (cancelled_by IS NULL OR applies IS NULL) AND token_hash = $3";
        let result = sqlx::query(sql)
            .bind(&run.repo().0)
            .bind(run.id.0)
            .bind(token_hash(&run.token))
            .execute(&mut *tx)
            .await?;
        let is_frozen = |freeze: &Freeze| freeze.reaches(run.repo()) && freeze.covers(&run.task.stack);
        if result.rows_affected() != 1 {
            Ok(tx.rollback().await.map(|()| Start::Cancelled)?)
        } else if run.task.saved_plan().is_some() && freezes::in_force(&mut *tx).await?.iter().any(is_frozen)
        {
            Ok(tx.rollback().await.map(|()| Start::Frozen)?)
        } else {
            Ok(tx.commit().await.map(|()| Start::Recorded)?)
        }
    }

    /// Stores a run's outcome with its saved plan, if it made one, and asks for a look.
    pub async fn finish(&self, run: &Claimed, outcome: &Outcome, remains: &Remains) -> anyhow::Result<()> {
        let (repo, id) = (run.repo(), run.id);
        let sealed = match (outcome, &remains.files) {
            (Outcome::Planned(planned), Some(files)) => {
                let seal = run.task.binding.seal(id, &planned.state, &planned.summary.fingerprint);
                Some((self.key.seal(&files.bundle, &seal.0), self.key.seal(&files.json, &json_place(&seal))))
            }
            _ => None,
        };
        let mut tx = self.writer.begin().await?;
        let sql = "UPDATE runs SET state = 'done', outcome = $3, token_hash = NULL WHERE repo = $1 AND id = $2 AND state = 'running' RETURNING retired";
        let query = sqlx::query_scalar(sql).bind(&repo.0).bind(id.0).bind(serde_json::to_string(outcome)?);
        let retired: Option<i64> = query.fetch_all(&mut *tx).await?.pop();
        if retired.is_some() {
            history::end(&mut tx, repo, id, outcome, remains.review.as_ref()).await?;
        }
        if let Some(log) = &remains.log {
            log.put(&mut tx, run).await?;
        }
        if *outcome == Outcome::Frozen {
            let query =
                sqlx::query("UPDATE runs SET applies = NULL WHERE repo = $1 AND id = $2 AND started = 0");
            query.bind(&repo.0).bind(id.0).execute(&mut *tx).await?;
        }
        if retired == Some(1) {
            retire(&mut tx, repo, id).await?;
        } else if let (Some(0), Some((bundle, json))) = (retired, sealed) {
            let query = sqlx::query(
                "INSERT INTO saved_plans (repo, run, sealed, sealed_json) VALUES ($1, $2, $3, $4)",
            );
            query.bind(&repo.0).bind(id.0).bind(bundle).bind(json).execute(&mut *tx).await?;
        }
        hints::add(&mut tx, repo, None).await?;
        Ok(tx.commit().await?)
    }

    /// Deals with the runs that an earlier process left running: an apply that was started is
    /// interrupted and never run again, and anything else goes back into the queue.
    pub async fn take_over_runs(&self) -> anyhow::Result<()> {
        let mut tx = self.writer.begin().await?;
        interrupt(&mut tx, "state = 'running' AND (started = 1 OR retired = 1)").await?;
        for sql in [
            "UPDATE history SET status = 'queued', started = 0 WHERE (repo, id) IN (SELECT repo, id FROM runs WHERE state = 'running')",
            "UPDATE runs SET state = 'queued', token_hash = NULL WHERE state = 'running'",
            "DELETE FROM runs WHERE retired = 1 AND applies IS NULL",
        ] {
            sqlx::query(sql).execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// How many are queued, and how many are running.
    pub async fn count_runs(&self) -> anyhow::Result<(i64, i64)> {
        let sql = "SELECT (SELECT count(*) FROM runs WHERE state = 'queued'), (SELECT count(*) FROM runs WHERE state = 'running')";
        Ok(sqlx::query_as(sql).fetch_one(&self.browsers).await?)
    }

    pub async fn wanted(&self, run: &Claimed) -> anyhow::Result<Wanted> {
        let query = sqlx::query_as(
            "SELECT retired, coalesce(cancelled_by, '') FROM runs WHERE repo = $1 AND id = $2",
        );
        let row: Option<(i64, String)> =
            query.bind(&run.repo().0).bind(run.id.0).fetch_optional(&self.readers).await?;
        let (retired, cancelled_by) = row.unwrap_or((1, String::new()));
        Ok(Wanted { retired: retired != 0, cancelled: !cancelled_by.is_empty() })
    }

    pub async fn note_losses(&self, run: &Claimed, losses: &[Loss]) -> anyhow::Result<()> {
        let query = sqlx::query("UPDATE runs SET losses = $1 WHERE repo = $2 AND id = $3");
        query
            .bind(serde_json::to_string(losses)?)
            .bind(&run.repo().0)
            .bind(run.id.0)
            .execute(&self.writer)
            .await?;
        Ok(())
    }
}
