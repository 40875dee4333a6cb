//! Beside Flux's real controllers, judged by the revisions that Helm stores. These need `FLUX_BIN_DIR`.

mod checkouts;
mod command_line;
mod install;
mod migrate;
mod order;
mod progress;
mod receiver;
mod releases;
mod repository;
mod rollouts;
mod sets;
mod short_stack;
mod soak;
mod sources;
mod together;
mod trace;
mod webhook;

use crate::harness::flux::Tenant;
use crate::harness::*;

/// The HelmRelease `web`.
fn release(chart_version: &str, output: &str) -> String {
    let source = json!({"kind": "HelmRepository", "name": "charts"});
    let spec = json!({
        "interval": "1h",
        "chart": {"spec": {"chart": "app", "version": chart_version, "sourceRef": source}},
        "valuesFrom": [{"kind": "Secret", "name": output}],
    });
    json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "web"}, "spec": spec})
        .to_string()
}

/// The stack `web`, over `base.yaml` and one optional file.
fn stack(optional_file: &str, output: &str) -> String {
    let source = json!({"kind": "GitRepository", "name": "fleet"});
    let layers = json!([
        {"sourceRef": source, "valuesFiles": ["base.yaml"]},
        {"sourceRef": source, "valuesFiles": [optional_file], "optional": true},
    ]);
    let spec = json!({"layers": layers, "output": {"name": output}});
    json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStack", "metadata": {"name": "web"}, "spec": spec})
        .to_string()
}

/// Installs `replicas: 1` from the Kustomization `apps`, with `more` in its spec.
#[track_caller]
fn bootstrap(tenant: &Tenant, more: Value) -> Object {
    let revision = tenant.push(&[
        ("apps/release.yaml", &release("1.0.0", "web-values")),
        ("apps/stack.yaml", &stack("prod.yaml", "web-values")),
        ("base.yaml", "replicas: 1"),
    ]);
    let apps = tenant.kustomization("apps", more);
    until_applied(&apps, &revision);
    assert_revisions(tenant, &[json!(["1.0.0", {"replicas": 1}])]);
    apps
}

#[track_caller]
fn until_applied(kustomization: &Object, revision: &str) {
    kustomization.until(revision, |it| it["status"]["lastAppliedRevision"] == revision);
}

/// Waits, without a nudge, until Helm has stored so many revisions. Then valfold and helm-controller
/// each look once more, after which the revisions must be exactly these.
#[track_caller]
fn assert_revisions(tenant: &Tenant, expected: &[Value]) {
    let release = tenant.ns.object("HelmRelease", "web");
    release.until(&format!("revision {}", expected.len()), |release| {
        is_ready(release)
            && release["status"]["history"][0]["version"].as_u64() >= Some(expected.len() as u64)
    });
    let stack = tenant.ns.object("ValueStack", "web");
    if stack.exists() {
        stack.reconcile();
    }
    release.reconcile();
    release.until_ready();
    assert_eq!(tenant.helm_revisions("web"), json!(expected));
}
