//! What the status says of earlier changes and of failing sources.

use crate::harness::*;

#[test]
fn the_history_names_the_commit_and_the_paths_of_the_last_five_changes() {
    let app = App::published(&[]);
    let mut revisions = Vec::new();
    for replicas in 2..8 {
        app.scale(replicas);
        revisions.insert(0, json!([format!("GitRepository/repo {}", app.git.revision())]));
    }
    // Neither of these changes the values.
    app.git.commit(&[("values.yaml", "replicas: 7 # enough")]);
    app.stack.reconcile();
    app.stack.output().delete();
    app.stack.until_values(json!({"replicas": 7}));

    let stack = app.stack.reconcile();

    let history = stack["status"]["history"].as_array().unwrap();
    let named: Vec<Value> = history.iter().map(|entry| entry["revisions"].clone()).collect();
    assert_eq!(named, revisions[..5]);
    for entry in history {
        assert_eq!(entry["changed"], json!(["replicas"]));
        text(&entry["time"]).parse::<k8s_openapi::jiff::Timestamp>().unwrap();
    }
}

#[test]
fn a_source_that_fails_and_keeps_its_artifact_is_stale_until_it_recovers() {
    let app = App::published(&[]);
    let writes = app.controller.writes_during(|| {
        app.git.fail("authentication required");
        let stale = app.stack.until_condition("SourceStale", "True");
        assert_contains(
            text(&stale["message"]),
            &["GitRepository/repo", "authentication required"],
        );
    });
    assert_eq!(writes, ["patch valuestacks/status web"]);
    assert!(is_ready(&app.stack.get()));
    assert_eq!(app.ns.until_event("web", "SourceFailed")["type"], "Warning");

    app.git.announce(app.git.artifact());

    app.stack.until("no SourceStale", |stack| condition(stack, "SourceStale").is_null());
}
