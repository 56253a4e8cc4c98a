//! Looks for what the built-in rules are about. Only what the change introduces counts.

mod iam;
mod ingress;
mod table;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use self::table::{Look, TABLE, Watch, is_unknown, words};
use super::json::{Check, RawPlan, Sides, any_mark};
use super::radius::Graph;
use crate::model::address::without_keys;
use crate::model::prose::{Prose, prose};
use crate::model::rules;
use crate::model::summary::{Action, Change, Hazard, Radius};
use crate::redact::Redactor;

const MANY_DEPENDENTS: usize = 10;

pub struct Hazards<'a> {
    redactor: &'a Redactor,
    found: Vec<Hazard>,
    /// What the changed resources' policies granted before. A policy document that is read during
    /// the apply has no earlier side of its own, and is compared with these.
    granted: BTreeSet<iam::Grant>,
}

/// "destroyed" or "replaced".
fn fate(action: Action) -> Prose {
    if action.replaces() { prose!("replaced") } else { prose!("destroyed") }
}

impl<'a> Hazards<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        Self { redactor, found: Vec::new(), granted: BTreeSet::new() }
    }

    /// Takes changes in the order of their actions. Returns whether this one is a routine replace.
    pub fn add_change(&mut self, kind: &str, change: &Change, sides: &Sides) -> bool {
        let (address, action) = (change.address.as_str(), change.action);
        let mut raise = |rule: &str, message| {
            self.found.push(Hazard { rule: rule.to_owned(), address: Some(address.to_owned()), message })
        };
        if let Some(rule) = TABLE.destroy_rule(kind).filter(|_| action.destroys()) {
            raise(rule, prose!("{} would be {}.", address, fate(action)));
        }
        for watch in TABLE.watches(kind).filter(|_| !matches!(action, Action::NoOp | Action::Forget)) {
            if let Some(what) = introduced(watch, action, sides, &mut self.granted, self.redactor) {
                raise(&watch.rule, prose!("{} {}.", address, what));
            }
        }
        action.replaces() && TABLE.routine.contains(kind)
    }

    pub fn finish(
        mut self,
        plan: &RawPlan,
        changes: &[Change],
    ) -> serde_json::Result<(Vec<Hazard>, Vec<Radius>)> {
        let programs: Vec<String> =
            plan.blocks(|block| block.address.starts_with("data.external.")).into_keys().collect();
        let provisioned = plan.blocks(|block| block.provisioners.is_some()).into_keys().collect();

        let destroys = changes.iter().any(|change| change.action.destroys());
        let graph = if destroys || !programs.is_empty() { Graph::of(plan)? } else { Graph::default() };
        let radii = graph.radii();
        self.add_dependents(changes, &radii);
        self.add_emptying(plan);
        self.add_provisioners(plan, provisioned);
        // A plan does not say whether a data source is new, so this goes by what reads it.
        for name in programs.iter().filter(|name| !changes.is_empty() && !graph.is_established(name)) {
            self.found.push(Hazard::new(
                &rules::EXTERNAL_DATA,
                Some(name),
                prose!("{} runs a program.", name),
            ));
        }
        if !changes.is_empty() {
            self.found.extend(tokens::frozen(plan));
        }
        plan.checks.iter().for_each(|check| self.add_check(check));
        if plan.complete == Some(false) {
            self.found.push(Hazard::new(
                &rules::PARTIAL_PLAN,
                None,
                prose!("The plan is targeted, or defers changes."),
            ));
        }
        Ok((self.found, radii.into_values().collect()))
    }

    fn add_dependents(&mut self, changes: &[Change], radii: &BTreeMap<String, Radius>) {
        let mut reported = BTreeSet::new();
        for change in
            changes.iter().filter(|each| each.action.destroys() && !each.routine && each.deposed.is_none())
        {
            let radius = radii.get(&without_keys(&change.address));
            if let Some(radius) =
                radius.filter(|radius| radius.total >= MANY_DEPENDENTS && reported.insert(&radius.resource))
            {
                let message = prose!(
                    "{} would be {}, and {} depend on it.",
                    change.address,
                    fate(change.action),
                    radius.size()
                );
                self.found.push(Hazard::new(&rules::MANY_DEPENDENTS, Some(&change.address), message));
            }
        }
    }

    fn add_emptying(&mut self, plan: &RawPlan) {
        let is_managed = |address: &str| !crate::model::address::kind(address).contains('.');
        let managed = || plan.resources().iter().filter(|resource| is_managed(&resource.address));
        if !managed().all(|resource| matches!(resource.action(), Action::Delete | Action::Forget)) {
            return;
        }
        // A targeted plan does not list what it leaves alone.
        let going: BTreeSet<&str> =
            managed().flat_map(|each| [&*each.address, each.moved_from().unwrap_or_default()]).collect();
        let state = plan.prior_state.values.resources();
        let stays = |address: &str| !going.contains(address) && is_managed(address);
        let destroyed = managed().filter(|resource| resource.action() == Action::Delete).count();
        if destroyed > 0 && !state.iter().any(|resource| stays(&resource.address)) {
            let message =
                prose!("{} would be destroyed, and none would be left.", Prose::count(destroyed, "resource"));
            self.found.push(Hazard::new(&rules::EMPTY_STACK, None, message));
        }
    }

    /// One is taken to be new where every instance of its resource is.
    fn add_provisioners(&mut self, plan: &RawPlan, provisioned: BTreeSet<String>) {
        let mut new: BTreeMap<String, bool> = BTreeMap::new();
        for resource in plan.resources().iter().filter(|_| !provisioned.is_empty()) {
            let name = without_keys(&resource.address);
            if provisioned.contains(&name) {
                *new.entry(name).or_insert(true) &= resource.action() == Action::Create;
            }
        }
        for (name, _) in new.iter().filter(|(_, new)| **new) {
            self.found.push(Hazard::new(
                &rules::PROVISIONER,
                Some(name),
                prose!("{} has a new provisioner.", name),
            ));
        }
    }

    fn add_check(&mut self, check: &Check) {
        check.instances.iter().for_each(|instance| self.add_check(instance));
        if check.instances.is_empty() && matches!(check.status.as_str(), "fail" | "error") {
            let address = self.redactor.mask_address(&check.address.to_display);
            let problems = check.problems.iter().map(|problem| self.redactor.mask(&problem.message));
            let why = if check.problems.is_empty() {
                Prose::default()
            } else {
                prose!(": {}", Prose::list(problems))
            };
            self.found.push(Hazard::new(
                &rules::CHECK_FAILED,
                Some(&address),
                prose!("{} fails{}.", address, why),
            ));
        }
    }
}

