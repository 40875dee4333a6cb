//! `diff --repo` shows all that a change does to releases, and builds only what it reaches.

use super::*;

const DIFF: &str = "diff --repo . --base main";

/// Each app has a Kustomization of its own, and so have the ConfigMap and the chart of the first.
fn apps(count: usize) -> Scratch {
    let chart = json!({"spec": {"url": "oci://charts.example.com/app", "ref": {"tag": "1.0.0"}}});
    let shared = object("source.toolkit.fluxcd.io/v1", "OCIRepository", "shared-chart", chart)
        + &object("v1", "ConfigMap", "shared-values", json!({"data": {"values.yaml": "size: 1"}}));
    let folder = Scratch::with(&[("shared/all.yaml", &shared)]);
    let mut all = kustomization("shared", "shared", "");
    for number in 0..count {
        let name = format!("app{number}");
        let reads = "valuesFrom: [{kind: ConfigMap, name: '${FROM}-values'}], chartRef: {kind: OCIRepository, name: shared-chart},";
        let spec = format!("{{{} values: {{replicas: 1}}}}", if number == 0 { reads } else { "" });
        folder.write(&format!("{name}/release.yaml"), release(&name, &spec).as_bytes());
        all += &kustomization(&name, &name, "postBuild: {substitute: {FROM: shared}}");
    }
    for cluster in ["eu", "us"] {
        folder.write(&format!("clusters/{cluster}/flux-system/gotk-sync.yaml"), b"");
        folder.write(&format!("clusters/{cluster}/all.yaml"), all.as_bytes());
    }
    commit_all(folder)
}

#[test]
fn one_file_costs_as_many_builds_among_many_apps_as_among_few() {
    let builds = [3, 30].map(|count| {
        let (folder, programs) = (apps(count), Scratch::with(&[]));
        let real = tool("kustomize").get_program().to_owned();
        script(&programs, "kustomize", &format!("echo >>{}\nexec {} \"$@\"", programs.join("log"), real.display()));
        edit(&folder, "app1/release.yaml", "\"replicas\":1", "\"replicas\":0");
        let expected = "default/app1 in eu, us\n- replicas: 1\n+ replicas: 0  # app1/release.yaml:1\n\nChanges in 2 HelmReleases\n";
        assert_eq!(negative(valfold_with(&programs, &folder, DIFF)), expected);
        std::fs::read(programs.join("log")).unwrap().len()
    });
    assert_eq!(builds[0], builds[1]);
}

#[test]
fn a_change_reaches_a_release_whose_own_files_are_untouched() {
    let folder = apps(2);
    assert_eq!(valfold_in(&folder, DIFF).ok(), "No change in any HelmRelease\n");
    edit(&folder, "shared/all.yaml", "size: 1", "size: 2");
    assert_contains(
        &negative(valfold_in(&folder, DIFF)),
        &["default/app0 in eu, us", "+ size: 2  # shared/all.yaml:3"],
    );
    git(&folder, "checkout .");
    edit(&folder, "shared/all.yaml", "1.0.0", "1.1.0");
    assert_contains(
        &negative(valfold_in(&folder, DIFF)),
        &["app0", "! chart version: 1.0.0 → 1.1.0"],
    );
}

#[test]
fn releases_and_clusters_come_and_go() {
    let folder = apps(2);
    folder.write("app1/release.yaml", release("renamed", "values: {a: 1}").as_bytes());
    git(&folder, "mv clusters/us clusters/ap");
    let report = negative(valfold_in(&folder, DIFF));
    let parts = [
        "default/app0 in us\n  default/app1 in eu, us\n! the release is removed",
        "default/renamed in ap, eu\n",
        "! the release is new",
        "+ a: 1",
    ];
    assert_contains(&report, &parts);
}

