//! Reads `show -json`. A raw plan holds secrets, so it has no `Debug` and never leaves this module.

mod cause;
mod fingerprint;
mod json;

use std::collections::BTreeSet;

use serde_json::Value;

use self::fingerprint::Fingerprint;
use self::json::{RawChange, RawPlan, RawResource, Sides};
use crate::model::hash::HashKey;
use crate::model::summary::{Action, Change, OutputChange, Summary};

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// Only the place is kept, as the parser's message can quote a value.
    #[error("the plan's JSON cannot be read at line {0}, column {1}")]
    Json(usize, usize),
    #[error("the plan has format version {0}, and only version 1 is known")]
    Version(String),
    #[error("the plan is marked as errored or incomplete")]
    Errored,
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error.line(), error.column())
    }
}

pub fn summarize(json: &[u8], key: &HashKey) -> Result<Summary, Unreadable> {
    let plan: RawPlan = serde_json::from_slice(json)?;
    if plan.format_version.split('.').next() != Some("1") {
        return Err(Unreadable::Version(plan.format_version));
    }
    if plan.errored || plan.complete == Some(false) {
        return Err(Unreadable::Errored);
    }
    let mut fingerprint = Fingerprint::new(key);
    let mut summary = Summary::default();
    let mut resources: Vec<&RawResource> =
        plan.resource_changes.iter().filter(|resource| resource.does_something()).collect();
    resources.sort_by_key(|resource| (&resource.address, &resource.deposed));
    for resource in resources {
        let sides = resource.change.sides()?;
        fingerprint.add_resource(resource, &sides);
        summary.changes.push(change(resource, &sides));
    }
    for (name, output) in plan.output_changes.iter().filter(|(_, output)| action(output) != Action::NoOp) {
        fingerprint.add_output(name, output, &output.sides()?);
        summary.outputs.push(OutputChange { name: name.clone(), action: action(output) });
    }
    summary.fingerprint = fingerprint.finish();
    Ok(summary)
}

fn action(change: &RawChange) -> Action {
    match change.actions.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["no-op"] => Action::NoOp,
        ["read"] => Action::Read,
        ["create"] => Action::Create,
        ["update"] => Action::Update,
        ["delete"] => Action::Delete,
        ["delete", "create"] => Action::Replace,
        ["create", "delete"] => Action::ReplaceCreateFirst,
        ["forget"] => Action::Forget,
        ["forget", "create"] | ["create", "forget"] => Action::ForgetAndCreate,
        _ => Action::Unknown,
    }
}

fn change(resource: &RawResource, sides: &Sides) -> Change {
    let action = action(&resource.change);
    let mut attributes = Vec::new();
    if action == Action::Update || action.replaces() {
        let names: BTreeSet<&String> = [&sides.before, &sides.after]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|side| side.keys())
            .collect();
        attributes.extend(
            names.into_iter().filter(|name| sides.before.get(name) != sides.after.get(name)).cloned(),
        );
    }
    Change {
        address: resource.address.clone(),
        action,
        deposed: resource.deposed.clone(),
        moved_from: resource.moved_from().map(str::to_owned),
        imported: resource.change.importing.is_some(),
        cause: cause::of(resource, action),
        attributes,
    }
}

#[cfg(test)]
mod tests;
