//! A look in three steps, between any of which anything can happen: observe and decide, save, publish.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::checks::Breach;
use super::world::{AUTHOR, READER, index, sha};
use super::{Checked, Plant, Simulation};
use crate::discover::Catalog;
use crate::discover::impact::Impact;
use crate::discover::tests::Files;
use crate::ledger::Ledger;
use crate::model::approval::Actor;
use crate::model::binding::Frozen;
use crate::model::forge::{Comment, Pull, PullState};
use crate::model::hash::HashKey;
use crate::model::ids::{CommentId, Login, PullNumber};
use crate::model::message::{Check, Message};
use crate::model::stack::EngineKind;
use crate::reconcile::history::{self, Commit};
use crate::reconcile::{self, News, Observed, Request, Server, Settled, Trial, command};
use crate::store::{Decision, Due, Hints};

pub const ROUND: Duration = Duration::from_secs(60);

pub struct Decided {
    before: Option<Ledger>,
    after: Ledger,
    news: News,
    answered: Vec<CommentId>,
    hints: Hints,
}

impl Simulation<'_> {
    pub async fn step_look(&mut self) -> Result<bool, Breach> {
        if let Some(Decided { before, after, news, answered, hints }) = self.decided.take() {
            self.witness.answered = answered.last().map_or(self.witness.answered, |id| id.0 as usize + 1);
            // A run that is cancelled while it is queued ends in the store.
            self.awake |= !answered.is_empty();
            let decision = Decision {
                before: before.as_ref(),
                after: &after,
                messages: &news.messages,
                happenings: &news.happenings,
                sinks: &[],
                board: None,
                answered,
                hints: Some(&hints),
            };
            self.store.save(&self.repo, decision).await.unwrap();
            self.witness.may_claim = true;
            self.due = self.store.due_messages(&self.repo).await.unwrap().into();
        } else if let Some(due) = self.due.pop_front() {
            self.publish(due).await?;
        } else if std::mem::take(&mut self.awake) {
            self.decided = Some(self.decide().await);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    async fn decide(&mut self) -> Decided {
        let hints = self.store.hints(&self.repo).await.unwrap();
        let stored = self.store.ledger(&self.repo).await.unwrap();
        let is_known = stored.is_some();
        let mut after = stored.unwrap_or_else(|| Ledger::first_sight(sha(0), self.world.now));
        let seen = self.observe(&after, &hints);
        self.store.recall_pulls(&self.repo, &mut after, seen.pulls.keys().copied().collect()).await.unwrap();
        let before = is_known.then(|| after.clone());
        let news = reconcile::reconcile(&mut after, &seen);
        self.world.log(|| format!("a look settles up to {}", after.repo.cursor));
        self.witness.looked(&self.world, &seen);
        Decided {
            before,
            after,
            news,
            answered: seen.requests.iter().map(|request| request.comment).collect(),
            hints,
        }
    }

    fn catalog(&mut self, tree: &Files) -> Arc<Catalog> {
        if !self.catalogs.contains_key(tree) {
            self.catalogs.insert(tree.clone(), Arc::new(tree.catalog_with(self.facts)));
        }
        Arc::clone(&self.catalogs[tree])
    }

    fn impact(&mut self, before: &Files, after: &Files, added: &BTreeSet<String>) -> Impact {
        let later = self.catalog(after);
        let mut impact = Impact::with_added(&self.catalog(before), &later, &before.edits(after), added);
        for affected in
            impact.affected.iter_mut().filter(|_| self.plant == Some(Plant::JudgesByThePullRequestsOwnRules))
        {
            affected.rules = later.by_name(&affected.stack.name).unwrap().rules.clone();
        }
        for affected in impact.affected.iter_mut().filter(|_| self.plant == Some(Plant::ForgetsManual)) {
            affected.rules.manual = false;
        }
        impact
    }

    fn observe(&mut self, ledger: &Ledger, hints: &Hints) -> Observed {
        let (world, cursor) = (&self.world, index(&ledger.repo.cursor).unwrap());
        let (now, tip, requests) = (world.now, world.tip().clone(), self.requests());
        let claim =
            |at: usize| world.main[at].pull.filter(|number| world.pulls[number].pull.merge().is_some());
        let commits: Vec<Commit> =
            (cursor + 1..world.main.len()).map(|at| Commit { sha: sha(at), claim: claim(at) }).collect();
        let mut wanted: BTreeSet<PullNumber> = ledger.pulls.keys().copied().chain(hints.pulls()).collect();
        wanted.extend(
            requests
                .iter()
                .map(|request| request.pull)
                .chain(commits.iter().filter_map(|commit| commit.claim)),
        );
        let pulls = world.pulls.values().map(|proposal| &proposal.pull);
        let pulls = pulls.filter(|pull| pull.state == PullState::Open || wanted.contains(&pull.number));
        let pulls: BTreeMap<PullNumber, Pull> = pulls.map(|pull| (pull.number, pull.clone())).collect();

        let nothing = BTreeSet::new();
        let added = |pull: Option<PullNumber>| {
            pull.and_then(|pull| ledger.pulls.get(&pull)).map_or(&nothing, |record| &record.added)
        };
        let mut trials = BTreeMap::new();
        for pull in pulls.values().filter(|pull| pull.state == PullState::Open) {
            let is_urgent = !commits.is_empty()
                || hints.pulls().contains(&pull.number)
                || requests.iter().any(|request| request.pull == pull.number);
            if !is_urgent && self.chance.u8(..8) == 0 {
                self.awake = true;
                continue;
            }
            let trial = match self.world.pulls[&pull.number].merged_into(&tip) {
                Ok(tree) if tree == tip => {
                    Trial::NothingLeft(Box::new(self.impact(&tip, &tree, added(Some(pull.number)))))
                }
                Ok(tree) => Trial::Merged(Box::new(self.impact(&tip, &tree, added(Some(pull.number))))),
                Err(files) => Trial::Conflict(files),
            };
            trials.insert(pull.number, Arc::new(trial));
        }
        let absorbed = trials.values().filter(|trial| matches!(***trial, Trial::NothingLeft(_))).count();
        let cut =
            history::cut(&commits, ledger.repo.unclaimed.as_ref(), now, history::patience(ROUND, absorbed));
        let (mut settled, mut before) = (Vec::new(), cursor);
        for (commit, pull) in cut.pieces {
            let at = index(&commit).unwrap();
            let from =
                if pull.is_none() && self.plant == Some(Plant::OverlooksDirectPushes) { at } else { before };
            let impact = self.impact(
                &self.world.main[from].tree.clone(),
                &self.world.main[at].tree.clone(),
                added(pull),
            );
            let pushers = pull.is_none().then(|| Login::new(AUTHOR)).into_iter().collect();
            settled.push(Settled {
                before: sha(std::mem::replace(&mut before, at)),
                commit,
                pull,
                pushers,
                impact,
            });
        }
        let last_settled = self.world.main[before].tree.clone();
        Observed {
            now,
            server: self.server(),
            repo: self.repo.clone(),
            branch: "main".to_owned(),
            tip: sha(self.world.main.len() - 1),
            pulls,
            trials,
            queue: Vec::new(),
            vouched: BTreeSet::new(),
            settled,
            catalog: self.catalog(&last_settled),
            moving: cut
                .unclaimed
                .iter()
                .flat_map(|_| Vec::from_iter(self.impact(&last_settled, &tip, &nothing).keys().cloned()))
                .collect(),
            unclaimed: cut.unclaimed,
            requests,
            reviews: BTreeMap::new(),
            policies: BTreeMap::new(),
            comments_read: now,
            writers: None,
            freezes: self.freeze.iter().cloned().collect(),
            issues: BTreeMap::new(),
            pushes: BTreeMap::new(),
        }
    }

    fn server(&self) -> Server {
        let is_bound_to_all = self.plant == Some(Plant::BindsPlansToTheWholeBranch);
        Server {
            engine: EngineKind::Tofu,
            engines: vec![(EngineKind::Tofu, "1.11.5".to_owned())],
            preview: false,
            plan_only: false,
            work_dir: if is_bound_to_all { self.world.main.len().to_string() } else { String::new() },
            variables: Frozen::new(&HashKey([0; 32]), []),
            self_approval: false,
            round: ROUND,
            drift_every: None,
        }
    }

    fn requests(&self) -> Vec<Request> {
        let unanswered = (0..).zip(&self.world.said).skip(self.witness.answered);
        unanswered
            .map(|(id, said)| {
                let writer = said.by != READER || self.plant == Some(Plant::TakesReadersForWriters);
                let by = Actor {
                    login: Login::new(said.by),
                    writer,
                    teams: Vec::new(),
                    is_on_emergency_list: said.by == AUTHOR,
                };
                Request {
                    comment: CommentId(id),
                    pull: said.pull,
                    by,
                    at: said.at,
                    command: command::parse(&said.text).unwrap(),
                }
            })
            .collect()
    }

    /// The forge can refuse a message, or take it and lose its answer.
    async fn publish(&mut self, due: Due) -> Checked {
        let fault = if self.is_stormy { self.chance.u8(..60) } else { u8::MAX };
        let mut comment = None;
        match &due.message {
            _ if fault == 0 => {}
            Message::Issue(_) => {}
            Message::Comment(note) => {
                self.world.log(|| format!("#{} {}:\n{}", note.pull, note.topic, note.text));
                if self.plant != Some(Plant::CountsACommentAsShownUnsent) {
                    self.witness.shown(&self.world, note)?;
                    self.world.notes.insert((note.pull, note.topic.clone()), note.text.clone());
                }
                let (author, now) = (Login::default(), self.world.now);
                comment = Some(Comment {
                    id: CommentId(1),
                    pull: None,
                    issue: None,
                    author,
                    body: String::new(),
                    created: now,
                    updated: now,
                });
            }
            Message::Status(status) => {
                self.world.log(|| format!("{status:?}"));
                self.witness.status(&self.world, status)?;
                let slot = (status.commit.clone(), status.check == Check::Apply);
                self.world.statuses.insert(slot, (status.state, status.description.clone()));
            }
        }
        if fault < 2 {
            self.witness.count("forge faults");
            self.due.clear();
            self.awake = true;
        } else {
            self.store.mark_sent(&self.repo, &due, comment.as_ref()).await.unwrap();
        }
        Ok(())
    }
}
