//! The command line. Exit codes: 0 passed, 1 error, 2 wrong usage, 3 blocked by the gate.

mod data_dir;
mod files;
mod log;
mod rescued;
mod review;
mod secrets;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::exec::environment::Variables;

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
    /// Print the state that a failed apply could not write to its backend
    RescuedState(rescued::Args),
}

/// A mistake in the flags or variables.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(*args).map(|()| ExitCode::SUCCESS),
        Command::Review(args) => review::run(&args),
        Command::RescuedState(args) => rescued::run(&args).map(|()| ExitCode::SUCCESS),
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

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(work);
    // A fetch from a silent server must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    result
}
