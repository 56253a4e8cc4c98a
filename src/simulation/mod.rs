//! Seeded random histories of people, a forge and crashes, played against the real `reconcile`,
//! `discover`, `gate`, `render` and `store`. The forge, Git and the engine are models.
//!
//! The checks go only by what the forge shows and by what happens to the states, never by the ledger.
//! `scripts/simulate` plays many histories, or one of them aloud.

mod checks;
mod ending;
mod freezes;
mod looks;
mod people;
mod runs;
mod world;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use tempfile::TempDir;

use self::checks::{Breach, Witness};
use self::looks::Decided;
use self::runs::Running;
use self::world::World;
use crate::discover::tests::Files;
use crate::discover::{Catalog, FactCache};
use crate::model::forge::Hint;
use crate::model::freeze::Freeze;
use crate::model::ids::RepoName;
use crate::store::{Address, Due, SealKey, Store};

/// Each history has a repository of its own, and this many share a database.
const PER_STORE: usize = 100;
/// One in so many is played twice without other faults: with every webhook, and with few.
const TWINS: u64 = 20;
/// One in so many has an operator who freezes applies.
const FROZEN: u64 = 4;

type Checked = Result<(), Breach>;

/// A fault that is put into the service on purpose, to show that the checks would find it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Plant {
    AppliesAgainAfterACrash,
    CountsACommentAsShownUnsent,
    SkipsTheStateCheck,
    BindsPlansToTheWholeBranch,
    TakesReadersForWriters,
    JudgesByThePullRequestsOwnRules,
    OverlooksDirectPushes,
    HasNoTimer,
    ForgetsManual,
}

struct Simulation<'a> {
    world: World,
    witness: Witness,
    /// For what people do, and for all else: so people do the same whatever becomes of the webhooks.
    people: Rng,
    chance: Rng,
    /// None in a history without freezes.
    operator: Option<Rng>,
    freeze: Option<Freeze>,
    /// Whether runs and the forge fail at times.
    is_stormy: bool,
    plant: Option<Plant>,
    repo: RepoName,
    store: &'a Store,
    facts: &'a mut FactCache,
    catalogs: HashMap<Files, Arc<Catalog>>,
    /// What a crash loses.
    awake: bool,
    decided: Option<Decided>,
    due: VecDeque<Due>,
    running: Vec<Running>,
}

/// How often each thing happened, to show that the histories reach it.
type Tally = BTreeMap<&'static str, u64>;

impl Simulation<'_> {
    async fn storm(&mut self) -> Checked {
        self.is_stormy = true;
        for _ in 0..self.people.usize(2..12) {
            self.act();
            // From nothing at all up to all that there is to do.
            for _ in 0..[0, 2, 5, 12, 50, 50][self.chance.usize(..6)] {
                self.deliver_some().await;
                self.maybe_freeze_or_lift().await;
                match self.chance.u8(..100) {
                    0..2 => self.crash().await?,
                    2..20 if self.is_in_an_apply() => self.crash().await?,
                    2..6 => self.tick().await,
                    6..25 => self.world.reveal_merges(),
                    _ if self.step().await? => {}
                    _ if self.world.webhooks.is_empty() => break,
                    _ => {}
                }
            }
        }
        self.is_stormy = false;
        self.lift_freeze().await;
        self.end().await?;
        self.applies_are_audited().await
    }

    /// Each person waits for the service. `is_heard` says whether the webhooks arrive as they should.
    async fn calm(&mut self, is_heard: bool) -> Checked {
        for _ in 0..self.people.usize(2..8) {
            self.act();
            self.world.reveal_merges();
            if is_heard {
                self.deliver_all().await;
            } else {
                self.deliver_some().await;
            }
            self.settle().await?;
            self.witness.green_merges_are_applied(&self.world)?;
        }
        Ok(())
    }

    /// One step of a look or of a run. False when there is none to take.
    async fn step(&mut self) -> Result<bool, Breach> {
        self.world.pass(1);
        Ok(match self.chance.bool() {
            true => self.step_look().await? || self.step_run().await?,
            false => self.step_run().await? || self.step_look().await?,
        })
    }

    async fn hint(&mut self, hint: Hint) {
        self.store.add_hints(&[hint]).await.unwrap();
        self.awake = true;
    }

    /// Webhooks overtake one another, and some are lost and some come twice.
    async fn deliver_some(&mut self) {
        while !self.world.webhooks.is_empty() && self.chance.bool() {
            let pull = self.world.webhooks.swap_remove(self.chance.usize(..self.world.webhooks.len()));
            match self.chance.u8(..4) {
                0 => {
                    self.witness.count("lost webhooks");
                    continue;
                }
                1 => self.world.webhooks.push(pull),
                _ => {}
            }
            self.hint(Hint { repo: self.repo.clone(), pull, not_a_command: None }).await;
        }
    }

    async fn deliver_all(&mut self) {
        for pull in std::mem::take(&mut self.world.webhooks) {
            self.hint(Hint { repo: self.repo.clone(), pull, not_a_command: None }).await;
        }
    }

    async fn tick(&mut self) {
        self.world.pass(looks::ROUND.as_secs());
        self.awake |= self.plant != Some(Plant::HasNoTimer);
    }

    async fn crash(&mut self) -> Checked {
        self.world.log(|| "the service is killed".to_owned());
        self.witness.count("crashes");
        (self.awake, self.decided, self.due) = (true, None, VecDeque::new());
        self.orphan_runs()?;
        self.store.give_back(&[]).await.unwrap();
        Ok(())
    }
}

