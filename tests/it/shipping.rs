//! What comes with the binary.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::cli::{Desk, run};

const TOP: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_package_holds_every_file_that_the_binary_is_built_from() {
    let listed = run(
        Command::new(env!("CARGO"))
            .args(["package", "--list", "--allow-dirty", "--offline"])
            .current_dir(TOP),
        b"",
    );
    let files = ["src", "templates", "LICENSE"]
        .into_iter()
        .flat_map(|dir| walkdir::WalkDir::new(Path::new(TOP).join(dir)));
    for file in files.map(Result::unwrap).filter(|file| file.file_type().is_file()) {
        listed.says(0, &format!("{}\n", file.path().strip_prefix(TOP).unwrap().display()));
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let desk = Desk::new();
    desk.write("completions", desk.plangate(&["completions", "bash"]).stdout);
    let script = "source completions; COMP_WORDS=(plangate serve --plan-o) COMP_CWORD=2; _plangate plangate --plan-o serve; echo $COMPREPLY";
    assert_eq!(run(desk.command("bash").args(["-c", script]), b"").stdout, "--plan-only\n");
}

#[test]
fn the_unit_and_the_container_run_serve_and_not_as_root() {
    let read = |name: &str| fs::read_to_string(Path::new(TOP).join("deploy").join(name)).unwrap();
    let (unit, container) = (read("plangate.service"), read("Containerfile"));
    assert!(unit.contains("\nUser=plangate\n") && unit.contains("\nKillMode=mixed\n"));
    assert!(
        container
            .lines()
            .rfind(|line| line.starts_with("USER"))
            .is_some_and(|line| line == "USER 10001:10001")
    );
    let start =
        unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/plangate ")).unwrap();
    Desk::new().plangate(&start.split(' ').collect::<Vec<_>>()).says(1, "reading /etc/plangate/plangate.env");
}
