use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use super::*;

const KEY: HashKey = HashKey([7; 32]);

fn fixture(name: &str) -> Option<Vec<u8>> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/plans").join(name)).ok()
}

fn one_change(change: Value) -> Summary {
    let plan = json!({"format_version": "1.2", "planned_values": {}, "resource_changes": [{"address": "a.b", "change": change}]});
    summarize(plan.to_string().as_bytes(), &KEY).unwrap()
}

#[test]
fn every_real_plan_is_counted_as_its_engine_counts_it() {
    let expected: BTreeMap<String, BTreeMap<String, usize>> =
        serde_json::from_slice(&fixture("expected.json").unwrap()).unwrap();
    let mut checked = 0;
    for (case, expected) in
        expected.iter().filter(|(case, _)| !case.starts_with("errored") && *case != "targeted")
    {
        for json in
            ["tofu", "terraform"].iter().filter_map(|engine| fixture(&format!("{case}.{engine}.json")))
        {
            let summary = summarize(&json, &KEY).unwrap();
            let counts = serde_json::to_value(summary.counts()).unwrap();
            assert!(expected.iter().all(|(kind, count)| counts[kind] == *count), "{case}: {counts}");
            assert!(!format!("{summary:?}").contains("CANARY"), "{case}");
            assert!(summary.changes.iter().all(|change| !change.action.destroys() || change.cause.is_some()));
            checked += 1;
        }
    }
    assert!(checked > 70);
}

#[test]
fn what_is_not_a_finished_plan_is_never_an_empty_one() {
    assert!(matches!(
        summarize(&fixture("errored_prevent_destroy.tofu.json").unwrap(), &KEY),
        Err(Unreadable::Errored)
    ));
    assert!(matches!(
        summarize(br#"{"format_version": "2.0", "planned_values": {}}"#, &KEY),
        Err(Unreadable::Version(_))
    ));
    assert!(summarize(br#"{"format_version": "1.0", "values": {}}"#, &KEY).is_err());
    assert_eq!(one_change(json!({"actions": ["melt"]})).changes[0].action, Action::Unknown);
}

#[test]
fn a_fingerprint_follows_what_changes_and_nothing_else() {
    let update = |etag: &str, size: &str| {
        let size: Value = serde_json::from_str(size).unwrap();
        one_change(json!({"actions": ["update"], "before": {"etag": etag, "size": 1}, "after": {"etag": etag, "size": size}})).fingerprint
    };
    assert_eq!(update("a", "2"), update("b", "2"));
    assert_ne!(update("a", "12345678901234567890123"), update("a", "12345678901234567890124"));
}
