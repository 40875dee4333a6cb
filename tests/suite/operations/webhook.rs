//! The admission webhook's plumbing, called by a real API server.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

const ELECTED: &str = "--enable-leader-election";

fn apply_as(ns: &Namespace, manager: &str, manifest: &Value) -> Reply {
    let path =
        format!("{}?fieldManager={manager}&force=true", ns.api().path_of(&ns.name, manifest));
    ns.api().send("PATCH", &path, "application/apply-patch+yaml", manifest)
}

fn bundle(ns: &Namespace) -> String {
    let configuration = ns.webhook().get();
    let [first, second] =
        [0, 1].map(|at| &configuration["webhooks"][at]["clientConfig"]["caBundle"]);
    assert_eq!(first, second);
    String::from_utf8(BASE64_STANDARD.decode(text(first)).unwrap()).unwrap()
}

/// A client that trusts what the API server trusts, and shows the server's certificate.
fn client(ns: &Namespace) -> reqwest::ClientBuilder {
    let trusted = reqwest::Certificate::from_pem_bundle(bundle(ns).as_bytes()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only(trusted).tls_info(true)
}

fn post(
    client: reqwest::ClientBuilder,
    url: &str,
    body: String,
) -> reqwest::Result<reqwest::Response> {
    block_on(async { client.build()?.post(url).body(body).send().await })
}

fn metric(controller: &Controller, name: &str) -> Option<u64> {
    controller.metrics().lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

fn reviews(controller: &Controller) -> u64 {
    metric(controller, "valfold_webhook_duration_seconds_count").unwrap()
}

#[track_caller]
fn until_warning(ns: &Namespace, reason: &str) {
    let event = ns.cluster.namespace_named("flux-system").until_event(ns.webhook().name(), reason);
    assert_eq!(event["type"], "Warning");
}

#[test]
fn only_fluxs_edits_of_releases_and_the_start_of_health_checks_are_reviewed() {
    let ns = Cluster::shared().namespace();
    // A standby that waits out a dead leader's Lease sends no probes, which would count as reviews.
    let launch = ns.launch(&[ELECTED, "--leader-election-lease-duration=1h"]).with_webhook();
    let leader = launch.spawn();
    ns.until_webhook_answers();
    leader.kill();
    let controller = launch.spawn();
    ns.until_webhook_answers();
    let reviewed = |write: &dyn Fn() -> Reply| {
        let before = reviews(&controller);
        (write().code, reviews(&controller) > before)
    };

    for (manager, expected) in
        [("kustomize-controller", true), ("valfold-set", true), ("kubectl", false)]
    {
        let mut release = ns.helm_release_manifest(manager, json!([]));
        assert_eq!(reviewed(&|| apply_as(&ns, manager, &release)), (201, expected), "{manager}");
        release["spec"]["interval"] = json!("2h");
        assert_eq!(reviewed(&|| apply_as(&ns, manager, &release)), (200, expected), "{manager}");
    }
    let unnamed = ns.object("HelmRelease", "kubectl").path;
    assert_eq!(reviewed(&|| ns.api().merge_patch(&unnamed, &json!({}))), (200, false));

    let kustomization = ns.apply(
        "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: apps},
          spec: {interval: 1h, prune: true, sourceRef: {kind: GitRepository, name: fleet}}}",
    );
    let progressing = |message: Value| {
        json!({"conditions": [{
            "type": "Reconciling", "status": "True", "reason": "Progressing", "message": message,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]})
    };
    for (status, expected) in [
        (json!({}), (200, false)),
        (json!("text"), (422, false)),
        (json!({"conditions": "text"}), (422, false)),
        (json!({"conditions": [1, {}, null]}), (422, false)),
        (progressing(json!(1)), (422, false)),
        (progressing(json!("Detecting drift for revision a")), (200, false)),
        (progressing(json!("Running health checks for revision a")), (200, true)),
        (progressing(json!("Running health checks for revision a again")), (200, false)),
        (Value::Null, (200, false)),
    ] {
        let (path, patch) = (format!("{}/status", kustomization.path), json!({"status": status}));
        assert_eq!(reviewed(&|| ns.api().merge_patch(&path, &patch)), expected, "{status}");
    }
    let metrics = ns.api().get("/metrics").body;
    assert_contains(&metrics, &["apiserver_admission_match_condition_exclusions_total{"]);
    assert!(!metrics.contains("apiserver_admission_match_condition_evaluation_errors_total{"));
}

#[test]
fn a_deleted_authority_is_replaced_without_a_gap_and_is_then_no_longer_trusted() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller_with_webhook(&[]);
    let old = bundle(&ns);
    let secret = ns.cluster.namespace_named("flux-system").object("Secret", ns.webhook().name());
    assert_eq!(secret.data("tls.crt"), old);

    secret.delete();
    until("the old authority to leave the bundle", || {
        assert!(ns.webhook_answers());
        !bundle(&ns).contains(&old)
    });
    assert_eq!(secret.data("tls.crt"), bundle(&ns));
    assert!(ns.webhook_answers());
}

#[test]
fn the_certificate_names_the_service_and_is_renewed_under_a_bundle_that_survives_an_apply() {
    let ns = Cluster::shared().namespace();
    let mut launch = ns.launch(&[]).with_webhook();
    launch.flags.retain(|flag| !flag.starts_with("--webhook-url"));
    let _controller = launch.spawn();
    let has_bundle = |it: &Value| it["webhooks"][0]["clientConfig"]["caBundle"].is_string();
    ns.webhook().until("a bundle", has_bundle);
    let trusted = bundle(&ns);

    let address: SocketAddr = launch.flag("--webhook-addr").unwrap().parse().unwrap();
    let host = format!("{}.flux-system.svc", ns.webhook().name());
    let served = || {
        let url = format!("https://{host}:{}/", address.port());
        let answer = post(client(&ns).resolve(&host, address), &url, String::new()).unwrap();
        answer
            .extensions()
            .get::<reqwest::tls::TlsInfo>()
            .unwrap()
            .peer_certificate()
            .unwrap()
            .to_vec()
    };
    let first = served();
    let mut manifest = ns.webhook_manifests().remove(0);
    manifest["metadata"]["labels"] = json!({"applied": "again"});
    assert!(has_bundle(&apply_as(&ns, "kustomize-controller", &manifest).json()));
    until("a new certificate", || served() != first);
    assert_eq!(bundle(&ns), trusted);

    ns.webhook().delete();
    apply_as(&ns, "kustomize-controller", &manifest).json();
    ns.webhook().until("a bundle", has_bundle);
    assert_eq!(bundle(&ns), trusted);
}

#[test]
fn a_standby_forwards_to_the_leader_and_answers_by_itself_when_that_is_silent() {
    let ns = Cluster::shared().namespace();
    let standby = ns.launch(&[ELECTED]).with_webhook();
    let url = format!("--webhook-url={}", standby.flag("--webhook-url").unwrap());
    let launch = ns.launch(&[ELECTED, &url]).with_webhook();
    let leader = launch.spawn();
    ns.webhook().until("a leader", |it| {
        annotation(it, "valfold.dev/leader") == launch.flag("--webhook-addr")
    });
    let standby = standby.spawn();
    ns.until_webhook_answers();
    assert_eq!(reviews(&leader), 0, "the API server calls only the standby");

    // Under a policy that refuses its probe, the leader counts as reached only if it saw the review.
    let name = ns.webhook().name().to_owned();
    ns.apply(&format!(
        "
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicy
        metadata: {{name: {name}}}
        spec:
          matchConstraints:
            resourceRules:
              - {{apiGroups: ['*'], apiVersions: ['*'], resources: [helmreleases], resourceNames: [{name}], operations: [CREATE]}}
          validations: [{{expression: \"request.namespace != 'flux-system'\"}}]
        ---
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicyBinding
        metadata: {{name: {name}}}
        spec: {{policyName: {name}, validationActions: [Deny]}}
        "
    ));
    let set_policy = |policy: &str| {
        let patch =
            json!([{"op": "add", "path": "/webhooks/0/reinvocationPolicy", "value": policy}]);
        ns.api().send("PATCH", &ns.webhook().path, "application/json-patch+json", &patch).json();
    };
    // Each edit of the configuration makes the leader probe.
    let mut edits = ["IfNeeded", "Never"].into_iter().cycle();
    until("a refused probe", || {
        set_policy(edits.next().unwrap());
        leader.requests().iter().any(|it| it.name == name && it.code == Some(422))
    });
    standby.signal("STOP");
    ns.webhook().until("to be unreachable", |it| annotation(it, REACHABLE) == Some("false"));
    standby.signal("CONT");
    ns.until_webhook_answers();

    leader.signal("STOP");
    assert!(ns.webhook_answers());
    leader.kill();
    assert!(ns.webhook_answers());
}

#[test]
fn a_webhook_that_is_unreachable_or_uninstalled_is_reported() {
    let ns = Cluster::shared().namespace();
    let elsewhere = format!("--webhook-url=https://127.0.0.1:{}/", free_port());
    let controller = ns.launch(&[&elsewhere]).with_webhook().spawn();
    ns.webhook().until("to be unreachable", |it| annotation(it, REACHABLE) == Some("false"));
    until_warning(&ns, "WebhookUnreachable");
    assert_eq!(metric(&controller, "valfold_webhook_reachable"), Some(0));
    assert_contains(&controller.logs(), &["the API server does not reach the webhook"]);
    controller.kill();

    let controller = ns.controller_with_webhook(&[]);
    assert_eq!(metric(&controller, "valfold_webhook_reachable"), Some(1));
    ns.webhook().delete();
    until_warning(&ns, "WebhookUninstalled");
    assert_eq!(metric(&controller, "valfold_webhook_reachable"), Some(0));
    ns.cluster.install(&ns.webhook_manifests());
    ns.until_webhook_answers();
    assert_eq!(metric(&controller, "valfold_webhook_reachable"), Some(1));
}

#[test]
fn a_frozen_or_dead_webhook_blocks_no_write() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller_with_webhook(&[]);
    let create =
        |name| apply_as(&ns, "kustomize-controller", &ns.helm_release_manifest(name, json!([])));
    controller.signal("STOP");
    assert_eq!(create("frozen").code, 201);
    controller.kill();
    assert_eq!(create("dead").code, 201);
}

#[test]
fn a_malformed_or_huge_review_is_refused_and_no_object_is_logged() {
    let ns = Cluster::shared().namespace();
    let launch = ns.launch(&["--log-level=trace"]).with_webhook();
    let controller = launch.spawn();
    ns.until_webhook_answers();
    let send = |body: String| post(client(&ns), launch.flag("--webhook-url").unwrap(), body);
    let review = |object: Value| {
        json!({"request": {"uid": "1", "kind": {"kind": "HelmRelease"}, "object": object}})
            .to_string()
    };
    for body in
        ["hunter2", "[]", r#"{"request": "hunter2"}"#, r#"{"request": {"uid": "1", "kind": 1}}"#]
    {
        assert_eq!(send(body.into()).unwrap().status(), 400, "{body}");
    }
    let answer = block_on(send(review(json!("hunter2"))).unwrap().text()).unwrap();
    assert_eq!(yaml(&answer)["response"], json!({"uid": "1", "allowed": true}));
    // The server may close the connection while the client still sends.
    let huge = send(review(json!("x".repeat(8 << 20))));
    assert!(huge.ok().is_none_or(|answer| answer.status() == 413));
    assert!(ns.webhook_answers());
    assert!(!controller.logs().contains("hunter2"));
}

#[test]
fn a_short_review_that_would_make_a_huge_tree_is_not_read() {
    let ns = Cluster::shared().namespace();
    let launch = ns.launch(&[]).with_webhook();
    let _controller = launch.spawn();
    until("the webhook to answer", || ns.webhook_answers());
    let status = |maps: usize| {
        let object = json!({"spec": {"values": {"a": vec![json!({"a": 0}); maps]}}});
        let request = json!({"uid": "1", "kind": {"kind": "HelmRelease"}, "object": object});
        let url = launch.flag("--webhook-url").unwrap();
        post(client(&ns), url, json!({"request": request}).to_string()).unwrap().status().as_u16()
    };
    assert_eq!([status(1000), status(100_000)], [200, 400]);
}
