//! These try `spec.schema` in a stack, on the command line.

use std::sync::Arc;

use valfold::api::ObjectId;
use valfold::files::{File, Files};
use valfold::render::Source;
use valfold::render::schema::{Gates, Location};
use valfold::values::Limits;

use super::chart_yaml;
use crate::harness::{Output, Scratch, assert_contains, json, repo_path, valfold, yaml};

const SCHEMA: &str = r#"{"required": ["host"], "properties": {
    "port": {"type": "integer"}, "db": {"properties": {"port": {"type": "integer"}}}}}"#;

fn stack(name: &str, layers: &str) -> String {
    format!(
        "{{apiVersion: valfold.dev/v1alpha1, kind: ValueStack, metadata: {{name: {name}}},
          spec: {{layers: {layers}, schema: {{sourceRef: {{kind: HelmChart, name: shop}}}}}}}}"
    )
}

fn release(values_from: &str, values: &str) -> String {
    format!(
        "{{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {{name: web}},
          spec: {{valuesFrom: [{values_from}], values: {values}}}}}"
    )
}

fn render(manifests: &[&str], flags: &[&str]) -> Output {
    let folder = Scratch::with(&[
        ("manifests.yaml", &manifests.join("\n---\n")),
        ("chart/Chart.yaml", &chart_yaml("shop", "null")),
        ("chart/values.yaml", "{host: null, replicas: 1}"),
        ("chart/values.schema.json", SCHEMA),
    ]);
    let (manifests, source) =
        (folder.join("manifests.yaml"), format!("shop={}", folder.join("chart")));
    valfold(&[&["render", &manifests, "--source", &source, "--stack", "a"], flags].concat())
}

const OURS: &str = "{kind: Secret, name: a-values}";

#[test]
fn the_releases_other_values_count_in_flux_order() {
    let other = "{apiVersion: v1, kind: Secret, metadata: {name: other},
                  stringData: {values.yaml: '{host: a, port: hunter2}', port: '80', text: '\"80\"'}}";
    let whole = "{kind: Secret, name: other}";
    let at = |key: &str, path: &str| {
        format!("{{kind: Secret, name: other, valuesKey: {key}, targetPath: {path}}}")
    };
    for (ours, values_from, inline, problem) in [
        ("{port: 1}", OURS.into(), "{}", Some("host: is required")),
        ("{port: 1}", OURS.into(), "{host: a}", None),
        ("{port: bad}", OURS.into(), "{host: a, port: 1}", None),
        ("{host: a}", OURS.into(), "{port: bad}", Some("HelmRelease/web spec.values: port")),
        ("{port: 1}", format!("{whole}, {OURS}"), "{}", None),
        ("{port: 1}", format!("{OURS}, {whole}"), "{}", Some("Secret/other values.yaml:1: port")),
        ("{host: a, port: bad}", format!("{OURS}, {}", at("port", "port")), "{}", None),
        ("{host: a}", format!("{OURS}, {}", at("text", "port")), "{}", Some("port: is a string")),
        ("{host: a}", format!("{OURS}, {}", at("port", "db.port")), "{db: {port: bad}}", None),
        (
            "{host: a, db: {}}",
            format!("{OURS}, {}", at("port", "db.port")),
            "{db: {port: bad}}",
            Some("db.port"),
        ),
        ("{port: 1}", format!("{OURS}, {{kind: Secret, name: late}}"), "{}", None),
        (
            "{port: 1}",
            format!("{OURS}, {{kind: Secret, name: late, optional: true}}"),
            "{}",
            Some("host"),
        ),
    ] {
        let ours = stack("a", &format!("[{{values: {ours}}}]"));
        let output = render(&[&ours, other, &release(&values_from, inline)], &[]);
        assert_eq!(
            output.code,
            problem.map_or(0, |_| 2),
            "{ours} {values_from} {inline}: {output:?}"
        );
        assert_contains(&output.stderr, &[problem.unwrap_or_default()]);
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
}

#[test]
fn stacks_that_feed_one_release_make_no_cycle() {
    let a = stack("a", "[{values: {port: 1}}]");
    let both = release(&format!("{OURS}, {{kind: Secret, name: b-values}}"), "{}");
    let b = |values: &str| stack("b", &format!("[{{sourceRef: {OURS}}}, {{values: {values}}}]"));
    assert_eq!(yaml(&render(&[&a, &b("{host: b}"), &both], &[]).ok()), json!({"port": 1}));
    assert_contains(&render(&[&a, &b("{}"), &both], &[]).error(), &["host: is required"]);
}

#[test]
fn a_missing_key_at_the_top_level_has_no_empty_place() {
    let error = render(&[&stack("a", "[{values: {port: 1}}]")], &[]).error();
    assert!(error.contains("host: is required") && !error.contains(" : host"), "{error}");
    assert!(error.lines().all(|line| !line.starts_with(':')), "{error}");
}

#[test]
fn an_unknown_key_is_a_warning_by_default() {
    let output = render(&[&stack("a", "[{values: {host: a, replcias: 2}}]")], &[]);
    assert_contains(&output.stderr, &["warning", "replcias: unknown key; did you mean replicas?"]);
    assert_eq!(yaml(&output.ok()), json!({"host": "a", "replcias": 2}));
}

#[test]
fn what_is_left_out_is_not_held_against_a_stack() {
    let with_secret =
        stack("a", "[{values: {port: 1}}, {sourceRef: {kind: Secret, name: absent}}]");
    assert_eq!(yaml(&render(&[&with_secret], &["--missing", "skip"]).ok()), json!({"port": 1}));

    let elsewhere = stack("a", "[{values: {port: 1}}]").replace("name: shop", "name: other");
    assert_contains(&render(&[&elsewhere], &[]).error(), &["spec.schema", "--source other"]);
    let output = render(&[&elsewhere], &["--missing", "skip"]);
    assert_contains(&output.stderr, &["the schema was not checked"]);
    output.ok();
}

#[test]
fn the_example_renders() {
    let at = |folder: &str| repo_path(&format!("examples/schema/{folder}")).display().to_string();
    let output =
        valfold(&["render", &at("manifests"), "--source", &format!("platform={}", at("platform"))]);
    assert_eq!(output.stderr, "");
    assert_eq!(yaml(&output.ok()), json!({"replicaCount": 3, "image": {"tag": "1.10"}}));
}

#[test]
fn a_schema_is_compiled_once_for_each_content() {
    let gates = Gates::new(1 << 20);
    let get = |schema: &'static str, readme: &'static str| {
        let files = [("values.schema.json", schema), ("README.md", readme)];
        let source = Source {
            id: ObjectId::new("GitRepository", "apps", "charts"),
            meta: Arc::default(),
            revision: Some(readme.into()),
            files: Arc::new(Files::from_iter(
                files.map(|(path, text)| (path.into(), File::new(text))),
            )),
        };
        gates.get(&source, "apps", &Location::Default, Limits::default()).unwrap()
    };
    assert!(Arc::ptr_eq(&get(SCHEMA, "one"), &get(SCHEMA, "two")));
    assert!(!Arc::ptr_eq(&get(SCHEMA, "one"), &get("{}", "one")));
}
