//! Applies one saved plan, if it is whole and the world is still as it found it.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::workspace::{Workspace, failing};
use super::{Service, blocking};
use crate::engine::{ApplyEnd, Depth, Providers, Session};
use crate::exec::bundle;
use crate::model::binding::engine_moved;
use crate::model::prose::{Prose, prose};
use crate::model::run::{Applied, Failure, Outcome, SavedPlan};
use crate::plan::Plan;
use crate::redact::Redactor;
use crate::store::Claimed;

pub async fn run(service: &Service, run: &Claimed, saved: &SavedPlan) -> Outcome {
    check_and_apply(service, run, saved).await.unwrap_or_else(Outcome::Failed)
}

async fn check_and_apply(service: &Service, run: &Claimed, saved: &SavedPlan) -> Result<Outcome, Failure> {
    let (binding, began) = (&run.task.binding, Instant::now());
    let deadline = began + service.options.apply_timeout;
    let seal = binding.seal(saved.run, &saved.state, &saved.fingerprint);
    let bundle = service
        .store
        .open_saved_plan(run.repo(), saved.run, &seal)
        .await
        .map_err(failing(&service.redactor, "integrity check"))?;
    let damaged = prose!("the saved plan is missing, damaged, or sealed for something else.");
    let bundle = bundle.ok_or_else(|| Failure::new("integrity check", damaged))?;

    let planned_with = service.engines.choose(binding.engine, Some(&binding.engine_version)).await;
    if planned_with.map_err(failing(&service.redactor, "engine"))?.is_none() {
        let now = service.engines.choose(binding.engine, None).await.ok().flatten();
        return Ok(Outcome::Stale(engine_moved(
            binding,
            binding.engine,
            &now.map(|engine| engine.version).unwrap_or_default(),
        )));
    }
    if !service.runs_as_bound(binding) {
        return Ok(Outcome::Stale(prose!("plangate's work directory or a `TF_VAR_` value changed")));
    }

    let bundle: Arc<[u8]> = bundle.into();
    if let Some(reason) = outputs_moved(service, run, saved, &bundle, deadline).await? {
        return Ok(Outcome::Stale(reason));
    }
    let workspace = restore(service, run, &bundle, deadline).await?;
    let session = workspace.session(&service.options.environments.apply, deadline)?;
    session.init(Providers::Locked).await?;
    workspace.end_module_access();
    if let Some(reason) = saved.state.moved(&session.state(&service.hash_key).await?) {
        return Ok(Outcome::Stale(reason));
    }
    if saved.empty {
        return Ok(Outcome::Applied(Applied::default()));
    }

    if !service.store.mark_started(run).await.map_err(failing(&service.redactor, "recording the start"))? {
        return Ok(Outcome::Interrupted);
    }
    Ok(match session.apply(&saved.outputs).await {
        ApplyEnd::Succeeded(done) => Outcome::Applied(done),
        ApplyEnd::Failed(mut failure, done) => {
            let steps = rescue(service, run, &session).await;
            let state_lost = steps.is_some();
            failure.problems.splice(..0, steps);
            Outcome::ApplyFailed { failure, done, state_lost }
        }
        ApplyEnd::Unknown => Outcome::Interrupted,
    })
}

async fn restore<'a>(
    service: &'a Service,
    run: &'a Claimed,
    bundle: &Arc<[u8]>,
    deadline: Instant,
) -> Result<Workspace<'a>, Failure> {
    let late = |_| Failure::new("checkout", prose!("it ran past its time limit and was stopped."));
    let workspace = timeout_at(deadline, Workspace::open(service, run)).await.map_err(late)??;
    let (workdir, bundle) = (Arc::clone(&workspace.workdir), Arc::clone(bundle));
    blocking(move || Ok(bundle::unpack(&bundle, &workdir)?))
        .await
        .map_err(failing(&service.redactor, "checkout"))?;
    Ok(workspace)
}

/// Reads the upstream outputs again, as the plan did and with its credentials. That can rewrite
/// files, so it has a checkout of its own.
async fn outputs_moved(
    service: &Service,
    run: &Claimed,
    saved: &SavedPlan,
    bundle: &Arc<[u8]>,
    deadline: Instant,
) -> Result<Option<Prose>, Failure> {
    if saved.readings.is_empty() {
        return Ok(None);
    }
    let workspace = restore(service, run, bundle, deadline).await?;
    let session = workspace.session(&service.options.environments.plan, deadline)?;
    let mut now = session.dependencies(&service.hash_key).await?;
    if saved.readings.keys().any(|block| !block.starts_with("dependency.")) {
        session.init(Providers::Locked).await?;
        workspace.end_module_access();
        let (json, reads, key) = (
            session.plan(Depth::DataOnly).await?.json,
            run.task.stack.reads.clone(),
            service.hash_key.clone(),
        );
        let read = blocking(move || {
            Ok(Plan::parse(str::from_utf8(&json)?, &Redactor::default())?.readings(&reads, &key)?)
        });
        now.extend(read.await.map_err(failing(&service.redactor, "show"))?);
    }
    let moved: Vec<&String> = saved
        .readings
        .iter()
        .filter(|(block, read)| now.get(*block) != Some(read))
        .map(|(block, _)| block)
        .collect();
    Ok((!moved.is_empty())
        .then(|| prose!("the upstream outputs that it reads through {} changed", Prose::list(moved))))
}

/// Keeps the only good copy of a state that the backend would not take, and says how to get it.
async fn rescue(service: &Service, run: &Claimed, session: &Session<'_>) -> Option<Prose> {
    let state = session.errored_state().await?;
    Some(match service.store.rescue_state(run, &state).await {
        Ok(()) => prose!(
            "**The state could not be saved, and plangate kept it.** Its operator prints it with {} and restores it with `state push`. Then say `/plangate plan`.",
            format!("plangate rescued-state {} {}", run.repo(), run.id)
        ),
        Err(error) => {
            prose!("**The state could not be saved, and plangate could not keep it:** {}", error.to_string())
        }
    })
}
