//! The parts of `show -json` that we read. Values stay unparsed until their change is looked at.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub struct RawPlan<'a> {
    pub format_version: String,
    /// Required, since any other JSON with a `format_version` would read as an empty plan.
    #[serde(rename = "planned_values")]
    _planned_values: serde::de::IgnoredAny,
    #[serde(default)]
    pub errored: bool,
    pub complete: Option<bool>,
    #[serde(default, borrow)]
    pub resource_changes: Vec<RawResource<'a>>,
    #[serde(default, borrow)]
    pub output_changes: BTreeMap<String, RawChange<'a>>,
}

#[derive(Deserialize)]
pub struct RawResource<'a> {
    pub address: String,
    pub previous_address: Option<String>,
    pub deposed: Option<String>,
    pub action_reason: Option<String>,
    #[serde(borrow)]
    pub change: RawChange<'a>,
}

#[derive(Deserialize)]
pub struct RawChange<'a> {
    pub actions: Vec<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    #[serde(borrow)]
    after_unknown: Option<&'a RawValue>,
    #[serde(borrow)]
    before_sensitive: Option<&'a RawValue>,
    #[serde(borrow)]
    after_sensitive: Option<&'a RawValue>,
    #[serde(default)]
    pub replace_paths: Vec<Vec<Value>>,
    pub importing: Option<Value>,
}

pub struct Sides {
    pub before: Value,
    pub after: Value,
    pub unknown: Value,
    pub before_sensitive: Value,
    pub after_sensitive: Value,
}

impl RawResource<'_> {
    pub fn moved_from(&self) -> Option<&str> {
        self.previous_address.as_deref().filter(|previous| *previous != self.address)
    }

    /// Moves and imports are `no-op` too.
    pub fn does_something(&self) -> bool {
        self.change.actions != ["no-op"] || self.moved_from().is_some() || self.change.importing.is_some()
    }
}

impl RawChange<'_> {
    pub fn sides(&self) -> serde_json::Result<Sides> {
        let parse =
            |raw: Option<&RawValue>| raw.map_or(Ok(Value::Null), |raw| serde_json::from_str(raw.get()));
        Ok(Sides {
            before: parse(self.before)?,
            after: parse(self.after)?,
            unknown: parse(self.after_unknown)?,
            before_sensitive: parse(self.before_sensitive)?,
            after_sensitive: parse(self.after_sensitive)?,
        })
    }
}
