//! What one configuration file says about backends, providers, modules and paths.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hcl_edit::Span;
use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body};
use serde_json::Value;

use super::mentions::{self, Mention};
use super::tree::{Entry, Tree};
use crate::config;
use crate::model::prose::Prose;
use crate::model::rules::PolicyFile;

/// The parser recurses, so it is spared files that nest or run on beyond these.
const DEEPEST_NESTING: usize = 64;
const LARGEST_FILE: usize = 8 << 20;
const MOST_CACHED: usize = 50_000;

#[derive(Debug, Default)]
pub struct Facts {
    pub backend: Option<BackendBlock>,
    pub configures_provider: bool,
    pub calls: Vec<Call>,
    pub mentions: Vec<Mention>,
    /// Each resource that sets `prevent_destroy`, and whether plainly to true.
    pub guards: Vec<(String, bool)>,
    /// Each external data source, and a resource once for each of its provisioners.
    pub programs: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct BackendBlock {
    /// `cloud` for a `cloud` block.
    pub kind: String,
    pub settings: Attributes,
}

/// The value is None where it is not a plain string.
pub type Attributes = BTreeMap<String, Option<String>>;

/// A call of a module in the repository.
#[derive(Debug)]
pub struct Call {
    pub name: String,
    pub source: String,
    pub line: Option<usize>,
}

/// Facts by Git object id, since most files are the same in every tree.
#[derive(Default)]
pub struct FactCache {
    files: HashMap<(String, bool), Arc<Facts>>,
    /// Why each set of policies does not load.
    pub(super) policies: BTreeMap<BTreeSet<PolicyFile>, Option<Prose>>,
}

impl FactCache {
    pub(super) fn facts(&mut self, tree: &Tree, path: &str, entry: &Entry) -> Arc<Facts> {
        if self.files.len() + 100 * self.policies.len() >= MOST_CACHED {
            *self = Self::default();
        }
        let json = path.ends_with(".json");
        let facts = self.files.entry((entry.id.clone(), json)).or_insert_with(|| {
            let text = config::decode(&(tree.blob)(entry));
            Arc::new(if json { Facts::of_json(&text) } else { Facts::of_hcl(&text) })
        });
        Arc::clone(facts)
    }
}

fn parse(text: &str) -> Option<Body> {
    let mut depth = 0_usize;
    let shallow = text.bytes().all(|byte| {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth <= DEEPEST_NESTING
    });
    (shallow && text.len() <= LARGEST_FILE).then(|| text.parse().ok()).flatten()
}

/// The settings in a `-backend-config` file.
pub fn attributes_of(text: &str) -> Option<Attributes> {
    parse(text).map(|body| attributes(&body))
}

fn attributes(body: &Body) -> Attributes {
    body.attributes()
        .map(|attribute| {
            (attribute.key.to_string().trim().to_owned(), attribute.value.as_str().map(str::to_owned))
        })
        .collect()
}

fn is_local(source: &str) -> bool {
    source.starts_with("./") || source.starts_with("../") || source == "." || source == ".."
}

impl Facts {
    fn of_hcl(text: &str) -> Self {
        let mut facts = Self::default();
        if let Some(body) = parse(text) {
            facts.add_body(&body, Some(text));
            return facts;
        }
        // One mistake must not hide the backend, or the stack would seem to have moved.
        for piece in text.replace("\r\n", "\n").split_inclusive("\n}\n") {
            match parse(piece) {
                Some(body) => facts.add_body(&body, None),
                None => facts.guess(piece),
            }
        }
        facts
    }

    fn add_body(&mut self, body: &Body, text: Option<&str>) {
        let mut lines = (0, 1);
        for block in body.blocks() {
            let name = block.labels.iter().map(|label| label.as_str()).collect::<Vec<_>>().join(".");
            match block.ident.as_str() {
                "resource" => {
                    let guard = block
                        .body
                        .get_blocks("lifecycle")
                        .find_map(|each| each.body.get_attribute("prevent_destroy"));
                    let prevents =
                        |value: &Expression| value.as_bool() == Some(true) || value.as_str() == Some("true");
                    self.guards.extend(guard.map(|guard| (name.clone(), prevents(&guard.value))));
                    self.programs.extend(block.body.get_blocks("provisioner").map(|_| name.clone()));
                }
                "data" if name.starts_with("external.") => self.programs.push(format!("data.{name}")),
                "terraform" => {
                    self.backend = block.body.blocks().find_map(backend_block).or(self.backend.take())
                }
                "provider" => self.configures_provider = true,
                "module" => {
                    let source = block.body.get_attribute("source").and_then(|source| source.value.as_str());
                    if let Some(source) = source.filter(|source| is_local(source)) {
                        let line = text.zip(block.span()).map(|(text, span)| {
                            lines = (span.start, lines.1 + text[lines.0..span.start].matches('\n').count());
                            lines.1
                        });
                        self.calls.push(Call { name, source: source.to_owned(), line });
                    }
                }
                _ => {}
            }
        }
        self.mentions.extend(mentions::in_body(body));
    }

