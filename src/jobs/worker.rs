//! Takes runs from the queue. A plan is killed when it is no longer wanted; an apply never is.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Service, apply, plan};
use crate::model::ids::RepoName;
use crate::model::prose::prose;
use crate::model::run::{Failure, Outcome, Step};
use crate::store::{Claimed, PlanFiles};

const RETRY: Duration = Duration::from_secs(1);
const TRIES_TO_STORE_A_PLAN: usize = 3;

/// Returns once `stop` is cancelled and the running applies have ended, with their repositories.
pub async fn run(service: Arc<Service>, stop: CancellationToken) -> BTreeSet<RepoName> {
    let mut changes = service.queue_changed.subscribe();
    let mut running = JoinSet::new();
    while !stop.is_cancelled() {
        if running.len() < service.options.max_runs {
            match service.store.claim().await {
                Ok(Some(run)) => {
                    running.spawn(carry_out(Arc::clone(&service), Arc::new(run), stop.clone()));
                    continue;
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::error!("could not take a run from the queue: {error:#}");
                    sleep(RETRY).await;
                    continue;
                }
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(_) = running.join_next() => {}
            () = stop.cancelled() => {}
        }
    }
    running.join_all().await.into_iter().flatten().collect()
}

async fn carry_out(service: Arc<Service>, run: Arc<Claimed>, stop: CancellationToken) -> Option<RepoName> {
    let (repo, id, stack) = (run.repo(), run.id, run.task.stack.name.as_str());
    let step = if run.task.saved_plan().is_some() { "apply" } else { "plan" };
    tracing::info!(%repo, run = %id, stack, "{step} begins");
    // In a task of its own, so that a panic becomes an outcome.
    let work = tokio::spawn(work(Arc::clone(&service), Arc::clone(&run), stop));
    let (mut outcome, mut files) = match work.await {
        Ok(Some(ended)) => ended,
        // It stays marked as running, and the next start puts it back into the queue.
        Ok(None) => return None,
        Err(_) if step == "apply" => (Outcome::Interrupted, None),
        Err(_) => (Outcome::Failed(Failure::new(step, prose!("plangate failed; its log says where."))), None),
    };
    for tries in 1.. {
        let Err(error) = service.store.finish(&run, &outcome, files.as_ref()).await else { break };
        tracing::error!(%repo, run = %id, "could not store the outcome: {error:#}");
        if tries >= TRIES_TO_STORE_A_PLAN && files.take().is_some() {
            outcome =
                Outcome::Failed(Failure::new(step, prose!("it could not be stored: {}", error.to_string())));
        }
        sleep(RETRY).await;
    }
    tracing::info!(%repo, run = %id, stack, "{step} ends: {}", outcome.word());
    service.wake(repo);
    Some(repo.clone())
}

/// The outcome and the saved plan, or None when the service is stopping.
async fn work(
    service: Arc<Service>,
    run: Arc<Claimed>,
    stop: CancellationToken,
) -> Option<(Outcome, Option<PlanFiles>)> {
    let formatted = match &run.task.step {
        Step::Apply(saved) => return Some((apply::run(&service, &run, saved).await, None)),
        Step::Plan { formatted } => formatted,
    };
    let limit = service.options.plan_timeout;
    let deadline = Instant::now() + limit;
    let failed = |problem| Some((Outcome::Failed(Failure::new("plan", problem)), None));
    tokio::select! {
        biased;
        () = stop.cancelled() => None,
        () = retired(&service, &run) => failed(prose!("a newer plan took its place.")),
        // The engine's commands stop at the deadline by themselves and say which one it was.
        planned = timeout_at(deadline + RETRY, plan::run(&service, &run, formatted, deadline)) => match planned {
            Ok(Ok((planned, files))) => Some((Outcome::Planned(planned), Some(files))),
            Ok(Err(failure)) => Some((Outcome::Failed(failure), None)),
            Err(_) => failed(prose!("it ran past its time limit and was stopped.")),
        },
    }
}

async fn retired(service: &Service, run: &Claimed) {
    let mut changes = service.queue_changed.subscribe();
    while !service.store.is_retired(run).await.unwrap_or(false) {
        changes.changed().await.ok();
    }
}
