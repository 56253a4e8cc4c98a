//! Turns `depends_on` into each stack's upstream stacks.

use std::collections::{BTreeMap, BTreeSet};

use super::Found;
use super::stacks::Entries;
use crate::config::{mistake_at, suggestion};
use crate::model::prose::{Prose, prose};

/// A dependency names a stack, or a directory and so every stack in it.
pub fn link(stacks: &mut BTreeMap<String, (Found, Entries)>) -> Result<(), Prose> {
    let mut direct: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, (_, entries)) in &*stacks {
        for entry in entries {
            for wanted in &entry.value.depends_on {
                let target = wanted.value.trim_end_matches('/');
                let named: Vec<&String> = match stacks.get_key_value(target) {
                    Some((name, _)) => vec![name],
                    None => stacks
                        .iter()
                        .filter(|(_, (found, _))| found.stack.dir == target)
                        .map(|(name, _)| name)
                        .collect(),
                };
                if named.is_empty() {
                    let near = suggestion(target, stacks.keys().map(String::as_str));
                    return Err(mistake_at(wanted, &prose!("there is no stack named {}.{}", target, near)));
                }
                // `dir: envs/*` may depend on one of the stacks that it matches.
                let others = named.into_iter().filter(|other| *other != name || entry.value.dir.is_literal());
                direct.entry(name.clone()).or_default().extend(others.cloned());
            }
        }
    }
    let mut cycle = None;
    for (name, (found, entries)) in stacks {
        let upstream = reachable(&direct, name);
        if upstream.contains(name) {
            let members = || upstream.iter().filter(|other| reachable(&direct, other).contains(name));
            let entry = entries.iter().rfind(|entry| !entry.value.depends_on.is_empty());
            cycle = cycle.or_else(|| {
                entry.map(|entry| {
                    mistake_at(entry, &prose!("`depends_on` forms a cycle: {}.", Prose::list(members())))
                })
            });
        } else {
            found.stack.upstream = upstream.into_iter().cloned().collect();
        }
    }
    cycle.map_or(Ok(()), Err)
}

fn reachable<'a>(direct: &'a BTreeMap<String, Vec<String>>, from: &str) -> BTreeSet<&'a String> {
    let mut seen = BTreeSet::new();
    let mut waiting: Vec<&String> = direct.get(from).into_iter().flatten().collect();
    while let Some(name) = waiting.pop() {
        if seen.insert(name) {
            waiting.extend(direct.get(name).into_iter().flatten());
        }
    }
    seen
}
