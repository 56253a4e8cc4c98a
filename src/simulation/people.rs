//! What people do, whatever the statuses say.

use super::Simulation;
use super::world::{
    AUTHOR, BOT, Changes, Commit, MAX_AGE, READER, RESOURCES, REVIEWER, SETTINGS, STACKS, changed, loosened,
    path,
};
use crate::model::forge::PullState;
use crate::model::ids::PullNumber;

impl Simulation<'_> {
    pub fn act(&mut self) {
        self.world.pass(1);
        let open = self
            .world
            .pulls
            .values()
            .filter(|proposal| proposal.is_open())
            .map(|proposal| proposal.pull.number);
        let open = self.people.choice(open.collect::<Vec<_>>());
        match (self.people.u8(..120), open) {
            (0..34, Some(number)) => self.merge(number),
            (34..41, Some(number)) => {
                let changes = self.changes();
                self.world.push(number, changes);
            }
            (41..45, Some(number)) => self.force_push(number),
            (45..48, _) => self.close_or_reopen(),
            (48..52, _) => self.push_directly(),
            (52..58, _) => self.disturb_state(),
            (58..65, _) if self.give_command() => {}
            (65..85, _) | (..34, None) if self.copy_command() => {}
            (100..103, Some(number)) => {
                self.world.log(|| format!("#{number} becomes a draft, or ready"));
                self.world.pulls.entry(number).and_modify(|proposal| proposal.pull.is_draft ^= true);
                self.world.webhooks.push(Some(number));
            }
            (103..106, _) if self.is_stormy => self.world.pass(MAX_AGE.as_secs().cast_unsigned()),
            (106.., _) if self.shape_plan(open) => {}
            _ => {
                let (changes, kind) = (self.changes(), self.people.u8(..8));
                self.world.open(if kind == 0 { BOT } else { AUTHOR }, kind == 1, changes);
            }
        }
    }

    fn changes(&mut self) -> Changes {
        let mut changes = Changes::new();
        for _ in 0..self.people.usize(1..3) {
            let file = path(STACKS[self.people.usize(..3)], RESOURCES[self.people.usize(..4)]);
            let version = format!("# {}\n", self.world.fresh());
            match self.people.u8(..20) {
                0 => changes.insert("notes.md".to_owned(), Some(version)),
                1..6 => changes.insert(file, None),
                _ => changes.insert(file, Some(version)),
            };
        }
        if self.people.u8(..12) == 0 {
            changes.insert(SETTINGS.to_owned(), Some(loosened(self.world.tip())));
        }
        changes
    }

    fn force_push(&mut self, number: PullNumber) {
        let tip = self.world.tip().clone();
        // A rebase, or another change altogether.
        let other = self.people.bool().then(|| self.changes());
        self.world.pulls.entry(number).and_modify(|proposal| {
            proposal.fork = tip;
            proposal.changes.retain(|_, _| other.is_none());
        });
        self.world.push(number, other.unwrap_or_default());
    }

    fn merge(&mut self, number: PullNumber) {
        let (proposal, tip) = (&self.world.pulls[&number], self.world.tip().clone());
        let Ok(tree) = proposal.merged_into(&tip) else { return self.force_push(number) };
        let first = changed(&tip, &proposal.changes.clone().into_iter().take(1).collect());
        self.witness.merging(&self.world, number, &tree);
        let trees = match self.people.u8(..20) {
            // A rebase can give another tree than a merge.
            0 if self.is_stormy => vec![first, changed(&tree, &self.changes())],
            1..7 => vec![first, tree],
            // A merge commit or a squash.
            _ => vec![tree],
        };
        self.world.merge(number, trees);
    }

    fn close_or_reopen(&mut self) {
        let unmerged = self.world.pulls.values_mut().filter(|proposal| proposal.merge.is_none());
        if let Some(proposal) = self.people.choice(unmerged.collect::<Vec<_>>()) {
            proposal.pull.state = if proposal.is_open() { PullState::Closed } else { PullState::Open };
            let number = proposal.pull.number;
            self.world.webhooks.push(Some(number));
            self.world.log(|| format!("#{number} is closed or reopened"));
        }
    }

    /// A new commit, or a force push back to an earlier tree.
    fn push_directly(&mut self) {
        let (changes, earlier) = (self.changes(), self.people.usize(..self.world.main.len()));
        let tree = match self.people.bool() {
            true => changed(self.world.tip(), &changes),
            false => self.world.main[earlier].tree.with(SETTINGS, &self.world.tip().0[SETTINGS]),
        };
        self.world.log(|| {
            format!(
                "direct push of main{}: {:?}",
                self.world.main.len(),
                self.world.tip().edits(&tree).keys()
            )
        });
        self.world.main.push(Commit { tree, pull: None });
        self.world.webhooks.push(None);
    }

    /// From a laptop. The lock keeps it from a state that is being applied.
    fn disturb_state(&mut self) {
        let (stack, how) = (STACKS[self.people.usize(..3)], self.people.u8(..5));
        let lock = format!("lock{}", self.world.fresh());
        if !self.is_being_applied(stack) {
            self.world.log(|| format!("the state of {stack} is disturbed ({how})"));
            self.witness.disturbed(stack);
            self.world.states.entry(stack).and_modify(|live| match how {
                0 | 1 => live.serial += 1,
                2 | 3 => live.edits += 1,
                _ => live.lock = Some(lock),
            });
        }
    }

    fn anyone(&mut self) -> &'static str {
        [AUTHOR, READER, REVIEWER, REVIEWER][self.people.usize(..4)]
    }

    fn copy_command(&mut self) -> bool {
        let offered: Vec<_> =
            ["approve", "apply", "unlock"].iter().flat_map(|verb| self.world.offered(verb)).collect();
        let by = self.anyone();
        let Some((pull, mut command)) = self.people.choice(offered) else { return false };
        if command.contains("approve") && self.people.u8(..3) == 0 {
            command += " --emergency it is down";
        }
        self.world.say(pull, by, command);
        true
    }

    /// Adds a stack, gives it options or defers it, on an open pull request or on any.
    fn shape_plan(&mut self, open: Option<PullNumber>) -> bool {
        let (stack, by) = (STACKS[self.people.usize(..3)], self.anyone());
        let resource = RESOURCES[self.people.usize(..4)];
        let command = match self.people.u8(..4) {
            0 => format!("/plangate plan {stack} --replace x.{resource}"),
            1 => format!("/plangate plan {stack} --target x.{resource}"),
            2 => format!("/plangate plan {stack}"),
            _ => format!("/plangate defer {stack}"),
        };
        let any = self.people.choice(self.world.pulls.keys().copied().collect::<Vec<_>>());
        let pull = open.filter(|_| self.people.u8(..4) > 0).or(any);
        pull.map(|pull| self.world.say(pull, by, command)).is_some()
    }

    fn give_command(&mut self) -> bool {
        let (stack, by) = (STACKS[self.people.usize(..3)], self.anyone());
        let earlier = self.people.choice(&self.world.said).map(|said| said.text.clone());
        let command = match self.people.u8(..5) {
            0 => format!("/plangate cancel {stack}"),
            1 => format!("/plangate plan {stack}"),
            2 => format!("/plangate unlock {stack}"),
            3 => "/plangate plan".to_owned(),
            _ => earlier.unwrap_or_else(|| "/plangate help".to_owned()),
        };
        let pull = self.people.choice(self.world.pulls.keys().copied().collect::<Vec<_>>());
        pull.map(|pull| self.world.say(pull, by, command)).is_some()
    }
}
