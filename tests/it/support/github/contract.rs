//! Holds requests, replies and webhooks to GitHub's own descriptions of them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::description::{Description, parse};
use super::schema::Schema;

static API: LazyLock<Description> = LazyLock::new(|| Description::load("github/openapi.json"));
static WEBHOOKS: LazyLock<Description> = LazyLock::new(|| Description::load("github/webhooks-openapi.json"));

/// GitHub can answer these to any request, though few operations list them.
const GENERAL_ERRORS: [u16; 4] = [401, 403, 404, 422];

/// The operation that a request addresses.
pub struct Operation {
    /// GitHub's name for it, such as `pulls/get`.
    pub id: String,
    pub arguments: HashMap<String, String>,
    definition: Value,
}

impl Operation {
    /// `path` is without the `/api/v3` prefix.
    pub fn find(method: &str, path: &str) -> Result<Self, String> {
        let segments: Vec<_> = path.split('/').collect();
        let (template, arguments) = API
            .paths
            .keys()
            .filter_map(|template| Some((template, arguments(template, &segments)?)))
            // Where several fit, the one with a literal segment earliest wins.
            .min_by_key(|(template, _)| {
                let variables = template.split('/').map(|part| part.starts_with('{'));
                variables.collect::<Vec<_>>()
            })
            .ok_or("GitHub has no such path")?;
        let definition = parse(&API.paths[template])[method.to_lowercase()].take();
        let id = definition["operationId"].as_str();
        Ok(Self { id: id.ok_or("the path has no such method")?.to_owned(), arguments, definition })
    }

    pub fn check_request(&self, query: &str, body: &[u8]) -> Result<(), String> {
        for (name, value) in &self.arguments {
            self.check_parameter("path", name, value)?;
        }
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            self.check_parameter("query", &name, &value)?;
        }
        self.check_body(body)
    }

    pub fn complete_reply(&self, status: u16, known: &Value) -> Value {
        let schema = self.reply_schema(status);
        schema.map_or_else(|_| known.clone(), |schema| schema.complete(known))
    }

    pub fn check_reply(&self, status: u16, body: &Value) -> Result<(), String> {
        let checked = self.reply_schema(status)?.check(body);
        checked.map_err(|reason| format!("the reply is wrong {reason}"))
    }

    fn check_parameter(&self, place: &str, name: &str, text: &str) -> Result<(), String> {
        let declared = self.definition["parameters"].as_array().into_iter();
        let parameter = declared
            .flatten()
            .map(|parameter| API.resolve(parameter))
            .find(|parameter| parameter["in"] == place && parameter["name"] == name)
            .ok_or_else(|| format!("there is no {place} parameter `{name}`"))?;
        let schema = API.schema(&parameter["schema"]);
        let value = match serde_json::from_str(text) {
            Ok(value) if !schema.is_textual() => value,
            _ => json!(text),
        };
        let checked = schema.check(&value);
        checked.map_err(|reason| format!("the parameter `{name}` is wrong {reason}"))
    }

    fn check_body(&self, body: &[u8]) -> Result<(), String> {
        let declared = &self.definition["requestBody"];
        if body.is_empty() && declared["required"] != true {
            return Ok(());
        }
        let schema = API.content(declared).ok_or("it takes no body")?;
        let body: Value = serde_json::from_slice(body).map_err(|_| "the body is not JSON")?;
        // The schemas allow any extra field, but GitHub would ignore it: a misspelling, surely.
        let mut names = body.as_object().into_iter().flat_map(|body| body.keys());
        if let Some(name) = names.find(|name| !schema.declares(name)) {
            return Err(format!("the body has no field `{name}`"));
        }
        let checked = schema.check(&body);
        checked.map_err(|reason| format!("the body is wrong {reason}"))
    }

    fn reply_schema(&self, status: u16) -> Result<Arc<Schema>, String> {
        match API.content(&self.definition["responses"][status.to_string()]) {
            Some(schema) => Ok(schema),
            None if GENERAL_ERRORS.contains(&status) => {
                Ok(API.schema(&json!({"$ref": "#/components/schemas/basic-error"})))
            }
            None => Err(format!("it never answers {status}")),
        }
    }
}

fn arguments(template: &str, segments: &[&str]) -> Option<HashMap<String, String>> {
    let mut arguments = HashMap::new();
    let mut parts = template.split('/');
    for segment in segments {
        let part = parts.next()?;
        match part.strip_prefix('{').and_then(|p| p.strip_suffix('}')) {
            Some(name) => {
                let (decoded, _) = form_urlencoded::parse(segment.as_bytes()).next()?;
                arguments.insert(name.to_owned(), decoded.into_owned());
            }
            None if part == *segment => {}
            None => return None,
        }
    }
    parts.next().is_none().then_some(arguments)
}

/// The schema of an event's payload. `action` is absent for a push.
pub fn webhook(event: &str, action: Option<&str>) -> Arc<Schema> {
    let name = action.map_or(event.to_owned(), |action| format!("{event}-{action}"));
    let definition = parse(&WEBHOOKS.webhooks[&name.replace('_', "-")]);
    WEBHOOKS.content(&definition["post"]["requestBody"]).unwrap()
}
