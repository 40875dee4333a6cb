//! Leader election: one writer at a time, and what happens when it goes.

use crate::harness::*;

/// No test outlasts this Lease, so a takeover proves a handover.
const LONG_LEASE: [&str; 4] = [
    "--enable-leader-election",
    "--leader-election-lease-duration=3h",
    "--leader-election-renew-deadline=2h",
    "--leader-election-retry-period=1h",
];
const SHORT_LEASE: [&str; 4] = [
    "--enable-leader-election",
    "--leader-election-lease-duration=9s",
    "--leader-election-renew-deadline=8s",
    "--leader-election-retry-period=500ms",
];

/// A leader that has published a stack, and a standby.
struct Pair {
    leader: Controller,
    standby: Controller,
    facts: Object,
    stack: Object,
    release: Object,
}

impl Pair {
    fn start(flags: &[&str]) -> Self {
        let ns = Cluster::shared().namespace();
        let leader = ns.controller(flags);
        let facts = ns.config_map("facts", &[("values.yaml", "replicas: 1")]);
        let release = ns.helm_release("web", "web-values");
        let stack = ns.stack("web", "layers: [{sourceRef: {kind: ConfigMap, name: facts}}]");
        stack.until_values(json!({"replicas": 1}));
        stack.until_signalled(&release);
        // A standby is ready, or a rolling update would never stop the old Pod.
        let standby = ns.controller(flags);
        until("the standby to watch the Lease", || {
            standby.requests().iter().any(|it| it.verb == "watch" && it.resource == "leases")
        });
        assert_contains(&leader.metrics(), &["valfold_leader 1"]);
        assert_contains(&standby.metrics(), &["valfold_leader 0", "valfold_queue_depth 0"]);
        assert!(standby.writes().is_empty());
        Self { leader, standby, facts, stack, release }
    }

    fn change_reaches_the_release(&self) {
        self.facts.patch(json!({"data": {"values.yaml": "replicas: 2"}}));
        self.stack.until_values(json!({"replicas": 2}));
        self.stack.until_signalled(&self.release);
    }

    fn lease(&self) -> Object {
        let read = self.leader.requests().into_iter().find(|it| it.resource == "leases").unwrap();
        Cluster::shared().namespace_named("flux-system").object("Lease", &read.name)
    }
}

fn releases(controller: &Controller) -> Vec<String> {
    let mut writes = controller.writes();
    writes.retain(|write| ["secrets", "helmreleases"].contains(&write.resource.as_str()));
    writes.iter().map(Request::to_string).collect()
}

#[test]
fn sigterm_hands_the_lease_over_and_repeats_no_release() {
    let pair = Pair::start(&LONG_LEASE);
    pair.leader.signal("TERM");
    assert!(pair.leader.until_exit().success());

    pair.stack.reconcile();
    assert_eq!(releases(&pair.standby), [""; 0]);
    pair.change_reaches_the_release();
    assert_eq!(releases(&pair.standby), ["patch secrets web-values", "patch helmreleases web"]);
    assert_eq!(pair.lease().get()["spec"]["leaseTransitions"], 1);
}

#[test]
fn sigterm_stops_a_standby_and_leaves_the_lease_alone() {
    let pair = Pair::start(&LONG_LEASE);
    let lease = pair.lease().get();
    pair.standby.signal("TERM");
    assert!(pair.standby.until_exit().success());
    assert_eq!(pair.lease().get(), lease);
}

#[test]
fn a_leader_frozen_past_its_lease_is_replaced_and_exits_without_writing() {
    let pair = Pair::start(&SHORT_LEASE);
    pair.leader.signal("STOP");
    let before = releases(&pair.leader);
    pair.change_reaches_the_release();

    pair.leader.signal("CONT");
    assert!(!pair.leader.until_exit().success());
    assert_eq!(releases(&pair.leader), before);
    assert_contains(&pair.standby.metrics(), &["valfold_leader 1"]);
}

#[test]
fn a_leader_outlives_a_deleted_lease_but_not_a_taken_one() {
    let pair = Pair::start(&SHORT_LEASE);
    let lease = pair.lease();
    let holder = lease.get()["spec"]["holderIdentity"].take();
    lease.delete();
    assert_eq!(lease.until_exists()["spec"]["holderIdentity"], holder);

    lease.patch(json!({"spec": {"holderIdentity": "another"}}));
    assert!(!pair.leader.until_exit().success());
}

#[test]
fn timings_that_would_allow_two_leaders_are_refused() {
    let flags = ["--enable-leader-election=true", "--leader-election-lease-duration=10s"];
    let controller = Cluster::shared().namespace().launch(&flags).spawn();
    assert_eq!(controller.until_exit().code(), Some(2));
    assert_contains(&controller.logs(), &["--leader-election-renew-deadline (30s)"]);
}
