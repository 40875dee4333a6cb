//! Restoring from a backup and upgrading valfold release nothing.

use crate::harness::*;

/// Deletes the object and creates it again as a backup tool does: with a new uid and no status.
#[track_caller]
pub fn restore_without_status(ns: &Namespace, object: &Object) {
    let mut saved = object.get();
    object.delete();
    saved.as_object_mut().unwrap().remove("status");
    let kept = ["name", "labels", "annotations"];
    saved["metadata"].as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
    ns.api().post(&ns.api().collection(text(&saved["kind"]), &ns.name), &saved).json();
}

#[test]
fn objects_restored_without_status_cause_only_status_writes() {
    let mut app = App::published(&[]);
    let before = app.controller.barrier().len();
    app.controller.kill();
    let artifact = app.git.artifact();
    for object in [&app.stack.output(), &app.release, &app.git, &app.stack] {
        restore_without_status(&app.ns, object);
    }

    app.controller.restart();
    app.stack.until_failed("SourceNotReady");
    app.git.announce(artifact);

    app.stack.until_values(json!({"replicas": 1}));
    for write in &app.controller.barrier()[before..] {
        assert_eq!(write.to_string(), "patch valuestacks/status web");
    }
    assert_eq!(app.controller.writes_during(|| app.scale(2)), App::PUBLISH);
}

/// Users' clusters hold these very bytes. If this fails, an upgrade of valfold upgrades every release.
#[test]
fn what_an_earlier_version_stored_needs_no_write() {
    let ns = Cluster::shared().namespace();
    let stored = std::fs::read_to_string(repo_path("tests/fixtures/stored-by-0.1.yaml")).unwrap();
    let stack = ns.apply(&stored);
    stack.patch_status(documents(&stored).pop().unwrap()["status"].take());

    let controller = ns.controller(&[]);

    let writes: Vec<_> = controller.barrier().iter().map(Request::to_string).collect();
    assert_eq!(writes, [""; 0], "{}\n{}", stack.output().get(), stack.status());
    assert!(is_ready(&stack.get()));
}
