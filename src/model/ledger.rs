//! What plangate remembers about the unfinished business of one repository.
//!
//! Only `reconcile` changes a ledger, one look at a time. Workers add nothing but a run's outcome.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::drift::DriftRecord;
use super::forge::Merge;
use super::hold::Hold;
use super::ids::{Digest, LandingId, Login, PlanId, PullNumber, RunId, Sha, StateKey};
use super::message::Status;
use super::options::Options;
use super::prose::Prose;
use super::rules::Rules;
use super::run::{Applied, Run};
use super::stack::{CodeChange, Stack};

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
pub struct PullRecord {
    pub phase: Phase,
    /// The heads that it was seen with, oldest first.
    pub heads: Vec<Sha>,
    /// The commit that may be planned although it is not on a branch of the repository.
    pub allowed: Option<Sha>,
    /// The run that plans each affected stack now.
    pub plans: BTreeMap<StateKey, RunId>,
    /// What a merge would apply. Publishing a comment sets it.
    pub shown: Option<Shown>,
    pub approvals: Vec<Approval>,
    /// What is to become of the stacks that it removes.
    pub fates: BTreeMap<StateKey, Fate>,
    /// By name: the stacks that it plans without changing them, and those that it leaves until after the merge.
    pub added: BTreeSet<String>,
    pub deferred: BTreeSet<String>,
    pub options: BTreeMap<String, Options>,
    /// Whoever adds a stack or chooses its options is an author of the plan.
    pub askers: BTreeMap<String, BTreeSet<Login>>,
    pub is_draft: bool,
    /// It is a draft, and no plan is started for it until it gets a push or a request.
    pub rests: bool,
    /// The plans of the latest `/plangate approve`.
    pub approved: Option<Baseline>,
    /// The forge's id of the latest approving review, and the plans that were shown when it was made.
    pub reviewed: Option<(i64, Baseline)>,
    /// The plans have changes that this review did not see, so a new one is watched for.
    pub outgrew_review: bool,
    /// This pull request's own verdict. Its head gets the worst among all with that head.
    pub status: Option<Status>,
    pub commented: bool,
    pub audited: Audited,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Closed, or aimed at another branch.
    #[default]
    Idle,
    Open,
    /// Merged, but its commit is not yet settled.
    Merged {
        since: Timestamp,
    },
    Landed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Destroy,
    Abandon,
}

/// Hashes of the plans and of the ruling that the audit log last got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Audited {
    pub plans: Digest,
    pub ruling: Digest,
}

/// Plans that someone has read, kept so that later ones can be compared with them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub by: Login,
    pub id: Option<PlanId>,
    pub plans: BTreeMap<StateKey, RunId>,
}

/// A finished verdict as the pull request's comment showed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    /// None when a plan failed.
    pub id: Option<PlanId>,
    pub head: Sha,
    pub plans: BTreeMap<StateKey, RunId>,
    pub deferred: BTreeSet<StateKey>,
    /// By the forge's clock: when these plans were first published.
    pub at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: PlanId,
    pub by: Actor,
    pub at: Timestamp,
    /// The reason that someone on the emergency list gave.
    #[serde(default)]
    pub emergency: Option<String>,
}

/// Someone, with the rights that they had when they spoke.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub login: Login,
    pub writer: bool,
    /// The teams among the listed approvers that they belong to.
    #[serde(default)]
    pub teams: Vec<String>,
    #[serde(default)]
    pub is_on_emergency_list: bool,
}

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackRecord {
    /// See [`super::binding::Binding::epoch`].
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

impl PullRecord {
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Landed)
    }

    /// Records that the forge took a comment that shows `shown`, at `at` by its own clock.
    pub fn publish(&mut self, shown: Shown, at: Timestamp) {
        if self.phase == Phase::Open {
            let earlier = self
                .shown
                .take()
                .filter(|old| (&old.plans, &old.id) == (&shown.plans, &shown.id))
                .and_then(|old| old.at);
            self.shown = Some(Shown { at: earlier.or(Some(at)), ..shown });
        }
    }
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