    /// Reads text that does not parse, erring towards more.
    fn guess(&mut self, text: &str) {
        let pieces: Vec<&str> = text.split('"').collect();
        for pair in pieces.windows(2) {
            match pair[0].rsplit(['\n', '{']).next().unwrap_or_default().trim_matches([' ', '\t', '=']) {
                "backend" => {
                    self.backend
                        .get_or_insert(BackendBlock { kind: pair[1].to_owned(), ..Default::default() });
                }
                "provider" => self.configures_provider = true,
                "source" if is_local(pair[1]) => {
                    self.calls.push(Call { name: String::new(), source: pair[1].to_owned(), line: None })
                }
                _ => {}
            }
        }
        self.mentions.extend(mentions::in_text(text));
    }

    fn of_json(text: &str) -> Self {
        let mut facts = Self::default();
        let Ok(root) = serde_json::from_str::<Value>(text) else {
            facts.backend = text.contains("\"backend\"").then(BackendBlock::default);
            facts.mentions = mentions::in_text(text);
            return facts;
        };
        for (key, value) in members(&root) {
            match key.as_str() {
                "terraform" => facts.backend = members(value).find_map(json_backend).or(facts.backend),
                "provider" => facts.configures_provider = true,
                "module" => {
                    for (name, call) in members(value) {
                        let source =
                            member(call, "source").and_then(Value::as_str).filter(|source| is_local(source));
                        facts.calls.extend(source.map(|source| Call {
                            name: name.clone(),
                            source: source.to_owned(),
                            line: None,
                        }));
                    }
                }
                "resource" | "data" => {
                    for (kind, name, body) in members(value)
                        .flat_map(|(kind, each)| members(each).map(move |(name, body)| (kind, name, body)))
                    {
                        let address = format!("{kind}.{name}");
                        let guard = member(body, "lifecycle")
                            .and_then(|lifecycle| member(lifecycle, "prevent_destroy"));
                        facts
                            .guards
                            .extend(guard.map(|guard| (address.clone(), *guard == true || *guard == "true")));
                        facts.programs.extend(
                            member(body, "provisioner")
                                .into_iter()
                                .flat_map(members)
                                .map(|_| address.clone()),
                        );
                        facts
                            .programs
                            .extend((key == "data" && kind == "external").then(|| format!("data.{address}")));
                    }
                }
                _ => {}
            }
        }
        facts.mentions = mentions::in_text(&root.to_string());
        facts.mentions.retain(|mention| facts.calls.iter().all(|call| call.source != mention.path));
        facts
    }
}

fn backend_block(block: &Block) -> Option<BackendBlock> {
    let kind = match block.ident.as_str() {
        "backend" => block.labels.first()?.as_str(),
        "cloud" => "cloud",
        _ => return None,
    };
    Some(BackendBlock { kind: kind.to_owned(), settings: attributes(&block.body) })
}

fn json_backend((key, value): (&String, &Value)) -> Option<BackendBlock> {
    let (kind, body) = match key.as_str() {
        "backend" => members(value).next()?,
        "cloud" => (key, value),
        _ => return None,
    };
    let plain = |value: &Value| value.as_str().filter(|text| !text.contains("${")).map(str::to_owned);
    Some(BackendBlock {
        kind: kind.clone(),
        settings: members(body).map(|(key, value)| (key.clone(), plain(value))).collect(),
    })
}

/// In the JSON syntax, any block may be an object or a list of objects.
fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let objects = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    objects.iter().filter_map(Value::as_object).flatten()
}

fn member<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    members(value).find(|(key, _)| *key == name).map(|(_, value)| value)
}
