//! After an apply that went wrong: waits for its engine, keeps its state, shows its lock, and on
//! `/plangate unlock` puts both right.

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::workspace::Job;
use crate::engine::{Providers, errored_state};
use crate::exec::environment::Role;
use crate::exec::lease::Lease;
use crate::exec::process::{GRACE, Stop};
use crate::model::hold::Leftovers;
use crate::model::ids::RunId;
use crate::model::prose::{Prose, prose};
use crate::model::run::{Failure, Incident, Outcome, Step};
use crate::model::stack::Backend;

/// Seals the state that the backend would not take, if there is one. Only then may the directory go.
pub async fn rescue(job: &Job<'_>, lease: &Lease, apply: RunId) -> anyhow::Result<bool> {
    let state = errored_state(lease, &job.run.task.stack)?;
    if let Some(state) = &state {
        job.service.store.rescue_state(job.run.repo(), apply, state).await?;
    }
    lease.unmark()?;
    Ok(state.is_some())
}

/// An engine that outlived the service is left to finish, within the time that it had.
pub async fn outlast_engine(job: &Job<'_>) -> std::io::Result<Lease> {
    let place = job.place();
    let left = job.service.options.apply_timeout.saturating_sub(place.unfinished_apply().unwrap_or_default());
    tokio::select! {
        biased;
        lease = place.take() => return lease,
        () = sleep(left) => {}
        () = job.cancel.cancelled() => {}
    }
    place.interrupt(Stop::Interrupt);
    if let Ok(lease) = timeout(GRACE, place.take()).await {
        return lease;
    }
    place.kill();
    timeout(GRACE, place.take()).await?
}

pub async fn run(job: &Job<'_>, incident: &Incident, lease: std::io::Result<Lease>) -> Outcome {
    // Nothing here is worth stopping half way, and the wait for the engine was not its own time.
    let deadline = Instant::now() + job.service.options.plan_timeout;
    let job = Job { deadline, cancel: CancellationToken::new(), ..job.clone() };
    // Until it is known that there is no state to rescue, the hold must not be lifted without a run.
    let mut found = Leftovers { rescued: true, ..Default::default() };
    match put_right(&job, incident, lease, &mut found).await {
        Ok(Some(done)) => Outcome::Unlocked(done),
        Ok(None) => Outcome::Inspected(found),
        Err(Failure { step, problems }) => {
            found.problems = problems.iter().map(|problem| prose!("In {}: {}", step, problem)).collect();
            Outcome::Inspected(found)
        }
    }
}

/// What was done, or None where things were only looked at.
async fn put_right(
    job: &Job<'_>,
    Incident { apply, saved }: &Incident,
    lease: std::io::Result<Lease>,
    found: &mut Leftovers,
) -> Result<Option<Vec<Prose>>, Failure> {
    let (store, run) = (&job.service.store, job.run);
    let lease = lease.map_err(job.failing("checkout"))?;
    if lease.place.unfinished_apply().is_some() {
        rescue(job, &lease, *apply).await.map_err(job.failing("rescue"))?;
    }
    drop(lease);
    let rescued = store.rescued_state(run.repo(), *apply).await.map_err(job.failing("rescue"))?;
    found.rescued = rescued.is_some();
    // A lock on built-in state ends with its run.
    let is_builtin = matches!(run.task.stack.backend, Backend::Builtin { .. });
    if is_builtin && matches!(run.task.step, Step::Inspect(_)) {
        return Ok(None);
    }

    let workspace = job.restore(&job.bundle(saved).await?, Role::Apply).await?;
    let session = workspace.session()?;
    session.init(Providers::Locked).await?;
    workspace.end_module_access();
    found.lock = if is_builtin { None } else { session.lock().await? };
    let Step::Unlock(_, shown) = &run.task.step else { return Ok(None) };
    if found.lock.as_ref().is_some_and(|lock| Some(&lock.id) != shown.as_ref()) {
        return Err(Failure::new(
            "unlock",
            prose!("this is another lock than the one that was shown, so nothing was touched."),
        ));
    }
    if !store.mark_started(run).await.map_err(job.failing("recording the start"))? {
        return Err(Failure::cancelled());
    }
    let mut done = Vec::new();
    if let Some(lock) = &found.lock {
        session.unlock(lock).await?;
        done.push(prose!("The lock {} is released.", lock.id));
        found.lock = None;
    }
    if let Some(state) = rescued {
        let is_untouched = saved.state == session.state(&job.service.hash_key).await?;
        done.push(if is_untouched || session.is_ahead(&state).await? {
            session.push(&state).await?;
 prose!("The rescued state is restored.")
        } else {
            prose!(
                "The rescued state was **not restored**, as the backend's state has changed since. Unless that was its restoring, compare the two: {} prints it.",
                format!("plangate rescued-state {} {apply}", run.repo())
            )
        });
    }
    Ok(Some(done))
}
