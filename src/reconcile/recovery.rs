//! A stack that is behind has one recovery plan, of the tracked branch, which waits for `apply`.

use std::collections::BTreeSet;

use super::audit::approvers;
use super::landings::behind;
use super::{Reconciler, Request};
use crate::gate::{Judgement, Ruling, Subject, Verdict};
use crate::ledger::{Item, Progress, Recovering, Run, Step, Task};
use crate::model::binding::Binding;
use crate::model::hash::Hasher;
use crate::model::ids::{PlanId, Sha, StateKey};
use crate::model::options::Options;
use crate::model::prose::{Prose, prose};
use crate::model::rules::Rules;
use crate::model::run::Source;
use crate::model::stack::Stack;
use crate::model::summary::Summary;

pub struct Target<'a> {
    pub stack: &'a Stack,
    pub rules: &'a Rules,
    pub commit: &'a Sha,
}

impl Reconciler<'_> {
    /// A parked plan needs no recovery plan.
    pub(super) fn behind_keys(&self) -> BTreeSet<StateKey> {
        self.ledger
            .behind()
            .filter(|item| !item.progress.is_parked())
            .map(|item| item.stack.key.clone())
            .collect()
    }

    pub(super) fn plan_recoveries(&mut self) {
        let behind = self.behind_keys();
        behind.iter().for_each(|key| self.plan_recovery(key));
        behind.iter().for_each(|key| self.weigh_recovery(key));
        let behind = self.behind_keys();
        for (_, record) in self.ledger.stacks.iter_mut().filter(|(key, _)| !behind.contains(key)) {
            (record.recovery, record.destroy_asked, record.options_by) = (None, false, None);
            record.recovery_approvals.clear();
        }
    }

    /// What is planned for a state that is behind: its stack at the tip, else its removed stack.
    pub(super) fn target(&self, key: &StateKey) -> Option<Target<'_>> {
        let (_, last) = self.ledger.carried(key).pop()?;
        match self.seen.catalog.successor(&last.stack) {
            Some(found) => {
                Some(Target { stack: &found.stack, rules: &found.rules, commit: &self.ledger.repo.cursor })
            }
            None => Some(Target { stack: &last.stack, rules: &last.rules, commit: last.held_at.as_ref()? }),
        }
    }

    /// Every replace that is still asked for, and the targets of the latest request.
    fn recovery_binding(&self, key: &StateKey, stack: &Stack) -> Binding {
        let mut options = Options::default();
        for (_, item) in self.ledger.carried(key).into_iter().filter(|_| !stack.removed) {
            options.replace.extend(item.options.replace.iter().cloned());
            options.target.clone_from(&item.options.target);
        }
        self.binding(stack, None, options)
    }

    fn plan_recovery(&mut self, key: &StateKey) {
        let target = self.target(key);
        let twin = target
            .as_ref()
            .filter(|target| target.stack.removed)
            .and_then(|target| self.twin(target.stack, None));
        let left = match twin {
            Some(twin) => Some(prose!("its state lives on in {}", twin)),
            None if target.is_none()
                && self.ledger.carried(key).iter().all(|(_, item)| !item.stack.backend.is_ours()) =>
            {
                Some(prose!("it is no longer a stack"))
            }
            None => None,
        };
        if let Some(why) = left {
            return self.resolve(key, self.ledger.repo.last_landing, &Progress::Left(why));
        }
        // A plan made before an upstream stack is applied could rest on outputs that are about to change.
        let plannable = target.filter(|target| {
            target.stack.refusal.is_none()
                && !self.ledger.is_busy(key)
                && !self.ledger.is_held(key)
                && self.held_by(key).is_empty()
        });
        let run = plannable
            .map(|target| (target.stack.clone(), target.commit.clone(), target.rules.clone()))
            .map(|(stack, commit, rules)| {
                let binding = self.recovery_binding(key, &stack);
                // At most once a round, however short its life is.
                let is_spent = |run: &Run| {
                    self.has_expired(run, &rules)
                        && run
                            .planned()
                            .is_some_and(|planned| self.seen.now >= planned.made_at + self.seen.server.round)
                };
                let existing = self.ledger.stacks.get(key).and_then(|record| record.recovery);
                existing
                    .filter(|id| {
                        self.run(Some(id)).is_some_and(|run| run.task.binding == binding && !is_spent(run))
                    })
                    .unwrap_or_else(|| {
                        self.start(Task {
                            stack,
                            binding,
                            source: Source { commit, head: None },
                            step: Step::Plan { formatted: Vec::new() },
                        })
                    })
            });
        self.ledger.stacks.entry(key.clone()).or_default().recovery = run;
    }

    /// The stacks that must be applied before this one is recovered.
    pub(super) fn held_by(&self, key: &StateKey) -> BTreeSet<&str> {
        let Some(Target { stack, .. }) = self.target(key) else { return BTreeSet::new() };
        let upstream = self.seen.catalog.upstream_of(stack);
        let goes_first = |other: &Stack| match stack.removed {
            true => other.removed && other.depends_on.contains(&stack.name),
            false => upstream.contains(other.name.as_str()),
        };
        let items = self.ledger.landings.values().flat_map(|landing| &landing.items);
        items
            .filter(|item| (item.progress.in_flight() || item.progress.is_owed()) && goes_first(&item.stack))
            .map(|item| item.stack.name.as_str())
            .collect()
    }

    /// Notes what a finished recovery plan says about the changes that it carries.
    fn weigh_recovery(&mut self, key: &StateKey) {
        let Some(run) = self.recovery_run(key).filter(|run| run.outcome.is_some()) else { return };
        let summary = run.planned().map(|planned| &planned.summary);
        let is_done =
            |summary: &Summary| summary.is_empty() || (run.task.stack.removed && summary.changes.is_empty());
        if summary.is_some_and(is_done)
            && !self.ledger.stacks[key].interrupted
            && run.task.binding.options.is_empty()
        {
            let progress = Progress::Applied {
                how: prose!("in that a fresh plan found nothing to change"),
                result: None,
            };
            let last = self.ledger.repo.last_landing;
            self.ledger.carried_mut(key, last).for_each(|item| item.options = Options::default());
            self.resolve(key, last, &progress);
            // Its downstream stacks can be planned now.
            return self.behind_keys().iter().for_each(|key| self.plan_recovery(key));
        }
        let (destroys, verdict) =
            (summary.map(Summary::losses), self.recovery_ruling(key).map(|ruling| ruling.verdict()));
        for landing in self.ledger.landings.values_mut() {
            for item in landing.items.iter_mut().filter(|item| {
                item.stack.key == *key && item.progress.is_behind() && !item.progress.is_parked()
            }) {
                item.destroys = destroys.unwrap_or(item.destroys);
                item.stopped |= verdict.is_some_and(|verdict| verdict != Verdict::Pass);
                if let Progress::Deferred(_) = item.progress {
                    let is_stuck = verdict.is_none_or(|verdict| verdict == Verdict::Denied);
                    if is_stuck {
                        item.progress = behind(prose!("It was deferred, and its plan failed or is denied."));
                    }
                    landing.alert_due |= is_stuck || !std::mem::replace(&mut item.announced, true);
                }
            }
        }
    }

    /// None while the tracked branch is moving under it.
    pub(super) fn recovery_run(&self, key: &StateKey) -> Option<&Run> {
        self.run(self.ledger.stacks.get(key)?.recovery.as_ref())
            .filter(|run| !self.must_wait(&run.task.stack))
    }

    /// Judges by the tip's rules, and also by those from before each carried merge, so that a
    /// forced merge which loosens the rules does not free its own change.
    pub(super) fn recovery_ruling(&self, key: &StateKey) -> Option<Ruling> {
        let (found, record, run) = (self.target(key)?, self.ledger.stacks.get(key)?, self.recovery_run(key)?);
        let summary = &run.planned().filter(|_| !found.stack.removed || record.destroy_asked)?.summary;
        let carried = self.ledger.carried(key);
        let mut judgement = Judgement::default();
        for (landing, item) in &carried {
            let shares_limit = |other: &&Item| other.stack.key != *key && other.rules.max_destroy.is_some();
            let other_destroys = landing.items.iter().filter(shares_limit).map(|other| other.destroys).sum();
            for rules in [found.rules, &item.rules] {
                let subject = Subject {
                    moved: item.moved.as_ref(),
                    code: Some(&item.code),
                    policies: self.seen.policy_findings(record.recovery?, &rules.policies),
                    interrupted: record.interrupted,
                    removed: found.stack.removed,
                    is_targeted: run.task.binding.options.is_targeted(),
                    authors: landing.authors().collect(),
                    ..Subject::new(&found.stack.name, summary, rules)
                };
                judgement.add_plans(&[subject], other_destroys);
                judgement.add_repository(rules);
            }
        }
        let mut hasher = Hasher::new("recovery plan id");
        hasher
            .add(&self.seen.repo.0)
            .add(&key.0)
            .add(&summary.fingerprint.0)
            .add(&found.stack.input_digest.0)
            .add(record.epoch.to_string());
        for argument in run.task.binding.options.arguments() {
            hasher.add(argument);
        }
        let authors = carried
            .iter()
            .flat_map(|(landing, _)| landing.authors())
            .chain(record.options_by.clone().filter(|_| !run.task.binding.options.is_empty()))
            .collect();
        Some(judgement.rule(
            hasher.finish().into(),
            &record.recovery_approvals,
            self.barred(authors, BTreeSet::new()),
        ))
    }

    pub(super) fn start_recovery(
        &mut self,
        key: &StateKey,
        ruling: &Ruling,
        request: &Request,
    ) -> Result<(), Prose> {
        let id: PlanId = match ruling.verdict() {
            Verdict::Pass => ruling.id.clone(),
            Verdict::Denied => {
                return Err(prose!(
                    "the gate denies this plan. Open a pull request that takes the change back or puts it right."
                ));
            }
            Verdict::NeedsApproval => {
                let approve = format!("/plangate approve {}", ruling.id);
                return Err(prose!("this plan needs approval first: {}. Then say `apply` again.", approve));
            }
        };
        let plan = self.ledger.stacks.get(key).and_then(|record| record.recovery);
        let (plan, found) =
            plan.zip(self.target(key)).ok_or_else(|| prose!("that plan is no longer stored."))?;
        let (stack, rules) = (found.stack.clone(), found.rules.clone());
        self.refuse_if_frozen(&stack)?;
        let binding = self.recovery_binding(key, &stack);
        let run = self.start_apply(plan, (stack, &rules), binding, self.ledger.repo.cursor.clone()).map_err(
            |reasons| {
                self.ledger.stacks.entry(key.clone()).or_default().recovery = None;
                prose!(
                    "that plan is stale: {}. A new one will be in the apply report above.",
                    Prose::list(reasons)
                )
            },
        )?;
        for landing in self.ledger.landings.values_mut().filter(|landing| landing.is_behind_on(key)) {
            landing.emergencies.extend(ruling.emergency.clone());
        }
        let through = self.ledger.repo.last_landing;
        self.ledger.stacks.entry(key.clone()).or_default().recovering = Some(Recovering {
            run,
            id,
            through,
            asked: Some((request.by.login.clone(), request.pull)),
            approved_by: approvers(ruling),
            emergency: ruling.emergency.as_ref().and_then(|approval| approval.emergency.clone()),
        });
        Ok(())
    }
}
