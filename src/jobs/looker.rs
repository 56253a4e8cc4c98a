//! One task per repository looks and publishes, so that decisions about it never race.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::look::Description;
use super::repository::Repository;
use super::{Service, identity, look, publish};
use crate::model::forge::Hint;
use crate::model::ids::RepoName;
use crate::{forge, reconcile};

const LOOKS_AT_ONCE: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub struct Lookers {
    tasks: Mutex<HashMap<RepoName, Arc<Looker>>>,
    turns: Semaphore,
}

struct Looker {
    wake: Notify,
    warn: Notify,
    /// How many looks were begun, and how many of them ended, well or not.
    looks: watch::Sender<(u64, u64)>,
}

impl Default for Lookers {
    fn default() -> Self {
        Self { tasks: Mutex::default(), turns: Semaphore::new(LOOKS_AT_ONCE) }
    }
}

impl Service {
    pub(super) fn wake(self: &Arc<Self>, repo: &RepoName) {
        self.looker(repo).wake.notify_one();
    }

    /// A running plan has destroys or replaces to show.
    pub(super) fn warn(&self, repo: &RepoName) {
        let tasks = self.lookers.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        tasks.get(repo).iter().for_each(|looker| looker.warn.notify_one());
    }

    /// Looks at `repo`, and waits until that look has ended.
    pub async fn look_at(self: &Arc<Self>, repo: RepoName) -> anyhow::Result<()> {
        self.store.add_hints(&[Hint { repo: repo.clone(), pull: None, not_a_command: None }]).await?;
        let looker = self.looker(&repo);
        let mut looks = looker.looks.subscribe();
        let (begun, _) = *looks.borrow();
        looker.wake.notify_one();
        looks.wait_for(|(_, ended)| *ended > begun).await?;
        Ok(())
    }

    pub fn looked_at(&self) -> Vec<RepoName> {
        self.lookers.tasks.lock().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect()
    }

    fn looker(self: &Arc<Self>, repo: &RepoName) -> Arc<Looker> {
        let mut tasks = self.lookers.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        let looker = tasks.entry(repo.clone()).or_insert_with(|| {
            let looker = Arc::new(Looker {
                wake: Notify::new(),
                warn: Notify::new(),
                looks: watch::Sender::new((0, 0)),
            });
            tokio::spawn(keep_looking(Arc::clone(self), repo.clone(), Arc::clone(&looker)));
            looker
        });
        Arc::clone(looker)
    }
}

async fn keep_looking(service: Arc<Service>, name: RepoName, looker: Arc<Looker>) {
    let repository = Repository::new(&service, name);
    let (mut again, mut retry) = (None, FIRST_RETRY);
    loop {
        tokio::select! {
            biased;
            () = looker.warn.notified() => {
                let shown = tokio::spawn(show_warnings(Arc::clone(&service), repository.clone()));
                if let Ok(Ok(true)) = shown.await {
                    continue;
                }
            }
            () = looker.wake.notified() => {}
            () = sleep_until(again.unwrap_or_else(Instant::now)), if again.is_some() => {}
            () = async {}, if repository.remember(|memory| memory.seen.is_some() && memory.trials.are_postponed()) => {
                if let Ok(true) = repository.read(|reader| Ok(reader.catch_up())).await {
                    continue;
                }
            }
        }
        looker.looks.send_modify(|(begun, _)| *begun += 1);
        // In a task of its own, so that a panic fails one look and not all that follow.
        let round = tokio::spawn(round(Arc::clone(&service), repository.clone()));
        let result = round.await.map_err(anyhow::Error::from).flatten();
        looker.looks.send_modify(|(_, ended)| *ended += 1);
        match result {
            Ok(wait) => (again, retry) = (wait.map(|wait| Instant::now() + wait), FIRST_RETRY),
            Err(error) => {
                tracing::warn!(repo = %repository.name, "{}; trying again", service.redactor.mask(&format!("{error:#}")));
                service.meters.failed_looks.inc();
                service.forge.forget(&repository.name);
                if let Some(wait) = error.downcast_ref::<forge::Error>().and_then(forge::Error::wait) {
                    sleep(wait).await;
                }
                (again, retry) = (Some(Instant::now() + retry), (retry * 2).min(LONGEST_RETRY));
            }
        }
    }
}

/// Spares the reader the wait for a look, and the forge its calls. Returns whether that sufficed.
async fn show_warnings(service: Arc<Service>, repository: Repository) -> anyhow::Result<bool> {
    let (store, name) = (&service.store, &repository.name);
    let ledger = store.ledger(name).await?;
    let messages = repository.remember(|memory| Some(reconcile::warnings(ledger?, memory.seen.as_ref()?)));
    let Some(messages) = messages.filter(|messages| !messages.is_empty()) else { return Ok(false) };
    store.say(name, &messages).await?;
    messages.iter().for_each(|message| publish::hurry(&repository, message));
    Ok(publish::publish(&service, &repository, &service.forge.repo(name).await?).await?.is_none())
}

/// Returns how soon the next look is due, if one is.
async fn round(service: Arc<Service>, repository: Repository) -> anyhow::Result<Option<Duration>> {
    repository.remember(|memory| memory.seen = None);
    let _turn = service.lookers.turns.acquire().await?;
    let (api, about) = match repository.remember(|memory| memory.about.take()) {
        Some(about) => (service.forge.repo(&repository.name).await?, Description::Earlier(about)),
        None => match identity::find(&service, &repository.name).await? {
            Some((api, about)) => (api, Description::Fresh(about)),
            None => return Ok(None),
        },
    };
    // What was decided before a failed look may no longer be true, so it waits for one that works.
    let Some(looked) = look::look(&service, &repository, &api, about).await? else {
        return Ok(Some(Duration::ZERO));
    };
    let held_back = publish::publish(&service, &repository, &api).await?;
    Ok(looked?.into_iter().chain(held_back).min())
}
