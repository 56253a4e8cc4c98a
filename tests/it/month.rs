//! A team's month on one repository, with no laptop and no dummy commit.

use crate::support::User::{Author, Colleague, Reviewer};
use crate::support::{Files, Pull, Stack, World, executable, file, settings};

const SETTINGS: &str = "
stacks:
  - { dir: staging, depends_on: [dev] }
  - { dir: prod, depends_on: [staging], apply: manual }
  - { dir: lambda, prepare: [[./build.sh]] }
gate:
  bots: [colleague]
  protect: [terraform_data.cache]
  never_destroy: [terraform_data.db]
";

struct Team<'w> {
    w: &'w World,
    dev: Stack,
    staging: Stack,
    prod: Stack,
    lambda: Stack,
}

#[track_caller]
fn approve(pr: &Pull) {
    pr.ask(Reviewer, &pr.approve_command());
}

/// Gives the command under that heading, in whichever report has it.
#[track_caller]
fn apply(pr: &Pull, heading: &str) {
    let mut report = pr.bot_says(heading);
    report.body = report.body.split_once(heading).unwrap().1.to_owned();
    pr.ask(Author, &report.command("apply").unwrap()).says("Applying plan");
}

impl<'w> Team<'w> {
    fn rolls_a_change_out(&self) -> Pull<'w> {
        let stages = [&self.dev, &self.staging, &self.prod];
        let pr = self
            .w
            .open(stages.iter().map(|stage| stage.counted("web") + stage.resource("db", "1")).collect());
        pr.plan_passes();
        pr.summary().says("Manual: `prod`");
        let commit = pr.merge();
        pr.alert().says("@author").says("waits for you");
        assert!(commit.apply_is_pending().description.contains("waiting for /plangate apply"));
        assert_eq!(stages.map(|stage| stage.creations("web")), [1, 1, 0]);
        apply(&pr, "Saved plan for `prod`");
        commit.apply_succeeds();
        assert_eq!((self.prod.creations("web"), self.w.engine.plans("prod")), (1, 1));
        pr
    }

    fn puts_drift_and_a_direct_push_right(&self, merged: &Pull) {
        self.staging
            .state
            .edit(|state| state["resources"].as_array_mut().unwrap().retain(|each| each["name"] == "db"));
        merged.ask(Author, "/plangate plan stagin").says("Did you mean `staging`?");
        merged.ask(Author, "/plangate plan staging");
        apply(merged, "for `staging`: 1 to add");
        self.w.wait_until("the drift to go", || (self.staging.creations("web") == 2).then_some(()));

        let pushed = self.w.push(self.dev.resource("cache", "1"));
        assert!(pushed.apply_fails().description.contains("/plangate plan dev"));
        merged.ask(Author, "/plangate plan dev");
        apply(merged, "for `dev`: 1 to add");
        pushed.apply_succeeds();
    }

    fn replaces_a_sick_server(&self) {
        let pr = self.w.open(file("incidents.md", "The web server is sick.\n"));
        pr.plan_passes();
        pr.ask(Author, "/plangate plan dev --replace terraform_data.wbe")
            .says("Did you mean `terraform_data.web`?");
        pr.ask(Author, "/plangate plan dev --replace terraform_data.web");
        pr.summary_saying("1 to replace").says("--replace terraform_data.web");
        pr.push(file("incidents.md", "The web server is replaced.\n")).plan_passes();
        pr.merge().apply_succeeds();
        assert_eq!(self.dev.creations("web"), 2);
    }

    fn builds_a_function_and_leaves_a_broken_stack_out(&self) {
        let code = self.lambda.resource_with("code", "input = file(\"bundle.txt\")");
        let pr = self.w.open(code + self.dev.resource_with("queue", "input = var.nothing"));
        pr.plan_fails();
        pr.summary().says("/plangate defer dev");
        pr.ask(Author, "/plangate defer dev");
        approve(&pr);
        pr.plan_passes();
        let commit = pr.merge();
        pr.merge_comment_saying("`lambda` is applied");
        commit.apply_fails();
        assert_eq!(self.lambda.state.input_of("code").unwrap(), "built");

        let repair = self.w.open(self.dev.resource("queue", "1"));
        approve(&repair);
        repair.plan_passes();
        repair.merge().apply_succeeds();
        commit.apply_succeeds();
    }

    fn is_woken_at_two(&self) {
        let pr = self.w.open(self.dev.remove("cache"));
        let command = pr.approve_command();
        pr.ask(Author, &command).says("--emergency REASON");
        pr.ask(Colleague, &format!("{command} --emergency it is late")).says("not on the emergency list");
        pr.push(self.dev.remove("db")).plan_fails();
        let denied = pr.summary_saying("never-destroy").body;
        let id = &denied.split_once("plan id `").unwrap().1[..10];
        pr.ask(Author, &format!("/plangate approve {id} --emergency down"))
            .says("no emergency lifts a denial");

        pr.force_push(self.dev.remove("cache")).plan_fails();
        pr.ask(Author, &format!("{} --emergency the cache is poisoned", pr.approve_command()))
            .says("Emergency");
        pr.plan_passes();
        pr.merge().apply_succeeds();
        pr.merge_comment().says("the cache is poisoned").says("author");
    }

    fn lets_a_bot_merge_only_what_changes_nothing(&self) {
        let pr = self.w.open_as(Colleague, self.dev.file("versions.tf", "# 1.1\n"));
        pr.plan_passes();
        pr.push(self.dev.resource("queue", "2")).plan_fails();
        pr.summary().says("`bot`");
        approve(&pr);
        pr.plan_passes();
        pr.merge().apply_succeeds();
    }

    fn ships_a_part_and_then_the_rest(&self, draft: &Pull) {
        let pr = self.w.open(self.dev.counted("urgent") + self.dev.counted("later"));
        pr.ask(Author, "/plangate plan dev --target terraform_data.urgent");
        pr.summary_saying("`targeted`");
        approve(&pr);
        pr.plan_passes();
        let commit = pr.merge();
        commit.apply_fails();
        assert_eq!((self.dev.creations("urgent"), self.dev.creations("later")), (1, 0));
        apply(&pr, "for `dev`: 1 to add");
        commit.apply_succeeds();

        draft.summary_saying("Draft: no fresh plan");
        draft.mark_ready();
        draft.plan_passes();
    }
}

