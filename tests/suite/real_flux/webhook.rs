//! The webhook's conditions match what kustomize-controller really writes.

use crate::harness::flux::Tenant;
use crate::harness::*;

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn the_start_of_a_health_check_is_reviewed() {
    let tenant = Tenant::new();
    let facts = "{apiVersion: v1, kind: ConfigMap, metadata: {name: facts}}";
    tenant.push(&[("apps/facts.yaml", &yaml(facts).to_string())]);
    tenant.kustomization("apps", json!({"wait": true})).until_ready();
    let calls =
        r#"apiserver_admission_webhook_request_total{code="200",name="kustomizations.valfold.dev""#;
    assert!(tenant.ns.api().get("/metrics").body.contains(calls));
}
