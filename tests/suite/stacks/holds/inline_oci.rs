//! From Flux 2.10 a HelmRelease may hold an OCIRepository, which helm-controller then makes.

use super::*;

#[test]
fn the_source_that_a_release_makes_gates_its_values_and_pauses_it() {
    let ns = Cluster::start(Options::default()).namespace();
    // The tests have an earlier Flux's CRD.
    let crd = ns.object("CustomResourceDefinition", "helmreleases.helm.toolkit.fluxcd.io");
    let mut versions = crd.get()["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["chart"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    crd.patch(json!({"spec": {"versions": versions}}));
    let mut manifest =
        ns.helm_release_manifest("web", json!([{"kind": "Secret", "name": "web-values"}]));
    manifest["spec"].as_object_mut().unwrap().remove("chartRef");
    manifest["spec"]["chart"] =
        json!({"kind": "OCIRepository", "spec": {"url": "oci://registry.invalid/web"}});
    until("the CRD to take the form", || ns.try_apply(manifest.clone()).is_ok());

    let _controller = ns.controller_with_webhook(&[]);
    let made = format!("{}-web", ns.name);
    let chart = ns.source("OCIRepository", &made);
    chart.commit(&[
        ("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        ("web/values.schema.json", r#"{"properties": {"replicas": {"type": "integer"}}}"#),
    ]);
    let git = ns.git("repo", &[("values.yaml", "replicas: 1")]);
    let (apps, release) = (ns.kustomization("apps", "repo"), ns.object("HelmRelease", "web"));
    apps.finish(&git.revision());
    apps.adopt(&release);
    let tried = chart.revision().replace("latest@", "");
    release.patch_status(json!({
        "helmChart": format!("OCIRepository/{}/{made}", ns.name),
        "lastAttemptedRevision": "1.0.0", "lastAttemptedRevisionDigest": tried,
    }));
    let stack = ns.stack(
        "web",
        &format!(
            "{{layers: [{{sourceRef: {{kind: GitRepository, name: repo}}}}],
              schema: {{sourceRef: {{kind: OCIRepository, name: {made}}}}}}}"
        ),
    );
    apps.adopt(&stack);
    stack.until_values(json!({"replicas": 1}));
    stack.until_signalled(&release);

    git.commit(&[("values.yaml", "replicas: 2")]);
    until_held(&stack, "WaitingForKustomization", &[]);
    assert!(!flux::is_paused(&release.get()));
    chart.commit(&[("web/Chart.yaml", "{apiVersion: v2, name: web, version: 2.0.0}")]);
    release.until("a pause", flux::is_paused);
    apps.finish(&git.revision());
    until_released(&stack, json!({"replicas": 2}));
    release.until("its resumption", |it| !flux::is_paused(it));

    git.commit(&[("values.yaml", "replicas: many")]);
    apps.finish(&git.revision());
    assert_contains(&stack.until_failed("SchemaViolation"), &["the chart web", "replicas"]);
}
