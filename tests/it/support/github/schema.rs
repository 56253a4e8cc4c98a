//! JSON schemas from GitHub's descriptions, used both to check a value and to complete one.

use jsonschema::{Draft, Validator};
use serde_json::{Map, Value, json};

pub struct Schema {
    tree: Value,
    validator: Validator,
}

impl Schema {
    /// `tree` has its references inlined already.
    pub fn new(mut tree: Value) -> Self {
        admit_nulls(&mut tree);
        let options = jsonschema::options().with_draft(Draft::Draft7);
        let validator = options.should_validate_formats(true).build(&tree).unwrap();
        Self { tree, validator }
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.validator.validate(value).map_err(|error| {
            let reason: String = error.to_string().chars().take(300).collect();
            format!("at `{}`: {reason}", error.instance_path)
        })
    }

    pub fn declares(&self, property: &str) -> bool {
        let mut parts = Vec::new();
        flatten(&self.tree, None, &mut parts);
        parts.iter().any(|part| part["properties"].get(property).is_some())
    }

    pub fn is_textual(&self) -> bool {
        self.tree["type"] == "string"
    }

    /// Shapes what the fake knows to the schema: required fields that it lacks get placeholders,
    /// and fields that the schema lacks are dropped, as `merged` is from a list of pull requests.
    pub fn complete(&self, known: &Value) -> Value {
        complete(&[&self.tree], Some(known))
    }
}

/// OpenAPI 3.0 writes `nullable`, which JSON Schema does not know.
fn admit_nulls(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(admit_nulls),
        Value::Object(fields) => {
            fields.values_mut().for_each(admit_nulls);
            if fields.get("nullable") == Some(&json!(true)) {
                *schema = json!({"anyOf": [schema.take(), {"type": "null"}]});
            }
        }
        _ => {}
    }
}

/// Every schema that applies at once: all parts of an `allOf`, and of a choice the one that `known` names, or the first but null.
fn flatten<'a>(schema: &'a Value, known: Option<&Value>, parts: &mut Vec<&'a Value>) {
    parts.push(schema);
    let all = schema["allOf"].as_array().into_iter().flatten();
    let first = ["oneOf", "anyOf"].map(|choice| {
        let (mut choices, kind) =
            (schema[choice].as_array()?.iter(), known.and_then(|known| known.get("type")));
        let named =
            choices.clone().find(|choice| Some(&choice["allOf"][0]["properties"]["type"]["enum"][0]) == kind);
        named.or_else(|| choices.find(|choice| choice["type"] != "null"))
    });
    for part in all.chain(first.into_iter().flatten()) {
        flatten(part, known, parts);
    }
}

fn complete(schemas: &[&Value], known: Option<&Value>) -> Value {
    let mut parts = Vec::new();
    for schema in schemas {
        flatten(schema, known, &mut parts);
    }
    match known {
        Some(Value::Object(fields)) => complete_object(&parts, fields),
        Some(Value::Array(items)) => {
            let schemas: Vec<_> = parts.iter().filter_map(|part| part.get("items")).collect();
            let items = items.iter().map(|item| complete(&schemas, Some(item)));
            items.collect()
        }
        Some(scalar) => scalar.clone(),
        None if schemas.iter().all(|schema| allows_null(schema)) => Value::Null,
        None => placeholder(&parts),
    }
}

fn complete_object(parts: &[&Value], known: &Map<String, Value>) -> Value {
    let declared: Vec<_> = parts.iter().filter_map(|p| p.get("properties")).collect();
    let schemas_of = |name: &str| -> Vec<_> { declared.iter().filter_map(|p| p.get(name)).collect() };
    let mut object = Map::new();
    for (name, value) in known {
        let schemas = schemas_of(name);
        if declared.is_empty() || !schemas.is_empty() {
            object.insert(name.clone(), complete(&schemas, Some(value)));
        }
    }
    let required = parts.iter().filter_map(|part| part["required"].as_array());
    for name in required.flatten().filter_map(Value::as_str) {
        if !object.contains_key(name) {
            object.insert(name.to_owned(), complete(&schemas_of(name), None));
        }
    }
    Value::Object(object)
}

fn allows_null(schema: &Value) -> bool {
    let lists = |key: &str, item| schema[key].as_array().map(|list| list.contains(&item));
    let typed = lists("type", json!("null")).or(lists("anyOf", json!({"type": "null"})));
    // Some schemas list null as a type, and then rule it out again.
    let ruled_out = lists("enum", Value::Null) == Some(false) || schema.get("oneOf").is_some();
    typed == Some(true) && !ruled_out
}

fn placeholder(parts: &[&Value]) -> Value {
    let keyword = |name: &str| parts.iter().find_map(|part| part.get(name));
    if let Some(choices) = keyword("enum") {
        return choices[0].clone();
    }
    let kinds = parts.iter().filter_map(|part| part.get("type"));
    let mut kinds = kinds.map(|kind| kind.get(0).unwrap_or(kind));
    let kind = kinds.find(|kind| *kind != "null");
    let format = keyword("format").and_then(Value::as_str);
    match (kind.and_then(Value::as_str), format) {
        (Some("string"), Some("date-time")) => json!("2020-01-01T00:00:00Z"),
        (Some("string"), Some("uri" | "uri-template")) => json!("https://unused.invalid/"),
        (Some("string"), Some("email")) => json!("unused@example.com"),
        (Some("string"), _) => json!("unused"),
        (Some("integer" | "number"), _) => json!(0),
        (Some("boolean"), _) => json!(false),
        (Some("array"), _) => json!([]),
        _ => complete_object(parts, &Map::new()),
    }
}
