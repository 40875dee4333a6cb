//! The real `valfold controller`, as its ServiceAccount under the shipped role.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::Value;

use super::api::http_get;
use super::audit::Request;
use super::command::{isolated, valfold_binary};
use super::namespace::{Namespace, SHARD_LABEL};
use super::process::{Process, free_port};
use super::text::text;
use super::wait::{eventually, until};

/// A running controller. It is also its [`Process`], for `logs`, `signal` and `kill`.
pub struct Controller {
    process: Process,
    launch: Launch,
    pub(super) namespace: Namespace,
    /// The positions among its writes of those that only answered a barrier.
    pub(super) receipts: Mutex<Vec<usize>>,
}

/// How to start a controller. Change its fields for what [`Namespace::controller`] does not offer.
#[derive(Clone)]
pub struct Launch {
    pub program: std::path::PathBuf,
    pub flags: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The API server, or a proxy for it.
    pub server: String,
    /// A ServiceAccount's token. Each launch has its own, which tells its requests from others'.
    pub token: String,
    pub health_address: String,
    pub metrics_address: String,
    log: String,
    pub(super) namespace: Namespace,
}

impl Namespace {
    /// Starts a controller for the objects of this namespace and its siblings, and waits until it is ready.
    /// `flags` are written `--name=value`, and replace the harness's own of that name.
    #[track_caller]
    pub fn controller(&self, flags: &[&str]) -> Controller {
        let controller = self.launch(flags).spawn();
        controller.until_ready();
        controller
    }

    #[track_caller]
    pub fn launch(&self, flags: &[&str]) -> Launch {
        let [health_address, metrics_address] =
            [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
        let mut all = vec![
            format!("--health-addr={health_address}"),
            format!("--metrics-addr={metrics_address}"),
            format!("--watch-label-selector={SHARD_LABEL}={}", self.shard),
            "--artifact-hosts=127.0.0.1".into(),
            "--min-retry-delay=100ms".into(),
            "--max-retry-delay=2s".into(),
        ];
        all.retain(|default| {
            flags.iter().all(|flag| flag.split('=').next() != default.split('=').next())
        });
        all.extend(flags.iter().map(|flag| flag.to_string()));
        Launch {
            program: valfold_binary(),
            flags: all,
            env: vec![("RUNTIME_NAMESPACE".into(), "flux-system".into())],
            server: self.cluster.server().into(),
            token: self.cluster.token("flux-system", "valfold"),
            health_address,
            metrics_address,
            log: self.cluster.folder().join(&(self.cluster.unique("valfold") + ".log")),
            namespace: self.clone(),
        }
    }
}

impl Launch {
    /// Starts the process without waiting for it to be ready.
    pub fn spawn(&self) -> Controller {
        let namespace = self.namespace.clone();
        Controller {
            process: self.process(),
            launch: self.clone(),
            namespace,
            receipts: Mutex::default(),
        }
    }

    fn process(&self) -> Process {
        let mut command = isolated(&self.program);
        command.arg("controller").args(&self.flags).envs(self.env.iter().cloned());
        command.env("KUBECONFIG", self.namespace.cluster.kubeconfig_for(&self.server, &self.token));
        Process::spawn(&mut command, self.log.as_ref())
    }
}

impl Controller {
    #[track_caller]
    pub fn until_ready(&self) {
        until("the controller to be ready", || {
            self.assert_running();
            self.probe("/readyz") == 200
        });
    }

    /// Kills the process if it still runs and starts another, which continues its log and its requests.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.launch.process();
        self.until_ready();
        if self.launch.flag("--webhook-addr").is_some() {
            self.namespace.until_webhook_answers();
        }
    }

    /// The status code of `/healthz` or `/readyz`; 0 if nothing listens.
    pub fn probe(&self, path: &str) -> u16 {
        http_get(&format!("http://{}{path}", self.launch.health_address)).code
    }

    pub fn metrics_address(&self) -> &str {
        &self.launch.metrics_address
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        let reply = http_get(&format!("http://{}/metrics", self.metrics_address()));
        assert!(reply.is_ok(), "{reply:?}");
        reply.body
    }

    /// Everything that it has asked of the API server, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        let claims =
            BASE64_URL_SAFE_NO_PAD.decode(self.launch.token.split('.').nth(1).unwrap()).unwrap();
        let credential =
            format!("JTI={}", text(&serde_json::from_slice::<Value>(&claims).unwrap()["jti"]));
        self.namespace.cluster.requests(|request| request.credential == credential)
    }

    /// Its writes so far, refused ones included. See also [`Self::writes_during`].
    #[track_caller]
    pub fn writes(&self) -> Vec<Request> {
        eventually("the API server to answer every write", || {
            let writes: Vec<Request> =
                self.requests().into_iter().filter(Request::is_write).collect();
            match writes.iter().find(|write| write.code.is_none()) {
                Some(pending) => Err(pending.to_string()),
                None => Ok(writes),
            }
        })
    }
}

impl std::ops::Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
