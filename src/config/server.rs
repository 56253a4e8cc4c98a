//! `--server-config`: the operator's rules, which a repository can tighten but not loosen.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use super::allowlist::Allowlist;
use super::paths::Glob;
use super::{Gate, Mistake, Stated, or_default};
use crate::model::ids::RepoName;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    #[serde(deserialize_with = "or_default")]
    gate: Gate,
    #[serde(deserialize_with = "or_default")]
    repos: Vec<RepoEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RepoEntry {
    repo: Allowlist,
    branch: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    gate: Gate,
    #[serde(default, deserialize_with = "or_default")]
    stacks: Vec<StackEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StackEntry {
    dir: Glob,
    #[serde(default, deserialize_with = "or_default")]
    gate: Gate,
}

/// What the server says about one repository.
#[derive(Clone, Default)]
pub struct ServerRules {
    pub config: Arc<ServerConfig>,
    pub repo: RepoName,
}

impl ServerConfig {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let config: Self = super::parse(text)?;
        config.gates().try_for_each(Gate::check)?;
        Ok(config)
    }

    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        let stacks = self.repos.iter().flat_map(|entry| &entry.stacks).map(|stack| &stack.gate);
        self.repos.iter().map(|entry| &entry.gate).chain(stacks).chain([&self.gate])
    }

    fn entries(&self, repo: &RepoName) -> impl Iterator<Item = &RepoEntry> {
        self.repos.iter().filter(move |entry| entry.repo.allows(repo))
    }

    /// The tracked branch, where it is not the default one.
    pub fn branch(&self, repo: &RepoName) -> Option<&str> {
        self.entries(repo).filter_map(|entry| entry.branch.as_deref()).last()
    }
}

impl ServerRules {
    fn stacks(&self, dir: Option<&str>) -> impl Iterator<Item = &StackEntry> {
        let all = self.config.entries(&self.repo).flat_map(|entry| &entry.stacks);
        all.filter(move |stack| dir.is_some_and(|dir| stack.dir.covers(dir)))
    }

    /// For the stack in `dir`, or for the repository as a whole.
    pub fn stated(&self, dir: Option<&str>) -> Stated {
        let general = self.config.entries(&self.repo).map(|entry| &entry.gate);
        Stated::of([&self.config.gate].into_iter().chain(general), self.stacks(dir).map(|stack| &stack.gate))
    }

    pub fn patterns(&self, dir: Option<&str>) -> BTreeSet<String> {
        self.stacks(dir).map(|stack| stack.dir.text().to_owned()).collect()
    }
}
