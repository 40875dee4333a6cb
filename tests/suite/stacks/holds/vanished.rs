//! An input that is gone may be half of a rename or a re-creation, so its loss waits.

use super::*;

const FACTS: &[(&str, &str)] = &[("values.yaml", "zone: a")];

fn whole() -> Value {
    json!({"replicas": 1, "debug": true, "zone": "a", "size": "l"})
}

fn without(key: &str) -> Value {
    let mut values = whole();
    values.as_object_mut().unwrap().remove(key);
    values
}

/// An app with a matched file, an optional ConfigMap and a selected one.
fn with_optional_inputs(removal_delay: &str) -> App {
    let app = App::published(&[]);
    app.git.commit(&[("debug.yaml", "debug: true")]);
    app.ns.config_map("facts", FACTS);
    let selected = app.ns.config_map("sizes", &[("values.yaml", "size: l")]);
    selected.patch(json!({"metadata": {"labels": {"for": "web"}}}));
    let spec = format!(
        "
        removalDelay: {removal_delay}
        layers:
          - {{sourceRef: {{kind: GitRepository, name: repo}}, valuesFiles: ['*.yaml']}}
          - {{sourceRef: {{kind: ConfigMap, name: facts}}, optional: true}}
          - {{sourceSelector: {{kinds: [ConfigMap], matchLabels: {{for: web}}}}, optional: true}}
        "
    );
    app.ns.stack("web", &spec).until_values(whole());
    app
}

#[test]
fn an_input_that_returns_in_time_releases_nothing() {
    let mut app = with_optional_inputs("1h");
    let recording = app.ns.record_secrets();
    let label = |value: Value| {
        app.ns.object("ConfigMap", "sizes").patch(json!({"metadata": {"labels": {"for": value}}}))
    };

    label(Value::Null);
    until_held(&app.stack, "InputVanished", &["ConfigMap/sizes", "1h"]);
    label(json!("web"));
    until_released(&app.stack, whole());

    app.git.remove(&["debug.yaml"]);
    until_held(&app.stack, "InputVanished", &["GitRepository/repo debug.yaml"]);
    app.git.commit(&[("debug.yaml", "debug: true")]);
    until_released(&app.stack, whole());

    app.ns.object("ConfigMap", "facts").delete();
    until_held(&app.stack, "InputVanished", &["ConfigMap/facts"]);
    app.controller.restart();
    assert_stays_held(&app.stack, whole());
    app.ns.config_map("facts", FACTS);
    until_released(&app.stack, whole());

    assert_eq!(recording.finish().of("web-values"), [Value::Null; 0]);
}

#[test]
fn an_input_that_stays_away_is_dropped_after_the_delay() {
    let app = with_optional_inputs("1s");
    app.ns.object("ConfigMap", "facts").delete();

    until_released(&app.stack, without("zone"));

    let was_held = |write: &Request| write.body.to_string().contains("InputVanished");
    assert!(app.controller.writes().iter().any(was_held));
}

#[test]
fn force_or_an_edit_that_drops_the_input_ends_the_hold() {
    let app = with_optional_inputs("1h");
    app.ns.object("ConfigMap", "facts").delete();
    until_held(&app.stack, "InputVanished", &[]);
    app.stack.annotate(FORCE, "now");
    until_released(&app.stack, without("zone"));

    app.ns.config_map("facts", FACTS);
    app.stack.until("the input", |it| it["status"]["inputs"][1]["files"] == json!(["values.yaml"]));
    app.git.remove(&["debug.yaml"]);
    until_held(&app.stack, "InputVanished", &[]);
    let mut layers = app.stack.get()["spec"]["layers"].take();
    layers[1]["allowedPaths"] = json!(["zone"]);
    app.stack.patch(json!({"spec": {"output": {"labels": {"a": "b"}}, "layers": layers}}));
    until_held(&app.stack, "InputVanished", &["debug.yaml"]);
    layers[0]["valuesFiles"] = json!(["values.yaml"]);
    app.stack.patch(json!({"spec": {"layers": layers}}));
    until_released(&app.stack, without("debug"));
}

#[test]
fn a_kustomization_vouches_for_the_files_that_its_commit_removes() {
    let app = with_optional_inputs("1h");
    let apps = app.ns.kustomization("apps", "repo");
    apps.finish(&app.git.revision());
    apps.adopt(&app.stack);
    app.stack.reconcile();

    app.git.remove(&["debug.yaml"]);
    apps.finish(&app.git.revision());
    until_released(&app.stack, without("debug"));

    app.ns.object("ConfigMap", "facts").delete();
    until_held(&app.stack, "InputVanished", &["ConfigMap/facts"]);
}

