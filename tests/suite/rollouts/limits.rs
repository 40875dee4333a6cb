//! `maxInFlight` and `maxFailures`.

use super::Fleet;
use crate::harness::*;

#[test]
fn max_in_flight_is_never_passed_and_failures_within_the_wave_halt_it() {
    let apps = ["a", "b", "c", "d", "e"];
    let mut fleet = Fleet::new(&apps, "{waves: [{name: all, maxInFlight: 40%}], maxFailures: 1}");
    let written =
        |fleet: &Fleet| Vec::from_iter(apps.into_iter().filter(|it| fleet.shared(it) == 2));
    let until_written = |fleet: &Fleet, count: usize| {
        until("the writes", || written(fleet).len() >= count);
        fleet.controller.barrier();
        assert_eq!(written(fleet).len(), count);
        written(fleet)
    };
    fleet.share(2);
    let first = until_written(&fleet, 2);
    fleet.controller.restart();
    until_written(&fleet, 2);
    fleet.finish(first[0], Some("no"));
    until_written(&fleet, 3);
    fleet.finish(first[1], Some("no"));
    fleet.until_phase("Halted");
    until_written(&fleet, 3);
}

/// Makes the release of the first app read the outputs of all these.
fn feed(fleet: &Fleet, apps: &[&str]) {
    let outputs = apps.iter().map(|it| json!({"kind": "Secret", "name": format!("{it}-values")}));
    fleet.ns.apply_json(fleet.ns.helm_release_manifest(apps[0], outputs.collect()));
    apps.iter().for_each(|it| _ = fleet.stack(it).until_signalled(&fleet.release(apps[0])));
    fleet.finish(apps[0], None);
}

#[test]
fn the_stacks_of_one_release_take_one_slot() {
    let fleet = Fleet::new(
        &["a", "a-extra", "b", "c"],
        "waves: [{name: all, approval: true, maxInFlight: 2}]",
    );
    fleet.release("a-extra").delete();
    feed(&fleet, &["a", "a-extra"]);
    fleet.share(2);
    fleet.policy.until("all to wait", |it| it["status"]["waves"][0]["waiting"] == 4);
    fleet.controller.barrier();
    fleet.ns.valfold(&["rollout", "approve", "fleet", "--wave", "all"]).ok();
    ["a", "a-extra", "b"].iter().for_each(|app| fleet.until_has(app, "shared", 2));
    fleet.assert_held("c", 1);
}

#[test]
fn releases_that_must_go_together_wait_until_the_wave_has_room_for_all() {
    let apps = ["a", "b", "c"];
    let fleet = Fleet::new(&apps, "waves: [{name: all, maxInFlight: 1}]");
    feed(&fleet, &["a", "b"]);
    feed(&fleet, &["b", "c"]);
    fleet.share(2);
    fleet.until_wave(0, "needs a maxInFlight of 2");
    apps.iter().for_each(|app| fleet.assert_held(app, 1));
    fleet.set_policy("waves: [{name: all, maxInFlight: 2}]");
    apps.iter().for_each(|app| fleet.until_has(app, "shared", 2));
}
