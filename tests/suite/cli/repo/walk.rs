//! Clusters are found and followed, and what cannot be followed is named.

use super::*;

const ENCRYPTED: &str = "ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]";

fn clusters(folder: &Scratch, flags: &str) -> Vec<String> {
    let report = yaml(&valfold_in(folder, &format!("explain --repo . -o json{flags}")).ok());
    report["releases"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| text(&it["cluster"]).to_owned())
        .collect()
}

#[test]
fn each_way_to_start_a_cluster_is_found() {
    let (web, apps) = (release("web", "{}"), kustomization("apps", "apps", ""));
    let sync = |path: &str| json!({"sync": {"path": path}});
    let instance = json!({"spec": sync("clusters/operated")});
    let instance = in_flux_system("fluxcd.controlplane.io/v1", "FluxInstance", "flux", instance);
    let folder = small(
        "",
        &[
            ("apps/web.yaml", &web),
            ("clusters/operated/apps.yaml", &apps),
            ("setup/instance.yaml", &instance),
            ("clusters/charted/apps.yaml", &apps),
            ("setup/values.yaml", "instance:\n  sync:\n    path: clusters/charted\n"),
            ("own/prod/00/apps.yaml", &apps),
            ("own/prod/00/root.yaml", &kustomization("root", "./own/prod/00", "")),
        ],
    );
    assert_eq!(clusters(&folder, ""), ["charted", "eu", "operated", "own-prod-00"]);
    assert_eq!(clusters(&folder, " --cluster eu --cluster=mine=apps"), ["mine", "eu"]);
    let refusal = valfold_in(&folder, "explain --repo . --cluster us").error();
    assert_contains(&refusal, &["no cluster is named us; there are charted, eu"]);

    let by_hand = Scratch::with(&[("apps/web.yaml", &web), ("clusters/us/team/apps.yaml", &apps)]);
    assert_eq!(clusters(&by_hand, ""), ["us"]);
    let none = Scratch::with(&[("apps/web.yaml", &web)]);
    assert_contains(&valfold_in(&none, "explain --repo .").error(), &["--cluster NAME=PATH"]);
}

#[test]
fn the_operators_patches_reach_the_root() {
    let instance = "
instance:
  sync: {path: apps}
  kustomize:
    patches:
      - target: {kind: Kustomization}
        patch: '- {op: add, path: /spec/postBuild, value: {substitute: {ZONE: a}}}'";
    let web = release("web", "values: {zone: '${ZONE}'}");
    let folder = Scratch::with(&[("flux.yaml", instance), ("apps/web.yaml", &web)]);
    assert_eq!(values_of(&folder, "web"), json!({"zone": "a"}));
}

#[test]
fn another_repository_is_named_until_its_checkout_is_passed() {
    let source = git_repository("team", json!({"url": "ssh://git@git.example.com/team.git"}));
    let branch = git_repository("next", json!({"url": URL, "ref": {"branch": "next"}}));
    let from = |name: &str| {
        kustomization(name, "apps", &format!("sourceRef: {{kind: GitRepository, name: {name}}}"))
    };
    let all = [source, branch, from("team"), from("next"), release("web", "{}")].concat();
    let folder = small("", &[("apps/all.yaml", &all)]);
    git(&folder, &format!("remote add origin {URL}"));
    let output = valfold_in(&folder, "explain --repo .");
    let gaps =
        ["team is git.example.com/team; pass", "next is git.example.com/fleet at next; pass"];
    assert_contains(&output.stderr, &gaps);
    assert_eq!((output.code, output.stderr.lines().count()), (0, 2), "{output:?}");

    let team = commit_all(Scratch::with(&[("apps/cart.yaml", &release("cart", "values: {a: 1}"))]));
    git(&team, "remote add origin https://git.example.com/team");
    let directory = team.path().display();
    for (flag, name) in [
        (format!("--repo={directory}"), directory.to_string()),
        (format!("--source=team={directory}"), "team".into()),
    ] {
        let shown =
            valfold_in(&folder, &format!("explain --repo . {flag} --helmrelease cart")).ok();
        assert_contains(&shown, &[&format!("a: 1  # {name} apps/cart.yaml:1")]);
    }
}

