//! What an operator does and relies on: no apply starts in a freeze, and the audit log has each that did.

use super::checks::promise;
use super::world::STACKS;
use super::{Checked, Simulation};
use crate::model::freeze::Freeze;
use crate::model::ids::Login;
use crate::store::Claimed;

impl Simulation<'_> {
    pub async fn maybe_freeze_or_lift(&mut self) {
        let Some(choice) =
            self.operator.as_mut().map(|operator| operator.usize(..120)).filter(|choice| *choice < 6)
        else {
            return;
        };
        if self.freeze.is_some() {
            return self.lift_freeze().await;
        }
        let stacks = STACKS.get(choice).map(|stack| (*stack).to_owned()).into_iter().collect();
        self.world.log(|| format!("a freeze of {stacks:?} begins"));
        self.witness.count("freezes");
        let freeze = Freeze { repos: vec![self.repo.0.clone()], stacks, ..Default::default() };
        self.freeze = Some(self.store.add_freeze(freeze).await.unwrap());
        self.awake = true;
    }

    pub async fn lift_freeze(&mut self) {
        if let Some(freeze) = self.freeze.take() {
            self.world.log(|| "the freeze is lifted".to_owned());
            self.store.lift_freeze(freeze.id, &Login::default()).await.unwrap();
            self.awake = true;
        }
    }

    pub fn starting(&mut self, run: &Claimed) -> Checked {
        self.witness.applies.insert(run.id);
        let is_frozen = self.freeze.as_ref().is_some_and(|freeze| freeze.covers(&run.task.stack));
        promise(1, !is_frozen, || format!("run {} starts in a freeze", run.id))
    }

    pub async fn applies_are_audited(&self) -> Checked {
        let links = self.store.chain(&self.repo, 1, i64::MAX).await.unwrap();
        let entries: Vec<_> = links.iter().map(|link| link.entry().unwrap()).collect();
        self.witness.applies.iter().try_for_each(|run| {
            let own: Vec<_> = entries.iter().filter(|entry| entry.run == Some(*run)).collect();
            let is_whole = matches!(own[..], [entry] if entry.plan_id.is_some() && entry.judgement.is_some());
            promise(4, is_whole, || format!("the audit log has {own:?} for run {run}"))
        })
    }
}