/// What the change does that `watch` looks for, as the rest of a sentence about the resource.
fn introduced(
    watch: &Watch,
    action: Action,
    sides: &Sides,
    granted: &mut BTreeSet<iam::Grant>,
    redactor: &Redactor,
) -> Option<Prose> {
    let (mut before, after) = (watch.objects(&sides.before), watch.objects(&sides.after));
    if watch.needs_known.iter().any(|path| is_unknown(&sides.unknown, path)) {
        return None;
    }
    // What is granted on something else is granted anew.
    let differs = |name: &String| {
        !is_unknown(&sides.unknown, name) && words(&sides.before, name) != words(&sides.after, name)
    };
    if !matches!(watch.look, Look::Guard { .. } | Look::Deleted) && TABLE.targets.iter().any(differs) {
        before.clear();
    }
    let all = |objects: &[&Value], path: &str| {
        objects.iter().flat_map(|object| words(object, path)).collect::<Vec<_>>()
    };
    // Values are named only where the engine marks nothing, however short they are.
    let open = !any_mark(&sides.before_sensitive) && !any_mark(&sides.after_sensitive);
    match &watch.look {
        Look::Deleted => {
            (action == Action::Delete && !before.is_empty()).then(|| prose!("would be destroyed"))
        }
        Look::Guard { path, on, deleting } => {
            let is_on = |word: &String| match on {
                Some(on) => on.iter().any(|value| value.eq_ignore_ascii_case(word)),
                None => !matches!(word.as_str(), "" | "false" | "0"),
            };
            let lost = all(&before, path).iter().any(is_on) && !all(&after, path).iter().any(is_on);
            match action {
                Action::Delete => (lost && *deleting).then(|| prose!("would be destroyed")),
                _ => (lost && !after.is_empty() && !is_unknown(&sides.unknown, path))
                    .then(|| prose!("gives up its protection through {}", path)),
            }
        }
        Look::Risk { path, within, is } => {
            let [old, new] = [&before, &after].map(|objects| match within {
                Some(inner) => all(objects, path)
                    .iter()
                    .flat_map(|json| words(&serde_json::from_str(json).unwrap_or_default(), inner))
                    .collect(),
                None => all(objects, path),
            });
            let count = |words: &[String], value: &str| {
                words.iter().filter(|word| word.eq_ignore_ascii_case(value)).count()
            };
            let value = is.iter().find(|value| count(&new, value) > count(&old, value))?;
            Some(if open { prose!("has {} in {}", value, path) } else { prose!("changes {}", path) })
        }
        Look::Ingress(rule) => {
            let opened: Vec<String> =
                rule.opened(&before, &after).iter().map(|opening| redactor.mask(opening)).collect();
            (!opened.is_empty()).then(|| {
                if open { prose!("opens {}", Prose::list(opened)) } else { prose!("opens to the world") }
            })
        }
        Look::PublicPolicy { path } => {
            let old = iam::grants(&before, path);
            let public = iam::grants(&after, path)
                .difference(&old)
                .any(|grant| matches!(grant, iam::Grant::Anyone { .. }));
            public.then(|| prose!("newly lets anyone in"))
        }
        Look::Policy { path } => {
            let old = iam::grants(&before, path);
            granted.extend(old.iter().cloned());
            let known = if action == Action::Read { &*granted } else { &old };
            let new: BTreeSet<Prose> =
                iam::grants(&after, path).difference(known).map(iam::Grant::words).collect();
            (!new.is_empty()).then(|| prose!("newly allows {}", Prose::list(new)))
        }
    }
}
