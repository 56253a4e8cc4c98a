//! Each repository's stacks as one row, so that a page of them costs the same however many runs there were.

use sqlx::Row;

use super::{Store, Transaction, json};
use crate::ledger::RepoRecord;
use crate::model::audit::hash;
use crate::model::board::{Board, StackView};
use crate::model::ids::{Digest, RepoName};

/// A board that is ready to be written.
pub struct PackedBoard {
    digest: Digest,
    json: String,
}

impl PackedBoard {
    pub fn of(stacks: &[StackView]) -> serde_json::Result<Self> {
        serde_json::to_string(stacks).map(|json| Self { digest: hash(&json), json })
    }

    pub(super) async fn put(&self, tx: &mut Transaction, repo: &RepoName) -> sqlx::Result<()> {
        let sql = "INSERT INTO boards (repo, digest, stacks) VALUES ($1, $2, $3)
                   ON CONFLICT (repo) DO UPDATE SET digest = excluded.digest, stacks = excluded.stacks";
        sqlx::query(sql)
            .bind(&repo.0)
            .bind(&self.digest.0)
            .bind(&self.json)
            .execute(&mut **tx)
            .await
            .map(drop)
    }
}

impl Store {
    pub(super) async fn has_board(&self, repo: &RepoName, board: &PackedBoard) -> sqlx::Result<bool> {
        let query = sqlx::query("SELECT 1 FROM boards WHERE repo = $1 AND digest = $2")
            .bind(&repo.0)
            .bind(&board.digest.0);
        Ok(query.fetch_optional(&self.readers).await?.is_some())
    }

    /// Those that were ever looked at, by name.
    pub async fn known_repos(&self) -> anyhow::Result<Vec<RepoName>> {
        let names =
            sqlx::query_scalar("SELECT repo FROM repos ORDER BY repo").fetch_all(&self.browsers).await?;
        Ok(names.into_iter().map(RepoName).collect())
    }

    pub async fn boards(&self, repos: &[RepoName]) -> anyhow::Result<Vec<Board>> {
        let mut boards = Vec::new();
        for repo in repos {
            let query =
                sqlx::query("SELECT record, stacks FROM repos JOIN boards USING (repo) WHERE repo = $1");
            if let Some(row) = query.bind(&repo.0).fetch_optional(&self.browsers).await? {
                let (looked, stacks) =
                    (json::<RepoRecord>(&row, "record")?.comments_read, row.try_get::<String, _>("stacks")?);
                let stacks = tokio::task::spawn_blocking(move || serde_json::from_str(&stacks)).await??;
                boards.push(Board { repo: repo.clone(), looked, stacks });
            }
        }
        Ok(boards)
    }
}
