//! Restarts, restores, lagging watches, and stacks that nobody has looked at yet.

use super::Fleet;
use crate::harness::*;

fn through_proxy(apps: &[&str], policy: &str) -> (Fleet, Proxy) {
    let proxy = Proxy::start(Cluster::shared().api());
    (Fleet::start(apps, policy, |ns| proxy.controller(ns, &[])), proxy)
}

#[test]
fn a_halt_survives_a_restart_and_a_restore_without_status() {
    let mut fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    fleet.share(2);
    fleet.until_has("canary", "shared", 2);
    fleet.finish("canary", Some("no"));
    fleet.until_phase("Halted");
    fleet.controller.restart();
    fleet.assert_held("prod", 1);

    fleet.controller.kill();
    for object in
        [fleet.policy.clone(), fleet.stack("canary"), fleet.stack("prod"), fleet.release("canary")]
    {
        fleet
            .ns
            .api()
            .merge_patch(&format!("{}/status", object.path), &json!({"status": null}))
            .json();
    }
    fleet.controller.restart();
    fleet.until_wave(1, "waits for the wave canary");
    fleet.finish("canary", Some("no"));
    fleet.until_phase("Halted");
    fleet.assert_held("prod", 1);
}

#[test]
fn after_a_restart_only_a_failure_on_the_same_change_halts_it() {
    let waves = "waves: [$CANARY, {name: rest, approval: true}]";
    let mut fleet = Fleet::new(&["canary-a", "canary-b", "canary-c", "prod"], waves);
    fleet.git.commit(&[("canary-a.yaml", "tag: broken")]);
    fleet.until_has("canary-a", "tag", "broken");
    fleet.finish("canary-a", Some("no such image"));
    // A commit counts as a change of its own only once every stack has seen the one before.
    fleet.policy.until("a checkpoint", |it| it["status"]["checkpoint"].is_string());
    fleet.git.commit(&[("canary-b.yaml", "tag: [")]);
    fleet.stack("canary-b").until_failed("InvalidValues");
    let has_both = |it: &Value| text(&it["status"]["checkpoint"]).split(',').count() == 3;
    fleet.policy.until("both in the checkpoint", has_both);
    fleet.git.commit(&[("prod.yaml", "tag: v2")]);
    fleet
        .policy
        .until("the wait", |it| it["status"]["phase"] == "AwaitingApproval" && has_both(it));
    fleet.controller.restart();
    fleet.ns.valfold(&["rollout", "approve", "fleet", "--wave", "rest"]).ok();
    fleet.until_has("prod", "tag", "v2");
    fleet.finish("prod", None);

    fleet.git.commit(&[("canary-c.yaml", "tag: v3"), ("prod.yaml", "tag: v3")]);
    fleet.until_has("canary-c", "tag", "v3");
    fleet.finish("canary-c", Some("no"));
    fleet.until_phase("Halted");
    fleet.controller.kill();
    fleet.policy.patch_status(json!({"failures": null}));
    fleet.controller.restart();
    let halted = fleet.policy.until("a failure", |it| it["status"]["failures"].is_array());
    assert_eq!(halted["status"]["phase"], "Halted");
    assert_eq!(fleet.stack("prod").values()["tag"], "v2");
}

#[test]
fn a_stack_that_was_suspended_during_a_halt_does_not_get_the_change_after_a_restart() {
    let mut fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    fleet.stack("prod").patch(json!({"spec": {"suspend": true}}));
    fleet.controller.barrier();
    fleet.share(2);
    fleet.until_has("canary", "shared", 2);
    fleet.finish("canary", Some("no"));
    fleet.policy.until("a checkpoint", |it| it["status"]["checkpoint"].is_string());
    fleet.controller.kill();
    fleet.stack("prod").patch(json!({"spec": {"suspend": false}}));
    fleet.controller.restart();
    fleet.until_phase("Halted");
    fleet.controller.restart();
    fleet.assert_held("prod", 1);
    fleet.controller.barrier();
    fleet.assert_held("prod", 1);
}

#[test]
fn a_soak_and_an_approval_survive_a_restart() {
    let waves = |soak: &str| {
        format!(
            "waves: [{{name: canary, selector: {{matchLabels: {{tier: canary}}}}, soak: {soak}}}, {{name: prod, approval: true}}]"
        )
    };
    let mut fleet = Fleet::new(&["canary", "prod"], &waves("1h"));
    fleet.share(2);
    fleet.upgrade("canary", 2);
    let end = |wave: Value| text(&wave["until"]).parse::<jiff::Timestamp>().unwrap().as_second();
    let before = end(fleet.until_wave(1, "to soak"));
    fleet.ns.valfold(&["rollout", "approve", "fleet", "--wave", "prod"]).ok();
    fleet.controller.kill();
    until("a soak that began now to end later", || {
        jiff::Timestamp::now().as_second() + 3600 > before + 2
    });
    fleet.policy.patch_status(json!({"waves": null}));
    fleet.controller.restart();
    assert!((before - 1..=before + 1).contains(&end(fleet.until_wave(1, "to soak"))));
    fleet.assert_held("prod", 1);
    fleet.set_policy(&waves("1s"));
    fleet.upgrade("prod", 2);
}

