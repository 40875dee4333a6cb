//! `valfold migrate` keeps every release's values, and what people and bots wrote.

mod shared_patches;

use super::*;

const MIGRATE: &str = "migrate --repo .";
const HEAD: &str = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata:\n  name: web\n  namespace: shop\nspec:\n";

fn traps(change: impl Fn(&str, String) -> Vec<u8>) -> Scratch {
    let folder = Scratch::with(&[]);
    for (path, text) in repository::traps("demo", "one") {
        folder.write(&path, &change(&path, text));
    }
    commit_all(folder)
}

fn as_written(_: &str, text: String) -> Vec<u8> {
    text.into()
}

/// The release `web` has a base and a patch with these values. `more` is in its Kustomization's spec.
fn overlay(more: &str, [base, patch]: [&str; 2], others: &[(&str, &str)]) -> Scratch {
    let [base, patch] = [base, patch]
        .map(|values| format!("{HEAD}  values:\n    {}\n", values.replace('\n', "\n    ")));
    let listing = "resources:\n  - web.yaml\npatches:\n  - path: prod.yaml\n";
    let files = [
        ("apps/kustomization.yaml", listing),
        ("apps/web.yaml", &base),
        ("apps/prod.yaml", &patch),
    ];
    small(more, &[&files, others].concat())
}

fn read(folder: &Scratch, path: &str) -> String {
    std::fs::read_to_string(folder.join(path)).expect(path)
}

/// Migrates, and gives the report once `diff` has found that no release changes.
#[track_caller]
fn migrate(folder: &Scratch, more: &str) -> String {
    let report = valfold_in(folder, &format!("{MIGRATE}{more}")).ok();
    assert_contains(
        &valfold_in(folder, "diff --repo . --base main --missing skip").ok(),
        &["No change"],
    );
    report
}

#[test]
fn every_trap_is_passed_and_a_second_run_changes_nothing() {
    let folder = traps(as_written);
    let before = ["web", "worker", "cut"].map(|name| values_of(&folder, name));
    let report = migrate(&folder, "");
    assert_eq!(["web", "worker", "cut"].map(|name| values_of(&folder, name)), before);
    assert_contains(
        &report,
        &[
            "3 of 4 HelmReleases moved",
            "password stays inline: ${PASSWORD} comes from a Secret",
            "hosts stays inline: the JSON patch at apps/prod/kustomization.yaml:9",
            "debug stays inline",
            "script.configMap stays inline",
            "sidecar stays inline",
            "auth stays inline: valuesFrom sets auth.token",
            "demo/single in eu: it would have one layer",
            "webhook must be on",
            "needs a stack to get:\n  apps/cut/patch.values.yaml\n  apps/prod/common.values.yaml\n  clusters/eu/values/values.yaml\n",
            "managerFilePatterns",
        ],
    );
    assert!(!report.contains("hunter2"));
    assert_eq!(
        read(&folder, "apps/base/web/values.yaml"),
        r#"# Bots write this.
image:
  repository: example.com/web
  tag: v1 # {"$imagepolicy": "flux-system:web:tag"}
name: web
mode: "OFF"
"on": "yes"
tls: ${TLS}
zone: ${ZONE}
host: "${HOST}"
literal: $${HOME}
limits: &limits
  cpu: 1
requests: *limits
"#
    );
    assert_eq!(
        read(&folder, "apps/prod/worker.values.yaml"),
        "# More of them in production.\nreplicas: 5\n"
    );
    assert_contains(
        &read(&folder, "apps/base/worker/release.yaml"),
        &["[apps/base/worker/base.yaml]", "# What the team tunes."],
    );
    assert_contains(&read(&folder, "apps/cut/release.yaml"), &["[cut/values.yaml]"]);
    assert!(!read(&folder, "apps/base/kustomization.yaml").contains("worker-base"));
    let changed = git(&folder, "status --porcelain");
    assert!(!changed.contains("clusters/eu/root") && !changed.contains("plain/"), "{changed}");
    assert_eq!(read(&folder, "clusters/eu/values/values.yaml"), "mitigation: true\n");
    assert_contains(&changed, &["D apps/prod/worker.yaml"]);

    git(&folder, "commit -q -a -m migrate");
    assert_contains(&valfold_in(&folder, MIGRATE).ok(), &["Nothing to move", "already feed 3"]);
    assert_eq!(git(&folder, "status --porcelain"), "");
}