#[test]
fn kustomize_never_sees_a_remote_name_or_one_outside_the_source() {
    let remote = "resources: [web.yaml, 'https://git.invalid/base', 'git@git.invalid:a/b']
patches: [{patch: '{apiVersion: apps/v1, kind: Deployment, metadata: {name: of-the-base}}'}]";
    let folder = small(
        "",
        &[
            ("apps/kustomization.yaml", remote),
            ("apps/web.yaml", &release("web", "values: {a: 1}")),
        ],
    );
    let (programs, real) = (Scratch::with(&[]), tool("kustomize").get_program().to_owned());
    let guard = format!("! grep -r git.invalid \"$2\" >&2 && exec {} \"$@\"", real.display());
    script(&programs, "kustomize", &guard);
    let output = valfold_with(&programs, &folder, "render --repo .");
    assert_contains(
        &output.stderr,
        &["apps/kustomization.yaml:1: https://git.invalid/base is remote", "1 more"],
    );
    assert_eq!(output.ok(), "a: 1\n");

    for (more, complaint) in [
        ("patches: [{path: 'https://git.invalid/patch.yaml'}]", "patch.yaml is remote"),
        (
            "transformers: [\"kind: PatchTransformer\\npath: https://git.invalid/a\\n\"]",
            "/a is remote",
        ),
        (
            "configMapGenerator: [{name: a, files: [../../outside]}]",
            "../../outside leaves the source",
        ),
        ("components: [absent]", "absent is neither a file"),
    ] {
        folder
            .write("apps/kustomization.yaml", format!("resources: [web.yaml]\n{more}").as_bytes());
        assert_contains(&valfold_with(&programs, &folder, "render --repo .").error(), &[complaint]);
    }
}

#[test]
fn kubectl_serves_where_there_is_no_kustomize() {
    let (folder, programs) = (fleet(), Scratch::with(&[]));
    let render = || {
        let arguments = "render --repo . --helmrelease api".split(' ');
        run(command_in(&folder).env("PATH", programs.path()).args(arguments), "")
    };
    assert_contains(&render().error(), &["neither kustomize nor kubectl is on PATH"]);
    std::os::unix::fs::symlink(tool("kubectl").get_program(), programs.join("kubectl")).unwrap();
    assert_eq!(yaml(&render().ok()), values_of(&folder, "api"));
}

#[test]
fn what_is_encrypted_or_not_in_git_fails_a_release_unless_it_is_skipped_or_given() {
    let seal = |name, key: &str| {
        in_flux_system(
            "v1",
            "Secret",
            name,
            json!({"stringData": {key: ENCRYPTED}, "sops": {"mac": "x"}}),
        )
    };
    let sealed = seal("sealed", "values.yaml") + &seal("keys", "KEY");
    let web = release("web", "{values: {key: '${KEY}', zone: '${ZONE}', size: '${SIZE:=1}'}}");
    let db = release("db", "{valuesFrom: [{kind: Secret, name: sealed}], values: {a: 1}}");
    let from = "targetNamespace: flux-system, postBuild: {substituteFrom: [{kind: Secret, name: keys}, {kind: ConfigMap, name: facts}]}";
    let folder =
        small(from, &[("clusters/eu/sealed.yaml", &sealed), ("apps/all.yaml", &(web + &db))]);
    let errors = valfold_in(&folder, "explain --repo .").error();
    assert_contains(
        &errors,
        &["pass --var KEY=VALUE", "Secret/flux-system/sealed is encrypted; go on"],
    );

    let output =
        valfold_in(&folder, "render --repo . --helmrelease web --missing skip --var KEY=k");
    assert_contains(&output.stderr, &["ConfigMap/flux-system/facts is not in Git", "${ZONE}"]);
    assert_eq!(yaml(&output.ok()), json!({"key": "k", "zone": "<unknown:ZONE>", "size": 1}));

    edit(&folder, "clusters/eu/sealed.yaml", "data:AAAA", "data:BBBB");
    let report = negative(valfold_in(&folder, "diff --repo . --base main --missing skip"));
    assert_contains(
        &report,
        &[
            "ciphertext changes: Secret/flux-system/sealed",
            "ciphertext changes: the value of ${KEY}",
        ],
    );
}

#[test]
fn a_kustomization_takes_variables_that_a_sibling_applies() {
    let facts = in_flux_system("v1", "ConfigMap", "facts", json!({"data": {"FOLDER": "web"}}));
    let folder = small(
        "postBuild: {substituteFrom: [{kind: ConfigMap, name: facts}]}",
        &[
            ("clusters/eu/facts.yaml", &kustomization("z-facts", "facts", "")),
            ("facts/facts.yaml", &facts),
            ("apps/web.yaml", &kustomization("web", "${FOLDER}", "")),
            ("web/web.yaml", &release("web", "values: {a: 1}")),
        ],
    );
    assert_eq!(values_of(&folder, "web"), json!({"a": 1}));
}

#[test]
fn the_releases_of_a_set_are_among_the_rest() {
    let made = json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "<< app.name >>"},
        "spec": {"values": {"name": "<< app.name >>"}},
    });
    let spec = json!({"serviceAccountName": "a", "matrix": [{"name": "app", "list": [{"name": "cart"}]}], "resources": [made]});
    let set = object("valfold.dev/v1alpha1", "ValueStackSet", "apps", json!({"spec": spec}));
    let folder = small("", &[("apps/set.yaml", &set)]);
    assert_eq!(values_of(&folder, "cart"), json!({"name": "cart"}));
}

