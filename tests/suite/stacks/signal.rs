//! One change, one signal to each HelmRelease that reads the output, and none is lost.

use crate::harness::*;

#[test]
fn the_output_is_written_first_and_then_the_release_is_patched_once() {
    let app = App::published(&[]);
    let first: Vec<String> = app.controller.barrier().iter().map(Request::to_string).collect();
    assert_eq!(
        first,
        ["create secrets web-values", "patch helmreleases web", "patch valuestacks/status web"]
    );

    assert_eq!(app.controller.writes_during(|| app.scale(2)), App::PUBLISH);

    let token = app.stack.until_signalled(&app.release);
    let patch = app
        .controller
        .writes()
        .into_iter()
        .rfind(|write| write.to_string() == App::PUBLISH[1])
        .unwrap();
    let annotations = json!({REQUESTED_AT: token, "signal.valfold.dev/secret.web-values": token});
    assert_eq!(patch.body, json!({"metadata": {"annotations": annotations}}));
    assert_contains(&patch.uri, &["fieldManager=valfold"]);
}

#[test]
fn going_back_to_earlier_values_uses_a_new_token() {
    let app = App::published(&[]);
    let mut tokens = std::collections::HashSet::from([app.stack.until_signalled(&app.release)]);
    for replicas in [2, 1] {
        app.scale(replicas);
        assert!(tokens.insert(app.stack.until_signalled(&app.release)));
    }
}

#[test]
fn every_reader_of_the_output_is_signalled_and_nobody_else() {
    let app = App::published(&[]);
    let late = app.ns.helm_release("late", "web-values");
    let bystanders = [
        app.ns.helm_release("other-secret", "other-values"),
        app.ns.apply_json(app.ns.helm_release_manifest(
            "other-kind",
            json!([{"kind": "ConfigMap", "name": "web-values"}]),
        )),
        app.ns.sibling("elsewhere").helm_release("web", "web-values"),
    ];
    app.stack.until_signalled(&late);
    app.stack
        .until("both consumers", |stack| stack["status"]["consumers"] == json!(["late", "web"]));

    let mut writes = app.controller.writes_during(|| app.scale(2));

    writes.retain(|write| write.contains("helmreleases"));
    writes.sort();
    assert_eq!(writes, ["patch helmreleases late", "patch helmreleases web"]);
    assert_eq!(bystanders.map(|release| release.annotation(REQUESTED_AT)), [None, None, None]);
    late.delete();
    app.stack.until("one consumer", |stack| stack["status"]["consumers"] == json!(["web"]));
}

#[test]
fn a_release_that_reads_two_outputs_keeps_a_record_of_each() {
    let app = App::published(&[]);
    let extra = app.ns.stack("extra", "layers: [{values: {a: 1}}]");
    let both = ["web-values", "extra-values"].map(|name| json!({"kind": "Secret", "name": name}));
    app.release.patch(json!({"spec": {"valuesFrom": both}}));
    extra.until_signalled(&app.release);

    assert_eq!(app.controller.writes_during(|| app.scale(2)), App::PUBLISH);
    extra.until_signalled(&app.release);
    app.stack.until_signalled(&app.release);
}

#[test]
fn a_signal_that_a_crash_cut_off_is_sent_after_the_restart() {
    let mut app = App::published(&[]);
    let old = app.stack.until_signalled(&app.release);
    app.scale(2);
    let new = app.stack.until_signalled(&app.release);
    let before = app.controller.barrier().len();
    app.controller.kill();
    app.release.patch(json!({"metadata": {"annotations": {REQUESTED_AT: old, "signal.valfold.dev/secret.web-values": old}}}));

    app.controller.restart();

    assert_eq!(app.stack.until_signalled(&app.release), new);
    let writes = app.controller.barrier();
    assert_eq!(
        writes[before..].iter().map(Request::to_string).collect::<Vec<_>>(),
        ["patch helmreleases web"]
    );
}

#[test]
fn an_output_name_too_long_for_an_annotation_key_is_still_signalled_once() {
    let app = App::published(&[]);
    let name = format!("{}-values", "long".repeat(30));
    let release = app.ns.helm_release("long", &name);
    let stack = app
        .ns
        .stack("long", &format!("{{output: {{name: {name}}}, layers: [{{values: {{a: 1}}}}]}}"));
    stack.until_ready();

    let writes = app.controller.barrier();
    assert_eq!(release.annotation(REQUESTED_AT), stack.output().annotation(TOKEN));
    assert_eq!(
        writes
            .iter()
            .filter(|write| write.to_string().starts_with("patch helmreleases long"))
            .count(),
        1
    );
}

#[test]
fn signal_false_leaves_releases_alone() {
    let app = App::published(&[]);
    app.stack.patch(json!({"spec": {"signal": false}}));
    app.stack.until_ready();

    assert_eq!(
        app.controller.writes_during(|| app.scale(2)),
        ["patch secrets web-values", "patch valuestacks/status web"]
    );
}
