//! These try the gate in the running controller.

use super::chart_yaml;
use crate::harness::*;
use crate::project::docs::read;

#[test]
fn the_example_keeps_its_last_good_output_and_follows_the_release() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let git = ns.git_from("examples/schema/platform");
    ns.apply_folder("examples/schema/manifests");
    let (stack, release) = (ns.object("ValueStack", "shop"), ns.object("HelmRelease", "shop"));
    let good = json!({"replicaCount": 3, "image": {"tag": "1.10"}});
    stack.until_values(good.clone());
    stack.until_signalled(&release);
    assert_eq!(git.downloads(), 1);
    controller.assert_quiet(|| git.commit(&[("chart/templates/new.yaml", "# nothing")]));

    let mistake = read("examples/schema/mistake.yaml");
    git.commit(&[("prod/shop.yaml", &mistake)]);
    let message = stack.until_failed("SchemaViolation");
    let manifest = read("examples/schema/manifests/stack.yaml");
    assert_contains(&read("docs/guide/schema.md"), &[&manifest, &mistake, &message]);
    assert_eq!(stack.values(), good);

    git.commit(&[("prod/shop.yaml", "replicaCount: 4")]);
    stack.until_values(json!({"replicaCount": 4}));

    release.patch(json!({"spec": {"values": {"host": null}}}));
    assert_contains(&stack.until_failed("SchemaViolation"), &["host: is required"]);
    git.commit(&[("chart/values.schema.json", "{}")]);
    stack.until_ready();
}

#[test]
fn two_stacks_feed_one_release_and_its_secrets_stay_secret() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let schema = r#"{"required": ["a", "b"], "properties": {"password": {"minLength": 10}}}"#;
    let chart = ns.source("HelmChart", "shop");
    chart.commit(&[
        ("shop/Chart.yaml", &chart_yaml("shop", "null")),
        ("shop/values.schema.json", schema),
    ]);
    ns.secret("login", &[("password", "long-enough")]);
    let values_from = json!([
        {"kind": "Secret", "name": "a-values"},
        {"kind": "Secret", "name": "b-values"},
        {"kind": "Secret", "name": "login", "valuesKey": "password", "targetPath": "password"},
    ]);
    ns.apply_json(ns.helm_release_manifest("web", values_from));
    let stacks = ["a", "b"].map(|name| {
        let gate = "{sourceRef: {kind: HelmChart, name: shop}, unknownKeys: ignore}";
        ns.stack(name, &format!("{{layers: [{{values: {{{name}: 1}}}}], schema: {gate}}}"))
    });
    stacks[0].until_values(json!({"a": 1}));
    stacks[1].until_values(json!({"b": 1}));

    ns.secret("login", &[("password", "hunter2")]);
    for stack in &stacks {
        let message = stack.until_failed("SchemaViolation");
        assert_contains(&message, &["Secret/login password", "the secret value is shorter"]);
        assert!(!message.contains("hunter2") && !controller.logs().contains("hunter2"));
    }
    ns.secret("login", &[("password", "long-enough")]);
    stacks.iter().for_each(|stack| drop(stack.until_ready()));
}

#[test]
fn an_unknown_key_is_published_with_a_warning() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let spec =
        "{layers: [{values: {replcias: 2}}], schema: {sourceRef: {kind: ConfigMap, name: rules}}}";
    let stack = ns.stack("web", spec);
    assert_contains(&stack.until_failed("SourceNotFound"), &["spec.schema", "ConfigMap/rules"]);

    ns.config_map("rules", &[("values.schema.json", r#"{"properties": {"replicas": {}}}"#)]);
    stack.until_values(json!({"replcias": 2}));
    let event = ns.until_event("web", "SchemaWarning");
    assert_contains(text(&event["message"]), &["did you mean replicas?"]);
}
