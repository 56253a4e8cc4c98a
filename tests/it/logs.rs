//! A run's log as it streams. `secrets.rs` searches the finished ones.

use crate::support::settings;

engine_conversation!(a_secret_that_the_apply_makes_is_not_streamed_before_it_is_known, |w| {
    let app = w.stack("app");
    w.with_api().start(app.backend());
    let (stalling, gate) = app.stalling("slow");
    let leak = "provisioner \"local-exec\" {\n  command = \"echo it is ${nonsensitive(random_password.db.result)}\"\n}";
    let password = app
        .file("password.tf", "resource \"random_password\" \"db\" {\n  length  = 20\n  special = false\n}\n");
    let pr = w.open(password + app.resource_with("job", leak) + stalling);
    pr.plan_passes();
    let merged = pr.merge();
    gate.wait_until_reached();
    let log = || w.page("/repos/acme/infra/runs/2/log");
    let live = w.wait_until("the log", || {
        Some(log()).filter(|log| log.contains("terraform_data.job: Creation complete"))
    });
    assert!(
        live.contains("its output follows when the apply has ended") && !live.contains("it is"),
        "{live}"
    );
    assert_eq!(w.stack_becomes("app", "applying")["run"], 2);

    gate.release();
    merged.apply_succeeds();
    assert!(log().contains("(local-exec): it is (sensitive)"), "{}", log());
    let steps = w.api("/runs/acme/infra/2")["run"]["steps"].take();
    assert!(
        steps
            .as_array()
            .unwrap()
            .iter()
            .any(|step| step["step"] == "apply" && step["took"].as_u64() > Some(0))
    );
});

github_conversation!(the_lines_of_a_secret_and_what_prepare_printed_of_one_are_masked, |w| {
    let app = w.stack("app");
    let prepare = settings("stacks: [{dir: app, prepare: [[sh, -c, 'echo made Xk29fjQ7z']]}]");
    let login = app.file(
        "login.tf",
        "variable \"login\" {\n  sensitive = true\n  default   = \"dbadmin\\nXk29fjQ7z\"\n}\n",
    );
    w.with_api().start(app.backend() + prepare);
    let pr = w.open(login + app.provisioned("job", "echo '${nonsensitive(var.login)}'"));
    pr.plan_passes();
    pr.merge().apply_succeeds();
    let shown = w.everything_shown();
    assert!(shown.contains("made (sensitive)") && shown.contains("(local-exec): (sensitive)"));
    assert!(!shown.contains("Xk29") && !shown.contains("dbadmin"));
});