#[test]
fn a_variable_that_flux_refuses_is_an_error_and_one_that_is_not_set_a_warning() {
    let web = release("web", "values: {a: 'x${UNSET}'}");
    let with = |name| {
        small(&format!("postBuild: {{substitute: {{{name}: a}}}}"), &[("apps/web.yaml", &web)])
    };
    assert_contains(
        &valfold_in(&with("a.b"), "render --repo .").error(),
        &["variable name \"a.b\""],
    );
    let output = valfold_in(&with("A"), "render --repo .");
    assert_contains(&output.stderr, &["${UNSET} is not set"]);
    assert_eq!(yaml(&output.ok()), json!({"a": "x"}));
}

#[test]
fn a_path_pattern_makes_an_artifact_of_each_directory() {
    let spec = yaml("
        sources: [{alias: all, kind: GitRepository, name: flux-system}]
        pathPattern: '@all/teams/{team}'
        artifacts: [{name: 'of-{team}', copy: [{from: '@all/teams/{team}/**', to: '@artifact/', exclude: ['**/old/*']}]}]");
    let all =
        in_flux_system(
            "source.extensions.fluxcd.io/v1beta1",
            "ArtifactGenerator",
            "teams",
            json!({"spec": spec}),
        ) + &kustomization("shop", "./", "sourceRef: {kind: ExternalArtifact, name: of-shop}");
    let web = |a: u8| release("web", &format!("values: {{a: {a}}}"));
    let folder = small(
        "",
        &[
            ("apps/all.yaml", &all),
            ("teams/bank/web.yaml", &web(1)),
            ("teams/shop/web.yaml", &web(2)),
            ("teams/shop/old/web.yaml", &web(3)),
        ],
    );
    assert_eq!(values_of(&folder, "web"), json!({"a": 2}));
}

#[test]
fn a_release_is_found_in_a_file_that_windows_saved() {
    let text = "\u{feff}apiVersion: helm.toolkit.fluxcd.io/v2\r\nkind: HelmRelease\r\nmetadata: {name: web}\r\nspec:\r\n  values: {a: 1}\r\n";
    let folder = small("", &[]);
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        folder.write("apps/web.yaml", &bytes);
        assert_contains(
            &valfold_in(&folder, "explain --repo .").ok(),
            &["a: 1  # apps/web.yaml:5"],
        );
    }
}

#[test]
fn a_root_is_found_beside_kustomizations_of_other_sources() {
    let from = |name: &str| format!("sourceRef: {{kind: GitRepository, name: {name}}}");
    let cluster = kustomization("private", "home", &from("private"))
        + &kustomization("flux", "./", "sourceRef: {kind: OCIRepository, name: flux-manifests}")
        + &kustomization("cluster", "home", &from("fleet"))
        + &kustomization("apps", "apps", &from("fleet"))
        + &git_repository("private", json!({"url": "https://git.example.com/private"}))
        + &git_repository("fleet", json!({"url": URL}));
    let web = release("web", "values: {a: 1}");
    let folder = commit_all(Scratch::with(&[("home/all.yaml", &cluster), ("apps/web.yaml", &web)]));
    git(&folder, &format!("remote add origin {URL}"));
    assert_eq!(clusters(&folder, ""), ["home"]);
}

#[test]
fn a_generator_makes_artifacts_in_the_namespaces_that_its_pattern_finds() {
    let copy = json!([{"from": "@repo/teams/{team}/{app}/**", "to": "@artifact/"}]);
    let spec = json!({
        "sources": [{"alias": "repo", "kind": "GitRepository", "name": "flux-system"}],
        "pathPattern": "@repo/teams/{team}/{app}",
        "artifacts": [{"name": "{app}", "namespace": "{team}", "copy": copy}],
    });
    let version = "source.extensions.fluxcd.io/v1beta1";
    let mut all = in_flux_system(version, "ArtifactGenerator", "teams", json!({"spec": spec}));
    for team in ["a", "b"] {
        let source = format!(
            "sourceRef: {{kind: ExternalArtifact, name: web, namespace: {team}}}, targetNamespace: {team}"
        );
        all += &kustomization(team, ".", &source);
    }
    let [a, b] = ["{values: {size: 1}}", "{values: {size: 2}}"].map(|spec| release("web", spec));
    let folder = small(
        "",
        &[("apps/all.yaml", &all), ("teams/a/web/it.yaml", &a), ("teams/b/web/it.yaml", &b)],
    );
    assert_eq!(
        ["a/web", "b/web"].map(|it| values_of(&folder, it)),
        [json!({"size": 1}), json!({"size": 2})]
    );
}
