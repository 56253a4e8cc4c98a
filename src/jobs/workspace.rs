//! What every run begins with: the stack's directory, checked out, its credentials, and the engine in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::modules::Pass;
use super::repository::mirror_path;
use super::{Service, blocking};
use crate::engine::{Engine, Journal, Rights, Session, Setup, Shortcuts, Stock};
use crate::exec::environment::{Access, Role};
use crate::exec::lease::Place;
use crate::exec::sandbox::files_named;
use crate::exec::workdir::Workdir;
use crate::exec::{bundle, disk};
use crate::git::{Merged, Mirror};
use crate::model::hash::Hasher;
use crate::model::prose::prose;
use crate::model::run::{Failure, SavedPlan, Source, Step};
use crate::redact::Redactor;
use crate::store::Claimed;

/// A file of credentials up to this size that holds one word is a token, and is masked.
const LARGEST_TOKEN: u64 = 16 << 10;

/// A run that is being carried out.
#[derive(Clone)]
pub struct Job<'a> {
    pub service: &'a Service,
    pub run: &'a Claimed,
    pub deadline: Instant,
    pub cancel: CancellationToken,
    /// It takes no provider from the stock.
    pub refetches: bool,
    pub journal: Journal,
}

pub struct Workspace<'a> {
    job: &'a Job<'a>,
    pub engine: Engine,
    /// Shared with blocking work, so that the lock is held until that has ended too.
    pub workdir: Arc<Workdir>,
    pub redactor: Redactor,
    role: Role,
    access: Access,
    pass: Pass<'a>,
}

/// Turns an error of plangate's own work into the failure of a run's `step`.
pub fn failing<E: Into<anyhow::Error>>(redactor: &Redactor, step: &str) -> impl Fn(E) -> Failure {
    move |error| Failure::new(step, prose!("{}", redactor.mask(&format!("{:#}", error.into()))))
}

impl Job<'_> {
    pub fn failing<E: Into<anyhow::Error>>(&self, step: &str) -> impl Fn(E) -> Failure {
        failing(&self.service.redactor, step)
    }

    pub fn place(&self) -> Place {
        Place::of(Path::new(&self.run.task.binding.work_dir), self.run.repo(), &self.run.task.stack.key)
    }

    fn stock(&self) -> Stock {
        let (options, binding) = (&self.service.options, &self.run.task.binding);
        let source = format!("{:?} {:?} {:?}", binding.engine, binding.credentials, options.provider_mirror);
        Stock::new(&options.work_dir, Hasher::new("stock").add(&binding.repo.0).add(source).finish())
    }

    pub fn check_disk(&self) -> Result<(), Failure> {
        let options = &self.service.options;
        let check = || {
            [&options.work_dir, &options.data_dir]
                .into_iter()
                .try_for_each(|dir| disk::has_room(dir, options.min_free_mib))
        };
        let after_eviction = |_| {
            self.stock().evict(options.plan_timeout.max(options.apply_timeout));
            check()
        };
        check().or_else(after_eviction).map_err(self.failing("disk check"))
    }

    /// The plan's file and all that was sealed with it.
    pub async fn bundle(&self, saved: &SavedPlan) -> Result<Arc<[u8]>, Failure> {
        let seal = self.run.task.binding.seal(saved.run, &saved.state, &saved.fingerprint);
        let bundle = self.service.store.open_saved_plan(self.run.repo(), saved.run, &seal).await;
        let damaged = || {
            Failure::new(
                "integrity check",
                prose!("the saved plan is missing, damaged, or sealed for something else."),
            )
        };
        bundle.map_err(self.failing("integrity check"))?.map(Arc::from).ok_or_else(damaged)
    }

    pub async fn restore(&self, bundle: &Arc<[u8]>, role: Role) -> Result<Workspace<'_>, Failure> {
        let workspace = self.open(role).await?;
        let (workdir, bundle) = (Arc::clone(&workspace.workdir), Arc::clone(bundle));
        blocking(move || Ok(bundle::unpack(&bundle, &workdir)?)).await.map_err(self.failing("checkout"))?;
        Ok(workspace)
    }

    pub async fn open(&self, role: Role) -> Result<Workspace<'_>, Failure> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Failure::cancelled()),
            opened = self.prepare(role) => opened,
            () = sleep_until(self.deadline) => Err(Failure::new("checkout", prose!("it ran past its time limit and was stopped."))),
        }
    }

    async fn prepare(&self, role: Role) -> Result<Workspace<'_>, Failure> {
        let _timer = self.journal.time("checkout");
        let (service, stack, binding) = (self.service, &self.run.task.stack, &self.run.task.binding);
        let wanted = Some(&*binding.engine_version).filter(|version| !version.is_empty());
        let choose = async |wanted| {
            service.engines.choose(binding.engine, wanted).await.map_err(self.failing("engine"))
        };
        let engine = match choose(wanted).await? {
            None => choose(stack.engine_version.as_deref()).await?,
            planned_with => planned_with,
        };
        let engine = engine.ok_or_else(|| {
            Failure::new("engine", prose!("{} is not on plangate's `PATH`.", binding.engine.program()))
        })?;
        let lease = self.place().take().await.map_err(self.failing("checkout"))?;
        self.check_disk()?;
        let workdir =
            blocking(move || Ok(Arc::new(Workdir::new(lease)?))).await.map_err(self.failing("checkout"))?;
        check_out(service, self.run, Arc::clone(&workdir)).await.map_err(self.failing("checkout"))?;

        let access = service
            .options
            .environments
            .issue(binding, stack, role)
            .await
            .map_err(self.failing("credentials"))?;
        let pass = service.module_access.grant();
        let tokens = access
            .files
            .iter()
            .filter_map(|file| token_in(file))
            .chain([self.run.token.clone(), pass.token.clone()]);
        let redactor = service.redactor.and_variables(&access.variables).and(tokens);
        Ok(Workspace { job: self, engine, workdir, redactor, role, access, pass })
    }
}

