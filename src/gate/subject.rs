//! One stack's plan, and all that the rules could object to in it.

use std::collections::BTreeSet;

use super::pattern;
use crate::model::address::{kind, without_keys};
use crate::model::ids::Login;
use crate::model::prose::{Prose, prose};
use crate::model::rules::{self, Rules};
use crate::model::stack::CodeChange;
use crate::model::summary::{Action, Change, Hazard, Summary};

/// With what the gate must know about how the plan came about.
pub struct Subject<'a> {
    /// Empty for a plan that is reviewed by itself.
    pub stack: &'a str,
    pub summary: &'a Summary,
    pub rules: &'a Rules,
    /// Of the files that the pull request changes.
    pub unformatted: Vec<&'a String>,
    pub moved: Option<&'a Prose>,
    pub code: Option<&'a CodeChange>,
    /// Whose merged but unapplied changes the plan also holds.
    pub carried: Vec<Prose>,
    pub interrupted: bool,
    /// The stack is removed, and the plan destroys it.
    pub removed: bool,
    /// What the policies of `rules` said. None if they were not asked.
    pub policies: Option<&'a [Hazard]>,
    /// How it differs from the plan that was reviewed.
    pub unreviewed: Option<Prose>,
    pub is_targeted: bool,
    /// Of the changes that it holds.
    pub authors: Vec<Login>,
}

/// What becomes of an object that does not stay.
pub fn fate(change: &Change) -> Option<Prose> {
    match change.action {
        Action::Delete => Some(prose!("destroyed")),
        action if action.replaces() => Some(prose!("replaced")),
        action if action.forgets() => Some(prose!("forgotten")),
        _ => None,
    }
}

impl<'a> Subject<'a> {
    pub fn new(stack: &'a str, summary: &'a Summary, rules: &'a Rules) -> Self {
        let (unformatted, moved, code, carried, interrupted, removed, policies, unreviewed) =
            Default::default();
        Self {
            stack,
            summary,
            rules,
            unformatted,
            moved,
            code,
            carried,
            interrupted,
            removed,
            policies,
            unreviewed,
            is_targeted: false,
            authors: Vec::new(),
        }
    }

    pub(super) fn hazards(&self) -> Vec<Hazard> {
        let mut hazards = self.summary.hazards.clone();
        self.summary.all().for_each(|change| self.add_change(change, &mut hazards));
        self.code.inspect(|code| self.add_code(code, &mut hazards));
        self.add_circumstances(&mut hazards);
        match self.policies {
            Some(found) => hazards.extend_from_slice(found),
            None if self.rules.policies.is_empty() => {}
            None => {
                hazards.push(Hazard::new(&rules::POLICY, None, prose!("The policies were not evaluated.")))
            }
        }
        hazards
    }

    fn add_change(&self, change: &Change, hazards: &mut Vec<Hazard>) {
        let address = change.address.as_str();
        if change.action == Action::Unknown {
            let message = prose!("{} has an action that plangate does not know.", address);
            hazards.push(Hazard::new(&rules::UNKNOWN_ACTION, Some(address), message));
        }
        let Some(fate) = fate(change).filter(|_| !address.starts_with("output.")) else { return };
        for (rule, patterns) in
            [(&rules::NEVER_DESTROY, &self.rules.never_destroy), (&rules::PROTECT, &self.rules.protect)]
        {
            // A `moved` block must not carry a resource out from under its protection.
            let names = || [Some(address), change.moved_from.as_deref()].into_iter().flatten();
            if let Some(pattern) =
                patterns.iter().find(|pattern| names().any(|name| pattern::covers(pattern, name)))
            {
                hazards.push(Hazard::new(
                    rule,
                    Some(address),
                    prose!("{} would be {}, and matches {}.", address, fate, pattern),
                ));
            }
        }
    }

