//! Known secrets reach no comment, status, page or log, and are not in clear at rest.

use crate::support::World;

#[track_caller]
fn assert_nothing_leaked(w: &World) {
    w.settle();
    let all = w.transcript() + &w.everything_shown() + &w.store.text();
    assert!(!all.to_uppercase().contains("MARKER"));
    assert!(w.service.variable("PLANGATE_TOKEN").is_none_or(|token| !all.contains(&token)));
}

engine_conversation!(planted_secrets_stay_out_of_a_success_and_of_each_failure, |w| {
    let app = w.stack("app");
    w.with_api()
        .service
        .flag("--log-level", "trace")
        .env("PLANGATE_PLAN_ENV_TF_VAR_passed", "MARKER-from-the-server");
    let variables = "variable \"hidden\" {\n  sensitive = true\n}\n\nvariable \"passed\" {}\n";
    w.start(
        app.backend()
            + app.file("variables.tf", variables)
            + app.file("terraform.tfvars", "hidden = \"MARKER-in-a-file\"\n"),
    );
    let outputs = "output \"copy\" {\n  value = \"url/${nonsensitive(var.hidden)}\"\n}\n\noutput \"marked\" {\n  value     = \"MARKER-in-an-output\"\n  sensitive = true\n}\n";
    let copies = app.resource_with("db", "input = [var.hidden, base64encode(var.passed), \"in the open\"]")
        + app.resource_with("keyed", "for_each = toset([nonsensitive(var.hidden)])");
    let pr = w.open(copies + app.file("outputs.tf", outputs));
    pr.plan_passes();
    pr.summary().says("\"in the open\"").omits("TUFSS0VS");
    pr.merge().apply_succeeds();
    pr.merge_comment().says("copy = \"url/(sensitive)\"").says("marked = (sensitive value)");

    let pr = w.open(app.resource_with("db", "input = cidrhost(var.hidden, 1)"));
    pr.plan_fails();
    pr.summary().says("app/db.tf:2").says("invalid CIDR address: (sensitive)");

    let command = "provisioner \"local-exec\" {\n  command = \"echo ${upper(nonsensitive(var.hidden))} is refused; exit 3\"\n}";
    pr.push(app.resource("db", "x") + app.resource_with("job", command));
    pr.plan_passes();
    pr.merge().apply_fails();
    pr.alert().says("exit status 3").says("(sensitive) is refused");
    assert_nothing_leaked(w);
});

github_conversation!(huge_lines_do_not_hang_a_run_and_a_killed_engine_is_a_failure, |w| {
    let app = w.stack("app");
    w.start(app.backend());
    w.engine
        .wrap("plan", "head -c 5000000 /dev/zero | tr '\\0' x | tee /dev/stderr; echo; \"$engine\" \"$@\"");
    let pr = w.open(app.resource("db", "x"));
    assert!(pr.plan_passes().description.ends_with("1 to add"));

    w.engine.wrap("plan", "\"$engine\" \"$@\"; kill -9 $$");
    pr.push(app.resource("db", "y"));
    pr.plan_fails();
    pr.summary().says("SIGKILL");
});
