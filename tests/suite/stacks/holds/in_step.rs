//! A commit's files wait until the Kustomization that applies the stack has applied that commit.

use super::*;

/// An app whose stack is applied by the Kustomization `apps`, from the repository that it reads.
fn guarded() -> (App, Kustomization) {
    let app = App::published(&[]);
    let apps = app.ns.kustomization("apps", "repo");
    apps.finish(&app.git.revision());
    apps.adopt(&app.stack);
    app.stack.reconcile();
    (app, apps)
}

/// Commits a change, and returns the revision once the stack is held for it.
#[track_caller]
fn commit_held(app: &App, replicas: u32) -> String {
    app.git.commit(&[("values.yaml", &format!("replicas: {replicas}"))]);
    until_waiting(app)
}

#[track_caller]
fn until_waiting(app: &App) -> String {
    let revision = app.git.revision();
    until_held(&app.stack, "WaitingForKustomization", &["apps", &revision, "GitRepository/repo"]);
    revision
}

fn reading(files: &[&str]) -> Value {
    let source = json!({"kind": "GitRepository", "name": "repo"});
    json!({"spec": {"layers": [{"sourceRef": source, "valuesFiles": files, "optional": true}]}})
}

#[test]
fn a_change_waits_for_its_commit_to_be_applied_and_not_just_attempted() {
    let (app, apps) = guarded();
    let recording = app.ns.record_secrets();
    let revision = commit_held(&app, 2);
    apps.attempt(&revision);
    assert_stays_held(&app.stack, json!({"replicas": 1}));

    apps.finish(&revision);

    until_released(&app.stack, json!({"replicas": 2}));
    app.stack.until_signalled(&app.release);
    assert_eq!(recording.finish().of("web-values"), [json!({"replicas": 2})]);
}

#[test]
fn a_commit_that_leaves_the_result_alone_is_not_held() {
    let (app, _apps) = guarded();
    app.controller.assert_quiet(|| app.git.commit(&[("README.md", "hello")]));
    app.git.commit(&[("values.yaml", "replicas: 1 # enough")]);
    assert!(condition(&app.stack.reconcile(), "Held").is_null());
}

#[test]
fn renaming_an_optional_file_with_the_stack_never_drops_its_layer() {
    let (app, apps) = guarded();
    let mut old = "values.yaml";
    app.stack.patch(reading(&[old]));
    app.stack.until_ready();
    let recording = app.ns.record_secrets();

    for (new, replicas) in [("renamed.yaml", 2), ("values.yaml", 1)] {
        app.git.stage(new, format!("replicas: {replicas}").as_bytes());
        app.git.remove(&[old]);
        let revision = until_waiting(&app);
        apps.attempt(&revision);
        app.stack.patch(reading(&[new]));
        until_waiting(&app);
        apps.finish(&revision);
        until_released(&app.stack, json!({"replicas": replicas}));
        old = new;
    }

    let expected = [json!({"replicas": 2}), json!({"replicas": 1})];
    assert_eq!(recording.finish().of("web-values"), expected);
}

#[test]
fn a_failure_that_the_commits_edit_may_mend_is_reported_only_once_it_is_applied() {
    let (app, apps) = guarded();
    app.git.remove(&["values.yaml"]);
    apps.finish(&until_waiting(&app));
    app.stack.until_failed("FileNotFound");
}

#[test]
fn when_newer_commits_keep_coming_the_applied_one_is_published() {
    let (app, apps) = guarded();
    let mut applied = commit_held(&app, 2);
    for replicas in 2..5 {
        let newest = commit_held(&app, replicas + 1);
        apps.finish(&applied);
        apps.attempt(&newest);
        app.stack.until_values(json!({"replicas": replicas}));
        app.stack.until_signalled(&app.release);
        app.stack
            .until("the applied revision", |it| it["status"]["inputs"][0]["revision"] == applied);
        until_waiting(&app);
        applied = newest;
    }
    apps.finish(&applied);
    until_released(&app.stack, json!({"replicas": 5}));
}

#[test]
fn the_applied_commit_is_not_paired_with_a_later_commits_stack() {
    let (mut app, apps) = guarded();
    let second = commit_held(&app, 2);
    app.git.stage("renamed.yaml", b"replicas: 3");
    app.git.remove(&["values.yaml"]);
    let third = until_waiting(&app);

    app.controller.signal("STOP");
    apps.finish(&second);
    apps.attempt(&third);
    app.stack.patch(reading(&["renamed.yaml"]));
    let recording = app.ns.record_secrets();
    app.controller.signal("CONT");
    until_waiting(&app);
    app.controller.restart();
    app.stack.reconcile();

    apps.finish(&third);
    until_released(&app.stack, json!({"replicas": 3}));
    assert!(!recording.finish().of("web-values").contains(&json!({})));
}

#[test]
fn health_checks_count_as_applied_since_they_may_wait_for_these_values() {
    let (app, apps) = guarded();
    apps.check_health(&commit_held(&app, 2));
    until_released(&app.stack, json!({"replicas": 2}));
    apps.fail_health_checks(&commit_held(&app, 3));
    until_released(&app.stack, json!({"replicas": 3}));
}

#[test]
fn health_checks_of_an_earlier_revision_do_not_count() {
    let (mut app, apps) = guarded();
    apps.fail_health_checks(&app.git.revision());
    let revision = commit_held(&app, 2);

    apps.patch_status(json!({"lastAttemptedRevision": revision}));

    assert_stays_held(&app.stack, json!({"replicas": 1}));
    app.controller.restart();
    assert_stays_held(&app.stack, json!({"replicas": 1}));
}