#[test]
fn a_dry_run_and_a_refusal_write_nothing_and_git_undoes_the_rest() {
    let folder = overlay("", ["a: 1", "a: 2"], &[(".gitignore", "")]);
    assert_contains(
        &valfold_in(&folder, "migrate --repo . --dry-run").ok(),
        &["1 of 1 HelmRelease would move"],
    );
    assert_contains(
        &valfold_in(&folder, "migrate --repo . --helmrelease wbe").error(),
        &["no HelmRelease is named wbe"],
    );
    assert_eq!(git(&folder, "status --porcelain"), "");
    migrate(&folder, "");
    assert_contains(&valfold_in(&folder, MIGRATE).error(), &["uncommitted changes"]);
    git(&folder, "checkout -f");
    assert_eq!(git(&folder, "status --porcelain"), "");

    folder.write(".gitignore", b"*.values.yaml");
    git(&folder, "commit -q -a -m ignore");
    assert_contains(
        &valfold_in(&folder, MIGRATE).error(),
        &["nothing is changed", "prod.values.yaml"],
    );
    assert_eq!(git(&folder, "status --porcelain --ignored"), "");
}

#[test]
fn a_named_release_moves_alone_and_flux_takes_its_file_for_no_manifest() {
    let folder = traps(as_written);
    assert_contains(&migrate(&folder, " --helmrelease demo/single"), &["1 of 1 HelmRelease moved"]);
    assert_eq!(read(&folder, "apps/plain/values/values.yaml"), "replicas: 2\n");
    assert_eq!(git(&folder, "status --porcelain").lines().count(), 3);
    git(&folder, "checkout -f");
    assert_contains(
        &migrate(&folder, " --helmrelease worker"),
        &["HelmRelease/demo/web has it too"],
    );
}

#[test]
fn a_file_that_the_source_ignores_leaves_its_release() {
    let folder = overlay("", ["a: 1", "a: 2"], &[(".sourceignore", "*values.yaml")]);
    let report = negative(valfold_in(&folder, "migrate --repo . --helmrelease web"));
    assert_contains(&report, &["Left:", "its stack would fail", "values.yaml"]);
    assert_eq!(git(&folder, "status --porcelain"), "");
}

#[test]
fn the_source_and_a_config_map_are_shared_with_one_namespace_and_a_secret_never() {
    let manifest = |version: &str, kind: &str, name: &str, rest: &str| {
        format!(
            "apiVersion: {version}\nkind: {kind}\nmetadata:\n  name: {name}\n  namespace: flux-system\n{rest}\n---\n"
        )
    };
    let objects = manifest(
        "source.toolkit.fluxcd.io/v1",
        "GitRepository",
        "flux-system",
        &format!("spec: {{url: '{URL}'}}"),
    ) + &manifest("v1", "Secret", "secrets", "stringData: {WORD: hunter2}")
        + &manifest("v1", "ConfigMap", "low", "data: {LOW: a}")
        + &manifest("v1", "ConfigMap", "high", "data: {HIGH: b}");
    let from = "postBuild: {substituteFrom: [{kind: ConfigMap, name: low}, {kind: Secret, name: secrets}, {kind: ConfigMap, name: high}]}";
    let folder = overlay(
        from,
        ["low: ${LOW}\nword: ${WORD}\nhigh: ${HIGH}", "a: 2"],
        &[("clusters/eu/objects.yaml", &objects)],
    );
    let report = migrate(&folder, "");
    assert_contains(
        &report,
        &[
            "GitRepository/flux-system/flux-system with shop",
            "ConfigMap/flux-system/high with shop",
            "which is not shared",
        ],
    );
    assert_eq!(
        read(&folder, "clusters/eu/objects.yaml").matches("valfold.dev/share-with: shop").count(),
        2
    );
    assert_eq!(read(&folder, "apps/values.yaml"), "high: ${HIGH}\n");
}

