//! Turns each merge or direct push into one item per stack: cleared to be applied, or behind.

use std::collections::BTreeMap;

use super::review::Plans;
use super::{Reconciler, Settled, history};
use crate::discover::impact::{Affected, Impact};
use crate::gate::Verdict;
use crate::model::forge::{Merge, Pull};
use crate::model::ids::{PullNumber, RunId, StateKey};
use crate::model::ledger::{Item, Landing, MergedPull, Phase, Progress, PullRecord, Setback, Shown};
use crate::model::message::{Message, Note};
use crate::model::prose::{Prose, prose};
use crate::model::rules::{Level, Rules};
use crate::model::stack::Stack;
use crate::render;

pub fn behind(reason: Prose) -> Progress {
    Progress::Behind(Setback { reason, details: Vec::new() })
}

pub fn stale(reasons: &[Prose]) -> Progress {
    behind(prose!("The saved plan is stale: {}.", Prose::list(reasons)))
}

fn item(stack: &Stack, rules: &Rules, progress: Progress) -> Item {
    Item {
        stack: stack.clone(),
        rules: rules.clone(),
        moved: None,
        code: Default::default(),
        destroys: 0,
        stopped: false,
        progress,
    }
}

fn affected_item(affected: &Affected, progress: Progress) -> Item {
    Item {
        moved: affected.moved.as_ref().map(|moved| moved.how.clone()),
        code: affected.code.clone(),
        ..item(&affected.stack, &affected.rules, progress)
    }
}

