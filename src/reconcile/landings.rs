//! Turns each merge or direct push into one item per stack: cleared to be applied, or behind.

use super::{Reconciler, Settled, history};
use crate::discover::impact::Affected;
use crate::ledger::{Item, Landing, MergedPull, Phase, Progress, PullRecord, Setback};
use crate::model::forge::{Merge, Pull};
use crate::model::ids::PullNumber;
use crate::model::message::{Message, Note};
use crate::model::prose::{Prose, prose};
use crate::model::rules::Rules;
use crate::model::stack::Stack;
use crate::render;

pub fn behind(reason: Prose) -> Progress {
    Progress::Behind(Setback { reason, details: Vec::new(), is_refusal: false })
}

pub fn stale(reasons: &[Prose]) -> Progress {
    let reason = prose!("The saved plan is stale: {}.", Prose::list(reasons));
    Progress::Behind(Setback { reason, details: Vec::new(), is_refusal: true })
}

pub fn item(stack: &Stack, rules: &Rules, progress: Progress) -> Item {
    Item {
        stack: stack.clone(),
        rules: rules.clone(),
        moved: None,
        code: Default::default(),
        destroys: 0,
        held_at: None,
        announced: false,
        stopped: false,
        manual: rules.manual,
        released_by: None,
        plan: None,
        is_doubted: false,
        options: Default::default(),
        progress,
    }
}

pub fn affected_item(affected: &Affected, progress: Progress) -> Item {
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
        let (mut items, judged) = match merged {
            Some((pull, merge)) => self.judge_merge(pull, merge, impact),
            None => {
                let reason = prose!("It was changed by a direct push, so no plan was shown.");
                (
                    impact
                        .affected
                        .iter()
                        .map(|affected| affected_item(affected, behind(reason.clone())))
                        .collect(),
                    None,
                )
            }
        };
        merged.iter().for_each(|(_, merge)| self.hold_back_if_restored(merge, &mut items));
        // An order in which they can go: upstream stacks first, and destroys last and the other way round.
        items.sort_by_key(|Item { stack, .. }| {
            (stack.removed, if stack.removed { usize::MAX - stack.depth } else { stack.depth })
        });
        for item in items.iter_mut().filter(|item| item.stack.removed) {
            item.held_at = Some(settled.before.clone());
        }
        impact.affected.iter().for_each(|affected| self.follow_move(affected));

        let record = merged
            .and_then(|(pull, _)| self.ledger.pulls.get(&pull.number))
            .filter(|_| items.iter().any(|item| !item.stopped));
        let emergencies = record
            .into_iter()
            .flat_map(|record| &record.approvals)
            .filter(|each| each.emergency.is_some())
            .cloned()
            .collect();
        let pushers = merged.map_or_else(|| settled.pushers.clone(), |(pull, _)| self.askers(pull));
        let pull = merged.map(|(pull, merge)| self.close_record(pull, merge));
        let alert_due = items.iter().any(|item| item.progress.is_setback());
        for item in items.iter().filter(|item| item.progress.is_applied()) {
            self.resolve(&item.stack.key, self.ledger.repo.last_landing, &item.progress);
        }
        let landing = Landing::new(settled.commit.clone(), items);
        let plan_id = judged.as_ref().map(|judged| judged.plan_id.clone());
        let approved_by = judged.iter().flat_map(|judged| judged.approved_by.clone()).collect();
        let landing = Landing { pull, pushers, alert_due, emergencies, plan_id, approved_by, ..landing };
        self.audit_landing(&landing, judged);
        self.ledger.add_landing(landing);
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
            let at_its_commit = self.ledger.landings.iter().find(|(_, landing)| {
                landing.asked.is_none() && Some(&landing.commit) == merge.commit.as_ref()
            });
            match at_its_commit.map(|(id, _)| *id) {
                Some(id) => {
                    let merged = self.close_record(pull, merge);
                    let landing = &self.ledger.landings[&id];
                    if landing.pull.is_none() && landing.watchers.contains(&pull.number) {
                        self.messages.push(Message::Comment(Note::new(
                            pull.number,
                            format!("recovery:{id}"),
                            render::adopted(),
                        )));
                    }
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
