//! Expansion, through `valfold render`.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const REPO: &str = "sourceRef: {kind: GitRepository, name: repo}";

fn render(manifests: &[Value], files: &[(&str, &str)], flags: &[&str]) -> Output {
    offline(manifests, files, &[&["render", "-o=manifest"], flags].concat())
}

fn offline(manifests: &[Value], files: &[(&str, &str)], args: &[&str]) -> Output {
    let checkout = Scratch::with(files);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
    let source = format!("--source=repo={}", checkout.join(""));
    let mut command = isolated(&valfold_binary());
    run(command.args(args).args(["-", &source]), &list.to_string())
}

fn names(output: Output) -> Vec<String> {
    documents(&output.ok()).iter().map(|it| text(&it["metadata"]["name"]).to_owned()).collect()
}

#[test]
fn there_is_a_row_for_each_combination_that_when_lets_through() {
    let spec = r#"
matrix: [{name: app, list: [a, b]}, {name: region, list: [eu, us]}]
when: not (app == "b" and region == "us")
resources:
  - |
    <% for part in ["web", "db"] if part == "web" or app == "a" %>
    ---
    {apiVersion: v1, kind: ConfigMap, metadata: {name: << set.name >>-<< app >>-<< region >>-<< part >>}}
    <% endfor %>
"#;
    let set = [manifest("s", spec)];
    assert_eq!(
        names(render(&set, &[], &[])),
        ["s-a-eu-db", "s-a-eu-web", "s-a-us-db", "s-a-us-web", "s-b-eu-web"]
    );
    assert_contains(
        &render(&set, &[], &["--max-rows=3"]).error(),
        &["LimitExceeded", "4 rows", "--max-rows"],
    );
}

#[test]
fn a_rows_text_reaches_the_values_unchanged_wherever_a_stack_takes_it() {
    let parts = [
        "{", "}", "{{", "}}", "{%", "%}", "{#", "-", " ", "\n", "a: ", "'", "\"", "\\", "<<",
        "vars", "1", "é",
    ];
    let strings = prop::collection::vec(prop::sample::select(parts.to_vec()), 0..8);
    let mut runner = TestRunner::deterministic();
    let texts: Vec<String> =
        (0..300).map(|_| strings.new_tree(&mut runner).unwrap().current().concat()).collect();
    let spec = r#"
matrix: [{name: row, list: []}]
resources:
  - apiVersion: valfold.dev/v1alpha1
    kind: ValueStack
    metadata: {name: "s<< row.id >>"}
    spec:
      output: {kind: ConfigMap}
      layers:
        - values: {plain: "<< row.text >>"}
        - {template: true, values: {whole: "<< row.text >>", map: "<< {'k' ~ row.text: [row.text]} >>", both: "{{ stack.name }}<< row.text >><< row.text >>"}}
        - {template: true, values: "text: \"x<< row.text >>\"\nbare: << row.text >>\n"}
"#;
    let mut set = manifest("s", spec);
    set["spec"]["matrix"][0]["list"] =
        texts.iter().enumerate().map(|(id, text)| json!({"id": id, "text": text})).collect();
    let printed = documents(&render(&[set], &[], &[]).ok());
    for (id, text) in texts.iter().enumerate() {
        let output =
            printed.iter().find(|it| it["metadata"]["name"] == format!("s{id}-values")).unwrap();
        let expected = json!({
            "plain": text, "whole": text, "map": {format!("k{text}"): [text]},
            "both": format!("s{id}{text}{text}"), "text": format!("x{text}"), "bare": text,
        });
        assert_eq!(yaml(&data(output, "values.yaml").unwrap()), expected);
    }
}

