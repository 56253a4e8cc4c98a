//! The gate's settings for one stack.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Off,
    Warn,
    Approve,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub protect: Vec<String>,
    pub never_destroy: Vec<String>,
    /// Destroys that a pull request may have in all the stacks that set no limit of their own.
    pub max_destroy: usize,
    pub stack_max_destroy: Option<usize>,
    pub always_approve: bool,
    /// The levels that differ from a rule's default.
    pub levels: BTreeMap<String, Level>,
    pub quorum: Quorum,
    /// The settings file did not load, and these are the last rules that did.
    pub borrowed: bool,
}

/// Whose approval, and how much of it, satisfies the gate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Quorum {
    pub approvals: usize,
    pub self_approval: bool,
    /// Logins, and teams as `org/team`, in lower case. When empty, any writer may approve.
    pub approvers: Vec<String>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            protect: Vec::new(),
            never_destroy: Vec::new(),
            max_destroy: 5,
            stack_max_destroy: None,
            always_approve: false,
            levels: BTreeMap::new(),
            quorum: Quorum::default(),
            borrowed: false,
        }
    }
}

impl Default for Quorum {
    fn default() -> Self {
        Self { approvals: 1, self_approval: false, approvers: Vec::new() }
    }
}

/// One thing that the gate looks for.
#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    pub name: &'static str,
    pub default: Level,
    /// Whether `rules` may set its level. The promises rest on the others.
    pub adjustable: bool,
    pub fix: &'static str,
}

macro_rules! rules {
    ($($constant:ident = $name:literal, $level:ident, adjustable: $adjustable:literal, $fix:literal;)+) => {
        $(pub const $constant: Rule =
            Rule { name: $name, default: Level::$level, adjustable: $adjustable, fix: $fix };)+
        pub const ALL: &[Rule] = &[$($constant),+];
    };
}

rules! {
    FMT = "fmt", Deny, adjustable: true, "Run `tofu fmt` or `terraform fmt` and push.";
    PROTECT = "protect", Approve, adjustable: true, "Keep the resource, or have the plan approved.";
    NEVER_DESTROY = "never-destroy", Deny, adjustable: true,
        "Keep the resource, or first merge a pull request that takes it out of `never_destroy`.";
    MAX_DESTROY = "max-destroy", Approve, adjustable: true, "Split the change, or have the plan approved.";
    ALWAYS_APPROVE = "always-approve", Approve, adjustable: false, "Have the plan approved.";
    STATE_MOVED = "state-moved", Approve, adjustable: false,
        "Move the state to its new place first, or everything is built a second time.";
    CARRIED = "carried", Approve, adjustable: false, "Read those changes too, then have the plan approved.";
    INTERRUPTED = "interrupted", Approve, adjustable: false,
        "Look for resources that the state does not record, then have the plan approved.";
    BROKEN_SETTINGS = "broken-settings", Approve, adjustable: false, "Repair `plangate.yaml` and have that approved.";
    UNKNOWN_ACTION = "unknown-action", Deny, adjustable: false, "Upgrade plangate, or plan with an older engine.";
}

impl Rules {
    pub fn level(&self, rule: &Rule) -> Level {
        self.levels.get(rule.name).copied().unwrap_or(rule.default)
    }
}
