//! What spares a run the fetching, hashing and starting of its providers. Each gives the plain result, or fails.
//!
//! The engines neither install nor verify a provider that `TF_REATTACH_PROVIDERS` names, and connect to it only
//! when they need it. `plan` and `apply` never get that variable.

use std::path::Path;

use serde_json::{Value, json};

use super::lock::{self, Pin};
use super::stock::{self, Entry, Stock};
use super::{Result, Rights, Session};
use crate::exec::environment::Variables;
use crate::model::prose::prose;
use crate::model::run::{Cause, Failure};
use crate::model::stack::Stack;

pub(super) const REATTACH: &str = "TF_REATTACH_PROVIDERS";

#[derive(Clone, Default)]
pub struct Shortcuts {
    pub stock: Option<Stock>,
    /// The stock may just have failed this run, and is to forget its providers.
    pub refetches: bool,
    /// The MiB that a plan may take. With it, memory is traded for time.
    pub room: Option<u64>,
}

/// What a session knows of its providers.
#[derive(Default)]
pub(super) struct Supply {
    pub stock: Option<Stock>,
    pub refetches: bool,
    /// As the checkout came.
    pub before: Vec<Pin>,
    pub found: Vec<(Pin, Entry)>,
    /// As `init` left them.
    pub pins: std::sync::OnceLock<Vec<Pin>>,
    pub is_plain: bool,
    pub is_eager: bool,
}

impl Shortcuts {
    /// Call it inside the run's directory: see [`crate::exec::workdir::Workdir::inside`].
    pub(super) fn survey(&self, stack: &Stack, dir: &Path, variables: &Variables) -> Supply {
        let has = |name: &str| dir.join(name).symlink_metadata().is_ok();
        let is_overridden = variables.keys().any(|name| name.starts_with("TF_CLI_ARGS") || name == REATTACH);
        if self.stock.is_none() || stack.terragrunt.is_some() || is_overridden {
            return Supply { is_plain: true, ..Default::default() };
        }
        let supply = Supply { is_eager: self.room.is_some(), ..Default::default() };
        // The repository or its build step could supply a provider, or another lock file.
        if !stack.prepare.is_empty() || has("terraform.d") || has(".terraform/providers") {
            return supply;
        }
        Supply { stock: self.stock.clone(), refetches: self.refetches, before: lock::read(dir), ..supply }
    }

    /// Go's collector takes a fifth of a large provider's time. The limit has it work again when memory runs short.
    pub(super) fn variables(&self) -> Vec<(&'static str, String)> {
        let tuned = |room| [("GOGC", "400".to_owned()), ("GOMEMLIMIT", format!("{}MiB", room / 3))];
        self.room.into_iter().flat_map(tuned).collect()
    }
}

pub(super) fn attachment(socket: &str, protocol: u8, pid: Value) -> Value {
    let address = json!({"Network": "unix", "String": socket});
    json!({"Protocol": "grpc", "ProtocolVersion": protocol, "Pid": pid, "Test": true, "Addr": address})
}

/// For a command that starts no provider, and so need not verify these.
fn passing_over<'a>(pins: impl Iterator<Item = &'a Pin>, env: &Rights) -> Rights {
    let named: serde_json::Map<_, _> =
        pins.map(|pin| (pin.address.clone(), attachment("/dev/null", 5, 1.into()))).collect();
    let mut env = env.clone();
    if !named.is_empty() {
        env.variables.insert(REATTACH.to_owned(), Value::from(named).to_string());
    }
    env
}

impl Session<'_> {
    pub(super) fn rights_to_init(&self) -> Rights {
        passing_over(self.supply.found.iter().map(|(pin, _)| pin), &self.init_env)
    }

    pub(super) fn rights_without_providers(&self) -> Rights {
        passing_over(self.supply.pins.get().into_iter().flatten(), &self.env)
    }

    /// After `init`: puts in what it passed over.
    pub(super) fn settle_providers(&self) -> Result<()> {
        let Supply { found, pins, is_plain, .. } = &self.supply;
        if *is_plain {
            return Ok(());
        }
        let settled =
            self.workdir.inside(|| stock::install(&self.dir, found).map(|()| lock::read(&self.dir)));
        let settled = settled.map_err(|error| {
            Failure::new(
                "providers",
                prose!("Required plugins could not be put in place: {}", error.to_string()),
            )
            .because(Cause::Plugins)
        })?;
        pins.set(settled).ok();
        Ok(())
    }
}
