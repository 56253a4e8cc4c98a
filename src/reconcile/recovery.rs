//! A stack that is behind has one recovery plan, of the tracked branch, which waits for `apply`.

use std::collections::BTreeSet;

use super::Reconciler;
use crate::gate::{Judgement, Ruling, Subject, Verdict};
use crate::model::hash::Hasher;
use crate::model::ids::{PlanId, StateKey};
use crate::model::ledger::{Item, Progress, Recovering};
use crate::model::prose::{Prose, prose};
use crate::model::run::{Run, Source, Step, Task};

impl Reconciler<'_> {
    pub(super) fn behind_keys(&self) -> BTreeSet<StateKey> {
        let items = self.ledger.landings.values().flat_map(|landing| &landing.items);
        items.filter(|item| item.progress.is_behind()).map(|item| item.stack.key.clone()).collect()
    }

    pub(super) fn plan_recoveries(&mut self) {
        let behind = self.behind_keys();
        behind.iter().for_each(|key| self.plan_recovery(key));
        behind.iter().for_each(|key| self.weigh_recovery(key));
        let behind = self.behind_keys();
        for (_, record) in self.ledger.stacks.iter_mut().filter(|(key, _)| !behind.contains(key)) {
            record.recovery = None;
            record.recovery_approvals.clear();
        }
    }

    fn plan_recovery(&mut self, key: &StateKey) {
        let found = self.seen.catalog.by_key(key);
        if found.is_none() && self.ledger.carried(key).iter().all(|(_, item)| !item.stack.backend.is_ours()) {
            let progress = Progress::Applied { how: prose!("in that it is no longer a stack"), result: None };
            return self.resolve(key, self.ledger.repo.last_landing, &progress);
        }
        // A plan made before an upstream stack is applied could rest on outputs that are about to change.
        let plannable = found.filter(|found| {
            found.stack.refusal.is_none() && !self.ledger.is_busy(key) && self.held_by(key).is_empty()
        });
        let run = plannable.map(|found| {
            let binding = self.binding(&found.stack, None);
            let existing = self.ledger.stacks.get(key).and_then(|record| record.recovery);
            existing
                .filter(|id| self.run(Some(id)).is_some_and(|run| run.task.binding == binding))
                .unwrap_or_else(|| {
                    let source = Source { commit: self.ledger.repo.cursor.clone(), head: None };
                    self.start(Task {
                        stack: found.stack.clone(),
                        binding,
                        source,
                        step: Step::Plan { formatted: Vec::new() },
                    })
                })
        });
        self.ledger.stacks.entry(key.clone()).or_default().recovery = run;
    }

    /// The upstream stacks that must be applied before this one is recovered.
    pub(super) fn held_by(&self, key: &StateKey) -> BTreeSet<&str> {
        let upstream = self.seen.catalog.by_key(key).map_or(&[][..], |found| &found.stack.upstream);
        let items = self.ledger.landings.values().flat_map(|landing| &landing.items);
        let open = items.filter(|item| !item.progress.is_applied() && upstream.contains(&item.stack.name));
        open.map(|item| item.stack.name.as_str()).collect()
    }

    /// Notes what a finished recovery plan says about the changes that it carries.
    fn weigh_recovery(&mut self, key: &StateKey) {
        let (Some(ruling), Some(planned)) =
            (self.recovery_ruling(key), self.recovery_run(key).and_then(Run::planned))
        else {
            return;
        };
        let (empty, destroys) = (planned.summary.is_empty(), planned.summary.losses());
        if empty && !self.ledger.stacks[key].interrupted {
            let progress = Progress::Applied {
                how: prose!("in that a fresh plan found nothing to change"),
                result: None,
            };
            self.resolve(key, self.ledger.repo.last_landing, &progress);
            // Its downstream stacks can be planned now.
            return self.behind_keys().iter().for_each(|key| self.plan_recovery(key));
        }
        let items = self.ledger.landings.values_mut().flat_map(|landing| &mut landing.items);
        for item in items.filter(|item| item.stack.key == *key && item.progress.is_behind()) {
            item.destroys = destroys;
            item.stopped |= ruling.verdict() != Verdict::Pass;
        }
    }

    /// None while the tracked branch is moving under it.
    pub(super) fn recovery_run(&self, key: &StateKey) -> Option<&Run> {
        self.run(self.ledger.stacks.get(key)?.recovery.as_ref()).filter(|_| !self.must_wait(key))
    }

    /// Judges by the tip's rules, and also by those from before each carried merge, so that a
    /// forced merge which loosens the rules does not free its own change.
    pub(super) fn recovery_ruling(&self, key: &StateKey) -> Option<Ruling> {
        let (found, record, run) =
            (self.seen.catalog.by_key(key)?, self.ledger.stacks.get(key)?, self.recovery_run(key)?);
        let summary = &run.planned()?.summary;
        let carried = self.ledger.carried(key);
        let mut judgement = Judgement::default();
        for (landing, item) in &carried {
            let shares_limit = |other: &&Item| other.stack.key != *key && other.rules.max_destroy.is_some();
            let other_destroys = landing.items.iter().filter(shares_limit).map(|other| other.destroys).sum();
            for rules in [&found.rules, &item.rules] {
                let subject = Subject {
                    moved: item.moved.as_ref(),
                    code: Some(&item.code),
                    policies: self.seen.policy_findings(record.recovery?, &rules.policies),
                    interrupted: record.interrupted,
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
        let authors = carried.iter().flat_map(|(landing, _)| landing.authors()).collect();
        Some(judgement.rule(
            hasher.finish().into(),
            &record.recovery_approvals,
            self.barred(authors, BTreeSet::new()),
        ))
    }

    pub(super) fn start_recovery(&mut self, key: &StateKey, ruling: &Ruling) -> Result<(), Prose> {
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
        let (plan, found) = plan
            .zip(self.seen.catalog.by_key(key))
            .ok_or_else(|| prose!("that plan is no longer stored."))?;
        let started = self.start_apply(plan, found.stack.clone(), None, self.ledger.repo.cursor.clone());
        let run = started.map_err(|reasons| prose!("that plan is stale: {}.", Prose::list(reasons)))?;
        let through = self.ledger.repo.last_landing;
        self.ledger.stacks.entry(key.clone()).or_default().recovering = Some(Recovering { run, id, through });
        Ok(())
    }
}
