//! Built-in state: sealed versions, and locks.

use anyhow::Context;
use sqlx::Row;

use super::runs::token_hash;
use super::{Store, json};
use crate::model::ids::{RepoName, RunId};
use crate::model::run::Task;
use crate::model::stack::Backend;

/// Earlier versions are kept, so that one bad write is not the end of a state.
const VERSIONS_KEPT: i64 = 50;

/// What a run's token opens.
#[derive(Clone)]
pub struct Grant {
    repo: RepoName,
    name: String,
    run: RunId,
    /// Only an apply that was started may write.
    pub may_write: bool,
}

pub struct Lock {
    pub id: String,
    /// The engine's own JSON, which it expects back.
    pub info: String,
}

impl Grant {
    fn place(&self) -> String {
        state_place(&self.repo, &self.name)
    }
}

pub(super) fn state_place(repo: &RepoName, name: &str) -> String {
    format!("state {repo} {name}")
}

impl Store {
    pub async fn grant(&self, token: &str) -> anyhow::Result<Option<Grant>> {
        let query =
            sqlx::query("SELECT id, started, task FROM runs WHERE token_hash = $1 AND state = 'running'");
        let Some(row) = query.bind(token_hash(token)).fetch_optional(&self.readers).await? else {
            return Ok(None);
        };
        let task: Task = json(&row, "task")?;
        let Backend::Builtin { name } = task.stack.backend else { return Ok(None) };
        let may_write = row.try_get::<i64, _>("started")? == 1;
        Ok(Some(Grant { repo: task.binding.repo, name, run: RunId(row.try_get("id")?), may_write }))
    }

    /// A state that does not open is an error, never an empty state.
    pub async fn read_state(&self, grant: &Grant) -> anyhow::Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar(
            "SELECT sealed FROM states WHERE repo = $1 AND name = $2 ORDER BY version DESC LIMIT 1",
        );
        let sealed: Option<Vec<u8>> =
            query.bind(&grant.repo.0).bind(&grant.name).fetch_optional(&self.readers).await?;
        sealed
            .map(|sealed| {
                self.key
                    .open(&sealed, &grant.place())
                    .with_context(|| format!("the {} is damaged", grant.place()))
            })
            .transpose()
    }

    pub async fn write_state(&self, grant: &Grant, state: &[u8]) -> anyhow::Result<()> {
        let sealed = self.key.seal(state, &grant.place());
        let mut tx = self.writer.begin().await?;
        let sql = "INSERT INTO states (repo, name, version, written_at, sealed)
                   SELECT $1, $2, coalesce(max(version), 0) + 1, $3, $4 FROM states WHERE repo = $1 AND name = $2";
        sqlx::query(sql)
            .bind(&grant.repo.0)
            .bind(&grant.name)
            .bind(jiff::Timestamp::now().as_second())
            .bind(sealed)
            .execute(&mut *tx)
            .await?;
        let sql = "DELETE FROM states WHERE repo = $1 AND name = $2 AND version <= (SELECT max(version) FROM states WHERE repo = $1 AND name = $2) - $3";
        sqlx::query(sql).bind(&grant.repo.0).bind(&grant.name).bind(VERSIONS_KEPT).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    /// Takes the lock if it is free, and returns whichever lock is held afterwards. The lock of an
    /// earlier run is free: its token is dead, so it can write nothing.
    pub async fn lock_state(&self, grant: &Grant, lock: &Lock) -> anyhow::Result<Option<Lock>> {
        let sql = "INSERT INTO state_locks (repo, name, run, lock_id, info) VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (repo, name) DO UPDATE SET run = excluded.run, lock_id = excluded.lock_id, info = excluded.info
                   WHERE state_locks.run <> excluded.run";
        sqlx::query(sql)
            .bind(&grant.repo.0)
            .bind(&grant.name)
            .bind(grant.run.0)
            .bind(&lock.id)
            .bind(&lock.info)
            .execute(&self.writer)
            .await?;
        self.state_lock(grant).await
    }

    pub async fn state_lock(&self, grant: &Grant) -> anyhow::Result<Option<Lock>> {
        let query = sqlx::query_as(
            "SELECT lock_id, info FROM state_locks WHERE repo = $1 AND name = $2 AND run = $3",
        );
        let row = query
            .bind(&grant.repo.0)
            .bind(&grant.name)
            .bind(grant.run.0)
            .fetch_optional(&self.readers)
            .await?;
        Ok(row.map(|(id, info)| Lock { id, info }))
    }

    pub async fn unlock_state(&self, grant: &Grant, id: &str) -> anyhow::Result<()> {
        let query = sqlx::query("DELETE FROM state_locks WHERE repo = $1 AND name = $2 AND lock_id = $3");
        query.bind(&grant.repo.0).bind(&grant.name).bind(id).execute(&self.writer).await?;
        Ok(())
    }
}
