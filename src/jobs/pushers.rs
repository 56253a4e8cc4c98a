//! Finds out who has pushed a change to a pull request. That costs three calls, so each look asks once at most.

use std::collections::{BTreeMap, BTreeSet};

use super::repository::Repository;
use crate::forge::{self, Contributors, Push};
use crate::ledger::{Ledger, Phase};
use crate::model::forge::Pull;
use crate::model::ids::{Login, PullNumber, Sha};

pub struct Pushers<'a> {
    pub api: &'a forge::Repo,
    pub repository: &'a Repository,
    pub ledger: &'a Ledger,
    pub pulls: &'a BTreeMap<PullNumber, Pull>,
    pub tip: &'a Sha,
    pub known: BTreeMap<PullNumber, BTreeSet<Login>>,
}

impl Pushers<'_> {
    pub async fn of(&mut self, pull: PullNumber) -> anyhow::Result<&BTreeSet<Login>> {
        if !self.known.contains_key(&pull) {
            let found = self.find(pull).await?;
            self.known.insert(pull, found);
        }
        Ok(&self.known[&pull])
    }

    /// Whoever only brought the branch up to date has changed nothing. Where Git cannot show that, they count.
    async fn find(&self, number: PullNumber) -> anyhow::Result<BTreeSet<Login>> {
        let Contributors { mut pushes, authors, committers } = self.api.contributors(number).await?;
        let (pull, base) = (self.pulls.get(&number), self.base_without(number));
        pushes.retain(|push| pull.is_none_or(|pull| push.by != pull.author));
        let sorted = self.repository.read(move |reader| {
            let is_update = |push: &Push| {
                let sides = base.as_ref().zip(push.heads.as_ref());
                sides.is_some_and(|(base, (before, after))| {
                    reader.mirror.is_update(base, before, after).unwrap_or(false)
                })
            };
            Ok(pushes.into_iter().partition(is_update))
        });
        let (updates, changes): (Vec<Push>, Vec<Push>) = sorted.await?;
        let committers = committers.into_iter().filter(|login| updates.iter().all(|push| push.by != *login));
        Ok(changes.into_iter().map(|push| push.by).chain(authors).chain(committers).collect())
    }

    /// The latest commit of the tracked branch that is known to lack the pull request.
    fn base_without(&self, number: PullNumber) -> Option<Sha> {
        let has_landed = self.ledger.pulls.get(&number).is_none_or(|record| record.phase == Phase::Landed);
        match self.pulls.get(&number)?.merge() {
            None => Some(self.tip.clone()),
            Some(_) => (!has_landed).then(|| self.ledger.repo.cursor.clone()),
        }
    }
}