/// Moving a tag back returns to a revision that `lastAppliedRevision` has never left.
#[test]
fn a_rollback_of_a_failed_revision_waits_until_the_old_one_is_applied_again() {
    for reaches_health_checks in [true, false] {
        let (app, apps) = guarded();
        let (good, good_revision) = (app.git.artifact(), app.git.revision());
        app.git.stage("renamed.yaml", b"replicas: 2");
        app.git.remove(&["values.yaml"]);
        let bad_revision = until_waiting(&app);
        apps.attempt(&bad_revision);
        app.stack.patch(reading(&["renamed.yaml"]));
        until_waiting(&app);
        if reaches_health_checks {
            apps.fail_health_checks(&bad_revision);
            until_released(&app.stack, json!({"replicas": 2}));
        }
        let values = app.stack.values();

        app.git.announce(good);
        apps.attempt(&good_revision);

        until_waiting(&app);
        assert_stays_held(&app.stack, values);
        app.stack.patch(reading(&["values.yaml"]));
        apps.finish(&good_revision);
        until_released(&app.stack, json!({"replicas": 1}));
    }
}

#[test]
fn a_first_output_is_not_held() {
    let (app, apps) = guarded();
    commit_held(&app, 2);
    let mut manifest = app.ns.stack_manifest("new", app.stack.get()["spec"].take());
    manifest["metadata"]["labels"] = apps.labels();
    app.ns.apply_json(manifest).until_values(json!({"replicas": 2}));
}

#[test]
fn only_a_kustomization_that_exists_and_reads_the_source_holds() {
    let (app, apps) = guarded();
    commit_held(&app, 2);
    apps.patch(json!({"spec": {"sourceRef": {"name": "other"}}}));
    until_released(&app.stack, json!({"replicas": 2}));

    apps.patch(json!({"spec": {"sourceRef": {"name": "repo"}}}));
    commit_held(&app, 3);
    apps.delete();
    until_released(&app.stack, json!({"replicas": 3}));
}

#[test]
fn wait_for_kustomization_false_turns_the_hold_off() {
    let (app, _apps) = guarded();
    commit_held(&app, 2);
    app.stack.patch(json!({"spec": {"waitForKustomization": false}}));
    until_released(&app.stack, json!({"replicas": 2}));
}

#[test]
fn a_dependency_whose_health_checks_need_the_values_is_no_deadlock() {
    let (app, apps) = guarded();
    let [between, releases] =
        ["between", "releases"].map(|name| app.ns.kustomization(name, "repo"));
    for (waiter, awaited) in [(&apps, "between"), (&between, "releases")] {
        waiter.patch(json!({"spec": {"dependsOn": [{"name": awaited}]}}));
        waiter.wait_for_dependency();
    }
    releases.fail_health_checks(&commit_held(&app, 2));
    // So far it fails on something else.
    assert_stays_held(&app.stack, json!({"replicas": 1}));

    releases.patch(json!({"spec": {"healthChecks": [{"kind": "HelmRelease", "name": "web"}]}}));
    until_released(&app.stack, json!({"replicas": 2}));

    releases.patch(json!({"spec": {"healthChecks": null, "wait": true}}));
    let revision = commit_held(&app, 3);
    releases.attempt(&revision);
    releases.adopt(&app.release);
    releases.check_health(&revision);
    until_released(&app.stack, json!({"replicas": 3}));
}

#[test]
fn force_ends_one_hold_and_requested_at_none() {
    let (mut app, _apps) = guarded();
    commit_held(&app, 2);
    assert_stays_held(&app.stack, json!({"replicas": 1}));

    app.stack.annotate(FORCE, "1");
    until_released(&app.stack, json!({"replicas": 2}));
    assert_eq!(app.stack.status()["lastHandledForceAt"], "1");

    commit_held(&app, 3);
    app.controller.restart();
    assert_stays_held(&app.stack, json!({"replicas": 2}));
    app.stack.annotate(FORCE, "2");
    until_released(&app.stack, json!({"replicas": 3}));
}

#[test]
fn during_a_hold_a_repair_restores_the_last_published_bytes() {
    let (mut app, apps) = guarded();
    commit_held(&app, 2);
    app.controller.restart();
    assert_stays_held(&app.stack, json!({"replicas": 1}));
    let token = app.stack.until_signalled(&app.release);

    app.stack.output().delete();

    app.stack.until_values(json!({"replicas": 1}));
    assert_ne!(app.stack.until_signalled(&app.release), token);
    assert_stays_held(&app.stack, json!({"replicas": 1}));

    app.controller.kill();
    app.stack.output().patch(json!({"stringData": {"values.yaml": "replicas: 9"}}));
    app.controller.restart();
    let hold = condition(&app.stack.reconcile(), "Held").to_string();
    assert_contains(&hold, &["no longer has its last bytes"]);
    assert_eq!(app.stack.values(), json!({"replicas": 9}));
    apps.check_health(&app.git.revision());
    until_released(&app.stack, json!({"replicas": 2}));
}

#[test]
fn a_major_upgrade_leaves_the_old_output_as_it_was() {
    let (app, apps) = guarded();
    let old = app.stack.output();
    let before = old.get();
    apps.attempt(&commit_held(&app, 2));

    app.stack.patch(json!({"spec": {"output": {"name": "web-values-v2"}}}));

    until_released(&app.stack, json!({"replicas": 2}));
    assert_eq!(old.get(), before);
}
