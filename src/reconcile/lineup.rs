//! What a merge would do to each stack that a pull request reaches. The comment and the merge both go by this.

use std::collections::{BTreeMap, BTreeSet};

use super::Reconciler;
use crate::discover::impact::{Affected, Impact};
use crate::ledger::{Fate, Run};
use crate::model::ids::{PullNumber, RunId, StateKey};
use crate::model::prose::{Prose, prose};
use crate::model::run::{Outcome, Planned};
use crate::model::stack::Stack;

pub enum Role<'a> {
    /// Its plan is not there yet, or has failed.
    Missing,
    Apply(RunId, &'a Planned),
    /// It is planned after the merge. What could be planned now is shown and judged, but never applied.
    Deferred(Prose, Option<(RunId, &'a Planned)>),
    /// It is removed while it holds resources, and nobody has chosen its fate.
    Undecided(&'a Planned),
    Abandoned,
    /// It is removed, but its state lives on in the stack of this name.
    Succeeded(String),
}

pub struct Lineup<'a>(pub Vec<(&'a Affected, Role<'a>)>);

impl<'a> Role<'a> {
    pub fn plan(&self) -> Option<(RunId, &'a Planned)> {
        match self {
            Self::Apply(run, planned) => Some((*run, planned)),
            Self::Deferred(_, preview) => *preview,
            _ => None,
        }
    }
}

impl<'a> Lineup<'a> {
    pub fn is_complete(&self) -> bool {
        !self.0.iter().any(|(_, role)| matches!(role, Role::Missing | Role::Undecided(_)))
    }

    pub fn deferred(&self) -> impl Iterator<Item = &'a Stack> {
        self.0
            .iter()
            .filter(|(_, role)| matches!(role, Role::Deferred(..)))
            .map(|(affected, _)| &affected.stack)
    }
}

impl Reconciler<'_> {
    /// `announced` were shown as deferred, and so stay that.
    pub(super) fn lineup<'a>(
        &'a self,
        pull: PullNumber,
        impact: &'a Impact,
        run_of: impl Fn(&Stack) -> Option<RunId>,
        announced: &BTreeSet<StateKey>,
    ) -> Lineup<'a> {
        let touched: BTreeSet<&str> =
            impact.affected.iter().map(|affected| affected.stack.name.as_str()).collect();
        let behind: BTreeSet<&str> = self
            .ledger
            .behind()
            .filter(|item| item.progress.is_owed())
            .map(|item| item.stack.name.as_str())
            .filter(|name| !touched.contains(name))
            .collect();
        let mut all: Vec<&Affected> = impact.affected.iter().chain(&impact.downstream).collect();
        all.sort_by_key(|affected| (affected.stack.removed, affected.stack.depth));

        let mut lineup = Lineup(Vec::new());
        let mut places: BTreeMap<&str, usize> = BTreeMap::new();
        for affected in all {
            let stack = &affected.stack;
            let run = run_of(stack).and_then(|id| Some((id, self.run(Some(&id))?)));
            let planned = run.and_then(|(id, run)| Some((id, run.planned()?)));
            let role_of = |name: &str| places.get(name).map(|place| &lineup.0[*place].1);
            let is_touched = touched.contains(stack.name.as_str());
            let why = changing_source(stack, role_of)
                .or_else(|| self.held_back(stack, &behind).filter(|_| is_touched))
                .or_else(|| announced.contains(&stack.key).then(|| prose!("It was shown as deferred.")));
            let role = match why {
                _ if stack.removed => self.role_of_removed(pull, impact, affected, planned),
                _ if is_touched && self.is_deferred(pull, stack) => {
                    Role::Deferred(prose!("It was left out with `/plangate defer`."), None)
                }
                Some(why) if !is_touched || planned.is_some() => {
                    Role::Deferred(why, planned.filter(|_| is_touched))
                }
                Some(why) if run.is_some_and(|(_, run)| failed_for_lack_of_outputs(run)) => {
                    Role::Deferred(why, None)
                }
                None if !is_touched => continue,
                _ => planned.map_or(Role::Missing, |(id, planned)| Role::Apply(id, planned)),
            };
            places.extend((!stack.removed).then_some((stack.name.as_str(), lineup.0.len())));
            lineup.0.push((affected, role));
        }
        lineup
    }

    pub(super) fn is_deferred(&self, pull: PullNumber, stack: &Stack) -> bool {
        !stack.removed
            && self.ledger.pulls.get(&pull).is_some_and(|record| record.deferred.contains(&stack.name))
    }

    fn held_back(&self, stack: &Stack, behind: &BTreeSet<&str>) -> Option<Prose> {
        let upstream =
            Some(stack).filter(|_| !behind.is_empty()).map(|stack| self.seen.catalog.upstream_of(stack))?;
        upstream
            .intersection(behind)
            .next()
            .map(|name| prose!("It depends on {}, which has changes that are not applied.", name))
    }

    fn role_of_removed<'a>(
        &self,
        pull: PullNumber,
        impact: &Impact,
        affected: &Affected,
        plan: Option<(RunId, &'a Planned)>,
    ) -> Role<'a> {
        let fate = self.ledger.pulls.get(&pull).and_then(|record| record.fates.get(&affected.stack.key));
        match (fate, plan, self.twin(&affected.stack, Some(impact))) {
            (Some(Fate::Abandon), ..) => Role::Abandoned,
            (_, _, Some(twin)) => Role::Succeeded(twin.to_owned()),

            (_, None, _) => Role::Missing,
            (None, Some((_, planned)), _) if !planned.summary.changes.is_empty() => Role::Undecided(planned),
            (_, Some((id, planned)), _) => Role::Apply(id, planned),
        }
    }

    /// A stack that stays, and whose state is that of `removed` by its lineage, though the code does not show it.
    pub(super) fn twin<'a>(&'a self, removed: &Stack, impact: Option<&'a Impact>) -> Option<&'a str> {
        let lineage = |stack: &Stack| {
            self.ledger
                .stacks
                .get(&stack.key)
                .map(|record| &record.lineage)
                .filter(|lineage| !lineage.is_empty())
        };
        let own = lineage(removed)?;
        let changed = || impact.iter().flat_map(|impact| &impact.affected).map(|affected| &affected.stack);
        let going: BTreeSet<&StateKey> =
            changed().filter(|stack| stack.removed).map(|stack| &stack.key).chain([&removed.key]).collect();
        let mut others = changed().chain(self.seen.catalog.stacks.iter().map(|found| &found.stack));
        others
            .find(|stack| !going.contains(&stack.key) && lineage(stack) == Some(own))
            .map(|stack| stack.name.as_str())
    }
}

fn changing_source<'a>(stack: &Stack, role_of: impl Fn(&str) -> Option<&'a Role<'a>>) -> Option<Prose> {
    stack.sources().find_map(|(read, name, _)| match role_of(name)? {
        Role::Deferred(..) => Some(prose!("It reads outputs of {}, which is deferred.", name)),
        Role::Apply(_, planned) => {
            let outputs: Vec<&str> =
                planned.summary.output_names().filter(|output| read.covers(output)).collect();
            (!outputs.is_empty())
                .then(|| prose!("It reads {} of {}, which this change sets.", Prose::list(outputs), name))
        }
        _ => None,
    })
}

/// What fails before any output is read is a mistake in its own code, and blocks as ever.
fn failed_for_lack_of_outputs(run: &Run) -> bool {
    matches!(&run.outcome, Some(Outcome::Failed(failure)) if matches!(failure.step.as_str(), "plan" | "dependency"))
}
