//! What is remembered about a change to the tracked branch until each of its stacks is applied.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::approval::Approval;
use crate::model::forge::Merge;
use crate::model::ids::{Login, PlanId, PullNumber, RunId, Sha, StateKey};
use crate::model::options::Options;
use crate::model::prose::Prose;
use crate::model::rules::Rules;
use crate::model::run::Applied;
use crate::model::stack::{CodeChange, Stack};

/// A merge or a direct push that reached the tracked branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Landing {
    pub commit: Sha,
    /// None for a direct push.
    pub pull: Option<MergedPull>,
    /// Who made a direct push's commits, as far as the forge can tell, or asked for a plan.
    pub pushers: BTreeSet<Login>,
    pub items: Vec<Item>,
    /// Other merged pull requests that asked to see its recovery plans.
    pub watchers: Vec<PullNumber>,
    /// How many alerts were raised, and whether one is owed.
    pub alerts: u64,
    pub alert_due: bool,
    /// It is neither, but this person's request on that pull request for a plan of a stack that was not behind.
    #[serde(default)]
    pub asked: Option<(Login, PullNumber)>,
    /// Those that its applies rested on.
    #[serde(default)]
    pub emergencies: Vec<Approval>,
    /// As it was shown at the merge, and the approvals that counted then.
    #[serde(default)]
    pub plan_id: Option<PlanId>,
    #[serde(default)]
    pub approved_by: BTreeSet<Login>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MergedPull {
    pub number: PullNumber,
    pub author: Login,
    pub merge: Merge,
}

/// What a landing does to one stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub stack: Stack,
    /// The rules from before the landing, which its recovery must pass too.
    pub rules: Rules,
    /// How the landing moved the stack to another state.
    pub moved: Option<Prose>,
    pub code: CodeChange,
    /// By its latest plan. `max_destroy` counts a landing's stacks together, also in recovery.
    pub destroys: usize,
    /// For a removed stack, the last commit that held it.
    pub held_at: Option<Sha>,
    /// Whoever merged was told that its deferred plan waits.
    pub announced: bool,
    /// The gate did not pass this change.
    pub stopped: bool,
    /// Its saved plan waits for `/plangate apply`.
    #[serde(default)]
    pub manual: bool,
    /// Who said that.
    #[serde(default)]
    pub released_by: Option<Login>,
    /// The run whose plan was shown for it.
    #[serde(default)]
    pub plan: Option<RunId>,
    /// It has waited during a freeze or while the stack had drifted, when people change things by hand. So its plan is
    /// compared with the real infrastructure, however young it is.
    #[serde(default)]
    pub is_doubted: bool,
    /// They end once the engine has run a plan with them. Until then they are its recovery plan's too.
    #[serde(default)]
    pub options: Options,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// The plan passed the gate, and waits for its turn.
    Waiting {
        plan: RunId,
        id: PlanId,
    },
    Applying {
        run: RunId,
        id: PlanId,
    },
    Applied {
        how: Prose,
        result: Option<Applied>,
    },
    /// The stack is gone, and nothing was run for it.
    Left(Prose),
    Behind(Setback),
    /// Behind by design: it is planned once its upstream stacks are applied.
    Deferred(Prose),
    /// The plan passed the gate, and waits for a person: for its own `apply`, or for an upstream stack's.
    /// That can take days, so the stack counts as behind, and others can be planned on it.
    Parked {
        plan: RunId,
        id: PlanId,
    },
    /// Someone wants to see a plan. Nothing is owed, so nothing waits for it.
    Asked,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub reason: Prose,
    pub details: Vec<Prose>,
    /// The gate or a check of freshness stopped the plan.
    #[serde(default)]
    pub is_refusal: bool,
}

impl Progress {
    pub fn in_flight(&self) -> bool {
        matches!(self, Self::Waiting { .. } | Self::Applying { .. })
    }

    pub fn is_behind(&self) -> bool {
        self.is_owed() || *self == Self::Asked
    }

    /// Whether the branch holds a change that is not applied, and not on its way.
    pub fn is_owed(&self) -> bool {
        matches!(self, Self::Behind(_) | Self::Deferred(_) | Self::Parked { .. })
    }

    pub fn is_parked(&self) -> bool {
        matches!(self, Self::Parked { .. })
    }

    pub fn is_setback(&self) -> bool {
        matches!(self, Self::Behind(_))
    }

    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied { .. } | Self::Left(_))
    }
}

impl Landing {
    pub fn new(commit: Sha, items: Vec<Item>) -> Self {
        let (pull, pushers, watchers, alerts, alert_due, asked, emergencies) = Default::default();
        let (plan_id, approved_by) = Default::default();
        Self {
            commit,
            pull,
            pushers,
            items,
            watchers,
            alerts,
            alert_due,
            asked,
            emergencies,
            plan_id,
            approved_by,
        }
    }

    pub fn is_shown_on(&self, pull: PullNumber) -> bool {
        self.audience().any(|number| number == pull)
    }

    pub fn is_finished(&self) -> bool {
        self.items.iter().all(|item| item.progress.is_applied())
    }

    pub fn is_behind_on(&self, key: &StateKey) -> bool {
        self.items.iter().any(|item| item.stack.key == *key && item.progress.is_behind())
    }

    pub fn authors(&self) -> impl Iterator<Item = Login> {
        self.pull.iter().map(|pull| &pull.author).chain(&self.pushers).cloned()
    }

    /// The pull requests that show its results.
    pub fn audience(&self) -> impl Iterator<Item = PullNumber> {
        self.pull.iter().map(|pull| pull.number).chain(self.watchers.iter().copied())
    }
}
