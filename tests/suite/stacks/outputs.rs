//! The forms of the output, and `suspend`.

use crate::harness::*;

#[test]
fn a_config_map_in_json_under_chosen_names() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let reference = json!([{"kind": "ConfigMap", "name": "settings", "valuesKey": "config.json"}]);
    let release = ns.apply_json(ns.helm_release_manifest("web", reference));
    let spec = "
        output: {kind: ConfigMap, name: settings, key: config.json, format: json, labels: {team: a}, annotations: {note: b}}
        layers: [{values: '{b: [1, yes, null], a: text}'}]";
    let stack = ns.stack("web", spec);
    stack.until_ready();

    let output = ns.object("ConfigMap", "settings");
    let parsed: Value = serde_json::from_str(&output.data("config.json")).unwrap();
    assert_eq!(parsed, json!({"a": "text", "b": [1, true, null]}));
    assert_eq!(output.get()["metadata"]["labels"]["team"], "a");
    assert_eq!(output.annotation("note").unwrap(), "b");
    assert_eq!(
        output.annotation("valfold.dev/digest").unwrap(),
        digest(stack.output_text().as_bytes())
    );
    stack.until_signalled(&release);

    let manifest = ns.stack_manifest("web", yaml(spec)).to_string();
    let folder = Scratch::with(&[("stack.json", &manifest)]);
    assert_eq!(valfold(&["render", &folder.join("stack.json")]).ok(), stack.output_text());
}

#[test]
fn labels_follow_the_spec_without_a_signal() {
    let app = App::published(&[]);
    for labels in [json!({"team": "a", "tier": "web"}), json!({"team": "b", "tier": null})] {
        let writes = app.controller.writes_during(|| {
            app.stack.patch(json!({"spec": {"output": {"labels": labels}}}));
            app.stack.until_ready();
        });
        assert_eq!(writes, ["patch secrets web-values", "patch valuestacks/status web"]);
        let found = &app.stack.output().get()["metadata"]["labels"];
        assert_eq!([&found["team"], &found["tier"]], [&labels["team"], &labels["tier"]]);
    }
}

#[test]
fn an_empty_result_is_an_empty_map() {
    let app = App::published(&[]);
    app.git.commit(&[("values.yaml", "# nothing yet")]);
    app.stack.until_values(json!({}));
    assert_eq!(app.stack.output_text(), "{}\n");
}

#[test]
fn a_suspended_stack_lets_the_output_be_edited_and_catches_up_when_resumed() {
    let app = App::published(&[]);
    app.stack.patch(json!({"spec": {"suspend": true}}));

    let mut writes = app.controller.writes_during(|| {
        app.stack.output().patch(json!({"stringData": {"values.yaml": "replicas: 50"}}));
        app.git.commit(&[("values.yaml", "replicas: 2")]);
        app.ns.helm_release("late", "web-values");
    });
    // The answer to the suspension itself may still have been under way.
    writes.retain(|write| write != "patch valuestacks/status web");
    assert_eq!(writes, [""; 0]);
    assert_eq!(app.stack.values(), json!({"replicas": 50}));

    app.stack.patch(json!({"spec": {"suspend": false}}));
    app.stack.until_values(json!({"replicas": 2}));
    app.stack.until_signalled(&app.release);
}
