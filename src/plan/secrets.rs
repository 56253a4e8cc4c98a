//! Collects the values that a plan or a state shows to be secret.
//!
//! The engines lose a mark where a provider copies a value, so each is then masked wherever it is.

use std::collections::HashSet;

use serde_json::Value;

use super::Unreadable;
use super::json::{RawChange, RawPlan, may_mark, parse};
use crate::model::summary::Action;
use crate::redact::{Redactor, is_telling};

#[derive(Default)]
struct Secrets(HashSet<String>);

pub fn redactor(plan: &RawPlan, base: &Redactor) -> Result<Redactor, Unreadable> {
    let mut secrets = Secrets::default();
    for (prefix, module) in plan.modules() {
        for (name, declared) in &module.variables {
            let given = plan.variables.get(name).filter(|_| prefix.is_empty()).and_then(|given| given.value);
            for raw in [declared.value, given] {
                secrets.add_named(name, &parse(raw)?, &declared.sensitive.into());
            }
        }
        for call in module.module_calls.values() {
            let declared = call.module.iter().flat_map(|module| &module.variables);
            let sensitive: Vec<_> = declared.filter(|(_, variable)| variable.sensitive).collect();
            if !sensitive.is_empty() {
                let arguments = parse(call.expressions)?;
                sensitive.iter().for_each(|(name, _)| secrets.add_all(&arguments[name]["constant_value"]));
            }
        }
    }
    for resource in plan.resources().iter().chain(&plan.resource_drift) {
        secrets.add_change("", &resource.change)?;
    }
    for (name, output) in &plan.output_changes {
        secrets.add_change(name, output)?;
    }
    for state in [&plan.prior_state.values, &plan.values] {
        for resource in state.resources().into_iter().filter(|resource| may_mark(resource.sensitive_values)) {
            secrets.add_named("", &parse(resource.values)?, &parse(resource.sensitive_values)?);
        }
        for (name, output) in &state.outputs {
            secrets.add_named(name, &parse(output.value)?, &output.sensitive.into());
        }
    }
    base.and(secrets.0).map_err(|_| Unreadable::TooManySecrets)
}

impl Secrets {
    fn add_change(&mut self, name: &str, change: &RawChange) -> serde_json::Result<()> {
        if change.may_be_marked() || change.action() != Action::NoOp {
            let sides = change.sides()?;
            for value in [&sides.before, &sides.after] {
                self.add_named(name, value, &sides.before_sensitive);
                self.add_named(name, value, &sides.after_sensitive);
            }
        }
        Ok(())
    }

    fn add_named(&mut self, name: &str, value: &Value, marks: &Value) {
        match value {
            _ if *marks == true => self.add_all(value),
            Value::String(_) if is_telling(name) => self.add_all(value),
            Value::Array(items) => items
                .iter()
                .zip(0..)
                .for_each(|(item, at): (_, usize)| self.add_named(name, item, &marks[at])),
            Value::Object(members) => {
                members.iter().for_each(|(key, member)| self.add_named(key, member, &marks[key]))
            }
            _ => {}
        }
    }

    fn add_all(&mut self, value: &Value) {
        match value {
            Value::String(text) => drop(self.0.insert(text.clone())),
            Value::Number(number) => drop(self.0.insert(number.to_string())),
            Value::Array(items) => items.iter().for_each(|item| self.add_all(item)),
            Value::Object(members) => {
                // A key can be the secret. One that reads as a name would mask that word everywhere.
                let odd = members
                    .keys()
                    .filter(|key| !key.chars().all(|c| c.is_ascii_alphabetic() || "_.".contains(c)));
                self.0.extend(odd.cloned());
                members.values().for_each(|member| self.add_all(member));
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
}
