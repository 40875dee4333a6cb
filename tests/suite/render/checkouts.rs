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

fn source(spec: &str) -> String {
    format!(
        "{{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {{name: repo}}, spec: {spec}}}"
    )
}

#[test]
fn a_symlink_that_a_layer_would_have_taken_is_named() {
    let project = project(&["base/a.yaml", "prod/b.yaml", "docs/c.txt"]);
    for (link, target) in [
        ("prod/a.yaml", "../base/a.yaml"),
        ("prod/ignored.yaml", "../base/a.yaml"),
        ("prod/.hidden.yaml", "../base/a.yaml"),
        ("stage", "base"),
        ("manual", "docs"),
        ("docs/loop", "."),
    ] {
        std::os::unix::fs::symlink(target, project.checkout.join(link)).unwrap();
    }
    project.checkout.write(".sourceignore", b"ignored.yaml");
    for (pattern, links) in [
        ("prod/*.yaml", &["prod/a.yaml"][..]),
        ("prod", &["prod/a.yaml"]),
        ("prod/a.yaml", &["prod/a.yaml"]),
        ("stage/a.yaml", &["stage"]),
        ("stage", &["stage"]),
        ("**/*.yaml", &["prod/a.yaml", "stage"]),
        ("stage/absent.yaml", &[]),
        ("prod/b.yaml", &[]),
    ] {
        let spec = format!("layers: [{{GIT, valuesFiles: ['{pattern}'], optional: true}}]");
        let output = project.render(&spec, &[]);
        let warning = |link| {
            format!(
                "warning: ValueStack/default/web: GitRepository/repo {link} is a symlink, which Flux leaves out\n"
            )
        };
        assert_eq!(output.stderr, String::from_iter(links.iter().map(warning)), "{pattern}");
        output.ok();
    }
}

#[test]
fn a_file_outside_the_sparse_checkout_is_not_found() {
    project(&["values/v.yaml", "apps/b.yaml"]).object(&source("{sparseCheckout: [apps]}")).refuses(
        "layers: [{GIT, valuesFiles: [values/v.yaml]}]",
        &["FileNotFound", "sparseCheckout"],
    );
}

#[test]
fn a_bucket_has_the_files_under_its_prefix_less_what_its_root_ignores() {
    let bucket = source("{prefix: app}").replace("GitRepository", "Bucket");
    let project = project(&["app/a.yaml", "app/b.yaml", "apps.yaml", "z/c.yaml"]).object(&bucket);
    project.checkout.write(".sourceignore", b"b.yaml");
    let all = ALL.replace("GIT", "sourceRef: {kind: Bucket, name: repo}");
    assert_eq!(project.values(&all)["seen"], json!(["app/a.yaml", "apps.yaml"]));
}

#[test]
fn what_is_not_at_hand_fails_only_the_stacks_that_reach_it() {
    let spec = "{recurseSubmodules: true, include: [{repository: {name: shared}}]}";
    let project = project(&["a.yaml"]).object(&source(spec));
    project.checkout.write(".gitmodules", b"[submodule \"l\"]\n\tpath = library\n");
    std::fs::create_dir(project.checkout.join("library")).unwrap();
    let layer =
        |files: &str| format!("layers: [{{GIT, valuesFiles: ['{files}'], optional: true}}]");
    assert_eq!(project.values(&layer("*.yaml"))["seen"], json!(["a.yaml"]));
    project.refuses(&layer("shared/a.yaml"), &["includes shared", "--source shared=DIR"]);
    project.refuses(&layer("library/*.yaml"), &["library", "git submodule update"]);

    let looped = self::project(&[]).object(&source("{include: [{repository: {name: repo}}]}"));
    looped.refuses(ALL, &["includes itself"]);
}

#[test]
fn a_chart_has_the_files_that_helm_packs() {
    let paths = ["a.yml", "b.yml", "{a,b}.yml", "d/a.yml", "d/e/a.yml", "templates/.a.yml"];
    for rules in ["{a,b}.yml", "[!a].yml", " /a.yml", "d/", "e/a.yml", "*/a.yml", "!*[lde]\nb*"] {
        let project = project(&paths);
        project.checkout.write("Chart.yaml", b"{apiVersion: v2, name: shop, version: 1.0.0}");
        project.checkout.write(".helmignore", rules.as_bytes());
        let folder = Scratch::with(&[]);
        let in_folder = |name: &str, args: &[&str]| {
            run(tool(name).current_dir(folder.path()).args(args), "").ok()
        };
        in_folder("helm", &["package", &project.checkout.join("")]);
        let packed = in_folder("tar", &["tf", "shop-1.0.0.tgz"]);
        let packed = packed.lines().filter_map(|path| path.strip_prefix("shop/"));
        let mut packed = Vec::from_iter(packed.filter(|path| path.ends_with(".yml")));
        packed.sort();
        let spec =
            ALL.replace("GIT", "sourceRef: {kind: HelmChart, name: repo}").replace("y*", "yml");
        assert_eq!(project.values(&spec)["seen"], json!(packed), "{rules}");
    }
}
