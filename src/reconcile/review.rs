//! Where an open pull request stands: its stacks' plans, their id and the gate's ruling.

use std::collections::BTreeSet;

use super::Reconciler;
use crate::discover::impact::{Affected, Impact};
use crate::gate::{self, Judgement, Ruling, Subject};
use crate::model::forge::Pull;
use crate::model::hash::Hasher;
use crate::model::ids::{Login, PlanId, PullNumber, RunId, StateKey};
use crate::model::ledger::{Actor, Landing};
use crate::model::prose::{Prose, prose};
use crate::model::run::{Outcome, Planned, Run};
use crate::model::stack::Stack;
use crate::render::{Row, Standing};

/// One affected stack and its plan.
pub type Plans<'a> = Vec<(&'a Affected, RunId, &'a Planned)>;

impl Reconciler<'_> {
    /// Whether a plan made now would be overtaken by what the tracked branch already holds.
    pub(super) fn must_wait(&self, key: &StateKey) -> bool {
        self.seen.moving.contains(key) || self.ledger.is_busy(key)
    }

    pub(super) fn row<'a>(&self, stack: &'a Stack, run: Option<&'a Run>) -> Row<'a> {
        let standing = match (&stack.refusal, run.map(|run| &run.outcome)) {
            (Some(refusal), _) => Standing::Refused(refusal.clone()),
            (None, None) => Standing::Waiting,
            (None, Some(None)) => Standing::Planning,
            (None, Some(Some(Outcome::Planned(planned)))) => Standing::Planned(&planned.summary),
            (None, Some(Some(Outcome::Failed(failure)))) => Standing::Failed(failure),
            (None, Some(Some(_))) => Standing::Refused(prose!("Its run ended without a plan.")),
        };
        Row { name: &stack.name, engine: run.map(|run| run.task.binding.engine_title()), standing }
    }

    /// The run that plans a stack for `pull`, unless its binding is broken.
    pub(super) fn current_run(&self, pull: &Pull, stack: &Stack) -> Option<&Run> {
        let run = self.run(self.ledger.pulls.get(&pull.number)?.plans.get(&stack.key))?;
        (run.task.binding == self.binding(stack, Some(pull.number)) && !self.must_wait(&stack.key))
            .then_some(run)
    }

    /// None until every affected stack has a fresh saved plan.
    pub(super) fn ruling(&self, pull: &Pull, impact: &Impact) -> Option<Ruling> {
        let record = self.ledger.pulls.get(&pull.number)?;
        let plans = impact.affected.iter().map(|affected| {
            Some((
                affected,
                *record.plans.get(&affected.stack.key)?,
                self.current_run(pull, &affected.stack)?.planned()?,
            ))
        });
        let plans: Plans = plans.collect::<Option<_>>()?;
        let id = self.plan_id(pull, impact, &plans);
        let (judgement, stopped) = self.judge(pull.number, impact, &plans, |_| true);
        Some(judgement.rule(id, &record.approvals, self.barred([pull.author.clone()].into(), stopped)))
    }

    fn plan_id(&self, pull: &Pull, impact: &Impact, plans: &Plans) -> PlanId {
        let parts: BTreeSet<_> = plans
            .iter()
            .map(|(affected, _, plan)| {
                [&affected.stack.key.0, &plan.summary.fingerprint.0, &affected.edits.0]
            })
            .collect();
        let mut hasher = Hasher::new("plan id");
        hasher.add(&self.seen.repo.0).add(pull.number.to_string());
        for part in &parts {
            hasher.add_list(part);
        }
        if impact.rules.borrowed {
            hasher.add(&impact.settings.0);
        }
        hasher.finish().into()
    }

    /// Judges a pull request's plans together. Also gives the authors of carried changes that the
    /// gate had stopped. A plan that is not `fresh` will not be applied, so it carries nothing.
    pub(super) fn judge(
        &self,
        pull: PullNumber,
        impact: &Impact,
        plans: &Plans,
        fresh: impl Fn(&Affected) -> bool,
    ) -> (Judgement, BTreeSet<Login>) {
        let mut stopped = BTreeSet::new();
        let mut subjects = Vec::new();
        let mut unreviewed = self.unreviewed(pull, plans);
        for (affected, run, plan) in plans {
            let mut subject = Subject::new(&affected.stack.name, &plan.summary, &affected.rules);
            subject.unformatted =
                plan.unformatted.iter().filter(|file| affected.changed.contains(file)).collect();
            subject.code = Some(&affected.code);
            subject.policies = self.seen.policy_findings(*run, &affected.rules.policies);
            subject.unreviewed = unreviewed.remove(subject.stack);
            subject.moved = affected.moved.as_ref().map(|moved| &moved.how);
            let keys = affected.moved.iter().map(|moved| &moved.from).chain([&affected.stack.key]);
            for key in keys.filter(|_| fresh(affected)) {
                subject.interrupted |= self.ledger.stacks.get(key).is_some_and(|stack| stack.interrupted);
                for (landing, item) in self.ledger.carried(key) {
                    subject.carried.push(describe(landing));
                    stopped.extend(landing.authors().filter(|_| item.stopped));
                }
            }
            subjects.push(subject);
        }
        let mut judgement = Judgement::default();
        judgement.add_plans(&subjects, 0);
        judgement.add_repository(&impact.rules);
        (judgement, stopped)
    }

    /// Whether too few people have the right to give the approvals that `ruling` needs.
    pub(super) fn lacks_approvers(&self, ruling: &Ruling) -> bool {
        ruling.judgement.quorums.iter().any(|quorum| {
            let people = match &self.seen.writers {
                Some(writers) if quorum.approvers.is_empty() => writers.clone(),
                _ if quorum.approvers.is_empty()
                    || quorum.approvers.iter().any(|name| name.contains('/')) =>
                {
                    return false;
                }
                _ => quorum.approvers.iter().map(|name| Login::new(name)).collect(),
            };
            let actors = people.into_iter().map(|login| Actor { login, writer: true, teams: Vec::new() });
            actors.filter(|actor| gate::may_approve(quorum, &ruling.barred, actor).is_ok()).count()
                < quorum.approvals
        })
    }
}

/// "#12 by `someone`", or "the direct push `0123456789`".
pub fn describe(landing: &Landing) -> Prose {
    match &landing.pull {
        Some(pull) => prose!("{} by {}", pull.number, pull.author),
        None => prose!("the direct push {}", landing.commit),
    }
}
