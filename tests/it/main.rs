//! The integration tests: conversations between people, a forge and the real `plangate` binary.

#[macro_use]
mod support;

mod applying;
mod approvals;
mod aws;
mod built_in_rules;
mod builtin_state;
mod checkout;
mod commands;
mod crashes;
mod drafts;
mod engine_versions;
mod expiry;
mod fake_github_contract;
mod forge_faults;
mod history;
mod inputs;
mod isolation;
mod large_changes;
mod limits;
mod merge_queue;
mod month;
mod options;
mod planning;
mod policies;
mod prepare;
mod private_modules;
mod recovery;
mod removal;
mod review_command;
mod reviews;
mod rollout;
mod rule_table;
mod running;
mod secrets;
mod server_config;
mod settings;
mod several_stacks;
mod speed;
mod stack_order;
mod stale;
mod startup;
mod terragrunt;
mod trust;
mod webhooks;
