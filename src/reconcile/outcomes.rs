//! The audit log's entries about what became of each merged change. Notifications are made from these.

use std::collections::{BTreeMap, BTreeSet};

use super::Reconciler;
use super::audit::about;
use super::turns::Place;
use crate::ledger::{Progress, Setback};
use crate::model::audit::{Concerned, Entry, Event};
use crate::model::ids::{PullNumber, RunId, StateKey};
use crate::model::prose::{Prose, prose};
use crate::model::run::Outcome;
use crate::render;

const MOST_DETAILS: usize = 10;

fn told(Setback { reason, details, .. }: &Setback) -> Prose {
    details.iter().take(MOST_DETAILS).fold(reason.clone(), |told, detail| prose!("{} {}", told, detail))
}

impl Reconciler<'_> {
    pub(super) fn progress(&self) -> BTreeMap<Place, Progress> {
        let landings = self.ledger.landings.iter();
        landings
            .flat_map(|(id, landing)| {
                (0..).zip(&landing.items).map(|(index, item)| ((*id, index), item.progress.clone()))
            })
            .collect()
    }

    /// `cause` says whose plan it was.
    pub(super) fn audit_apply(&mut self, apply: RunId, progress: &Progress, cause: Entry) {
        let Some(run) = self.run(Some(&apply)) else { return };
        let event = match &run.outcome {
            Some(Outcome::Applied(_)) => Event::Applied,
            Some(Outcome::Stale(_)) => Event::ApplyRefused,
            _ => Event::ApplyFailed,
        };
        let message = match progress {
            Progress::Behind(setback) => told(setback),
            _ => prose!(
                "Done: {}.",
                render::done(&run.outcome.as_ref().and_then(Outcome::counts).unwrap_or_default())
            ),
        };
        let stacks = vec![Concerned::new(&run.task.stack.name, run.task.saved_plan().map(|saved| saved.run))];
        self.record(Entry { event, message, stacks, run: Some(apply), ..cause }, None);
    }

    /// Records what has moved since `earlier` without an apply to account for it.
    pub(super) fn audit_progress(&mut self, earlier: &BTreeMap<Place, Progress>) {
        let applies = self.happenings.iter().map(|each| &each.entry).filter(|entry| entry.run.is_some());
        // A failure is told once for all the changes that it carried, and a success on each of their pull requests.
        let mut accounted: BTreeSet<(&String, Option<Option<PullNumber>>)> = BTreeSet::new();
        for entry in applies {
            accounted.extend(
                entry
                    .stacks
                    .iter()
                    .map(|stack| (&stack.name, (entry.event == Event::Applied).then_some(entry.pull))),
            );
        }
        let mut entries = Vec::new();
        for (id, landing) in &self.ledger.landings {
            let mut own: Vec<Entry> = Vec::new();
            for (index, item) in landing.items.iter().enumerate() {
                let (before, name) = (earlier.get(&(*id, index)), &item.stack.name);
                let had_its_apply = before
                    .is_some_and(|before| before.is_behind() || matches!(before, Progress::Applying { .. }));
                let (event, message) = match (before, &item.progress) {
                    (Some(before), now) if before == now => continue,
                    (_, now)
                        if had_its_apply
                            && accounted
                                .contains(&(name, now.is_applied().then(|| landing.audience().next()))) =>
                    {
                        continue;
                    }
                    (_, Progress::Behind(setback)) if setback.is_refusal => {
                        (Event::ApplyRefused, told(setback))
                    }
                    (_, Progress::Behind(setback)) => (Event::LeftBehind, told(setback)),
                    (Some(Progress::Parked { .. } | Progress::Waiting { .. }), Progress::Deferred(why)) => {
                        (Event::ApplyRefused, why.clone())
                    }
                    (Some(before), Progress::Applied { how, .. }) if before.is_owed() => {
                        (Event::CaughtUp, prose!("It is applied, {}.", how))
                    }
                    (Some(before), Progress::Left(why)) if before.is_owed() => {
                        (Event::CaughtUp, prose!("It needs nothing: {}.", why))
                    }
                    _ => continue,
                };
                let stack = Concerned::new(name, item.plan);
                match own.iter_mut().find(|entry| (entry.event, &entry.message) == (event, &message)) {
                    Some(entry) => entry.stacks.push(stack),
                    None => {
                        own.push(about(landing, Entry { stacks: vec![stack], ..Entry::new(event, message) }))
                    }
                }
            }
            entries.extend(own);
        }
        entries.into_iter().for_each(|entry| self.record(entry, None));
        self.date_setbacks();
    }

    fn date_setbacks(&mut self) {
        let owed = self.ledger.behind().filter(|item| item.progress.is_owed());
        let owed: BTreeSet<StateKey> = owed.map(|item| item.stack.key.clone()).collect();
        for key in &owed {
            self.ledger.stacks.entry(key.clone()).or_default().behind_since.get_or_insert(self.seen.now);
        }
        for (_, record) in self.ledger.stacks.iter_mut().filter(|(key, _)| !owed.contains(key)) {
            record.behind_since = None;
        }
    }
}
