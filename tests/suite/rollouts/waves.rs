//! Who goes when, while nothing goes wrong with valfold itself.

use std::time::{Duration, Instant};

use super::Fleet;
use crate::harness::*;

const SOAKING: &str = "waves: [{name: canary, selector: {matchLabels: {tier: canary}}, soak: 1h}]";

#[test]
fn a_shared_change_goes_on_once_the_canaries_have_been_healthy_on_it_for_the_soak() {
    let fleet = Fleet::new(&["canary-a", "canary-b", "prod"], &SOAKING.replace("1h", "2s"));
    fleet.share(2);
    fleet.upgrade("canary-a", 2);
    // The other canary is still ready, but on the output before.
    fleet.until_wave(1, "canary-b");
    fleet.assert_held("prod", 1);

    let before = Instant::now();
    fleet.upgrade("canary-b", 2);
    fleet.upgrade("prod", 2);
    assert!(before.elapsed() >= Duration::from_secs(2));
    let status = fleet.until_phase("Idle");
    assert_eq!([&status["waves"][0]["done"], &status["waves"][1]["done"]], [2, 1]);
    assert_contains(text(&status["changes"][0]), &[&fleet.git.revision()]);
    fleet.ns.until_event("fleet", "RolloutStarted");
    fleet.ns.until_event("fleet", "RolloutEnded");
    let before = fleet.policy.get();
    fleet.git.commit(&[("README.md", "hello")]);
    fleet.stack("prod").reconcile();
    assert_eq!(fleet.policy.get(), before);
}

#[test]
fn a_failure_halts_the_change_and_its_revert_needs_no_soak_approval_or_window() {
    let fleet = Fleet::new(&["canary", "prod"], SOAKING);
    fleet.share(2);
    fleet.until_has("canary", "shared", 2);
    fleet.finish("canary", Some("the pod has first-hunter2 in its log"));
    let status = fleet.until_phase("Halted");
    assert_eq!(status["failures"][0]["reason"], "UpgradeFailed");
    assert!(is_ready(&fleet.policy.get()) && !status.to_string().contains("hunter2"));
    assert_eq!(fleet.ns.until_event("fleet", "RolloutHalted")["type"], "Warning");
    let series = format!(
        r#"valfold_rollout_phase{{name="fleet",namespace="{}",phase="Halted"}} 1"#,
        fleet.ns.name
    );
    assert_contains(&fleet.controller.metrics(), &[&series, r#"wave="canary",state="failed"} 1"#]);
    fleet.assert_held("prod", 1);

    let never = "approval: true, schedule: [{cron: '0 0 30 2 *', window: 1m}]";
    fleet.set_policy(&SOAKING.replace("soak: 1h", never));
    let untouched = fleet.release("prod").get();
    fleet.share(1);
    fleet.upgrade("canary", 1);
    fleet.policy.until("no failure", |it| {
        it["status"]["phase"] == "Idle" && it["status"]["failures"].is_null()
    });
    assert_eq!(fleet.release("prod").get(), untouched);
}

#[test]
fn a_fix_starts_again_at_the_first_wave_and_the_bad_value_goes_nowhere() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    fleet.share(2);
    fleet.until_has("canary", "shared", 2);
    fleet.finish("canary", Some("no"));
    fleet.until_phase("Halted");
    fleet.share(3);
    fleet.until_has("canary", "shared", 3);
    fleet.assert_held("prod", 1);
    fleet.finish("canary", None);
    fleet.upgrade("prod", 3);
    fleet
        .stack("prod")
        .until("two writes in all", |it| it["status"]["history"].as_array().unwrap().len() == 2);
}

#[test]
fn a_canary_that_does_not_render_halts_the_commit() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    fleet.git.commit(&[("shared.yaml", "shared: 2"), ("canary.yaml", "a: [")]);
    assert_eq!(fleet.until_phase("Halted")["failures"][0]["reason"], "InvalidValues");
    fleet.assert_held("prod", 1);
}

