//! Applies one saved plan, if it is whole and the world is still as it found it.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::workspace::{Workspace, failing};
use super::{Service, blocking};
use crate::engine::{ApplyEnd, Providers, Session};
use crate::exec::bundle;
use crate::model::binding::engine_moved;
use crate::model::prose::{Prose, prose};
use crate::model::run::{Applied, Failure, Outcome, SavedPlan};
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
        .map_err(failing(service, "integrity check"))?;
    let damaged = prose!("the saved plan is missing, damaged, or sealed for something else.");
    let bundle = bundle.ok_or_else(|| Failure::new("integrity check", damaged))?;

    let installed = service.engines.find(binding.engine).await.map_err(failing(service, "engine"))?;
    let version = installed.map(|engine| engine.version).unwrap_or_default();
    if version != binding.engine_version {
        return Ok(Outcome::Stale(engine_moved(binding, binding.engine, &version)));
    }
    if !service.runs_as_bound(binding) {
        return Ok(Outcome::Stale(prose!("plangate's work directory or a `TF_VAR_` value changed")));
    }

    let late = |_| Failure::new("checkout", prose!("it ran past its time limit and was stopped."));
    let workspace = timeout_at(deadline, Workspace::open(service, run)).await.map_err(late)??;
    let workdir = Arc::clone(&workspace.workdir);
    blocking(move || Ok(bundle::unpack(&bundle, &workdir)?)).await.map_err(failing(service, "checkout"))?;
    let session = workspace.session(&service.options.environments.apply, deadline)?;
    session.init(Providers::Locked).await?;
    if let Some(reason) = saved.state.moved(&session.state(&service.hash_key).await?) {
        return Ok(Outcome::Stale(reason));
    }
    if saved.empty {
        return Ok(Outcome::Applied(Applied::default()));
    }

    if !service.store.mark_started(run).await.map_err(failing(service, "recording the start"))? {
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
