//! What each field of a layer does.

use super::Project;
use crate::harness::*;

const APPEND: &str = "lists: [{path: seen, strategy: append}]";

#[test]
fn patterns_expand_in_byte_order_and_a_named_file_applies_where_it_is_named() {
    let project = Project::new(&[
        ("d/10.yaml", "seen: [10]"),
        ("d/9.json", r#"{"seen": [9]}"#),
        ("d/last.yml", "seen: [last]"),
        ("d/notes.txt", "not values"),
        ("d/sub/a.yaml", "seen: [sub]"),
    ]);
    for (files, expected) in [
        ("d", json!([10, 9, "last"])),
        ("d/10.yaml, ./d/, d/**/*.yaml", json!([10, 9, "last", "sub"])),
        ("d, d/10.yaml", json!([9, "last", 10])),
        ("d/10.yaml, d/9.json, d/10.yaml", json!([10, 9, 10])),
    ] {
        let spec = format!("{{{APPEND}, layers: [{{GIT, valuesFiles: [{files}]}}]}}");
        assert_eq!(project.values(&spec)["seen"], expected, "{files}");
    }
}

#[test]
fn what_is_absent_fails_unless_it_is_optional() {
    let project = Project::new(&[("values.yaml", "a: 1")])
        .object("{kind: ConfigMap, metadata: {name: c}, data: {other.yaml: ''}}");
    for (layer, parts) in [
        ("GIT, valuesFiles: [b.yaml]", ["FileNotFound", "GitRepository/repo has no file b.yaml"]),
        ("GIT, valuesFiles: [b/*]", ["FileNotFound", "matches b/*"]),
        ("GIT, fromPath: b", ["InvalidValues", "nothing at b"]),
        ("sourceRef: {kind: ConfigMap, name: c}", ["FileNotFound", "other.yaml"]),
        ("sourceRef: {kind: Secret, name: s}", ["SourceNotFound", "Secret/s"]),
        ("sourceSelector: {matchLabels: {a: b}}", ["SourceNotFound", "a=b"]),
        ("objects: {apiVersion: v1, kind: Service, name: s}", ["SourceNotFound", "Service/s"]),
        (
            "objects: {apiVersion: v1, kind: ConfigMap, name: c, jsonPath: $.x}",
            ["SourceNotReady", "$.x"],
        ),
    ] {
        let message = project.refuses(&format!("layers: [{{values: {{}}}}, {{{layer}}}]"), &parts);
        assert_contains(&message, &["spec.layers[1]", "optional: true"]);
        assert_eq!(project.values(&format!("layers: [{{{layer}, optional: true}}]")), json!({}));
    }
}

#[test]
fn a_selector_applies_by_order_then_name_then_kind() {
    let project = Project::new(&[])
        .object("{kind: Secret, metadata: {name: b, labels: {t: x}}, data: {values.yaml: c2VlbjogWzNd}}")
        .object("{kind: ConfigMap, metadata: {name: b, labels: {t: x}}, data: {values.yaml: 'seen: [2]'}}")
        .object("{kind: ValueLayer, metadata: {name: a, labels: {t: x}, annotations: {valfold.dev/order: '100'}}, spec: {values: {seen: [4]}}}")
        .object("{kind: ValueLayer, metadata: {name: z, labels: {t: x}, annotations: {valfold.dev/order: '-9'}}, spec: {values: 'seen: [1]'}}")
        .object("{kind: ConfigMap, metadata: {name: bad, labels: {t: z}, annotations: {valfold.dev/order: first}}}");
    let spec =
        |selector: &str| format!("{{{APPEND}, layers: [{{sourceSelector: {{{selector}}}}}]}}");
    assert_eq!(project.values(&spec("matchLabels: {t: x}"))["seen"], json!([1, 2, 3, 4]));
    assert_eq!(
        project.values(&spec("kinds: [ValueLayer], matchLabels: {t: x}"))["seen"],
        json!([1, 4])
    );
    project.refuses(&spec("matchLabels: {t: z}"), &["ConfigMap/bad", "valfold.dev/order"]);
}

#[test]
fn parts_are_taken_from_and_put_at_paths() {
    let project = Project::new(&[
        ("values.yaml", "a: {b: [{c: 1}]}"),
        ("list.yaml", "- 1"),
        ("x.conf", "k: {{ v }}\r\n"),
        ("empty.yaml", ""),
    ])
    .object("{kind: ConfigMap, metadata: {name: c}, data: {port: '80', a.b: 'no'}}");
    for (layer, expected) in [
        ("GIT, fromPath: 'a.b[0]'", json!({"c": 1})),
        (r"GIT, fromPath: a.b, targetPath: 'x\.z'", json!({"x.z": [{"c": 1}]})),
        ("GIT, valuesFiles: [list.yaml, empty.yaml], targetPath: l", json!({"l": [1]})),
        (
            "GIT, valuesFiles: [x.conf], literal: true, targetPath: 'f[1]'",
            json!({"f": [null, "k: {{ v }}\r\n"]}),
        ),
        ("sourceRef: {kind: ConfigMap, name: c}, asMap: true", json!({"port": "80", "a.b": "no"})),
        (
            "sourceRef: {kind: ConfigMap, name: c}, asMap: true, fromPath: port, targetPath: p",
            json!({"p": "80"}),
        ),
        (
            "values: {t: '{{ .Release.Name }}', gone: null}",
            json!({"t": "{{ .Release.Name }}", "gone": null}),
        ),
    ] {
        assert_eq!(project.values(&format!("layers: [{{{layer}}}]")), expected, "{layer}");
    }
    project.refuses("layers: [{GIT, valuesFiles: [list.yaml]}]", &["list.yaml:1", "targetPath"]);
    project.refuses("layers: [{GIT, targetPath: 'a..b'}]", &["InvalidSpec", "targetPath"]);
    project.refuses(
        "layers: [{GIT, valuesFiles: [../x.yaml]}]",
        &["InvalidSpec", "leaves the source"],
    );
}

#[test]
fn allowed_paths_and_list_rules_name_the_offending_line() {
    let project = Project::new(&[
        ("values.yaml", "env: [{name: b, v: 2}]\nimage: null"),
        ("keyless.yaml", "env:\n- v: 1"),
    ]);
    let spec = |layer: &str| {
        format!(
            "{{lists: [{{path: env, strategy: merge, key: name}}], layers: [{{values: {{env: [{{name: a}}, {{name: b, v: 1}}]}}}}, {{GIT, {layer}}}]}}"
        )
    };
    let merged = project.values(&spec("allowedPaths: [env, image]"));
    assert_eq!(merged["env"], json!([{"name": "a"}, {"name": "b", "v": 2}]));
    project.refuses(&spec("allowedPaths: [env, image.tag]"), &["PathNotAllowed", "values.yaml:2"]);
    project.refuses(&spec("valuesFiles: [keyless.yaml]"), &["InvalidValues", "keyless.yaml:2"]);
}

#[test]
fn objects_give_a_value_or_a_list_by_the_query_alone() {
    let project = Project::new(&[])
        .object("{kind: Service, metadata: {name: b, labels: {t: x}}, spec: {ports: [{port: 2}]}}")
        .object(
            "{kind: Service, spec: {ports: [{port: 1}]}, metadata: {name: a, labels: {t: x}, resourceVersion: '7',
              managedFields: [{}], annotations: {kubectl.kubernetes.io/last-applied-configuration: x}}}",
        );
    let spec = |query: &str| {
        format!("layers: [{{objects: {{apiVersion: v1, kind: Service, {query}}}, targetPath: o}}]")
    };
    for (query, expected) in [
        ("name: a, jsonPath: '$.spec.ports[0].port'", json!(1)),
        ("name: a, jsonPath: '$.spec.ports[*].port'", json!([1])),
        ("name: a, jsonPath: $.metadata", json!({"name": "a", "labels": {"t": "x"}})),
        ("selector: {matchLabels: {t: x}}, jsonPath: $.metadata.name", json!(["a", "b"])),
    ] {
        assert_eq!(project.values(&spec(query))["o"], expected, "{query}");
    }
    for finds_nothing in
        ["name: a, jsonPath: '$.spec.ports[?@.port > 1]'", "selector: {}, jsonPath: $.status"]
    {
        project.refuses(&spec(finds_nothing), &["SourceNotReady", "optional: true"]);
    }
    project.refuses(&spec("name: a, jsonPath: '{.spec}'"), &["InvalidSpec", "RFC 9535"]);
    let twice = spec("name: a, jsonPath: '$..ports..port'");
    assert_eq!(project.values(&twice)["o"], json!([1]));
}

