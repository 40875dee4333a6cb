//! `valfold diff` against every base that needs no cluster.

use super::*;

const DIFF: &str = "diff manifests --source repo=. --base main";

fn checkout() -> Scratch {
    let from = "valuesFrom: [{kind: Secret, name: web-values}]";
    let releases =
        release("web", from) + &release("pinned", &format!("{{{from}, values: {{replicas: 7}}}}"));
    commit_all(Scratch::with(&[
        ("manifests/web.yaml", &(stack_of("web", "all.yaml, web/*.yaml") + &releases)),
        ("manifests/old/db.yaml", &stack_of("db", "all.yaml")),
        ("all.yaml", "region: eu\n"),
        ("web/a.yaml", "replicas: 1\n"),
        ("web/b.yaml", "tls: {port: 443}\n"),
    ]))
}

#[test]
fn an_edit_that_changes_no_value_is_no_change() {
    let folder = checkout();
    assert_eq!(valfold_in(&folder, DIFF).ok(), "No change in 2 stacks\n");
    folder.write("all.yaml", b"\xef\xbb\xbf# why\r\nregion: 'eu'\r\n");
    assert_eq!(valfold_in(&folder, DIFF).ok(), "No change in 2 stacks\n");
}

#[test]
fn edited_new_and_deleted_files_show_by_key_with_whom_they_reach() {
    let folder = checkout();
    folder.write("all.yaml", b"region: us\n");
    git(&folder, "checkout -q -b change");
    git(&folder, "commit -q -a -m second");
    folder.write("web/c d.yaml", b"replicas: 2\n");
    folder.write("wbe/e.yaml", b"replicas: 3\n");
    std::fs::remove_file(folder.join("web/b.yaml")).unwrap();
    let state = git(&folder, "status --porcelain");

    let expected = "\
2 stacks, reaching 2 HelmReleases:
  default/db
  default/web → HelmRelease pinned, web
- region: eu
+ region: us  # GitRepository/repo all.yaml:1

default/web → HelmRelease pinned, web
- tls.port: 443  # GitRepository/repo web/b.yaml:1

default/web → HelmRelease web; hidden by other values of HelmRelease pinned
- replicas: 1
+ replicas: 2  # GitRepository/repo web/c d.yaml:1

1 changed file that no stack reads:
  wbe/e.yaml

Changes in 2 of 2 stacks, reaching 2 HelmReleases
";
    assert_eq!(negative(valfold_in(&folder, DIFF)), expected);
    assert_eq!(git(&folder, "status --porcelain"), state);

    let mut below = command_in(&folder);
    below.current_dir(folder.join("manifests"));
    let report = yaml(&negative(run(
        below.args("diff . --source repo=.. --base main -o json".split(' ')),
        "",
    )));
    assert_eq!(report["unreadFiles"], json!(["wbe/e.yaml"]));
    assert_eq!(report["groups"][2]["stacks"][0]["hiddenIn"], json!(["pinned"]));
    assert_eq!(report["groups"][2]["changes"][0]["new"], 2);
}

#[test]
fn manifests_are_taken_at_the_base_too() {
    let folder = checkout();
    std::fs::remove_dir_all(folder.join("manifests/old")).unwrap();
    folder
        .write("manifests/new.yaml", stack("cache", "layers: [{values: {a: {b: 1}}}]").as_bytes());
    let moved = stack("web", "{layers: [{GIT, valuesFiles: [all.yaml, web]}], output: {name: v2}}");
    folder.write("manifests/web.yaml", moved.as_bytes());
    let shown = negative(valfold_in(&folder, DIFF));
    assert_contains(
        &shown,
        &["cache\n! the stack is new\n+ a.b: 1", "db\n! the stack is removed", "to Secret/v2"],
    );
    assert!(!shown.contains("no stack reads"), "{shown}");
}

