//! Carries out comment commands. Each gets one answer.

use std::collections::BTreeSet;

use super::command::Command;
use super::{Reconciler, Request};
use crate::config::suggestion;
use crate::gate::Ruling;
use crate::model::forge::{Origin, Pull};
use crate::model::ids::{PlanId, StateKey};
use crate::model::ledger::{Approval, Baseline, Item, Phase};
use crate::model::message::{Message, Note};
use crate::model::prose::{Prose, prose};
use crate::render;

/// What was done, or why nothing was.
pub type Answer = Result<Prose, Prose>;

impl Reconciler<'_> {
    pub(super) fn precedes_landing(&self, request: &Request) -> bool {
        let merge = self.seen.pulls.get(&request.pull).and_then(Pull::merge);
        let unsettled = self
            .ledger
            .pulls
            .get(&request.pull)
            .is_some_and(|record| matches!(record.phase, Phase::Merged { .. }));
        unsettled
            && matches!(request.command, Ok(Command::Approve(_)))
            && merge.is_some_and(|merge| request.at <= merge.at)
    }

    pub(super) fn answer(&mut self, request: &Request) {
        let Some(pull) = self.seen.pulls.get(&request.pull) else { return };
        let text = match &request.command {
            Ok(Command::Help) => render::help(),
            Ok(command) => render::answer(&request.by.login, self.carry_out(request, command, pull)),
            Err(why) => render::answer(&request.by.login, Err(why.clone())),
        };
        self.messages.push(Message::Comment(Note::new(
            pull.number,
            format!("reply:{}", request.comment),
            text,
        )));
    }

    fn carry_out(&mut self, request: &Request, command: &Command, pull: &Pull) -> Answer {
        if !request.by.writer && !matches!(command, Command::Approve(_)) {
            return Err(prose!("that command needs write access to this repository."));
        }
        if pull.base != self.seen.branch {
            return Err(prose!("only pull requests to {} are planned and applied.", self.seen.branch));
        }
        let open = self.seen.trials.contains_key(&pull.number);
        match command {
            _ if !open && pull.merge().is_none() => Err(prose!("this pull request is closed.")),
            Command::Approve(id) if open || self.precedes_landing(request) => self.approve(request, pull, id),
            Command::Approve(id) => self.approve_recovery(request, id),
            Command::Cancel(names) => self.cancel(pull, &request.by.login, names),
            Command::Unlock(name) => self.unlock(pull, &request.by.login, name),
            Command::Fate(fate, patterns) => self.choose_fate(pull, *fate, patterns),
            Command::Plan(names) if open => self.plan_again(pull, names),
            Command::Plan(names) => self.plan_recovery_again(pull, names),
            Command::Apply(_) if open => Err(prose!(
                "a plan is applied after the merge, never before. Merge this pull request to apply it."
            )),
            Command::Apply(id) => {
                let (key, ruling) = self.recovery_named(request, id)?;
                self.start_recovery(&key, &ruling)
                    .map(|()| prose!("Applying plan {}. The result will be in the apply report above.", id))
            }
            Command::Allow(commit) if open => self.allow(pull, commit),
            Command::Allow(_) | Command::Help => Err(prose!("this pull request is already merged.")),
        }
    }

    fn approve(&mut self, request: &Request, pull: &Pull, id: &PlanId) -> Answer {
        let impact = self.seen.trials.get(&pull.number).and_then(|trial| trial.impact());
        let ruling = impact.and_then(|impact| self.ruling(pull, impact, &self.current_lineup(pull, impact)));
        let record = self.ledger.pulls.entry(pull.number).or_default();
        let shown = record.shown.as_ref().and_then(|shown| shown.id.as_ref());
        match ruling.as_ref().map(|ruling| &ruling.id).or(shown) {
            Some(current) if current == id => {}
            Some(_) => {
                return Err(prose!(
                    "{} is not the current plan. Read the plan above as it is now, and approve the id shown there.",
                    id
                ));
            }
            None => return Err(prose!("there is no finished plan to approve yet.")),
        }
        // While it is being planned again there is no ruling. The gate weighs each approval whenever it counts them.
        ruling.iter().try_for_each(|ruling| ruling.accepts(&request.by)).map_err(|why| prose!("{}.", why))?;
        add_approval(&mut record.approvals, request, id);
        let plans = record
            .shown
            .as_ref()
            .filter(|shown| shown.id.as_ref() == Some(id))
            .map_or(&record.plans, |shown| &shown.plans);
        record.approved =
            Some(Baseline { by: request.by.login.clone(), id: Some(id.clone()), plans: plans.clone() });
        Ok(match ruling {
            Some(_) => prose!("Your approval of plan {} is recorded. It lapses if the plan changes.", id),
            None => prose!(
                "Your approval of plan {} is noted. It counts if the plan stays the same and the gate's rules let you approve.",
                id
            ),
        })
    }

    fn approve_recovery(&mut self, request: &Request, id: &PlanId) -> Answer {
        let (key, ruling) = self.recovery_named(request, id)?;
        ruling.accepts(&request.by).map_err(|why| prose!("{}.", why))?;
        let approvals = &mut self.ledger.stacks.entry(key).or_default().recovery_approvals;
        approvals.retain(|approval| approval.id == *id);
        add_approval(approvals, request, id);
        Ok(prose!(
            "Your approval of recovery plan {} is recorded. It starts nothing: the apply report above has the next step.",
            id
        ))
    }

    /// The stacks that are behind, and whose recovery this pull request shows.
    fn shown_recoveries(&self, pull: &Pull) -> BTreeSet<StateKey> {
        let landings = self
            .ledger
            .landings
            .values()
            .filter(|landing| landing.audience().any(|number| number == pull.number));
        landings
            .flat_map(|landing| &landing.items)
            .filter(|item| item.progress.is_behind())
            .map(|item| item.stack.key.clone())
            .collect()
    }

    fn recovery_named(&self, request: &Request, id: &PlanId) -> Result<(StateKey, Ruling), Prose> {
        let keys = self.shown_recoveries(&self.seen.pulls[&request.pull]);
        if keys.is_empty() {
            return Err(prose!("no plan is waiting on this pull request."));
        }
        if keys.iter().any(|key| {
            self.ledger
                .stacks
                .get(key)
                .and_then(|record| record.recovering.as_ref())
                .is_some_and(|apply| apply.id == *id)
        }) {
            return Err(prose!("{} is already being applied.", id));
        }
        let mut rulings =
            keys.into_iter().filter_map(|key| self.recovery_ruling(&key).map(|ruling| (key, ruling)));
        let named = rulings.find(|(_, ruling)| ruling.id == *id);
        named.ok_or_else(|| prose!("{} is stale, or is not a recovery plan of this pull request. The apply report above shows the current one.", id))
    }

    fn plan_again(&mut self, pull: &Pull, names: &[String]) -> Answer {
        let impact = self
            .seen
            .trials
            .get(&pull.number)
            .and_then(|trial| trial.impact())
            .filter(|impact| impact.mistake.is_none());
        let impact =
            impact.ok_or_else(|| prose!("it cannot be planned as it is. The comment above says why."))?;
        if !self.is_trusted(pull) {
            return Err(prose!(
                "this commit is not allowed to run yet. Say {} first.",
                format!("/plangate allow {}", pull.head)
            ));
        }
        let affected: Vec<_> = impact
            .affected
            .iter()
            .map(|affected| (affected.stack.name.as_str(), &affected.stack.key))
            .collect();
        let chosen = choose(&affected, names, &prose!("that this pull request affects"))?;
        let record = self.ledger.pulls.entry(pull.number).or_default();
        record.plans.retain(|key, _| chosen.iter().all(|(_, chosen)| *chosen != key));
        Ok(prose!("Planning {} again.", Prose::list(chosen.iter().map(|(name, _)| name))))
    }

    fn plan_recovery_again(&mut self, pull: &Pull, names: &[String]) -> Answer {
        let keys = if names.is_empty() { self.shown_recoveries(pull) } else { self.behind_keys() };
        let behind: Vec<(String, &StateKey)> =
            keys.iter().filter_map(|key| Some((self.target(key)?.stack.name.clone(), key))).collect();
        let behind: Vec<_> = behind.iter().map(|(name, key)| (name.as_str(), *key)).collect();
        let chosen = choose(&behind, names, &prose!("that is behind"))?;
        for (_, key) in &chosen {
            self.ledger.stacks.entry((*key).clone()).or_default().recovery = None;
            self.watch(pull, key);
        }
        Ok(prose!(
            "Making a recovery plan for {}. It will be in the apply report on this pull request.",
            Prose::list(chosen.iter().map(|(name, _)| name))
        ))
    }

    /// Has a merged pull request show the recovery of a state.
    pub(super) fn watch(&mut self, pull: &Pull, key: &StateKey) {
        if !self.shown_recoveries(pull).contains(key) {
            let carries = |item: &Item| item.stack.key == *key && item.progress.is_behind();
            let latest = self.ledger.landings.values_mut().rfind(|landing| landing.items.iter().any(carries));
            latest.into_iter().for_each(|landing| landing.watchers.push(pull.number));
        }
    }

    fn allow(&mut self, pull: &Pull, commit: &str) -> Answer {
        if pull.origin == Origin::Branch {
            return Err(prose!(
                "this pull request is from a branch of the repository, and needs no `allow`."
            ));
        }
        let record = self.ledger.pulls.entry(pull.number).or_default();
        // The start of an id is easy to match on purpose, so it counts only for the one head that was announced.
        let announced = record.status.as_ref().is_some_and(|status| status.commit == pull.head);
        let unambiguous =
            announced && record.heads.iter().filter(|head| head.0.starts_with(commit)).count() == 1;
        if pull.head.0 != commit && !(pull.head.0.starts_with(commit) && unambiguous) {
            return Err(prose!(
                "{} does not name the current head, {}. Read that commit, then allow it by its full id.",
                commit,
                pull.head
            ));
        }
        record.allowed = Some(pull.head.clone());
        Ok(prose!("Planning {}. A later push needs an `allow` of its own.", pull.head))
    }
}

fn add_approval(approvals: &mut Vec<Approval>, request: &Request, id: &PlanId) {
    approvals.retain(|approval| approval.by.login != request.by.login);
    approvals.push(Approval { id: id.clone(), by: request.by.clone(), at: request.at });
}

/// The stacks that `names` picks, or all when it is empty.
pub(super) fn choose<'a>(
    stacks: &[(&'a str, &'a StateKey)],
    names: &[String],
    which: &Prose,
) -> Result<Vec<(&'a str, &'a StateKey)>, Prose> {
    if names.is_empty() {
        return if stacks.is_empty() {
            Err(prose!("there is no stack {}.", which))
        } else {
            Ok(stacks.to_vec())
        };
    }
    let pick = |wanted: &String| {
        let found = stacks.iter().find(|(name, _)| *name == wanted.trim_end_matches('/')).copied();
        found.ok_or_else(|| {
            prose!(
                "{} is not a stack {}.{}",
                wanted,
                which,
                suggestion(wanted, stacks.iter().map(|(name, _)| *name))
            )
        })
    };
    names.iter().map(pick).collect()
}
