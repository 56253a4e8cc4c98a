//! Decides which directories are stacks, and lays the settings over them.

use std::collections::BTreeMap;

use serde_saphyr::Spanned;

use super::inputs::Inputs;
use super::modules::{Module, Modules, is_configuration};
use super::rulebook::Rulebook;
use super::traits::{self, Traits};
use super::tree::{Kind, Tree};
use super::{Found, identity, order};
use crate::config::paths::{self, Glob};
use crate::config::{StackEntry, mistake_at};
use crate::model::hash::Hasher;
use crate::model::prose::{Prose, prose};

use crate::model::stack::{Backend, DEFAULT_WORKSPACE, EngineKind, Stack};

/// The entries that apply to one stack. Later ones win.
pub type Entries<'a> = Vec<&'a Spanned<StackEntry>>;

struct Finder<'a> {
    tree: &'a Tree<'a>,
    modules: &'a Modules,
    rulebook: &'a Rulebook,
    traits: traits::Known,
    default_engine: EngineKind,
    misfits: Vec<Prose>,
}

/// The stacks by name, and the ways in which the settings do not fit the tree.
pub fn find(
    tree: &Tree,
    modules: &Modules,
    rulebook: &Rulebook,
    default_engine: EngineKind,
) -> (Vec<Found>, Vec<Prose>) {
    let settings = &rulebook.settings;
    let mut finder =
        Finder { tree, modules, rulebook, traits: Default::default(), default_engine, misfits: Vec::new() };
    let (mut listed, mut patterns) = (BTreeMap::<&str, Entries>::new(), Entries::new());
    for entry in &settings.stacks {
        let dir = entry.value.dir.text();
        if !entry.value.dir.is_literal() {
            patterns.push(entry);
        } else if modules.dirs.contains_key(dir) {
            listed.entry(dir).or_default().push(entry);
        } else {
            finder.misfits.push(mistake_at(entry, &prose!("{} holds no Terraform files.", dir)));
        }
    }

    let mut stacks: BTreeMap<String, (Found, Entries)> = BTreeMap::new();
    for (dir, module) in modules.dirs.iter().filter(|(dir, _)| !settings.ignores(dir)) {
        let matching = patterns.iter().filter(|entry| entry.value.dir.matches(dir));
        let (mut declaring, refining): (Entries, Entries) =
            matching.partition(|entry| entry.value.declares_stack());
        declaring.retain(|_| !modules.called.contains(dir) || module.backend(default_engine).is_some());
        declaring.extend(listed.remove(dir.as_str()).unwrap_or_default());
        let declaring: Vec<_> =
            if declaring.is_empty() { vec![None] } else { declaring.into_iter().map(Some).collect() };
        for own in &declaring {
            let entries: Entries = refining.iter().copied().chain(*own).collect();
            let Some(found) = finder.stack(dir, module, &entries, declaring.len()) else { continue };
            let name = found.stack.name.clone();
            if let Some((_, other)) = stacks.insert(name.clone(), (found, entries)) {
                let what = prose!("two stacks are named {}. Give each a `name` of its own.", name);
                finder.misfits.extend(own.or(other.last().copied()).map(|entry| mistake_at(entry, &what)));
            }
        }
    }
    finder.misfits.extend(order::link(&mut stacks).err());
    let mut stacks: Vec<Found> = stacks.into_values().map(|(found, _)| found).collect();
    refuse_shared_states(&mut stacks);
    (stacks, finder.misfits)
}

fn last<'a, T>(entries: &Entries<'a>, setting: impl Fn(&'a StackEntry) -> &'a Option<T>) -> Option<&'a T> {
    entries.iter().rev().find_map(|entry| setting(&entry.value).as_ref())
}

