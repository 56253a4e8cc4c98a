//! A backup is a SQLite database of one moment, so the migrations that upgrade a service also upgrade its backups.

use std::path::Path;

use anyhow::ensure;
use sqlx::Row;

use super::audit::{self, Draft};
use super::{Store, json, runs};
use crate::model::audit::{Entry, Event};
use crate::model::ids::{Login, RepoName};
use crate::model::ledger::RepoRecord;
use crate::model::prose::prose;

impl Store {
    /// `file` is empty. No writer waits for this.
    pub async fn back_up(&self, file: &Path) -> anyhow::Result<()> {
        Ok(sqlx::query("VACUUM INTO $1")
            .bind(&*file.to_string_lossy())
            .execute(&self.browsers)
            .await
            .map(drop)?)
    }

    pub async fn check_pages(&self) -> anyhow::Result<()> {
        let found: String = sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(&self.browsers).await?;
        ensure!(found == "ok", "{} is damaged: {}", self.name, found.replace('\n', " "));
        Ok(())
    }

    /// The applies that were to come may have been run since. The next look deals with the rest.
    pub async fn mark_restored(&self, by: &Login) -> anyhow::Result<()> {
        let mut tx = self.writer.begin().await?;
        runs::interrupt(&mut tx, "state <> 'done' AND applies IS NOT NULL").await?;
        sqlx::query("DELETE FROM sessions").execute(&mut *tx).await?;
        for row in sqlx::query("SELECT repo, record FROM repos").fetch_all(&mut *tx).await? {
            let (repo, record) =
                (RepoName(row.try_get("repo")?), RepoRecord { is_restored: true, ..json(&row, "record")? });
            let query = sqlx::query("UPDATE repos SET record = $2 WHERE repo = $1").bind(&repo.0);
            query.bind(serde_json::to_string(&record)?).execute(&mut *tx).await?;
            let message = prose!(
                "The database was restored from a backup. What happened after that was made is not on record."
            );
            let entry = Entry { actor: Some(by.clone()), ..Entry::new(Event::Restored, message) };
            audit::append(&mut tx, &repo, vec![Draft(entry, None)], &[]).await?;
        }
        Ok(tx.commit().await?)
    }
}
