//! `config/chart` gives what kustomize builds, and its values reach the Pod.

use std::collections::BTreeMap;

use super::install::{build, dry_run, find};
use crate::harness::*;
use crate::project::docs::read;

fn helm_template(namespace: &str, values: &str) -> Output {
    let mut helm = tool("helm");
    helm.args(["template", "valfold", "--namespace", namespace, "--values=-"]);
    run(
        helm.arg("--set=image.repository=image,image.tag=tag").arg(repo_path("config/chart")),
        values,
    )
}

fn template(values: &str) -> Vec<Value> {
    documents(&helm_template("flux-system", values).ok())
}

fn by_name(objects: Vec<Value>) -> BTreeMap<String, Value> {
    objects
        .into_iter()
        .map(|it| (format!("{} {}", it["kind"], it["metadata"]["name"]), it))
        .collect()
}

#[test]
fn the_chart_and_the_kustomize_manifests_give_the_same_objects() {
    let all = "{shards: [shard1], sharedSourceNamespaces: [flux-system], \
               generatedCredentials: {enabled: true}, monitoring: {enabled: true}}";
    for (values, components) in [
        ("{}", &[][..]),
        (all, &["shard", "share-flux-system", "generated-credentials", "monitoring"]),
    ] {
        let kustomization = json!({
            "resources": ["config/default"],
            "components": Vec::from_iter(components.iter().map(|it| format!("config/components/{it}"))),
            "images": [{"name": "valfold", "newName": "image", "newTag": "tag"}],
        });
        let built = by_name(build(&kustomization.to_string(), &[]));
        let templated = by_name(template(values));
        assert_eq!(Vec::from_iter(templated.keys()), Vec::from_iter(built.keys()));
        for (name, mut object) in built {
            if annotation(&object, "kustomize.toolkit.fluxcd.io/prune") == Some("disabled") {
                object["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
            }
            assert_eq!(templated[&name], object, "{name}");
        }
    }
}

#[test]
fn each_value_reaches_every_deployment_and_the_api_server_takes_it() {
    let scheduling = yaml(
        "
        imagePullSecrets: [{name: registry}]
        nodeSelector: {kubernetes.io/os: linux, pool: '1'}
        tolerations: [{key: system, operator: Exists}]
        affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
        topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
        priorityClassName: system-cluster-critical
        volumes: [{name: tls, secret: {secretName: tls}}]
        ",
    );
    let rest = r#"
replicas: 3
shards: [a, "7"]
sharedSourceNamespaces: [flux-system, platform]
resources: {requests: {cpu: 1}, limits: null}
podLabels: {team: "no", app: other}
podAnnotations: {note: "a: b\n---\n{{ .Values }}"}
extraArgs: [--concurrent=32]
extraEnv: [{name: A, value: "1"}]
volumeMounts: [{name: tls, mountPath: /tls}]
monitoring: {enabled: true, labels: {release: mine, app.kubernetes.io/component: null}}
"#;
    let objects = template(&format!("{scheduling}\n---{rest}"));
    let ns = Cluster::shared().namespace();
    for name in ["valfold", "valfold-a", "valfold-7"] {
        let deployment = find(&objects, "Deployment", name);
        dry_run(&ns, deployment).json();
        assert_eq!(deployment["spec"]["replicas"], 3);
        let pod = &deployment["spec"]["template"];
        for (field, value) in scheduling.as_object().unwrap() {
            assert_eq!(pod["spec"][field], *value);
        }
        let labels = &pod["metadata"]["labels"];
        assert_eq!([&labels["team"], &labels["app"]], ["no", name]);
        assert_eq!(annotation(pod, "note"), Some("a: b\n---\n{{ .Values }}"));
        let container = &pod["spec"]["containers"][0];
        assert_eq!(container["resources"], json!({"requests": {"cpu": 1, "memory": "64Mi"}}));
        let parts = ["namespaces=flux-system,platform", "--concurrent=32", r#""name":"A""#, "/tls"];
        assert_contains(&container.to_string(), &parts);
    }
    for kind in ["PodMonitor", "PrometheusRule"] {
        assert_eq!(
            find(&objects, kind, "valfold")["metadata"]["labels"],
            json!({"release": "mine"})
        );
    }
}

#[test]
fn the_chart_follows_flux_into_another_namespace() {
    let values = "{fluxNamespace: '2024', monitoring: {enabled: true}, shards: [a]}";
    let mut objects = documents(&helm_template("2024", values).ok());
    objects.retain(|it| it["kind"] != "CustomResourceDefinition");
    assert_eq!(find(&objects, "Deployment", "valfold")["metadata"]["namespace"], "2024");
    for object in objects {
        assert!(!object.to_string().contains("flux-system"), "{object}");
    }
}

#[test]
fn a_mistaken_value_or_namespace_is_refused_by_name() {
    for (namespace, values, hint) in [
        ("default", "{}", "--namespace flux-system"),
        ("flux-system", "replicaCount: 2", "replicaCount"),
        ("flux-system", "monitoring: {enable: true}", "enable"),
        ("flux-system", "sharedSourceNamespaces: flux-system", "sharedSourceNamespaces"),
        ("flux-system", "shards: ['a\"b']", "shards"),
    ] {
        let output = helm_template(namespace, values);
        assert_ne!(output.code, 0, "{values}");
        assert_contains(&output.stderr, &[hint]);
    }
}

#[test]
fn the_schema_and_the_install_page_name_every_value() {
    let (schema, page) = (yaml(&read("config/chart/values.schema.json")), read("docs/install.md"));
    for name in yaml(&read("config/chart/values.yaml")).as_object().unwrap().keys() {
        assert!(schema["properties"][name].is_object(), "{name}");
        assert_contains(&page, &[&format!("`{name}")]);
    }
}
