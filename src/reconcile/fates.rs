//! `/plangate destroy` and `/plangate abandon`, which choose what becomes of removed stacks.

use super::Reconciler;
use super::requests::Answer;
use crate::config::paths::Glob;
use crate::config::suggestion;
use crate::ledger::{Fate, Progress};
use crate::model::forge::Pull;
use crate::model::prose::{Prose, prose};
use crate::model::stack::Stack;

impl Reconciler<'_> {
    pub(super) fn choose_fate(&mut self, pull: &Pull, fate: Fate, patterns: &[String]) -> Answer {
        let impact = self.seen.trials.get(&pull.number).and_then(|trial| trial.impact());
        let removed: Vec<&Stack> = match impact {
            Some(impact) => {
                impact.affected.iter().map(|affected| &affected.stack).filter(|stack| stack.removed).collect()
            }
            None if pull.merge().is_none() => {
                return Err(prose!("it cannot be planned as it is. The comment above says why."));
            }
            None => self
                .behind_keys()
                .iter()
                .filter_map(|key| self.target(key))
                .map(|target| target.stack)
                .filter(|stack| stack.removed)
                .collect(),
        };
        let mut chosen: Vec<&Stack> = Vec::new();
        for pattern in patterns {
            let glob = Glob::try_from(pattern.clone()).ok();
            let before = chosen.len();
            chosen.extend(removed.iter().filter(|stack| {
                stack.name == *pattern || glob.as_ref().is_some_and(|glob| glob.matches(&stack.name))
            }));
            if chosen.len() == before {
                return Err(prose!(
                    "{} names no removed stack. A stack is not removed while it, or another stack with the same state, is in the repository.{}",
                    pattern,
                    suggestion(pattern, removed.iter().map(|stack| stack.name.as_str()))
                ));
            }
        }
        if let Some((stack, twin)) = chosen
            .iter()
            .find_map(|stack| Some((stack, self.twin(stack, impact)?)))
            .filter(|_| fate == Fate::Destroy)
        {
            return Err(prose!("{} has the same state as {}, which stays.", stack.name, twin));
        }
        let names = Prose::list(chosen.iter().map(|stack| &stack.name));
        for key in chosen.iter().map(|stack| stack.key.clone()).collect::<Vec<_>>() {
            match fate {
                _ if impact.is_some() => {
                    self.ledger.pulls.entry(pull.number).or_default().fates.insert(key, fate);
                }
                _ if self.ledger.is_recovering(&key) => {
                    return Err(prose!("a plan for it is being applied."));
                }
                Fate::Abandon => {
                    let progress =
                        Progress::Left(prose!("it was abandoned, and its resources are left as they are"));
                    self.resolve(&key, self.ledger.repo.last_landing, &progress);
                }
                Fate::Destroy => {
                    self.watch(pull, &key);
                    self.ledger.stacks.entry(key).or_default().destroy_asked = true;
                }
            }
        }
        Ok(match fate {
            Fate::Destroy => prose!(
                "The plan that destroys {} will be shown on this pull request, and needs approval.",
                names
            ),
            Fate::Abandon => {
                prose!("Abandoning {}: the state and the resources are left as they are.", names)
            }
        })
    }
}
