//! All that a run asks of the service: directly, or from a Job over HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::remote::Remote;
use super::{Service, blocking};
use crate::exec::workdir::Workdir;
use crate::model::history::Log;
use crate::model::run::Loss;
use crate::store::{Claimed, Start, Wanted};

const BETWEEN_ASKING: Duration = Duration::from_secs(1);
/// An answer that took longer may be from before a pause, in which the run was taken over.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Desk {
    Here(Arc<Service>, Arc<Claimed>),
    Away(Arc<Remote>),
}

/// What is kept sealed for a run. Which one it gets follows from its task.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sealed {
    Plan,
    PlanJson,
    RescuedState,
}

impl Desk {
    /// With which its engine reaches built-in state.
    pub fn state_token(&self) -> &str {
        match self {
            Self::Here(_, run) => &run.token,
            Self::Away(remote) => &remote.state_token,
        }
    }

    pub async fn check_out(&self, workdir: Arc<Workdir>) -> anyhow::Result<()> {
        match self {
            Self::Here(service, run) => {
                service.with_tree(run, move |mirror, tree| mirror.check_out(tree, &workdir.checkout())).await
            }
            Self::Away(remote) => {
                let mut archive = tar::Archive::new(std::io::BufReader::new(remote.tree().await?));
                archive.set_preserve_mtime(false);
                blocking(move || Ok(archive.unpack(workdir.checkout())?)).await
            }
        }
    }

    /// None unless it is there and whole.
    pub async fn open(&self, what: Sealed) -> anyhow::Result<Option<Vec<u8>>> {
        match self {
            Self::Here(service, run) => service.open_sealed(run, what).await,
            Self::Away(remote) => remote.open(what).await,
        }
    }

    /// What a Job's engine was still waiting to have stored when it was killed.
    pub fn unsaved_state(&self) -> Option<Vec<u8>> {
        match self {
            Self::Here(..) => None,
            Self::Away(remote) => remote.swap_unsaved(None),
        }
    }

    pub async fn rescue(&self, state: Vec<u8>) -> anyhow::Result<()> {
        match self {
            Self::Here(service, run) => service.rescue(run, &state).await,
            Self::Away(remote) => remote.rescue(state).await,
        }
    }

    /// Records "apply started". [`Start::Recorded`] also means that the run was still held a moment ago.
    pub async fn start(&self) -> anyhow::Result<Start> {
        let mut asked = Instant::now();
        let start = match self {
            Self::Here(service, run) => service.store.mark_started(run).await?,
            Self::Away(remote) => remote.start().await?,
        };
        while matches!(start, Start::Recorded(_)) && asked.elapsed() > FRESH {
            asked = Instant::now();
            ensure!(!self.wanted().await?.lost, "another replica has taken the run over");
        }
        Ok(start)
    }

    pub async fn warn_of(&self, losses: Vec<Loss>) -> anyhow::Result<()> {
        match self {
            Self::Here(service, run) => service.warn_of(run, &losses).await,
            Self::Away(remote) => remote.ask_once("losses", &losses).await,
        }
    }

    pub async fn add_log(&self, log: Log) -> anyhow::Result<()> {
        match self {
            Self::Here(service, run) => service.add_log(run, log).await,
            Self::Away(remote) => remote.ask_once("log", &log).await,
        }
    }

    async fn wanted(&self) -> anyhow::Result<Wanted> {
        match self {
            Self::Here(service, run) => service.store.wanted(run).await,
            Self::Away(remote) => remote.wanted().await,
        }
    }

    /// Tells `heed` whether the run is still wanted, now and whenever that may have changed.
    pub async fn watch(&self, heed: impl Fn(Wanted)) -> Infallible {
        let mut changes = match self {
            Self::Here(service, _) => Some(service.queue_changed.subscribe()),
            Self::Away(_) => None,
        };
        loop {
            heed(self.wanted().await.unwrap_or_default());
            match &mut changes {
                Some(changes) => drop(changes.changed().await),
                None => sleep(BETWEEN_ASKING).await,
            }
        }
    }
}
