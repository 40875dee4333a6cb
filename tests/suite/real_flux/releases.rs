//! Commits, and the Helm revisions that they make.

use super::*;

fn on_first_chart(values: &[Value]) -> Vec<Value> {
    values.iter().map(|values| json!(["1.0.0", values])).collect()
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_push_makes_one_upgrade_and_a_comment_or_another_file_none() {
    let tenant = Tenant::new();
    let apps = bootstrap(&tenant, json!({}));
    let expected = on_first_chart(&[json!({"replicas": 1}), json!({"replicas": 2})]);

    tenant.push(&[("base.yaml", "replicas: 2")]);
    assert_revisions(&tenant, &expected);

    let output = tenant.ns.object("Secret", "web-values");
    let before = output.get();
    for file in [("base.yaml", "# Two will do.\nreplicas: 2"), ("README.md", "hello")] {
        until_applied(&apps, &tenant.push(&[file]));
        assert_revisions(&tenant, &expected);
        assert_eq!(output.get(), before);
    }
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn one_kustomization_with_wait_bootstraps_and_changes_a_stack_and_its_release() {
    let tenant = Tenant::new();
    let apps = bootstrap(&tenant, json!({"wait": true}));

    until_applied(&apps, &tenant.push(&[("base.yaml", "replicas: 2")]));

    assert_revisions(&tenant, &on_first_chart(&[json!({"replicas": 1}), json!({"replicas": 2})]));
}

/// The Kustomization cannot finish before the release has the values, since the check is for them.
#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn health_checks_that_wait_for_the_new_values_are_no_deadlock() {
    let tenant = Tenant::new();
    let apps = bootstrap(&tenant, json!({}));
    apps.patch(json!({"spec": {"suspend": true}}));
    let revision = tenant.push(&[("base.yaml", "replicas: 2")]);
    tenant.ns.object("ValueStack", "web").until_condition("Held", "True");

    apps.patch(json!({"spec": upgraded_check(&tenant)}));
    apps.patch(json!({"spec": {"suspend": false}}));

    until_applied(&apps, &revision);
    assert_revisions(&tenant, &on_first_chart(&[json!({"replicas": 1}), json!({"replicas": 2})]));
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_dependency_that_waits_for_the_new_values_is_no_deadlock() {
    let tenant = Tenant::new();
    let apps = bootstrap(&tenant, json!({}));
    apps.patch(json!({"spec": {"dependsOn": [{"name": "checks"}]}}));
    apps.until("to be blocked", |it| condition(it, "Ready")["reason"] == "DependencyNotReady");
    let mut spec = upgraded_check(&tenant);
    spec["timeout"] = json!("30s");

    let revision = tenant
        .push(&[("base.yaml", "replicas: 2"), ("checks/kustomization.yaml", "resources: []")]);
    tenant.kustomization("checks", spec);

    until_applied(&apps, &revision);
    assert_revisions(&tenant, &on_first_chart(&[json!({"replicas": 1}), json!({"replicas": 2})]));
}

/// Health checks that pass once the release has been upgraded, and fail at once until then.
fn upgraded_check(tenant: &Tenant) -> Value {
    let (api_version, kind) = ("helm.toolkit.fluxcd.io/v2", "HelmRelease");
    json!({
        "healthChecks": [{"apiVersion": api_version, "kind": kind, "name": "web", "namespace": tenant.ns.name}],
        "healthCheckExprs": [{
            "apiVersion": api_version, "kind": kind,
            "current": "status.history[0].version == 2", "failed": "status.history[0].version == 1",
        }],
    })
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn renaming_an_optional_file_and_reverting_that_never_release_without_it() {
    let tenant = Tenant::new();
    bootstrap(&tenant, json!({}));
    let zone = |zone: &str| json!({"replicas": 1, "zone": zone});
    let expected = on_first_chart(&[json!({"replicas": 1}), zone("a"), zone("b"), zone("a")]);
    tenant.push(&[("prod.yaml", "zone: a")]);
    assert_revisions(&tenant, &expected[..2]);
    // Only the in-step hold is to stand in the way.
    tenant.ns.object("ValueStack", "web").patch(json!({"spec": {"removalDelay": "0s"}}));
    tenant.ns.object("ValueStack", "web").until_ready();
    let recording = tenant.ns.record_secrets();

    tenant.git(&["rm", "prod.yaml"]);
    tenant
        .push(&[("live.yaml", "zone: b"), ("apps/stack.yaml", &stack("live.yaml", "web-values"))]);
    assert_revisions(&tenant, &expected[..3]);
    tenant.git(&["revert", "--no-commit", "HEAD"]);
    tenant.push(&[]);
    assert_revisions(&tenant, &expected);

    assert_eq!(recording.finish().of("web-values"), [zone("b"), zone("a")]);
}

/// One commit changes the values, the output's name and the chart. The Kustomization `late` lags.
fn major_upgrade(late: &str) {
    let tenant = Tenant::new();
    let commit = |values: &str, chart_version: &str, output: &str| {
        tenant.push(&[
            ("base.yaml", values),
            ("stacks/stack.yaml", &stack("prod.yaml", output)),
            ("releases/release.yaml", &release(chart_version, output)),
        ])
    };
    let expected = [json!(["1.0.0", {"replicas": 1}]), json!(["2.0.0", {"scale": {"min": 1}}])];
    commit("replicas: 1", "1.0.0", "web-values");
    for name in ["stacks", "releases"] {
        tenant.kustomization(name, json!({})).until_condition("Ready", "True");
    }
    assert_revisions(&tenant, &expected[..1]);
    let (stack, release) =
        (tenant.ns.object("ValueStack", "web"), tenant.ns.object("HelmRelease", "web"));
    let lagging = tenant.ns.object("Kustomization", late);
    lagging.patch(json!({"spec": {"suspend": true}}));

    commit("scale: {min: 1}", "2.0.0", "web-values-v2");

    if late == "stacks" {
        stack.until_condition("Held", "True");
        release.until("ValuesError", |it| condition(it, "Ready")["reason"] == "ValuesError");
    } else {
        tenant.ns.object("Secret", "web-values-v2").until_exists();
        release.reconcile();
    }
    assert_eq!(tenant.helm_revisions("web"), json!(expected[..1]));
    lagging.patch(json!({"spec": {"suspend": false}}));
    assert_revisions(&tenant, &expected);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_major_upgrade_whose_chart_arrives_first_never_meets_the_old_values() {
    major_upgrade("stacks");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_major_upgrade_whose_values_arrive_first_never_meets_the_old_chart() {
    major_upgrade("releases");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_unpatched_alert_for_the_release_hears_of_changes_and_of_stuck_values() {
    let tenant = Tenant::new();
    tenant.ns.apply(
        "
        apiVersion: notification.toolkit.fluxcd.io/v1beta3
        kind: Alert
        metadata: {name: web}
        spec: {providerRef: {name: chat}, eventSources: [{kind: HelmRelease, name: web}]}
        ",
    );
    bootstrap(&tenant, json!({}));

    let revision = tenant.push(&[("base.yaml", "{replicas: 1, image: {tag: v2}}")]);
    let alert = tenant.until_alert("changed: image");
    assert_contains(text(&alert["message"]), &["valfold: ValueStack web", &revision]);
    assert_eq!(alert["severity"], "info");
    assert_eq!(alert["metadata"], json!({"revision": revision}));

    tenant.push(&[("base.yaml", "replicas: [")]);
    let alert = tenant.until_alert("base.yaml:");
    assert_eq!([&alert["severity"], &alert["reason"]], ["error", "InvalidValues"]);
}
