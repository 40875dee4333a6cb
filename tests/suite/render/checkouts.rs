//! A directory given with `--source` has the files that Flux's artifact would have.

use super::Project;
use crate::harness::*;

const ALL: &str =
    "{lists: [{path: seen, strategy: append}], layers: [{GIT, valuesFiles: ['**/*.y*']}]}";

fn project(paths: &[&str]) -> Project {
    let project = Project::new(&[]);
    for path in paths {
        project.checkout.write(path, format!("seen: ['{path}']").as_bytes());
    }
    project
}

#[test]
fn default_exclusions_hold_until_the_source_has_a_rule() {
    let project =
        project(&[".git/a.yaml", ".github/a.yaml", "a/.sops.yaml", "a/b.yaml", "a/c.yaml"]);
    std::os::unix::fs::symlink("a/b.yaml", project.checkout.join("link.yaml")).unwrap();
    let all = ALL.replace("'**/*.y*']", "'**/*.yaml', '.*/*.yaml', '*/.*.yaml'], optional: true");
    assert_eq!(project.values(&all)["seen"], json!(["a/b.yaml", "a/c.yaml"]));
    project.refuses(
        "layers: [{GIT, valuesFiles: [link.yaml]}]",
        &["FileNotFound", "symlinks", ".sourceignore"],
    );

    project.checkout.write("a/.sourceignore", b"# c\r\n/c.yaml\r\n");
    assert_eq!(project.values(&all)["seen"], json!(["a/b.yaml", ".github/a.yaml", "a/.sops.yaml"]));
}

#[test]
fn the_source_s_own_rules_come_last_and_may_bring_a_file_back() {
    let project = project(&["a/b/c.yaml", "a/d.yaml", "e.yaml"]).object(
        r#"{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: repo}, spec: {ignore: "!/a/b"}}"#,
    );
    project.checkout.write(".sourceignore", b"/*");
    assert_eq!(project.values(ALL)["seen"], json!(["a/b/c.yaml"]));
}

#[test]
fn a_chart_s_files_are_under_its_name() {
    let project = Project::new(&[("Chart.yaml", "name: shop"), ("values.yaml", "a: 1")]);
    let layer = |file: &str| {
        format!("layers: [{{sourceRef: {{kind: HelmChart, name: repo}}, valuesFiles: [{file}]}}]")
    };
    assert_eq!(project.values(&layer("shop/values.yaml")), json!({"a": 1}));
    project.refuses(&layer("values.yaml"), &["FileNotFound", "top directory"]);
}

#[test]
fn the_more_exact_name_wins() {
    let other = Scratch::with(&[("values.yaml", "a: 2")]);
    let flag = format!("--source=GitRepository/repo={}", other.join(""));
    assert_eq!(
        Project::new(&[("values.yaml", "a: 1")]).render("layers: [{GIT}]", &[&flag]).ok(),
        "a: 2\n"
    );
}