#[test]
fn a_broken_build_is_an_error_and_removes_no_release() {
    let folder = apps(2);
    folder.write("app1/kustomization.yaml", b"resources: [misspelt.yaml]");
    let output = valfold_in(&folder, &format!("{DIFF} -o markdown"));
    assert!(!output.stdout.contains("removed"), "{output:?}");
    assert_contains(&output.stdout, &["#### Failed", "misspelt.yaml"]);
    assert_contains(
        &output.error(),
        &["eu: Kustomization/flux-system/app1 and 1 more", "app1/kustomization.yaml:1"],
    );

    git(&folder, "add -A");
    git(&folder, "commit -qm broken");
    assert_contains(&valfold_in(&folder, DIFF).stderr, &["warning:", "fails, as it did before"]);
    assert_eq!(valfold_in(&folder, DIFF).code, 0);
}

#[test]
fn what_hides_a_stack_or_replaces_it_is_a_change() {
    let folder = fleet();
    let changed = |path: &str, from: &str, to: &str| {
        git(&folder, "checkout .");
        edit(&folder, path, from, to);
        valfold_in(&folder, &format!("{DIFF} --missing skip"))
    };
    let release = "apps/stacked/release.yaml";
    assert_contains(
        &negative(changed(release, "replicas: 4", "size: 0")),
        &["- size: large\n+ size: 0", "+ replicas: 1"],
    );
    let report = negative(changed(release, "stacked-values", "other-values"));
    assert_contains(&report, &["- size: large", "Secret/demo/other-values is not in Git"]);
    assert_contains(
        &negative(changed("values/stacked.yaml", "size:", "tier:")),
        &["+ tier: large  # values/stacked.yaml:2"],
    );
    assert_eq!(
        changed("values/stacked.yaml", "replicas: 1", "replicas: 9").ok(),
        "No change in any HelmRelease\n"
    );
    let report = negative(changed("clusters/eu/root.yaml", "07", "08"));
    assert_contains(
        &report,
        &[
            "+ global.cluster: eu-08  # clusters/defaults.yaml:14, ${NUMBER} at clusters/eu/root.yaml:14",
        ],
    );
}

#[test]
fn a_chart_in_the_repository_and_a_file_that_nothing_reads_are_told() {
    let spec = "chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}}}";
    let folder =
        small("", &[("apps/web.yaml", &release("web", spec)), ("chart/Chart.yaml", "name: web")]);
    folder.write("chart/values.yaml", b"a: 1");
    folder.write("aps/web.yaml", b"a: 1");
    let report = yaml(&negative(valfold_in(&folder, &format!("{DIFF} -o json"))));
    assert_eq!(report["groups"][0]["changes"], json!([{"note": "the chart's files change"}]));
    assert_eq!(
        (&report["unreadFiles"], &report["releasesChanged"]),
        (&json!(["aps/web.yaml"]), &json!(1))
    );
}

#[test]
fn changes_that_no_value_shows_are_told() {
    let spec =
        "{chart: {spec: {chart: chart, version: '${VERSION}', valuesFiles: [values/prod.yaml],
            sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}}},
        values: {hosts: {'${ONE}': 1, '${TWO}': 2}},
        valuesFrom: [{kind: Secret, name: sealed, valuesKey: a, targetPath: first},
            {kind: Secret, name: sealed, valuesKey: b, targetPath: second}]}";
    let sealed =
        json!({"stringData": {"a": "ENC[AES256_GCM,data:AAAA]", "b": "ENC[AES256_GCM,data:BBBB]"}});
    let variables = json!({"stringData": {"VERSION": "1.0.0", "ONE": "hunter2", "TWO": "hunter3"}});
    let folder = small(
        "postBuild: {substituteFrom: [{kind: Secret, name: variables}]}",
        &[
            ("apps/kustomization.yaml", "resources: [web.yaml, sealed.yaml]"),
            ("apps/web.yaml", &release("web", spec)),
            ("apps/sealed.yaml", &object("v1", "Secret", "sealed", sealed)),
            ("clusters/eu/variables.yaml", &in_flux_system("v1", "Secret", "variables", variables)),
            ("chart/Chart.yaml", "name: chart"),
            ("values/prod.yaml", "size: 1"),
        ],
    );
    let masked = valfold_in(&folder, "render --repo . --missing skip --secrets mask").ok();
    assert_eq!(yaml(&masked), json!({"hosts": {"***": 1, "****": 2}}));
    for (path, from, to, note) in [
        ("values/prod.yaml", "1", "2", "the chart's files change"),
        ("apps/sealed.yaml", "AAAA", "CCCC", "its ciphertext changes"),
        ("apps/web.yaml", "first", "third", "its valuesKey or targetPath changes"),
        ("clusters/eu/variables.yaml", "1.0.0", "2.0.0", "a secret part of the chart changes"),
        ("clusters/eu/variables.yaml", "hunter2", "hunter4", "a key that holds a secret changes"),
        (
            "apps/kustomization.yaml",
            "web.yaml",
            "'https://git.invalid/web'",
            "unless it is in what",
        ),
    ] {
        edit(&folder, path, from, to);
        let report = negative(valfold_in(&folder, &format!("{DIFF} --missing skip")));
        assert_contains(&report, &[note]);
        assert!(!report.contains("hunter") && !report.contains("changed file"), "{report}");
        git(&folder, "checkout .");
    }
}

