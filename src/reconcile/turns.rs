//! When a cleared plan is applied: after its upstream stacks and earlier merges, and on a manual stack when someone says so.

use super::landings::{behind, stale};
use super::requests::Answer;
use super::{Reconciler, Request};
use crate::ledger::{Item, Landing, Progress};
use crate::model::hash::Hasher;
use crate::model::ids::{LandingId, PlanId, RunId};
use crate::model::prose::{Prose, prose};
use crate::model::stack::Stack;

/// A landing, and an item's place in it.
pub type Place = (LandingId, usize);

/// What `apply` names: the id that the merge froze, or one for each where several stacks are manual.
pub fn manual_id(landing: &Landing, item: &Item, id: &PlanId) -> PlanId {
    match landing.items.iter().filter(|item| item.rules.manual).count() {
        ..=1 => id.clone(),
        _ => Hasher::new("manual plan id").add(&id.0).add(&item.stack.key.0).finish().into(),
    }
}

impl Reconciler<'_> {
    /// The items on other stacks that go before this one, and are not yet applied.
    pub(super) fn ahead(&self, (id, index): Place) -> Vec<&Item> {
        let landing = &self.ledger.landings[&id];
        let stack = &landing.items[index].stack;
        let upstream = self.seen.catalog.upstream_of(stack);
        // What depends on a removed stack is changed or destroyed before it.
        let goes_first = |other: &Stack| match stack.removed {
            true => other.depends_on.contains(&stack.name) || !other.removed,
            false => upstream.contains(other.name.as_str()),
        };
        // An earlier merge may be taking a stack off the removed one, so a destroy waits for any that runs.
        let is_concerned = |item: &&Item| {
            !stack.removed || item.progress.in_flight() || item.stack.depends_on.contains(&stack.name)
        };
        let earlier = self.ledger.landings.range(..id).flat_map(|(_, landing)| &landing.items);
        let all = landing.items[..index].iter().chain(earlier.filter(is_concerned));
        all.filter(|item| goes_first(&item.stack) && (item.progress.in_flight() || item.progress.is_owed()))
            .collect()
    }

    /// The later merges whose unapplied changes to the same stack hold this one's too.
    pub(super) fn followers(&self, (id, index): Place) -> Vec<&Landing> {
        let key = &self.ledger.landings[&id].items[index].stack.key;
        let follows = |item: &Item| item.stack.key == *key && item.progress.is_owed();
        let later = self.ledger.landings.range(id..).skip(1).map(|(_, landing)| landing);
        later.filter(|landing| landing.items.iter().any(follows)).collect()
    }

    /// Whether the branch has other code for the stack than was planned.
    fn is_outdated(&self, stack: &Stack) -> bool {
        let now = self.seen.catalog.successor(stack).map(|found| &found.stack.input_digest);
        now != Some(&stack.input_digest).filter(|_| !stack.removed)
    }

    /// None while things stay as they are.
    pub(super) fn take_turn(&mut self, (id, index): Place, plan: RunId, plan_id: PlanId) -> Option<Progress> {
        let landing = &self.ledger.landings[&id];
        let Item { stack, rules, options, manual, progress, .. } = &landing.items[index];
        let binding = self.binding(stack, landing.pull.as_ref().map(|pull| pull.number), options.clone());
        let fresh = self.fresh(plan, &binding, rules);
        match &fresh {
            _ if !progress.is_parked() => {}
            // A later merge's plan holds this change too, and may be about to do it.
            _ if self.ledger.is_busy(&stack.key) => return None,
            Err(reasons) => {
                return Some(Progress::Deferred(prose!(
                    "Its saved plan went stale while it waited, as {}.",
                    Prose::list(reasons)
                )));
            }
            // A later merge may be a revert. Only a person can still choose the older plan.
            Ok(_) if !self.followers((id, index)).is_empty() => rules.manual.then_some(())?,
            Ok(_) if self.is_outdated(stack) => {
                return Some(Progress::Deferred(prose!(
                    "A later merge changed the stack while its saved plan waited."
                )));
            }
            Ok(_) => {}
        }
        let (ahead, earlier) = (
            self.ahead((id, index)),
            self.ledger.landings.range(..id).flat_map(|(_, landing)| &landing.items),
        );
        let is_moving = |item: &Item| item.progress.in_flight() || self.ledger.is_recovering(&item.stack.key);
        if ahead.iter().copied().chain(earlier.filter(|item| item.stack.key == stack.key)).any(is_moving) {
            return None;
        }
        if let Some(failed) = ahead.iter().find(|item| item.progress.is_setback()) {
            let how = if stack.removed { prose!("is destroyed after") } else { prose!("depends on") };
            return Some(behind(prose!("It {} {}, which was not applied.", how, failed.stack.name)));
        }
        let does_something = fresh.is_ok_and(|(_, planned)| !planned.summary.is_empty());
        let is_frozen = self.seen.server.plan_only || (does_something && self.seen.freeze(stack).is_some());
        if !ahead.is_empty() || is_frozen || (*manual && does_something) {
            let is_offered = ahead.is_empty() && !is_frozen;
            let landing = self.ledger.landings.get_mut(&id)?;
            landing.alert_due |= is_offered && !std::mem::replace(&mut landing.items[index].announced, true);
            return Some(Progress::Parked { plan, id: plan_id });
        }
        let named = if rules.manual { manual_id(landing, &landing.items[index], &plan_id) } else { plan_id };

        let (stack, rules, commit) = (stack.clone(), rules.clone(), landing.commit.clone());
        Some(match self.start_apply(plan, (stack, &rules), binding, commit) {
            Ok(run) => Progress::Applying { run, id: named },
            Err(reasons) => stale(&reasons),
        })
    }

    /// `/plangate apply ID` for a manual stack. None if the id is no such plan's.
    pub(super) fn release(&mut self, request: &Request, wanted: &PlanId) -> Option<Answer> {
        let is_named = |landing: &Landing, item: &Item| match &item.progress {
            Progress::Waiting { id, .. } | Progress::Parked { id, .. } => {
                item.rules.manual && manual_id(landing, item, id) == *wanted
            }
            Progress::Applying { id, .. } => item.rules.manual && id == wanted,
            _ => false,
        };
        let mut shown = self.ledger.landings.iter().filter(|(_, landing)| landing.is_shown_on(request.pull));
        let (id, landing, index) = shown.find_map(|(id, landing)| {
            Some((*id, landing, landing.items.iter().position(|item| is_named(landing, item))?))
        })?;
        let (item, ahead) = (&landing.items[index], self.ahead((id, index)));
        let name = item.stack.name.clone();
        Some(if landing.pull.as_ref().is_some_and(|pull| request.at < pull.merge.at) {
            Err(prose!("that was said before the merge. Say it again to apply {}.", name))
        } else if let Err(frozen) = self.refuse_if_frozen(&item.stack) {
            Err(frozen)
        } else if !item.manual {
            Err(prose!("{} is already being applied.", wanted))
        } else if !ahead.is_empty() {
            Err(prose!(
                "{} goes after {}. Say this again once that is applied.",
                name,
                Prose::list(ahead.iter().map(|item| &item.stack.name))
            ))
        } else if self.ledger.is_busy(&item.stack.key) {
            Err(prose!(
                "another plan for {} is being applied. The apply report above will say what remains.",
                name
            ))
        } else {
            let item = &mut self.ledger.landings.get_mut(&id)?.items[index];
            (item.manual, item.released_by) = (false, Some(request.by.login.clone()));
            Ok(prose!(
                "Applying plan {} to {}, if it is still fresh. The result will be in the apply report above.",
                wanted,
                name
            ))
        })
    }
}
