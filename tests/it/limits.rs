//! Input past a limit gets a clear refusal, from a service whose memory is capped.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::User::{Author, Outsider};
use crate::support::{Files, World, file, settings};

fn start_capped(w: &World) {
    w.start(w.stack("app").backend());
    // Threads' stacks count, though they are hardly touched.
    let cap = Rlimit { current: Some(4 << 30), maximum: None };
    prlimit(Pid::from_raw(w.service.pid().try_into().unwrap()), Resource::Data, cap).unwrap();
}

github_conversation!(a_strangers_oversized_repository_is_refused_and_others_carry_on, |w| {
    start_capped(w);
    let pr = w.open_from_fork(file("notes.md", ""));
    let refused = |words: &str| {
        pr.plan_fails();
        pr.summary().says(words);
    };
    pr.push_repeating_tree(40);
    refused("limit of 1000000 files");
    for (files, words) in [
        (file(&("d/".repeat(300) + "f"), ""), "deeper than the limit of 200"),
        (file("app/big.tf", vec![b' '; (64 << 20) + 1]), "limit of 64 MiB"),
        (settings(&format!("ignore: ['{}']", "?*".repeat(400_000))), "limit of 1000 characters"),
        (settings(&format!("ignore: [{}]", "a*,".repeat(100_000))), "limit of 2000 patterns"),
        (settings(&"[".repeat(100_000)), "recursion limit"),
    ] {
        pr.force_push(files);
        refused(words);
    }
    let chain = (0..500).map(|n| w.stack(&format!("m{n}")).module("next", &format!("../m{}", n + 1)));
    let own =
        w.open(chain.collect::<Files>() + file("m500/main.tf", "") + w.stack("app").module("first", "../m0"));
    own.summary_saying("deeper than the limit of 100");
    own.force_push(w.stack("app").resource("db", "x"));
    own.plan_passes();
});

github_conversation!(endless_output_and_an_oversized_plan_end_the_run, |w| {
    start_capped(w);
    let pr = w.open(file("notes.md", ""));
    for (script, words) in [
        ("exec yes", "printed more than the limit"),
        ("exec yes >&2", "printed more than the limit"),
        ("\"$engine\" \"$@\"; truncate -s 100G ../../plan", "limit of 512 MiB"),
        ("\"$engine\" \"$@\"; truncate -s 100G made", "files made with it are larger than the limit"),
    ] {
        w.engine.wrap("plan", script);
        pr.push(w.stack("app").resource("db", script));
        pr.plan_fails();
        pr.summary().says(words);
    }
});

github_conversation!(a_flood_of_commands_gets_one_refusal_and_others_are_still_heard, |w| {
    w.service.with_timer();
    start_capped(w);
    let pr = w.open(file("notes.md", ""));
    w.webhooks.hold();
    let flood: Vec<_> = (0..40).map(|_| pr.comment(Outsider, "/plangate help")).collect();
    pr.ask(Author, "/plangate help").says("/plangate unlock STACK");
    pr.reply_to(&flood[30]).says("30 commands a minute");
    w.webhooks.release_reversed();
    w.settle();
    assert_eq!(pr.bot_comments().len(), 32);
});
