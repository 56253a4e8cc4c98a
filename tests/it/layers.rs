//! The crate's own shape: imports point down, the decisions are pure, and each library stays in its module.

use std::fs;
use std::path::Path;

use regex::Regex;

/// Each may import those after it.
const IMPURE: [&str; 10] =
    ["cli", "app", "web", "jobs", "engine", "store", "cluster", "git", "forge", "exec"];
const PURE: [&str; 11] = [
    "atlantis",
    "reconcile",
    "render",
    "ledger",
    "gate",
    "discover",
    "policy",
    "plan",
    "config",
    "redact",
    "model",
];
const HOMES: [(&str, &str); 7] = [
    ("sqlx", "store"),
    ("kube", "cluster"),
    ("k8s_openapi", "cluster"),
    ("octocrab", "forge"),
    ("git2", "git"),
    ("axum", "web"),
    ("regorus", "policy"),
];

/// The top module and the text of each file that goes into the binary, without its tests and comments.
fn sources() -> Vec<(String, String, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&top).into_iter().map(|entry| entry.unwrap().into_path());
    let is_test = Regex::new(r"^(main\.rs|fuzz|simulation)|/tests/|/(tests|layouts|manual)\.rs$").unwrap();
    let source = |file: std::path::PathBuf| {
        let path = file.strip_prefix(&top).unwrap().to_str().unwrap().to_owned();
        (path.ends_with(".rs") && !is_test.is_match(&path)).then(|| {
            let text = fs::read_to_string(&file).unwrap();
            let code = text
                .split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            (path.split(['/', '.']).next().unwrap().to_owned(), code.collect::<Vec<_>>().join("\n"), path)
        })
    };
    files.filter_map(source).collect()
}

#[test]
fn imports_point_down() {
    let rank = |module: &str| {
        IMPURE
            .iter()
            .chain(&PURE)
            .position(|each| *each == module)
            .unwrap_or_else(|| panic!("{module} has no layer"))
    };
    let (import, sources) = (Regex::new(r"\bcrate::(\w+|\{[^}]*\})").unwrap(), sources());
    assert!(sources.len() > 100);
    for (module, text, path) in sources {
        for found in import.captures_iter(&text) {
            for used in found[1]
                .trim_matches(['{', '}'])
                .split(',')
                .map(|used| used.trim().split("::").next().unwrap())
            {
                assert!(rank(used) >= rank(&module), "{path} imports {used}");
            }
        }
        assert!(
            !text.contains(
                &"super::".repeat(path.matches('/').count() + 1 - usize::from(path.ends_with("mod.rs")))
            ),
            "{path} goes round by super"
        );
    }
}

#[test]
fn the_pure_modules_have_no_async_clock_disk_or_network() {
    let effect = Regex::new(r"\basync |\.await\b|::now\(|\b(tokio|tracing|reqwest|getrandom|rustix|tempfile|walkdir)::|\bstd::(fs|env|process|thread)\b|\b(Instant|SystemTime|Tcp\w+|File::\w+)\b|\be?print(ln)?!").unwrap();
    for (_, text, path) in sources().iter().filter(|(module, ..)| PURE.contains(&module.as_str())) {
        assert_eq!(effect.find(text).map(|found| found.as_str()), None, "in {path}");
    }
}

#[test]
fn each_library_stays_in_its_module() {
    for (library, home) in HOMES {
        let used = Regex::new(&format!(r"\b{library}::")).unwrap();
        for (module, _, path) in sources().iter().filter(|(_, text, _)| used.is_match(text)) {
            assert_eq!(module, home, "{path} uses {library}");
        }
    }
}