impl Finder<'_> {
    /// The stack in `dir`, one of `siblings` there, or None if the directory is only a module.
    fn stack(&mut self, dir: &str, module: &Module, entries: &Entries, siblings: usize) -> Option<Found> {
        let workspace = entries.last().map_or(DEFAULT_WORKSPACE, |entry| entry.value.workspace());
        let default_name = if siblings > 1 && workspace != DEFAULT_WORKSPACE {
            format!("{dir}:{workspace}")
        } else {
            dir.to_owned()
        };
        let mut stack = Stack {
            name: last(entries, |entry| &entry.name).map_or(default_name, |name| name.value.clone()),
            dir: dir.to_owned(),
            workspace: workspace.to_owned(),
            var_files: self.arguments(dir, last(entries, |entry| &entry.var_files)),
            backend_config: self.arguments(dir, last(entries, |entry| &entry.backend_config)),
            engine: last(entries, |entry| &entry.engine).copied(),
            engine_version: last(entries, |entry| &entry.engine_version).cloned(),
            backend: Backend::Missing,
            key: Default::default(),
            input_digest: Default::default(),
            upstream: Vec::new(),
            refusal: None,
        };
        let engine = stack.engine.unwrap_or(self.default_engine);
        let block = module.backend(engine);
        let declared = block
            .filter(|block| block.kind != "local")
            .map(|block| (block, identity::locate(self.tree, &stack, block)));
        let is_stack = if entries.iter().any(|entry| entry.value.declares_stack()) {
            true
        } else if self.modules.called.contains(dir) {
            declared.as_ref().is_some_and(|(_, location)| location.known)
        } else {
            block.is_some() || module.configures_provider() || last(entries, |entry| &entry.state).is_some()
        };
        if !is_stack {
            return None;
        }
        if let Some((block, location)) = declared {
            stack.backend = Backend::Declared { kind: block.kind.clone(), location: location.digest };
        }
        self.use_builtin_state(&mut stack, entries);
        stack.key = identity::state_key(&stack);

        let (tree, modules) = (self.tree, self.modules);
        let mut inputs = Inputs::of(tree, modules, dir);
        let missing = self.add_named_inputs(&mut inputs, &stack, entries);
        stack.refusal = self.state_refusal(&stack).or(missing).or(inputs.refusal());
        let mut hasher = Hasher::new("inputs");
        identity::add_run_settings(&mut hasher, &stack);
        for path in &inputs.paths {
            let entry = &tree.entries[path];
            hasher.add(path).add([entry.kind as u8]).add(&entry.id);
        }
        stack.input_digest = hasher.finish();
        let formatted = inputs.paths.iter().filter(|path| self.is_formatted(path, engine)).cloned().collect();
        let traits = Traits::of(tree, modules, dir, engine, &mut self.traits);
        Some(Found {
            stack,
            inputs: inputs.paths,
            formatted,
            rules: self.rulebook.rules(Some(dir), entries),
            traits,
        })
    }

    /// Files as the engine takes them from `dir`, and `key=value` pairs as they are.
    fn arguments(&mut self, dir: &str, written: Option<&Vec<Spanned<String>>>) -> Vec<String> {
        let mut arguments = Vec::new();
        for argument in written.into_iter().flatten() {
            if argument.value.contains('=') {
                arguments.push(argument.value.clone());
            } else if let Some(path) = self.path(dir, argument) {
                arguments.push(paths::relative(dir, &path));
            }
        }
        arguments
    }

    fn path(&mut self, dir: &str, written: &Spanned<String>) -> Option<String> {
        let path = paths::resolve(dir, &written.value);
        if path.is_none() {
            self.misfits.push(mistake_at(written, &prose!("{} leaves the repository.", written.value)));
        }
        path
    }

    fn use_builtin_state(&mut self, stack: &mut Stack, entries: &Entries) {
        let Some(entry) = entries.iter().rfind(|entry| entry.value.state.is_some()) else { return };
        let what = match &stack.backend {
            // A pattern may well span stacks with a backend and stacks without.
            Backend::Declared { .. } if !entry.value.dir.is_literal() => return,
            Backend::Declared { kind, .. } => {
                prose!("{} has `state: builtin` and also a {} backend. Keep one.", stack.name, kind)
            }
            _ if stack.workspace != DEFAULT_WORKSPACE || !stack.backend_config.is_empty() => {
                prose!("{} has `state: builtin`, which takes no `workspace` or `backend_config`.", stack.name)
            }
            _ => return stack.backend = Backend::Builtin { name: stack.name.clone() },
        };
        self.misfits.push(mistake_at(entry, &what));
    }

    /// Returns a complaint about a named file that is missing, which Terraform can plan without.
    fn add_named_inputs(&mut self, inputs: &mut Inputs, stack: &Stack, entries: &Entries) -> Option<Prose> {
        for pattern in entries.iter().flat_map(|entry| &entry.value.inputs) {
            match self.path(&globset::escape(&stack.dir), pattern).map(Glob::try_from) {
                Some(Ok(glob)) => inputs.add_matching(&glob),
                Some(Err(error)) => self.misfits.push(mistake_at(pattern, &prose!("{}", error))),
                None => {}
            }
        }
        let files =
            stack.var_files.iter().chain(stack.backend_config.iter().filter(|source| !source.contains('=')));
        let mut missing = None;
        for path in files.filter_map(|file| paths::join(&stack.dir, file)) {
            inputs.add(&path);
            if self.tree.file(&path).is_none() {
                missing.get_or_insert(prose!(
                    "{} is named in `plangate.yaml`, but is not in the repository.",
                    path
                ));
            }
        }
        missing
    }

    fn state_refusal(&self, stack: &Stack) -> Option<Prose> {
        let committed_state =
            paths::join(&stack.dir, "terraform.tfstate").filter(|path| self.tree.entry(path).is_some());
        match (&stack.backend, committed_state) {
            (Backend::Missing, _) => Some(prose!(
                "It has no backend, so it has nowhere to keep its state. Add one, or in `plangate.yaml` give {} `state: builtin` or list it under `ignore`.",
                stack.dir
            )),
            (Backend::Declared { kind, .. }, _) if stack.backend.is_hosted() => Some(prose!(
                "Its {} backend can run plans elsewhere, and plangate applies only plans that it made itself. List {} under `ignore`, or use another backend.",
                kind,
                stack.dir
            )),
            (Backend::Builtin { .. }, Some(path)) => Some(prose!(
                "{} is committed, and built-in state would not know its resources. Import them and remove the file.",
                path
            )),
            _ => None,
        }
    }

    fn is_formatted(&self, path: &str, engine: EngineKind) -> bool {
        let known = is_configuration(path)
            && (path.ends_with(".tf") || (path.ends_with(".tofu") && engine == EngineKind::Tofu));
        (known || path.ends_with(".tfvars") || path.ends_with(".tftest.hcl"))
            && matches!(self.tree.entries[path].kind, Kind::File | Kind::Executable)
    }
}

/// Each of two stacks on one state would destroy the other's resources.
fn refuse_shared_states(stacks: &mut [Found]) {
    let mut names: BTreeMap<_, Vec<String>> = BTreeMap::new();
    stacks
        .iter()
        .for_each(|found| names.entry(found.stack.key.clone()).or_default().push(found.stack.name.clone()));
    for Found { stack, .. } in stacks {
        if let sharing @ [_, _, ..] = names[&stack.key].as_slice() {
            let what = prose!(
                "{} name the same state, so each would destroy the other's resources. Give each its own.",
                Prose::list(sharing)
            );
            stack.refusal.get_or_insert(what);
        }
    }
}
