//! `valfold rollout`, the waves in `valfold diff`, and the guide's policies.

use super::{Fleet, policy};
use crate::harness::*;
use crate::project::docs::{assert_quotes, read};

#[test]
fn an_approval_covers_what_waits_and_no_later_change() {
    let fleet = Fleet::new(&["a", "b"], "waves: [{name: all, approval: true, maxInFlight: 1}]");
    let approve = |wave| fleet.ns.valfold(&["rollout", "approve", "fleet", "--wave", wave]);
    assert_eq!(approve("all").code, 1);
    assert_contains(&approve("al").error(), &["pass one of: all"]);

    fleet.share(2);
    fleet.policy.until("both to wait", |it| it["status"]["waves"][0]["waiting"] == 2);
    assert_contains(
        text(&fleet.ns.until_event("fleet", "ApprovalNeeded")["message"]),
        &["--wave all"],
    );
    assert_contains(
        &fleet.ns.valfold(&["rollout", "status"]).ok(),
        &["waiting for approval", "0/2", "--wave all"],
    );
    approve("all").ok();
    fleet.until_has("a", "shared", 2);
    fleet.share(3);
    fleet.until_phase("AwaitingApproval");
    fleet.finish("a", None);
    fleet.upgrade("b", 2);
    ["a", "b"].iter().for_each(|app| fleet.assert_held(app, 2));

    approve("all").ok();
    ["a", "b"].iter().for_each(|app| fleet.upgrade(app, 3));
}

#[test]
fn a_change_that_was_reverted_needs_a_new_approval_when_it_comes_again() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY, {name: rest, approval: true}]");
    let approve = || fleet.ns.valfold(&["rollout", "approve", "fleet", "--wave", "rest"]).ok();
    fleet.share(2);
    fleet.until_has("canary", "shared", 2);
    fleet.policy.until("a request", |it| it["status"]["waves"][1]["approval"].is_string());
    approve();
    fleet.finish("canary", Some("no"));
    fleet.share(1);
    fleet.upgrade("canary", 1);
    fleet.until_phase("Idle");

    fleet.share(2);
    fleet.upgrade("canary", 2);
    fleet.until_phase("AwaitingApproval");
    fleet.assert_held("prod", 1);
    approve();
    fleet.upgrade("prod", 2);
}

#[test]
fn a_watch_ends_at_a_halt_with_helms_own_error() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    let watched = std::thread::scope(|scope| {
        let watch = scope.spawn(|| fleet.ns.valfold(&["rollout", "status", "fleet", "--watch"]));
        fleet.share(2);
        fleet.until_has("canary", "shared", 2);
        fleet.finish("canary", Some("Helm upgrade failed: timed out"));
        watch.join().unwrap()
    });
    assert_eq!(watched.code, 1);
    assert_contains(
        &watched.stdout,
        &["✘ halted", &fleet.git.revision(), "Helm upgrade failed: timed out"],
    );
    let report = yaml(&fleet.ns.valfold(&["rollout", "status", "-o", "json"]).stdout);
    assert_eq!(report["policies"][0]["failures"][0]["message"], "Helm upgrade failed: timed out");
    assert_contains(
        &fleet.ns.valfold(&["rollout", "status", "flet"]).error(),
        &["no RolloutPolicy named flet"],
    );
}

#[test]
fn diff_says_in_which_waves_a_change_would_go() {
    let folder = Scratch::with(&[]);
    let manifests = |value: u32| {
        let stack = |name: &str| {
            let metadata = json!({"name": name, "labels": {"tier": name}});
            let spec = json!({"layers": [{"values": {"shared": value}}]});
            json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStack", "metadata": metadata, "spec": spec})
        };
        let spec = json!({"values": {"own": value}, "valuesFrom": [{"kind": "Secret", "name": "edited-values"}]});
        let release = json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "edited"}, "spec": spec});
        let policy =
            policy("fleet", "waves: [$CANARY, {name: rest, approval: true, maxInFlight: 20%}]");
        let all = [stack("canary"), stack("eu"), stack("us"), stack("edited"), release, policy];
        let path = folder.join(&format!("{value}.yaml"));
        std::fs::write(&path, all.map(|it| it.to_string()).join("\n---\n")).unwrap();
        path
    };
    let (new, old) = (manifests(2), manifests(1));
    let diff = |format| valfold(&["diff", &new, "--base-manifests", &old, "-o", format]).stdout;
    for format in ["text", "markdown"] {
        let lines = [
            "1. canary: 1 stack",
            "2. rest: 2 stacks, after approval, 20% at a time",
            "change too: default/edited",
        ];
        assert_contains(&diff(format), &lines);
    }
    assert_eq!(
        yaml(&diff("json"))["rollouts"][0]["waves"][1]["stacks"],
        json!(["default/eu", "default/us"])
    );
}

#[test]
fn the_guides_policies_are_quoted_and_valid() {
    let examples =
        ["canary", "weekend", "clusters"].map(|it| read(&format!("examples/rollouts/{it}.yaml")));
    assert_quotes("docs/guide/rollouts.md", examples.clone());
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    for example in examples {
        let mut policy = yaml(&example);
        if policy["spec"]["namespaces"].is_array() {
            // The cluster has other tests' stacks.
            policy["spec"]["namespaces"] = json!([ns.name]);
        }
        let policy = ns.apply_json(policy);
        policy.until_ready();
        policy.delete();
    }
}
