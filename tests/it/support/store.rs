//! The service's SQLite file, opened from outside to watch its queues or to damage it.

use std::path::PathBuf;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};

use super::http::runtime;

pub struct Store {
    pub path: PathBuf,
}

/// What the service still has to do.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub hints: i64,
    pub runs: i64,
    pub unsent: i64,
}

impl Store {
    /// Runs statements, and returns their rows as text: blobs in hex, and null as `NULL`.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<Vec<String>> {
        sqlx::any::install_default_drivers();
        let rows = runtime().block_on(async {
            let url = format!("sqlite://{}", self.path.display());
            let mut connection = AnyConnection::connect(&url).await?;
            let query = sqlx::raw_sql(AssertSqlSafe(statements));
            let rows = query.fetch_all(&mut connection).await?;
            connection.close().await.map(|()| rows)
        });
        match rows {
            Ok(rows) => rows.iter().map(cells).collect(),
            Err(error) => panic!("{statements}: {error}"),
        }
    }

    /// One statement, so that work moving from one queue to the next cannot slip between counts.
    pub fn backlog(&self) -> Backlog {
        let rows = self.sql(
            "SELECT (SELECT count(*) FROM hints),
                    (SELECT count(*) FROM runs WHERE state IN ('queued', 'running')),
                    (SELECT count(*) FROM outbox WHERE sent <> version)",
        );
        let [hints, runs, unsent] = [0, 1, 2].map(|column| rows[0][column].parse().unwrap());
        Backlog { hints, runs, unsent }
    }
}

fn cells(row: &AnyRow) -> Vec<String> {
    let cell = |index: usize| {
        row.try_get::<i64, _>(index)
            .map(|number| number.to_string())
            .or_else(|_| row.try_get::<String, _>(index))
            .or_else(|_| row.try_get::<Vec<u8>, _>(index).map(hex::encode))
            .unwrap_or_else(|_| "NULL".to_owned())
    };
    (0..row.len()).map(cell).collect()
}
