//! What a tenant can and cannot do about a policy in the controller's namespace.

use super::{Fleet, policy};
use crate::harness::*;

const FORCE: &str = "valfold.dev/force";

#[test]
fn a_stacks_own_status_and_annotations_neither_approve_nor_skip_a_wave() {
    let mut fleet = Fleet::new(&["web"], "{}");
    let spec = format!(
        "{{namespaces: [{}], allowForce: false, waves: [{{name: all, approval: true}}]}}",
        fleet.ns.name
    );
    let mut manifest = policy(&fleet.ns.name, &spec);
    manifest["metadata"]["namespace"] = json!("flux-system");
    fleet.policy = fleet.ns.apply_json(manifest);
    fleet.policy.until_ready();
    fleet.share(2);
    let approval = fleet.until_phase("AwaitingApproval")["waves"][0]["approval"].take();

    let stack = fleet.stack("web");
    for key in ["valfold.dev/approved.all", "valfold.dev/rollout", FORCE] {
        stack.annotate(key, text(&approval));
    }
    fleet.assert_held("web", 1);
    fleet.controller.kill();
    stack
        .patch_status(json!({"inputs": null, "output": null, "history": null, "conditions": null}));
    fleet.controller.restart();
    fleet.assert_held("web", 1);

    // The approval owes nothing to the Secret, so it is the same for another password.
    fleet.ns.secret("password", &[("values.yaml", "password: second")]);
    fleet.until_wave(0, "rotated Secret");
    assert_eq!(fleet.policy.status()["waves"][0]["approval"], approval);
    fleet.policy.annotate("valfold.dev/approved.all", text(&approval));
    fleet.upgrade("web", 2);
    fleet.policy.delete();
}

#[test]
fn force_goes_out_of_turn_unless_it_is_forbidden_and_the_status_says_so() {
    let fleet = Fleet::new(&["canary", "prod-a", "prod-b"], "waves: [$CANARY]");
    fleet.share(2);
    fleet.until_wave(1, "waits for the wave canary");
    fleet.stack("prod-a").annotate(FORCE, "now");
    fleet.until_has("prod-a", "shared", 2);
    fleet.policy.until("the name", |it| it["status"]["outOfTurn"].to_string().contains("prod-a"));
    fleet.assert_held("prod-b", 1);
}

#[test]
fn a_tenants_policy_holds_no_stack_of_another_namespace() {
    let fleet = Fleet::new(&["web"], "{}");
    let neighbour = fleet.ns.sibling("neighbour");
    let reaching = neighbour.apply_json(policy("freeze", "{namespaces: ['*'], suspend: true}"));
    assert_contains(&reaching.until_failed("InvalidSpec"), &["spec.namespaces"]);
    fleet.share(2);
    fleet.upgrade("web", 2);
}
