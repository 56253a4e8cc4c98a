//! Planning runs code, so code from someone without write access waits for `allow`.

use crate::support::User::{Outsider, Reviewer};
use crate::support::{Pull, Stack, World};

fn waits_for_allow(w: &World, app: &Stack, pr: &Pull) {
    pr.plan_fails();
    let allow = pr.allow_command();
    pr.ask(Outsider, &allow).says("needs write access");
    pr.ask(Reviewer, "/plangate plan").says("not allowed to run yet");
    assert!(w.engine.calls_of("init", ".").is_empty() && w.engine.calls_of("fmt", ".").is_empty());

    pr.ask(Reviewer, &allow);
    pr.plan_passes();
    pr.push(app.resource("db", "changed after the allow"));
    pr.plan_fails();
    pr.ask(Reviewer, &allow).says("does not name the current head");
    assert_eq!(w.engine.plans("app"), 1);

    pr.ask(Reviewer, &pr.allow_command());
    pr.plan_passes();
    pr.merge().apply_succeeds();
    assert_eq!(app.state.input_of("db").unwrap(), "changed after the allow");
}

short_conversation!(each_commit_from_a_fork_needs_its_own_allow, |w| {
    let app = w.stack("app");
    w.start(app.backend());
    waits_for_allow(w, &app, &w.open_from_fork(app.resource("db", "x")));
});

gitea_conversation!(an_agit_pull_request_counts_as_a_fork, |w| {
    let app = w.stack("app");
    w.start(app.backend());
    waits_for_allow(w, &app, &w.open_by_agit(app.resource("db", "x")));
});

github_conversation!(a_fork_that_takes_the_repositorys_name_is_still_a_fork, |w| {
    let app = w.stack("app");
    w.github().give_forks_the_same_name();
    w.start(app.backend());
    let pr = w.open_from_fork(app.resource("db", "x"));
    pr.allow_command();
    w.settle();
    assert!(w.engine.calls_of("init", ".").is_empty());
});
