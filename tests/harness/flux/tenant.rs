//! One test's share of the real Flux: a namespace, a Git repository and valfold.

use std::any::Any;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::super::api::http_post;
use super::super::command::run;
use super::super::controller::{Controller, Launch};
use super::super::namespace::{Namespace, SHARD_LABEL};
use super::super::object::{Object, data};
use super::super::proxy::Proxy;
use super::super::text::text;
use super::super::wait::eventually;
use super::Flux;
use super::site::git;

/// Its namespace has the GitRepository `fleet`, a Receiver for that, and the HelmRepository `charts`.
pub struct Tenant {
    pub ns: Namespace,
    pub controller: Controller,
    flux: &'static Flux,
    _turn: Box<dyn Any>,
}

impl Tenant {
    pub fn new() -> Self {
        let flux = Flux::shared();
        // A test may hold several tenants, so it must not queue behind one that wants Flux alone.
        Self::start(flux, Box::new(flux.undisturbed.read()))
    }

    /// For a test that disturbs Flux itself.
    pub fn alone() -> Self {
        let flux = Flux::shared();
        Self::start(flux, Box::new(flux.undisturbed.write()))
    }

    /// Alone on a Flux whose settings are not tuned for tests.
    pub fn beside_defaults() -> Self {
        let flux = Flux::with_defaults();
        Self::start(flux, Box::new(flux.undisturbed.write()))
    }

    /// valfold's calls go through the proxy.
    pub fn behind_proxy() -> (Self, Proxy) {
        let flux = Flux::shared();
        let proxy = Proxy::start(flux.programs.cluster.api());
        (Self::start_with(flux, Box::new(flux.undisturbed.read()), |it| proxy.spawn(it)), proxy)
    }

    fn start(flux: &'static Flux, turn: Box<dyn Any>) -> Self {
        Self::start_with(flux, turn, |it| it.spawn())
    }

    fn start_with(
        flux: &'static Flux,
        turn: Box<dyn Any>,
        spawn: impl FnOnce(Launch) -> Controller,
    ) -> Self {
        let ns = flux.programs.cluster.namespace();
        let events = format!("--events-addr={}", flux.programs.events_url());
        let controller = spawn(ns.launch(&[&events]).with_webhook());
        controller.until_ready();
        ns.until_webhook_answers();
        let tenant = Self { ns, controller, flux, _turn: turn };
        std::fs::create_dir_all(tenant.path("")).unwrap();
        tenant.git(&["init", "--initial-branch=main"]);
        tenant.git(&["commit", "--allow-empty", "--message=start"]);
        tenant.ns.secret("webhook", &[("token", &tenant.ns.name)]);
        let site = &flux.site.server.url;
        tenant.ns.apply(&format!(
            "
            apiVersion: source.toolkit.fluxcd.io/v1
            kind: GitRepository
            metadata: {{name: fleet}}
            spec: {{interval: 1h, url: '{site}/git/$NAMESPACE', ref: {{branch: main}}}}
            ---
            apiVersion: source.toolkit.fluxcd.io/v1
            kind: HelmRepository
            metadata: {{name: charts}}
            spec: {{interval: 1h, url: '{site}/charts'}}
            ---
            apiVersion: notification.toolkit.fluxcd.io/v1
            kind: Receiver
            metadata: {{name: fleet}}
            spec: {{type: generic, secretRef: {{name: webhook}}, resources: [{{kind: GitRepository, name: fleet}}]}}
            ---
            apiVersion: notification.toolkit.fluxcd.io/v1beta3
            kind: Provider
            metadata: {{name: chat}}
            spec: {{type: generic, address: '{site}/alerts'}}
            "
        ));
        tenant
    }

    /// Runs Git in the repository.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        run(git().current_dir(self.path("")).args(args), "").ok()
    }

    /// Commits these files with whatever is staged, and calls the webhook as a Git host would.
    /// Returns the revision once source-controller has it.
    #[track_caller]
    pub fn push(&self, files: &[(&str, &str)]) -> String {
        for (name, content) in files {
            self.flux.site.folder.write(&self.path(name), content.as_bytes());
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message=change"]);
        let revision = format!("main@sha1:{}", self.git(&["rev-parse", "HEAD"]).trim());
        let receiver = self.ns.object("Receiver", "fleet");
        let receiver = receiver.until("a webhook", |it| it["status"]["webhookPath"].is_string());
        let path = text(&receiver["status"]["webhookPath"]);
        eventually("the Receiver to take the call", || {
            let reply = http_post(&format!("http://{}{path}", self.flux.receiver_address));
            if reply.is_ok() { Ok(()) } else { Err(format!("{reply:?}")) }
        });
        let source = self.ns.object("GitRepository", "fleet");
        source.until(&revision, |source| source["status"]["artifact"]["revision"] == revision);
        revision
    }

    /// A Kustomization that applies the folder `name`, with `more` in its spec.
    #[track_caller]
    pub fn kustomization(&self, name: &str, mut more: Value) -> Object {
        let spec = json!({
            "interval": "1h", "retryInterval": "2s", "prune": true, "path": name,
            "sourceRef": {"kind": "GitRepository", "name": "fleet"},
            "targetNamespace": self.ns.name,
            "commonMetadata": {"labels": {SHARD_LABEL: self.ns.shard}},
        });
        more.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        self.ns.apply_json(json!({
            "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization",
            "metadata": {"name": name}, "spec": more,
        }))
    }

    /// Each Helm revision of the release `name` as `[chart version, values]`, oldest first.
    #[track_caller]
    pub fn helm_revisions(&self, name: &str) -> Value {
        let mut secrets = self.ns.list("Secret");
        secrets.retain(|it| it["metadata"]["labels"]["owner"] == "helm");
        secrets.retain(|it| it["metadata"]["labels"]["name"] == name);
        let decode = |secret: &Value| {
            let packed = BASE64_STANDARD.decode(data(secret, "release").unwrap()).unwrap();
            serde_json::from_reader(flate2::read::GzDecoder::new(&*packed)).unwrap()
        };
        let mut releases: Vec<Value> = secrets.iter().map(decode).collect();
        releases.sort_by_key(|release| release["version"].as_u64());
        // helm-controller appends its digest to the version of a chart from an OCIRepository.
        let version =
            |it: &Value| json!(text(&it["chart"]["metadata"]["version"]).split('+').next());
        releases.iter().map(|it| json!([version(it), it["config"]])).collect()
    }

    /// Waits until the Provider `chat` has been sent an alert whose message holds `part`.
    #[track_caller]
    pub fn until_alert(&self, part: &str) -> Value {
        eventually(&format!("an alert with {part:?}"), || {
            let alerts = self.flux.site.alerts.lock();
            let mut ours =
                alerts.iter().filter(|it| it["involvedObject"]["namespace"] == self.ns.name);
            let found = ours.find(|alert| text(&alert["message"]).contains(part));
            found.cloned().ok_or_else(|| json!(*alerts).to_string())
        })
    }

    /// With empty storage, as in a new Pod. Only for a tenant that is [`Self::alone`].
    pub fn restart_source_controller(&self) {
        self.flux.restart_source_controller();
    }

    /// The OCI address of the chart `app`.
    pub(super) fn chart_in_registry(&self) -> String {
        format!("oci://{}/app", self.flux.site.registry())
    }

    pub(super) fn path(&self, file: &str) -> String {
        self.flux.site.folder.join(&format!("git/{}/{file}", self.ns.name))
    }
}
