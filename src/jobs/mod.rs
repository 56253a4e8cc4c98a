//! Carries out what `reconcile` decides: one looker per repository, and a worker for the runs.

mod apply;
mod commands;
pub mod desk;
pub mod dispatch;
mod errands;
pub mod freezes;
mod history;
mod identity;
mod inbox;
mod leftovers;
mod look;
mod looker;
pub mod lost_data;
pub mod meters;
pub mod modules;
pub mod notify;
mod plan;
mod policies;
pub mod preview;
mod publish;
mod pushers;
mod queue;
mod read_state;
pub mod remote;
mod repair;
pub mod replicas;
pub mod report;
mod repository;
mod reviews;
pub mod runner;
mod timer;
mod trees;
mod trials;
mod worker;
mod workspace;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub use self::looker::{Lookers, listen};
pub use self::timer::{prune, run as timer};
pub use self::worker::run as worker;
use crate::config::allowlist::Allowlist;
use crate::config::server::{ServerConfig, ServerRules};
use crate::forge::Forge;
use crate::model::hash::HashKey;
use crate::model::ids::RepoName;
use crate::model::stack::EngineKind;
use crate::policy;
use crate::redact::Redactor;
use crate::store::Store;

/// What the operator chose.
pub struct Options {
    pub repos: Allowlist,
    pub module_repos: Allowlist,
    pub data_dir: PathBuf,
    pub engine: EngineKind,
    pub round: Duration,
    pub max_runs: usize,
    pub self_approval: bool,
    pub plan_only: bool,
    pub drift_every: Option<Duration>,
    pub keep_runs: Duration,
    pub sinks: Vec<notify::Sink>,
    pub server_config: Arc<ServerConfig>,
    /// By the path that the configuration writes.
    pub server_policies: BTreeMap<String, Vec<policy::Source>>,
}

/// What every job shares.
pub struct Service {
    pub options: Options,
    pub store: Store,
    pub forge: Forge,
    pub runner: Arc<runner::Runner>,
    /// None where runs are processes of this machine.
    pub dispatcher: Option<dispatch::Dispatcher>,
    pub crew: replicas::Crew,
    pub hash_key: HashKey,
    pub redactor: Redactor,
    /// Where people reach the pages. None when nobody can sign in.
    pub site: Option<String>,
    pub meters: meters::Meters,
    pub inbox: inbox::Inbox,
    pub lookers: Lookers,
    pub mirror_locks: trees::MirrorLocks,
    /// Sent to when runs were queued or retired.
    pub queue_changed: watch::Sender<()>,
}

impl Options {
    pub fn mirrors_dir(&self) -> PathBuf {
        self.data_dir.join("mirrors")
    }
}

impl Service {
    fn page_address(&self, repo: &RepoName, path: &str) -> Option<String> {
        self.site.as_ref().map(|site| format!("{site}/repos/{repo}/{path}"))
    }

    fn server_rules(&self, repo: &RepoName) -> ServerRules {
        ServerRules { config: Arc::clone(&self.options.server_config), repo: repo.clone() }
    }
}

/// Runs work that blocks or takes a while, off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
