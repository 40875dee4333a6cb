//! Edits that come together make one publish.

use crate::harness::*;

const TWO_CONFIG_MAPS: &str = "layers: [{sourceRef: {kind: ConfigMap, name: a}}, {sourceRef: {kind: ConfigMap, name: b}, optional: true}]";

/// Long enough that a loaded machine still makes a few edits within it.
const SETTLE: &str = "settle: 5s\n";

fn output_writes(controller: &Controller) -> Vec<String> {
    controller
        .barrier()
        .iter()
        .filter(|write| write.resource == "secrets")
        .map(Request::to_string)
        .collect()
}

#[test]
fn a_new_stack_waits_for_its_siblings_and_later_edits_for_each_other() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    ns.config_map("a", &[("values.yaml", "a: 1")]);
    let stack = ns.stack("web", &format!("{SETTLE}{TWO_CONFIG_MAPS}"));
    ns.config_map("b", &[("values.yaml", "b: 1")]);
    stack.until_values(json!({"a": 1, "b": 1}));

    ns.config_map("a", &[("values.yaml", "a: 2")]);
    ns.config_map("b", &[("values.yaml", "b: 2")]);
    stack.until_values(json!({"a": 2, "b": 2}));

    assert_eq!(
        output_writes(&controller),
        ["create secrets web-values", "patch secrets web-values"]
    );
}

#[test]
fn a_settle_that_is_set_covers_commits_too() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let sources = ["a", "b"].map(|name| ns.git(name, &[("values.yaml", "{}")]));
    let stack = ns.stack(
        "web",
        &format!("{SETTLE}{}", TWO_CONFIG_MAPS.replace("ConfigMap", "GitRepository")),
    );
    stack.until_values(json!({}));

    sources[0].commit(&[("values.yaml", "a: 1")]);
    sources[1].commit(&[("values.yaml", "b: 1")]);
    stack.until_values(json!({"a": 1, "b": 1}));

    assert_eq!(
        output_writes(&controller),
        ["create secrets web-values", "patch secrets web-values"]
    );
}

#[test]
fn steady_edits_cannot_delay_a_publish_for_ever() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    ns.config_map("a", &[("values.yaml", "a: 0")]);
    let stack = ns.stack("web", TWO_CONFIG_MAPS);
    stack.until_values(json!({"a": 0}));

    let mut edits = 0;
    until("a publish amid the edits", || {
        edits += 1;
        ns.config_map("a", &[("values.yaml", &format!("a: {edits}"))]);
        stack.values() != json!({"a": 0})
    });
}
