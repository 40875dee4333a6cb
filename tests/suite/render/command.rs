//! How `valfold render` finds stacks, and where it puts them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::UNIX_EPOCH;

use super::{Project, stack};
use crate::harness::*;

const ONE: &str = "layers: [{values: {a: 1}}]";

#[test]
fn a_directory_gives_its_objects_and_nothing_else() {
    let spec = "layers: [{sourceRef: {kind: ConfigMap, name: facts}}]";
    let folder = Scratch::with(&[
        ("apps/stack.json", &stack("web", spec).to_string()),
        (
            "kustomization.yaml",
            "{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}",
        ),
        (
            "facts.yml",
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: facts\n  labels:\ndata: {values.yaml: 'a: 1'}",
        ),
        ("template.yaml", "{% if x %}"),
        ("chart/Chart.yaml", "name: chart"),
        ("chart/templates/a.yaml", "apiVersion: {{ .Values.x }}"),
        (".hidden/a.yaml", "apiVersion: ["),
    ]);
    assert_eq!(valfold(&["render", &folder.join("")]).ok(), "a: 1\n");

    folder.write("other.yaml", b"{apiVersion: v1, kind: ConfigMap, metadata: {name: facts}}");
    assert_contains(
        &valfold(&["render", &folder.join("")]).error(),
        &["facts.yml:2", "other.yaml:1"],
    );
    folder.write("other.yaml", b"{apiVersion: valfold.dev/v1alpha1, kind: Valuestack}");
    assert_contains(
        &valfold(&["render", &folder.join("")]).error(),
        &["other.yaml:1", "Valuestack"],
    );
    folder.write("other.yaml", b"apiVersion: [");
    assert_contains(
        &valfold(&["render", &folder.join("")]).error(),
        &["other.yaml:", "invalid YAML"],
    );
}

#[test]
fn several_stacks_need_a_choice() {
    let project = Project::new(&[]).stack("api", ONE).stack("web", "layers: [{values: {a: 2}}]");
    assert_contains(&project.run(&[]).error(), &["default/api", "--stack", "--out-dir"]);
    assert_contains(&project.run(&["--stack=wbe"]).error(), &["wbe", "default/web"]);
    assert_eq!(project.run(&["-n=apps", "--stack=apps/web"]).ok(), "a: 2\n");
    assert_contains(&Project::new(&[]).run(&[]).error(), &["no ValueStack"]);

    let objects = documents(&project.run(&["-o=manifest"]).ok());
    assert_eq!(objects.len(), 2);
    assert_eq!(objects[1]["metadata"]["name"], "web-values");
    assert_eq!(annotation(&objects[1], "valfold.dev/digest").unwrap(), digest(b"a: 2\n"));
}

#[test]
fn a_broken_stack_leaves_the_others_their_files_but_prints_nothing() {
    let project = Project::new(&[])
        .object("{kind: Secret, metadata: {name: s}, stringData: {values.yaml: 'a: b'}}")
        .stack("bad", "layers: [{GIT}]")
        .stack("web", "layers: [{sourceRef: {kind: Secret, name: s}}]");
    let out = Scratch::with(&[("default/web.yaml", "an older and longer text")]);
    let message = project.run(&["--secrets=show", "--out-dir", &out.join("")]).error();
    assert_contains(&message, &["ValueStack/default/bad: FileNotFound"]);
    let file = out.join("default/web.yaml");
    assert_eq!(fs::read_to_string(&file).unwrap(), "a: b\n");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let output = project.run(&["--secrets=show", "-o=manifest"]);
    assert_eq!((output.code, &*output.stdout), (2, ""));
}

#[test]
fn a_file_is_written_again_only_if_it_differs_or_must_become_private() {
    let project = Project::new(&[])
        .object("{kind: Secret, metadata: {name: s}, stringData: {values.yaml: 'a: 1'}}")
        .stack("same", ONE)
        .stack("other", ONE)
        .stack("secret", "layers: [{sourceRef: {kind: Secret, name: s}}]");
    let out = Scratch::with(&[
        ("default/same.yaml", "a: 1\n"),
        ("default/other.yaml", "a: 2\n"),
        ("default/secret.yaml", "a: 1\n"),
    ]);
    let file = |name: &str| fs::File::open(out.join(&format!("default/{name}.yaml"))).unwrap();
    file("same").set_modified(UNIX_EPOCH).unwrap();

    project.run(&["--secrets=show", "--out-dir", &out.join("")]).ok();

    assert_eq!(file("same").metadata().unwrap().modified().unwrap(), UNIX_EPOCH);
    assert_eq!(std::io::read_to_string(file("other")).unwrap(), "a: 1\n");
    assert_eq!(file("secret").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_unused_source_is_a_warning_and_an_absent_one_an_error() {
    let project = Project::new(&[]);
    let output = project.render(ONE, &[]);
    assert_contains(&output.stderr, &["warning", "repo"]);
    assert_eq!(output.ok(), "a: 1\n");
    let spec = "layers: [{sourceRef: {kind: Bucket, name: other}, optional: true}]";
    project.refuses(spec, &["SourceNotFound", "--source other=DIR"]);
}

#[test]
fn a_stack_builds_on_another_but_not_in_a_cycle() {
    let reads = |name: &str| {
        format!(
            "{{output: {{kind: ConfigMap}}, layers: [{{sourceRef: {{kind: ConfigMap, name: {name}-values}}}}, {{values: {{{name}: 1}}}}]}}"
        )
    };
    let project = Project::new(&[])
        .stack("base", "{output: {kind: ConfigMap, labels: {team: a}}, layers: [{values: {a: 1}}]}")
        .stack("middle", &reads("base"))
        .stack("loop", &reads("web"));
    assert_eq!(project.values(&reads("middle")), json!({"a": 1, "base": 1, "middle": 1}));
    project.refuses(&reads("loop"), &["DependencyCycle", "web -> loop -> web"]);
    project.refuses(&reads("web"), &["DependencyCycle", "own output"]);

    let selects =
        "{output: {labels: {team: a}}, layers: [{sourceSelector: {matchLabels: {team: a}}}]}";
    assert_eq!(project.values(selects), json!({"a": 1}));
    let rival = "{output: {kind: ConfigMap, name: base-values}, layers: [{values: {}}]}";
    project.refuses(rival, &["OutputConflict", "base"]);
}

#[test]
#[ignore = "needs the corpus"]
fn the_corpus_gives_its_recorded_hashes() {
    let corpus = corpus::load().expect("the corpus is in ../shared/corpus");
    let stacks: Vec<Value> =
        corpus.stacks.iter().map(|one| stack(&one.name, &one.spec().to_string())).collect();
    let out = Scratch::with(&[]);
    let source = format!("--source=corpus={}", repo_path("../shared/corpus").display());
    Project::new(&[]).run_with(&stacks, &[&source, "-o=json", "--out-dir", &out.join("")]).ok();
    for stack in &corpus.stacks {
        let json = fs::read(out.join(&format!("default/{}.json", stack.name))).unwrap();
        assert_eq!(
            corpus::hash(&serde_json::from_slice(&json).unwrap()),
            stack.sha256,
            "{}",
            stack.name
        );
    }
}

#[test]
fn a_manifest_without_metadata_is_named_as_such() {
    let project = Project::new(&[]).object("{kind: ValueStack, metadata: null, spec: {}}");
    assert_contains(&project.run(&[]).error(), &["metadata is absent"]);
}
