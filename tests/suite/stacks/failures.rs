//! Whole or nothing: each failure gives its reason, keeps the last good output and ends by itself.

use crate::harness::*;

#[test]
fn a_bad_file_is_reported_with_its_place() {
    let app = App::published(&[]);
    let encrypted = "password: ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]\n\
                     sops: {mac: 'ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]', version: 3.13.1}";
    let cases = [
        ("a: 1\nb: 2\nc: d: e\n", "InvalidValues", "values.yaml:3"),
        ("- a list\n", "InvalidValues", "values.yaml:1"),
        ("a: 1\nb: *nowhere\n", "InvalidValues", "values.yaml:2"),
        (encrypted, "DecryptionFailed", "values.yaml"),
    ];
    for (replicas, (content, reason, place)) in (2..).zip(cases) {
        let message = app.fails_with(reason, || app.git.commit(&[("values.yaml", content)]));
        assert_contains(&message, &["layer", "GitRepository", "repo", place]);
        app.scale(replicas);
    }
    let event = app.ns.until_event("web", "InvalidValues");
    assert_eq!(event["type"], "Warning");
}

#[test]
fn the_command_line_gives_the_same_reason_and_message() {
    let app = App::published(&[]);
    let message = app.fails_with("InvalidValues", || app.git.commit(&[("values.yaml", "a: b: c")]));

    let manifest = app.ns.stack_manifest("web", app.stack.get()["spec"].take()).to_string();
    let folder = Scratch::with(&[("stack.json", &manifest), ("repo/values.yaml", "a: b: c")]);
    let error = valfold(&[
        "render",
        &folder.join("stack.json"),
        &format!("--source=repo={}", folder.join("repo")),
    ])
    .error();
    assert_contains(&error, &["InvalidValues", &message]);
}

#[test]
fn a_missing_file_is_named() {
    let app = App::published(&[]);
    let message = app.fails_with("FileNotFound", || app.git.remove(&["values.yaml"]));
    assert_contains(&message, &["repo", "values.yaml", "optional"]);
    app.scale(2);
}

#[test]
fn a_broken_download_is_retried_without_any_new_event() {
    let app = App::published(&[]);
    let cases = [
        (Fault::NotFound, "404"),
        (Fault::ServerError, "500"),
        (Fault::WrongDigest, "digest"),
        (Fault::Truncate, "repo"),
        (Fault::Redirect, "302"),
    ];
    for (replicas, (fault, hint)) in (2..).zip(cases) {
        let message = app.fails_with("ArtifactFailed", || {
            app.git.break_downloads(fault);
            app.git.commit(&[("values.yaml", &format!("replicas: {replicas}"))]);
        });
        assert_contains(&message, &["GitRepository", "repo", hint]);
        app.git.heal();
        app.stack.until_values(json!({"replicas": replicas}));
    }
}

#[test]
fn a_server_that_hangs_is_given_up_on() {
    let app = App::published(&["--download-timeout=2s"]);
    let message = app.fails_with("ArtifactFailed", || {
        app.git.break_downloads(Fault::Hang);
        app.git.commit(&[("values.yaml", "replicas: 2")]);
    });
    assert_contains(&message, &["repo", "--download-timeout"]);
    app.git.heal();
    app.stack.until_values(json!({"replicas": 2}));
}

#[test]
fn a_damaged_archive_is_refused_although_its_digest_matches() {
    let app = App::published(&[]);
    let noise: String = (0..400_u32).map(|number| digest(&number.to_le_bytes())).collect();
    let whole = tarball([("values.yaml", &b"replicas: 99"[..]), ("noise.txt", noise.as_bytes())]);
    let damaged =
        [&whole[..whole.len() / 2], &whole[..whole.len() - 4], b"<html>not an archive</html>", b""];
    for (replicas, archive) in (2..).zip(damaged) {
        assert_contains(
            &app.fails_with("ArtifactFailed", || app.git.publish(archive.to_vec())),
            &["repo"],
        );
        app.scale(replicas);
    }
}

#[test]
fn a_flux_source_must_be_readable_even_in_an_optional_layer() {
    let app = App::published(&[]);
    let spec = "layers:
  - sourceRef: {kind: GitRepository, name: repo}
  - {sourceRef: {kind: OCIRepository, name: extra}, optional: true}";
    let message = app.fails_with("SourceNotFound", || drop(app.ns.stack("web", spec)));
    assert_contains(&message, &["OCIRepository", "extra"]);

    let extra = app.ns.source("OCIRepository", "extra");
    app.fails_with("SourceNotReady", || app.git.commit(&[("values.yaml", "replicas: 2")]));
    app.fails_with("ArtifactFailed", || {
        extra.break_downloads(Fault::NotFound);
        extra.commit(&[("values.yaml", "extra: true")]);
    });
    extra.heal();
    app.stack.until_values(json!({"replicas": 2, "extra": true}));

    app.fails_with("SourceNotFound", || extra.delete());
}

#[test]
fn an_artifact_that_stays_away_is_reported_after_the_grace() {
    let app = App::published(&["--artifact-grace=1s"]);
    let artifact = app.git.artifact();
    app.fails_with("SourceNotReady", || drop(app.git.withdraw()));
    app.git.announce(artifact);
    app.stack.until_ready();
}

#[test]
fn a_first_failure_publishes_nothing() {
    let app = App::published(&[]);
    let stack =
        app.ns.stack("new", "layers: [{values: {a: 1}}, {sourceRef: {kind: Secret, name: late}}]");
    assert_contains(&stack.until_failed("SourceNotFound"), &["Secret", "late"]);
    app.ns.secret("late", &[("other.yaml", "b: 2")]);
    assert_contains(&stack.until_failed("FileNotFound"), &["late", "values.yaml"]);
    assert!(!stack.output().exists());

    app.ns.secret("late", &[("values.yaml", "b: 2")]);
    stack.until_values(json!({"a": 1, "b": 2}));
    assert!(condition(&stack.get(), "Stalled").is_null());
}

#[test]
fn undoing_a_failure_releases_nothing() {
    let app = App::published(&[]);
    app.fails_with("InvalidValues", || app.git.commit(&[("values.yaml", "replicas: [")]));
    assert_eq!(app.controller.writes_during(|| app.scale(1)), ["patch valuestacks/status web"]);
}
