//! What a plan would do, with no attribute values: safe to store in clear and to publish.

use serde::{Deserialize, Serialize};

use super::ids::Digest;
use super::prose::Prose;

/// In the order of the review, riskiest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// One that this release does not know.
    Unknown,
    Delete,
    /// Destroy, then create.
    Replace,
    /// Create, then destroy.
    ReplaceCreateFirst,
    /// Leaves the state, but is not destroyed.
    Forget,
    /// Forgets the old object and creates a new one.
    ForgetAndCreate,
    Update,
    Create,
    /// A data source that is read during the apply.
    Read,
    /// Only moves or imports.
    NoOp,
}

impl Action {
    pub fn replaces(self) -> bool {
        matches!(self, Self::Replace | Self::ReplaceCreateFirst)
    }

    pub fn destroys(self) -> bool {
        self == Self::Delete || self.replaces()
    }

    pub fn forgets(self) -> bool {
        matches!(self, Self::Forget | Self::ForgetAndCreate)
    }

    pub fn creates(self) -> bool {
        matches!(self, Self::Create | Self::ForgetAndCreate) || self.replaces()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub address: String,
    pub action: Action,
    /// The key of an old object that a failed replace left behind.
    pub deposed: Option<String>,
    pub moved_from: Option<String>,
    pub imported: bool,
    /// Why it is destroyed, replaced or forgotten.
    pub cause: Option<Prose>,
    /// The names of the attributes that an update or a replace changes.
    pub attributes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputChange {
    pub name: String,
    pub action: Action,
}

/// As the engine counts: a replace is also one add and one destroy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
    pub replace: usize,
    pub import: usize,
    #[serde(rename = "move")]
    pub moved: usize,
    pub forget: usize,
}

impl Counts {
    pub fn of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Self {
        let mut counts = Self::default();
        for change in changes {
            counts.add += usize::from(change.action.creates());
            counts.change += usize::from(change.action == Action::Update);
            counts.destroy += usize::from(change.action.destroys());
            counts.replace += usize::from(change.action.replaces());
            counts.import += usize::from(change.imported);
            counts.moved += usize::from(change.moved_from.is_some());
            counts.forget += usize::from(change.action.forgets());
        }
        counts
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub changes: Vec<Change>,
    pub outputs: Vec<OutputChange>,
    pub fingerprint: Digest,
}

impl Summary {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.outputs.is_empty()
    }

    pub fn counts(&self) -> Counts {
        Counts::of(&self.changes)
    }
}
