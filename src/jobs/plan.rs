//! Makes one stack's saved plan.

use std::sync::Arc;

use tokio::time::Instant;

use super::workspace::{Workspace, failing};
use super::{Service, blocking};
use crate::engine::Providers;
use crate::exec::bundle::Snapshot;
use crate::model::binding::engine_moved;
use crate::model::prose::prose;
use crate::model::run::{Failure, Planned};
use crate::plan::Plan;
use crate::store::{Claimed, PlanFiles};

pub async fn run(
    service: &Service,
    run: &Claimed,
    formatted: &[String],
    deadline: Instant,
) -> Result<(Planned, PlanFiles), Failure> {
    let (binding, environments) = (&run.task.binding, &service.options.environments);
    let workspace = Workspace::open(service, run).await?;
    // The service may have been restarted since this was queued. The next look orders another plan.
    if workspace.engine.version != binding.engine_version {
        return Err(Failure::new(
            "engine",
            prose!("{}.", engine_moved(binding, binding.engine, &workspace.engine.version)),
        ));
    }
    if !service.runs_as_bound(binding) {
        return Err(Failure::new("plan", prose!("plangate's settings changed while it waited.")));
    }
    let session = workspace.session(&environments.plan, deadline)?;
    let workdir = Arc::clone(&workspace.workdir);
    let snapshot =
        blocking(move || Ok(Snapshot::of(&workdir)?)).await.map_err(failing(service, "checkout"))?;

    // `fmt` ends before `plan` can run any of the pull request's code and touch the files.
    let (unformatted, initialised) =
        tokio::join!(session.unformatted(formatted), session.init(Providers::Select));
    initialised?;
    // The state is read first: if it moves before the plan reads it, the plan counts as stale.
    let (valid, state) = tokio::join!(session.validate(), session.state(&service.hash_key));
    valid?;
    let (state, unformatted) = (state?, unformatted?);
    let made = session.plan().await?;

    let (workdir, key, redactor) =
        (Arc::clone(&workspace.workdir), service.hash_key.clone(), workspace.redactor.clone());
    let dir = run.task.stack.dir.clone();
    let saved = blocking(move || {
        let plan = Plan::parse(str::from_utf8(&made.json)?, &redactor)?;
        anyhow::ensure!(
            !plan.is_partial(),
            "the plan is targeted or defers changes, so it would leave the stack behind"
        );
        let mut summary = plan.summarize(&key)?;
        summary.warnings = made.output.warnings(&dir, &plan.redactor);
        summary.trim();
        Ok((summary, PlanFiles { bundle: snapshot.pack(&workdir, &made.file)?, json: made.json }))
    });
    let (summary, files) = saved.await.map_err(failing(service, "show"))?;
    Ok((Planned { summary, state, unformatted }, files))
}
