//! An entry under `stacks`.

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::paths::{self, Glob};
use super::{Gate, Mistake};
use crate::model::ids::is_plain_name;
use crate::model::prose::{is_disruptive, prose};
use crate::model::stack::{DEFAULT_WORKSPACE, EngineKind};
use crate::model::version::Constraint;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StackEntry {
    pub dir: Glob,
    pub name: Option<Spanned<String>>,
    pub workspace: Option<Spanned<String>>,
    pub var_files: Option<Vec<Spanned<String>>>,
    pub backend_config: Option<Vec<Spanned<String>>>,
    pub engine: Option<EngineKind>,
    pub engine_version: Option<Spanned<String>>,
    pub state: Option<StateSetting>,
    pub verify_after: Option<super::Span>,
    pub max_age: Option<super::Span>,
    pub drift: Option<bool>,
    pub apply: Option<ApplySetting>,
    pub prepare: Option<Vec<Spanned<Vec<String>>>>,
    #[serde(default, deserialize_with = "super::or_default")]
    pub inputs: Vec<Spanned<String>>,
    #[serde(default, deserialize_with = "super::or_default")]
    pub depends_on: Vec<Spanned<String>>,
    #[serde(default, deserialize_with = "super::or_default")]
    pub gate: Gate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StateSetting {
    Builtin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplySetting {
    OnMerge,
    Manual,
}

impl StackEntry {
    /// An entry with a plain `dir` or a workspace is a stack of its own. Any other entry refines
    /// every stack in the directories that it matches.
    pub fn declares_stack(&self) -> bool {
        self.dir.is_literal() || self.workspace.is_some()
    }

    pub fn workspace(&self) -> &str {
        self.workspace.as_ref().map_or(DEFAULT_WORKSPACE, |workspace| &workspace.value)
    }
}

pub(super) fn check(entry: &Spanned<StackEntry>) -> Result<(), Mistake> {
    let entry = &entry.value;
    if let Some(name) = &entry.name {
        let fit = name.value.len() <= 200
            && !name.value.starts_with('-')
            && !name.value.chars().any(is_disruptive)
            && !name.value.split('/').any(|part| part.is_empty() || part == "..");
        if !fit {
            return Err(Mistake::at(name, prose!("{} cannot be a stack's name.", name.value)));
        }
        if !entry.dir.is_literal() {
            return Err(Mistake::at(name, prose!("a `dir` with wildcards cannot have a `name`.")));
        }
    }
    if let Some(workspace) = &entry.workspace
        && (!is_plain_name(&workspace.value) || workspace.value.starts_with('-'))
    {
        let what = prose!(
            "the workspace {} may hold only letters, digits, `-`, `_` and `.`, and cannot start with `-`.",
            workspace.value
        );
        return Err(Mistake::at(workspace, what));
    }
    if let Some(version) =
        entry.engine_version.as_ref().filter(|version| Constraint::parse(&version.value).is_none())
    {
        return Err(Mistake::at(
            version,
            prose!("{} is neither a version nor a constraint such as `~> 1.9`.", version.value),
        ));
    }
    for command in entry.prepare.iter().flatten() {
        if command
            .value
            .first()
            .is_none_or(|program| program.is_empty() || program.contains(char::is_whitespace))
        {
            return Err(Mistake::at(
                command,
                prose!("a `prepare` command is a program and its arguments, such as `[npm, ci]`."),
            ));
        }
    }
    if entry.dir.is_literal() {
        let files = entry.var_files.iter().chain(&entry.backend_config).flatten().chain(&entry.inputs);
        for file in files.filter(|file| !file.value.contains('=')) {
            if paths::resolve(entry.dir.text(), &file.value).is_none() {
                return Err(Mistake::at(file, prose!("{} leaves the repository.", file.value)));
            }
        }
    }
    Ok(())
}
