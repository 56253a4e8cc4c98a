//! Stacks that are removed or renamed.

use crate::support::User::{Admin, Author, Outsider, Reviewer};
use crate::support::{Files, MergeStyle, delete, settings};

github_conversation!(a_removed_stack_is_destroyed_only_on_request_and_with_approval, |w| {
    let app = w.stack("app");
    w.start_applied(app.backend() + app.resource("db", "x"));
    let pr = w.open(delete("app"));
    pr.plan_fails();
    pr.summary().unfolded().says("`app` holds 1 resource").says("`/plangate destroy app`");
    pr.ask(Author, "/plangate destroy other").says("names no removed stack");

    pr.ask(Author, "/plangate destroy app");
    pr.summary_saying("`destroy-stack`").unfolded().says("terraform_data.db");
    pr.ask(Reviewer, &pr.approve_command());
    pr.plan_passes();
    assert_eq!(app.resources(), ["terraform_data.db"]);
    pr.merge().apply_succeeds();
    assert!(app.resources().is_empty());
});

github_conversation!(abandoning_takes_globs_and_leaves_the_states_alone, |w| {
    let stacks = ["old/a", "old/b"].map(|dir| w.stack(dir));
    let files: Files = stacks.iter().map(|stack| stack.backend() + stack.resource("db", "x")).collect();
    w.start_applied(files + w.stack("empty").backend());
    let pr = w.open(delete("old") + delete("empty"));
    pr.plan_fails();
    pr.summary().says("`old/a` holds").says("`old/b` holds").omits("`empty` holds");
    pr.ask(Outsider, "/plangate abandon old/*").omits("Abandoning");

    pr.ask(Author, "/plangate abandon old/*").says("`old/a` and `old/b`");
    pr.plan_passes();
    pr.merge().apply_succeeds();
    assert!(stacks.iter().all(|stack| stack.resources() == ["terraform_data.db"]));
});

github_conversation!(a_removal_merged_without_a_choice_destroys_nothing_until_one_is_made, |w| {
    let app = w.stack("app");
    w.start_applied(app.backend() + app.resource("db", "x"));
    let pr = w.open(delete("app"));
    pr.plan_fails();
    let commit = pr.merge_as(Admin, MergeStyle::Squash);
    commit.apply_fails();
    pr.merge_comment_saying("`/plangate destroy app`");
    assert_eq!(w.engine.applies(), 0);

    pr.ask(Author, "/plangate destroy app");
    pr.ask(Reviewer, &pr.approve_command());
    pr.ask(Author, &pr.apply_command());
    commit.apply_succeeds();
    assert!(app.resources().is_empty());
});

github_conversation!(never_destroy_also_holds_for_a_removed_stack, |w| {
    let app = w.stack("app");
    let rules = settings("stacks:\n  - dir: app\n    gate: { never_destroy: ['*.db'] }\n");
    w.start_applied(app.backend() + app.resource("db", "x") + rules);
    let pr = w.open(delete("app") + delete("plangate.yaml"));
    pr.plan_fails();
    pr.ask(Author, "/plangate destroy app");
    pr.summary_saying("Denied");
    pr.merge_as(Admin, MergeStyle::Commit).apply_fails();
    assert_eq!(app.resources(), ["terraform_data.db"]);
});

github_conversation!(a_rename_is_the_same_stack_unless_its_key_changes, |w| {
    let (old, new) = (w.stack("old"), w.stack("new"));
    w.start_applied(old.backend() + old.resource("db", "x"));
    let pr = w.open(delete("old") + new.backend() + new.resource("db", "x"));
    pr.summary_saying("`old` holds 1 resource").says("built twice");
    pr.ask(Author, "/plangate abandon old");
    pr.approve_command();
    pr.summary().unfolded().says("Needs approval").says("to another place in the `http` backend");
    pr.ask(Author, "/plangate destroy new").says("names no removed stack");

    pr.push(new.backend_at(&old.state));
    pr.plan_passes();
    pr.summary().says("no changes");
    pr.ask(Author, "/plangate destroy old").says("names no removed stack");
    pr.merge().apply_succeeds();
    assert_eq!(old.resources(), ["terraform_data.db"]);
});

github_conversation!(a_destroy_names_who_still_reads_the_stack, |w| {
    let (network, app) = (w.stack("network"), w.stack("app"));
    w.start_applied(crate::stack_order::pair(&network, &app) + network.resource("vpc", "x"));
    let pr = w.open(delete("network"));
    pr.plan_fails();
    pr.ask(Author, "/plangate destroy network");
    pr.summary_saying("its outputs are still read by `app`");
});

github_conversation!(a_destroy_waits_for_the_apply_of_an_earlier_merge, |w| {
    let (network, app) = (w.stack("network"), w.stack("app"));
    w.start_applied(network.backend() + network.resource("vpc", "x") + app.backend());
    let (stalling, gate) = app.stalling("slow");
    let (first, pr) = (w.open(stalling), w.open(delete("network")));
    first.plan_passes();
    pr.plan_fails();
    pr.ask(Author, "/plangate destroy network");
    pr.ask(Reviewer, &pr.approve_command());
    pr.plan_passes();
    first.merge();
    gate.wait_until_reached();
    let commit = pr.merge();
    commit.apply_is_pending();
    assert_eq!(w.store.backlog().runs, 1);
    gate.release();
    commit.apply_succeeds();
    assert!(network.resources().is_empty());
});
