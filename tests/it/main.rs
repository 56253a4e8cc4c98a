//! The integration tests: conversations between people, a forge and the real `plangate` binary.

#[macro_use]
mod support;

mod applying;
mod approvals;
mod builtin_state;
mod commands;
mod fake_github_contract;
mod forge_faults;
mod history;
mod planning;
mod recovery;
mod running;
mod settings;
mod several_stacks;
mod stale;
mod startup;
mod trust;
mod webhooks;
