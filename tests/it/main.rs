//! The integration tests: conversations between people, a forge and the real `plangate` binary.

#[macro_use]
mod support;

mod applying;
mod approvals;
mod aws;
mod built_in_rules;
mod builtin_state;
mod commands;
mod fake_github_contract;
mod forge_faults;
mod history;
mod planning;
mod policies;
mod recovery;
mod review_command;
mod reviews;
mod rule_table;
mod running;
mod secrets;
mod server_config;
mod settings;
mod several_stacks;
mod stale;
mod startup;
mod trust;
mod webhooks;
