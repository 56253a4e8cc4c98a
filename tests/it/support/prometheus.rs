//! A real Prometheus, which scrapes the service and evaluates alerts.

use serde_json::Value;

use super::daemon::Daemon;
use super::http::client;
use super::site::API_TOKEN;

pub fn start(site: &str, alerts: &str) -> Daemon {
    let mut daemon = Daemon::prepare("prometheus");
    let target = site.trim_start_matches("http://");
    let job = format!(
        "{{job_name: plangate, authorization: {{credentials: {API_TOKEN}}}, static_configs: [{{targets: ['{target}']}}]}}"
    );
    daemon.write("alerts.yaml", alerts);
    let settings = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [alerts.yaml]\nscrape_configs: [{job}]"
    );
    daemon.write("prometheus.yml", &settings);
    let (mut command, address) = (daemon.command("prometheus"), format!("127.0.0.1:{}", daemon.port));
    let is_ready = |_: &Daemon| {
        client()
            .get(format!("http://{address}/-/ready"))
            .send()
            .is_ok_and(|answer| answer.status().is_success())
    };
    daemon.start(command.args(["--web.listen-address", &address]), "KILL", is_ready);
    daemon
}

/// Their summaries.
pub fn firing(prometheus: &Daemon) -> Vec<String> {
    let answer: Value = client()
        .get(format!("http://127.0.0.1:{}/api/v1/alerts", prometheus.port))
        .send()
        .unwrap()
        .json()
        .unwrap();
    let alerts =
        answer["data"]["alerts"].as_array().unwrap().iter().filter(|alert| alert["state"] == "firing");
    alerts.map(|alert| alert["annotations"]["summary"].as_str().unwrap().to_owned()).collect()
}
