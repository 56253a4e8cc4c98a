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
use crate::plan;
use crate::store::Claimed;

pub async fn run(
    service: &Service,
    run: &Claimed,
    formatted: &[String],
    deadline: Instant,
) -> Result<(Planned, Vec<u8>), Failure> {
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
    let (file, json) = session.plan().await?;

    let (workdir, key) = (Arc::clone(&workspace.workdir), service.hash_key.clone());
    let saved = blocking(move || Ok((plan::summarize(&json, &key)?, snapshot.pack(&workdir, &file)?)));
    let (summary, bundle) = saved.await.map_err(failing(service, "show"))?;
    Ok((Planned { summary, state, unformatted }, bundle))
}
