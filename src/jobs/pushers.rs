//! Asks the forge who pushed to a pull request. That costs three calls, so each look asks once at most.

use std::collections::{BTreeMap, BTreeSet};

use crate::forge;
use crate::model::ids::{Login, PullNumber};
use std::collections::btree_map::Entry;

#[derive(Default)]
pub struct Pushers(pub BTreeMap<PullNumber, BTreeSet<Login>>);

impl Pushers {
    pub async fn of(&mut self, api: &forge::Repo, pull: PullNumber) -> forge::Result<&BTreeSet<Login>> {
        Ok(match self.0.entry(pull) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(api.pushers_of(pull).await?),
        })
    }
}