async fn play(
    seed: u64,
    plant: Option<Plant>,
    store: &Store,
    facts: &mut FactCache,
    tally: &mut Tally,
) -> Checked {
    let mut ends = Vec::new();
    let plays: &[Option<bool>] =
        if seed.is_multiple_of(TWINS) { &[Some(true), Some(false)] } else { &[None] };
    for (index, is_heard) in plays.iter().enumerate() {
        let mut simulation = Simulation {
            world: World::new(seed),
            witness: Witness::default(),
            people: Rng::with_seed(seed),
            chance: Rng::with_seed(!seed),
            operator: seed.is_multiple_of(FROZEN).then(|| Rng::with_seed(seed.rotate_left(32))),
            freeze: None,
            is_stormy: false,
            plant,
            repo: RepoName(format!("seed/{seed}-{index}")),
            store,
            facts,
            catalogs: HashMap::new(),
            awake: true,
            decided: None,
            due: VecDeque::new(),
            running: Vec::new(),
        };
        simulation.drain().await?;
        match is_heard {
            Some(is_heard) => simulation.calm(*is_heard).await?,
            None => simulation.storm().await?,
        }
        simulation.witness.tally.iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
        ends.push(simulation.world.outcome());
    }
    checks::promise(5, ends.first() == ends.last(), || format!("the end depends on the webhooks: {ends:#?}"))
}

/// Stops at the first breach, and gives its seed.
fn play_all(seeds: Range<u64>, plant: Option<Plant>) -> Result<Tally, (u64, Breach)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (mut tally, mut facts) = (Tally::new(), FactCache::default());
        for first in seeds.clone().step_by(PER_STORE) {
            // In memory, since every commit waits for the disk.
            let dir = TempDir::with_prefix_in("plangate-test-", "/dev/shm").unwrap();
            let store = Store::open(&Address::in_dir(dir.path()), SealKey::new([0; 32])).await.unwrap();
            for seed in (first..seeds.end).take(PER_STORE) {
                play(seed, plant, &store, &mut facts, &mut tally).await.map_err(|breach| (seed, breach))?;
                *tally.entry("histories").or_default() += 1;
            }
        }
        Ok(tally)
    })
}

#[test]
fn random_histories_keep_the_promises() {
    let number = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (first, count) = (number("SIMULATION_FIRST", 0), number("SIMULATION_COUNT", 60));
    let tally = play_all(first..first + count, None)
        .unwrap_or_else(|(seed, breach)| panic!("seed {seed}: {breach:#?}"));
    tally.iter().for_each(|(what, count)| println!("{count:>9} {what}"));
    assert!(
        count < 60
            || ["crashes", "applies after a merge", "applies on command"].iter().all(|what| tally[what] > 10)
    );
}

#[test]
fn a_requested_plan_that_a_direct_push_makes_denied_has_a_way_forward() {
    assert_eq!(play_all(81334..81335, None).unwrap()["histories"], 1);
}

#[test]
fn a_merge_that_is_named_late_leaves_no_outdated_command_in_a_comment() {
    assert_eq!(play_all(86739..86740, None).unwrap()["histories"], 1);
}

#[test]
fn each_planted_fault_is_caught_as_the_promise_that_it_breaks() {
    for (plant, promise) in [
        (Plant::AppliesAgainAfterACrash, 1),
        (Plant::CountsACommentAsShownUnsent, 3),
        (Plant::SkipsTheStateCheck, 2),
        (Plant::BindsPlansToTheWholeBranch, 2),
        (Plant::TakesReadersForWriters, 1),
        (Plant::JudgesByThePullRequestsOwnRules, 3),
        (Plant::OverlooksDirectPushes, 4),
        (Plant::HasNoTimer, 5),
        (Plant::ForgetsManual, 1),
    ] {
        let (seed, breach) = play_all(0..2000, Some(plant)).expect_err("the fault went unnoticed");
        assert!(breach.promise == promise, "{plant:?}, seed {seed}: {breach:?}");
    }
}
