//! What a freeze says and stops. A plan that meets one is parked, so other pull requests can still be planned.

use std::collections::BTreeMap;

use super::Reconciler;
use crate::model::freeze::Freeze;
use crate::model::ids::RunId;
use crate::model::prose::{Prose, prose};
use crate::model::run::Outcome;
use crate::model::stack::Stack;

/// More would crowd out the plan.
const MOST_NOTICES: usize = 3;

impl Reconciler<'_> {
    pub(super) fn freeze_notices<'s>(&self, stacks: impl Iterator<Item = &'s Stack>) -> Vec<Prose> {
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

    /// The plan of an apply that met a freeze just before its start.
    pub(super) fn turned_back(&self, apply: RunId) -> Option<RunId> {
        let run = self.run(Some(&apply)).filter(|run| run.outcome == Some(Outcome::Frozen))?;
        run.task.saved_plan().map(|saved| saved.run)
    }
}
