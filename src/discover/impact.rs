//! What a change does to a repository's stacks.
//!
//! Each side is discovered with its own settings. The change runs with the later ones and is
//! judged by the earlier ones, so that it cannot loosen its own gate.

use std::collections::{BTreeMap, BTreeSet};

use super::modules::{is_configuration, is_variables};
use super::{Catalog, Found, identity};
use crate::model::hash::Hasher;
use crate::model::ids::{Digest, StateKey};
use crate::model::prose::{Prose, prose};
use crate::model::rules::Rules;
use crate::model::stack::{Backend, CodeChange, Stack};

/// Each changed path, with a hash of the lines that were added and removed, without their context.
pub type Edits = BTreeMap<String, Digest>;

#[derive(Clone, Debug, Default)]
pub struct Impact {
    pub affected: Vec<Affected>,
    /// Stacks that leave discovery while their state may still hold resources.
    pub removed: Vec<Stack>,
    /// Changed Terraform files that no stack reads.
    pub unread: Vec<String>,
    /// What is wrong with the settings after the change.
    pub mistake: Option<Prose>,
    /// The earlier side's rules for the repository as a whole.
    pub rules: Rules,
    /// Stands for the change as a whole where no stack does.
    pub settings: Digest,
}

#[derive(Clone, Debug)]
pub struct Affected {
    pub stack: Stack,
    pub formatted: Vec<String>,
    /// From the earlier side.
    pub rules: Rules,
    /// The inputs, of either side, that the change touches.
    pub changed: Vec<String>,
    /// A hash of what the change itself does to the inputs and the stack's settings.
    pub edits: Digest,
    pub moved: Option<Moved>,
    pub code: CodeChange,
}

/// The stack now names another state.
#[derive(Clone, Debug)]
pub struct Moved {
    pub from: StateKey,
    pub how: Prose,
}

impl Impact {
    pub fn between(before: &Catalog, after: &Catalog, edits: &Edits) -> Self {
        let (pairs, gone) = pair(before, after);
        let differs = |old: &Found, new: &Found| old.stack.input_digest != new.stack.input_digest;
        let affected = pairs.into_iter().filter(|(old, new)| old.is_none_or(|old| differs(old, new)));
        let read: BTreeSet<&String> =
            before.stacks.iter().chain(&after.stacks).flat_map(|found| &found.inputs).collect();
        let unread = edits.keys().filter(|path| {
            (is_configuration(path) || is_variables(path))
                && !read.contains(path)
                && !after.rulebook.settings.ignores(path)
        });
        let states: BTreeSet<&StateKey> = after.stacks.iter().map(|found| &found.stack.key).collect();
        let orphans =
            gone.into_iter().filter(|old| old.stack.backend.is_ours() && !states.contains(&old.stack.key));
        Self {
            affected: affected.map(|(old, new)| Affected::new(before, old, new, edits)).collect(),
            removed: orphans.map(|old| old.stack.clone()).collect(),
            unread: unread.cloned().collect(),
            mistake: after.mistake.clone(),
            rules: Rules { borrowed: before.mistake.is_some(), ..before.rulebook.rules(None, &[]) },
            settings: after
                .policy_files()
                .fold(Hasher::new("settings").add(&after.settings_text), Hasher::add)
                .finish(),
        }
    }

    /// The states that the change touches.
    pub fn keys(&self) -> impl Iterator<Item = &StateKey> {
        let moved =
            self.affected.iter().filter_map(|affected| affected.moved.as_ref().map(|moved| &moved.from));
        let stacks = self.affected.iter().map(|affected| &affected.stack).chain(&self.removed);
        stacks.map(|stack| &stack.key).chain(moved)
    }
}

type Pairs<'a> = Vec<(Option<&'a Found>, &'a Found)>;

/// Each later stack with its earlier self, and the earlier stacks that are left over.
fn pair<'a>(before: &'a Catalog, after: &'a Catalog) -> (Pairs<'a>, Vec<&'a Found>) {
    type Likeness = fn(&Stack) -> (&str, &str);
    let likenesses: [Likeness; 4] = [
        |stack| (&stack.key.0, &stack.name),
        |stack| (&stack.key.0, ""),
        |stack| (&stack.name, ""),
        |stack| (&stack.dir, ""),
    ];
    let mut pairs: Pairs = after.stacks.iter().map(|new| (None, new)).collect();
    let mut left: Vec<&Found> = before.stacks.iter().collect();
    for likeness in likenesses {
        let mut alike: BTreeMap<_, Vec<&Found>> = BTreeMap::new();
        left.iter().rev().for_each(|old| alike.entry(likeness(&old.stack)).or_default().push(old));
        for (old, new) in pairs.iter_mut().filter(|(old, _)| old.is_none()) {
            *old = alike.get_mut(&likeness(&new.stack)).and_then(Vec::pop);
        }
        left = alike.into_values().flatten().collect();
    }
    (pairs, left)
}

impl Affected {
    fn new(before: &Catalog, old: Option<&Found>, new: &Found, edits: &Edits) -> Self {
        let inputs: BTreeSet<&String> =
            new.inputs.iter().chain(old.iter().flat_map(|old| &old.inputs)).collect();
        let changed: Vec<String> =
            inputs.into_iter().filter(|path| edits.contains_key(*path)).cloned().collect();
        let mut hasher = Hasher::new("edits");
        for path in &changed {
            hasher.add(path).add(&edits[path].0);
        }
        let settings = |found: &Found| {
            identity::add_run_settings(&mut Hasher::new("run settings"), &found.stack).finish()
        };
        if old.map(settings) != Some(settings(new)) {
            hasher.add(settings(new).0);
        }
        let mut code = old.map(|old| old.traits.clone()).unwrap_or_default().change_to(&new.traits);
        code.leaves_server_rules =
            old.is_some_and(|old| !old.rules.server_patterns.is_subset(&new.rules.server_patterns));
        Self {
            code,
            stack: new.stack.clone(),
            formatted: new.formatted.clone(),
            rules: old.map_or_else(|| before.rules_for(&new.stack), |old| old.rules.clone()),
            changed,
            edits: hasher.finish(),
            moved: old
                .filter(|old| old.stack.key != new.stack.key)
                .map(|old| Moved::new(&old.stack, &new.stack)),
        }
    }
}

impl Moved {
    fn new(old: &Stack, new: &Stack) -> Self {
        let describe = |backend: &Backend| match backend {
            Backend::Declared { kind, .. } => prose!("the {} backend", kind),
            Backend::Builtin { name } => prose!("the built-in state {}", name),
            Backend::Missing => prose!("no backend"),
        };
        let (from, to) = (describe(&old.backend), describe(&new.backend));
        let how = if from != to {
            prose!("from {} to {}", from, to)
        } else if old.backend != new.backend {
            prose!("to another place in {}", to)
        } else {
            prose!("from the workspace {} to {}", old.workspace, new.workspace)
        };
        Self { from: old.key.clone(), how }
    }
}
