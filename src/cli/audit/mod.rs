//! `plangate audit`. It reads the database, also while the service runs.

mod chains;
mod search;

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::value::RawValue;

use self::chains::{Line, Verifier};
use super::data_dir::DataDir;
use crate::config;
use crate::model::ids::{Digest, RepoName};
use crate::store::Store;

const READ_AT_ONCE: i64 = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find entries, newest first
    Search(Box<search::Args>),
    /// Print all entries, with the plans and the rules that they name, as JSON Lines
    Export {
        #[command(flatten)]
        source: Source,
    },
    /// Check that no entry was changed or taken out, and print each repository's last hash
    Verify {
        /// An export [default: the database]
        file: Option<PathBuf>,
        /// A hash that an earlier check printed, which must still be there. Only this shows a log that was cut short or written anew
        #[arg(long, value_name = "HASH")]
        head: Vec<String>,
        #[command(flatten)]
        source: Source,
    },
}

#[derive(clap::Args)]
pub struct Source {
    /// Only this repository
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<String>,
    #[command(flatten)]
    data_dir: DataDir,
}

impl Source {
    async fn open(&self) -> anyhow::Result<(Store, Vec<RepoName>)> {
        let store = self.data_dir.open_without_key().await?;
        let mut repos = store.audited_repos().await?;
        if let Some(only) = &self.repo {
            repos.retain(|repo| repo.0.eq_ignore_ascii_case(only));
            ensure!(!repos.is_empty(), "the audit log has nothing about {only}");
        }
        Ok((store, repos))
    }

    /// Each entry is followed by the documents that it is the first to name.
    async fn read(&self, mut take: impl FnMut(Line) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let ((store, repos), mut given, mut count) = (self.open().await?, HashSet::new(), 0);
        for repo in repos {
            let mut from = i64::MIN;
            loop {
                let links = store.chain(&repo, from, READ_AT_ONCE).await?;
                let Some(last) = links.last() else { break };
                from = last.seq + 1;
                for link in links {
                    let damaged = || format!("entry {} of {repo} is damaged", link.seq);
                    let (entry, json) =
                        (link.entry().with_context(damaged)?, RawValue::from_string(link.json.clone())?);
                    take(Line {
                        repo: Some(repo.clone()),
                        hash: Some(link.hash),
                        entry: Some(json),
                        ..Default::default()
                    })?;
                    count += 1;
                    for hash in entry.documents().filter(|hash| given.insert((*hash).clone())) {
                        let document = RawValue::from_string(store.document(hash).await?)
                            .with_context(|| format!("the document {hash} is damaged"))?;
                        take(Line {
                            hash: Some(hash.clone()),
                            document: Some(document),
                            ..Default::default()
                        })?;
                    }
                }
            }
        }
        take(Line { end: Some(count), ..Default::default() })
    }
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let done = super::block_on(async {
        match command {
            Command::Search(args) => search::run(args, &mut out).await,
            Command::Export { source } => {
                source.read(|line| Ok(writeln!(out, "{}", serde_json::to_string(&line)?)?)).await
            }
            Command::Verify { file, head, source } => {
                let mut verifier = Verifier::expecting(head.iter().map(|hash| Digest(hash.to_lowercase())));
                match file {
                    None => source.read(|line| verifier.take(line)).await?,
                    Some(file) => {
                        let text = config::decode(
                            &std::fs::read(file).with_context(|| format!("reading {}", file.display()))?,
                        );
                        for (number, line) in
                            (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
                        {
                            let line = serde_json::from_str(line).context("it is not a line of an export");
                            line.and_then(|line| verifier.take(line))
                                .with_context(|| format!("{}, line {number}", file.display()))?;
                        }
                    }
                }
                Ok(write!(out, "{}", verifier.finish()?)?)
            }
        }
    });
    match done.map_err(anyhow::Error::downcast) {
        Ok(()) => super::unless_reader_left(out.flush()),
        Err(error) => super::unless_reader_left(Err(error?)),
    }
}
