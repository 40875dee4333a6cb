//! Input past a limit is refused as `LimitExceeded`, with the flag that raises it.

use crate::harness::*;

/// Text that gzip cannot shrink below half.
fn noise(bytes: usize) -> String {
    (0..bytes / 64).map(|number| digest(&number.to_le_bytes())[7..].to_owned()).collect()
}

fn assert_refused(app: &App, file: &str, content: &str, hint: &str) {
    let message = app.fails_with("LimitExceeded", || app.git.commit(&[(file, content)]));
    assert_contains(&message, &[hint]);
    app.git.commit(&[(file, ""), ("values.yaml", "replicas: 1")]);
    app.stack.until_values(json!({"replicas": 1}));
}

#[test]
fn each_flag_bounds_what_it_names() {
    let app = App::published(&[
        "--max-artifact-size=64Ki",
        "--max-unpacked-size=1Mi",
        "--max-file-size=4096",
        "--max-depth=10",
        "--max-nodes=100",
    ]);
    assert_refused(&app, "unused.txt", &noise(200_000), "--max-artifact-size");
    assert_refused(&app, "unused.txt", &"0".repeat(2 << 20), "--max-unpacked-size");
    assert_refused(&app, "values.yaml", &format!("a: {}", "x".repeat(4094)), "--max-file-size");
    assert_refused(
        &app,
        "values.yaml",
        &format!("a: {}{}", "[".repeat(12), "]".repeat(12)),
        "--max-depth",
    );
    assert_refused(&app, "values.yaml", &format!("a: [{}]", "1,".repeat(101)), "--max-nodes");

    // A file at the limit passes, and one that no stack reads may be of any size.
    app.git.commit(&[
        ("values.yaml", &format!("a: {}", "x".repeat(4093))),
        ("unused.yaml", &"#".repeat(100_000)),
    ]);
    app.stack.until_values(json!({"a": "x".repeat(4093)}));
}

#[test]
fn an_artifact_that_understates_its_size_is_still_refused() {
    let app = App::published(&["--max-artifact-size=64Ki"]);
    app.git.stage("unused.txt", noise(200_000).as_bytes());
    let mut artifact = app.git.store(app.git.pack());
    artifact["size"] = json!(100);
    app.fails_with("LimitExceeded", || app.git.announce(artifact));
}

#[test]
fn the_files_of_all_layers_count_together() {
    let app = App::published(&["--max-files=4"]);
    app.git.commit(&[("d/1.yaml", "{}"), ("d/2.yaml", "{}"), ("d/3.yaml", "a: 1")]);
    let spec = "layers:
  - {sourceRef: {kind: GitRepository, name: repo}}
  - {sourceRef: {kind: GitRepository, name: repo}, valuesFiles: [d]}";
    app.ns.stack("web", spec).until_values(json!({"replicas": 1, "a": 1}));

    assert_contains(
        &app.fails_with("LimitExceeded", || app.git.commit(&[("d/4.yaml", "a: 2")])),
        &["--max-files"],
    );
}

#[test]
fn the_defaults_stop_bombs_and_an_output_too_large_for_kubernetes() {
    let app = App::published(&[]);
    let levels = (1..12)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    assert_refused(
        &app,
        "values.yaml",
        &format!("a0: &a0 x\n{}", levels.collect::<String>()),
        "values.yaml",
    );
    assert_refused(&app, "values.yaml", &format!("a: {}", "[".repeat(100_000)), "values.yaml");
    assert_refused(&app, "values.yaml", &"#".repeat((8 << 20) + 1), "--max-file-size");
    assert_refused(&app, "values.yaml", &format!("a: {}", "x".repeat(1 << 20)), "1 MiB");
}

#[test]
fn only_the_files_in_use_must_fit_the_cache() {
    let app = App::published(&["--cache-size=16Ki"]);
    let large = format!("a: x{}", noise(100_000));
    app.git.commit(&[("unused.yaml", &large)]);
    app.scale(2);
    app.stack.until_signalled(&app.release);
    assert_refused(&app, "values.yaml", &large, "--cache-size");
}

#[test]
fn the_greatest_depth_allowed_overflows_no_thread() {
    assert_contains(&valfold(&["render", "-", "--max-depth=501"]).error(), &["--max-depth", "500"]);

    let app = App::published(&["--max-depth=500"]);
    let layer = json!({
        "sourceRef": {"kind": "GitRepository", "name": "repo"},
        "template": true, "targetPath": (["a"; 200].join(".")),
    });
    app.stack.patch(json!({"spec": {"layers": [layer]}}));
    for leaf in ["first", "second"] {
        let (open, close) = ("{a: ".repeat(500), " }".repeat(500));
        app.git.commit(&[("values.yaml", &format!("{open}'{{{{ stack.name }}}}-{leaf}'{close}"))]);
        until("the deep output", || app.stack.output_text().contains(&format!("web-{leaf}")));
        app.stack.reconcile();
    }
    app.controller.assert_running();
}

#[test]
fn a_selector_over_too_many_bytes_of_objects_is_refused() {
    let ns = Cluster::shared().namespace();
    crate::jobs::grant(
        &ns,
        "{apiGroups: [''], resources: [configmaps], verbs: [get, list, watch]}",
    );
    let bulk = "x".repeat(1_000_000);
    for number in 0..34 {
        ns.config_map(&format!("bulk-{number}"), &[("text", &bulk)]);
    }
    let _controller = ns.controller(&[]);
    let objects = "{apiVersion: v1, kind: ConfigMap, selector: {}, jsonPath: $.metadata.name}";
    let stack = ns.stack("web", &format!("layers: [{{objects: {objects}, targetPath: names}}]"));
    assert_contains(
        &stack.until_failed("LimitExceeded"),
        &["too large to hold", "narrow the selector"],
    );
}
