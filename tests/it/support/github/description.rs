//! One of GitHub's published OpenAPI documents, parsed only as far as it is used.
//!
//! They run to many megabytes, which a debug build would take seconds to parse in full.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::schema::Schema;
use crate::support::tools;

type Section = HashMap<String, Box<RawValue>>;

#[derive(Deserialize)]
pub struct Description {
    #[serde(default)]
    pub paths: Section,
    #[serde(default)]
    pub webhooks: Section,
    components: HashMap<String, Section>,
    #[serde(skip)]
    schemas: Mutex<HashMap<String, Arc<Schema>>>,
}

impl Description {
    pub fn load(name: &str) -> Self {
        let text = std::fs::read_to_string(tools::path(name)).unwrap();
        serde_json::from_str(&text).unwrap()
    }

    /// The component that `value` refers to, or else `value` itself.
    pub fn resolve(&self, value: &Value) -> Value {
        let Some(reference) = value["$ref"].as_str() else {
            return value.clone();
        };
        let name = reference.strip_prefix("#/components/").unwrap();
        let (section, name) = name.split_once('/').unwrap();
        self.resolve(&parse(&self.components[section][name]))
    }

    /// Compiles a schema, once for the whole process.
    pub fn schema(&self, source: &Value) -> Arc<Schema> {
        let mut schemas = self.schemas.lock().unwrap();
        let compile = || Arc::new(Schema::new(self.inline(source)));
        let schema = schemas.entry(source.to_string()).or_insert_with(compile);
        schema.clone()
    }

    /// The JSON schema of a request's body or of a response.
    pub fn content(&self, message: &Value) -> Option<Arc<Schema>> {
        let message = self.resolve(message);
        let source = message["content"]["application/json"].get("schema")?;
        Some(self.schema(source))
    }

    fn inline(&self, value: &Value) -> Value {
        match value {
            Value::Object(fields) if fields.contains_key("$ref") => self.inline(&self.resolve(value)),
            Value::Object(fields) => fields
                .iter()
                .filter(|(name, _)| !name.starts_with("x-"))
                .map(|(name, field)| (name.clone(), self.inline(field)))
                .collect(),
            Value::Array(items) => items.iter().map(|item| self.inline(item)).collect(),
            scalar => scalar.clone(),
        }
    }
}

pub fn parse(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).unwrap()
}