impl Reconciler<'_> {
    pub(super) fn land(&mut self) {
        let seen = self.seen;
        seen.settled.iter().for_each(|settled| self.land_one(settled));
        let repo = &mut self.ledger.repo;
        repo.cursor = seen.settled.last().map_or(&repo.cursor, |last| &last.commit).clone();
        repo.unclaimed.clone_from(&seen.unclaimed);
        repo.settings.clone_from(&seen.catalog.settings_text);
        repo.comments_read = seen.comments_read;
        if self.ledger.repo.cursor == seen.tip {
            self.place_late_merges();
        }
    }

    fn land_one(&mut self, settled: &Settled) {
        let impact = &settled.impact;
        let pull = settled.pull.and_then(|number| self.seen.pulls.get(&number));
        // A force push can bring a merge's commits back a second time.
        let pull = pull.filter(|pull| {
            self.ledger.pulls.get(&pull.number).is_none_or(|record| record.phase != Phase::Landed)
        });
        let merged = pull.and_then(|pull| Some((pull, pull.merge()?)));
        let mut items = match merged {
            Some((pull, merge)) => self.judge_merge(pull, merge, impact),
            None => {
                let reason = prose!("It was changed by a direct push, so no plan was shown.");
                impact
                    .affected
                    .iter()
                    .map(|affected| affected_item(affected, behind(reason.clone())))
                    .collect()
            }
        };
        let removed = prose!("The stack was removed, and its resources were left as they are.");
        items.extend(impact.removed.iter().map(|stack| item(stack, &impact.rules, behind(removed.clone()))));
        // Upstream stacks have fewer upstream stacks, so this is an order in which they can go.
        items.sort_by_key(|item| item.stack.upstream.len());
        impact.affected.iter().for_each(|affected| self.follow_move(affected));

        let pull = merged.map(|(pull, merge)| self.close_record(pull, merge));
        let alert_due = items.iter().any(|item| item.progress.is_behind());
        let landing = Landing {
            commit: settled.commit.clone(),
            pull,
            pushers: settled.pushers.clone(),
            items,
            watchers: Vec::new(),
            alerts: 0,
            alert_due,
        };
        self.ledger.repo.last_landing.0 += 1;
        self.ledger.landings.insert(self.ledger.repo.last_landing, landing);
    }

    fn close_record(&mut self, pull: &Pull, merge: &Merge) -> MergedPull {
        self.ledger.pulls.insert(pull.number, PullRecord { phase: Phase::Landed, ..Default::default() });
        MergedPull { number: pull.number, author: pull.author.clone(), merge: merge.clone() }
    }

    /// What was behind on a stack's old state is now behind on its new one.
    fn follow_move(&mut self, affected: &Affected) {
        let Some(moved) =
            affected.moved.as_ref().filter(|moved| self.seen.catalog.by_key(&moved.from).is_none())
        else {
            return;
        };
        let items = self.ledger.landings.values_mut().flat_map(|landing| &mut landing.items);
        for item in items.filter(|item| item.stack.key == moved.from && item.progress.is_behind()) {
            item.stack = affected.stack.clone();
        }
    }

    /// Compares the plans that were shown with the merged commit, and judges the gate again.
    fn judge_merge(&self, pull: &Pull, merge: &Merge, impact: &Impact) -> Vec<Item> {
        let record = self.ledger.pulls.get(&pull.number);
        let shown = record
            .and_then(|record| record.shown.as_ref())
            .filter(|shown| shown.at.is_some_and(|at| at <= merge.at));
        let mut plans = Plans::new();
        let mut found: BTreeMap<&StateKey, (RunId, Vec<Prose>)> = BTreeMap::new();
        for affected in &impact.affected {
            let Some(id) = shown.and_then(|shown| self.shown_run(shown, &affected.stack)) else { continue };
            let run = &self.ledger.runs[&id];
            if let Some(planned) = run.planned() {
                plans.push((affected, id, planned));
                found.insert(
                    &affected.stack.key,
                    (id, run.task.binding.moved(&self.binding(&affected.stack, Some(pull.number)))),
                );
            }
        }
        let fresh =
            |affected: &Affected| found.get(&affected.stack.key).is_some_and(|(_, moved)| moved.is_empty());
        // After a push that was never planned, what looks stale may be code that no gate has seen.
        let all_planned = plans.len() == impact.affected.len()
            && (shown.is_some_and(|shown| shown.head == pull.head) || impact.affected.iter().all(fresh));

        let cleared = match shown.and_then(|shown| shown.id.clone()).filter(|_| all_planned) {
            _ if impact.mistake.is_some() => {
                Err(never_passed(prose!("the merged settings do not load"), impact.mistake.clone()))
            }
            _ if !impact.removed.is_empty() => {
                Err(never_passed(prose!("the pull request removes a stack"), None))
            }
            None => Err(never_passed(prose!("not every plan was finished and shown before the merge"), None)),
            Some(id) => {
                let (judgement, stopped) = self.judge(pull.number, impact, &plans, fresh);
                let approvals = record
                    .iter()
                    .flat_map(|record| &record.approvals)
                    .filter(|approval| approval.at <= merge.at);
                let ruling =
                    judgement.rule(id, approvals, self.barred([pull.author.clone()].into(), stopped));
                let blocking =
                    ruling.judgement.findings.iter().filter(|finding| finding.level >= Level::Approve);
                let details = blocking.take(10).map(|finding| finding.message.clone());
                match ruling.verdict() {
                    Verdict::Pass => Ok(ruling.id),
                    Verdict::NeedsApproval => Err(never_passed(
                        prose!("the plan needed an approval that it did not have at the merge"),
                        details,
                    )),
                    Verdict::Denied => Err(never_passed(prose!("the plan is denied"), details)),
                }
            }
        };

        let judged = |affected: &Affected| {
            let progress = match (&affected.stack.refusal, found.get(&affected.stack.key), &cleared) {
                (Some(refusal), ..) => behind(refusal.clone()),
                (None, Some((_, moved)), _) if !moved.is_empty() => stale(moved),
                (None, _, Err(setback)) => Progress::Behind(setback.clone()),
                (None, Some((plan, _)), Ok(id)) => Progress::Waiting { plan: *plan, id: id.clone() },
                (None, None, Ok(_)) => behind(prose!("It has no saved plan.")),
            };
            let planned = found.get(&affected.stack.key).and_then(|(id, _)| self.ledger.runs[id].planned());
            let destroys = planned.map_or(0, |planned| planned.summary.losses());
            Item { destroys, stopped: cleared.is_err(), ..affected_item(affected, progress) }
        };
        impact.affected.iter().map(judged).collect()
    }

    /// The plan that was shown for `stack`, also if it was made for another state, so that the
    /// refusal can name what moved.
    fn shown_run(&self, shown: &Shown, stack: &Stack) -> Option<RunId> {
        let find = |alike: &dyn Fn(&Stack) -> bool| {
            shown.plans.values().find(|id| self.run(Some(id)).is_some_and(|run| alike(&run.task.stack)))
        };
        let exact = shown.plans.get(&stack.key).filter(|id| self.ledger.runs.contains_key(id));
        exact
            .or_else(|| find(&|old| old.name == stack.name))
            .or_else(|| find(&|old| old.dir == stack.dir))
            .copied()
    }

    /// Deals with pull requests that read as merged although the history is settled without them.
    fn place_late_merges(&mut self) {
        let seen = self.seen;
        for (pull, merge) in seen.pulls.values().filter_map(|pull| Some((pull, pull.merge()?))) {
            let Some(Phase::Merged { since }) =
                self.ledger.pulls.get(&pull.number).map(|record| &record.phase)
            else {
                continue;
            };
            let overdue = seen.now >= *since + history::patience(seen.server.round, 1);
            let at_its_commit = self
                .ledger
                .landings
                .iter()
                .find(|(_, landing)| Some(&landing.commit) == merge.commit.as_ref());
            match at_its_commit.map(|(id, _)| *id) {
                Some(id) => {
                    let merged = self.close_record(pull, merge);
                    self.ledger.landings.entry(id).and_modify(|landing| adopt(landing, merged));
                }
                None if overdue => self.report_unplaced(pull.number, merge),
                None => {}
            }
        }
    }

    fn report_unplaced(&mut self, number: PullNumber, merge: &Merge) {
        let old = self.ledger.pulls.insert(number, PullRecord { phase: Phase::Landed, ..Default::default() });
        if old.is_some_and(|record| record.commented) {
            let pushed = self
                .ledger
                .landings
                .values()
                .filter(|landing| landing.pull.is_none())
                .flat_map(|landing| &landing.items);
            let behind: Vec<&str> = pushed
                .filter(|item| item.progress.is_behind())
                .map(|item| item.stack.name.as_str())
                .collect();
            self.messages.push(Message::Comment(Note::new(
                number,
                "alert:unplaced",
                render::unplaced(merge.by.as_ref(), &behind),
            )));
        }
    }
}

/// Shows a landing on a pull request that claimed its commit too late, or together with another.
fn adopt(landing: &mut Landing, pull: MergedPull) {
    if landing.pull.is_some() {
        return landing.watchers.push(pull.number);
    }
    for item in landing.items.iter_mut().filter(|item| item.progress.is_behind()) {
        item.progress = behind(prose!(
            "The forge named this merge's commit only after it had been taken for a direct push."
        ));
    }
    landing.watchers.retain(|watcher| *watcher != pull.number);
    (landing.pull, landing.alert_due) = (Some(pull), true);
}

fn never_passed(why: Prose, details: impl IntoIterator<Item = Prose>) -> Setback {
    Setback { reason: prose!("The gate did not pass: {}.", why), details: details.into_iter().collect() }
}