#[test]
fn a_rows_text_is_a_path_and_never_part_of_a_tag() {
    let with_layer = |layer: &str, more: &str| {
        let spec = format!(
            "matrix: [{{name: row, list: ['{{{{ 1 }}}}']}}]\nresources: [{more}{{apiVersion: valfold.dev/v1alpha1, \
             kind: ValueStack, metadata: {{name: web}}, spec: {{output: {{kind: ConfigMap}}, layers: [{layer}]}}}}]"
        );
        render(
            &[manifest("s", &spec)],
            &[("{{ 1 }}.yaml", "a: braces"), ("1.yaml", "a: one")],
            &["--stack=web"],
        )
    };
    let path = with_layer(&format!("{{{REPO}, valuesFiles: ['<< row >>.yaml']}}"), "").ok();
    assert_eq!(data(&yaml(&path), "values.yaml").unwrap(), "a: braces\n");
    for text in [
        "{{ << row >> }}",
        "{{ '<< row >>' }}",
        "{<< row >>",
        "{# << row >> #}",
        "{% raw %}<< row >>{% endraw %}",
    ] {
        let message =
            with_layer(&format!("{{template: true, values: {{a: \"{text}\"}}}}"), "").error();
        assert_contains(&message, &["TemplateFailed", "spec.resources[0]", "variables"]);
    }
    let layer = "{apiVersion: valfold.dev/v1alpha1, kind: ValueLayer, metadata: {name: l}, spec: {values: {a: '<< row >>'}}}, ";
    let message =
        with_layer("{template: true, sourceRef: {kind: ValueLayer, name: l}}", layer).error();
    assert_contains(&message, &["reads this object as a template"]);
    let inner = "{apiVersion: valfold.dev/v1alpha1, kind: ValueStackSet, metadata: {name: i}, spec: {when: '<< row >>'}}, ";
    assert_contains(&with_layer("{values: {}}", inner).error(), &["part of another set"]);
}

#[test]
fn a_list_or_a_string_in_place_of_a_map_is_refused() {
    for (fields, path) in [
        ("metadata: {name: x, labels: []}", "metadata.labels"),
        ("metadata: {name: x, annotations: [[a, b]]}", "metadata.annotations"),
        ("metadata: {name: x}, stringData: 'password: p'", "stringData"),
    ] {
        let spec = format!(
            "matrix: [{{name: app, list: [a]}}]\nresources: [{{apiVersion: v1, kind: Secret, {fields}}}]"
        );
        assert_contains(
            &render(&[manifest("s", &spec)], &[], &[]).error(),
            &[path, "is not a map"],
        );
    }
}

