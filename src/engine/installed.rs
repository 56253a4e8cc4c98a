//! Finds the engines on `PATH`, and notices when one is replaced.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::exec::environment::Variables;
use crate::exec::process::{Process, Stop};
use crate::model::stack::EngineKind;

#[derive(Clone)]
pub struct Engine {
    pub kind: EngineKind,
    pub path: PathBuf,
    pub version: String,
}

impl Engine {
    fn is_at_least(&self, release: [u32; 2]) -> bool {
        self.version.split('.').take(2).map(|number| number.parse().unwrap_or(0)).ge(release)
    }

    pub(super) fn init_speaks_json(&self) -> bool {
        self.is_at_least([1, 9])
    }

    /// `apply` needs ephemeral variables again. The others need those in backends, module sources and encryption.
    pub(super) fn takes_var_files(&self, command: &str) -> bool {
        match (command, self.kind) {
            ("plan", _) => true,
            ("fmt", _) | ("workspace", EngineKind::Terraform) => false,
            ("apply", EngineKind::Tofu) => self.is_at_least([1, 11]),
            ("apply", EngineKind::Terraform) => self.is_at_least([1, 10]),
            (_, EngineKind::Tofu) => self.is_at_least([1, 9]),
            (_, EngineKind::Terraform) => self.is_at_least([1, 15]),
        }
    }
}

/// The file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

pub struct Installed {
    path: String,
    known: Mutex<BTreeMap<EngineKind, (Stamp, Engine)>>,
}

impl Installed {
    pub fn on(path: &str) -> Self {
        Self { path: path.to_owned(), known: Mutex::default() }
    }

    /// None when it is not installed.
    pub async fn find(&self, kind: EngineKind) -> anyhow::Result<Option<Engine>> {
        let Some((path, meta)) = locate(&self.path, kind) else { return Ok(None) };
        let stamp = (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec());
        let mut known = self.known.lock().await;
        if known.get(&kind).is_none_or(|(known, _)| *known != stamp) {
            let version = self
                .ask_version(&path)
                .await
                .with_context(|| format!("asking {} for its version", path.display()))?;
            known.insert(kind, (stamp, Engine { kind, path, version }));
        }
        Ok(known.get(&kind).map(|(_, engine)| engine.clone()))
    }

    async fn ask_version(&self, program: &Path) -> anyhow::Result<String> {
        #[derive(Deserialize)]
        struct Version {
            terraform_version: String,
        }
        let env =
            Variables::from([("PATH".into(), self.path.clone()), ("CHECKPOINT_DISABLE".into(), "1".into())]);
        let deadline = Instant::now() + Duration::from_secs(60);
        let process = Process {
            program,
            args: &["version", "-json"],
            dir: Path::new("/"),
            env: &env,
            stdin: Stdio::null(),
            deadline,
            stop: Stop::Kill,
        };
        Ok(serde_json::from_slice::<Version>(&process.run().await?.stdout)?.terraform_version)
    }
}

fn locate(path: &str, kind: EngineKind) -> Option<(PathBuf, Metadata)> {
    let mut candidates =
        std::env::split_paths(path).filter_map(|dir| std::path::absolute(dir.join(kind.program())).ok());
    candidates.find_map(|path| {
        path.metadata()
            .ok()
            .filter(|meta| meta.is_file() && meta.mode() & 0o111 != 0)
            .map(|meta| (path, meta))
    })
}

/// OpenTofu, unless only Terraform is installed.
pub fn default_kind(path: &str) -> EngineKind {
    [EngineKind::Tofu, EngineKind::Terraform]
        .into_iter()
        .find(|kind| locate(path, *kind).is_some())
        .unwrap_or(EngineKind::Tofu)
}
