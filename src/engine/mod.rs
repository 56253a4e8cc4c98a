//! OpenTofu's and Terraform's command lines.
//!
//! A command succeeded only if it exited with 0 and reported no error: Terraform can print an
//! error, exit with 0, and write a plan made from default values.

mod apply;
mod diagnostic;
mod download;
mod fetching;
mod installed;
mod journal;
mod leftovers;
mod lines;
mod lock;
mod output;
mod planning;
mod prepare;
mod secrets;
mod setup;
mod shortcuts;
mod signature;
mod sources;
mod standby;
mod state;
mod stock;
mod terragrunt;

use std::path::{Path, PathBuf};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::apply::ApplyEnd;
pub use self::download::Downloads;
pub use self::installed::{Engine, Installed, default_kind, programs};
pub use self::journal::Journal;
pub use self::leftovers::errored_state;
use self::output::{Output, Voice};
pub use self::planning::Depth;
pub use self::setup::{Mirror, Rights, Setup};
pub use self::shortcuts::Shortcuts;
pub use self::signature::public_key;
pub use self::standby::Standby;
pub use self::stock::Stock;
use crate::config::paths;
use crate::exec::process::{Cut, Finished, Process, Stop};
use crate::exec::workdir::Workdir;
use crate::model::prose::{Prose, prose};
use crate::model::run::{Cause, Failure};
use crate::model::sources::Allowed;
use crate::model::stack::{DEFAULT_WORKSPACE, Stack};
use crate::redact::Redactor;

/// Files per `fmt` command, well within the limit on arguments.
const FMT_BATCH: usize = 200;

type Result<T> = std::result::Result<T, Failure>;

/// The engine in one stack's directory.
pub struct Session<'a> {
    engine: &'a Engine,
    stack: &'a Stack,
    workdir: &'a Workdir,
    base_redactor: &'a Redactor,
    learnt: std::sync::OnceLock<secrets::Learnt>,
    /// The outputs of each remote state, as the stack's own state records them.
    last_read: std::sync::OnceLock<Vec<(String, serde_json::Value)>>,
    dir: PathBuf,
    env: Rights,
    init_env: Rights,
    prepare_env: Rights,
    deadline: Instant,
    cancel: CancellationToken,
    allowed: Allowed,
    /// Its program, for a unit.
    terragrunt: Option<PathBuf>,
    /// Terragrunt rewrites its cache with each command, so they take turns.
    turn: tokio::sync::Mutex<()>,
    supply: shortcuts::Supply,
    source: fetching::Source,
    pub journal: Journal,
    yields: bool,
}

pub enum Providers {
    /// As the repository's lock file pins them, else the newest.
    Select,
    /// Exactly those of the saved plan's lock file.
    Locked,
}

