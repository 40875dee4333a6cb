//! The shipped admission webhook, under a name and for the namespaces of one test.

use serde_json::{Value, json};

use super::cluster::manifests;
use super::controller::{Controller, Launch};
use super::namespace::Namespace;
use super::object::{Object, annotation};
use super::process::free_port;
use super::wait::until;

pub const REACHABLE: &str = "valfold.dev/reachable";

impl Namespace {
    /// This is [`Self::controller`] with a webhook that the API server has been seen to reach.
    #[track_caller]
    pub fn controller_with_webhook(&self, flags: &[&str]) -> Controller {
        let controller = self.launch(flags).with_webhook().spawn();
        controller.until_ready();
        self.until_webhook_answers();
        controller
    }

    /// The MutatingWebhookConfiguration of this namespace and its siblings.
    pub fn webhook(&self) -> Object {
        self.object("MutatingWebhookConfiguration", &self.webhook_name())
    }

    fn webhook_name(&self) -> String {
        format!("valfold-webhook-{}", self.shard)
    }

    /// The shipped configuration and its rights. The Service is left out, so it leads nowhere.
    pub fn webhook_manifests(&self) -> Vec<Value> {
        let (name, shard) = (self.webhook_name(), &self.shard);
        let shipped = json!(manifests("config/webhook")).to_string();
        let mut objects: Vec<Value> =
            serde_json::from_str(&shipped.replace("valfold-webhook", &name)).unwrap();
        objects.retain(|it| it["kind"] != "Service" && it["kind"] != "NetworkPolicy");
        // A namespaceSelector could not tell this test's probe from the others' in flux-system.
        let ours =
            format!("(request.namespace + '-').startsWith('{shard}-') || request.name == '{name}'");
        for webhook in objects[0]["webhooks"].as_array_mut().unwrap() {
            let conditions = webhook["matchConditions"].as_array_mut().unwrap();
            conditions.push(json!({"name": "this-test", "expression": ours}));
        }
        objects
    }

    /// Whether a dry run like the controller's own probe comes back marked.
    #[track_caller]
    pub fn webhook_answers(&self) -> bool {
        let release = self.helm_release_manifest(&self.webhook_name(), json!([]));
        let path = self.api().path_of("", &release) + "?fieldManager=valfold-probe&dryRun=All";
        let answer = self.api().send("PATCH", &path, "application/apply-patch+yaml", &release);
        annotation(&answer.json(), REACHABLE).is_some()
    }

    #[track_caller]
    pub fn until_webhook_answers(&self) {
        self.webhook().until("to be reachable", |it| annotation(it, REACHABLE) == Some("true"));
        until("the webhook to answer", || self.webhook_answers());
    }
}

impl Launch {
    /// Turns the webhook on, at a loopback URL unless the flags name one, and installs its
    /// configuration unless a replica has done so.
    #[track_caller]
    pub fn with_webhook(mut self) -> Self {
        let ns = self.namespace.clone();
        if !ns.webhook().exists() {
            ns.cluster.install(&ns.webhook_manifests());
        }
        let address = format!("127.0.0.1:{}", free_port());
        let address = self.flag("--webhook-addr").map_or(address, String::from);
        let url = format!("https://{address}/");
        let name = ns.webhook_name();
        for (flag, value) in
            [("--webhook-addr", address), ("--webhook-url", url), ("--webhook-name", name)]
        {
            if self.flag(flag).is_none() {
                self.flags.push(format!("{flag}={value}"));
            }
        }
        self
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='))
    }
}
