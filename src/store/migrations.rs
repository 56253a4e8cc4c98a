//! The schema, as the steps that lead to it. A released step is never changed: add one.

use anyhow::{Context, bail};
use sqlx::{AnyPool, Row};

const STEPS: &[&str] =
    &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql"), include_str!("migrations/3.sql")];

pub async fn run(pool: &AnyPool) -> anyhow::Result<()> {
    sqlx::raw_sql("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)").execute(pool).await?;
    let done: i64 = sqlx::query("SELECT count(*) FROM migrations").fetch_one(pool).await?.try_get(0)?;
    if done > STEPS.len() as i64 {
        bail!(
            "the database has format {done}, from a newer plangate; this release reads up to format {}",
            STEPS.len()
        );
    }
    for (version, step) in (1_i64..).zip(STEPS).skip(done as usize) {
        let mut tx = pool.begin().await?;
        sqlx::query("INSERT INTO migrations (version) VALUES ($1)").bind(version).execute(&mut *tx).await?;
        sqlx::raw_sql(*step)
            .execute(&mut *tx)
            .await
            .with_context(|| format!("migrating to format {version}"))?;
        if version == 3 {
            super::history::adopt_runs(&mut tx).await.context("migrating to format 3")?;
        }
        tx.commit().await?;
    }
    Ok(())
}
