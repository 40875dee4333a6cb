//! Events: in Kubernetes, and at Flux's notification-controller or a stand-in for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::{Router, http::StatusCode, routing::post};
use parking_lot::Mutex;

use crate::harness::*;

const FROM_GIT: &str = "layers: [{sourceRef: {kind: GitRepository, name: platform}}]";

/// Takes events as notification-controller does, or as a generic Provider gets them from it.
#[derive(Clone)]
pub struct Inbox {
    pub url: String,
    answer: Arc<AtomicU16>,
    /// Each event with the status it was given.
    events: Arc<Mutex<Vec<(Value, u16)>>>,
}

impl Inbox {
    pub fn open(answer: u16) -> Self {
        block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}/", listener.local_addr().unwrap());
            let inbox = Self { url, answer: Arc::new(answer.into()), events: Arc::default() };
            let shared = inbox.clone();
            let take = async move |body: String| {
                let answer = shared.answer.load(Ordering::SeqCst);
                shared.events.lock().push((serde_json::from_str(&body).unwrap(), answer));
                StatusCode::from_u16(answer).unwrap()
            };
            tokio::spawn(axum::serve(listener, Router::new().route("/", post(take))).into_future());
            inbox
        })
    }

    /// Waits for an event about an object of `kind` that got `answer` and whose JSON holds `part`.
    #[track_caller]
    pub fn until(&self, kind: &str, answer: u16, part: &str) -> Value {
        eventually(&format!("an event about a {kind} with {part}"), || {
            let events = self.events.lock();
            let found = events.iter().find(|(event, given)| {
                *given == answer
                    && event["involvedObject"]["kind"] == kind
                    && event.to_string().contains(part)
            });
            found.map(|(event, _)| event.clone()).ok_or_else(|| format!("{events:?}"))
        })
    }
}

#[test]
fn a_change_reaches_alerts_in_the_releases_name_with_the_commit_and_the_keys() {
    let (ns, inbox) = (Cluster::shared().namespace(), Inbox::open(202));
    let _controller = ns.controller(&[&format!("--events-addr={}", inbox.url)]);
    let git = ns.git("platform", &[("values.yaml", "{image: {tag: v1}, untouched: 1}")]);
    let release = ns.helm_release("shop", "web-values");
    let stack = ns.stack("web", FROM_GIT);
    stack.until_signalled(&release);

    git.commit(&[("values.yaml", "{image: {tag: v2}, untouched: 1}")]);
    stack.until_values(json!({"image": {"tag": "v2"}, "untouched": 1}));
    let token = stack.until_signalled(&release);

    let event = inbox.until("HelmRelease", 202, &token);
    let expected = json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease",
        "namespace": ns.name, "name": "shop", "uid": stack.get()["metadata"]["uid"],
    });
    assert_eq!(event["involvedObject"], expected);
    assert_eq!(event["severity"], "info");
    assert_eq!(event["reportingController"], "valfold");
    assert_eq!(event["metadata"]["helm.toolkit.fluxcd.io/revision"], git.revision());
    assert_eq!(event["metadata"]["helm.toolkit.fluxcd.io/token"], token);
    assert_contains(text(&event["message"]), &["valfold: ValueStack web", "image.tag"]);
    assert!(!text(&event["message"]).contains("untouched"), "{event}");
    assert_eq!(inbox.until("ValueStack", 202, &token)["metadata"]["valfold.dev/token"], token);
}

