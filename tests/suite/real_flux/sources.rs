//! The artifacts that Flux really builds.

use super::*;

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_oci_repository_a_helm_chart_and_an_external_artifact_are_layers() {
    let tenant = Tenant::new();
    let folder = Scratch::with(&[("artifact/values.yaml", "fromRegistry: true")]);
    let address = format!("127.0.0.1:{}", free_port());
    let _registry = Process::spawn(
        tool("crane").args(["registry", "serve", "--address", &address]),
        folder.join("registry.log").as_ref(),
    );
    until("the registry", || http_get(&format!("http://{address}/v2/")).is_ok());
    let mut push = tool("flux");
    push.env("DOCKER_CONFIG", folder.path()).current_dir(folder.join("artifact"));
    push.args(["push", "artifact", &format!("oci://{address}/values:latest"), "--path=."]);
    run(push.args(["--source=test", "--revision=1", "--insecure-registry"]), "").ok();
    tenant.push(&[("generated.yaml", "generated: 1")]);
    tenant.ns.apply(&format!(
        "
        apiVersion: source.toolkit.fluxcd.io/v1
        kind: OCIRepository
        metadata: {{name: values}}
        spec: {{interval: 1h, url: 'oci://{address}/values', insecure: true}}
        ---
        apiVersion: source.toolkit.fluxcd.io/v1
        kind: HelmChart
        metadata: {{name: app}}
        spec: {{interval: 1h, chart: app, sourceRef: {{kind: HelmRepository, name: charts}}}}
        ---
        apiVersion: source.extensions.fluxcd.io/v1beta1
        kind: ArtifactGenerator
        metadata: {{name: generated}}
        spec:
          sources: [{{alias: fleet, kind: GitRepository, name: fleet}}]
          artifacts:
            - name: generated
              copy: [{{from: '@fleet/generated.yaml', to: '@artifact/values.yaml'}}]
        "
    ));
    tenant.ns.apply(&release("1.0.0", "web-values"));
    let stack = tenant.ns.stack(
        "web",
        "
        layers:
          - {sourceRef: {kind: HelmChart, name: app}, valuesFiles: [app/values.yaml]}
          - {sourceRef: {kind: OCIRepository, name: values}}
          - {sourceRef: {kind: ExternalArtifact, name: generated}}
        ",
    );
    let values =
        |generated| json!({"fromChart": true, "fromRegistry": true, "generated": generated});
    let expected = [1, 2].map(|generated| json!(["1.0.0", values(generated)]));
    stack.until_values(values(1));
    assert_revisions(&tenant, &expected[..1]);

    tenant.push(&[("generated.yaml", "generated: 2")]);

    assert_revisions(&tenant, &expected);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn source_controller_restarted_with_empty_storage_causes_no_write() {
    let mut tenant = Tenant::alone();
    bootstrap(&tenant, json!({}));
    let expected = [1, 2].map(|replicas| json!(["1.0.0", {"replicas": replicas}]));
    let source = tenant.ns.object("GitRepository", "fleet");
    let (stack, writes) = (tenant.ns.object("ValueStack", "web"), tenant.controller.writes().len());

    tenant.restart_source_controller();
    source.reconcile();
    source.until_ready();

    assert_revisions(&tenant, &expected[..1]);
    // Only the receipt that was just asked for.
    let since: Vec<_> =
        tenant.controller.writes()[writes..].iter().map(Request::to_string).collect();
    assert_eq!(since, ["patch valuestacks/status web"]);

    // With valfold's cache empty too, it must download from the rebuilt storage.
    tenant.controller.kill();
    tenant.restart_source_controller();
    tenant.controller.restart();
    stack.reconcile();
    stack.until_ready();
    assert_revisions(&tenant, &expected[..1]);
    tenant.push(&[("base.yaml", "replicas: 2")]);
    assert_revisions(&tenant, &expected);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_repository_that_cannot_be_fetched_makes_the_stack_stale() {
    let tenant = Tenant::new();
    bootstrap(&tenant, json!({}));
    let (source, stack) =
        (tenant.ns.object("GitRepository", "fleet"), tenant.ns.object("ValueStack", "web"));

    tenant.git(&["branch", "--move", "main", "away"]);
    source.reconcile();
    stack.until_condition("SourceStale", "True");
    assert!(is_ready(&stack.get()));

    tenant.git(&["branch", "--move", "away", "main"]);
    source.reconcile();
    stack.until("no SourceStale", |stack| condition(stack, "SourceStale").is_null());
    assert_revisions(&tenant, &[json!(["1.0.0", {"replicas": 1}])]);
}
