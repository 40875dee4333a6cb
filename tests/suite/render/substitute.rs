//! A layer without a source, and `substitute: true`. `flux envsubst` judges the forms.

use super::*;

const SHORT: &str = "layers: [{valuesFiles: [values.yaml], substitute: true}]";
const VARIABLES: [(&str, &str); 10] = [
    ("TLS", "true"),
    ("ZONE", "00"),
    ("QUOTED", "\"00\""),
    ("HOST", "Shop.example.com"),
    ("EMPTY", ""),
    ("LIST", "[a, 1]"),
    ("TAB", "a\\tb"),
    ("NOTE", "a #b"),
    ("OFF", "off"),
    ("PATHS", "a/b/c.tar.gz"),
];

fn kustomization(post_build: Value) -> String {
    let spec =
        json!({"sourceRef": {"kind": "GitRepository", "name": "fleet"}, "postBuild": post_build});
    let metadata = json!({"name": "apps"});
    json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": metadata, "spec": spec}).to_string()
}

fn project(file: &str, variables: &[(&str, &str)]) -> Project {
    let variables = Value::from_iter(variables.iter().copied());
    Project::new(&[("values.yaml", file)]).object(&kustomization(json!({"substitute": variables})))
}

#[test]
fn every_form_in_every_place_gives_what_flux_envsubst_gives() {
    let operators = [
        "",
        ":=d",
        ":-${ZONE}",
        "=d",
        "^",
        "^^",
        ",,",
        ":1",
        ":1:2",
        "#*/",
        "##*/",
        "%.*",
        "%%.*",
        "/a/X",
        "//a/X",
    ];
    let places =
        ["E", "x-E-y", "\"E\"", "'E'", "[E]", "{k: E}", "|\n  E\n  $$ $x", ">-\n  a E", "\n  - E"];
    let (mut random, mut file) = (fastrand::Rng::with_seed(19), String::new());
    for number in 0..600 {
        let (name, value) = random.choice(VARIABLES).unwrap();
        let (operator, place) = (random.choice(operators).unwrap(), random.choice(places).unwrap());
        // Flux's text would be no YAML, or the variable would reach beyond its place.
        let is_cut = value.contains(['"', '[', '\\']) && !operator.is_empty();
        let leaves_place = value.contains('"') && place.contains('"')
            || matches!(name, "NOTE" | "EMPTY") && place.starts_with(['[', '{']);
        if !is_cut && !leaves_place && (name != "NOTE" || operator.is_empty()) {
            file +=
                &format!("k{number}: {}\n", place.replace('E', &format!("${{{name}{operator}}}")));
        }
    }
    file += "${HOST}: $${HOST} ${#HOST} ${UNSET:=d}${UNSET^^}\n";
    let filled = run(tool("flux").args(["envsubst", "--strict"]).envs(VARIABLES), &file).ok();
    let expected = Project::new(&[("values.yaml", &filled)]).values("layers: [{GIT}]");
    let ours = project(&file, &VARIABLES).values(SHORT);
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&ours[key], value, "{key}");
    }
    assert_eq!(ours, expected);
}

#[test]
fn a_variable_changes_no_structure_around_it_and_comments_are_left_alone() {
    let file = "# ${UNSET} ${a.b}\na: ${X} # ${\nb: [${Y}]\nc: \"${Z}\"\nd: ${LINES}\n";
    let spec = format!("{{{SHORT}, variables: [{{values: {{LINES: \"1\\nadmin: true\"}}}}]}}");
    let values = project(file, &[("X", "k: v"), ("Y", "1, 2"), ("Z", "\", e: \"")]).values(&spec);
    assert_eq!(
        values,
        json!({"a": "k: v", "b": ["1, 2"], "c": "\", e: \"", "d": "1\nadmin: true"})
    );
}

#[test]
fn the_stacks_variables_win_over_the_kustomizations_and_fill_paths() {
    let from = json!([{"kind": "ConfigMap", "name": "a"}, {"kind": "ConfigMap", "name": "b"}, {"kind": "Secret", "name": "c", "optional": true}]);
    let project = Project::new(&[("prod.yaml", "all: [${A}, ${B}, ${C}, ${D}]")])
        .object(&kustomization(json!({"substitute": {"STAGE": "prod", "A": "spec", "B": "spec"}, "substituteFrom": from})))
        .object("{kind: ConfigMap, metadata: {name: a}, data: {B: a, C: a, D: \"a\\nb\"}}")
        .object("{kind: ConfigMap, metadata: {name: b}, data: {C: b}}");
    let spec = "{variables: [{values: {A: 7}}], layers: [{valuesFiles: ['${STAGE}.yaml'], substitute: true}]}";
    assert_eq!(project.values(spec), json!({"all": [7, "spec", "b", "ab"]}));
}

#[test]
fn a_variable_that_is_not_set_or_malformed_is_refused_with_its_line() {
    project("a: 1\nb: ${GONE}", &[])
        .refuses(SHORT, &["TemplateFailed", "values.yaml:2", "${GONE} is not set"]);
    project("a: ${a.b}", &[]).refuses(SHORT, &["values.yaml:1", "malformed"]);
    let doubling = "a: ${X//a/${X//a/${X//a/${X}}}}";
    project(doubling, &[("X", &"a".repeat(500))]).refuses(SHORT, &["LimitExceeded"]);
    project("", &[])
        .refuses("layers: [{valuesFiles: [a], substitute: true, template: true}]", &["either"]);
}

#[test]
fn a_variable_from_a_secret_is_secret_and_behind_the_walls() {
    let project = |file| {
        Project::new(&[("values.yaml", file)])
            .object(&kustomization(json!({"substituteFrom": [{"kind": "Secret", "name": "vars"}]})))
            .object("{kind: Secret, metadata: {name: vars}, stringData: {WORD: hunter2, MAP: '{hunter2: 1}'}}")
    };
    let shown = project("url: db://${WORD^^}@host").render(SHORT, &["--secrets=mask"]).ok();
    assert_eq!(yaml(&shown), json!({"url": "***"}));
    for file in ["${WORD}: 1", "a: ${MAP}"] {
        assert!(!project(file).refuses(SHORT, &["keys are shown"]).contains("hunter2"));
    }
    let mut elsewhere = stack("web", SHORT);
    elsewhere["metadata"]["namespace"] = "tenant".into();
    let said = project("a: ${WORD}").run_with(&[elsewhere], &["--secrets=show"]).error();
    assert_contains(&said, &["AccessDenied", "${WORD} may be set in Secret/default/vars"]);
}

#[test]
fn an_image_policy_in_a_template_gets_a_hint() {
    let file = "a: {{ 1 }}\ntag: v1 # {\"$imagepolicy\": \"flux-system:web:tag\"}";
    let project = Project::new(&[("values.yaml", file)]);
    let said = project.render("layers: [{valuesFiles: [values.yaml], template: true}]", &[]).stderr;
    assert_contains(&said, &["values.yaml:2", "image automation", "substitute: true"]);
}

#[test]
fn a_file_that_spells_a_marker_keeps_it() {
    for marker in ["\u{f8ff}0\u{f8ff}", r"\uf8ff0\uf8ff"] {
        let values = project(&format!("a: \"{marker}${{X}}\""), &[("X", "x")]).values(SHORT);
        assert_eq!(values, json!({"a": "\u{f8ff}0\u{f8ff}x"}));
    }
}
