//! A change that weakens a stack's gate is judged by that gate.

use std::collections::{BTreeMap, BTreeSet};

use super::{Judgement, Subject, pattern, raised};
use crate::model::prose::{Prose, prose};
use crate::model::resource_types::{BUILT_IN, Class};
use crate::model::rules::{self, Level, Quorum, Rules};
use crate::model::summary::{Action, Hazard, Loss};
use crate::model::wildcard;

impl Judgement {
    /// Takes each stack's name with its rules before the change and after it.
    pub fn add_rule_changes<'a>(
        &mut self,
        changes: impl IntoIterator<Item = (&'a str, &'a Rules, &'a Rules)>,
    ) {
        let mut by_loss: BTreeMap<Prose, Vec<(&str, &Rules)>> = BTreeMap::new();
        for (stack, before, after) in changes {
            lost(before, after)
                .into_iter()
                .for_each(|loss| by_loss.entry(loss).or_default().push((stack, before)));
        }
        for (loss, stacks) in by_loss {
            let message =
                prose!("{} would lose {}.", Prose::list(stacks.iter().map(|(stack, _)| stack)), loss);
            for (_, rules) in stacks {
                self.raise(Hazard::new(&rules::RULES_LOOSENED, None, message.clone()), rules, "");
            }
        }
    }

    /// Asks for approval if `former` would have stopped the plan, and nobody approved the change that loosened them.
    pub fn add_former_rules(&mut self, subject: &Subject, former: &Rules, loosened_by: &Prose) {
        let lost = lost(former, subject.rules);
        let policies = subject
            .policies
            .filter(|_| former.policies == subject.rules.policies || subject.summary.is_empty());
        let mut earlier = Self::default();
        earlier.add_plans(&[Subject { rules: former, policies, ..subject.clone() }], 0);
        if !lost.is_empty() && earlier.findings.iter().any(|finding| finding.level >= Level::Approve) {
            let message =
                prose!("The stack lost {} in {}, which nobody approved.", Prose::list(lost), loosened_by);
            self.raise(Hazard::new(&rules::RULES_LOOSENED, None, message), former, subject.stack);
        }
    }

    /// No approval lets a stack leave the server's rules.
    pub fn add_server_rule_change(&mut self, stack: &str, before: &Rules, after: &Rules) {
        if !before.server_patterns.is_subset(&after.server_patterns) {
            self.raise(leaves_server_rules(), before, stack);
        }
    }
}

pub(super) fn leaves_server_rules() -> Hazard {
    let message = prose!("Its state moves to a directory that the server's rules for it do not cover.");
    Hazard::new(&rules::SERVER_RULES, None, message)
}

/// What `before` would stop and `after` would not.
pub fn lost(before: &Rules, after: &Rules) -> Vec<Prose> {
    let keeps = |patterns: &[String], old: &str| patterns.iter().any(|new| pattern::covers(new, old));
    let mut lost = Vec::new();
    for old in before.never_destroy.iter().filter(|old| !keeps(&after.never_destroy, old)) {
        lost.push(prose!("the `never_destroy` pattern {}", old));
    }
    for old in
        before.protect.iter().filter(|old| !keeps(&after.protect, old) && !keeps(&after.never_destroy, old))
    {
        lost.push(prose!("the `protect` pattern {}", old));
    }
    for rule in rules::ALL.iter().filter(|rule| before.level(rule) > after.level(rule).max(Level::Warn)) {
        lost.push(prose!("the level {} of the rule {}", crate::model::word(before.level(rule)), rule.name));
    }
    let limit = |rules: &Rules| rules.max_destroy.into_iter().chain(rules.stack_max_destroy).min();
    if let Some(old) = limit(before).filter(|old| limit(after).is_none_or(|new| new > *old)) {
        lost.push(prose!("the `max_destroy` of {}", old));
    }
    if before.always_approve && !after.always_approve {
        lost.push(prose!("`always_approve`"));
    }
    if !before.quorums.iter().all(|old| after.quorums.iter().any(|new| is_as_strict(new, old))) {
        lost.push(prose!("its settings for `approvals`, `approvers` and `self_approval`"));
    }
    lost.extend(before.bots.difference(&after.bots).map(|bot| prose!("the entry {} of `bots`", bot)));
    for new in after.accepted.iter().filter(|new| before.acceptance(&new.rule, &new.address).is_none()) {
        lost.push(prose!("the rule {} for {}", new.rule, new.address));
    }
    let reclassed = reclassed(before, after);
    lost.extend((!reclassed.is_empty()).then(|| prose!("the class of {}", Prose::list(reclassed))));
    // Nothing short of running it says whether an edited policy is weaker.
    let files = before.policies.repository.difference(&after.policies.repository).map(|file| &file.path);
    let policies = files.chain(before.policies.server.difference(&after.policies.server));
    lost.extend(policies.map(|path| prose!("the policy {} as it is now", path)));
    lost
}

/// The types whose destroy or replace `before` would stop and `after` would not. A pattern stands for the unknown ones.
fn reclassed<'a>(before: &'a Rules, after: &'a Rules) -> BTreeSet<&'a str> {
    if before.types == after.types {
        return BTreeSet::new();
    }
    let patterns = before.types.iter().chain(&after.types).flatten().map(|(pattern, _)| pattern.as_str());
    let matching = |pattern| BUILT_IN.keys().copied().filter(move |kind| wildcard::matches(pattern, kind));
    let is_weaker = |kind: &&str| {
        let loss = Loss { class: Class::of(kind), ..Default::default() };
        [Action::Delete, Action::Replace, Action::ReplaceCreateFirst].into_iter().any(|action| {
            let level = |rules: &Rules| {
                raised(rules, kind, action, &loss).into_iter().map(|rule| before.level(rule)).max()
            };
            level(before) > level(after).max(Some(Level::Warn))
        })
    };
    patterns.flat_map(|pattern| matching(pattern).chain([pattern])).filter(is_weaker).collect()
}

fn is_as_strict(new: &Quorum, old: &Quorum) -> bool {
    let is_narrower =
        !new.approvers.is_empty() && new.approvers.iter().all(|name| old.approvers.contains(name));
    new.approvals >= old.approvals
        && (old.self_approval || !new.self_approval)
        && (old.approvers.is_empty() || is_narrower)
}