#[test]
fn a_later_run_adds_its_namespace_to_the_patch_of_a_bootstrapped_source() {
    let source = format!(
        "apiVersion: source.toolkit.fluxcd.io/v1\nkind: GitRepository\nmetadata:\n  name: flux-system\n  namespace: flux-system\nspec: {{url: '{URL}'}}\n"
    );
    let other = format!("{}  values:\n    a: 1\n", HEAD.replace("shop", "blog"));
    let folder = overlay("", ["a: 1", "a: 2"], &[("apps/blog.yaml", &other)]);
    edit(&folder, "apps/kustomization.yaml", "resources:\n", "resources:\n  - blog.yaml\n");
    folder.write("clusters/eu/flux-system/gotk-sync.yaml", source.as_bytes());
    folder.write("clusters/eu/flux-system/kustomization.yaml", b"resources:\n- gotk-sync.yaml\n");
    for name in ["shop/web", "blog/web"] {
        git(&folder, "add --all");
        git(&folder, "commit -q -m next");
        assert_contains(&migrate(&folder, &format!(" --helmrelease {name}")), &["1 of 1"]);
    }
    let patches = read(&folder, "clusters/eu/flux-system/kustomization.yaml");
    assert_eq!(patches.matches("share-with").count(), 1, "{patches}");
    assert_contains(&patches, &["        valfold.dev/share-with: \"shop,blog\""]);
}

#[test]
fn an_output_avoids_a_secret_that_an_operator_makes() {
    let external = "{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: web-values, namespace: shop}}";
    let folder = overlay("", ["a: 1", "a: 2"], &[("clusters/eu/external.yaml", external)]);
    migrate(&folder, "");
    assert_contains(&read(&folder, "apps/web.yaml"), &["output: {name: web-stack}"]);
}

#[test]
fn what_a_new_cluster_applies_before_valfold_is_left() {
    let definition = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: valuestacks.valfold.dev}\n";
    for (more, expected) in
        [("dependsOn: [{name: apps}]", "installs valfold only after"), ("", "1 of 1")]
    {
        let installer = kustomization("valfold", "install", more);
        let files = [("install/crd.yaml", definition), ("clusters/eu/valfold.yaml", &installer)];
        assert_contains(&migrate(&overlay("", ["a: 1", "a: 2"], &files), ""), &[expected]);
    }
}

#[test]
fn a_variable_that_is_added_afterwards_is_filled_in() {
    let folder = overlay("postBuild: {substitute: {SIZE: '5'}}", ["a: 1", "a: 2"], &[]);
    migrate(&folder, "");
    folder.write("apps/prod.values.yaml", b"a: ${SIZE}");
    assert_eq!(values_of(&folder, "web"), json!({"a": 5}));
}

#[test]
fn a_generator_stays_if_another_cluster_has_a_use_for_it() {
    let release = format!(
        "{HEAD}  valuesFrom:\n    - {{kind: ConfigMap, name: settings}}\n  values:\n    a: 1\n"
    );
    let generator = "resources:\n  - web.yaml\nconfigMapGenerator:\n  - name: settings\n    namespace: shop\n    options: {disableNameSuffixHash: true}\n    files: [values.yaml]\n";
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: it, namespace: shop}, spec: {volumes: [{configMap: {name: settings}}]}}";
    let gone = format!("$patch: delete\n{}", HEAD.trim_end_matches("spec:\n"));
    let us = kustomization("us", "us", "");
    let folder = small(
        "",
        &[
            ("apps/kustomization.yaml", generator),
            ("apps/web.yaml", &release),
            ("apps/values.yaml", "b: 1\n"),
            ("clusters/us/flux-system/gotk-sync.yaml", ""),
            ("clusters/us/apps.yaml", &us),
            (
                "us/kustomization.yaml",
                "resources:\n  - ../apps\n  - pod.yaml\npatches:\n  - path: gone.yaml\n",
            ),
            ("us/pod.yaml", pod),
            ("us/gone.yaml", &gone),
        ],
    );
    assert_contains(&migrate(&folder, ""), &["1 of 1"]);
    assert_eq!(read(&folder, "apps/kustomization.yaml"), generator);
}

#[test]
fn a_cluster_that_deletes_a_release_gets_no_stack_and_a_renamed_one_finds_its_own() {
    let gone = format!("$patch: delete\n{}", HEAD.trim_end_matches("spec:\n"));
    let us = kustomization("gone", "gone", "") + &kustomization("twin", "twin", "");
    let folder = overlay(
        "",
        ["a: 1", "a: 2"],
        &[
            ("clusters/us/flux-system/gotk-sync.yaml", ""),
            ("clusters/us/apps.yaml", &us),
            ("gone/kustomization.yaml", "resources:\n  - ../apps\npatches:\n  - path: web.yaml\n"),
            ("gone/web.yaml", &gone),
            ("twin/kustomization.yaml", "{resources: [../apps], namePrefix: twin-}"),
        ],
    );
    assert_contains(&migrate(&folder, ""), &["2 of 2 HelmReleases moved"]);
    assert_contains(
        &read(&folder, "gone/kustomization.yaml"),
        &["kind: ValueStack", "$patch: delete"],
    );
}

