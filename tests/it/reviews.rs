//! The forge's own reviews, and the rule `changed-after-review`.

use crate::support::Review::Approve;
use crate::support::User::{Colleague, Outsider, Reviewer};
use crate::support::file;

short_conversation!(a_plan_that_grows_after_a_review_needs_a_new_review_or_an_approval, |w| {
    w.service.with_timer();
    let app = w.stack("app");
    w.start(app.backend());
    let pr = w.open(app.resource("a", "x") + app.resource("b", "x"));
    pr.plan_passes();
    pr.review(Reviewer, Approve);
    pr.push(app.remove("b") + file("notes.md", "Less\n"));
    pr.plan_passes();

    pr.push(app.resource("a", "altered"));
    pr.plan_fails();
    pr.summary().says("changed-after-review").says("Altered: create `terraform_data.a`");
    pr.review(Outsider, Approve);
    w.settle();
    pr.plan_fails();
    w.webhooks.lose();
    pr.review(Colleague, Approve);
    pr.plan_passes();

    w.webhooks.forward();
    pr.push(app.resource("c", "x"));
    pr.plan_fails();
    pr.ask(Reviewer, &pr.approve_command());
    pr.plan_passes();
    pr.merge().apply_succeeds();
});

github_conversation!(a_review_whose_event_was_lost_still_counts_and_also_at_the_merge, |w| {
    w.service.with_timer();
    let app = w.stack("app");
    w.start(app.backend());
    let pr = w.open(app.resource("a", "x"));
    pr.plan_passes();
    w.webhooks.lose();
    pr.review(Reviewer, Approve);
    pr.push(app.resource("unread", "x"));
    pr.plan_fails();
    assert!(!pr.plan_history().contains(&crate::support::State::Success));

    pr.merge().apply_fails();
    pr.alert().says("not what `reviewer` reviewed");
    assert_eq!(w.engine.applies(), 0);
});
