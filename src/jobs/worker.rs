//! Takes runs from the queue. A plan is killed when it is no longer wanted; an apply never is.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::workspace::Job;
use super::{Service, apply, blocking, leftovers, plan};
use crate::engine::{Journal, Shortcuts};
use crate::model::history::{RunKind, RunStatus};
use crate::model::ids::RepoName;
use crate::model::prose::prose;
use crate::model::run::{Failure, Outcome, Step};
use crate::store::{Claimed, PackedLog, Remains, Wanted};

const RETRY: Duration = Duration::from_secs(1);
const BETWEEN_LOG_WRITES: Duration = Duration::from_secs(1);
const TRIES_TO_STORE_A_PLAN: usize = 3;

/// Returns once `stop` is cancelled and the running applies have ended, with their repositories.
pub async fn run(service: Arc<Service>, stop: CancellationToken) -> BTreeSet<RepoName> {
    let mut changes = service.queue_changed.subscribe();
    // A drift check takes a free place, but does not keep it from the next run.
    let (mut running, mut checking) = (JoinSet::new(), JoinSet::new());
    while !stop.is_cancelled() {
        if running.len() < service.options.max_runs {
            match service.store.claim().await {
                Ok(Some(run)) => {
                    let set = if run.task.step == Step::Drift { &mut checking } else { &mut running };
                    set.spawn(carry_out(Arc::clone(&service), Arc::new(run), stop.clone()));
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
            Some(_) = checking.join_next() => {}
            () = stop.cancelled() => {}
        }
    }
    checking.join_all().await;
    running.join_all().await.into_iter().flatten().collect()
}

async fn carry_out(service: Arc<Service>, run: Arc<Claimed>, stop: CancellationToken) -> Option<RepoName> {
    let (repo, id, stack) = (run.repo(), run.id, run.task.stack.name.as_str());
    let step = run.task.step.word();
    tracing::info!(%repo, run = %id, stack, "{step} begins");
    // In a task of its own, so that a panic becomes an outcome.
    let (journal, began) = (Journal::default(), Instant::now());
    let work = tokio::spawn(work(Arc::clone(&service), Arc::clone(&run), journal.clone(), stop));
    let (outcome, remains) = match keeping_the_log(&service, &run, &journal, work).await {
        Ok(Some(ended)) => ended,
        // It stays marked as running, and the next start puts it back into the queue.
        Ok(None) => return None,
        Err(_) if step == "apply" => (Outcome::Interrupted, Remains::default()),
        Err(_) => (
            Outcome::Failed(Failure::new(step, prose!("plangate failed; its log says where."))),
            Remains::default(),
        ),
    };
    let (mut outcome, mut remains) =
        (outcome, Remains { log: blocking(move || PackedLog::of(&journal.log(0))).await.ok(), ..remains });
    let is_superseded = service.store.wanted(&run).await.is_ok_and(|wanted| wanted.retired);
    for tries in 1.. {
        let Err(error) = service.store.finish(&run, &outcome, &remains).await else { break };
        tracing::error!(%repo, run = %id, "could not store the outcome: {error:#}");
        if tries >= TRIES_TO_STORE_A_PLAN && std::mem::take(&mut remains).files.is_some() {
            outcome =
                Outcome::Failed(Failure::new(step, prose!("it could not be stored: {}", error.to_string())));
        }
        sleep(RETRY).await;
    }
    let status = if is_superseded { RunStatus::Superseded } else { RunStatus::of(&outcome) };
    service.meters.run_ended(RunKind::of(&run.task.step), status, began.elapsed());
    tracing::info!(%repo, run = %id, stack, "{step} ends: {}", outcome.word());
    service.wake(repo);
    Some(repo.clone())
}

/// A write is never dropped halfway, so none can follow the run's last.
async fn keeping_the_log<T>(
    service: &Service,
    run: &Claimed,
    journal: &Journal,
    mut work: impl Future<Output = T> + Unpin,
) -> T {
    let mut written = 0;
    loop {
        if let Ok(ended) = timeout(BETWEEN_LOG_WRITES, &mut work).await {
            return ended;
        }
        let Some(log) = journal.news(written) else { continue };
        let count = log.lines.len();
        let write = async { service.store.add_log(run, &blocking(move || PackedLog::of(&log)).await?).await };
        written += write.await.map_or(0, |()| count);
    }
}

/// The outcome and the saved plan, or None when the service is stopping.
async fn work(
    service: Arc<Service>,
    run: Arc<Claimed>,
    journal: Journal,
    stop: CancellationToken,
) -> Option<(Outcome, Remains)> {
    let (options, step) = (&service.options, &run.task.step);
    let limit = if matches!(step, Step::Apply(_)) { options.apply_timeout } else { options.plan_timeout };
    let job = Job {
        service: &service,
        run: &run,
        deadline: Instant::now() + limit,
        cancel: CancellationToken::new(),
        refetches: false,
        journal,
    };
    let work = async {
        match step {
            Step::Plan { formatted } => stop.run_until_cancelled(plan_in_time(&job, formatted)).await,
            Step::Drift => stop.run_until_cancelled(plan_in_time(&job, &[])).await,
            Step::Apply(saved) => {
                let applied = or_refetching(&job, |job| async move { apply::run(&job, saved).await });
                Some((applied.await.unwrap_or_else(Outcome::Failed), Remains::default()))
            }
            Step::Inspect(incident) | Step::Unlock(incident, _) => {
                let lease = stop.run_until_cancelled(leftovers::outlast_engine(&job)).await?;
                Some((leftovers::run(&job, incident, lease).await, Remains::default()))
            }
        }
    };
    tokio::select! {
        biased;
        never = watch_for_cancel(&job) => match never {},
        ended = work => ended,
    }
}

/// A failure here means that nothing was changed, so the work can be done again.
async fn or_refetching<'a, T, Work: Future<Output = Result<T, Failure>>>(
    job: &Job<'a>,
    work: impl Fn(Job<'a>) -> Work,
) -> Result<T, Failure> {
    match work(job.clone()).await {
        Err(failure) if Shortcuts::may_have_caused(&failure) => {
            work(Job { refetches: true, ..job.clone() }).await
        }
        done => done,
    }
}

async fn plan_in_time(job: &Job<'_>, formatted: &[String]) -> (Outcome, Remains) {
    // The engine's commands stop at the deadline by themselves and say which one it was.
    let planned = or_refetching(job, |job| async move { plan::run(&job, formatted).await });
    let planned = job.cancel.run_until_cancelled(timeout_at(job.deadline + RETRY, planned));
    let failure = match planned.await {
        Some(Ok(Ok((planned, remains)))) => return (Outcome::Planned(planned), remains),
        _ if job.cancel.is_cancelled() => Failure::cancelled(),
        Some(Ok(Err(failure))) => failure,
        _ => Failure::new("plan", prose!("it ran past its time limit and was stopped.")),
    };
    (Outcome::Failed(failure), Remains::default())
}

/// A person can cancel any run. Only a plan is also stopped for being no longer wanted.
async fn watch_for_cancel(job: &Job<'_>) -> Infallible {
    let mut changes = job.service.queue_changed.subscribe();
    loop {
        let Wanted { retired, cancelled } = job.service.store.wanted(job.run).await.unwrap_or_default();
        if cancelled || (retired && matches!(job.run.task.step, Step::Plan { .. } | Step::Drift)) {
            job.cancel.cancel();
        }
        changes.changed().await.ok();
    }
}
