//! Where layers come from, and which files they pick.

use sha2::Digest;

use crate::harness::*;

#[test]
fn every_kind_of_source_is_read_and_followed() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let sources = SOURCE_KINDS.map(|kind| (kind, ns.source(kind, "values")));
    let kinds = SOURCE_KINDS.iter().chain(&["ConfigMap", "Secret"]);
    let mut layers: Vec<Value> =
        kinds.map(|kind| json!({"sourceRef": {"kind": kind, "name": "values"}})).collect();
    layers.extend([json!({"values": {"native": true}}), json!({"values": "text: null"})]);
    let stack = ns.apply_json(ns.stack_manifest("web", json!({"layers": layers})));

    for round in [1, 2] {
        let mut expected = json!({"native": true, "text": null, "ConfigMap": round, "Secret": round, "last": "Secret"});
        let content = |kind: &str| format!("{kind}: {round}\nlast: {kind}");
        ns.config_map("values", &[("values.yaml", &content("ConfigMap"))]);
        ns.secret("values", &[("values.yaml", &content("Secret"))]);
        for (kind, source) in &sources {
            source.commit(&[("values.yaml", &content(kind))]);
            expected[kind] = json!(round);
            if round > 1 {
                until("the download", || source.downloads() == 2);
            }
        }
        stack.until_values(expected);
    }
}

#[test]
fn patterns_and_directories_expand_in_byte_order() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let paths = [
        "d/10.yaml",
        "d/9.yml",
        "d/B.json",
        "d/a.yaml",
        "d/notes.txt",
        "d/sub/deep.yaml",
        "top.yaml",
    ];
    let git = ns.source("GitRepository", "repo");
    for path in paths.iter().rev() {
        git.stage(path, json!({"last": path}).to_string().as_bytes());
    }
    git.commit(&[]);
    let cases = [
        (json!(["d"]), &paths[..4]),
        (json!(["d/*.yaml"]), &["d/10.yaml", "d/a.yaml"]),
        (json!(["**/*.yaml"]), &["d/10.yaml", "d/a.yaml", "d/sub/deep.yaml", "top.yaml"]),
        (json!(["d/*.yaml", "d/10.yaml"]), &["d/a.yaml", "d/10.yaml"]),
        (json!(["./top.yaml", "d/notes.txt"]), &["top.yaml", "d/notes.txt"]),
    ];
    let stacks = cases.each_ref().map(|(patterns, _)| {
        let layer = json!({"sourceRef": {"kind": "GitRepository", "name": "repo"}, "valuesFiles": patterns});
        ns.apply_json(ns.stack_manifest(&ns.cluster.unique("web"), json!({"layers": [layer]})))
    });
    for (stack, (patterns, files)) in stacks.iter().zip(cases) {
        assert_eq!(stack.until_ready()["status"]["inputs"][0]["files"], json!(files), "{patterns}");
        assert_eq!(stack.values(), json!({"last": files.last()}));
    }
}

#[test]
fn absent_optional_inputs_are_skipped_until_they_appear() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let git = ns.git("repo", &[("values.yaml", "a: 1")]);
    let spec = "layers:
  - {sourceRef: {kind: GitRepository, name: repo}, valuesFiles: [values.yaml, b.yaml, 'c/*.yaml'], optional: true}
  - {sourceRef: {kind: ConfigMap, name: d}, optional: true}
  - {sourceRef: {kind: Secret, name: e}, valuesFiles: ['*.yaml'], optional: true}";
    let stack = ns.stack("web", spec);
    stack.until_values(json!({"a": 1}));
    assert_contains(&stack.status()["inputs"][0]["skipped"].to_string(), &["b.yaml"]);

    git.commit(&[("b.yaml", "b: 1")]);
    stack.until_values(json!({"a": 1, "b": 1}));
    git.commit(&[("c/new.yaml", "c: 1")]);
    stack.until_values(json!({"a": 1, "b": 1, "c": 1}));
    ns.config_map("d", &[("values.yaml", "d: 1")]);
    stack.until_values(json!({"a": 1, "b": 1, "c": 1, "d": 1}));
    ns.secret("e", &[("any.yaml", "e: 1")]);
    stack.until_values(json!({"a": 1, "b": 1, "c": 1, "d": 1, "e": 1}));
}

