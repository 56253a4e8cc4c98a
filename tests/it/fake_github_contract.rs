//! The fake GitHub is only worth testing against while its checker says no to what GitHub would not do.

use serde_json::json;

use crate::support::github::contract::{Operation, webhook};
use crate::support::http::client;
use crate::support::{Engine, Host, World, Writers};

fn check_request(method: &str, target: &str, body: &str) -> Result<(), String> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let operation = Operation::find(method, &format!("/repos/acme/infra{path}"))?;
    operation.check_request(query, body.as_bytes())
}

#[test]
fn right_requests_are_accepted() {
    for (method, target, body) in [
        ("GET", "/pulls?state=open&per_page=100", ""),
        ("GET", "/issues/comments?since=2026-01-01T00:00:00Z", ""),
        ("PATCH", "/issues/comments/7", r#"{"body": "Hello"}"#),
        ("POST", "/statuses/123", r#"{"state": "pending"}"#),
    ] {
        assert_eq!(check_request(method, target, body), Ok(()), "{target}");
    }
}

#[test]
fn wrong_requests_are_rejected_with_the_reason() {
    for (method, target, body, reason) in [
        ("GET", "/commits/123/pull", "", "no such path"),
        ("PUT", "/pulls", "", "no such method"),
        ("GET", "/pulls/seven", "", "`pull_number` is wrong"),
        ("GET", "/pulls?limit=50", "", "no query parameter `limit`"),
        ("GET", "/pulls?state=merged", "", "`state` is wrong"),
        ("GET", "/issues/comments?since=now", "", "`since` is wrong"),
        ("POST", "/statuses/123", "", "not JSON"),
        ("POST", "/statuses/123", r#"{"state": "ok"}"#, "`/state`"),
        ("POST", "/statuses/123", r#"{"url": ""}"#, "no field `url`"),
    ] {
        let error = check_request(method, target, body).unwrap_err();
        assert!(error.contains(reason), "{method} {target}: {error}");
    }
}

#[test]
fn wrong_replies_are_rejected() {
    let get = Operation::find("GET", "/repos/acme/infra/pulls/7").unwrap();
    let check = |known| get.check_reply(200, &get.complete_reply(200, &known));

    assert_eq!(check(json!({"number": 7})), Ok(()));
    assert!(check(json!({"number": "7"})).is_err());
    assert!(check(json!({"number": null})).is_err());
    assert!(check(json!({"state": "merged"})).is_err());
    assert!(get.check_reply(200, &json!({"number": 7})).is_err());
    assert!(get.check_reply(201, &json!({})).is_err());
}

#[test]
fn a_reply_loses_the_fields_that_github_would_not_send() {
    let list = Operation::find("GET", "/repos/acme/infra/pulls").unwrap();
    let reply = list.complete_reply(200, &json!([{"number": 7, "merged": true}]));

    assert_eq!(reply[0]["number"], 7);
    assert_eq!(reply[0].get("merged"), None);
}

#[test]
fn wrong_webhooks_are_rejected() {
    let schema = webhook("pull_request", Some("synchronize"));
    let check = |action| schema.check(&schema.complete(&json!({"action": action})));

    assert_eq!(check("synchronize"), Ok(()));
    assert!(check("synchronized").is_err());
}

#[test]
#[should_panic(expected = "no query parameter `limit`")]
fn a_wrong_request_fails_the_test_at_its_end() {
    let w = World::new(Host::GitHubToken, Engine::Tofu, Writers::Several);
    let url = format!("{}/api/v3/user/repos?limit=50", w.github().address());
    client().get(url).send().unwrap();
}
