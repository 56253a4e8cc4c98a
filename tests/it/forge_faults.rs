//! A forge that fails delays the results. It never loses or repeats them.

use std::time::Duration;

use crate::support::User::Author;
use crate::support::github::Fault;

github_conversation!(a_broken_fetch_is_reported_without_the_token_and_tried_again, |w| {
    let app = w.stack("app");
    w.service.flag("--log-level", "trace");
    w.start(app.backend());
    w.github().drop_git_connections();
    let pr = w.open(app.resource("db", "x"));
    pr.plan_fails();
    pr.summary().says("could not be fetched");

    w.github().recover();
    pr.plan_passes();
    let config = w.service.data_dir().join(format!("mirrors/{}.git/config", w.full_name()));
    let written =
        w.transcript() + &std::fs::read_to_string(config).unwrap() + &format!("{:?}", w.engine.calls());
    assert!(!w.github().tokens().is_empty());
    assert!(w.github().tokens().iter().all(|token| !written.contains(token)));
});

github_conversation!(a_comment_whose_answer_was_lost_is_not_made_twice, |w| {
    let app = w.stack("app");
    w.start(app.backend());
    w.github().fail(Fault::new("POST", "/comments", 502).after_acting());
    w.github().fail(Fault::new("POST", "/statuses/", 500).times(2));
    let pr = w.open(app.resource("db", "x"));
    pr.plan_passes();
    assert_eq!((pr.bot_comments().len(), w.engine.plans("app")), (1, 1));
});

github_conversation!(a_plan_that_could_not_be_shown_never_turns_green_or_is_applied, |w| {
    let app = w.stack("app");
    w.start(app.backend());
    w.github().fail(Fault::new("PATCH", "/comments", 500).always());
    let pr = w.open(app.resource("db", "x"));
    w.wait_until("a second try", || (w.github().requests("PATCH", "/comments").len() > 1).then_some(()));
    pr.plan_is_pending();

    let commit = pr.merge();
    commit.apply_fails();
    w.github().recover();
    pr.alert().says("shown before the merge");
    assert_eq!(w.engine.applies(), 0);
});

github_conversation!(lists_are_read_to_their_last_page, |w| {
    let app = w.stack("app");
    w.github().limit_pages_to(1);
    w.seed(app.backend());
    let pulls = ["a", "b", "c"].map(|name| w.open(app.resource(name, "x")));
    w.service.start();
    for pr in &pulls {
        pr.plan_passes();
    }
});

github_conversation!(a_rate_limit_is_waited_out_and_an_expired_token_renewed, |w| {
    let app = w.stack("app");
    w.start(app.backend());
    w.github().fail(Fault::new("POST", "/statuses/", 429).with_header("retry-after", "2"));
    let pr = w.open(app.counted("db"));
    pr.plan_passes();
    w.settle();
    let tries = w.github().requests("POST", "/statuses/");
    assert_eq!(tries[0].status, Some(429));
    assert!(tries[1].at - tries[0].at >= Duration::from_secs(2));

    w.github().expire_tokens();
    pr.merge().apply_succeeds();
    assert_eq!((w.engine.plans("app"), app.creations("db")), (1, 1));
});

github_conversation!(a_deleted_summary_comes_back_with_the_next_plan, |w| {
    let app = w.stack("app");
    w.start(app.backend());
    let pr = w.open(app.resource("db", "x"));
    pr.plan_passes();
    pr.delete_comment(Author, &pr.summary());
    pr.push(app.resource("cache", "x"));
    pr.plan_passes();
    pr.summary().says("2 to add");
});

github_conversation!(a_token_that_may_not_comment_fails_the_status_and_says_so, |w| {
    let app = w.stack("app");
    w.start(app.backend());
    w.github().fail(Fault::new("POST", "/comments", 403).always());
    let pr = w.open(app.resource("db", "x"));
    assert!(pr.plan_fails().description.contains("403"));
    w.github().recover();
    pr.plan_passes();
});
