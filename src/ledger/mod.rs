//! What plangate remembers about the unfinished business of one repository.
//!
//! Only `reconcile` changes a ledger, one look at a time. Workers add nothing but a run's outcome.

mod landing;
mod pull;
mod task;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::landing::{Item, Landing, MergedPull, Progress, Setback};
pub use self::pull::{Audited, Baseline, Fate, Phase, PullRecord};
pub use self::task::{Incident, Run, SavedPlan, Step, Task};
use crate::model::approval::Approval;
use crate::model::drift::DriftRecord;
use crate::model::hold::Hold;
use crate::model::ids::{LandingId, Login, PlanId, PullNumber, RunId, Sha, StateKey};

#[derive(Clone, Debug, PartialEq)]
pub struct Ledger {
    pub repo: RepoRecord,
    /// Those that are unfinished, and any other that this look is about.
    pub pulls: BTreeMap<PullNumber, PullRecord>,
    /// Those with a stack that is not yet applied.
    pub landings: BTreeMap<LandingId, Landing>,
    pub stacks: BTreeMap<StateKey, StackRecord>,
    /// Those that something above names. A run that leaves this map is stopped, and its saved plan deleted.
    pub runs: BTreeMap<RunId, Run>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepoRecord {
    /// The last commit of the tracked branch that was settled.
    pub cursor: Sha,
    /// By the forge's clock. Earlier commands and merges are not ours.
    pub first_seen: Timestamp,
    /// By the forge's clock: comments were read up to here.
    pub comments_read: Timestamp,
    /// The commits up to this one have waited since then for a pull request to claim them.
    pub unclaimed: Option<(Sha, Timestamp)>,
    /// The last `plangate.yaml` at or before the cursor that loaded.
    pub settings: String,
    pub last_run: RunId,
    pub last_landing: LandingId,
    /// The last look was under `--plan-only`.
    #[serde(default)]
    pub only_planned: bool,
    /// It comes from a backup, and no look has dealt with that yet.
    #[serde(default)]
    pub is_restored: bool,
    /// By the forge's clock. The service that the backup came from may have applied an earlier merge.
    #[serde(default)]
    pub restored_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackRecord {
    /// See [`crate::model::binding::Binding::epoch`].
    pub epoch: u64,
    /// How often plangate has changed each output.
    pub outputs: BTreeMap<String, u64>,
    /// As the latest plan found it. It shows one state behind two names.
    pub lineage: String,
    /// The last version of its built-in state that someone pushed.
    pub pushed: i64,
    /// The stack is removed, and someone has asked for its destroy plan.
    pub destroy_asked: bool,
    /// An apply's outcome is unknown, and none has succeeded since.
    pub interrupted: bool,
    /// The run that makes the recovery plan, while the stack is behind.
    pub recovery: Option<RunId>,
    pub recovery_approvals: Vec<Approval>,
    /// Who last gave that plan `--replace` or `--target`.
    pub options_by: Option<Login>,
    pub recovering: Option<Recovering>,
    pub hold: Option<Hold>,
    pub recovery_audited: Audited,
    pub behind_since: Option<Timestamp>,
    pub last_apply: Option<RunId>,
    pub drift: DriftRecord,
}

/// The apply of a recovery plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recovering {
    pub run: RunId,
    pub id: PlanId,
    /// The last landing whose changes the plan holds.
    pub through: LandingId,
    /// Who said `apply` and where.
    #[serde(default)]
    pub asked: Option<(Login, PullNumber)>,
    #[serde(default)]
    pub approved_by: BTreeSet<Login>,
    #[serde(default)]
    pub emergency: Option<String>,
}

impl Ledger {
    /// On first sight, the stacks at `tip` are taken as applied.
    pub fn first_sight(tip: Sha, now: Timestamp) -> Self {
        let repo = RepoRecord {
            cursor: tip,
            first_seen: now,
            comments_read: now,
            unclaimed: None,
            settings: String::new(),
            last_run: RunId(0),
            last_landing: LandingId(0),
            only_planned: false,
            is_restored: false,
            restored_at: None,
        };
        let (pulls, landings, stacks, runs) = Default::default();
        Self { repo, pulls, landings, stacks, runs }
    }

    pub fn add_landing(&mut self, landing: Landing) {
        self.repo.last_landing.0 += 1;
        self.landings.insert(self.repo.last_landing, landing);
    }

    /// The stacks that a pull request plans without changing them.
    pub fn added(&self) -> BTreeMap<PullNumber, BTreeSet<String>> {
        let with_any = self.pulls.iter().filter(|(_, record)| !record.added.is_empty());
        with_any.map(|(number, record)| (*number, record.added.clone())).collect()
    }

    /// The changes to a state that were not applied, up to the landing `through`.
    pub fn carried_mut(&mut self, key: &StateKey, through: LandingId) -> impl Iterator<Item = &mut Item> {
        let items = self.landings.range_mut(..=through).flat_map(|(_, landing)| &mut landing.items);
        items.filter(move |item| item.stack.key == *key && item.progress.is_behind())
    }

    pub fn epoch(&self, key: &StateKey) -> u64 {
        self.stacks.get(key).map_or(0, |stack| stack.epoch)
    }

    /// The unfinished landings' items on one state, in merge order.
    pub fn items<'a>(&'a self, key: &StateKey) -> impl Iterator<Item = (&'a Landing, &'a Item)> {
        let all =
            self.landings.values().flat_map(|landing| landing.items.iter().map(move |item| (landing, item)));
        all.filter(move |(_, item)| item.stack.key == *key)
    }

    pub fn behind(&self) -> impl Iterator<Item = &Item> {
        self.landings.values().flat_map(|landing| &landing.items).filter(|item| item.progress.is_behind())
    }

    /// The outputs that the waiting and running applies on a state are about to change.
    pub fn changing_outputs(&self, key: &StateKey) -> Vec<&str> {
        let runs = self.items(key).filter_map(|(_, item)| match &item.progress {
            Progress::Waiting { plan: run, .. } | Progress::Applying { run, .. } => Some(run),
            _ => None,
        });
        let recovering =
            self.stacks.get(key).and_then(|stack| stack.recovering.as_ref()).map(|apply| &apply.run);
        let plans = runs.chain(recovering).filter_map(|id| {
            self.runs.get(self.runs.get(id)?.task.saved_plan().map_or(id, |saved| &saved.run))
        });
        plans.filter_map(Run::planned).flat_map(|planned| planned.summary.output_names()).collect()
    }

    /// The changes to a state that were merged but not applied.
    pub fn carried<'a>(&'a self, key: &StateKey) -> Vec<(&'a Landing, &'a Item)> {
        self.items(key).filter(|(_, item)| item.progress.is_behind()).collect()
    }

    pub fn is_recovering(&self, key: &StateKey) -> bool {
        self.stacks.get(key).is_some_and(|stack| stack.recovering.is_some())
    }

    pub fn hold(&self, key: &StateKey) -> Option<&Hold> {
        self.stacks.get(key)?.hold.as_ref()
    }

    pub fn is_held(&self, key: &StateKey) -> bool {
        self.hold(key).is_some_and(|hold| hold.blocks)
    }

    /// Whether an apply on this state is waiting or running.
    pub fn is_busy(&self, key: &StateKey) -> bool {
        self.is_recovering(key) || self.items(key).any(|(_, item)| item.progress.in_flight())
    }
}
