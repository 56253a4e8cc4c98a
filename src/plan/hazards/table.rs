//! `table.yaml`, which says where each rule looks on each provider.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use super::ingress::Ingress;

pub static TABLE: LazyLock<Table> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("table.yaml")).expect("the built-in table parses"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    destroys: BTreeMap<String, BTreeSet<String>>,
    pub routine: BTreeSet<String>,
    pub targets: Vec<String>,
    watches: Vec<Watch>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    pub rule: String,
    types: BTreeSet<String>,
    #[serde(default)]
    each: String,
    #[serde(default)]
    when: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub needs_known: Vec<String>,
    pub look: Look,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Look {
    Deleted,
    Guard {
        path: String,
        #[serde(rename = "safe")]
        on: Option<Vec<String>>,
        #[serde(default)]
        deleting: bool,
    },
    Risk {
        path: String,
        within: Option<String>,
        is: Vec<String>,
    },
    Ingress(Ingress),
    Policy {
        path: String,
    },
    PublicPolicy {
        path: String,
    },
}

impl Table {
    pub fn destroy_rule(&self, kind: &str) -> Option<&str> {
        self.destroys.iter().find(|(_, kinds)| kinds.contains(kind)).map(|(rule, _)| rule.as_str())
    }

    pub fn watches(&self, kind: &str) -> impl Iterator<Item = &Watch> {
        self.watches.iter().filter(move |watch| watch.types.contains(kind))
    }
}

impl Watch {
    /// The parts of one side that it is about.
    pub fn objects<'a>(&self, side: &'a Value) -> Vec<&'a Value> {
        let fits = |object: &&Value| {
            self.when.iter().all(|(path, allowed)| {
                let word = words(object, path).pop().unwrap_or_default();
                allowed.iter().any(|value| value.eq_ignore_ascii_case(&word))
            })
        };
        at(side, &self.each).into_iter().filter(fits).collect()
    }
}

/// All that lies at a dotted path, through any lists on the way.
pub fn at<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    match (value, path.split_once('.').unwrap_or((path, ""))) {
        (Value::Array(items), _) => items.iter().flat_map(|item| at(item, path)).collect(),
        (Value::Null, _) => Vec::new(),
        (_, ("", _)) => vec![value],

        (_, (name, rest)) => at(&value[name], rest),
    }
}

/// The same, as text.
pub fn words(value: &Value, path: &str) -> Vec<String> {
    at(value, path)
        .into_iter()
        .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        .collect()
}

pub fn is_unknown(unknown: &Value, path: &str) -> bool {
    let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
    ends.flat_map(|end| at(unknown, &path[..end])).any(|mark| *mark == true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::rules::Rule;

    #[test]
    fn the_table_names_only_rules_that_exist() {
        for rule in TABLE.destroys.keys().chain(TABLE.watches.iter().map(|watch| &watch.rule)) {
            assert!(Rule::named(rule).is_some(), "{rule}");
        }
    }
}