fn token_in(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|meta| meta.is_file() && meta.len() <= LARGEST_TOKEN)?;
    let text = std::fs::read_to_string(file).ok()?;
    Some(text.trim().to_owned()).filter(|token| !token.contains(char::is_whitespace))
}

impl Workspace<'_> {
    /// Before any of the stack's code runs.
    pub fn end_module_access(&self) {
        self.pass.revoke();
    }

    pub fn session(&self) -> Result<Session<'_>, Failure> {
        let Job { service, run, deadline, cancel, refetches, journal } = self.job;
        let is_drift = run.task.step == Step::Drift;
        let (options, Access { variables, files, .. }) = (&service.options, &self.access);
        let paths =
            |files: &[PathBuf]| options.confinement.as_ref().map(|confinement| confinement.paths(files));
        let (init, prepare) = (&options.environments.init, &options.environments.prepare);
        let init_env = Rights {
            variables: variables
                .clone()
                .into_iter()
                .chain(self.pass.variables(init.clone(), variables))
                .collect(),
            paths: paths(&[files.clone(), files_named(init.values())].concat()),
        };
        let setup = Setup {
            engine: &self.engine,
            stack: &run.task.stack,
            workdir: &self.workdir,
            redactor: &self.redactor,
            path: &options.environments.path,
            env: Rights { variables: variables.clone(), paths: paths(files) },
            init_env,
            prepare_env: Rights { variables: prepare.clone(), paths: paths(&files_named(prepare.values())) },
            allowed: service.server_rules(run.repo()).allowed(&run.task.stack.dir),
            mirror: options.provider_mirror.as_ref(),
            state: (&service.state_address, &run.token),
            deadline: *deadline,
            cancel: cancel.clone(),
            shortcuts: Shortcuts {
                stock: Some(self.job.stock()),
                refetches: *refetches,
                room: options.room.filter(|_| matches!(self.role, Role::Plan) && !is_drift),
            },
            journal: journal.clone(),
            yields: is_drift,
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
