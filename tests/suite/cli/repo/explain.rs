//! `explain --repo` gives the line of each value, what it overrode, and its variables.

use super::*;

/// Each line has a value's path and place, then its variables and what it overrode.
fn origins(folder: &Scratch, name: &str) -> Vec<String> {
    let report =
        yaml(&valfold_in(folder, &format!("explain --repo . -o json --helmrelease {name}")).ok());
    fn place(it: &Value) -> String {
        let own = format!(
            "{}{}:{}",
            it["source"].as_str().unwrap_or(""),
            it["file"].as_str().unwrap_or(""),
            it["line"]
        );
        let variables = it["variables"].as_array().into_iter().flatten();
        let variables = variables.map(|it| format!(" {}={}", text(&it["name"]), place(it)));
        let overrides = it["overrides"].as_array().into_iter().flatten();
        variables.chain(overrides.map(|it| format!(" over {}", place(it)))).fold(own, |a, b| a + &b)
    }
    let values = report["releases"][0]["values"].as_array().unwrap();
    values.iter().map(|it| format!("{} {}", text(&it["path"]), place(it))).collect()
}

#[test]
fn each_value_has_its_line_in_a_base_a_patch_or_a_values_file() {
    let folder = fleet();
    let expected = [
        "database apps/overlay/base/release.yaml:17 ${PASSWORD}=clusters/eu/settings.yaml:12",
        "host apps/overlay/base/values.yaml:2 ${DOMAIN}=clusters/eu/settings.yaml:5",
        "image.tag apps/overlay/base/kustomization.yaml:6",
        "metrics apps/overlay/component/kustomization.yaml:5",
        "mode apps/overlay/base/release.yaml:14",
        "ports[0] apps/overlay/base/release.yaml:15",
        "ports[1] apps/overlay/prod/kustomization.yaml:8",
        "ports[2] apps/overlay/base/release.yaml:15",
        "replicas clusters/kustomizations.yaml:18 over apps/overlay/prod/release.yaml:6 \
         over apps/overlay/base/release.yaml:12 over apps/overlay/base/values.yaml:1",
        "verbose apps/overlay/base/values.yaml:3",
        "zone apps/overlay/base/release.yaml:16 ${ZONE}=clusters/kustomizations.yaml:21 \
         ${ENVIRONMENT}=clusters/eu/root.yaml:13",
    ];
    assert_eq!(origins(&folder, "web"), expected);
    assert_eq!(
        origins(&folder, "cut"),
        [
            "first apps/cut/values.yaml:1",
            "second values/cut.yaml:1",
            "third values/extra/third.yaml:1"
        ]
    );
    assert_eq!(origins(&folder, "included")[2], "shared library/release.yaml:9");
}

#[test]
fn a_patch_inside_a_patch_has_its_line_and_the_variable_of_the_root() {
    let expected = "global.cluster clusters/defaults.yaml:14 ${NUMBER}=clusters/eu/root.yaml:14";
    assert_contains(
        &origins(&fleet(), "api").join("\n"),
        &[expected, "level apps/plain/api.yaml:11 ${LEVEL}=:null"],
    );
}

#[test]
fn a_stacks_values_have_their_lines_and_a_templates_variables() {
    let expected = [
        "inline apps/stacked/stack.yaml:13",
        "replicas apps/stacked/release.yaml:10 over values/stacked.yaml:1",
        "size values/stacked.yaml:2 vars.size=clusters/eu/settings.yaml:19",
    ];
    assert_eq!(origins(&fleet(), "stacked"), expected);
}

#[test]
fn what_a_replacement_wrote_has_no_guessed_origin() {
    let every = &origins(&fleet(), "night-worker")[0];
    assert_eq!(every, "every origin unknown:null over apps/plain/nested/worker.yaml:10");
}

