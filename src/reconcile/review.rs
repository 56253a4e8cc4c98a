//! Where an open pull request stands: its stacks' plans, their id and the gate's ruling.

use std::collections::BTreeSet;

use super::Reconciler;
use super::lineup::{Lineup, Role};
use crate::discover::impact::{Affected, Impact};
use crate::gate::{self, Judgement, Ruling, Subject};
use crate::ledger::{Landing, Run};
use crate::model::approval::Actor;
use crate::model::forge::Pull;
use crate::model::hash::Hasher;
use crate::model::ids::{Login, PlanId, RunId};
use crate::model::prose::{Prose, prose};
use crate::model::rules;
use crate::model::run::Outcome;
use crate::model::stack::Stack;
use crate::model::summary::{Hazard, Summary};
use crate::render::{Row, Standing};

/// Deferred stacks that count as `many-dependents`.
const MANY_STACKS: usize = 10;

impl Reconciler<'_> {
    /// Whether a plan made now would be overtaken by what the tracked branch already holds.
    pub(super) fn must_wait(&self, stack: &Stack) -> bool {
        let mut sources = stack.sources();
        self.seen.moving.contains(&stack.key)
            || self.ledger.is_busy(&stack.key)
            || self.ledger.is_held(&stack.key)
            || sources.any(|(read, _, key)| {
                self.ledger.changing_outputs(key).into_iter().any(|output| read.covers(output))
            })
    }

    pub(super) fn row<'a>(&self, stack: &'a Stack, run: Option<&'a Run>) -> Row<'a> {
        let standing = match (&stack.refusal, run.map(|run| &run.outcome)) {
            (Some(refusal), _) => Standing::Refused(refusal.clone()),
            (None, _) if self.ledger.is_held(&stack.key) => Standing::Refused(prose!(
                "It is held after an apply that went wrong, and is planned once that is dealt with. See the apply report of {}.",
                Prose::list(
                    self.ledger.carried(&stack.key).into_iter().map(|(landing, _)| describe(landing))
                )
            )),
            (None, Some(Some(Outcome::Failed(_))))
                if let Some(by) = run.and_then(|run| run.cancelled_by.as_ref()) =>
            {
                Standing::Refused(prose!("{} cancelled its plan. Say `/plangate plan` to plan again.", by))
            }
            (None, None) => Standing::Waiting,
            (None, Some(None)) => Standing::Planning,
            (None, Some(Some(Outcome::Planned(planned)))) => Standing::Planned(&planned.summary),
            (None, Some(Some(Outcome::Failed(failure)))) => Standing::Failed(failure),
            (None, Some(Some(_))) => Standing::Refused(prose!("Its run ended without a plan.")),
        };
        Row {
            engine: run.map(|run| run.task.binding.engine_title()),
            options: run.map(|run| &run.task.binding.options),
            losses: run.filter(|_| !stack.removed).map_or(&[], |run| &run.losses),
            ..Row::new(&stack.name, standing)
        }
    }

    pub(super) fn rows<'a>(&'a self, pull: &Pull, lineup: &Lineup<'a>) -> Vec<Row<'a>> {
        let row = |(affected, role): &(&'a Affected, Role<'a>)| {
            let mut row =
                self.row(&affected.stack, self.run(self.current_run(pull, &affected.stack).as_ref()));
            (row.removed, row.changed, row.cause) =
                (affected.stack.removed, &affected.changed, affected.cause);
            row.is_manual = affected.rules.manual;
            match role {
                Role::Missing | Role::Apply(..) => {}
                Role::Deferred(why, preview) => {
                    row.deferred = Some(why.clone());
                    if preview.is_none() {
                        row.standing = Standing::Aside("deferred");
                    }
                }
                Role::Undecided(planned) => row.standing = Standing::Undecided(planned.summary.changes.len()),
                Role::Abandoned => row.standing = Standing::Aside("abandoned"),
                Role::Succeeded(_) => row.standing = Standing::Aside("renamed"),
            }
            row
        };
        lineup.0.iter().map(row).collect()
    }

    /// The run that plans a stack for `pull`, unless its binding is broken.
    fn current_run(&self, pull: &Pull, stack: &Stack) -> Option<RunId> {
        let id = self.ledger.pulls.get(&pull.number)?.plans.get(&stack.key)?;
        let holds = self.run(Some(id))?.task.binding == self.binding_for(stack, pull.number);
        (holds && stack.refusal.is_none() && !self.must_wait(stack)).then_some(*id)
    }

    pub(super) fn current_lineup<'a>(&'a self, pull: &Pull, impact: &'a Impact) -> Lineup<'a> {
        self.lineup(pull.number, impact, |stack| self.current_run(pull, stack), &BTreeSet::new())
    }

    /// None until every affected stack has a fresh saved plan, or needs none.
    pub(super) fn ruling(&self, pull: &Pull, impact: &Impact, lineup: &Lineup) -> Option<Ruling> {
        let approvals = &self.ledger.pulls.get(&pull.number).filter(|_| lineup.is_complete())?.approvals;
        let (judgement, stopped) = self.judge(pull, impact, lineup, |_| true);
        Some(judgement.rule(
            self.plan_id(pull, impact, lineup),
            approvals,
            self.barred(self.authors(pull), stopped),
        ))
    }

    fn plan_id(&self, pull: &Pull, impact: &Impact, lineup: &Lineup) -> PlanId {
        let mut parts = BTreeSet::new();
        for (affected, role) in &lineup.0 {
            let fingerprint = role.plan().map_or("", |(_, planned)| &planned.summary.fingerprint.0);
            let word = if matches!(role, Role::Deferred(..)) { "deferred" } else { "" };
            parts.insert([&affected.stack.key.0, fingerprint, &affected.edits.0, word]);
        }
        let mut hasher = Hasher::new("plan id");
        hasher.add(&self.seen.repo.0).add(pull.number.to_string());
        for part in &parts {
            hasher.add_list(part);
        }
        for (affected, _) in &lineup.0 {
            let options = self
                .ledger
                .pulls
                .get(&pull.number)
                .and_then(|record| record.options.get(&affected.stack.name));
            if let Some(options) = options {
                hasher.add(&affected.stack.key.0).add_list(&options.arguments());
            }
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
        pull: &Pull,
        impact: &Impact,
        lineup: &Lineup,
        fresh: impl Fn(&Affected) -> bool,
    ) -> (Judgement, BTreeSet<Login>) {
        let (mut judgement, mut stopped, mut subjects) = (Judgement::default(), BTreeSet::new(), Vec::new());
        let (mut unreviewed, nothing) = (self.unreviewed(pull.number, lineup), Summary::default());
        for (affected, role) in &lineup.0 {
            let (name, plan) = (&affected.stack.name, role.plan());
            let mut subject =
                Subject::new(name, plan.map_or(&nothing, |(_, planned)| &planned.summary), &affected.rules);
            let unformatted = plan.into_iter().flat_map(|(_, planned)| &planned.unformatted);
            subject.unformatted = unformatted.filter(|file| affected.changed.contains(file)).collect();
            (subject.code, subject.removed) = (Some(&affected.code), affected.stack.removed);
            subject.policies =
                plan.map_or(Some(&[]), |(run, _)| self.seen.policy_findings(run, &affected.rules.policies));
            subject.unreviewed = unreviewed.remove(subject.stack);
            subject.is_targeted = self
                .run(plan.as_ref().map(|(run, _)| run))
                .is_some_and(|run| run.task.binding.options.is_targeted());
            subject.authors = vec![pull.author.clone()];
            subject.moved = affected.moved.as_ref().map(|moved| &moved.how);
            let keys = affected.moved.iter().map(|moved| &moved.from).chain([&affected.stack.key]);
            for key in keys.filter(|_| plan.is_some() && fresh(affected)) {
                subject.interrupted |= self.ledger.stacks.get(key).is_some_and(|stack| stack.interrupted);
                for (landing, item) in
                    self.ledger.carried(key).into_iter().filter(|(_, item)| item.progress.is_owed())
                {
                    subject.carried.push(describe(landing));
                    stopped.extend(landing.authors().filter(|_| item.stopped));
                }
            }
            subjects.push(subject);
            if self.is_deferred(pull.number, &affected.stack) {
                let hazard = Hazard::new(
                    &rules::DEFERRED,
                    None,
                    prose!("The stack is left out until after the merge."),
                );
                judgement.raise(hazard, &affected.rules, name);
            }
            if matches!(role, Role::Abandoned) {
                let rule =
                    if affected.rules.always_approve { &rules::ALWAYS_APPROVE } else { &rules::ABANDON };
                judgement.raise(
                    Hazard::new(rule, None, prose!("The stack is abandoned.")),
                    &affected.rules,
                    name,
                );
            }
        }
        let deferred: Vec<&String> = lineup
            .deferred()
            .filter(|stack| !self.is_deferred(pull.number, stack))
            .map(|stack| &stack.name)
            .collect();
        if !deferred.is_empty() {
            let message = prose!(
                "The blast radius reaches {}: {}.",
                Prose::count(deferred.len(), "downstream stack"),
                Prose::list(&deferred)
            );
            let rule =
                if deferred.len() < MANY_STACKS { &rules::DOWNSTREAM } else { &rules::MANY_DEPENDENTS };
            judgement.raise(Hazard::new(rule, None, message), &impact.rules, "");
        }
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
            let actors = people.into_iter().map(|login| Actor {
                login,
                writer: true,
                teams: Vec::new(),
                is_on_emergency_list: false,
            });
            actors.filter(|actor| gate::may_approve(quorum, &ruling.barred, actor).is_ok()).count()
                < quorum.approvals
        })
    }
}

/// "#12 by `someone`", or "the direct push `0123456789`".
pub fn describe(landing: &Landing) -> Prose {
    match (&landing.pull, &landing.asked) {
        (Some(pull), _) => prose!("{} by {}", pull.number, pull.author),
        (None, Some((who, pull))) => prose!("what {} asked for on {}", who, pull),
        (None, None) => prose!("the direct push {}", landing.commit),
    }
}
