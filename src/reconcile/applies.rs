//! Starts cleared plans in merge order per stack, and records how their applies ended.

use super::Reconciler;
use super::landings::{behind, stale};
use crate::model::ids::{LandingId, PlanId, PullNumber, RunId, Sha, StateKey};
use crate::model::ledger::{Progress, Setback};
use crate::model::prose::{Prose, prose};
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
                    self.finish_apply(&key, run, &prose!("plan {}", plan_id))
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
        let is_upstream = |other: &Stack| stack.upstream.contains(&other.name);
        if let Some(failed) =
            landing.items.iter().find(|item| is_upstream(&item.stack) && item.progress.is_behind())
        {
            return Some(behind(prose!("It depends on {}, which was not applied.", failed.stack.name)));
        }
        let earlier = self
            .ledger
            .landings
            .range(..id)
            .flat_map(|(_, landing)| &landing.items)
            .chain(&landing.items[..index]);
        let mut ahead = earlier.filter(|item| item.stack.key == stack.key || is_upstream(&item.stack));
        if ahead.any(|item| item.progress.in_flight() || self.ledger.is_recovering(&item.stack.key)) {
            return None;
        }
        let (pull, commit) = (landing.pull.as_ref().map(|pull| pull.number), landing.commit.clone());
        Some(match self.start_apply(plan, stack, pull, commit) {
            Ok(run) => Progress::Applying { run, id: plan_id },
            Err(reasons) => stale(&reasons),
        })
    }

    /// The only place where an apply is made. The caller has the gate's pass; this checks the binding.
    pub(super) fn start_apply(
        &mut self,
        plan: RunId,
        stack: Stack,
        pull: Option<PullNumber>,
        commit: Sha,
    ) -> Result<RunId, Vec<Prose>> {
        let binding = self.binding(&stack, pull);
        let found =
            self.run(Some(&plan)).and_then(|run| Some((run.task.binding.moved(&binding), run.planned()?)));
        let (moved, planned) = found.ok_or_else(|| vec![prose!("it is no longer stored")])?;
        if !moved.is_empty() {
            return Err(moved);
        }
        let summary = &planned.summary;
        let saved = SavedPlan {
            run: plan,
            state: planned.state.clone(),
            fingerprint: summary.fingerprint.clone(),
            empty: summary.is_empty(),
            outputs: summary
                .outputs
                .iter()
                .filter_map(|output| output.address.strip_prefix("output."))
                .map(str::to_owned)
                .collect(),
        };
        Ok(self.start(Task {
            stack,
            binding,
            source: Source { commit, head: None },
            step: Step::Apply(saved),
        }))
    }

    /// None while the apply runs.
    fn finish_apply(&mut self, key: &StateKey, run: RunId, plan: &Prose) -> Option<Progress> {
        let run = self.ledger.runs.get(&run);
        let outcome = run.map_or(Some(Outcome::Interrupted), |run| run.outcome.clone())?;
        let empty = run.and_then(|run| run.task.saved_plan()).is_some_and(|saved| saved.empty);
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
            Outcome::Failed(failure) => {
                setback(prose!("The apply was not started, as {} failed.", failure.step), failure)
            }
            Outcome::ApplyFailed { mut failure, done, state_lost } => {
                failure.problems.extend(done.details);
                record.interrupted |= state_lost;
                setback(
                    prose!("The apply failed. Done before that: {}.", render::done(&done.counts)),
                    failure,
                )
            }
            Outcome::Interrupted | Outcome::Planned(_) => {
                record.interrupted = true;
                behind(prose!(
                    "The apply was interrupted, and what it did is unknown. Its plan is never started again."
                ))
            }
        })
    }

    fn finish_recoveries(&mut self) {
        let running = self
            .ledger
            .stacks
            .iter()
            .filter_map(|(key, stack)| Some((key.clone(), stack.recovering.clone()?)));
        for (key, apply) in running.collect::<Vec<_>>() {
            if let Some(progress) = self.finish_apply(&key, apply.run, &prose!("recovery plan {}", apply.id))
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