#[test]
fn a_broken_change_is_an_error_and_its_repair_a_difference() {
    let folder = checkout();
    folder.write("web/a.yaml", b"replicas: [\n");
    let broken = valfold_in(&folder, &format!("{DIFF} -o markdown"));
    assert_contains(&broken.stdout, &["1 of 2 stacks failed", "InvalidValues"]);
    assert_contains(&broken.error(), &["web/a.yaml:", "replicas: ["]);
    git(&folder, "commit -q -a -m broken");
    folder.write("web/a.yaml", b"replicas: 1\n");
    assert_contains(&negative(valfold_in(&folder, DIFF)), &["failed before this change"]);
}

#[test]
fn directories_and_built_manifests_serve_as_a_base() {
    let spec =
        |extra: u32| stack("web", &format!("layers: [{{GIT}}, {{values: {{extra: {extra}}}}}]"));
    let config = |level: &str| format!("conf: |\n  a\n  b\n  c\n  d\n  {level}\n");
    let folder = Scratch::with(&[
        ("old.yaml", &spec(1)),
        ("old/values.yaml", &config("info")),
        ("old/same.txt", ""),
        ("new/values.yaml", &config("debug")),
        ("new/same.txt", ""),
        ("new/typo.yaml", ""),
    ]);
    let flags = "diff - --base-manifests old.yaml --source repo=new --base-source repo=old";
    let shown = negative(run(command_in(&folder).args(flags.split(' ')), &spec(2)));
    let block = "\n    …\n    c\n    d\n-   info\n+   debug\n";
    assert_contains(&shown, &[block, "- extra: 1\n+ extra: 2", "1 changed file", "new/typo.yaml"]);
}

#[test]
fn a_comparison_that_could_show_nothing_is_refused() {
    let (folder, elsewhere) = (checkout(), checkout());
    let outside = format!("{0}/manifests --source repo={0} --base main", elsewhere.join(""));
    for (flags, complaint) in [
        ("manifests --source repo=.", "say what to compare with"),
        ("manifests --source repo=. --base mian", "--base mian"),
        ("manifests --source repo=. --base=--output=x", "--base --output=x"),
        ("manifests --source repo=. --base-source rpeo=web", "--base-source rpeo"),
        ("- --base-manifests -", "only once"),
        ("--cluster a=manifests --base-manifests b=manifests", "name of a --cluster"),
        (&outside, "holds none of"),
    ] {
        assert_contains(&valfold_in(&folder, &format!("diff {flags}")).error(), &[complaint]);
    }
}

#[test]
fn secrets_are_masked_and_grouped_without_regard_to_their_values() {
    let manifests = |password: &str| {
        stack("web", "layers: [{sourceRef: {kind: Secret, name: s}}]")
            + &secret("s", &format!("password: \"{password}\\n{password}\""))
    };
    let folder = Scratch::with(&[
        ("old.yaml", &manifests("hunter1")),
        ("a.yaml", &manifests("hunter2")),
        ("b.yaml", &manifests("hunter3")),
    ]);
    let fleet = "diff --cluster a=a.yaml --cluster b=b.yaml --base-manifests a=old.yaml --base-manifests b=old.yaml";
    for format in ["text", "json", "markdown"] {
        let shown = negative(valfold_in(&folder, &format!("{fleet} -o {format}")));
        assert!(!shown.contains("hunter") && shown.matches("***").count() == 2, "{shown}");
    }
}

#[test]
fn in_markdown_no_text_leaves_its_fence_and_the_comment_fits() {
    let folder = checkout();
    let markup = "```\n``````\n</details> @team [x](y)\r# <b>\u{1b}[2J\n";
    folder.write("web/``` @team\n# x.txt", b"");
    folder.write(
        "web/a.yaml",
        json!({markup: markup, "word": "`````` @team"}).to_string().as_bytes(),
    );
    let outside = |comment: &str| {
        let (mut fence, mut outside) = (0, String::new());
        for line in comment.split(['\n', '\r']) {
            let ticks = line.trim_start().chars().take_while(|c| *c == '`').count();
            match fence {
                0 if ticks >= 3 => fence = ticks,
                0 => outside += line,
                _ if ticks >= fence => fence = 0,
                _ => {}
            }
        }
        assert_eq!(fence, 0, "{comment}");
        outside
    };
    let comment = negative(valfold_in(&folder, &format!("{DIFF} -o markdown")));
    assert!(comment.contains("@team") && !comment.contains('\u{1b}'), "{comment}");
    assert!(!outside(&comment).contains(['@', '`', '<', '[']), "{comment}");

    folder.write(
        "all.yaml",
        (0..3000).map(|n| format!("key{n}: {n}\n")).collect::<String>().as_bytes(),
    );
    let comment = negative(valfold_in(&folder, &format!("{DIFF} -o markdown")));
    assert!(comment.len() < 65_536 && outside(&comment).contains("does not fit"));
}

