//! A real Chromium, driven through WebDriver. It resolves no name, so it reaches nothing but loopback.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::forge::User;
use super::gitea::PASSWORD;
use super::http::{Listener, client};
use super::process::{Tether, isolated};
use super::{tools, wait};

pub struct Browser {
    session: String,
    driver: Child,
    _tether: Tether,
    _home: TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub fn start() -> Self {
        let (home, url) = (TempDir::with_prefix("plangate-browser-").unwrap(), Listener::bind().url());
        let mut command = isolated(tools::path("bin/chromedriver"));
        command
            .arg(format!("--port={}", url.rsplit(':').next().unwrap()))
            .env("HOME", home.path())
            .env("TMPDIR", home.path());
        let driver = command.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().unwrap();
        let mut browser =
            Self { session: url, _tether: Tether::of_group(&driver, home.path()), driver, _home: home };
        wait::until_ok("chromedriver", || browser.try_call("GET", "/status", Value::Null));
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server";
        let mut args: Vec<&str> = quiet.split_whitespace().collect();
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"binary": tools::path("bin/chromium").canonicalize().unwrap(), "args": args});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let made = browser.call("POST", "/session", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/session/{}", made["sessionId"].as_str().unwrap());
        browser.look_like(1280, "light");
        browser
    }

    fn try_call(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let request = client().request(method.parse().unwrap(), format!("{}{path}", self.session));
        let answer = if body.is_null() { request } else { request.json(&body) }
            .send()
            .map_err(|error| error.to_string())?;
        let (worked, mut answer) = (answer.status().is_success(), answer.json::<Value>().unwrap());
        if worked { Ok(answer["value"].take()) } else { Err(answer["value"]["message"].to_string()) }
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.try_call(method, path, body).unwrap()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("POST", "/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    fn try_evaluate(&self, expression: &str) -> Result<Value, String> {
        self.try_call("POST", "/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.try_evaluate(expression).unwrap()
    }

    pub fn visit(&self, url: &str) -> &Self {
        self.call("POST", "/url", json!({"url": url}));
        self
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        wait::until_ok(&format!("the page to show {text:?}"), || {
            let shown =
                self.try_evaluate("document.readyState == 'complete' ? document.body.innerText : ''")?;
            if shown.as_str().unwrap_or_default().contains(text) { Ok(()) } else { Err(shown.to_string()) }
        });
        self
    }

    #[track_caller]
    pub fn omits(&self, text: &str) -> &Self {
        let shown = self.evaluate("document.body.innerText");
        assert!(!shown.as_str().unwrap().contains(text), "{text:?} should not be in {shown}");
        self
    }

    pub fn press(&self, keys: &str) -> &Self {
        let strokes: Vec<_> = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})))
            .collect();
        self.call(
            "POST",
            "/actions",
            json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}),
        );
        self
    }

    /// Presses Tab until the focus is on a control whose text or label begins so, and checks that this shows.
    #[track_caller]
    pub fn tab_to(&self, label: &str) -> &Self {
        let is_there = |_: &u32| {
            let focused = self
                .press(Self::TAB)
                .evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).innerText ?? ''");
            focused.as_str().unwrap().trim().starts_with(label)
        };
        assert!((0..60).find(is_there).is_some(), "the keyboard does not reach {label:?}");
        assert_ne!(self.evaluate("getComputedStyle(document.activeElement).outlineStyle"), "none");
        self
    }

    #[track_caller]
    pub fn choose(&self, label: &str) -> &Self {
        self.tab_to(label).press(Self::ENTER)
    }

    /// From plangate's page that offers it.
    pub fn sign_in_on_gitea(&self, user: User) -> &Self {
        self.choose("Sign in with Gitea").shows("Remember This Device");
        self.evaluate("document.getElementById('user_name').focus()");
        self.press(&[user.login(), Self::TAB].concat())
            .evaluate("document.getElementById('password').focus()");
        self.press(&[PASSWORD, Self::ENTER].concat()).shows("Authorize Application");
        self.evaluate("document.getElementById('authorize-app').click()");
        self.shows("Sign out")
    }

    pub fn forget_cookies(&self) {
        self.devtools("Network.clearBrowserCookies", json!({}));
    }

    pub fn look_like(&self, width: u32, scheme: &str) -> &Self {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        self
    }

    /// Fails if the page is wider than a phone. With `TEST_SCREENSHOTS` set to a directory, it also leaves pictures there.
    #[track_caller]
    pub fn examine(&self, name: &str) -> &Self {
        for (width, scheme) in [(375, "dark"), (1280, "light")] {
            let overflow =
                self.look_like(width, scheme).evaluate("document.documentElement.scrollWidth - innerWidth");
            if let Some(directory) = std::env::var_os("TEST_SCREENSHOTS") {
                let clip = json!({"x": 0, "y": 0, "width": width, "height": self.evaluate("Math.min(document.documentElement.scrollHeight, 2400)"), "scale": 1});
                let picture = self
                    .devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
                let file = Path::new(&directory).join(format!("{name}-{scheme}.png"));
                std::fs::write(file, BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap())
                    .unwrap();
            }
            assert!(overflow.as_i64().unwrap() <= 0, "{name} is {overflow} pixels wider than {width}");
        }
        self
    }

    /// What the console has had since it was last asked, about pages of `site`.
    pub fn complaints(&self, site: &str) -> Vec<String> {
        let log = self.call("POST", "/se/log", json!({"type": "browser"}));
        let messages =
            log.as_array().unwrap().iter().map(|line| line["message"].as_str().unwrap().to_owned());
        messages.filter(|message| message.contains(site)).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.try_call("DELETE", "", Value::Null);
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}
