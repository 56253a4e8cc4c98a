//! What a freeze says and stops. A plan that meets one is parked, so other pull requests can still be planned.

use std::collections::BTreeMap;

use super::Reconciler;
use crate::ledger::Recovering;
use crate::model::audit::{Concerned, Entry, Event};
use crate::model::freeze::Freeze;
use crate::model::ids::{RunId, StateKey};
use crate::model::message::{Message, Note};
use crate::model::prose::{Prose, prose};
use crate::model::run::Outcome;
use crate::model::stack::Stack;
use crate::render;

/// More would crowd out the plan.
const MOST_NOTICES: usize = 3;

impl Reconciler<'_> {
    pub(super) fn freeze_notices<'s>(&self, stacks: impl Iterator<Item = &'s Stack>) -> Vec<Prose> {
        if self.seen.server.plan_only {
            return vec![prose!("plangate runs with `--plan-only`, and applies nothing.")];
        }
        let mut frozen: BTreeMap<i64, (&Freeze, Vec<&String>)> = BTreeMap::new();
        for (stack, freeze) in stacks.filter_map(|stack| Some((stack, self.seen.freeze(stack)?))) {
            frozen.entry(freeze.id).or_insert((freeze, Vec::new())).1.push(&stack.name);
        }
        frozen
            .into_values()
            .take(MOST_NOTICES)
            .map(|(freeze, names)| freeze.notice(Prose::list(names)))
            .collect()
    }

    /// For `/plangate apply`, which is not kept for later: whoever says it should see the result.
    pub(super) fn refuse_if_frozen(&self, stack: &Stack) -> Result<(), Prose> {
        let notice = self.freeze_notices([stack].into_iter()).pop();
        notice.map_or(Ok(()), |notice| Err(prose!("{} Say this again once that is lifted.", notice)))
    }

    pub(super) fn note_doubts(&mut self) {
        let has_drifted =
            |key| self.ledger.stacks.get(key).is_some_and(|record| record.drift.found.is_some());
        let stacks = self.ledger.behind().filter(|item| !item.is_doubted).map(|item| &item.stack);
        let doubted = stacks.filter(|stack| {
            self.seen.server.plan_only || self.seen.freeze(stack).is_some() || has_drifted(&stack.key)
        });
        doubted.map(|stack| stack.key.clone()).collect::<Vec<_>>().iter().for_each(|key| self.doubt(key));
    }

    pub(super) fn doubt(&mut self, key: &StateKey) {
        let items = self.ledger.landings.values_mut().flat_map(|landing| &mut landing.items);
        items.filter(|item| item.stack.key == *key).for_each(|item| item.is_doubted = true);
    }

    pub(super) fn turn_back_recovery(&mut self, key: &StateKey, apply: Recovering) {
        self.ledger.stacks.entry(key.clone()).or_default().recovering = None;
        self.doubt(key);
        let message = prose!(
            "Plan {} was **not applied**: a freeze began just before its start. Once that is lifted, apply the plan in the apply report above.",
            apply.id
        );
        if let Some((who, pull)) = &apply.asked {
            self.messages.push(Message::Comment(Note::new(
                *pull,
                format!("frozen:{}", apply.run),
                render::news(who, message.clone(), Vec::new()),
            )));
        }
        let (actor, pull) = apply.asked.unzip();
        let stacks = Vec::from_iter(
            self.run(Some(&apply.run))
                .map(|run| Concerned::new(&run.task.stack.name, self.turned_back(apply.run))),
        );
        self.record(
            Entry {
                actor,
                pull,
                stacks,
                plan_id: Some(apply.id),
                run: Some(apply.run),
                ..Entry::new(Event::ApplyRefused, message)
            },
            None,
        );
    }

    /// The plan of an apply that met a freeze just before its start.
    pub(super) fn turned_back(&self, apply: RunId) -> Option<RunId> {
        let run = self.run(Some(&apply)).filter(|run| run.outcome == Some(Outcome::Frozen))?;
        run.task.saved_plan().map(|saved| saved.run)
    }
}
