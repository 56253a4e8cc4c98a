//! Starts cleared plans in merge order per stack, and records how their applies ended.

use super::Reconciler;
use super::cancels::cancelled;
use super::landings::{behind, item, stale};
use crate::model::ids::{LandingId, PlanId, PullNumber, RunId, Sha, StateKey};
use crate::model::ledger::{Item, Progress, Setback};
use crate::model::prose::{Prose, prose};
use crate::model::rules::Rules;
use crate::model::run::{Failure, Outcome, SavedPlan, Source, Step, Task};
use crate::model::stack::Stack;
use crate::render;

impl Reconciler<'_> {
    pub(super) fn advance_applies(&mut self) {
        self.finish_recoveries();
        let places = self
            .ledger
            .landings
            .iter()
            .flat_map(|(id, landing)| (0..landing.items.len()).map(|index| (*id, index)));
        for (id, index) in places.collect::<Vec<_>>() {
            let item = &self.ledger.landings[&id].items[index];
            let key = item.stack.key.clone();
            let next = match item.progress.clone() {
                Progress::Waiting { plan, id: plan_id } => self.take_turn(id, index, plan, plan_id),
                Progress::Applying { run, id: plan_id } => {
                    self.finish_apply(&key, id, run, &prose!("plan {}", plan_id))
                }
                _ => None,
            };
            let (Some(next), Some(landing)) = (next, self.ledger.landings.get_mut(&id)) else { continue };
            landing.alert_due |= next.is_behind();
            let later = landing.pull.as_ref().filter(|_| next.is_applied()).map(|pull| pull.number);
            landing.items[index].progress = next;
            if let Some(later) = later {
                self.resolve(&key, id, &Progress::Applied { how: prose!("with {}", later), result: None });
            }
        }
    }

    /// None while something must go first.
    fn take_turn(&mut self, id: LandingId, index: usize, plan: RunId, plan_id: PlanId) -> Option<Progress> {
        let landing = &self.ledger.landings[&id];
        let stack = landing.items[index].stack.clone();
        let upstream = self.seen.catalog.upstream_of(&stack);
        // What depends on a removed stack is changed or destroyed before it.
        let goes_first = |other: &Stack| match stack.removed {
            true => other.depends_on.contains(&stack.name) || !other.removed,
            false => upstream.contains(other.name.as_str()),
        };
        let own = &landing.items[..index];
        let earlier = || self.ledger.landings.range(..id).flat_map(|(_, landing)| &landing.items);
        // An earlier merge may be taking a stack off the removed one, so a destroy waits for any that runs.
        let is_concerned = |item: &&Item| {
            !stack.removed || item.progress.in_flight() || item.stack.depends_on.contains(&stack.name)
        };
        let mut ahead =
            own.iter().chain(earlier().filter(is_concerned)).filter(|item| goes_first(&item.stack));
        let is_moving = |item: &Item| item.progress.in_flight() || self.ledger.is_recovering(&item.stack.key);
        let is_deferred =
            |item: &Item| goes_first(&item.stack) && matches!(item.progress, Progress::Deferred(_));
        if ahead.clone().chain(earlier().filter(|item| item.stack.key == stack.key)).any(is_moving)
            || own.iter().any(is_deferred)
        {
            return None;
        }
        if let Some(failed) = ahead.find(|item| item.progress.is_behind()) {
            let how = if stack.removed { prose!("is destroyed after") } else { prose!("depends on") };
            return Some(behind(prose!("It {} {}, which was not applied.", how, failed.stack.name)));
        }
        let (pull, commit) = (landing.pull.as_ref().map(|pull| pull.number), landing.commit.clone());
        let rules = landing.items[index].rules.clone();
        Some(match self.start_apply(plan, (stack, &rules), pull, commit) {
            Ok(run) => Progress::Applying { run, id: plan_id },
            Err(reasons) => stale(&reasons),
        })
    }

    /// The only place where an apply is made. The caller has the gate's pass; this checks the binding.
    pub(super) fn start_apply(
        &mut self,
        plan: RunId,
        (stack, rules): (Stack, &Rules),
        pull: Option<PullNumber>,
        commit: Sha,
    ) -> Result<RunId, Vec<Prose>> {
        let binding = self.binding(&stack, pull);
        let found = self
            .run(Some(&plan))
            .and_then(|run| Some((run.task.binding.moved(&binding), run.planned()?, &run.task.source)));
        let (moved, planned, source) = found.ok_or_else(|| vec![prose!("it is no longer stored")])?;
        if !moved.is_empty() {
            return Err(moved);
        }
        let source = if stack.removed { source.clone() } else { Source { commit, head: None } };
        let summary = &planned.summary;
        let saved = SavedPlan {
            run: plan,
            state: planned.state.clone(),
            readings: planned.readings.clone(),
            fingerprint: summary.fingerprint.clone(),
            empty: summary.is_empty(),
            outputs: summary.output_names().map(str::to_owned).collect(),
            trusted_until: planned.made_at + rules.verify_after,
        };
        Ok(self.start(Task { stack, binding, source, step: Step::Apply(saved) }))
    }

    /// None while the apply runs.
    fn finish_apply(
        &mut self,
        key: &StateKey,
        landing: LandingId,
        run: RunId,
        plan: &Prose,
    ) -> Option<Progress> {
        let (apply, run) = (run, self.ledger.runs.get(&run));
        let cancelled_by = run.and_then(|run| run.cancelled_by.clone());
        let outcome = run.map_or(Some(Outcome::Interrupted), |run| run.outcome.clone())?;
        let empty = run.and_then(|run| run.task.saved_plan()).is_some_and(|saved| saved.empty);
        let outputs =
            run.and_then(|run| run.task.saved_plan()).map(|saved| saved.outputs.clone()).unwrap_or_default();
        if !matches!(outcome, Outcome::Failed(_) | Outcome::Stale(_)) {
            self.pass_on(key, landing, &outputs);
        }
        self.hold_after(key, apply, &outcome);
        let record = self.ledger.stacks.entry(key.clone()).or_default();
        let untouched =
            matches!(outcome, Outcome::Failed(_)) || (empty && matches!(outcome, Outcome::Applied(_)));
        record.epoch += u64::from(!untouched);
        record.recovery = None;
        let setback =
            |reason, failure: Failure| Progress::Behind(Setback { reason, details: failure.problems });
        Some(match outcome {
            Outcome::Applied(result) => {
                record.interrupted = false;
                Progress::Applied { how: prose!("from {}", plan), result: Some(result) }
            }
            Outcome::Stale(reason) => stale(&[reason]),
            Outcome::Failed(_) if let Some(by) = &cancelled_by => cancelled(by),
            Outcome::Failed(failure) => {
                setback(prose!("The apply was not started, as {} failed.", failure.step), failure)
            }
            Outcome::ApplyFailed { mut failure, done, state_lost } => {
                failure.problems.splice(..0, done.details);
                record.interrupted |= state_lost;
                let how = cancelled_by
                    .map_or(prose!("The apply failed."), |by| prose!("{} cancelled the apply.", by));
                let lost = state_lost.then(|| prose!(" **The backend did not take the state.**"));
                setback(
                    prose!(
                        "{} Done before that: {}.{}",
                        how,
                        render::done(&done.counts),
                        lost.unwrap_or_default()
                    ),
                    failure,
                )
            }
            Outcome::Interrupted | Outcome::Planned(_) | Outcome::Inspected(_) | Outcome::Unlocked(_) => {
                record.interrupted = true;
                behind(prose!(
                    "The apply was interrupted, and what it did is unknown. Its plan is never started again."
                ))
            }
        })
    }

    /// Makes stale the plans that read these outputs, and defers each reader that would else go unplanned.
    fn pass_on(&mut self, key: &StateKey, up_to: LandingId, outputs: &[String]) {
        let record = self.ledger.stacks.entry(key.clone()).or_default();
        outputs.iter().for_each(|output| *record.outputs.entry(output.clone()).or_default() += 1);
        for found in self.seen.catalog.stacks.iter().filter(|_| !outputs.is_empty()) {
            let source = found
                .stack
                .sources()
                .find(|(read, _, from)| *from == key && outputs.iter().any(|output| read.covers(output)));
            let has_turn = |(_, item): (_, &Item)| {
                item.progress.is_behind() || matches!(item.progress, Progress::Waiting { .. })
            };
            let Some((_, name, _)) = source.filter(|_| !self.ledger.items(&found.stack.key).any(has_turn))
            else {
                continue;
            };
            let mut landings = self.ledger.landings.range_mut(..=up_to).map(|(_, landing)| landing);
            if let Some(landing) =
                landings.rfind(|landing| landing.items.iter().any(|item| item.stack.key == *key))
            {
                let progress =
                    Progress::Deferred(prose!("It reads outputs of {}, which have changed.", name));
                landing.items.push(item(&found.stack, &found.rules, progress));
            }
        }
    }

    fn finish_recoveries(&mut self) {
        let running = self
            .ledger
            .stacks
            .iter()
            .filter_map(|(key, stack)| Some((key.clone(), stack.recovering.clone()?)));
        for (key, apply) in running.collect::<Vec<_>>() {
            if let Some(progress) =
                self.finish_apply(&key, apply.through, apply.run, &prose!("plan {}", apply.id))
            {
                self.ledger.stacks.entry(key.clone()).or_default().recovering = None;
                self.resolve(&key, apply.through, &progress);
            }
        }
    }

    /// Gives the same fate to every change to a state that was behind, up to the landing `through`.
    pub(super) fn resolve(&mut self, key: &StateKey, through: LandingId, progress: &Progress) {
        for (_, landing) in self.ledger.landings.range_mut(..=through) {
            for item in
                landing.items.iter_mut().filter(|item| item.stack.key == *key && item.progress.is_behind())
            {
                item.progress = progress.clone();
                landing.alert_due |= progress.is_behind();
            }
        }
    }
}
