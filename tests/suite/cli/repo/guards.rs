//! No spelling of a kustomization makes `--repo` fetch, read outside the checkout or print a secret.

use super::*;

fn with_web() -> Scratch {
    small("", &[("apps/web.yaml", &release("web", "values: {a: 1}")), ("apps/e", "a=b")])
}

fn render(folder: &Scratch, more: &str) -> Output {
    folder.write("apps/kustomization.yaml", format!("resources: [web.yaml]\n{more}").as_bytes());
    valfold_in(folder, "render --repo .")
}

fn transformer(name: &str, more: &str) -> String {
    format!("{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: {name}}}, {more}}}")
}

#[test]
fn every_name_is_checked_however_it_is_written() {
    let folder = with_web();
    let listed = transformer("t", "Path: ../../outside");
    folder.write(
        "apps/list",
        format!("{{apiVersion: v1, kind: List, items: [{listed}]}}").as_bytes(),
    );
    folder.write("apps/broken", transformer("t", r#"path: "\n/../../../outside""#).as_bytes());
    folder.write("apps/edited/kustomization.yaml", b"patches: []");
    let leaves = "leaves the source";
    for (more, complaint) in [
        ("patches: [{Path: ../../outside}]", leaves),
        ("configMapGenerator: [{name: a, fileſ: [../../outside]}]", leaves),
        ("configMapGenerator: [{name: a, envs: ['../../a=a/../e']}]", leaves),
        ("configMapGenerator: [{name: a, envs: ['https://git.invalid/?a=e']}]", "is remote"),
        ("patchesStrategicMerge: ['../../{/../outside']", leaves),
        ("Bases: [../../outside]", leaves),
        ("Resources: [../../outside]", "may set a field twice"),
        ("transformers: [list]", leaves),
        ("transformers: [broken]", leaves),
        ("transformers: [edited]", "edits plugins' settings"),
    ] {
        assert_contains(&render(&folder, more).error(), &[complaint]);
    }
}

#[test]
fn fields_in_another_case_and_plugins_still_shape_the_values() {
    let folder = with_web();
    let patch = |value: &str| {
        format!(
            "target: {{kind: HelmRelease}}, patch: '[{{\"op\": \"add\", \"path\": \"/spec/values/a\", \"value\": {value}}}]'"
        )
    };
    assert_eq!(render(&folder, &format!("Patches: [{{{}}}]", patch("2"))).ok(), "a: 2\n");
    folder.write("apps/plugins/kustomization.yaml", b"resources: [t.yaml]");
    folder.write("apps/plugins/t.yaml", transformer("t", &patch("3")).as_bytes());
    let inline = json!(transformer("u", &patch("4")));
    assert_eq!(render(&folder, &format!("transformers: [{inline}]")).ok(), "a: 4\n");
    assert_eq!(render(&folder, &format!("transformers: [plugins, {inline}]")).ok(), "a: 3\n");
}

#[test]
fn complaints_quote_no_secret() {
    let folder = with_web();
    for more in [
        "secretGenerator: [{name: a, literals: [a=hunter2, oops]}]",
        r#"patches: [{patch: "kind: Secret\nstringData: {a: hunter2}"}]"#,
        "patches: [{path: 'https://me:hunter2@git.invalid/a'}]",
    ] {
        let complaint = render(&folder, more).error();
        assert!(!complaint.contains("hunter2"), "{complaint}");
    }
}
