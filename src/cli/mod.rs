//! The command line. Exit codes: 0 passed, 1 error, 2 wrong usage, 3 blocked by the gate.

mod audit;
mod checkout;
mod data_dir;
mod files;
mod freeze;
mod log;
mod rescued;
mod review;
mod secrets;
mod serve;
mod site;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::exec::environment::Variables;

use crate::redact::{Redactor, is_telling};

const BLOCKED: u8 = 3;
/// Parsers recurse, and a thread's stack costs nothing until it is used.
const STACK_BYTES: usize = 64 << 20;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Plan pull requests, and apply their saved plans after the merge
    #[command(after_help = serve::VARIABLES)]
    Serve(Box<serve::Args>),
    /// Review one plan and judge it. Exits with 3 if it needs approval or is denied
    Review(review::Args),
    /// List this checkout's stacks in the order of their applies, or with --base the affected ones
    Stacks(checkout::StacksArgs),
    /// Plan this checkout's changes with your own environment, and print the comment that they would get
    Plan(checkout::Common),
    /// Print the state that a failed apply could not write to its backend
    RescuedState(rescued::Args),
    /// Search, export or verify the record of who planned, approved, merged and applied what
    #[command(subcommand)]
    Audit(audit::Command),
    /// Pause applies, for all stacks or some
    Freeze(freeze::Begin),
    /// Lift a freeze
    Unfreeze(freeze::Lift),
    /// List the freezes in force
    Freezes(data_dir::DataDir),
}

/// A mistake in the flags or variables.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(*args).map(|()| ExitCode::SUCCESS),
        Command::Review(args) => review::run(&args),
        Command::Stacks(args) => checkout::stacks(&args),
        Command::Plan(args) => checkout::plan(&args),
        Command::RescuedState(args) => rescued::run(&args).map(|()| ExitCode::SUCCESS),
        Command::Audit(command) => audit::run(&command).map(|()| ExitCode::SUCCESS),
        Command::Freeze(args) => freeze::begin(&args).map(|()| ExitCode::SUCCESS),
        Command::Unfreeze(args) => freeze::lift(&args).map(|()| ExitCode::SUCCESS),
        Command::Freezes(data_dir) => freeze::list(&data_dir).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}

/// This process's own, as far as they are text.
fn variables() -> Variables {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// A terminal or a CI job has its secrets in its environment, and a plan can copy them.
fn own_secrets() -> Redactor {
    let secrets = variables().into_iter().filter(|(name, _)| is_telling(name) && !name.ends_with("PWD"));
    Redactor::default().and(secrets.map(|(_, value)| value))
}

/// A reader that has seen enough must not change the exit code.
fn unless_reader_left(printed: io::Result<()>) -> anyhow::Result<()> {
    printed
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error.into()) })
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(work);
    // A fetch from a silent server must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    result
}
