//! A file outside a stack's inputs never changes its plan.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::checkout::Checkout;
use crate::support::cli::run;
use crate::support::tools;

const DATA: [&str; 6] =
    ["app/a.txt", "app/sub/b.md", "lib/c.txt", "common/d.txt", "common/deep/e.txt", "far/f.txt"];

/// Ways to read a file or a folder, from the stack's own module or from one that it calls.
const READS: [&str; 10] = [
    r#"file("a.txt")"#,
    r#"filesha1("${path.root}/sub/b.md")"#,
    r#"file("${path.module}/../lib/c.txt")"#,
    r#"templatefile("../common/d.txt", {})"#,
    r#"file("../common/${lower("DEEP")}/e.txt")"#,
    r#"[for f in fileset("${path.module}/../common", "**") : file("${path.module}/../common/${f}")]"#,
    r#"file(join("/", [path.module, "..", "far", "f.txt"]))"#,
    r#"file("${dirname(abspath(path.module))}/far/f.txt")"#,
    r#"file("link.txt")"#,
    r#""nothing""#,
];

fn plan(checkout: &Checkout) -> Value {
    let engine = |arguments: &[&str]| {
        let mut command = checkout.0.command(tools::path("bin/tofu"));
        let ended = run(command.arg("-chdir=app").args(arguments), b"");
        assert_eq!(ended.code, 0, "{ended:?}");
        ended
    };
    engine(&["init"]);
    engine(&["plan", "-out=.terraform/plan"]);
    engine(&["show", "-json", ".terraform/plan"]).json()["resource_changes"].take()
}

proptest! {
    #![proptest_config(Config { cases: 12, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn editing_every_file_that_does_not_select_a_stack_leaves_its_plan_alone(own in 0..READS.len(), called in 0..READS.len()) {
        let resource = |read: usize| format!("resource \"terraform_data\" \"r\" {{\n  input = {}\n}}\n", READS[read]);
        let (root, module) = (resource(own) + "module \"m\" {\n  source = \"../lib\"\n}\n", resource(called));
        let mut files = vec![("app/main.tf", &*root), ("lib/main.tf", &module), (".gitignore", ".terraform")];
        files.push(("plangate.yaml", "stacks: [{ dir: app, state: builtin }]"));
        files.extend(DATA.map(|path| (path, "old")));
        let checkout = Checkout::of(&files);
        std::os::unix::fs::symlink("../common/d.txt", checkout.0.path().join("app/link.txt")).unwrap();
        checkout.commit();
        let before = plan(&checkout);

        for path in DATA {
            checkout.0.write(path, "new");
        }
        let reasons = checkout.affected().to_string();
        for path in DATA.iter().filter(|path| reasons.contains(*path)) {
            checkout.0.write(path, "old");
        }
        prop_assert_eq!(plan(&checkout), before);
    }
}
