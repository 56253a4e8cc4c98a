//! Wildcards in AWS policy documents.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ingress::is_world;
use super::table::{at, words};
use crate::model::prose::{Prose, prose};

/// How the names of the condition keys start, after their service, that say who may call.
const NARROWING: [&str; 8] =
    ["source", "principal", "calleraccount", "userid", "viaservice", "vpc", "dataaccesspoint", "username"];

/// With what it is granted on, so that widening that counts as new.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    AllActions { resource: String },
    WholeService { service: String },
    Anyone { action: String },
}

struct Statement {
    allows: bool,
    actions: Vec<String>,
    all_but_some: bool,
    resources: Vec<String>,
    principals: Vec<String>,
    /// Each operator, key and values.
    conditions: Vec<(String, String, Vec<String>)>,
}

impl Grant {
    pub fn words(&self) -> Prose {
        match self {
            Self::AllActions { .. } => prose!("every action (`*`)"),
            Self::WholeService { .. } => prose!("every action of a service on every resource"),
            Self::Anyone { .. } => prose!("any principal (`*`)"),
        }
    }
}

/// At `path` lies a document as JSON text, or the `statement` blocks of `aws_iam_policy_document`.
pub fn grants(objects: &[&Value], path: &str) -> BTreeSet<Grant> {
    let statements =
        objects.iter().flat_map(|object| at(object, path)).flat_map(|value| match value.as_str() {
            Some(text) => at(&serde_json::from_str(text).unwrap_or_default(), "Statement")
                .into_iter()
                .map(Statement::of_json)
                .collect(),
            None => vec![Statement::of_block(value)],
        });
    statements.filter(|statement| statement.allows).flat_map(|statement| statement.grants()).collect()
}

impl Statement {
    fn of_json(json: &Value) -> Self {
        let named = json["Principal"].as_object().into_iter().flat_map(|kinds| kinds.values());
        let mut principals: Vec<String> = named.flat_map(|names| words(names, "")).collect();
        principals
            .extend(json["Principal"].as_str().or(json.get("NotPrincipal").map(|_| "*")).map(str::to_owned));
        let operators = json["Condition"].as_object().into_iter().flatten();
        let conditions = operators.flat_map(|(operator, keys)| {
            keys.as_object()
                .into_iter()
                .flatten()
                .map(|(key, values)| (operator.clone(), key.clone(), words(values, "")))
        });
        Self {
            allows: json["Effect"] != "Deny",
            actions: words(json, "Action"),
            all_but_some: json.get("NotAction").is_some(),
            resources: words(json, "Resource"),
            principals,
            conditions: conditions.collect(),
        }
    }

    fn of_block(block: &Value) -> Self {
        let condition = |condition: &Value| {
            (
                words(condition, "test").concat(),
                words(condition, "variable").concat(),
                words(condition, "values"),
            )
        };
        Self {
            allows: block["effect"] != "Deny",
            actions: words(block, "actions"),
            all_but_some: !words(block, "not_actions").is_empty(),
            resources: words(block, "resources"),
            principals: words(block, "principals.identifiers"),
            conditions: at(block, "condition").into_iter().map(condition).collect(),
        }
    }

    fn grants(&self) -> Vec<Grant> {
        let mut grants = Vec::new();
        if self.all_but_some || self.actions.iter().any(|action| action == "*" || action == "*:*") {
            let resources = if self.resources.is_empty() { &[String::new()][..] } else { &self.resources };
            grants.extend(resources.iter().map(|resource| Grant::AllActions { resource: resource.clone() }));
        }
        // In a resource's own policy, which names principals, `*` is only that resource.
        if self.principals.is_empty() && self.resources.iter().any(|resource| resource == "*") {
            let services = self
                .actions
                .iter()
                .filter_map(|action| action.strip_suffix(":*"))
                .filter(|service| *service != "*");
            grants.extend(services.map(|service| Grant::WholeService { service: service.to_lowercase() }));
        }
        let narrows = |(operator, key, values): &(String, String, Vec<String>)| {
            let name = key.split_once(':').unwrap_or_default().1.to_lowercase();
            let is_open = operator.contains("Not")
                || operator.ends_with("IfExists")
                || values.iter().any(|value| is_world(value));
            !is_open && NARROWING.iter().any(|start| name.starts_with(start))
        };
        if self.principals.iter().any(|principal| principal == "*") && !self.conditions.iter().any(narrows) {
            grants.extend(self.actions.iter().map(|action| Grant::Anyone { action: action.to_lowercase() }));
        }
        grants
    }
}