#[test]
fn a_change_waits_only_for_the_stacks_that_it_alters() {
    let fleet = Fleet::new(&["canary", "prod"], SOAKING);
    fleet.git.commit(&[("canary.yaml", "tag: broken")]);
    fleet.until_has("canary", "tag", "broken");
    fleet.finish("canary", Some("no such image"));
    fleet.git.commit(&[("prod.yaml", "tag: v2")]);
    fleet.until_has("prod", "tag", "v2");

    // One commit is one change, although its files differ.
    fleet.git.commit(&[("canary.yaml", "tag: v3"), ("prod.yaml", "tag: v3")]);
    fleet.until_has("canary", "tag", "v3");
    fleet.finish("canary", None);
    assert!(fleet.until_wave(1, "to soak")["until"].is_string());
    assert_eq!(fleet.stack("prod").values()["tag"], "v2");
}

#[test]
fn every_wave_gets_its_turn_although_commits_never_rest_for_a_soak() {
    let apps = ["canary", "eu", "us"];
    let eu = "{name: eu, selector: {matchLabels: {tier: eu}}, soak: 2s}]";
    let fleet = Fleet::new(&apps, &SOAKING.replace("1h}]", &format!("2s}}, {eu}")));
    let mut commits = 1;
    until("the last wave to get a shared change", || {
        commits += 1;
        match commits % 2 {
            0 => fleet.share(commits),
            _ => fleet.git.commit(&[(
                &format!("{}.yaml", apps[commits as usize % 3]),
                &format!("tag: {commits}"),
            )]),
        }
        apps.iter().for_each(|app| fleet.release(app).finish_upgrade(None));
        let [us, eu, canary] = ["us", "eu", "canary"].map(|app| fleet.shared(app).as_u64());
        assert!(us <= eu && eu <= canary);
        us > Some(1)
    });
}

#[test]
fn a_closed_window_and_a_suspension_let_nothing_start() {
    let window = |cron: &str| {
        format!(
            "waves: [{{name: all, schedule: [{{cron: '{cron}', timeZone: Asia/Tokyo, window: 1m}}]}}]"
        )
    };
    let fleet = Fleet::new(&["web"], &window("0 0 29 2 *"));
    fleet.share(2);
    assert_contains(text(&fleet.until_wave(0, "window")["until"]), &["-02-28T15:00:00Z"]);
    fleet.assert_held("web", 1);
    fleet.ns.valfold(&["rollout", "suspend", "fleet"]).ok();
    fleet.policy.patch(json!({"spec": yaml(&window("* * * * *"))}));
    fleet.until_phase("Suspended");
    fleet.assert_held("web", 1);
    fleet.ns.valfold(&["rollout", "resume", "fleet"]).ok();
    fleet.upgrade("web", 2);
}

#[test]
fn a_rotation_passes_a_waiting_change_and_takes_none_along() {
    let mut fleet = Fleet::new(&["canary", "prod"], SOAKING);
    fleet.share(2);
    fleet.upgrade("canary", 2);
    fleet.until_wave(1, "to soak");
    fleet.git.commit(&[("README.md", "The earlier artifact is gone now.")]);
    fleet.ns.secret("password", &[("values.yaml", "password: second")]);
    for app in ["canary", "prod"] {
        fleet.until_has(app, "password", "second");
        fleet.finish(app, None);
    }
    fleet.assert_held("prod", 1);

    fleet.controller.restart();
    fleet.assert_held("prod", 1);
    fleet.ns.secret("password", &[("values.yaml", "password: third")]);
    fleet.until_has("canary", "password", "third");
    fleet.finish("canary", None);
    fleet.stack("prod").until("the reason", |it| {
        condition(it, "Held")["message"].to_string().contains("earlier files")
    });
    assert_eq!(fleet.stack("prod").values(), json!({"shared": 1, "password": "second"}));
}

#[test]
fn depends_on_wins_over_the_waves() {
    let fleet = Fleet::new(&["canary", "database", "prod"], "waves: [$CANARY]");
    fleet.release("canary").patch(json!({"spec": {"dependsOn": [{"name": "database"}]}}));
    fleet.controller.barrier();
    fleet.share(2);
    fleet.until_has("database", "shared", 2);
    assert_eq!(fleet.shared("canary"), 1);
    fleet.finish("database", None);
    fleet.until_has("canary", "shared", 2);
    fleet.assert_held("prod", 1);
    fleet.finish("canary", None);
    fleet.upgrade("prod", 2);
}