    fn add_code(&self, code: &CodeChange, hazards: &mut Vec<Hazard>) {
        let keeps_guard = |change: &&Change| code.guarded.contains(&without_keys(&change.address));
        let moved =
            self.summary.changes.iter().filter(|change| change.moved_from.is_some()).filter(keeps_guard);
        let renamed: BTreeSet<String> =
            moved.filter_map(|change| change.moved_from.as_deref()).map(without_keys).collect();
        for address in code.unguarded.difference(&renamed) {
            hazards.push(Hazard::new(
                &rules::PREVENT_DESTROY,
                Some(address),
                prose!("{} loses `prevent_destroy`.", address),
            ));
        }

        // The code says for certain what the plan could only suggest. That leaves modules from elsewhere to the plan.
        let is_guess = |hazard: &Hazard| {
            [rules::PROVISIONER.name, rules::EXTERNAL_DATA.name].contains(&hazard.rule.as_str())
        };
        let is_known =
            |address: &String| code.old_programs.contains(address) || code.new_programs.contains(address);
        hazards.retain(|hazard| !(is_guess(hazard) && hazard.address.as_ref().is_some_and(is_known)));
        hazards.extend(code.new_programs.iter().map(|address| match kind(address).as_str() {
            "data.external" => {
                Hazard::new(&rules::EXTERNAL_DATA, Some(address), prose!("{} is new.", address))
            }
            _ => {
                Hazard::new(&rules::PROVISIONER, Some(address), prose!("{} has a new provisioner.", address))
            }
        }));

        if !code.read_by.is_empty() {
            let message =
                prose!("It is removed, and its outputs are still read by {}.", Prose::list(&code.read_by));
            hazards.push(Hazard::new(&rules::STILL_READ, None, message));
        }
        if !code.shares_state_with.is_empty() {
            let message = prose!("It names the same state as {}.", Prose::list(&code.shares_state_with));
            hazards.push(Hazard::new(&rules::SHARED_STATE, None, message));
        }
        if code.leaves_server_rules {
            let message =
                prose!("The stack moves to a directory that the server's rules for it do not cover.");
            hazards.push(Hazard::new(&rules::SERVER_RULES, None, message));
        }
    }

    fn add_circumstances(&self, hazards: &mut Vec<Hazard>) {
        let mut add = |rule, message| hazards.push(Hazard::new(rule, None, message));
        let (summary, limit) = (self.summary, self.rules.stack_max_destroy);
        if let Some(version) = &summary.unknown_format {
            add(
                &rules::UNKNOWN_ACTION,
                prose!("The plan has format version {}, and plangate knows only version 1.", version),
            );
        }
        for file in &self.unformatted {
            add(&rules::FMT, prose!("{} is not formatted.", file));
        }
        if let Some(limit) = limit.filter(|limit| summary.losses() > *limit) {
            add(&rules::MAX_DESTROY, too_many(summary.losses(), limit));
        }
        if let Some(how) = self.moved {
            add(&rules::STATE_MOVED, prose!("Its state moves {}, and nothing is copied there.", how));
        }
        if self.interrupted {
            add(
                &rules::INTERRUPTED,
                prose!(
                    "An apply was interrupted or could not save its state, or the state comes from a backup, so resources may exist that the state does not record."
                ),
            );
        }
        if self.removed && !summary.is_empty() {
            add(&rules::DESTROY_STACK, prose!("The stack is removed, and this plan destroys it."));
        }
        if let Some(how) = &self.unreviewed {
            add(&rules::CHANGED_AFTER_REVIEW, how.clone());
        }
        if !summary.is_empty() && !self.carried.is_empty() {
            let whose = Prose::list(&self.carried);
            add(
                &rules::CARRIED,
                prose!("The stack is behind: this plan also carries the unapplied changes of {}.", whose),
            );
        }
        if self.is_targeted {
            add(&rules::TARGETED, prose!("The plan covers only its targets."));
        }
        for bot in self.authors.iter().filter(|author| !summary.is_empty() && self.rules.is_bot(author)) {
            add(&rules::BOT, prose!("The change is by {}, and its plan is not empty.", bot));
        }
        if !summary.is_empty() && self.rules.always_approve {
            add(&rules::ALWAYS_APPROVE, prose!("Every change to this stack needs approval."));
        }
    }
}

pub fn too_many(destroys: usize, limit: usize) -> Prose {
    prose!(
        "{} would be destroyed or replaced, and `max_destroy` is {}.",
        Prose::count(destroys, "resource"),
        limit
    )
}
