//! The built-in rules' table, against the providers' own schemas.

use std::path::Path;

use serde_json::Value;

use crate::support::cli::{Desk, run};
use crate::support::tools;

fn schemas() -> Value {
    let desk = Desk::new();
    let providers =
        ["aws", "azurerm", "google", "kubernetes"].map(|name| format!("provider \"{name}\" {{}}\n"));
    let tofu = |arguments: &[&str]| run(desk.command(tools::path("bin/tofu")).args(arguments), b"");
    desk.write("main.tf", providers.concat());
    let init = tofu(&["init", &format!("-plugin-dir={}", tools::path("providers-cloud").display())]);
    assert_eq!(init.code, 0, "{init:?}");
    tofu(&["providers", "schema", "-json"]).json()["provider_schemas"].take()
}

/// Blocks, attributes of object type and nested attributes all name their members somewhere below.
fn has_path(schema: &Value, path: &[&str]) -> bool {
    let Some((name, rest)) = path.split_first() else { return true };
    if schema["type"] == "dynamic" {
        return true;
    }
    let mut kind = &schema["type"];
    while kind[0] == "list" || kind[0] == "set" {
        kind = &kind[1];
    }
    let typed = kind[1].get(name).map(|member| serde_json::json!({"type": member}));
    let places = [
        &schema["block"]["attributes"],
        &schema["block"]["block_types"],
        &schema["nested_type"]["attributes"],
    ];
    places
        .into_iter()
        .find_map(|place| place.get(name))
        .or(typed.as_ref())
        .is_some_and(|member| has_path(member, rest))
}

fn texts(value: &Value) -> Vec<&str> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
        .collect()
}

fn paths_of(watch: &Value) -> Vec<String> {
    let mut paths: Vec<String> =
        watch["when"].as_object().into_iter().flat_map(|when| when.keys().cloned()).collect();
    paths.extend(texts(&watch["needs_known"]).into_iter().map(str::to_owned));
    for look in watch["look"].as_object().into_iter().flat_map(|kinds| kinds.values()) {
        paths.extend(["path", "sources"].iter().flat_map(|key| texts(&look[key])).map(str::to_owned));
        let allow = look["allow"].as_str().unwrap_or_default();
        paths.extend(
            ["protocol", "ports", "ranges"]
                .iter()
                .flat_map(|key| texts(&look[key]))
                .map(|path| format!("{allow}.{path}")),
        );
    }
    paths.iter().map(|path| format!("{}.{path}", watch["each"].as_str().unwrap_or_default())).collect()
}

#[test]
fn every_type_and_attribute_exists_in_its_provider() {
    let table =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/plan/hazards/table.yaml"));
    let (table, schemas): (Value, _) = (serde_saphyr::from_str(&table.unwrap()).unwrap(), schemas());
    let lists = table["destroys"].as_object().unwrap().values().chain([&table["routine"]]);
    let mut wanted: Vec<(&str, String)> = lists.flat_map(texts).map(|kind| (kind, String::new())).collect();
    for watch in table["watches"].as_array().unwrap() {
        for kind in texts(&watch["types"]) {
            wanted.extend(paths_of(watch).into_iter().chain([String::new()]).map(|path| (kind, path)));
        }
    }
    assert!(wanted.len() > 400);

    wanted.retain(|(kind, path)| {
        let (section, name) = kind
            .strip_prefix("data.")
            .map_or(("resource_schemas", *kind), |name| ("data_source_schemas", name));
        let schema = schemas.as_object().unwrap().values().find_map(|provider| provider[section].get(name));
        !schema.is_some_and(|schema| {
            has_path(schema, &path.split('.').filter(|name| !name.is_empty()).collect::<Vec<_>>())
        })
    });
    assert_eq!(wanted, []);
}
