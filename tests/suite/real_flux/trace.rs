//! An output has the labels that `flux trace` needs, and Flux never prunes it for them.

use super::*;

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_output_is_traced_and_outlives_its_old_manifest_and_its_kustomization() {
    let tenant = Tenant::new();
    let metadata = json!({"name": "web-values", "annotations": {"valfold.dev/stack": "web"}});
    let old = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}).to_string();
    let revision = tenant.push(&[("apps/old.yaml", &old)]);
    let apps = tenant.kustomization("apps", json!({}));
    until_applied(&apps, &revision);
    let output = tenant.ns.object("Secret", "web-values");
    let uid = output.get()["metadata"]["uid"].take();
    bootstrap(&tenant, json!({}));

    let mut flux = tenant.ns.cluster.tool("flux");
    flux.args(["trace", "secret", "web-values", "-n", &tenant.ns.name]);
    let traced = run(&mut flux, "");
    let traced = traced.stdout + &traced.stderr;
    assert_contains(&traced, &["Managed by Flux", "Kustomization:   apps", "GitRepository:"]);

    tenant.git(&["rm", "apps/old.yaml"]);
    until_applied(&apps, &tenant.push(&[]));
    assert_eq!(output.get()["metadata"]["uid"], uid);
    assert!(!apps.status()["inventory"].to_string().contains("web-values"));
    assert_revisions(&tenant, &[json!(["1.0.0", {"replicas": 1}])]);

    apps.delete();
    apps.until_gone();
    assert_eq!(output.get()["metadata"]["uid"], uid);
}
