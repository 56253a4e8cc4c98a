//! plangate plans a pull request's OpenTofu or Terraform changes, gates the risky ones, and after
//! the merge applies the very plan that was shown. `docs/architecture.md` is the map.

mod app;
mod atlantis;
mod cli;
mod cluster;
mod config;
mod discover;
mod engine;
mod exec;
mod forge;
#[cfg(test)]
mod fuzz;
mod gate;
mod git;
mod jobs;
mod ledger;
mod model;
mod plan;
mod policy;
mod reconcile;
mod redact;
mod render;
#[cfg(test)]
mod simulation;
mod store;
mod web;

fn main() -> std::process::ExitCode {
    exec::supervisor::take_over();
    cli::main()
}
