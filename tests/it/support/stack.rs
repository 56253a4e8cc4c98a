//! Well-formatted Terraform text for one directory, and a view of what applying it has done.
//!
//! Each resource has a file of its own, so that pull requests on one stack merge without conflict.

use std::fs;
use std::path::PathBuf;

use super::engine::Gate;
use super::files::{Files, delete, file};
use super::postgres::Database;
use super::state::RemoteState;

pub(super) const BACKEND_FILE: &str = "backend.tf";

pub struct Stack {
    pub dir: String,
    pub state: RemoteState,
    /// Where its provisioners leave their traces.
    traces: PathBuf,
}

impl Stack {
    pub(super) fn new(dir: &str, state: RemoteState, traces: PathBuf) -> Self {
        fs::create_dir_all(&traces).unwrap();
        let dir = dir.to_owned();
        Self { dir, state, traces }
    }

    /// The block that makes the directory a stack, with [`Stack::state`] as its state.
    pub fn backend(&self) -> Files {
        self.backend_at(&self.state)
    }

    pub fn backend_at(&self, state: &RemoteState) -> Files {
        let address = &state.address;
        let text = format!(
            r#"terraform {{
  backend "http" {{
    address        = "{address}"
    lock_address   = "{address}"
    unlock_address = "{address}"
  }}
}}
"#
        );
        self.file(BACKEND_FILE, &text)
    }

    pub fn pg_backend(&self, database: &Database) -> Files {
        let url = database.url();
        let backend = format!("  backend \"pg\" {{\n    conn_str = \"{url}\"\n  }}");
        self.file(BACKEND_FILE, &format!("terraform {{\n{backend}\n}}\n"))
    }

    /// `terraform_data.NAME`, which is updated in place when `input` changes.
    pub fn resource(&self, name: &str, input: &str) -> Files {
        self.resource_with(name, &format!("input = {input:?}"))
    }

    /// `terraform_data.NAME`, which is replaced when `trigger` changes.
    pub fn replaceable(&self, name: &str, trigger: &str) -> Files {
        self.resource_with(name, &format!("triggers_replace = {trigger:?}"))
    }

    /// `terraform_data.NAME[0]` and so on.
    pub fn instances(&self, name: &str, count: usize) -> Files {
        self.resource_with(name, &format!("count = {count}"))
    }

    /// `terraform_data.NAME`, which runs a shell command when it is created.
    pub fn provisioned(&self, name: &str, command: &str) -> Files {
        let body = format!("provisioner \"local-exec\" {{\n  command = {command:?}\n}}");
        self.resource_with(name, &body)
    }

    /// `terraform_data.NAME`, whose creations [`Stack::creations`] counts outside any state.
    pub fn counted(&self, name: &str) -> Files {
        let trace = self.traces.join(name);
        self.provisioned(name, &format!("echo created >> '{}'", trace.display()))
    }

    /// A counted resource whose creation hangs, in the middle of the apply, until it is released.
    pub fn stalling(&self, name: &str) -> (Files, Gate) {
        let gate = Gate { closed: self.traces.join(format!("{name}.gate")), reached: self.traces.join(name) };
        fs::write(&gate.closed, "").unwrap();
        let command = format!(
            "echo created >> '{}'; while [ -e '{}' ]; do sleep 0.05; done",
            gate.reached.display(),
            gate.closed.display(),
        );
        (self.provisioned(name, &command), gate)
    }

    /// `terraform_data.NAME` with any body, which is indented here.
    pub fn resource_with(&self, name: &str, body: &str) -> Files {
        let indented = |line| format!("  {line}").trim_end().to_owned() + "\n";
        let body: String = body.lines().map(indented).collect();
        let text = format!("resource \"terraform_data\" \"{name}\" {{\n{body}}}\n");
        self.file(&format!("{name}.tf"), &text)
    }

    /// A call of the local module at `source`.
    pub fn module(&self, name: &str, source: &str) -> Files {
        let text = format!("module \"{name}\" {{\n  source = \"{source}\"\n}}\n");
        self.file(&format!("{name}.tf"), &text)
    }

    /// Removes a resource or a module call that was written by this name.
    pub fn remove(&self, name: &str) -> Files {
        delete(&self.path(&format!("{name}.tf")))
    }

    pub fn file(&self, name: &str, text: &str) -> Files {
        file(&self.path(name), text)
    }

    /// The addresses in its state, sorted.
    pub fn resources(&self) -> Vec<String> {
        self.state.resources()
    }

    pub fn creations(&self, name: &str) -> usize {
        let trace = fs::read_to_string(self.traces.join(name));
        trace.unwrap_or_default().lines().count()
    }

    fn path(&self, name: &str) -> String {
        match self.dir.as_str() {
            "." => name.to_owned(),
            dir => format!("{dir}/{name}"),
        }
    }
}