#[test]
fn a_change_in_what_is_not_followed_is_never_called_no_change() {
    let remote = "resources: [web.yaml, 'https://git.example.com/a?ref=v1', 'https://me:hunter2@git.example.com/b?ref=v1']";
    let other =
        git_repository(
            "other",
            json!({"url": "https://git.example.com/other", "ref": {"tag": "v1"}}),
        ) + &kustomization("other", "apps", "sourceRef: {kind: GitRepository, name: other}");
    let web = release("web", "{values: {replicas: 1}}");
    let files = [
        ("apps/kustomization.yaml", remote),
        ("apps/web.yaml", &web),
        ("clusters/eu/other.yaml", &other),
    ];
    let folder = small("", &files);
    edit(&folder, "apps/kustomization.yaml", "resources", "# A comment.\nresources");
    assert_eq!(valfold_in(&folder, DIFF).ok(), "No change in any HelmRelease\n");

    edit(&folder, "apps/kustomization.yaml", "b?ref=v1", "b?ref=v2");
    for format in ["text", "markdown"] {
        let report = negative(valfold_in(&folder, &format!("{DIFF} -o {format}")));
        assert_contains(
            &report,
            &["1 change that cannot be followed", "now reads https://git.example.com/b?ref=v2"],
        );
        assert!(!report.contains("No change") && !report.contains("hunter2"), "{report}");
    }
    edit(&folder, "clusters/eu/other.yaml", "\"tag\":\"v1\"", "\"tag\":\"v2\"");
    assert_contains(
        &negative(valfold_in(&folder, DIFF)),
        &["2 changes", "eu: Kustomization/flux-system/other"],
    );
}

#[test]
fn a_name_cannot_forge_a_line_of_a_runners_log() {
    let folder = small("", &[("apps/kustomization.yaml", "resources: []")]);
    let names =
        r#"resources: ["x\n::error::a\n\u00a0 ::stop-commands::b\nerror: c\r::d ##[error]e\e[2J"]"#;
    folder.write("apps/kustomization.yaml", names.as_bytes());
    let said = valfold_in(&folder, DIFF).error();
    assert_contains(&said, &["stop-commands"]);
    assert!(said.lines().all(|line| !line.trim_start().starts_with("::")), "{said}");
    assert!(!["##[", "\r", "\x1b", "\nerror: c"].iter().any(|it| said.contains(it)), "{said}");
}

#[test]
fn an_inline_oci_repository_names_the_chart_as_one_of_its_own_would() {
    let chart =
        "{kind: OCIRepository, spec: {url: 'oci://charts.example.com/app', ref: {tag: 1.0.0}}}";
    let inline = release("app0", &format!("{{chart: {chart}, values: {{replicas: 1, size: 1}}}}"));
    let folder = apps(1);
    folder.write("app0/release.yaml", inline.as_bytes());
    assert_eq!(valfold_in(&folder, DIFF).ok(), "No change in any HelmRelease\n");
    edit(&folder, "app0/release.yaml", "1.0.0", "1.1.0");
    assert_contains(&negative(valfold_in(&folder, DIFF)), &["! chart version: 1.0.0 → 1.1.0"]);
    let explained = valfold_in(&folder, "explain --repo . --cluster eu").ok();
    assert_contains(&explained, &["chart: oci://charts.example.com/app 1.1.0"]);
}