gitea_conversation!(a_month_passes_through_saved_plans_alone, |w| {
    crate::support::be_patient();
    let [dev, staging, prod, lambda] = ["dev", "staging", "prod", "lambda"].map(|name| w.stack(name));
    let backends: Files = [&dev, &staging, &prod, &lambda].iter().map(|stack| stack.backend()).collect();
    w.configure_server("emergency: [author]");
    w.service.flag("--reconcile-every", "1s");
    w.start(
        backends
            + settings(SETTINGS)
            + executable("lambda/build.sh", "#!/bin/sh\nprintf built >bundle.txt\n"),
    );
    let team = Team { w, dev, staging, prod, lambda };
    let first = team.rolls_a_change_out();
    let draft = w.open_draft(team.dev.resource("idea", "1"));
    draft.plan_passes();
    team.puts_drift_and_a_direct_push_right(&first);
    team.replaces_a_sick_server();
    team.builds_a_function_and_leaves_a_broken_stack_out();
    team.is_woken_at_two();
    team.lets_a_bot_merge_only_what_changes_nothing();
    team.ships_a_part_and_then_the_rest(&draft);
    assert!(
        w.engine.calls_of("apply", ".").iter().all(|call| call.arguments.last().unwrap().ends_with("/plan"))
    );
    // `--nocapture` shows the month.
    println!("{}", w.transcript());
});