#[test]
fn a_patch_that_keeps_only_its_metadata_loses_its_spec() {
    let folder = overlay("", ["a: 1", "a: 2"], &[]);
    edit(&folder, "apps/prod.yaml", "spec:", "  labels: {tier: prod}\nspec:");
    git(&folder, "commit -q -a -m label");
    assert!(!migrate(&folder, "").contains("stays inline"));
    assert!(read(&folder, "apps/prod.yaml").ends_with("  labels: {tier: prod}\n"));
}

/// The guide shows the command's report, and Git's diff without its headings.
#[test]
fn the_guide_shows_what_the_command_does_to_its_example() {
    let folder = Scratch::with(&[]);
    run(tool("cp").arg("-R").arg(repo_path("examples/migrating/.")).arg(folder.path()), "").ok();
    let folder = commit_all(folder);
    let report = migrate(&folder, "");
    let changes = git(&folder, "diff --no-renames --unified=1");
    let is_shown = |line: &&str| {
        !["diff ", "index ", "@@", "new file", "deleted file"].iter().any(|it| line.starts_with(it))
    };
    let changes = Vec::from_iter(changes.lines().filter(is_shown)).join("\n");
    assert_contains(&crate::project::docs::read("docs/guide/migrating.md"), &[&report, &changes]);
}

#[test]
fn what_an_unproved_cluster_reads_is_left() {
    let remote = kustomization("remote", "apps", "kubeConfig: {secretRef: {name: remote}}");
    let folder = overlay("", ["a: 1", "a: 2"], &[("clusters/eu/remote.yaml", &remote)]);
    assert_contains(&migrate(&folder, ""), &["Nothing to move", "applies to another cluster"]);

    let spare = "resources:\n  - other.yaml\npatches:\n  - path: ../apps/prod.yaml\n";
    let folder = overlay("", ["a: 1", "a: 2"], &[("spare/kustomization.yaml", spare)]);
    assert_contains(
        &migrate(&folder, " --helmrelease web"),
        &["spare/kustomization.yaml lists it too"],
    );
}

#[test]
fn files_keep_their_line_endings_and_others_are_left_with_the_cause() {
    let folder = traps(|_, text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into());
    assert_contains(&migrate(&folder, ""), &["3 of 4 HelmReleases moved"]);
    for path in
        ["apps/base/web/release.yaml", "apps/base/web/values.yaml", "apps/prod/kustomization.yaml"]
    {
        let text = read(&folder, path);
        assert_eq!(text.matches("\r\n").count(), text.matches('\n').count(), "{path}");
    }
    let folder = traps(|path, text| match path {
        "apps/cut/release.yaml" => yaml(&text).to_string().into(),
        _ => text.into(),
    });
    assert_contains(
        &migrate(&folder, ""),
        &["2 of 4", "apps/cut/release.yaml:1 is not in YAML's block style"],
    );
}

#[test]
fn generated_bases_and_patches_keep_their_values() {
    fn values(random: &mut fastrand::Rng, depth: usize) -> String {
        let leaves = [
            "1",
            "null",
            "off",
            "'${N}'",
            "\"x${N}\"",
            "0755",
            "2024-01-02",
            "|\n  # text\n  ${N}",
        ];
        let keys = Vec::from_iter(
            ["a", "b", "y", "tag"].into_iter().filter(|key| *key == "a" || random.bool()),
        );
        let entry = |key| match depth > 0 && random.u8(..3) > 0 {
            true => format!("{key}: # note\n  {}", values(random, depth - 1).replace('\n', "\n  ")),
            false if depth > 0 => format!("{key}: {{}}"),
            false => format!("{key}: {}", random.choice(leaves).unwrap()),
        };
        Vec::from_iter(keys.into_iter().map(entry)).join("\n")
    }
    let mut moved = 0;
    for seed in 0..8 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let folder = overlay(
            "postBuild: {substitute: {'N': '5'}}",
            [&values(random, 2), &values(random, 2)],
            &[],
        );
        let before = values_of(&folder, "web");
        moved += usize::from(valfold_in(&folder, MIGRATE).ok().contains("1 of 1"));
        assert_eq!(values_of(&folder, "web"), before, "seed {seed}");
    }
    assert!(moved >= 4, "{moved}");
}
