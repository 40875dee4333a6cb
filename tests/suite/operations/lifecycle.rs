//! A released valfold is installed, upgraded and uninstalled, and its users lose nothing.
//!
//! No Pod runs here. The tests start the binary with the installed Deployment's flags and account.
#![cfg(target_os = "linux")]

use super::install::flags;
use super::release::helm_as_shown;
use crate::harness::flux::is_paused;
use crate::harness::*;

pub const LAST_RELEASE: &str = "tests/fixtures/installed-by-0.1.yaml";

/// A cluster with Flux's CRDs, and a namespace for one application.
pub struct Site {
    pub ns: Namespace,
    pub system: Namespace,
}

impl Site {
    pub fn new(options: Options) -> Self {
        let cluster = Cluster::start(Options { without_valfold: true, ..options });
        Self { ns: cluster.namespace(), system: cluster.namespace_named("flux-system") }
    }

    pub fn deployment(&self) -> Object {
        self.system.object("Deployment", "valfold")
    }

    pub fn webhook(&self) -> Object {
        self.system.object("MutatingWebhookConfiguration", "valfold-webhook")
    }

    pub fn start(&self, more: &[&str]) -> Controller {
        let deployment = self.deployment().until_exists();
        // A frozen leader must keep its Lease however slow the machine is.
        let lease =
            ["--leader-election-lease-duration=11m", "--leader-election-renew-deadline=10m"];
        let controller = self.ns.launch(&[&flags(&deployment), more, &lease].concat()).spawn();
        controller.until_ready();
        controller
    }

    /// The API server reaches this controller at a URL, which replaces the Service.
    pub fn start_with_webhook(&self) -> Controller {
        let address = format!("127.0.0.1:{}", free_port());
        let controller = self.start(&[
            &format!("--webhook-addr={address}"),
            &format!("--webhook-url=https://{address}/"),
        ]);
        self.webhook().until("to be reachable", |it| annotation(it, REACHABLE) == Some("true"));
        controller
    }

    fn apply_release(&self, edit: u32) -> Value {
        let values_from = json!([{"kind": "Secret", "name": "web-values"}]);
        let mut release = self.ns.helm_release_manifest("web", values_from);
        release["spec"]["values"] = json!({"edit": edit});
        release["spec"]["dependsOn"] = json!([{"name": "db"}]);
        self.ns.kustomization("apps", "absent").apply(release, false)
    }

    fn until_resumed(&self) -> Value {
        self.ns.object("HelmRelease", "web").until("no trace of a pause", |it| {
            let marks = ["valfold.dev/paused", "valfold.dev/depends-on-managers"];
            it["spec"]["dependsOn"] == json!([{"name": "db"}])
                && marks.iter().all(|mark| annotation(it, mark).is_none())
        })
    }

    /// Publishes a stack to a release, and returns [`Self::published`].
    pub fn deploy(&self) -> Value {
        self.ns.config_map("base", &[("values.yaml", "replicas: 1")]);
        self.apply_release(1);
        let stack = self.ns.stack("web", "layers: [{sourceRef: {kind: ConfigMap, name: base}}]");
        stack.until_values(json!({"replicas": 1}));
        stack.until_signalled(&self.ns.object("HelmRelease", "web"));
        self.published()
    }

    /// This changes if the stack is replaced, its output is written, or its release is woken.
    pub fn published(&self) -> Value {
        let (stack, release) = (self.ns.object("ValueStack", "web"), self.until_resumed());
        json!([
            stack.get()["metadata"]["uid"],
            stack.output().get(),
            annotation(&release, REQUESTED_AT)
        ])
    }

    /// The CRDs are this version's, and a pass of its controller has changed nothing.
    #[track_caller]
    pub fn assert_upgraded(&self, before: &Value) {
        for crd in
            manifests("crds").iter().filter(|it| !it.to_string().contains("\"kind\":\"Generated"))
        {
            let installed =
                self.system.object("CustomResourceDefinition", text(&crd["metadata"]["name"]));
            assert_eq!(installed.get()["spec"]["versions"], crd["spec"]["versions"]);
        }
        assert!(is_ready(&self.ns.object("ValueStack", "web").reconcile()));
        assert_eq!(self.published(), *before);
    }

    /// Uninstalls while a release is paused. The controller hears of it only when all is deleted.
    #[track_caller]
    pub fn assert_uninstalls(&self, controller: Controller, uninstall: impl FnOnce()) {
        let before = self.published();
        self.ns.config_map("base", &[("values.yaml", "replicas: [")]);
        self.ns.object("ValueStack", "web").until_failed("InvalidValues");
        assert!(is_paused(&self.apply_release(2)));

        controller.signal("STOP");
        uninstall();
        assert!(!self.deployment().exists() && !self.webhook().exists());
        let account = self.ns.api().with_token(&self.ns.cluster.token("flux-system", "valfold"));
        let secrets = account.collection("Secret", &self.ns.name);
        until("the controller to lose its role", || account.get(&secrets).code == 403);
        assert!(is_paused(&self.ns.object("HelmRelease", "web").get()));
        controller.signal("TERM");
        controller.signal("CONT");
        assert!(controller.until_exit().success());

        assert_eq!(self.published(), before);
        self.ns.config_map("base", &[("values.yaml", "replicas: 1")]);
    }
}

pub fn stop(controller: Controller) {
    controller.signal("TERM");
    controller.until_exit();
}

#[test]
fn helm_takes_over_the_last_release_upgrades_uninstalls_and_installs_again() {
    let site = Site::new(Options::default());
    let cluster = &site.ns.cluster;
    let mut kubectl = cluster.tool("kubectl");
    run(kubectl.args(["apply", "--server-side", "-f"]).arg(repo_path(LAST_RELEASE)), "").ok();
    let controller = site.start(&[]);
    let before = site.deploy();
    stop(controller);

    helm_as_shown(cluster, "helm install", &["--take-ownership", "--force-conflicts"]);
    let controller = site.start(&["--webhook-addr=127.0.0.1:0"]);
    site.assert_upgraded(&before);

    let bundle = |it: &Value| it["webhooks"][0]["clientConfig"]["caBundle"].clone();
    let trusted = bundle(&site.webhook().until("a bundle", |it| bundle(it).is_string()));
    stop(controller);
    helm_as_shown(cluster, "helm upgrade", &["--set=generatedCredentials.enabled=true"]);
    assert_eq!(bundle(&site.webhook().get()), trusted);
    assert_contains(
        &site.deployment().get().to_string(),
        &["--shared-source-namespaces=flux-system"],
    );
    let password = site.ns.apply("{apiVersion: valfold.dev/v1alpha1, kind: GeneratedPassword, metadata: {name: db}, spec: {}}");

    let controller = site.start_with_webhook();
    password.until_ready();
    site.assert_uninstalls(controller, || {
        run(cluster.tool("helm").args(["uninstall", "valfold", "-n", "flux-system"]), "").ok();
    });
    assert!(password.exists() && site.ns.object("Secret", "db").exists());

    // The stopping controller may not give its Lease up, and this test's would last for minutes.
    site.system.api().delete(&site.system.api().collection("Lease", "flux-system")).json();
    helm_as_shown(cluster, "helm install", &[]);
    let _controller = site.start_with_webhook();
    site.assert_upgraded(&before);
}
