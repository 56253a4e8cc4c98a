//! One story with the real AWS provider, and no configuration of the gate.

use crate::support::User::Reviewer;
use crate::support::http::client;
use crate::support::{be_patient, moto, tools};

const PROVIDER: &str = r#"provider "aws" {
  region                      = "us-east-1"
  s3_use_path_style           = true
  skip_credentials_validation = true
  skip_requesting_account_id  = true
}
"#;

fn group(source: &str) -> String {
    format!(
        r#"resource "aws_security_group" "db" {{
  name = "db"

  ingress {{
    protocol    = "tcp"
    from_port   = 5432
    to_port     = 5432
    cidr_blocks = ["{source}"]
  }}

  egress {{
    protocol    = "-1"
    from_port   = 0
    to_port     = 0
    cidr_blocks = ["0.0.0.0/0"]
  }}
}}
"#
    )
}

gitea_conversation!(ordinary_work_passes_and_a_lost_bucket_and_an_open_port_wait_for_approval, |w| {
    be_patient();
    let (app, aws) = (w.stack("app"), moto::url());
    w.service
        .flag("--provider-mirror", tools::path("providers-cloud").to_str().unwrap())
        .flag("--pass-env", "AWS_*,GOGC");
    w.service.env("AWS_ENDPOINT_URL", &aws).env("AWS_EC2_METADATA_DISABLED", "true").env("GOGC", "400");
    w.service.env("AWS_ACCESS_KEY_ID", "test-id").env("AWS_SECRET_ACCESS_KEY", "test-key");
    w.start(app.backend() + app.file("provider.tf", PROVIDER));
    let bucket = || client().head(format!("{aws}/orders")).send().unwrap().status().as_u16();

    let resource = "resource \"aws_s3_bucket\" \"orders\" {\n  bucket = \"orders\"\n}\n";
    let pr = w.open(app.file("bucket.tf", resource) + app.file("group.tf", &group("10.0.0.0/16")));
    pr.plan_passes();
    pr.summary().omits("Findings");
    pr.merge().apply_succeeds();
    assert_eq!(bucket(), 200);

    let pr = w.open(app.remove("bucket") + app.file("group.tf", &group("0.0.0.0/0")));
    pr.plan_fails();
    pr.summary().unfolded().says("data-loss").says("opens `tcp port 5432 to 0.0.0.0/0`");
    pr.ask(Reviewer, &pr.approve_command());
    pr.plan_passes();
    pr.merge().apply_succeeds();
    assert_eq!(bucket(), 404);
});
