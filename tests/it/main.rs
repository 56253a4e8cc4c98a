//! The integration tests: conversations between people, a forge and the real `plangate` binary.

#[macro_use]
mod support;

mod fake_github_contract;