#[test]
fn a_sets_stacks_are_compared_and_a_set_that_fails_removes_none() {
    let set = |rows: &str, value: &str| {
        let made = stack("<< app >>", &format!("layers: [{{values: {{name: '<< {value} >>'}}}}]"));
        let spec =
            json!({"matrix": [{"name": "app", "list": yaml(rows)}], "resources": [yaml(&made)]});
        object("valfold.dev/v1alpha1", "ValueStackSet", "apps", json!({"spec": spec}))
    };
    let folder = Scratch::with(&[
        ("old.yaml", &set("[a, b]", "app")),
        ("new.yaml", &set("[b, c]", "app")),
        ("broken.yaml", &set("[a, b]", "absent")),
    ]);
    let shown = negative(valfold_in(&folder, "diff new.yaml --base-manifests old.yaml"));
    assert_contains(
        &shown,
        &["/a\n! the stack is removed", "/c\n! the stack is new\n+ name: c", "2 of 3"],
    );
    let broken = valfold_in(&folder, "diff broken.yaml --base-manifests old.yaml");
    assert!(!broken.stdout.contains("removed"), "{}", broken.stdout);
    assert_contains(&broken.error(), &["ValueStackSet/default/apps", "TemplateFailed"]);
}

#[test]
fn the_base_has_its_own_submodules_and_sparse_checkout() {
    let library = commit_all(Scratch::with(&[("v.yaml", "replicas: 1")]));
    let manifests = |spec: Value| {
        stack("web", "layers: [{GIT, valuesFiles: [library/v.yaml], optional: true}]")
            + &object("source.toolkit.fluxcd.io/v1", "GitRepository", "repo", json!({"spec": spec}))
    };
    let recursive = manifests(json!({"recurseSubmodules": true}));
    let folder = commit_all(Scratch::with(&[("m.yaml", &recursive)]));
    let diff = || valfold_in(&folder, "diff m.yaml --source=repo=. --base=HEAD");
    let add = format!("-c protocol.file.allow=always submodule add {} library", library.join(""));
    git(&folder, &add);
    assert_contains(&negative(diff()), &["+ replicas: 1"]);
    git(&folder, "commit -qam library");
    diff().ok();

    for spec in [json!({}), json!({"recurseSubmodules": true, "sparseCheckout": ["m.yaml"]})] {
        folder.write("m.yaml", manifests(spec).as_bytes());
        assert_contains(&negative(diff()), &["- replicas: 1"]);
    }
    folder.write("m.yaml", recursive.as_bytes());
    folder.write("library/v.yaml", b"replicas: 2");
    assert_contains(&negative(diff()), &["- replicas: 1\n+ replicas: 2"]);
    git(&folder, "-C library commit -qam second");
    assert_contains(&negative(diff()), &["- replicas: 1\n+ replicas: 2"]);

    git(&folder, &format!("update-index --cacheinfo 160000,{},library", "1".repeat(40)));
    git(&folder, "commit -qm unfetched");
    assert_contains(&negative(diff()), &["failed before this change", "lacks this revision"]);
}

#[test]
fn a_new_stack_that_names_a_taken_output_fails_alone() {
    let web = stack("web", "layers: [{values: {a: 1}}]");
    let both = stack("api", "{layers: [{values: {}}], output: {name: web-values}}") + &web;
    let folder = Scratch::with(&[("old.yaml", &web), ("new.yaml", &both)]);
    let output = valfold_in(&folder, "diff new.yaml --base-manifests=old.yaml");
    assert_eq!(output.stdout, "1 of 2 stacks failed\n");
    assert_contains(&output.error(), &["/api: OutputConflict", "belongs to the stack web"]);
}
