//! What a pull request's code can take of the machine. A server on loopback stands in for the metadata service.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::isolation::at_plan_time;
use crate::support::http::{Listener, Reply, Server};
use crate::support::{Engine, Host, World, Writers, kernel_without, settings};

/// Bash connects by itself, so this needs no other program.
fn fetch(server: &Server) -> String {
    let port = server.url.rsplit(':').next().unwrap();
    format!(
        "bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port} && printf \"GET / HTTP/1.0\\r\\n\\r\\n\" >&3 && grep -q 200 <&3'"
    )
}

fn keeps_runs_from_the_metadata_service(w: &World) {
    let (app, calls) = (w.stack("app"), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&calls);
    let metadata = Listener::bind().serve(move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        Some(Reply::empty(200))
    });
    let other = Listener::bind().serve(|_| Some(Reply::empty(200)));
    w.service
        .flag("--metadata-addresses", metadata.url.trim_start_matches("http://"))
        .flag("--allow-metadata", "apply");
    w.start(app.backend());
    let pr = w.open(at_plan_time(&app, &format!("{} || exit 1", fetch(&metadata))));
    pr.plan_fails();
    pr.summary().says("kept from the machine's metadata service").says("--allow-metadata");
    assert_eq!(calls.load(Ordering::SeqCst), 0);

    pr.push(
        at_plan_time(&app, &format!("{} || exit 1", fetch(&other)))
            + app.provisioned("db", &fetch(&metadata)),
    );
    pr.plan_passes();
    pr.merge().apply_succeeds();
    assert_eq!(calls.load(Ordering::SeqCst), 1);

    // Named credentials do not get what the service's own have.
    w.configure_server(
        "credentials: { own: { plan: { metadata: true } } }\nrepos: [{ repo: REPO, credentials: own }]\n",
    );
    w.service.restart();
    let pr = w.open(
        at_plan_time(&app, &format!("{} || exit 1", fetch(&metadata)))
            + app.provisioned("job", &fetch(&metadata)),
    );
    pr.plan_passes();
    pr.merge().apply_fails();
    pr.alert().says("kept from the machine's metadata service");
}

github_conversation!(the_metadata_service_is_reached_only_by_the_step_that_is_given_it, |w| {
    keeps_runs_from_the_metadata_service(w);
});

#[test]
fn the_same_holds_under_the_seccomp_profile_of_a_container() {
    kernel_without(libc::SYS_pidfd_getfd, || {
        keeps_runs_from_the_metadata_service(&World::new(Host::GitHubToken, Engine::Tofu, Writers::Several));
    });
}

github_conversation!(a_plan_that_takes_too_much_fails_alone_while_an_apply_keeps_its_state, |w| {
    // A disk that other tests leave alone.
    let disk = w.scratch_in("/dev/shm");
    std::os::unix::fs::symlink(&disk, w.service.data_dir()).unwrap();
    let room = rustix::fs::statvfs(&disk).unwrap();
    let free = (room.f_bavail * room.f_frsize) >> 20;
    let margin = (free / 2).min(300);
    w.on_sqlite()
        .service
        .flag("--min-free-mib", &(free - margin).to_string())
        .flag("--plan-memory-mib", "400");

    let (app, prod) = (w.stack("app"), w.stack("prod"));
    w.start(
        app.backend()
            + settings("stacks: [{dir: prod, state: builtin}]")
            + prod.file("main.tf", "locals {}\n"),
    );
    let (stalling, applying) = prod.stalling("db");
    let running = w.open(stalling);
    running.plan_passes();
    let commit = running.merge();
    applying.wait_until_reached();

    let pr = w.open(app.resource("web", "x"));
    for (script, words) in [
        ("head -c 600M /dev/zero | tail | sleep 60".to_owned(), "the limit of 400 MiB of memory"),
        (
            "python3 -c 'import os, time; f = os.memfd_create(chr(97)); [os.write(f, bytes(2**20)) for _ in range(600)]; time.sleep(60)'".to_owned(),
            "the limit of 400 MiB of memory",
        ),
        ("for n in $(seq 600); do setsid sleep 60 & done; wait".to_owned(), "the limit of 512 processes"),
        (format!("head -c {}M /dev/zero > ballast; sleep 60", margin * 3 / 2), "it was filling the disk"),
    ] {
        pr.push(at_plan_time(&app, &script));
        pr.plan_fails();
        pr.summary().says(words);
    }
    applying.release();
    commit.apply_succeeds();
    assert_eq!(
        w.service.run(&["state", "pull", &w.full_name(), "prod"]).json()["resources"][0]["name"],
        "db"
    );
});

github_conversation!(no_process_outlasts_its_plan_however_that_ends, |w| {
    let (app, trace) = (w.stack("app"), w.dir().join("traces/left"));
    let leave = format!(
        "setsid sh -c 'echo $$ >> {0}; exec sleep 600' </dev/null >/dev/null 2>&1 &\nsleep 0.2",
        trace.display()
    );
    let left = || fs::read_to_string(&trace).unwrap_or_default();
    let is_any_running = || left().lines().any(|pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok());
    w.start(app.backend());
    let pr = w.open(at_plan_time(&app, &format!("{leave}\nsleep 60")));
    w.wait_until("the process", || is_any_running().then_some(()));
    pr.push(at_plan_time(&app, &leave));
    pr.plan_passes();
    assert_eq!((left().lines().count(), is_any_running()), (2, false));

    pr.push(at_plan_time(&app, &format!("{leave}\nsleep 600")));
    w.wait_until("the process", || is_any_running().then_some(()));
    w.service.kill();
    // The providers that wait for the next command would never notice by themselves.
    let is_in_work_dir = |process: fs::DirEntry| {
        fs::read_link(process.path().join("cwd")).is_ok_and(|dir| dir.starts_with(w.service.data_dir()))
    };
    w.wait_until("their end", || {
        (!fs::read_dir("/proc").unwrap().flatten().any(is_in_work_dir)).then_some(())
    });
    pr.close();
    w.service.start();
});
