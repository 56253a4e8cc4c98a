//! Starts each pod's command as a local process, with the pod's variables, and reports how it fares.
//!
//! It mounts nothing and limits nothing. As a cloud's webhook does, it gives a pod the role that its service account names.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::ControlPlane;
use crate::support::World;
use crate::support::process::{Tether, isolated};

pub struct Kubelet {
    node: Arc<Node>,
    thread: Option<JoinHandle<()>>,
}

struct Node {
    api: Arc<ControlPlane>,
    namespace: String,
    /// The image's.
    path: String,
    dir: PathBuf,
    running: Mutex<BTreeMap<String, (Child, Tether)>>,
    lacks_image: AtomicBool,
    is_off: AtomicBool,
}

impl Kubelet {
    pub(super) fn start(api: Arc<ControlPlane>, namespace: String, w: &World) -> Self {
        let dir = w.dir().join("node");
        fs::create_dir_all(dir.join("bin")).unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_plangate"), dir.join("bin/plangate")).unwrap();
        let path = format!("{}/bin:{}", dir.display(), w.service.variable("PATH").unwrap());
        let (running, lacks_image, is_off) = Default::default();
        let node = Arc::new(Node { api, namespace, path, dir, running, lacks_image, is_off });
        let own = Arc::clone(&node);
        let thread = std::thread::spawn(move || {
            while !own.is_off.load(Ordering::SeqCst) {
                own.api.get(&own.at("pods"))["items"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .for_each(|pod| own.tend(pod));
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        Self { node, thread: Some(thread) }
    }

    /// As the kernel does when a pod runs out of memory. Its engine is the test's to kill.
    pub fn kill_pods(&self) {
        self.node.running.lock().unwrap().values_mut().for_each(|(child, _)| child.kill().unwrap());
    }

    /// As on a node that is dead: they neither answer nor end.
    pub fn freeze_pods(&self) {
        for (child, _) in self.node.running.lock().unwrap().values() {
            kill_process(Pid::from_child(child), Signal::STOP).unwrap();
        }
    }

    pub fn lose_the_image(&self) {
        self.node.lacks_image.store(true, Ordering::SeqCst);
    }

    /// What all pods have printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.node.dir.join("log")).unwrap_or_default()
    }
}

impl Node {
    fn at(&self, path: &str) -> String {
        format!("/api/v1/namespaces/{}/{path}", self.namespace)
    }

    fn report(&self, name: &str, phase: &str, state: Value) {
        let ready = if phase == "Running" { "True" } else { "False" };
        let container = json!({"name": "run", "state": state, "ready": phase == "Running", "restartCount": 0, "image": "", "imageID": ""});
        let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [container]});
        self.api.call("PATCH", &self.at(&format!("pods/{name}/status")), json!({"status": status}));
    }

    fn tend(&self, pod: &Value) {
        let (name, is_deleted) =
            (pod["metadata"]["name"].as_str().unwrap(), pod["metadata"]["deletionTimestamp"].is_string());
        let mut running = self.running.lock().unwrap();
        match running.get_mut(name).map(|(child, _)| (child.try_wait().unwrap(), Pid::from_child(child))) {
            Some((Some(status), _)) => {
                let (code, reason) = status
                    .signal()
                    .map_or((status.code().unwrap_or(1), "Error"), |signal| (128 + signal, "OOMKilled"));
                let state = json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { reason }}});
                self.report(name, if code == 0 { "Succeeded" } else { "Failed" }, state);
                running.remove(name);
            }
            Some((None, pid)) if is_deleted => kill_process(pid, Signal::TERM).unwrap(),
            None if is_deleted => drop(self.api.call(
                "DELETE",
                &self.at(&format!("pods/{name}?gracePeriodSeconds=0")),
                Value::Null,
            )),
            None if pod["status"]["phase"] == "Pending" && self.lacks_image.load(Ordering::SeqCst) => {
                self.report(name, "Pending", json!({"waiting": {"reason": "ImagePullBackOff"}}));
            }
            None if pod["status"]["phase"] == "Pending" => {
                running.extend(self.launch(name, &pod["spec"]).map(|child| (name.to_owned(), child)))
            }
            _ => {}
        }
    }

    /// None while a Secret that it needs is missing.
    fn launch(&self, name: &str, spec: &Value) -> Option<(Child, Tether)> {
        let container = &spec["containers"][0];
        let words: Vec<&str> = container["command"].as_array()?.iter().filter_map(Value::as_str).collect();
        let mut command = isolated(words[0]);
        command.args(&words[1..]).env("PATH", &self.path).current_dir(&self.dir);
        for variable in container["env"].as_array()? {
            let from = &variable["valueFrom"]["secretKeyRef"];
            let value = match variable["value"].as_str() {
                Some(value) => value.to_owned(),
                None => {
                    let (_, secret) = self.api.call(
                        "GET",
                        &self.at(&format!("secrets/{}", from["name"].as_str()?)),
                        Value::Null,
                    );
                    String::from_utf8(
                        BASE64_STANDARD.decode(secret["data"][from["key"].as_str()?].as_str()?).ok()?,
                    )
                    .ok()?
                }
            };
            command.env(variable["name"].as_str()?, value);
        }
        let account =
            self.api.get(&self.at(&format!("serviceaccounts/{}", spec["serviceAccountName"].as_str()?)));
        command.envs(
            account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"]
                .as_str()
                .map(|role| ("AWS_ROLE_ARN", role)),
        );

        // A pod that is bound to no node would be deleted without its time to stop.
        let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": "test"}});
        self.api.call("POST", &self.at(&format!("pods/{name}/binding")), binding);
        self.report(name, "Running", json!({"running": {}}));
        let log = File::options().create(true).append(true).open(self.dir.join("log")).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let tether = Tether::new(&child, "KILL", &self.dir);
        Some((child, tether))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.node.is_off.store(true, Ordering::SeqCst);
        let ended = self.thread.take().map(JoinHandle::join);
        for (child, _) in self
            .node
            .running
            .lock()
            .into_iter()
            .flat_map(|mut running| std::mem::take(&mut *running).into_values())
            .collect::<Vec<_>>()
            .iter_mut()
        {
            child.kill().and_then(|()| child.wait()).ok();
        }
        if std::thread::panicking() {
            eprintln!("===== the pods' log\n{}", self.log());
        } else {
            assert!(matches!(ended, Some(Ok(()))), "the kubelet has failed");
        }
    }
}
