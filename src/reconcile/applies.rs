//! Starts the applies whose turn it is, and records how they ended.

use super::Reconciler;
use super::audit::about;
use super::cancels::cancelled;
use super::landings::{item, stale};
use crate::ledger::{Item, Landing, Progress, Run, SavedPlan, Setback, Step, Task};
use crate::model::audit::Entry;
use crate::model::binding::Binding;
use crate::model::ids::{LandingId, RunId, Sha, StateKey};
use crate::model::options::Options;
use crate::model::prose::{Prose, prose};
use crate::model::rules::Rules;
use crate::model::run::{Failure, Outcome, Planned, Source, too_old};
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
            let (key, mut has_run) = (item.stack.key.clone(), false);
            let next = match item.progress.clone() {
                Progress::Waiting { plan, id: plan_id } | Progress::Parked { plan, id: plan_id } => {
                    self.take_turn((id, index), plan, plan_id)
                }
                Progress::Applying { run, id: named } if let Some(plan) = self.turned_back(run) => {
                    self.doubt(&key);
                    Some(Progress::Parked {
                        plan,
                        id: self.ledger.landings[&id].plan_id.clone().unwrap_or(named),
                    })
                }
                Progress::Applying { run, id: plan_id } => {
                    has_run = self.has_run(run);
                    let mut cause = about(&self.ledger.landings[&id], Entry::default());
                    let carried = self.ledger.landings.range(..id).map(|(_, landing)| landing);
                    cause.authors.extend(
                        carried.filter(|landing| landing.is_behind_on(&key)).flat_map(Landing::authors),
                    );
                    let actor = item.released_by.clone().or(cause.merged_by.clone());
                    let cause =
                        Entry { actor, plan_id: cause.plan_id.clone().or(Some(plan_id.clone())), ..cause };
                    self.finish_apply(&key, id, run, &prose!("plan {}", plan_id))
                        .inspect(|next| self.audit_apply(run, next, cause))
                }
                _ => None,
            };
            let (Some(next), Some(landing)) = (next, self.ledger.landings.get_mut(&id)) else { continue };
            landing.alert_due |= next.is_setback();
            let later = landing.pull.as_ref().filter(|_| next.is_applied()).map(|pull| pull.number);
            let item = &mut landing.items[index];
            // The plan that takes a parked one's place is news again.
            item.announced &= !matches!(next, Progress::Deferred(_));
            item.progress = next;
            if has_run {
                item.options = Options::default();
            }
            if let Some(later) = later {
                self.resolve(&key, id, &Progress::Applied { how: prose!("with {}", later), result: None });
            }
        }
    }

    /// Whether the engine got as far as its `apply`.
    fn has_run(&self, apply: RunId) -> bool {
        let outcome = self.run(Some(&apply)).and_then(|run| run.outcome.as_ref());
        !matches!(outcome, None | Some(Outcome::Failed(_) | Outcome::Stale(_)))
    }

    /// The run that made a plan, and the plan, or why it is stale.
    pub(super) fn fresh(
        &self,
        plan: RunId,
        binding: &Binding,
        rules: &Rules,
    ) -> Result<(&Run, &Planned), Vec<Prose>> {
        let found = self.run(Some(&plan)).and_then(|run| Some((run, run.planned()?)));
        let (run, planned) = found.ok_or_else(|| vec![prose!("it is no longer stored")])?;
        let mut moved = run.task.binding.moved(binding);
        moved.extend(self.has_expired(run, rules).then(too_old));
        if moved.is_empty() { Ok((run, planned)) } else { Err(moved) }
    }

    /// An empty plan is never run, so it has nothing that could expire.
    pub(super) fn has_expired(&self, run: &Run, rules: &Rules) -> bool {
        let planned = run.planned().filter(|planned| !planned.summary.is_empty());
        planned.and_then(|planned| planned.expires(rules)).is_some_and(|expires| self.seen.now >= expires)
    }

    /// The only place where an apply is made. The caller has the gate's pass; this checks the binding.
    pub(super) fn start_apply(
        &mut self,
        plan: RunId,
        (stack, rules): (Stack, &Rules),
        binding: Binding,
        commit: Sha,
    ) -> Result<RunId, Vec<Prose>> {
        let (run, planned) = self.fresh(plan, &binding, rules)?;
        let source = if stack.removed { run.task.source.clone() } else { Source { commit, head: None } };
        let summary = &planned.summary;
        let is_doubted =
            self.ledger.items(&stack.key).any(|(_, item)| item.is_doubted && !item.progress.is_applied());
        let saved = SavedPlan {
            run: plan,
            state: planned.state.clone(),
            readings: planned.readings.clone(),
            fingerprint: summary.fingerprint.clone(),
            empty: summary.is_empty(),
            outputs: summary.output_names().map(str::to_owned).collect(),
            trusted_until: if is_doubted { planned.made_at } else { planned.made_at + rules.verify_after },
            expires: planned.expires(rules),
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
        let is_targeted = run.is_some_and(|run| run.task.binding.options.is_targeted());
        let replace_ended = run.filter(|run| !run.task.binding.options.replace.is_empty()).map(|run| {
            prose!(
                "Its `--replace` has ended with this apply. Ask for what was not replaced with {}.",
                format!("/plangate plan {} --replace ADDR", run.task.stack.name)
            )
        });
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
        record.last_apply = Some(apply);
        let setback = |reason, failure: Failure| {
            Progress::Behind(Setback { reason, details: failure.problems, is_refusal: false })
        };
        Some(match outcome {
            Outcome::Applied(result) if is_targeted => Progress::Behind(Setback {
                reason: prose!(
                    "The targeted {} is applied: {}. The rest waits for a full plan.",
                    plan,
                    render::done(&result.counts)
                ),
                details: result.details,
                is_refusal: false,
            }),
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
                failure.problems.splice(..0, replace_ended.into_iter().chain(done.details));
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
            Outcome::Interrupted
            | Outcome::Frozen
            | Outcome::Planned(_)
            | Outcome::Inspected(_)
            | Outcome::Unlocked(_) => {
                record.interrupted = true;
                Progress::Behind(Setback {
                    reason: prose!(
                        "The apply was interrupted, and what it did is unknown. Its plan is never started again."
                    ),
                    details: replace_ended.into_iter().collect(),
                    is_refusal: false,
                })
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
                item.progress.is_owed() || matches!(item.progress, Progress::Waiting { .. })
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
            if self.turned_back(apply.run).is_some() {
                self.turn_back_recovery(&key, apply);
                continue;
            }
            if self.has_run(apply.run) {
                self.ledger
                    .carried_mut(&key, apply.through)
                    .for_each(|item| item.options = Options::default());
            }
            if let Some(progress) =
                self.finish_apply(&key, apply.through, apply.run, &prose!("plan {}", apply.id))
            {
                self.ledger.stacks.entry(key.clone()).or_default().recovering = None;
                let carried = self.ledger.landings.range(..=apply.through).map(|(_, landing)| landing);
                let carried = carried.filter(|landing| landing.is_behind_on(&key));
                let (actor, pull) = apply.asked.unzip();
                let cause = Entry {
                    actor,
                    pull,
                    commit: self.run(Some(&apply.run)).map(|run| run.task.source.commit.clone()),
                    plan_id: Some(apply.id),
                    authors: carried.clone().flat_map(|landing| landing.authors()).collect(),
                    merged_by: carried
                        .filter_map(|landing| landing.pull.as_ref()?.merge.by.clone())
                        .next_back(),
                    approved_by: apply.approved_by,
                    emergency: apply.emergency,
                    ..Default::default()
                };
                self.audit_apply(apply.run, &progress, cause);
                self.resolve(&key, apply.through, &progress);
            }
        }
    }

    /// Gives the same fate to every change to a state that was behind, up to the landing `through`.
    pub(super) fn resolve(&mut self, key: &StateKey, through: LandingId, progress: &Progress) {
        for (_, landing) in self.ledger.landings.range_mut(..=through) {
            // No other plan does the replace that one of them still asks for.
            let is_done = |item: &Item| {
                item.options.replace.is_empty() || !matches!(progress, Progress::Applied { .. })
            };
            for item in landing
                .items
                .iter_mut()
                .filter(|item| item.stack.key == *key && item.progress.is_behind() && is_done(item))
            {
                item.progress = progress.clone();
                landing.alert_due |= progress.is_behind();
            }
        }
    }
}
