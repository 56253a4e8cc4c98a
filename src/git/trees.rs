//! Merges, compares and lists trees, all without a checkout.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use git2::{DiffOptions, Patch};

use super::{Mirror, oid, sha};
use crate::discover::impact::Edits;
use crate::discover::tree::{Entry, Kind, Tree};
use crate::model::hash::Hasher;
use crate::model::ids::Sha;

const MOST_FILES: usize = 1_000_000;
const DEEPEST_DIRECTORY: usize = 200;

pub enum Merged {
    Tree(Sha),
    Conflict(Vec<String>),
}

impl Mirror {
    pub fn merge(&self, tip: &Sha, head: &Sha) -> anyhow::Result<Merged> {
        let mut index = self.0.merge_commits(&self.commit(tip)?, &self.commit(head)?, None)?;
        if !index.has_conflicts() {
            return Ok(Merged::Tree(sha(index.write_tree_to(&self.0)?)));
        }
        let mut files = BTreeSet::new();
        for conflict in index.conflicts()? {
            let conflict = conflict?;
            files.extend(
                [conflict.our, conflict.their]
                    .into_iter()
                    .flatten()
                    .map(|entry| String::from_utf8_lossy(&entry.path).into_owned()),
            );
        }
        Ok(Merged::Conflict(files.into_iter().collect()))
    }

    pub fn edits(&self, before: &Sha, after: &Sha) -> anyhow::Result<Edits> {
        let (before, after) = (self.0.find_tree(oid(before)?)?, self.0.find_tree(oid(after)?)?);
        let mut options = DiffOptions::new();
        options.context_lines(0).include_typechange(true).max_size(8 << 20);
        let diff = self.0.diff_tree_to_tree(Some(&before), Some(&after), Some(&mut options))?;
        let mut edits = Edits::new();
        for (index, delta) in diff.deltas().enumerate() {
            let mut hasher = Hasher::new("edit");
            hasher.add(i32::from(delta.new_file().mode()).to_string());
            match Patch::from_diff(&diff, index)?.filter(|patch| patch.num_hunks() > 0) {
                Some(patch) => {
                    for hunk in 0..patch.num_hunks() {
                        for line in 0..patch.num_lines_in_hunk(hunk)? {
                            let line = patch.line_in_hunk(hunk, line)?;
                            hasher.add(line.origin().to_string()).add(line.content());
                        }
                    }
                }
                None => drop(hasher.add(delta.new_file().id())),
            }
            edits.insert(
                String::from_utf8_lossy(delta.new_file().path_bytes().unwrap_or_default()).into_owned(),
                hasher.finish(),
            );
        }
        Ok(edits)
    }

    /// Lets `read` look at a tree, and fails if any object that it asked for could not be read.
    pub fn read_tree<T>(&self, tree: &Sha, read: impl FnOnce(&Tree) -> T) -> anyhow::Result<T> {
        let failure = RefCell::new(None);
        let blob = |entry: &Entry| {
            self.blob(&entry.id)
                .unwrap_or_else(|error| failure.replace(Some(error)).map(|_| Vec::new()).unwrap_or_default())
        };
        let result = read(&Tree { entries: self.entries(tree)?, blob: &blob });
        failure.into_inner().map_or(Ok(result), Err)
    }

    pub fn blob(&self, id: &str) -> anyhow::Result<Vec<u8>> {
        Ok(self.0.find_blob(id.parse()?)?.content().to_vec())
    }

    /// A tree is whatever its author wrote, so each name is checked before it can become a path.
    pub(super) fn entries(&self, tree: &Sha) -> anyhow::Result<BTreeMap<String, Entry>> {
        let mut entries = BTreeMap::new();
        let mut waiting = vec![(String::new(), oid(tree)?, 0)];
        let mut seen = 0;
        while let Some((prefix, id, depth)) = waiting.pop() {
            ensure!(
                depth <= DEEPEST_DIRECTORY,
                "directories nest deeper than the limit of {DEEPEST_DIRECTORY}"
            );
            let mut names = BTreeSet::new();
            for child in &self.0.find_tree(id)? {
                seen += 1;
                ensure!(
                    seen <= MOST_FILES,
                    "the repository has more than the limit of {MOST_FILES} files and directories"
                );
                let name = String::from_utf8_lossy(child.name_bytes()).into_owned();
                let path = format!("{prefix}{name}");
                if matches!(name.as_str(), "" | "." | "..")
                    || name.eq_ignore_ascii_case(".git")
                    || name.contains('/')
                    || !names.insert(name)
                {
                    bail!("{path} is not a path that Git would check out");
                }
                let kind = match child.filemode() {
                    0o040_000 => {
                        waiting.push((path + "/", child.id(), depth + 1));
                        continue;
                    }
                    0o100_755 => Kind::Executable,
                    0o120_000 => Kind::Link,
                    0o160_000 => Kind::Submodule,
                    _ => Kind::File,
                };
                entries.insert(path, Entry { kind, id: child.id().to_string() });
            }
        }
        Ok(entries)
    }
}