#[test]
fn plain_http_needs_no_ca_certificates() {
    let (ns, inbox, empty) = (Cluster::shared().namespace(), Inbox::open(202), Scratch::with(&[]));
    let mut launch = ns.launch(&[&format!("--events-addr={}", inbox.url)]);
    launch
        .env
        .extend(["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| (name.into(), empty.join("none"))));
    let _controller = launch.spawn();
    ns.git("platform", &[("values.yaml", "replicas: 1")]);
    let release = ns.helm_release("shop", "web-values");

    let token = ns.stack("web", FROM_GIT).until_signalled(&release);

    assert_eq!(inbox.until("HelmRelease", 202, &token)["severity"], "info");
}

#[test]
fn a_releases_owner_hears_that_its_values_are_stuck() {
    // Flux answers a duplicate with 429, which must not hold up later events.
    let (ns, inbox) = (Cluster::shared().namespace(), Inbox::open(429));
    let _controller = ns.controller(&[&format!("--events-addr={}", inbox.url)]);
    let git = ns.git("platform", &[("values.yaml", "replicas: 1")]);
    let release = ns.helm_release("shop", "web-values");
    ns.stack("web", FROM_GIT).until_signalled(&release);

    git.commit(&[("values.yaml", "replicas: [")]);

    let event = inbox.until("HelmRelease", 429, "InvalidValues");
    assert_eq!(event["severity"], "error");
    assert_contains(text(&event["message"]), &["values.yaml:"]);
    let event = ns.until_event("shop", "InvalidValues");
    assert_eq!(event["type"], "Warning");
    assert_eq!(event["involvedObject"]["uid"], release.get()["metadata"]["uid"]);
}

#[test]
fn a_failing_notification_controller_holds_nothing_up_and_misses_nothing() {
    let (ns, inbox) = (Cluster::shared().namespace(), Inbox::open(503));
    let _controller = ns.controller(&[&format!("--events-addr={}", inbox.url)]);
    let git = ns.git("platform", &[("values.yaml", "replicas: 1")]);
    let release = ns.helm_release("shop", "web-values");
    let token = ns.stack("web", FROM_GIT).until_signalled(&release);
    inbox.until("ValueStack", 503, &token);

    git.commit(&[("values.yaml", "replicas: [")]);
    ns.until_event("web", "InvalidValues");

    inbox.answer.store(202, Ordering::SeqCst);
    inbox.until("ValueStack", 202, &token);
    inbox.until("HelmRelease", 202, "InvalidValues");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_unpatched_alert_of_real_flux_forwards_changes_and_failures() {
    let (ns, inbox) = (Cluster::shared().namespace(), Inbox::open(200));
    let head = "apiVersion: notification.toolkit.fluxcd.io/v1beta3, metadata: {name: chat}";
    ns.apply(&format!(
        "{{{head}, kind: Provider, spec: {{type: generic, address: '{}'}}}}",
        inbox.url
    ));
    let spec = "{providerRef: {name: chat}, eventSources: [{kind: HelmRelease, name: shop}]}";
    ns.apply(&format!("{{{head}, kind: Alert, spec: {spec}}}"));
    let [events, hooks, health] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let mut flux = isolated(&flux::bin_dir().join("notification-controller"));
    flux.env("KUBECONFIG", ns.cluster.kubeconfig()).env("RUNTIME_NAMESPACE", &ns.name);
    flux.args(["--watch-all-namespaces=false", "--metrics-addr=0"]);
    flux.args(["--events-addr", &events, "--receiverAddr", &hooks, "--health-addr", &health]);
    let logs = Scratch::with(&[]);
    let flux = Process::spawn(&mut flux, logs.join("log").as_ref());
    until("notification-controller to start", || {
        flux.assert_running();
        flux.logs().contains("Starting workers")
    });

    let _controller = ns.controller(&[&format!("--events-addr=http://{events}/")]);
    let git = ns.git("platform", &[("values.yaml", "replicas: 1")]);
    let release = ns.helm_release("shop", "web-values");
    ns.stack("web", FROM_GIT).until_signalled(&release);
    git.commit(&[("values.yaml", "replicas: 2")]);
    let event = inbox.until("HelmRelease", 200, "changed: replicas");
    assert_eq!(event["metadata"], json!({"revision": git.revision()}));

    git.commit(&[("values.yaml", "replicas: [")]);
    assert_eq!(inbox.until("HelmRelease", 200, "InvalidValues")["severity"], "error");
}

#[test]
fn consumers_that_defeat_the_output_are_warned_about() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    for (name, setting, reference, spec) in [
        ("a", "optional", json!({"optional": true}), json!({})),
        ("b", "targetPath", json!({"targetPath": "all"}), json!({})),
        ("c", "preserveValues", json!({}), json!({"upgrade": {"preserveValues": true}})),
    ] {
        let mut reference = reference;
        reference["kind"] = json!("Secret");
        reference["name"] = json!(format!("{name}-values"));
        let release = format!("release-{name}");
        ns.apply_json(ns.helm_release_manifest(&release, json!([reference])))
            .patch(json!({"spec": spec}));
        ns.stack(name, "layers: [{values: {a: 1}}]").until_ready();

        for about in [name, &release] {
            let event = ns.until_event(about, "ConsumerWarning");
            assert_eq!(event["type"], "Warning");
            assert_contains(text(&event["message"]), &[&release, setting]);
        }
    }
}

#[test]
fn a_stack_with_the_longest_name_gets_its_events() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let name = "a.".repeat(126) + "a";
    ns.stack(&name, &format!("{{output: {{name: out}}, {FROM_GIT}}}"));
    assert_eq!(ns.until_event(&name, "SourceNotFound")["type"], "Warning");
}

/// A pager opens an incident on an error and resolves it on any other event, both by the uid.
#[test]
fn a_stacks_incident_is_its_own_and_only_its_recovery_resolves_it() {
    let (ns, inbox) = (Cluster::shared().namespace(), Inbox::open(202));
    let _controller = ns.controller(&[&format!("--events-addr={}", inbox.url)]);
    let git = ns.git("platform", &[("values.yaml", "replicas: 1")]);
    let release = ns.helm_release("shop", "web-values");
    let stack = ns.stack("web", FROM_GIT);
    stack.until_signalled(&release);
    let uid = |reason| inbox.until("HelmRelease", 202, reason)["involvedObject"]["uid"].take();

    git.commit(&[("values.yaml", "replicas: [")]);
    let incident = uid("InvalidValues");
    stack.output().delete();
    assert_ne!(uid("Repaired"), incident);
    git.commit(&[("values.yaml", "replicas: 1")]);

    assert_eq!(uid("Recovered"), incident);
    let own = release.get()["metadata"]["uid"].take();
    assert!(inbox.events.lock().iter().all(|(event, _)| event["involvedObject"]["uid"] != own));
}
