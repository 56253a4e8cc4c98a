//! Turns plans into findings, and findings and approvals into one verdict. It fails closed.

mod approvals;
mod pattern;

use std::collections::BTreeSet;

use serde::Serialize;

pub use self::approvals::{Barred, Ruling, Verdict, may_approve};
use crate::model::prose::{Prose, prose};
use crate::model::rules::{self, Level, Quorum, Rule, Rules};
use crate::model::summary::{Action, Summary};

/// One stack's plan, with what the gate must know about how it came about.
#[derive(Clone)]
pub struct Subject<'a> {
    pub stack: &'a str,
    pub summary: &'a Summary,
    pub rules: &'a Rules,
    /// Of the files that the pull request changes.
    pub unformatted: Vec<&'a String>,
    pub moved: Option<&'a Prose>,
    /// Whose merged but unapplied changes the plan also holds.
    pub carried: Vec<Prose>,
    pub interrupted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub level: Level,
    pub rule: &'static str,
    pub stack: Option<String>,
    pub address: Option<String>,
    pub message: Prose,
    pub fix: &'static str,
}

/// What the rules say, before any approval is counted.
#[derive(Clone, Debug, Default)]
pub struct Judgement {
    pub findings: BTreeSet<Finding>,
    /// Each must be met.
    pub quorums: BTreeSet<Quorum>,
}

impl<'a> Subject<'a> {
    pub fn new(stack: &'a str, summary: &'a Summary, rules: &'a Rules) -> Self {
        Self {
            stack,
            summary,
            rules,
            unformatted: Vec::new(),
            moved: None,
            carried: Vec::new(),
            interrupted: false,
        }
    }
}

impl Judgement {
    /// Judges plans that go together. `other_destroys` belong to the same change, in plans that are not here.
    pub fn add_plans(&mut self, subjects: &[Subject], other_destroys: usize) {
        subjects.iter().for_each(|subject| self.add_plan(subject));
        let destroys = |subject: &Subject| subject.summary.counts().destroy;
        let sharing = || {
            subjects
                .iter()
                .filter(|subject| subject.rules.stack_max_destroy.is_none() && destroys(subject) > 0)
        };
        let total = other_destroys + sharing().map(destroys).sum::<usize>();
        for rules in sharing().map(|subject| subject.rules).filter(|rules| total > rules.max_destroy) {
            self.raise(&rules::MAX_DESTROY, rules, None, None, too_many(total, rules.max_destroy));
        }
    }

    /// Judges what is no single stack's concern.
    pub fn add_repository(&mut self, rules: &Rules) {
        if rules.borrowed {
            let message = prose!(
                "`plangate.yaml` is broken on the base branch, so the last rules that loaded are in force."
            );
            self.raise(&rules::BROKEN_SETTINGS, rules, None, None, message);
        }
    }

    fn add_plan(&mut self, subject: &Subject) {
        let Subject { summary, rules, .. } = *subject;
        let mut raise = |rule: &'static Rule, address: Option<&str>, message: Prose| {
            self.raise(rule, rules, Some(subject.stack), address, message);
        };
        for change in &summary.changes {
            let address = change.address.as_str();
            if change.action == Action::Unknown {
                raise(
                    &rules::UNKNOWN_ACTION,
                    Some(address),
                    prose!("{} has an action that plangate does not know.", address),
                );
            }
            let fate = match change.action {
                Action::Delete => prose!("destroyed"),
                action if action.replaces() => prose!("replaced"),
                action if action.forgets() => prose!("forgotten"),
                _ => continue,
            };
            for (rule, patterns) in
                [(&rules::NEVER_DESTROY, &rules.never_destroy), (&rules::PROTECT, &rules.protect)]
            {
                // A `moved` block must not carry a resource out from under its protection.
                let names = || [Some(address), change.moved_from.as_deref()].into_iter().flatten();
                if let Some(pattern) =
                    patterns.iter().find(|pattern| names().any(|name| pattern::covers(pattern, name)))
                {
                    raise(
                        rule,
                        Some(address),
                        prose!("{} would be {}, and {} covers it.", address, fate, pattern),
                    );
                }
            }
        }
        for output in summary.outputs.iter().filter(|output| output.action == Action::Unknown) {
            raise(
                &rules::UNKNOWN_ACTION,
                None,
                prose!("The output {} has an action that plangate does not know.", output.name),
            );
        }
        for file in &subject.unformatted {
            raise(&rules::FMT, None, prose!("{} is not formatted.", file));
        }
        if let Some(limit) = rules.stack_max_destroy.filter(|limit| summary.counts().destroy > *limit) {
            raise(&rules::MAX_DESTROY, None, too_many(summary.counts().destroy, limit));
        }
        if let Some(how) = subject.moved {
            raise(&rules::STATE_MOVED, None, prose!("Its state moves {}, and nothing is copied there.", how));
        }
        if subject.interrupted {
            raise(
                &rules::INTERRUPTED,
                None,
                prose!(
                    "An apply was interrupted or could not save its state, so resources may exist that the state does not record."
                ),
            );
        }
        if !summary.is_empty() && !subject.carried.is_empty() {
            let whose = Prose::list(&subject.carried);
            raise(
                &rules::CARRIED,
                None,
                prose!("The stack is behind: this plan also carries the unapplied changes of {}.", whose),
            );
        }
        if !summary.is_empty() && rules.always_approve {
            raise(&rules::ALWAYS_APPROVE, None, prose!("Every change to this stack needs approval."));
        }
    }

    fn raise(
        &mut self,
        rule: &'static Rule,
        rules: &Rules,
        stack: Option<&str>,
        address: Option<&str>,
        message: Prose,
    ) {
        let level = rules.level(rule);
        if level == Level::Approve {
            self.quorums.insert(rules.quorum.clone());
        }
        if level != Level::Off {
            let (stack, address) = (stack.map(str::to_owned), address.map(str::to_owned));
            self.findings.insert(Finding { level, rule: rule.name, stack, address, message, fix: rule.fix });
        }
    }
}

fn too_many(destroys: usize, limit: usize) -> Prose {
    prose!(
        "{} would be destroyed or replaced, and `max_destroy` is {}.",
        Prose::count(destroys, "resource"),
        limit
    )
}

#[cfg(test)]
mod tests;