#[test]
fn a_restore_waits_for_optional_inputs_that_are_not_back_yet() {
    let mut app = with_optional_inputs("1h");
    app.stack.annotate(FORCE, "long ago");
    app.stack.reconcile();
    app.controller.kill();
    crate::stacks::restore::restore_without_status(&app.ns, &app.stack);
    app.ns.object("ConfigMap", "facts").delete();
    let recording = app.ns.record_secrets();

    app.controller.restart();

    until_held(&app.stack, "InputVanished", &["ConfigMap/facts"]);
    assert_stays_held(&app.stack, whole());
    app.ns.config_map("facts", FACTS);
    until_released(&app.stack, whole());
    assert_eq!(recording.finish().of("web-values"), [Value::Null; 0]);
}

#[test]
fn an_input_that_came_back_broken_is_awaited_anew_when_it_goes_again() {
    let app = with_optional_inputs("6s");
    app.ns.object("ConfigMap", "facts").delete();
    until_held(&app.stack, "InputVanished", &[]);
    let broken = app.ns.config_map("facts", &[("values.yaml", "zone: [")]);
    app.stack.until_failed("InvalidValues");
    // It is ready only once the first wait would be over.
    app.ns.stack("clock", "{settle: 6s, layers: [{values: {a: 1}}]}").until_ready();

    broken.delete();

    until_held(&app.stack, "InputVanished", &["ConfigMap/facts"]);
}

#[test]
fn an_edit_of_a_selector_drops_its_earlier_matches_at_once() {
    let app = with_optional_inputs("1h");
    let mut layers = app.stack.get()["spec"]["layers"].take();
    layers[2]["sourceSelector"]["matchLabels"]["for"] = json!("other");
    app.stack.patch(json!({"spec": {"layers": layers}}));
    until_released(&app.stack, without("size"));
}

#[test]
fn an_input_that_goes_empty_is_absent() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    ns.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: view}, \
         roleRef: {kind: Role, name: view}, subjects: [{kind: ServiceAccount, name: default}]}\n---\n\
         {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: view}, \
         rules: [{apiGroups: [''], resources: [configmaps], verbs: [get, list, watch]}]}",
    );
    let fill = |text: &str| {
        ns.secret("db", &[("values.yaml", text), ("user", "admin")]);
        ns.config_map("db", &[("values.yaml", text)]);
    };
    let secret = "sourceRef: {kind: Secret, name: db}";
    let objects = |path| {
        format!("objects: {{apiVersion: v1, kind: ConfigMap, name: db, jsonPath: \"{path}\"}}")
    };
    let cases = [
        (secret.to_owned(), Some("FileNotFound")),
        (format!("{secret}, optional: true"), None),
        (format!("{secret}, literal: true"), Some("FileNotFound")),
        (format!("{secret}, asMap: true"), None),
        (objects("$.data[?@ != '']"), Some("SourceNotReady")),
        (objects("$.data[?@ != '']") + ", optional: true", None),
        (objects("$.data['values.yaml']"), None),
    ];
    fill("password: s3");
    let stacks = cases.iter().enumerate().map(|(index, (layer, _))| {
        ns.stack(
            &format!("s{index}"),
            &format!("{{removalDelay: 1h, layers: [{{{layer}, targetPath: db}}]}}"),
        )
    });
    let stacks: Vec<_> = stacks.collect();
    let outputs =
        || Vec::from_iter(stacks.iter().map(|stack| (stack.until_ready(), stack.output().get()).1));
    let before = outputs();

    fill("");
    for (stack, (_, failure)) in stacks.iter().zip(&cases) {
        match failure {
            Some(reason) => _ = stack.until_failed(reason),
            None => until_held(stack, "InputVanished", &["db"]),
        }
    }
    fill("password: s3");
    assert_eq!(outputs(), before);
}

#[test]
fn a_required_map_that_is_created_empty_gives_no_first_output() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    ns.secret("db", &[]);
    let stack = ns.stack("web", "layers: [{sourceRef: {kind: Secret, name: db}, asMap: true}]");
    assert_contains(&stack.until_failed("FileNotFound"), &["Secret/db", "blank"]);
    assert!(!stack.output().exists());
    ns.secret("db", &[("password", "s3")]);
    stack.until_values(json!({"password": "s3"}));
}
