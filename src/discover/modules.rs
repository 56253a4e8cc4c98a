//! The directories of a tree that hold configuration files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::facts::{BackendBlock, FactCache, Facts};
use super::tree::Tree;
use crate::config::paths;
use crate::model::stack::EngineKind;

pub struct Modules {
    pub dirs: BTreeMap<String, Module>,
    /// Those that another directory calls.
    pub called: BTreeSet<String>,
}

#[derive(Default)]
pub struct Module {
    /// By path.
    pub files: BTreeMap<String, Arc<Facts>>,
}

/// Whether one of the engines loads a file of this name as configuration.
pub fn is_configuration(path: &str) -> bool {
    let name = paths::file_name(path);
    let stem = name.strip_suffix(".json").unwrap_or(name);
    !name.starts_with('.') && (stem.ends_with(".tf") || stem.ends_with(".tofu"))
}

pub fn is_variables(path: &str) -> bool {
    path.ends_with(".tfvars") || path.ends_with(".tfvars.json")
}

impl Modules {
    pub fn read(tree: &Tree, cache: &mut FactCache) -> Self {
        let mut dirs: BTreeMap<String, Module> = BTreeMap::new();
        let committed_by_mistake = |path: &str| path.split('/').any(|part| part == ".terraform");
        for path in tree.entries.keys().filter(|path| is_configuration(path) && !committed_by_mistake(path)) {
            let facts = tree.file(path).map(|entry| cache.facts(tree, path, entry)).unwrap_or_default();
            dirs.entry(paths::parent(path).to_owned()).or_default().files.insert(path.clone(), facts);
        }
        let calls = dirs.iter().flat_map(|(dir, module)| {
            module.files.values().flat_map(|facts| &facts.calls).map(move |call| (dir, call))
        });
        let called = calls
            .filter_map(|(dir, call)| {
                tree.resolve(&paths::join(dir, &call.source)?).path.filter(|callee| callee != dir)
            })
            .collect();
        Self { dirs, called }
    }
}

impl Module {
    /// Terraform ignores `.tofu` files, and OpenTofu prefers one to the `.tf` file of the same name.
    pub fn is_loaded(&self, path: &str, engine: EngineKind) -> bool {
        let (stem, json) = path.strip_suffix(".json").map_or((path, ""), |stem| (stem, ".json"));
        match (stem.strip_suffix(".tf"), engine) {
            (Some(stem), EngineKind::Tofu) => !self.files.contains_key(&format!("{stem}.tofu{json}")),
            (Some(_), EngineKind::Terraform) | (None, EngineKind::Tofu) => true,
            (None, EngineKind::Terraform) => false,
        }
    }

    /// The backend that the engine would use: that of the last override file, else the plain one.
    pub fn backend(&self, engine: EngineKind) -> Option<&BackendBlock> {
        let overrides = |path: &str| {
            let stem = paths::file_name(path)
                .trim_end_matches(".json")
                .trim_end_matches(".tf")
                .trim_end_matches(".tofu");
            stem == "override" || stem.ends_with("_override")
        };
        let loaded = self.files.iter().filter(|(path, _)| self.is_loaded(path, engine));
        let backends = loaded.filter_map(|(path, facts)| Some((overrides(path), facts.backend.as_ref()?)));
        backends.max_by_key(|(overrides, _)| *overrides).map(|(_, backend)| backend)
    }

    pub fn configures_provider(&self) -> bool {
        self.files.values().any(|facts| facts.configures_provider)
    }
}
