//! Each stack's own engine and version.

use std::io::{Cursor, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;

use crate::support::User::Author;
use crate::support::http::{Listener, Reply, Server};
use crate::support::{file, tools};

fn version_of(program: &str) -> String {
    let mut command = std::process::Command::new(tools::path(program));
    let printed = command.args(["version", "-json"]).env("CHECKPOINT_DISABLE", "1").output().unwrap();
    let answer: serde_json::Value = serde_json::from_slice(&printed.stdout).unwrap();
    answer["terraform_version"].as_str().unwrap().to_owned()
}

/// Releases of the older OpenTofu, whose archive is damaged for as long as `damaged` is set.
fn releases(version: String, damaged: Arc<AtomicBool>) -> Server {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("tofu", SimpleFileOptions::default()).unwrap();
    writeln!(archive, "#!/bin/sh\nexec {:?} \"$@\"", tools::path("old/bin/tofu")).unwrap();
    let archive = archive.finish().unwrap().into_inner();
    Listener::bind().serve(move |request| {
        let body = match request.path.strip_prefix(&format!("/tofu/{version}/tofu_{version}_")) {
            Some("SHA256SUMS") => ["amd64", "arm64"]
                .map(|cpu| {
                    format!("{}  tofu_{version}_linux_{cpu}.zip\n", hex::encode(Sha256::digest(&archive)))
                })
                .concat()
                .into_bytes(),
            Some(_) => [&archive[..], if damaged.load(Ordering::SeqCst) { b"x" } else { b"" }].concat(),
            None => json!({"versions": [{"id": "1.0.0"}, {"id": version}]}).to_string().into_bytes(),
        };
        Some(Reply { body, ..Reply::empty(200) })
    })
}

github_conversation!(a_version_file_chooses_the_engine_of_the_stacks_below_it, |w| {
    let (old, new) = (w.stack("legacy/db"), w.stack("app"));
    let pin = file("legacy/.terraform-version", format!("\u{feff}{}\r\n", version_of("bin/terraform")));
    w.start(old.backend() + new.backend() + pin);
    let pr = w.open(old.resource("r", "x") + new.resource("r", "x"));
    pr.plan_passes();
    pr.merge().apply_succeeds();
    let engine = |stack| w.engine.calls_of("apply", stack)[0].engine.clone();
    assert_eq!([engine("legacy/db"), engine("app")], ["terraform", "tofu"]);
});

github_conversation!(a_required_version_is_downloaded_verified_and_used_again_to_apply, |w| {
    let (version, damaged) = (version_of("old/bin/tofu"), Arc::new(AtomicBool::new(true)));
    let mirror = releases(version.clone(), damaged.clone());
    w.service.flag("--engine-mirror", &mirror.url);
    let app = w.stack("app");
    w.start(app.backend());
    let required = format!("terraform {{\n  required_version = \"<= {version}\"\n}}\n");
    let pr = w.open(app.file("versions.tf", &required) + app.resource("db", "x"));
    pr.plan_fails();
    pr.summary().says("does not match its checksum");

    damaged.store(false, Ordering::SeqCst);
    pr.ask(Author, "/plangate plan");
    pr.plan_passes();
    drop(mirror);
    w.service.restart();
    pr.merge().apply_succeeds();
    assert_eq!(app.state.document().unwrap()["terraform_version"], version);
});

github_conversation!(another_replica_fetches_the_very_engine_that_made_a_plan, |w| {
    w.service.with_timer();
    let version = version_of("old/bin/tofu");
    let mirror = releases(version.clone(), Arc::default());
    w.for_replicas().service.flag("--engine-mirror", &mirror.url);
    let app = w.stack("app");
    w.start(app.backend());
    let pr = w.open(
        app.file("versions.tf", &format!("terraform {{\n  required_version = \"<= {version}\"\n}}\n"))
            + app.resource("db", "x"),
    );
    pr.plan_passes();
    w.service.stop();
    let other = w.replica();
    other.start();
    pr.merge().apply_succeeds();
    assert_eq!(app.state.document().unwrap()["terraform_version"], version);
    w.settle();
});

github_conversation!(a_lock_file_from_another_platform_gets_the_command_and_no_upgrade, |w| {
    let app = w.stack("app");
    w.mirror_older_random();
    w.mirror_newer_random();
    w.start(app.backend());
    let hashes = format!("hashes = [\"h1:{}=\"]", "A".repeat(43));
    let lock = format!(
        "provider \"registry.opentofu.org/hashicorp/random\" {{\n  version = \"3.8.1\"\n  {hashes}\n}}\n"
    );
    let pr = w.open(
        app.file("pet.tf", "resource \"random_pet\" \"name\" {}\n") + app.file(".terraform.lock.hcl", &lock),
    );
    pr.plan_fails();
    pr.summary().says("3.8.1").says("`tofu providers lock -platform=linux_");
});

github_conversation!(a_failed_download_does_not_show_the_mirrors_password, |w| {
    let mirror = Listener::bind().serve(|_| Some(Reply::empty(404)));
    w.service.flag("--engine-mirror", &mirror.url.replace("://", "://user:mirror-password@"));
    let app = w.stack("app");
    w.start(app.backend());
    let pr = w.open(app.file("versions.tf", "terraform {\n  required_version = \"1.6.0\"\n}\n"));
    pr.plan_fails();
    pr.summary().says("404");
    assert!(!w.transcript().contains("mirror-password"));
});