#[test]
fn another_namespace_gives_only_what_it_shares() {
    let config_map = |name: &str, with: &str| {
        format!(
            "{{kind: ConfigMap, data: {{values.yaml: 'seen: [{name}]'}}, metadata: {{name: {name}, namespace: far, labels: {{t: x}}, annotations: {{valfold.dev/share-with: '{with}'}}}}}}"
        )
    };
    let project = Project::new(&[])
        .object(&config_map("open", "apps, def*"))
        .object(&config_map("shut", "apps"));
    let named = |name: &str| {
        format!(
            "layers: [{{sourceRef: {{kind: ConfigMap, namespace: far, name: {name}}}, optional: true}}]"
        )
    };
    assert_eq!(project.values(&named("open"))["seen"], json!(["open"]));
    let present = project.refuses(&named("shut"), &["AccessDenied", "valfold.dev/share-with"]);
    assert_eq!(project.refuses(&named("none"), &[]), present.replace("shut", "none"));
    assert_contains(
        &project.render(&named("open"), &["--no-cross-namespace-refs"]).error(),
        &["AccessDenied"],
    );

    let selected = format!(
        "{{{APPEND}, layers: [{{sourceSelector: {{namespace: far, matchLabels: {{t: x}}}}}}]}}"
    );
    assert_eq!(project.values(&selected)["seen"], json!(["open"]));
    assert_contains(&project.render(&selected, &["-n=other"]).error(), &["AccessDenied"]);
}

#[test]
fn each_limit_is_refused_with_its_flag() {
    let project = Project::new(&[("a.yaml", "a: [1, 2]"), ("b.yaml", "b: [1, 2]")]);
    let spec = "layers: [{GIT, valuesFiles: ['*']}]";
    for (flag, passes, fails) in
        [("--max-files", 2, 1), ("--max-file-size", 9, 8), ("--max-nodes", 8, 7)]
    {
        project.render(spec, &[&format!("{flag}={passes}")]).ok();
        assert_contains(
            &project.render(spec, &[&format!("{flag}={fails}")]).error(),
            &["LimitExceeded", flag],
        );
    }
    project.checkout.write("c.yaml", format!("c: {}", "x".repeat(1 << 20)).as_bytes());
    project.refuses(spec, &["LimitExceeded", "1 MiB"]);
}