#[test]
fn bad_sets_are_refused_with_where_and_why() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a.yaml": "size: hunter2"}});
    let sealed = "size: ENC[AES256_GCM,data:aHVudGVyMg==,type:str]\nsops: {mac: x, version: 3.9.0, age: [{recipient: a, enc: b}]}";
    let files = [
        ("sealed.yaml", sealed),
        ("t.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: << app.nom >>\n"),
    ];
    let axis = |axis: &str| format!("matrix: [{{name: app, {axis}}}]{CONFIG_MAPS}");
    let from =
        |from: &str| format!("matrix: [{{name: app, list: [{{}}]}}]\nresourcesFrom: {{{from}}}");
    for (spec, expected) in [
        (
            axis("files: {sourceRef: {kind: Secret, name: s}, paths: [a.yaml]}"),
            &["spec.matrix[0]", "reads no Secret"][..],
        ),
        (axis("objects: {apiVersion: v1, kind: Secret, name: s}"), &["InvalidSpec", "Secret"]),
        (from("sourceRef: {kind: Secret, name: s}, files: [a.yaml]"), &["reads no Secret"]),
        (
            axis(&format!("files: {{{REPO}, paths: [sealed.yaml]}}"))
                .replace("app.size", "app.content.size"),
            &["app=sealed.yaml", "undefined"],
        ),
        (from(&format!("{REPO}, files: [sealed.yaml]")), &["DecryptionFailed"]),
        (from(&format!("{REPO}, files: [t.yaml]")), &["TemplateFailed", "t.yaml:4", "app.nom"]),
        (from(&format!("{REPO}, files: [none/*]")), &["FileNotFound", "none/*"]),
        (axis("list: [], objects: {apiVersion: v1, kind: Pod, name: a}"), &["exactly one"]),
        (axis("objects: {apiVersion: v1, kind: Pod, name: a, colect: true}"), &["colect"]),
        (axis("objects: {apiVersion: v1, kind: Pod, name: a}"), &["SourceNotFound", "Pod/a"]),
        (
            listing("[{id: 1, name: a, size: 1}, {id: 2, name: a, size: 1}]", ""),
            &["OutputConflict", "app=1", "app=2", "ConfigMap/a"],
        ),
        (listing("[{name: 7, size: 1}]", ""), &["metadata.name", "| string"]),
        (
            listing(
                "[1, 2, 3, 4, 5, 6, 7]",
                "when: range(99999) | batch(1) | list | tojson | list",
            ),
            &["LimitExceeded", "and others"],
        ),
    ] {
        let message =
            render(&[manifest("s", &spec), secret.clone()], &files, &["--template-fuel=1000"])
                .error();
        assert_contains(&message, &[&["ValueStackSet/default/s"], expected].concat());
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn sets_feed_one_another_but_not_themselves_and_claim_nothing_twice() {
    let first = manifest("first", &listing("[{name: a, size: 1}]", ""));
    let copies = manifest(
        "copies",
        "matrix: [{name: it, objects: {apiVersion: v1, kind: ConfigMap, selector: {}}}]\n\
         resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: '<< it.metadata.name >>-<< it.metadata.namespace >>'}}]",
    );
    assert_eq!(names(render(&[copies, first.clone()], &[], &[])), ["a", "a-default"]);
    let rival = manifest("rival", &listing("[{name: a, size: 2}]", ""));
    assert_contains(
        &render(&[first, rival], &[], &[]).error(),
        &["OutputConflict", "default/first"],
    );
}

#[test]
fn a_rows_text_is_refused_in_values_that_are_yaml_text() {
    for (kind, spec) in [
        ("ValueStack", "{layers: [{values: 'a: << row >>'}]}"),
        ("ValueStack", "{variables: [{values: '<< row >>'}], layers: [{values: {}}]}"),
        ("ValueLayer", "{values: 'a: << row >>'}"),
    ] {
        let with_row = |row: &str| {
            let spec = format!(
                "matrix: [{{name: row, list: [{row}]}}]\nresources: [{{apiVersion: \
                 valfold.dev/v1alpha1, kind: {kind}, metadata: {{name: web}}, spec: {spec}}}]"
            );
            render(&[manifest("s", &spec)], &[], &[])
        };
        let message = with_row(r#""1\nadmin: true""#).error();
        assert_contains(&message, &["TemplateFailed", "spec.resources[0]", "native YAML"]);
        if spec.contains("a: ") {
            assert_contains(&with_row("7").ok(), &["a: 7"]);
        }
    }
}

#[test]
fn explain_places_inline_values_in_the_sets_template() {
    let template = "\
apiVersion: valfold.dev/v1alpha1
kind: ValueStack
metadata: {name: web}
spec:
  layers:
    - sourceRef: {kind: GitRepository, name: repo}
    <% for size in [1, 2] %>
    - values:
        size: << size >>
    <% endfor %>
    - fromPath: inner
      values:
        inner:
          << app >>: named
          list:
            - first
            - << app >>
    - values: 'text: 1'
";
    let from = format!("resourcesFrom: {{{REPO}, files: [stack.yaml]}}");
    let inline = "resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}, \
                  {apiVersion: valfold.dev/v1alpha1, kind: ValueStack, metadata: {name: web}, \
                  spec: {layers: [{values: {size: 1}}, {values: {size: '<< app >>'}}]}}]";
    let explain = |templates: &str, format: &str| {
        let set = manifest("s", &format!("matrix: [{{name: app, list: [a]}}]\n{templates}"));
        let files = [("stack.yaml", template), ("values.yaml", "file: 1")];
        offline(&[set], &files, &["explain", format]).ok()
    };
    let value = |templates: &str, path: &str| {
        let report = yaml(&explain(templates, "-o=json"));
        let values = report["stacks"][0]["values"].as_array().unwrap();
        values.iter().find(|it| it["path"] == path).unwrap().clone()
    };
    let place = |it: &Value| json!([it["source"], it["file"], it["line"], it["layer"]]);
    for (path, file, line, layer) in [
        ("file", "values.yaml", 1, 0),
        ("size", "stack.yaml", 9, 2),
        ("a", "stack.yaml", 14, 3),
        ("list[1]", "stack.yaml", 17, 3),
        ("text", "stack.yaml", 18, 4),
    ] {
        assert_eq!(place(&value(&from, path)), json!(["GitRepository/repo", file, line, layer]));
    }
    assert_contains(&explain(&from, "-o=text"), &["stack.yaml:14"]);
    let size = value(inline, "size");
    assert_eq!(place(&size), json!(["ValueStackSet/s", "spec.resources[1]", null, 1]));
    assert_eq!(size["overrides"][0]["layer"], 0);
}

#[test]
fn a_generated_stacks_failure_names_the_line_of_the_template() {
    let template = "\
# A stack for each app.
apiVersion: valfold.dev/v1alpha1
kind: ValueStack
metadata: {name: web}
spec:
  variables:
    - {sourceRef: {kind: GitRepository, name: repo}, valuesFiles: [vars.yaml]}
  layers:
    <% for size in range(10) %>
    - values: {size: << size >>}
    <% endfor %>
    - {template: true, values: {region: '{{ vars.region }}'}}
";
    let spec =
        format!("matrix: [{{name: app, list: [a]}}]\nresourcesFrom: {{{REPO}, files: [t.yaml]}}");
    for (other, parts) in [
        ("other.yaml", ["FileNotFound", "spec.variables[0]", "GitRepository/repo t.yaml:7)"]),
        ("vars.yaml", ["TemplateFailed", "spec.layers[10]", "GitRepository/repo t.yaml:12)"]),
    ] {
        let output = render(&[manifest("s", &spec)], &[("t.yaml", template), (other, "a: 1")], &[]);
        assert_contains(&output.error(), &parts);
    }
}

#[test]
fn a_set_whose_objects_take_over_64_mib_is_refused() {
    let mut set = manifest(
        "s",
        "matrix: [{name: row, list: []}]\n\
         resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: 'c<< row >>'}}]",
    );
    set["spec"]["matrix"][0]["list"] = (0..64).collect();
    set["spec"]["resources"][0]["data"] = json!({"text": "x".repeat(1 << 20)});
    let message = render(std::slice::from_ref(&set), &[], &[]).error();
    assert_contains(&message, &["LimitExceeded", "67108864 bytes", "split the set"]);
    set["spec"]["when"] = json!("row == 0");
    assert_eq!(names(render(&[set], &[], &[])), ["c0"]);
}

#[test]
fn no_rows_counts_only_once_the_status_says_so() {
    const OTHER: &str = "matrix: [{name: row, list: [a]}]\n\
        resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}]";
    let ready = |status: &str| json!([{"type": "Ready", "status": status}]);
    for (path, status, counts) in [
        ("$..items[*]", json!(null), false),
        ("$.*.items[*]", json!({"phase": "Pending"}), false),
        ("$.status.items[*]", json!({"phase": "Pending"}), false),
        ("$['status'].items", json!({"phase": "Pending"}), false),
        ("$.status.items[*].name", json!({"items": [{}]}), false),
        ("$.status.items[*]", json!({"items": [], "conditions": ready("False")}), false),
        ("$.status.*", json!({}), false),
        ("$..items[*]", json!({"items": []}), true),
        ("$.status.items[*].name", json!({"items": []}), true),
        ("$.status.items[?@.on]", json!({"items": [{}]}), true),
        ("$.status.items[*]", json!({"conditions": ready("True")}), true),
        ("$.spec.items[*]", json!(null), true),
    ] {
        for collect in [false, true] {
            let axis = json!({"apiVersion": "example.com/v1", "kind": "Feed", "name": "f", "jsonPath": path, "collect": collect});
            let feed = json!({"apiVersion": "example.com/v1", "kind": "Feed", "metadata": {"name": "f"}, "status": status});
            let spec = format!(
                "matrix: [{{name: row, objects: {axis}}}]\n\
                 resources: [{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}}}]"
            );
            let output = render(&[manifest("s", &spec), feed, manifest("other", OTHER)], &[], &[]);
            let waits = output.stderr.contains("no ready status");
            assert_eq!((waits, output.code == 0), (!counts, counts), "{path} {status} {output:?}");
        }
    }
}

#[test]
fn a_row_names_the_objects_that_a_collect_axis_took_something_from() {
    use valfold::render::{Answer, Engine, Limits, set};

    let spec = "matrix: [{name: all, objects: {apiVersion: v1, kind: Service, selector: {}, \
                jsonPath: '$.spec.ports[*]', collect: true}}]\n\
                resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}]";
    let mut written = manifest("s", spec);
    written["metadata"]["namespace"] = json!("apps");
    let written = serde_json::from_value(written).unwrap();
    let services = [("a", json!([80])), ("b", json!([]))]
        .map(|(name, ports)| json!({"metadata": {"name": name}, "spec": {"ports": ports}}));
    let answer = |need| (need, Ok(Answer::Objects(services.to_vec())));
    let inputs = set::needs(&written).unwrap().into_iter().map(answer).collect();
    let engine = Engine::new(Limits::default(), 1 << 20);
    let rows = set::expand(&written, &inputs, &engine, set::Lines::Drop).unwrap();
    assert_eq!(*rows[0].collected, ["Service/a"]);
}
