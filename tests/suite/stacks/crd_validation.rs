//! The API server refuses a bad stack when it is applied, and the command line refuses the same.

use crate::harness::*;

const REFUSED: [(&str, &str); 14] = [
    ("{}", "layers"),
    ("layers: []", "layers"),
    ("layers: [{optional: true}]", "layer"),
    ("layers: [{values: {a: 1}, sourceRef: {kind: ConfigMap, name: a}}]", "layer"),
    ("layers: [{sourceRef: {kind: Deployment, name: a}}]", "Deployment"),
    ("layers: [{sourceRef: {kind: ConfigMap}}]", "name"),
    ("layers: [{sourceRef: {kind: ConfigMap, name: ''}}]", "name"),
    ("layers: [{sourceRef: {kind: ConfigMap, name: a}, valueFiles: [a.yaml]}]", "valueFiles"),
    ("layers: [{values: {a: 1}, valuesFiles: [a.yaml]}]", "valuesFiles"),
    ("{layers: [{values: {}}], settle: soon}", "settle"),
    ("{layers: [{values: {}}], output: {kind: Pod}}", "Pod"),
    ("{layers: [{values: {}}], output: {format: toml}}", "toml"),
    ("{layers: [{values: {}}], output: {name: Not_A_Name}}", "name"),
    ("{layers: [{values: {}}], output: {key: a/b}}", "key"),
];

#[test]
fn the_api_server_and_the_command_line_refuse_the_same_stacks() {
    let ns = Cluster::shared().namespace();
    for (spec, hint) in REFUSED {
        let manifest = ns.stack_manifest("web", yaml(spec));
        let reply = ns.try_apply(manifest.clone());
        assert!(!reply.is_ok() && reply.body.contains(hint), "{spec}: {}", reply.body);

        let folder = Scratch::with(&[("stack.json", &manifest.to_string())]);
        let output = valfold(&["render", &folder.join("stack.json")]);
        assert!(output.code == 2 && output.stderr.contains(hint), "{spec}: {output:?}");
    }
}

#[test]
fn a_stack_that_no_controller_has_seen_is_not_taken_for_healthy() {
    let stack = Cluster::shared().namespace().stack("web", "layers: [{values: {a: null}}]").get();
    assert_eq!(stack["status"]["observedGeneration"], -1);
    assert_eq!(stack["spec"]["layers"][0]["values"], json!({"a": null}));
}

#[test]
fn kubectl_shows_whether_a_stack_is_ready() {
    let app = App::published(&[]);
    let table = run(
        app.ns.cluster.tool("kubectl").args(["get", "valuestacks", "--namespace", &app.ns.name]),
        "",
    )
    .ok();
    assert_contains(&table, &["READY", "STATUS", "AGE", "web", "True"]);
}
