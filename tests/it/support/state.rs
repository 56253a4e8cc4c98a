//! The engines' `http` state backend, with states and locks that a test can read and disturb.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::http::{Listener, Reply, Request, Server};

type Slots = Arc<Mutex<HashMap<String, Slot>>>;

#[derive(Default)]
struct Slot {
    document: Option<Value>,
    lock: Option<Value>,
    methods: Vec<String>,
    refuses_writes: bool,
    password: Option<String>,
}

pub struct StateBackend {
    server: Server,
    slots: Slots,
}

impl StateBackend {
    pub fn start() -> Self {
        let slots = Slots::default();
        let shared = slots.clone();
        let server = Listener::bind().serve(move |request| {
            let mut slots = shared.lock().unwrap();
            let slot = slots.entry(request.path.clone()).or_default();
            Some(slot.answer(&request))
        });
        Self { server, slots }
    }

    pub fn state(&self, name: &str) -> RemoteState {
        let path = format!("/state/{}", name.replace(['/', '.', ' '], "-"));
        RemoteState { address: format!("{}{path}", self.server.url), path, slots: self.slots.clone() }
    }
}

impl Slot {
    fn answer(&mut self, request: &Request) -> Reply {
        self.methods.push(request.method.clone());
        if self
            .password
            .as_ref()
            .is_some_and(|password| request.basic_credentials() != Some(format!("user:{password}")))
        {
            return Reply::empty(401);
        }
        match (request.method.as_str(), &self.lock) {
            ("POST", _) if self.refuses_writes => return Reply::empty(403),
            ("GET", _) => match &self.document {
                Some(document) => return Reply::json(200, document),
                None => return Reply::empty(404),
            },
            ("LOCK", Some(holder)) => return Reply::json(423, holder),
            ("POST", Some(holder)) if holder["ID"] != json!(request.parameter("ID")) => {
                return Reply::json(423, holder);
            }
            ("LOCK", None) => self.lock = Some(request.json()),
            ("UNLOCK", _) => self.lock = None,
            ("POST", _) => self.document = Some(request.json()),
            ("DELETE", _) => self.document = None,
            _ => return Reply::empty(405),
        }
        Reply::empty(200)
    }
}

/// One state on the backend.
#[derive(Clone)]
pub struct RemoteState {
    pub address: String,
    path: String,
    slots: Slots,
}

impl RemoteState {
    /// The same state, with another spelling of its host.
    pub fn respelled(&self) -> Self {
        Self { address: self.address.replace("127.0.0.1", "localhost"), ..self.clone() }
    }

    /// As `state rm` does.
    pub fn forget(&self, name: &str) {
        self.edit(|state| state["resources"].as_array_mut().unwrap().retain(|each| each["name"] != name));
        self.bump_serial();
    }

    pub fn document(&self) -> Option<Value> {
        self.with(|slot| slot.document.clone())
    }

    /// The addresses of its managed resources, sorted.
    pub fn resources(&self) -> Vec<String> {
        addresses(&self.document().unwrap_or_default())
    }

    /// The `input` of the `terraform_data` resource with this name.
    pub fn input_of(&self, name: &str) -> Option<String> {
        let document = self.document()?;
        let mut resources = document["resources"].as_array()?.iter();
        let resource = resources.find(|resource| resource["name"] == name)?;
        let input = &resource["instances"][0]["attributes"]["input"]["value"];
        input.as_str().map(str::to_owned)
    }

    pub fn bump_serial(&self) {
        self.edit(|state| state["serial"] = json!(state["serial"].as_u64().unwrap() + 1));
    }

    /// Makes it another state with the same contents.
    pub fn change_lineage(&self) {
        self.edit(|state| state["lineage"] = json!("00000000-0000-4000-8000-000000000000"));
    }

    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut document = self.document().expect("the state has been written");
        change(&mut document);
        self.replace(document);
    }

    pub fn replace(&self, document: Value) {
        self.with(|slot| slot.document = Some(document));
    }

    pub fn delete(&self) {
        self.with(|slot| slot.document = None);
    }

    /// Takes the lock, as a colleague's apply from a laptop would.
    pub fn lock(&self, id: &str) {
        let holder = json!({
            "ID": id,
            "Operation": "OperationTypeApply",
            "Who": "colleague@laptop",
            "Created": "2020-01-01T00:00:00Z",
        });
        self.with(|slot| slot.lock = Some(holder));
    }

    pub fn unlock(&self) {
        self.with(|slot| slot.lock = None);
    }

    pub fn refuse_writes(&self) {
        self.with(|slot| slot.refuses_writes = true);
    }

    pub fn accept_writes(&self) {
        self.with(|slot| slot.refuses_writes = false);
    }

    /// With the name `user`.
    pub fn require_password(&self, password: &str) {
        self.with(|slot| slot.password = Some(password.to_owned()));
    }

    pub fn require_no_password(&self) {
        self.with(|slot| slot.password = None);
    }

    pub fn is_locked(&self) -> bool {
        self.with(|slot| slot.lock.is_some())
    }

    /// How many requests with this method (`GET`, `POST`, `LOCK`, `UNLOCK`) it has had.
    pub fn requests(&self, method: &str) -> usize {
        self.with(|slot| slot.methods.iter().filter(|seen| *seen == method).count())
    }

    fn with<T>(&self, action: impl FnOnce(&mut Slot) -> T) -> T {
        let mut slots = self.slots.lock().unwrap();
        action(slots.entry(self.path.clone()).or_default())
    }
}

pub fn addresses(state: &Value) -> Vec<String> {
    let mut addresses = Vec::new();
    let resources = state["resources"].as_array().into_iter().flatten();
    for resource in resources.filter(|resource| resource["mode"] == "managed") {
        let parts = ["module", "type", "name"].map(|part| resource[part].as_str());
        let address = parts.into_iter().flatten().collect::<Vec<_>>().join(".");
        for instance in resource["instances"].as_array().into_iter().flatten() {
            addresses.push(match instance.get("index_key") {
                Some(key) => format!("{address}[{key}]"),
                None => address.clone(),
            });
        }
    }
    addresses.sort();
    addresses
}