#[test]
fn new_bytes_under_the_same_revision_are_read() {
    let app = App::published(&[]);
    let mut artifact = app.git.store(tarball([("values.yaml", &b"replicas: 2"[..])]));
    artifact["revision"] = app.git.revision().into();
    app.git.announce(artifact);
    app.stack.until_values(json!({"replicas": 2}));
}

#[test]
fn fluxs_other_digests_are_verified_and_unknown_ones_refused() {
    let app = App::published(&[]);
    let announce = |replicas: u32, algorithm: &str, hash: &dyn Fn(&[u8]) -> String| {
        let archive = tarball([("values.yaml", format!("replicas: {replicas}").as_bytes())]);
        let mut artifact = app.git.store(archive.clone());
        artifact["digest"] = format!("{algorithm}:{}", hash(&archive)).into();
        app.git.announce(artifact);
    };
    announce(2, "sha384", &|bytes| hex::encode(sha2::Sha384::digest(bytes)));
    app.stack.until_values(json!({"replicas": 2}));
    announce(3, "sha512", &|bytes| hex::encode(sha2::Sha512::digest(bytes)));
    app.stack.until_values(json!({"replicas": 3}));
    announce(4, "blake3", &|bytes| blake3::hash(bytes).to_string());
    app.stack.until_values(json!({"replicas": 4}));
    app.stack.until_signalled(&app.release);
    assert_contains(
        &app.fails_with("ArtifactFailed", || announce(5, "sha1", &|_| "0".repeat(40))),
        &["sha1"],
    );
}

#[test]
fn a_chart_is_read_under_its_top_directory() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    ns.source("HelmChart", "web")
        .commit(&[("web/Chart.yaml", "name: web"), ("web/values-prod.yaml", "a: 1")]);
    let spec = |file| {
        format!("layers: [{{sourceRef: {{kind: HelmChart, name: web}}, valuesFiles: [{file}]}}]")
    };

    assert_contains(
        &ns.stack("web", &spec("values-prod.yaml")).until_failed("FileNotFound"),
        &["top directory"],
    );
    ns.stack("web", &spec("web/values-prod.yaml")).until_values(json!({"a": 1}));
}

#[test]
fn a_config_maps_binary_data_is_read() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    // "a: 1" in UTF-16, which kubectl and kustomize store as binary.
    ns.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: facts}, binaryData: {values.yaml: '//5hADoAIAAxAA=='}}");
    ns.stack("web", "layers: [{sourceRef: {kind: ConfigMap, name: facts}}]")
        .until_values(json!({"a": 1}));
}

#[test]
fn valfold_works_without_flux_and_notices_when_it_arrives() {
    let cluster = Cluster::start(Options { without_flux: true, ..Options::default() });
    let ns = cluster.namespace();
    let controller = ns.controller(&[]);
    ns.config_map("facts", &[("values.yaml", "a: 1")]);
    let plain = ns.stack("plain", "layers: [{sourceRef: {kind: ConfigMap, name: facts}}]");
    let from_git = ns.stack(
        "from-git",
        "layers: [{sourceRef: {kind: GitRepository, name: repo}, optional: true}]",
    );
    plain.until_values(json!({"a": 1}));
    assert_contains(&from_git.until_failed("SourceNotFound"), &["GitRepository"]);

    cluster.install_flux_crds();

    ns.git("repo", &[("values.yaml", "b: 1")]);
    from_git.until_values(json!({"b": 1}));
    plain.until_signalled(&ns.helm_release("plain", "plain-values"));
    controller.assert_running();
}