#[test]
fn a_commit_that_came_while_nobody_led_starts_at_the_first_wave() {
    let mut fleet = Fleet::new(&["a", "b", "canary"], "waves: [$CANARY]");
    fleet.controller.kill();
    fleet.share(2);
    fleet.controller.restart();
    fleet.until_has("canary", "shared", 2);
    ["a", "b"].iter().for_each(|app| fleet.assert_held(app, 1));
    fleet.finish("canary", None);
    ["a", "b"].iter().for_each(|app| fleet.upgrade(app, 2));
}

#[test]
fn a_canary_whose_source_has_yet_to_fetch_the_commit_is_waited_for() {
    let fleet = Fleet::new(&["prod"], "waves: [$CANARY]");
    let slow = fleet.ns.source("GitRepository", "slow");
    slow.patch(json!({"spec": fleet.git.get()["spec"]}));
    let fetch = |shared: &str| {
        slow.stage("shared.yaml", shared.as_bytes());
        let mut artifact = slow.store(slow.pack());
        artifact["revision"] = json!(fleet.git.revision());
        slow.announce(artifact);
    };
    fetch("shared: 1");
    fleet.add("canary", "slow");
    fleet.share(2);
    fleet.until_wave(1, "whether the change alters");
    fleet.assert_held("prod", 1);
    fetch("shared: 2");
    fleet.until_has("canary", "shared", 2);
    fleet.assert_held("prod", 1);
    fleet.finish("canary", None);
    fleet.upgrade("prod", 2);
}

#[test]
fn a_stalled_watch_hides_no_edit_that_the_same_commit_made_to_a_canary() {
    let (fleet, proxy) = through_proxy(&["canary", "prod"], "waves: [$CANARY]");
    let flux = fleet.ns.kustomization("canary", "repo");
    flux.finish(&fleet.git.revision());
    flux.adopt(&fleet.stack("canary"));
    fleet.controller.barrier();

    proxy.stall_watches(&["valuestacks"]);
    fleet.git.commit(&[("prod.yaml", "tag: v2")]);
    flux.attempt(&fleet.git.revision());
    fleet.stack("canary").patch(json!({"spec": {"layers": [{"values": {"tag": "v2"}}]}}));
    flux.finish(&fleet.git.revision());
    fleet.until_has("canary", "tag", "v2");
    fleet.until_wave(1, "waits for the wave canary");
    assert_eq!(fleet.stack("prod").values()["tag"], Value::Null);
    fleet.finish("canary", None);
    fleet.until_has("prod", "tag", "v2");
}

#[test]
fn a_stalled_watch_hides_no_failure_during_the_soak() {
    let (fleet, proxy) = through_proxy(
        &["canary", "prod"],
        "waves: [{name: canary, selector: {matchLabels: {tier: canary}}, soak: 4s}]",
    );
    fleet.share(2);
    fleet.upgrade("canary", 2);
    fleet.until_wave(1, "to soak");
    proxy.stall_watches(&["helmreleases"]);
    fleet.finish("canary", Some("the test hook failed"));
    fleet.until_phase("Halted");
    assert_eq!(fleet.shared("prod"), 1);
}

#[test]
fn a_stalled_watch_hides_no_suspension() {
    let (fleet, proxy) = through_proxy(&["web"], "{}");
    proxy.stall_watches(&["rolloutpolicies"]);
    fleet.policy.patch(json!({"spec": {"suspend": true}}));
    fleet.share(2);
    fleet.until_phase("Suspended");
    fleet.assert_held("web", 1);
}

#[test]
fn a_stalled_watch_hides_no_new_policy_and_no_new_label() {
    let (fleet, proxy) = through_proxy(&["web", "worker"], "{}");
    fleet.policy.delete();
    fleet.controller.barrier();
    proxy.stall_watches(&["rolloutpolicies", "valuestacks"]);
    fleet.set_policy("{selector: {matchLabels: {tier: web}}, suspend: true}");
    fleet.stack("worker").patch(json!({"metadata": {"labels": {"tier": "web"}}}));
    fleet.share(2);
    fleet.policy.until("both to wait", |it| it["status"]["waves"][0]["waiting"] == 2);
    assert_eq!([fleet.shared("web"), fleet.shared("worker")], [1, 1]);
}

#[test]
fn a_policy_whose_stacks_are_in_two_shards_holds_them() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    fleet.stack("canary").patch(json!({"metadata": {"labels": {SHARD_LABEL: "elsewhere"}}}));
    fleet.share(2);
    assert_contains(&fleet.policy.until_failed("InvalidSpec"), &["several shards"]);
    fleet.assert_held("prod", 1);
}

#[test]
fn a_stack_under_no_policy_costs_one_list_of_the_policies_and_gets_no_annotation() {
    let app = App::published(&[]);
    app.controller.barrier();
    let before = app.controller.requests().len();
    assert_eq!(app.controller.writes_during(|| app.scale(2)), App::PUBLISH);
    let lists = app.controller.requests().split_off(before).into_iter().filter(|it| {
        it.verb == "list"
            && ["valuestacks", "helmreleases", "rolloutpolicies"].contains(&&*it.resource)
    });
    assert_eq!(Vec::from_iter(lists.map(|it| it.resource)), ["rolloutpolicies"]);
    assert_eq!(app.stack.output().annotation("valfold.dev/rollout"), None);
}
