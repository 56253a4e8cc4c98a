//! What plans and applies both begin with: the stack's directory, checked out, and the engine in it.

use std::sync::Arc;

use anyhow::bail;
use tokio::time::Instant;

use super::modules::Pass;
use super::repository::mirror_path;
use super::{Service, blocking};
use crate::engine::{Engine, Session, Setup};
use crate::exec::environment::Variables;
use crate::exec::workdir::Workdir;
use crate::git::{Merged, Mirror};
use crate::model::prose::prose;
use crate::model::run::{Failure, Source};
use crate::redact::Redactor;
use crate::store::Claimed;

pub struct Workspace<'a> {
    service: &'a Service,
    run: &'a Claimed,
    pub engine: Engine,
    /// Shared with blocking work, so that the lock is held until that has ended too.
    pub workdir: Arc<Workdir>,
    pub redactor: Redactor,
    pass: Pass<'a>,
}

/// Turns an error of plangate's own work into the failure of a run's `step`.
pub fn failing<E: Into<anyhow::Error>>(redactor: &Redactor, step: &str) -> impl Fn(E) -> Failure {
    move |error| Failure::new(step, prose!("{}", redactor.mask(&format!("{:#}", error.into()))))
}

impl<'a> Workspace<'a> {
    pub async fn open(service: &'a Service, run: &'a Claimed) -> Result<Self, Failure> {
        let (stack, kind) = (&run.task.stack, run.task.binding.engine);
        let wanted = Some(&*run.task.binding.engine_version).filter(|version| !version.is_empty());
        let choose = async |wanted| {
            service.engines.choose(kind, wanted).await.map_err(failing(&service.redactor, "engine"))
        };
        let engine = match choose(wanted).await? {
            None => choose(stack.engine_version.as_deref()).await?,
            planned_with => planned_with,
        };
        let engine = engine.ok_or_else(|| {
            Failure::new("engine", prose!("{} is not on plangate's `PATH`.", kind.program()))
        })?;
        let workdir = Workdir::open(&service.options.work_dir, run.repo(), &stack.key)
            .await
            .map_err(failing(&service.redactor, "checkout"))?;
        let workdir = Arc::new(workdir);
        check_out(service, run, Arc::clone(&workdir))
            .await
            .map_err(failing(&service.redactor, "checkout"))?;
        let pass = service.module_access.grant();
        let redactor = service.redactor.and([&run.token, &pass.token]);
        Ok(Self { service, run, engine, workdir, redactor, pass })
    }

    /// Before any of the stack's code runs.
    pub fn end_module_access(&self) {
        self.pass.revoke();
    }

    pub fn session(&self, env: &'a Variables, deadline: Instant) -> Result<Session<'_>, Failure> {
        let options = &self.service.options;
        let setup = Setup {
            engine: &self.engine,
            stack: &self.run.task.stack,
            workdir: &self.workdir,
            redactor: &self.redactor,
            path: &options.environments.path,
            env,
            init_env: self.pass.variables(options.environments.init.clone(), env),
            mirror: options.provider_mirror.as_ref(),
            state: (&self.service.state_address, &self.run.token),
            deadline,
        };
        setup.finish().map_err(failing(&self.redactor, "checkout"))
    }
}

async fn check_out(service: &Service, run: &Claimed, workdir: Arc<Workdir>) -> anyhow::Result<()> {
    let (path, Source { commit, head }) = (mirror_path(service, run.repo()), run.task.source.clone());
    let commits: Vec<_> = head.iter().chain([&commit]).cloned().collect();
    let (mirror, missing) = blocking(move || {
        let mirror = Mirror::open(&path)?;
        let missing: Vec<_> = commits.into_iter().filter(|commit| !mirror.has(commit)).collect();
        Ok((mirror, missing))
    })
    .await?;
    let remote =
        if missing.is_empty() { None } else { Some(service.forge.repo(run.repo()).await?.remote().await?) };
    blocking(move || {
        if let Some(remote) = remote {
            missing.iter().try_for_each(|commit| mirror.fetch_commit(&remote, commit))?;
        }
        let tree = match head.map(|head| mirror.merge(&commit, &head)).transpose()? {
            None => mirror.tree_of(&commit)?,
            Some(Merged::Tree(tree)) => tree,
            Some(Merged::Conflict(_)) => bail!("the pull request conflicts with its base"),
        };
        mirror.check_out(&tree, &workdir.checkout())
    })
    .await
}
