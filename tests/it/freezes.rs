//! A freeze pauses applies, and nothing else.

use serde_json::json;

use crate::support::site::API_TOKEN;
use crate::support::{User, settings};

github_conversation!(plans_wait_out_a_freeze_and_are_checked_when_it_lifts, |w| {
    let [a, b, dev] = ["prod/a", "prod/b", "dev"].map(|name| w.stack(name));
    w.with_api().service.flag("--reconcile-every", "1h");
    w.start(a.backend() + b.backend() + dev.backend());
    let pr = w.open(a.counted("db") + b.counted("db") + dev.counted("db"));
    pr.plan_passes();
    let mistyped = w.operate(&["freeze", "x", "--stacks", "prod/*,prd"]);
    assert!(mistyped.code == 2 && mistyped.stderr.contains("`prd` matches nothing"), "{mistyped:?}");
    assert!(
        w.operate(&["freeze", "the sale, ask @everyone", "--stacks", "prod/*", "--by", "on call"])
            .stdout
            .starts_with("Freeze 1 covers 2 stacks")
    );
    pr.summary_saying("**Applies to `prod/a` and `prod/b` are frozen**")
        .says("`the sale, ask @everyone`")
        .says("Ready to merge");

    let merged = pr.merge();
    pr.merge_comment_saying("2 of 3 stacks waiting for a freeze to lift").says("`the sale, ask @everyone`");
    w.service.restart();
    w.settle();
    assert!(merged.apply_is_pending().description.contains("freeze"));
    assert_eq!(([&a, &b, &dev].map(|stack| stack.creations("db")), pr.alerts().len()), ([0, 0, 1], 0));
    assert_eq!(w.stack_becomes("prod/a", "behind")["waiting"], true);
    assert!(
        w.operate(&["freezes"])
            .stdout
            .contains("by on call (command line), repositories: all, stacks: prod/*")
    );

    b.state.replace(json!({"version": 4, "serial": 1, "lineage": "other", "outputs": {}, "resources": []}));
    assert_eq!([0, 1], [0; 2].map(|_| w.operate(&["unfreeze", "1"]).code));
    merged.apply_fails();
    pr.alert().says("`prod/b` is **behind**. The saved plan is stale");
    assert_eq!([&a, &b].map(|stack| stack.creations("db")), [1, 0]);
    assert_eq!(w.engine.plans("prod/a"), 2, "it was compared with the real infrastructure, young as it was");
    assert_eq!(w.audit("actor=on call (command line)")[0]["event"], "frozen");
});

github_conversation!(a_freeze_stops_an_apply_on_its_way_and_one_on_command_and_no_rename_escapes_it, |w| {
    let (app, manual) = (w.stack("app"), w.stack("manual"));
    w.with_api().start(
        app.backend() + manual.backend() + settings("stacks: [{dir: manual, name: careful, apply: manual}]"),
    );
    let call = |method, path, body| {
        w.visitor().send(method, path, |request| request.bearer_auth(API_TOKEN).json(&body)).status
    };
    let pr = w.open(app.counted("db"));
    pr.plan_passes();
    let held = w.engine.hold("init");
    let merged = pr.merge();
    held.wait_until_reached();
    assert_eq!(call("POST", "/api/v1/freezes", json!({"reason": "an incident", "stack": ["app"]})), 400);
    assert_eq!(
        call("POST", "/api/v1/freezes", json!({"reason": "an incident", "stacks": ["app", "careful"]})),
        201
    );
    held.release();
    pr.merge_comment_saying("waiting for a freeze to lift");

    let renaming =
        w.open(manual.counted("db") + settings("stacks: [{dir: manual, name: careless, apply: manual}]"));
    renaming.plan_passes();
    let id = renaming.summary().body.split("plan id `").nth(1).unwrap()[..10].to_owned();
    renaming.merge();
    renaming.merge_comment_saying("Its command appears here when the freeze lifts");
    renaming
        .ask(User::Author, &format!("/plangate apply {id}"))
        .says("Nothing was done")
        .says("`an incident`");
    assert_eq!(w.engine.applies(), 0);

    assert_eq!(call("DELETE", "/api/v1/freezes/1", json!({})), 200);
    merged.apply_succeeds();
    renaming.alert().says(&id);
    assert_eq!([app.creations("db"), manual.creations("db")], [1, 0]);
});