#[test]
fn the_stacks_of_one_release_go_together_whatever_their_waves() {
    let fleet =
        Fleet::new(&["canary", "extra", "prod"], "waves: [$CANARY, {name: rest, maxInFlight: 1}]");
    fleet.release("extra").delete();
    let both =
        ["canary", "extra"].map(|it| json!({"kind": "Secret", "name": format!("{it}-values")}));
    fleet.ns.apply_json(fleet.ns.helm_release_manifest("canary", json!(both)));
    fleet.controller.barrier();
    fleet.share(2);
    fleet.until_has("extra", "shared", 2);
    fleet.assert_held("prod", 1);
    fleet.upgrade("canary", 2);
    fleet.upgrade("prod", 2);
}

#[test]
fn a_suspended_canary_is_skipped_and_named() {
    let fleet = Fleet::new(&["canary-a", "canary-b", "prod"], "waves: [$CANARY]");
    fleet.release("canary-a").patch(json!({"spec": {"suspend": true}}));
    fleet.share(2);
    fleet.policy.until("the name", |it| {
        it["status"]["skipped"].to_string().contains("canary-a: its release is suspended")
    });
    fleet.upgrade("canary-b", 2);
    fleet.upgrade("prod", 2);
}

#[test]
fn a_canary_that_is_not_signalled_must_have_begun_its_upgrade_after_the_write() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    fleet.stack("canary").patch(json!({"spec": {"signal": false}}));
    fleet.stack("canary").until_ready();
    let finish = |began: &str, error| {
        let release = fleet.release("canary");
        let mut status = upgraded(&release.get(), error);
        status["history"] = json!([{
            "name": "canary", "namespace": fleet.ns.name, "version": 2, "status": "deployed",
            "chartName": "app", "chartVersion": "1.0.0", "digest": "", "configDigest": "",
            "firstDeployed": began, "lastDeployed": began,
        }]);
        release.patch_status(status);
    };
    let long_ago = "2020-01-01T00:00:00Z";
    fleet.share(2);
    fleet.until_has("canary", "shared", 2);
    finish(long_ago, None);
    fleet.controller.barrier();
    fleet.assert_held("prod", 1);
    finish(long_ago, Some("the chart does not render"));
    fleet.until_phase("Halted");
    finish(&format!("{:.0}", jiff::Timestamp::now()), None);
    fleet.upgrade("prod", 2);
}

#[test]
fn a_triggered_workload_must_have_rolled() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    let deployment = fleet.ns.apply(
        "
        apiVersion: rbac.authorization.k8s.io/v1
        kind: Role
        metadata: {name: roll}
        rules: [{apiGroups: [apps], resources: [deployments], verbs: [get, patch]}]
        ---
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {name: roll}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: roll}
        subjects: [{kind: ServiceAccount, name: default, namespace: $NAMESPACE}]
        ---
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web}
        spec:
          selector: {matchLabels: {app: web}}
          template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}",
    );
    fleet
        .stack("canary")
        .patch(json!({"spec": {"triggers": [{"kind": "Deployment", "name": "web"}]}}));
    fleet.stack("canary").until_ready();
    fleet.share(2);
    fleet.upgrade("canary", 2);
    let token = fleet.stack("canary").output().annotation(TOKEN).unwrap();
    let rolled =
        deployment.until("the trigger", |it| it["spec"]["template"].to_string().contains(&token));
    fleet.assert_held("prod", 1);
    deployment.patch_status(json!({
        "observedGeneration": rolled["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
    }));
    fleet.upgrade("prod", 2);
}

#[test]
fn a_stack_must_satisfy_every_policy_and_goes_once_they_are_gone() {
    let fleet = Fleet::new(&["web"], "{}");
    let freeze = fleet.ns.apply_json(super::policy("freeze", "suspend: true"));
    freeze.until_ready();
    fleet.share(2);
    fleet.assert_held("web", 1);
    fleet.set_policy("waves: [{name: a}, {name: a}]");
    assert_contains(&fleet.policy.until_failed("InvalidSpec"), &["spec.waves[1]"]);
    freeze.delete();
    fleet.stack("web").until("the reason", |it| {
        condition(it, "Held")["message"].to_string().contains("to be mended")
    });
    fleet.policy.delete();
    fleet.upgrade("web", 2);
}
