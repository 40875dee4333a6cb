//! What changes nothing writes nothing.

use crate::harness::*;

#[test]
fn a_commit_to_other_files_costs_one_download_and_no_write() {
    let app = App::published(&[]);
    app.controller.assert_quiet(|| {
        app.git.commit(&[("README.md", "hello"), ("other/values.yaml", "replicas: 9")]);
        until("the download", || app.git.downloads() == 2);
    });
    assert_eq!(app.git.downloads(), 2);
}

#[test]
fn an_edit_that_leaves_the_result_equal_writes_at_most_the_status() {
    let app = App::published(&[]);
    app.git.commit(&[("values.yaml", "a: text\nb: {c: 1, d: [true]}")]);
    app.stack.until_values(json!({"a": "text", "b": {"c": 1, "d": [true]}}));

    for same in [
        "# why\nb:\n  d: [yes]\n  c: 1.0\na: 'text'\n",
        "\u{feff}{\"a\": \"text\",\r\n\"b\": {\"c\": 1, \"d\": [true]}}",
    ] {
        let writes = app.controller.writes_during(|| app.git.commit(&[("values.yaml", same)]));
        assert!(writes.is_empty() || writes == ["patch valuestacks/status web"], "{writes:?}");
        app.stack.until_ready();
    }

    let writes = app.controller.writes_during(|| {
        app.ns
            .stack(
                "web",
                "layers: [{values: {a: hidden}}, {sourceRef: {kind: GitRepository, name: repo}}]",
            )
            .until_ready();
    });
    assert_eq!(writes, ["patch valuestacks/status web"]);
}

#[test]
fn a_restart_writes_nothing() {
    let mut app = App::published(&[]);
    app.ns.secret("credentials", &[("values.yaml", "password: hunter2")]);
    app.ns
        .stack("secretive", "layers: [{sourceRef: {kind: Secret, name: credentials}}]")
        .until_ready();
    app.ns
        .stack("broken", "layers: [{sourceRef: {kind: ConfigMap, name: absent}}]")
        .until_failed("SourceNotFound");
    app.git.commit(&[("README.md", "newer than the revision in the status")]);
    let before = app.controller.barrier().len();

    app.controller.restart();

    let writes = app.controller.barrier();
    assert_eq!(writes[before..].iter().map(Request::to_string).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_restart_of_source_controller_writes_and_downloads_nothing() {
    let app = App::published(&[]);
    app.controller.assert_quiet(|| {
        app.git.break_downloads(Fault::NotFound);
        let artifact = app.git.withdraw();
        app.controller.pass_marker();
        app.git.heal();
        app.git.announce(artifact);
    });
    assert_eq!(app.git.downloads(), 1);
}

#[test]
fn edits_beside_a_used_key_and_of_other_objects_write_nothing() {
    let app = App::published(&[]);
    let facts = app.ns.config_map("facts", &[("values.yaml", "a: 1")]);
    app.ns.stack("other", "layers: [{sourceRef: {kind: ConfigMap, name: facts}}]").until_ready();

    app.controller.assert_quiet(|| {
        facts.patch(json!({"metadata": {"labels": {"team": "a"}}, "data": {"unused": "1"}}));
        app.ns.secret("unrelated", &[("values.yaml", "a: 2")]);
        app.stack.annotate("note", "hello");
        app.stack.output().annotate("note", "hello");
        app.release.patch(json!({"spec": {"interval": "2h"}}));
        app.release.annotate(REQUESTED_AT, "someone ran flux reconcile");
    });
}

#[test]
fn a_commit_reaches_only_the_stacks_whose_files_it_changes() {
    let app = App::published(&[]);
    app.git.commit(&[("other.yaml", "a: 1")]);
    app.ns
        .stack(
            "other",
            "layers: [{sourceRef: {kind: GitRepository, name: repo}, valuesFiles: [other.yaml]}]",
        )
        .until_ready();

    assert_eq!(app.controller.writes_during(|| app.scale(2)), App::PUBLISH);
}

#[test]
fn later_stacks_share_the_download() {
    let app = App::published(&[]);
    let files = ["a.yaml", "b.yaml", "c.yaml"];
    app.git.commit(&files.map(|file| (file, "a: 1")));
    for file in files {
        let spec = format!(
            "layers: [{{sourceRef: {{kind: GitRepository, name: repo}}, valuesFiles: [{file}]}}]"
        );
        app.ns.stack(&file[..1], &spec).until_values(json!({"a": 1}));
    }
    assert_eq!(app.git.downloads(), 2, "one for each commit");
}