#[test]
fn a_patch_of_the_same_value_for_another_release_is_no_origin() {
    let patch = |name: &str| {
        format!(
            "- target: {{name: {name}}}\n  patch: '- {{op: add, path: /spec/values/a, value: 1}}'\n"
        )
    };
    let patches = format!("resources: [all.yaml]\npatches:\n{}{}", patch("web"), patch("db"));
    let all = release("web", "values: {}") + &release("db", "values: {}");
    let folder = small("", &[("apps/kustomization.yaml", &patches), ("apps/all.yaml", &all)]);
    assert_eq!(origins(&folder, "web"), ["a apps/kustomization.yaml:4"]);
    assert_eq!(origins(&folder, "db"), ["a apps/kustomization.yaml:6"]);
}

#[test]
fn a_generated_secret_has_its_lines_and_its_hashed_name_too() {
    let generator = "resources: [web.yaml]\nconfigurations: [names.yaml]\nsecretGenerator: [{name: web, files: [values.yaml]}]";
    let names = "nameReference: [{kind: Secret, fieldSpecs: [{path: spec/valuesFrom/name}, {path: spec/values/secret}]}]";
    let web = release("web", "{valuesFrom: [{kind: Secret, name: web}], values: {secret: web}}");
    let long = format!("# A comment.\nkey: {}", "k".repeat(99));
    let folder = small(
        "",
        &[
            ("apps/kustomization.yaml", generator),
            ("apps/names.yaml", names),
            ("apps/web.yaml", &web),
            ("apps/values.yaml", &long),
        ],
    );
    assert_eq!(origins(&folder, "web"), ["key apps/values.yaml:2", "secret apps/web.yaml:1"]);
}

#[test]
fn the_text_is_yaml_of_the_values_and_a_key_narrows_it() {
    let folder = fleet();
    for name in ["api", "stacked"] {
        let shown =
            valfold_in(&folder, &format!("explain --repo . --helmrelease demo/{name}")).ok();
        assert_eq!(yaml(&shown), values_of(&folder, name), "{shown}");
    }
    let shown = valfold_in(&folder, "explain --repo . --key image.tag").ok();
    assert_eq!(yaml(&shown), json!({"image": {"tag": "v2"}}));
    negative(valfold_in(&folder, "explain --repo . --key absent"));
}

#[test]
fn a_secrets_variable_shows_nowhere_however_it_travels() {
    let secret = in_flux_system("v1", "Secret", "keys", json!({"stringData": {"KEY": "hunter2"}}));
    let patch = r#"[{"op": "add", "path": "/spec/values/patched", "value": "${KEY^^}"}]"#;
    let child = json!({"patches": [{"target": {"kind": "HelmRelease"}, "patch": patch}], "postBuild": {"substitute": {"COPY": "${KEY}"}}});
    let child = child.to_string();
    let web = release(
        "web",
        "{values: {copied: 'a-${COPY}', '${COPY}': 1}, valuesFrom: [{kind: ConfigMap, name: web}]}",
    ) + &object(
        "v1",
        "ConfigMap",
        "web",
        json!({"data": {"values.yaml": "mapped: ${COPY}"}}),
    );
    let folder = small(
        "postBuild: {substituteFrom: [{kind: Secret, name: keys}]}",
        &[
            ("clusters/eu/keys.yaml", &secret),
            ("apps/web.yaml", &kustomization("web", "web", &child[1..child.len() - 1])),
            ("web/web.yaml", &web),
        ],
    );
    let shown =
        json!({"patched": "HUNTER2", "copied": "a-hunter2", "hunter2": 1, "mapped": "hunter2"});
    assert_eq!(values_of(&folder, "web"), shown);
    edit(&folder, "clusters/eu/keys.yaml", "hunter2", "hunter3");
    for command in [
        "explain",
        "explain -o json",
        "render -o manifest",
        "render --secrets mask",
        "diff --base main",
    ] {
        let output = valfold_in(&folder, &format!("{command} --repo ."));
        let all = format!("{}{}", output.stdout, output.stderr).to_lowercase();
        assert_contains(&all, &["patched", "copied", "mapped", "***"]);
        assert!(!all.contains("hunter") && !all.contains("valfoldsecret"), "{command}: {all}");
    }
}
