//! After a history: things come to rest, nothing is silently missing, and the way forward that the
//! comments name does lead to every stack being applied.

use super::checks::promise;
use super::world::{AUTHOR, Changes, ON_CALL, STACKS, index, path, resources};
use super::{Checked, Simulation};
use crate::model::forge::PullState;
use crate::model::ids::PullNumber;
use crate::model::message::{Check, State};

const MOST_STEPS: usize = 2000;
const MOST_ROUNDS: usize = 20;

impl Simulation<'_> {
    pub async fn drain(&mut self) -> Checked {
        for _ in 0..MOST_STEPS {
            if !self.step().await? {
                return Ok(());
            }
        }
        promise(4, false, || "the service never comes to rest".to_owned())
    }

    /// The timer looks, and again while a commit waits to be claimed.
    pub async fn settle(&mut self) -> Checked {
        self.world.reveal_merges();
        for _ in 0..4 {
            self.tick().await;
            self.drain().await?;
            let tip = super::world::sha(self.world.main.len() - 1);
            if index(&tip) == Some(0) || self.world.status(&tip, Check::Apply).is_some() {
                break;
            }
        }
        Ok(())
    }

    pub async fn end(&mut self) -> Checked {
        self.settle().await?;
        // Whatever is still on its way comes too late to matter.
        let rested = self.world.outcome();
        self.deliver_all().await;
        self.drain().await?;
        promise(5, rested == self.world.outcome(), || {
            format!("late webhooks changed\n{rested}\nto\n{}", self.world.outcome())
        })?;
        self.nothing_is_silent()?;
        for proposal in self.world.pulls.values_mut().filter(|proposal| proposal.is_open()) {
            proposal.pull.state = PullState::Closed;
        }
        for _ in 0..MOST_ROUNDS {
            if self.unapplied().is_empty() {
                return self.nothing_is_silent();
            }
            self.follow_the_comments().await?;
            self.settle().await?;
        }
        promise(4, false, || {
            format!("the way forward leads nowhere for {:?}: {:#?}", self.unapplied(), self.world.notes)
        })
    }

    /// The descriptions of the merges and pushes that are not green.
    fn unapplied(&self) -> Vec<&String> {
        let statuses = self
            .world
            .statuses
            .iter()
            .filter(|((_, is_apply), (state, _))| *is_apply && *state != State::Success);
        statuses.map(|(_, (_, description))| description).collect()
    }

    fn nothing_is_silent(&self) -> Checked {
        let world = &self.world;
        let pending = world.statuses.iter().find(|(_, (state, words))| {
            *state == State::Pending
                && !words.contains("deferred")
                && !words.contains("waiting for /plangate apply")
        });
        promise(4, pending.is_none(), || format!("it stays pending: {pending:?}"))?;
        let behind =
            STACKS.into_iter().find(|stack| world.states[stack].resources != resources(world.tip(), stack));
        promise(4, behind.is_none() || !self.unapplied().is_empty(), || {
            format!("{behind:?} is silently behind")
        })?;
        for (number, proposal) in &world.pulls {
            let has_verdict = !proposal.is_open() || world.status(&proposal.pull.head, Check::Plan).is_some();
            promise(4, has_verdict, || format!("#{number} has no status"))?;
            let commit = proposal.merge.as_ref().and_then(|merge| merge.commit.as_ref());
            let has_failed =
                commit.and_then(|commit| world.status(commit, Check::Apply)) == Some(State::Failure);
            let is_told =
                world.notes.keys().any(|(pull, topic)| pull == number && topic.starts_with("alert"));
            promise(4, !has_failed || is_told, || format!("nobody was told that #{number} is not applied"))?;
        }
        Ok(())
    }

    async fn follow_the_comments(&mut self) -> Checked {
        let mut commands: Vec<_> =
            ["unlock", "approve", "apply", "plan"].iter().flat_map(|verb| self.world.offered(verb)).collect();
        let mut seen = std::collections::BTreeSet::new();
        commands.retain(|(_, command)| seen.insert(command.clone()));
        if !commands.is_empty() {
            commands.into_iter().for_each(|(pull, command)| self.world.say(pull, ON_CALL, command));
            return Ok(());
        }
        let reports = || {
            self.world
                .notes
                .iter()
                .filter(|((_, topic), _)| topic == "merge" || topic.starts_with("recovery"))
        };
        let is_denied = |stack: &&str| {
            let is_dropped = self.world.states[stack].resources.contains_key("vault")
                && !resources(self.world.tip(), stack).contains_key("vault");
            let mut sections = reports().flat_map(|(_, text)| text.split("\n#### "));
            sections.any(|section| {
                section.lines().next().unwrap().contains(&format!("for `{stack}`"))
                    && (section.contains("It is denied by the rules")
                        || is_dropped && section.contains("Put the code or the infrastructure right"))
            })
        };
        if let Some(stack) = STACKS.into_iter().find(is_denied) {
            // A pull request takes the change back.
            let vault = self.world.states[stack].resources["vault"].clone();
            let remark = format!("# {}\n", self.world.fresh());
            self.propose_and_merge(
                [(path(stack, "vault"), Some(vault)), (path(stack, "job"), Some(remark))].into(),
            )
            .await?;
            return Ok(());
        }
        let merged =
            self.world.pulls.iter().find(|(_, proposal)| proposal.merge.is_some()).map(|(number, _)| *number);
        let pull = match merged {
            Some(pull) => pull,
            None => self.propose_and_merge([("way.md".to_owned(), Some(String::new()))].into()).await?,
        };
        STACKS.into_iter().for_each(|stack| self.world.say(pull, AUTHOR, format!("/plangate plan {stack}")));
        Ok(())
    }

    async fn propose_and_merge(&mut self, changes: Changes) -> Result<PullNumber, super::Breach> {
        let number = self.world.open(AUTHOR, false, changes);
        self.settle().await?;
        if let Some((_, approve)) =
            self.world.offered("approve").into_iter().find(|(pull, _)| *pull == number)
        {
            self.world.say(number, ON_CALL, approve);
        }
        let tree = self.world.pulls[&number].merged_into(self.world.tip()).unwrap();
        self.world.merge(number, vec![tree]);
        self.world.reveal_merges();
        Ok(number)
    }
}