impl Session<'_> {
    fn arguments(&self, args: &[&str]) -> Vec<String> {
        let files = self.stack.var_files.iter().filter(|_| self.engine.takes_var_files(args[0]));
        let files = files.map(|file| format!("-var-file={}", self.path_for_engine(file)));
        let (command, rest) = args.split_at(if matches!(args[0], "state" | "workspace") { 2 } else { 1 });
        let owned = |arg: &&str| (*arg).to_owned();
        command.iter().map(owned).chain(files).chain(rest.iter().map(owned)).collect()
    }

    async fn spawn(&self, args: &[&str], env: &Rights, stop: Stop) -> Result<Finished> {
        let args = self.arguments(args);
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        match self.terragrunt.as_ref().filter(|_| args[0] != "fmt") {
            Some(program) => {
                let _turn = self.turn.lock().await;
                self.run(args[0], program, &[&["run", "--"], &args[..]].concat(), env, stop).await
            }
            None => self.run(args[0], &self.engine.path, &args, env, stop).await,
        }
    }

    async fn run(
        &self,
        step: &str,
        program: &Path,
        args: &[&str],
        env: &Rights,
        stop: Stop,
    ) -> Result<Finished> {
        let (stack, command) = (&self.stack.name, args.first().copied().unwrap_or_default());
        tracing::debug!(stack, "{command} starts");
        let _timer = self.journal.time(step);
        let run = async {
            self.process(program, args, env, stop)?.run_tapped(self.journal.tap(step, self.redactor())).await
        };
        let finished = run.await;
        tracing::debug!(stack, "{command} is over");
        finished
            .map_err(|error| Failure::new(step, prose!("the engine could not be run: {}", error.to_string())))
    }

    fn process<'a>(
        &'a self,
        program: &'a Path,
        args: &'a [&'a str],
        env: &'a Rights,
        stop: Stop,
    ) -> std::io::Result<Process<'a>> {
        let (stdin, cancel) = (self.workdir.lease.as_stdin()?, self.cancel.clone());
        let (env, sandbox, deadline) = (&env.variables, env.sandbox.as_ref(), self.deadline);
        Ok(Process {
            program,
            args,
            dir: &self.dir,
            env,
            stdin,
            sandbox,
            deadline,
            cancel,
            stop,
            yields: self.yields,
        })
    }

    /// Terragrunt runs the engine in another directory.
    fn path_for_engine(&self, file: &str) -> String {
        if self.terragrunt.is_some() && !file.contains('=') {
            self.dir.join(file).to_string_lossy().into_owned()
        } else {
            file.to_owned()
        }
    }

    /// The JSON that a command printed.
    fn document(&self, stdout: Vec<u8>) -> Vec<u8> {
        if self.terragrunt.is_some() { terragrunt::document(&stdout).to_vec() } else { stdout }
    }

    /// Runs a command whose standard output is a stream of JSON messages, or of no interest.
    async fn succeed(&self, args: &[&str], env: &Rights) -> Result<()> {
        let finished = self.spawn(args, env, Stop::Kill).await?;
        self.check(args[0], &finished, &Output::of_stream(&finished.stdout))
    }

    /// Runs a command for its standard output, which may hold secrets and is not searched for errors.
    async fn read(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.printed(args[0], self.spawn(args, &self.env, Stop::Kill).await?)
    }

    fn printed(&self, step: &str, finished: Finished) -> Result<Vec<u8>> {
        self.check(step, &finished, &Output::default()).map(|()| self.document(finished.stdout))
    }

    /// For the commands that compute no values.
    fn check(&self, step: &str, finished: &Finished, output: &Output) -> Result<()> {
        self.check_in(&Voice::Full(self.redactor()), step, finished, output)
    }

    fn check_in(&self, voice: &Voice, step: &str, finished: &Finished, output: &Output) -> Result<()> {
        let mut problems = output.problems(finished, self.stack.module_dir(), voice);
        let is_denied = |problem: &Prose| problem.as_str().contains("ermission denied");
        match finished.cut {
            Some(Cut::TooMuchOutput) => {
                problems = vec![prose!("it printed more than the limit of 512 MiB, or 64 MiB of errors, and was stopped.")]
            }
            Some(Cut::Excess(excess)) => problems = vec![excess.describe()],
            // It had finished by the time that it was told to stop.
            _ if finished.status.success() && problems.is_empty() => {}
            Some(Cut::Deadline) => problems.insert(0, prose!("it ran past its time limit and was stopped.")),
            Some(Cut::Cancelled) => problems.insert(0, prose!("it was cancelled.")),
            None if problems.is_empty() && !finished.wanted_metadata => {
                problems.push(prose!("the engine ended with {} and gave no reason.", finished.status.to_string()))
            }
            None if finished.wanted_metadata => problems.push(prose!(
                "It was kept from the machine's metadata service, and so from its cloud role. plangate's operator can allow that with `--allow-metadata`."
            )),
            None if self.env.sandbox.is_some() && problems.iter().any(is_denied) => problems.push(prose!(
                "Runs are confined to their checkout, `$HOME` and `$TMPDIR`. plangate's operator can open more with `--allow-read` and `--allow-write`."
            )),
            None => {}
        }
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Failure::of(step, problems).because(output.cause(finished)))
        }
    }

    /// Which of `files`, named from the top of the repository, are not formatted.
    pub async fn unformatted(&self, files: &[String]) -> Result<Vec<String>> {
        let mut unformatted = Vec::new();
        // The engines list nothing once a file does not parse, so a batch that fails is halved instead.
        let mut batches: Vec<&[String]> = files.chunks(FMT_BATCH).rev().collect();
        while let Some(batch) = batches.pop() {
            let names: Vec<String> =
                batch.iter().map(|file| paths::relative(&self.stack.dir, file)).collect();
            let args: Vec<&str> =
                ["fmt", "-check", "-no-color"].into_iter().chain(names.iter().map(String::as_str)).collect();
            let finished = self.spawn(&args, &self.env, Stop::Kill).await?;
            let listed: Vec<String> = String::from_utf8_lossy(&finished.stdout)
                .lines()
                .filter_map(|name| paths::join(&self.stack.dir, name))
                .collect();
            match (finished.status.code(), batch) {
                (Some(0), _) => {}
                (Some(3), _) if !listed.is_empty() && listed.iter().all(|file| batch.contains(file)) => {
                    unformatted.extend(listed)
                }
                (Some(2 | 3), [file]) => unformatted.push(file.clone()),
                (Some(2 | 3), _) => batches.extend(<[_; 2]>::from(batch.split_at(batch.len() / 2))),
                _ => self.check("fmt", &finished, &Output::default())?,
            }
        }
        Ok(unformatted)
    }

    pub async fn init(&self, providers: Providers) -> Result<()> {
        self.learn_secrets(Vec::new());
        let backend: Vec<String> = self
            .stack
            .backend_config
            .iter()
            .map(|source| format!("-backend-config={}", self.path_for_engine(source)))
            .collect();
        let mut args = vec!["init", "-input=false", "-no-color"];
        args.extend(self.engine.init_speaks_json().then_some("-json"));
        args.extend(
            (matches!(providers, Providers::Locked) && self.dir.join(lock::FILE).exists())
                .then_some("-lockfile=readonly"),
        );
        args.extend(matches!(providers, Providers::Locked).then_some("-get=false"));
        args.extend(backend.iter().map(String::as_str));
        self.succeed(&args, &self.rights_to_init()).await.map_err(|failure| {
            // What `init` says about providers is about those that it was to install.
            let mut failure = failure.because(Cause::Other);
            if failure.problems.iter().any(|problem| problem.as_str().contains("checksums")) {
                let command = format!(
                    "{} providers lock -platform={}",
                    self.engine.kind.program(),
                    download::platform()
                );
                failure.problems.push(prose!(
                    "If the lock file was made on another platform, run {} and commit it.",
                    command
                ));
            }
            failure
        })?;
        if self.has_no_backend() {
            return Err(Failure::new(
                "init",
                prose!(
                    "the unit has no backend that plangate can use, so it has nowhere to keep its state. Give it `remote_state`."
                ),
            ));
        }
        self.settle_providers()?;
        self.check_sources().await?;
        // `TF_WORKSPACE` makes `init` fail for a workspace that does not exist yet.
        if self.stack.workspace != DEFAULT_WORKSPACE {
            self.succeed(
                &["workspace", "select", "-no-color", "-or-create=true", &self.stack.workspace],
                &self.rights_without_providers(),
            )
            .await?;
        }
        Ok(())
    }
}
