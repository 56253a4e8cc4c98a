//! The variables that runs get: nothing of the service's own but `PATH` and what the operator names.

use std::collections::BTreeMap;

use globset::GlobSet;

use crate::model::hash::{HashKey, Hasher};
use crate::model::ids::Digest;

pub type Variables = BTreeMap<String, String>;

/// These would have the engine use another state or directory than the one in the binding.
pub const NEVER_PASSED: [&str; 2] = ["TF_WORKSPACE", "TF_DATA_DIR"];

#[derive(Clone, Default)]
pub struct Environments {
    pub path: String,
    pub plan: Variables,
    pub apply: Variables,
    /// On top of either, for `init` alone.
    pub init: Variables,
}

impl Environments {
    pub fn new(own: &Variables, pass: &GlobSet) -> Self {
        let passed = || {
            own.iter()
                .filter(|(name, _)| !name.starts_with("PLANGATE_") && pass.is_match(name))
                .map(|(name, value)| (name.as_str(), value))
        };
        let prefixed =
            |prefix| own.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value)));
        let collect = |variables: &mut dyn Iterator<Item = (&str, &String)>| {
            let usable = variables.filter(|(name, _)| !name.is_empty() && !NEVER_PASSED.contains(name));
            usable.map(|(name, value)| (name.to_owned(), value.clone())).collect()
        };
        Self {
            path: own.get("PATH").cloned().unwrap_or_default(),
            plan: collect(&mut passed().chain(prefixed("PLANGATE_PLAN_ENV_"))),
            apply: collect(&mut passed().chain(prefixed("PLANGATE_APPLY_ENV_"))),
            init: collect(&mut prefixed("PLANGATE_INIT_ENV_")),
        }
    }

    /// A saved plan freezes its variables, so it goes stale when one of them changes.
    pub fn variables_hash(&self, key: &HashKey) -> Digest {
        let mut hasher = Hasher::keyed(key, "variables");
        for (name, value) in self.plan.iter().filter(|(name, _)| name.starts_with("TF_VAR_")) {
            hasher.add(name).add(value);
        }
        hasher.finish()
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &String)> {
        self.plan.iter().chain(&self.apply).chain(&self.init)
    }
}
