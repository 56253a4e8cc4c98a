//! Flags, variables and secrets, and the refusals to start.

use crate::support::WEBHOOK_SECRET;

github_conversation!(it_refuses_to_start_and_says_what_is_missing, |w| {
    w.service.without("PLANGATE_WEBHOOK_SECRET");
    let (code, words) = w.service.refusal_to_start();
    assert!(code == 2 && words.contains("PLANGATE_WEBHOOK_SECRET") && !words.contains("--repos"), "{words}");

    w.service.env("PLANGATE_WEBHOOK_SECRET", WEBHOOK_SECRET).without("--repos");
    let (code, words) = w.service.refusal_to_start();
    assert!(code == 2 && words.contains("--repos") && !words.contains("WEBHOOK_SECRET"), "{words}");

    w.service.flag("--repos", &w.full_name()).env("PATH", "/nowhere");
    let (code, words) = w.service.refusal_to_start();
    assert!(code == 1 && words.contains("tofu is not on PATH"), "{words}");
});

short_conversation!(flags_work_as_variables_and_secrets_as_files, |w| {
    let app = w.stack("app");
    w.service.without("--repos").env("PLANGATE_REPOS", &format!("{}*", w.full_name()));
    w.service.use_variables_for_flags();
    for name in ["PLANGATE_WEBHOOK_SECRET", "PLANGATE_TOKEN"] {
        let file = w.write_file(name, &format!("\u{feff}{}\r\n", w.service.variable(name).unwrap()));
        w.service.without(name).env(&format!("{name}_FILE"), file.to_str().unwrap());
    }
    w.start(app.backend());
    w.open(app.resource("db", "x")).plan_passes();
});

github_conversation!(stored_data_is_never_opened_with_another_key_or_by_an_older_release, |w| {
    w.start(w.stack("app").backend());
    w.settle();
    w.service.stop();

    w.service.env("PLANGATE_SEAL_KEY", &format!("{}=", "A".repeat(43)));
    assert!(w.service.refusal_to_start().1.contains("not the seal key"));
    w.service.without("PLANGATE_SEAL_KEY");
    w.store.sql("INSERT INTO migrations SELECT max(version) + 1, '9.1.0' FROM migrations");
    assert!(w.service.refusal_to_start().1.contains("from a newer plangate, 9.1.0"));
    w.service.run(&["backup", "copy.db"]).says(1, "from a newer plangate");
});

github_conversation!(an_env_file_is_read_as_written_and_a_misspelt_name_is_refused, |w| {
    let app = w.stack("app");
    let with_file =
        |text: &str| w.service.flag("--env-file", w.write_file("plangate.env", text).to_str().unwrap());
    assert!(
        with_file("PLANGATE_PLANONLY=true")
            .refusal_to_start()
            .1
            .contains("Did you mean `PLANGATE_PLAN_ONLY`")
    );
    assert!(with_file("\nKEY=a # b").refusal_to_start().1.contains("line 2: the value of KEY"));
    with_file("PLANGATE_PLAN_ENV_KEY=first\r\nPLANGATE_PLAN_ENV_KEY=k8$Tq2w9\r\n");
    w.start(app.backend());
    w.open(app.resource("db", "x")).plan_passes();
    assert_eq!(w.engine.calls_of("plan", "app")[0].environment["KEY"], "k8$Tq2w9");
});
