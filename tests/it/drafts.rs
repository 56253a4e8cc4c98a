//! Drafts cost as little as they can.

use crate::support::User::Author;
use crate::support::settings;

github_conversation!(a_draft_is_planned_last_and_not_again_when_the_base_moves, |w| {
    let [first, idea, urgent] = ["first", "idea", "urgent"].map(|name| w.stack(name));
    w.service.flag("--max-runs", "1");
    w.start(first.backend() + idea.backend() + urgent.backend());
    let gate = w.engine.hold_in("plan", "first");
    w.open(first.resource("db", "x"));
    gate.wait_until_reached();
    let draft = w.open_draft(idea.resource("db", "x"));
    draft.plan_is_pending();
    w.open(urgent.resource("db", "x")).plan_is_pending();
    gate.release();
    draft.plan_passes();
    assert!(w.engine.calls_of("plan", ".")[1].dir.ends_with("urgent"));

    let other = w.open(idea.resource("cache", "x"));
    other.plan_passes();
    other.merge().apply_succeeds();
    assert!(draft.plan_fails().description.starts_with("Draft"));
    w.settle();
    assert_eq!(w.engine.plans("idea"), 2);
    draft.mark_ready();
    draft.plan_passes();
});

github_conversation!(drafts_can_wait_for_a_request, |w| {
    let app = w.stack("app");
    w.start(app.backend() + settings("drafts: on_request"));
    let draft = w.open_draft(app.resource("db", "x"));
    draft.plan_fails();
    draft.summary().says("/plangate plan");
    draft.ask(Author, "/plangate plan");
    draft.plan_passes();
    draft.push(app.resource("db", "y")).plan_fails();
    w.settle();
    assert_eq!(w.engine.plans("app"), 1);
});
