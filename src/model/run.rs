//! A run is a task in and an outcome out. A failed plan is an outcome, not an error.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::binding::{Binding, Readings, StateMark};
use super::hold::Leftovers;
use super::ids::{Digest, Login, RunId, Sha};
use super::prose::{Prose, prose};
use super::rules::Rules;
use super::stack::Stack;
use super::summary::{Counts, Summary};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub stack: Stack,
    pub binding: Binding,
    pub source: Source,
    pub step: Step,
}

impl Task {
    pub fn saved_plan(&self) -> Option<&SavedPlan> {
        match &self.step {
            Step::Apply(saved) => Some(saved),
            _ => None,
        }
    }
}

/// The tree that a run checks out: `commit`, with `head` merged into it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub commit: Sha,
    pub head: Option<Sha>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Plan {
        /// The files to give to `fmt -check`, from the top of the repository.
        formatted: Vec<String>,
    },
    /// A plan of the tracked branch that is never saved, and so cannot be applied.
    Drift,
    Apply(SavedPlan),
    /// Waits until an apply's engine is gone, and finds what it left.
    Inspect(Incident),
    /// Releases the lock and restores the state that were shown, and no others.
    Unlock(Incident, Leftovers),
}

impl Step {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Plan { .. } => "plan",
            Self::Drift => "drift check",
            Self::Apply(_) => "apply",
            Self::Inspect(_) => "inspection",
            Self::Unlock(..) => "unlock",
        }
    }
}

/// An apply that went wrong, and its plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub apply: RunId,
    pub saved: SavedPlan,
}

/// Names the sealed plan that an apply may open, and what it must find before it does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPlan {
    pub run: RunId,
    pub state: StateMark,
    pub readings: Readings,
    pub fingerprint: Digest,
    /// An empty plan is checked for freshness, but the engine does not apply it.
    pub empty: bool,
    /// The names of the outputs that it changes.
    pub outputs: Vec<String>,
    /// Until then it is not compared with the real infrastructure.
    #[serde(default)]
    pub trusted_until: Timestamp,
    #[serde(default)]
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub task: Task,
    /// None while it is queued or running.
    pub outcome: Option<Outcome>,
    pub cancelled_by: Option<Login>,
    /// What an unfinished plan is already known to take away. It is shown, and decides nothing.
    pub losses: Vec<Loss>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Loss {
    pub is_replace: bool,
    pub address: String,
}

impl Run {
    pub fn planned(&self) -> Option<&Planned> {
        match &self.outcome {
            Some(Outcome::Planned(planned)) => Some(planned),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Planned(Planned),
    /// A plan failed, or an apply failed before the engine's `apply` was started.
    Failed(Failure),
    /// The apply found that the world had moved, and was not started.
    Stale(Prose),
    /// The apply met a freeze, and was not started. Its plan can have another.
    Frozen,
    Applied(Applied),
    /// The engine's `apply` was started and did not succeed.
    ApplyFailed {
        failure: Failure,
        done: Applied,
        /// The backend did not take the state, so it does not record all that was done.
        state_lost: bool,
    },
    /// The engine's `apply` was started, and nobody saw it end.
    Interrupted,
    Inspected(Leftovers),
    /// With what was done.
    Unlocked(Vec<Prose>),
}

impl Outcome {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Planned(_) => "planned",
            Self::Failed(_) | Self::ApplyFailed { .. } => "failed",
            Self::Stale(_) => "refused as stale",
            Self::Frozen => "frozen",
            Self::Applied(_) => "applied",
            Self::Interrupted => "interrupted",
            Self::Inspected(_) => "inspected",
            Self::Unlocked(_) => "unlocked",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Planned {
    pub summary: Summary,
    pub state: StateMark,
    pub readings: Readings,
    pub unformatted: Vec<String>,
    #[serde(default)]
    pub made_at: Timestamp,
}

impl Planned {
    pub fn expires(&self, rules: &Rules) -> Option<Timestamp> {
        rules.max_age.map(|age| self.made_at + age)
    }
}

pub fn too_old() -> Prose {
    prose!("it is older than the stack's `max_age`")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    /// What the engine reported as done.
    pub counts: Counts,
    pub milliseconds: u64,
    /// The first resources that it dealt with, and the outputs that changed.
    pub details: Vec<Prose>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// What was being done: `init`, `plan`, `checkout`.
    pub step: String,
    pub problems: Vec<Prose>,
}

impl Failure {
    pub fn new(step: &str, problem: Prose) -> Self {
        Self { step: step.to_owned(), problems: vec![problem] }
    }

    pub fn cancelled() -> Self {
        Self::new("run", prose!("it was cancelled."))
    }
}
