//! etcd, kube-apiserver and the controllers of Jobs and disruption budgets, for as long as a test needs them.

use std::fs;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::github::auth::APP_KEY;
use crate::support::http::client;

pub struct ControlPlane {
    /// In the order in which they are stopped. The API server is the last but one.
    daemons: Vec<Daemon>,
    url: String,
    pub admin: String,
    http: Client,
}

impl ControlPlane {
    pub fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<ControlPlane>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        let plane = running.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = Arc::downgrade(&plane);
        plane
    }

    fn start() -> Self {
        let [mut etcd, peer, mut server, mut controllers] =
            ["etcd", "etcd", "apiserver", "controllers"].map(Daemon::prepare);
        let [clients, peers] = [&etcd, &peer].map(|daemon| format!("http://127.0.0.1:{}", daemon.port));
        let mut command = etcd.command("etcd");
        command.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        command.args([
            "--initial-advertise-peer-urls",
            &peers,
            "--initial-cluster",
            &format!("default={peers}"),
        ]);
        etcd.start(&mut command, "KILL", |_| client().get(format!("{clients}/health")).send().is_ok());

        let (url, admin) =
            (format!("https://127.0.0.1:{}", server.port), format!("{:032x}", fastrand::u128(..)));
        server.write("tokens", &format!("{admin},admin,admin,system:masters\n"));
        server.write("key.pem", &APP_KEY);
        let mut command = server.command("kube-apiserver");
        command.args([format!("--etcd-servers={clients}"), format!("--secure-port={}", server.port)]).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--cert-dir=certificates",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=key.pem",
            "--service-account-signing-key-file=key.pem",
        ]);
        // Its certificate does not exist yet. plangate and Helm do verify it.
        let http = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        let is_ready = |_: &Daemon| {
            http.get(format!("{url}/readyz"))
                .bearer_auth(&admin)
                .send()
                .is_ok_and(|answer| answer.status() == 200)
        };
        server.start(&mut command, "KILL", is_ready);

        let mut plane = Self { daemons: vec![server, etcd], url, admin, http };
        controllers.write("kubeconfig", &plane.kubeconfig(&plane.admin));
        let mut command = controllers.command("kube-controller-manager");
        command.args([
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=job,disruption",
        ]);
        controllers.start(&mut command, "KILL", |_| true);
        plane.daemons.insert(0, controllers);
        plane
    }

    pub fn kubeconfig(&self, token: &str) -> String {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let authority =
            fs::read(self.daemons[self.daemons.len() - 2].home().join("certificates/apiserver.crt")).unwrap();
        let cluster =
            json!({"server": self.url, "certificate-authority-data": BASE64_STANDARD.encode(authority)});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        config.to_string()
    }

    /// As an administrator.
    pub fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = self
            .http
            .request(method.parse().unwrap(), format!("{}{path}", self.url))
            .bearer_auth(&self.admin);
        let request = if body.is_null() {
            request
        } else {
            request.header("content-type", kind).body(body.to_string())
        };
        let answer = request.send().unwrap();
        (answer.status().as_u16(), answer.json().unwrap_or_default())
    }

    #[track_caller]
    pub fn expect(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, path, body);
        assert!(status < 300, "{method} {path}: {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect("GET", path, Value::Null)
    }
}
