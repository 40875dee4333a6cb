//! The cases of `tests/data/faults.yaml`, and other faults that need only the command line.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::render::sops::KeyPair;

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn manifest(short: &Value) -> Value {
    let mut object = short.clone();
    let fields = object.as_object_mut().unwrap();
    let mut metadata = json!({"name": fields.remove("name"), "namespace": "apps"});
    for (key, value) in entries(&fields.remove("meta").unwrap_or_default()) {
        metadata[key] = value.clone();
    }
    object["metadata"] = metadata;
    object["apiVersion"] = json!(match text(&short["kind"]) {
        "ValueStack" | "ValueStackSet" => "valfold.dev/v1alpha1",
        "GitRepository" => "source.toolkit.fluxcd.io/v1",
        _ => "v1",
    });
    object
}

/// The manifests go in as JSON objects back to back, as kubectl prints them.
fn run_case(case: &Value, key: &KeyPair) -> Output {
    let repo = Scratch::with(&[]);
    for (name, content) in entries(&case["files"]) {
        repo.write(name, text(content).as_bytes());
    }
    for (name, content) in entries(&case["binary"]) {
        repo.write(name, &BASE64_STANDARD.decode(text(content)).unwrap());
    }
    for (name, flags) in entries(&case["encrypt"]) {
        let mut sops = tool("sops");
        sops.args(["-e", "--age", &key.recipient]).args(items(flags).map(text));
        let sealed = run(sops.current_dir(repo.path()).arg(name), "").ok();
        repo.write(name, (sealed + text(&case["append"][name])).as_bytes());
    }
    let stack = json!({"kind": "ValueStack", "name": "web", "spec": case["spec"]});
    let secret =
        json!({"kind": "Secret", "name": "sops-age", "stringData": {"id.agekey": key.identity}});
    let objects = items(&case["objects"]).chain([&secret]).chain(case.get("spec").map(|_| &stack));
    let stream: String = objects.map(|object| format!("{:#}\n", manifest(object))).collect();
    let mut command = isolated(&valfold_binary());
    command.args(case["args"].as_str().unwrap_or("render").split(' '));
    run(command.args(["-", &format!("--source=repo={}", repo.join(""))]), &stream)
}

#[test]
fn every_case_gives_its_answer() {
    let (cases, key) = (yaml(include_str!("../../data/faults.yaml")), KeyPair::new(&[]));
    let wrong = items(&cases).filter_map(|case| {
        let output = run_case(case, &key);
        let has = |part: &Value| {
            [&output.stdout, &output.stderr].iter().any(|it| it.contains(text(part)))
        };
        let is_right = case["exit"].as_i64().unwrap_or(0) == i64::from(output.code)
            && case.get("values").is_none_or(|values| yaml(&output.stdout) == *values)
            && items(&case["has"]).all(has)
            && !items(&case["lacks"]).any(has);
        (!is_right).then(|| format!("{}: {output:?}", case["name"]))
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

#[test]
fn a_shared_age_key_decrypts_and_does_nothing_else() {
    let key = KeyPair::new(&[]);
    let meta = json!({"namespace": "keys", "labels": {"a": "b"}, "annotations": {"valfold.dev/share-with": "*"}});
    let shared = json!({"kind": "Secret", "name": "key", "meta": meta, "stringData": {"id.agekey": key.identity, "values.yaml": "a: 1"}});
    let render = |spec: &str| {
        let spec = spec.replace("KEY", "sourceRef: {kind: Secret, name: key, namespace: keys}");
        let mut spec = yaml(&spec);
        spec["decryption"] = yaml("{provider: sops, secretRef: {name: key, namespace: keys}}");
        let case = json!({"files": {"values.yaml": "a: s3"}, "encrypt": {"values.yaml": []}, "objects": [shared], "spec": spec, "args": "render --secrets show"});
        run_case(&case, &key)
    };
    assert_eq!(render("layers: [{sourceRef: {kind: GitRepository, name: repo}}]").ok(), "a: s3\n");
    for spec in [
        "layers: [{KEY, asMap: true}]",
        "layers: [{KEY, optional: true}]",
        "layers: [{KEY, valuesFiles: [id.agekey], literal: true, targetPath: k}]",
        "layers: [{KEY, valuesFiles: ['{{ \"id\" }}.agekey'], targetPath: k}]",
        "layers: [{sourceSelector: {namespace: keys, kinds: [Secret], matchLabels: {a: b}}, asMap: true}]",
        "{variables: [{KEY, asMap: true}], layers: [{values: {k: '{{ vars }}'}, template: true}]}",
        "{layers: [{values: {}}], schema: {KEY, path: values.yaml}}",
    ] {
        assert_contains(&render(spec).error(), &["AccessDenied", "only in spec.decryption"]);
    }

    let own = yaml("layers: [{sourceRef: {kind: Secret, name: sops-age}, asMap: true}]");
    let own = run_case(&json!({"spec": own, "args": "render --secrets show"}), &key);
    assert_contains(&own.ok(), &["AGE-SECRET-KEY"]);
}

#[test]
fn a_row_leads_no_path_out_of_its_directory_and_gets_no_binary_content() {
    let render = |axis: &str, layer: &str| {
        let stack = stack("made", &format!("layers: [{layer}]"));
        let spec = json!({"matrix": [yaml(axis)], "resources": [stack]});
        let set = json!({"kind": "ValueStackSet", "name": "set", "spec": spec});
        let case = json!({"objects": [set], "files": {"prod/v.yaml": "a: 1"}, "binary": {"a.p12": "MIL//gA="}});
        run_case(&case, &KeyPair::new(&[])).error()
    };
    let climbing =
        render("{name: app, list: [../prod]}", "{GIT, valuesFiles: ['dev/<< app >>/v.yaml']}");
    assert_contains(&climbing, &["may not hold .."]);
    let files =
        "{name: file, files: {sourceRef: {kind: GitRepository, name: repo}, paths: [a.p12]}}";
    assert_contains(
        &render(files, "{values: {a: '<< file.content >>'}}"),
        &["TemplateFailed", "content"],
    );
}

#[test]
fn a_manifest_with_conflict_markers_is_not_taken_for_a_template() {
    let manifest = "apiVersion: v1\n<<<<<<< HEAD\nkind: A\n=======\nkind: B\n>>>>>>> topic\n";
    let folder = Scratch::with(&[("m.yaml", manifest)]);
    assert_contains(&valfold(&["render", &folder.join("")]).error(), &["m.yaml:2", "conflict"]);
}
