//! The database, which holds all that is durable. Secrets are sealed before they reach it.
//!
//! Every transaction opens with a write, so that SQLite waits for its turn instead of failing.

mod audit;
mod backup;
mod batch;
mod boards;
mod documents;
mod freezes;
mod hints;
mod history;
mod ledger;
mod logs;
mod migrations;
mod names;
mod notifications;
mod outbox;
mod plans;
mod rotation;
mod runs;
mod seal;
mod search;
mod sessions;
mod state;

use std::path::Path;

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::{AnyConnection, AnyPool, Connection, Row};

pub use self::audit::{AuditFilter, Link};
pub use self::boards::PackedBoard;
pub use self::documents::Document;
pub use self::hints::Hints;
pub use self::history::RunFilter;
pub use self::ledger::Decision;
pub use self::logs::PackedLog;
pub use self::migrations::FORMAT;
pub use self::outbox::Due;
pub use self::runs::{Claimed, PlanFiles, Remains, Start, Wanted};
pub use self::seal::{SealKey, random};
pub use self::search::{Cursor, Found, Moment, Window};
pub use self::sessions::Session;
pub use self::state::{Grant, Lock, StateVersion};
use crate::model::hash::HashKey;

pub const FILE_NAME: &str = "plangate.db";
const HASH_KEY_PLACE: &str = "hash key";
/// "Apply started" must outlast a power cut.
const PRAGMAS: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                           PRAGMA journal_size_limit = 16777216";

type Transaction = sqlx::Transaction<'static, sqlx::Any>;

#[derive(Clone)]
pub struct Store {
    readers: AnyPool,
    /// For pages and the API, so that no search keeps a look waiting.
    browsers: AnyPool,
    /// One connection, so that writers queue for it. At SQLite's own lock they would sleep and poll.
    writer: AnyPool,
    key: SealKey,
    /// For messages.
    pub name: String,
}

impl Store {
    /// Makes the database, or brings it up to this release's format.
    pub async fn open(data_dir: &Path, key: SealKey) -> anyhow::Result<Self> {
        let store = Self::connect(&data_dir.join(FILE_NAME), key).await?;
        store.migrate().await.map(|()| store)
    }

    /// Leaves its format as it is.
    pub async fn connect(file: &Path, key: SealKey) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let name = file.display().to_string();
        let url = url::Url::from_file_path(file).map_err(|()| anyhow!("{name} is not an absolute path"))?;
        let url = format!("sqlite://{}?mode=rwc", url.path());
        // A pool would keep trying, and then say only that it ran out of time.
        let probe = async {
            let mut connection = AnyConnection::connect(&url).await?;
            sqlx::raw_sql(PRAGMAS).execute(&mut connection).await?;
            connection.close().await
        };
        probe.await.with_context(|| format!("opening {name}"))?;
        let writer = pool(1).connect_lazy(&url)?;
        Ok(Self {
            readers: pool(3).connect_lazy(&url)?,
            browsers: pool(2).connect_lazy(&url)?,
            writer,
            key,
            name,
        })
    }

    /// Leaves one whole file behind.
    pub async fn close(&self) {
        for pool in [&self.readers, &self.browsers, &self.writer] {
            pool.close().await;
        }
    }

    /// Made once. Opening it also proves that the seal key is the one that this database was made with.
    pub async fn hash_key(&self) -> anyhow::Result<HashKey> {
        sqlx::query("INSERT INTO keys (name, sealed) VALUES ('hash', $1) ON CONFLICT DO NOTHING")
            .bind(self.key.seal(&random::<32>(), HASH_KEY_PLACE))
            .execute(&self.writer)
            .await?;
        self.check_key().await
    }

    pub async fn check_key(&self) -> anyhow::Result<HashKey> {
        let sealed: Vec<u8> = sqlx::query("SELECT sealed FROM keys WHERE name = 'hash'")
            .fetch_one(&self.readers)
            .await?
            .try_get(0)?;
        let key = self.key.open(&sealed, HASH_KEY_PLACE).and_then(|key| key.try_into().ok());
        key.map(HashKey).context("this is not the seal key that the database was made with: restore PLANGATE_SEAL_KEY or the data directory's seal.key")
    }

    /// Has the file shrink from now on when a saved plan is deleted. The first time, that takes a copy of it.
    pub async fn give_back_space(&self) -> anyhow::Result<()> {
        let mut connection = self.writer.acquire().await?;
        if sqlx::query_scalar::<_, i64>("PRAGMA auto_vacuum").fetch_one(&mut *connection).await? == 0 {
            sqlx::raw_sql("PRAGMA auto_vacuum = FULL; VACUUM").execute(&mut *connection).await?;
        }
        Ok(())
    }

    pub async fn answers(&self) -> bool {
        sqlx::query("SELECT count(*) FROM migrations").execute(&self.readers).await.is_ok()
    }
}

fn pool(connections: u32) -> AnyPoolOptions {
    AnyPoolOptions::new().max_connections(connections).test_before_acquire(false).after_connect(
        |connection, _| Box::pin(async move { sqlx::raw_sql(PRAGMAS).execute(connection).await.map(drop) }),
    )
}

/// In milliseconds.
fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn json<T: DeserializeOwned>(row: &AnyRow, column: &str) -> anyhow::Result<T> {
    serde_json::from_str(&row.try_get::<String, _>(column)?)
        .with_context(|| format!("reading a stored {column}"))
}

#[cfg(test)]
mod tests;
