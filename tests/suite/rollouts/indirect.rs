//! Changes that reach a stack by way of a parent Kustomization, a variable, a set or another stack.

use super::Fleet;
use crate::harness::*;

/// Plays one whole run of a Kustomization, in which it makes this edit.
fn run(fleet: &Fleet, flux: &Kustomization, edit: impl FnOnce()) {
    flux.attempt(&fleet.git.revision());
    edit();
    flux.patch_status(json!({"observedGeneration": flux.get()["metadata"]["generation"]}));
    flux.finish(&fleet.git.revision());
}

/// Each of the two stacks gets a Kustomization of its own, with this spec.
fn appliers(fleet: &Fleet, spec: Value) -> [Kustomization; 2] {
    ["canary", "prod"].map(|app| {
        let flux = fleet.ns.kustomization(app, "repo");
        flux.patch(json!({"spec": spec}));
        run(fleet, &flux, || flux.adopt(&fleet.stack(app)));
        flux
    })
}

/// Flux fills a new variable into the manifest of production first, and then into the canary's.
fn assert_canary_goes_first(fleet: &Fleet, [canary, prod]: &[Kustomization; 2]) {
    let fill_in =
        |app| fleet.stack(app).patch(json!({"spec": {"layers": [{"values": {"shared": 2}}]}}));
    run(fleet, prod, || fill_in("prod"));
    fleet.until_wave(1, "whether the change alters");
    fleet.assert_held("prod", 1);
    run(fleet, canary, || fill_in("canary"));
    fleet.until_has("canary", "shared", 2);
    fleet.until_wave(1, "waits for the wave canary");
    fleet.assert_held("prod", 1);
    fleet.finish("canary", None);
    fleet.upgrade("prod", 2);
}

#[test]
fn a_parents_edit_of_post_build_goes_in_waves() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    let (root, children) = (fleet.ns.kustomization("root", "repo"), appliers(&fleet, json!({})));
    run(&fleet, &root, || children.iter().for_each(|it| root.adopt(it)));
    fleet.controller.barrier();

    // The children are through with the commit before their parent has begun on it.
    fleet.git.commit(&[("clusters.yaml", "SHARED: 2")]);
    children.iter().for_each(|it| run(&fleet, it, || ()));
    fleet.controller.barrier();
    let edit = json!({"spec": {"postBuild": {"substitute": {"SHARED": "2"}}}});
    run(&fleet, &root, || children.iter().for_each(|it| it.patch(edit.clone())));
    assert_canary_goes_first(&fleet, &children);
}

#[test]
fn an_edit_of_a_kustomizations_variables_goes_in_waves() {
    let fleet = Fleet::new(&["canary", "prod"], "waves: [$CANARY]");
    fleet.ns.config_map("variables", &[("SHARED", "1")]);
    fleet.controller.barrier();
    let from = json!([{"kind": "ConfigMap", "name": "variables"}]);
    let appliers = appliers(&fleet, json!({"postBuild": {"substituteFrom": from}}));
    fleet.controller.barrier();
    fleet.ns.config_map("variables", &[("SHARED", "2")]);
    fleet.controller.barrier();
    assert_canary_goes_first(&fleet, &appliers);
    assert_contains(&fleet.policy.status()["changes"].to_string(), &["/variables"]);
}

#[test]
fn a_commit_goes_in_waves_through_other_stacks_whether_or_not_the_policy_covers_those() {
    let only_apps = "selector: {matchExpressions: [{key: tier, operator: Exists}]}";
    for (indirect, selector) in [
        (&["canary"][..], only_apps),
        (&["prod"], only_apps),
        (&["canary", "prod"], "maxFailures: 0"),
    ] {
        let fleet = Fleet::new(&["canary", "prod"], &format!("{{waves: [$CANARY], {selector}}}"));
        for app in indirect {
            let git = "{sourceRef: {kind: GitRepository, name: repo}, valuesFiles: [shared.yaml]}";
            fleet.ns.stack(&format!("{app}-base"), &format!("layers: [{git}]")).until_ready();
            let base =
                json!({"sourceRef": {"kind": "Secret", "name": format!("{app}-base-values")}});
            fleet.stack(app).patch(json!({"spec": {"layers": [base]}}));
            fleet.stack(app).until_values(json!({"shared": 1}));
            fleet.finish(app, None);
        }
        fleet.share(2);
        fleet.until_has("canary", "shared", 2);
        fleet.until_wave(1, "waits for the wave canary");
        fleet.stack("prod").reconcile();
        assert_eq!(fleet.shared("prod"), 1);
        fleet.finish("canary", None);
        fleet.upgrade("prod", 2);
    }
}

#[test]
fn the_stacks_of_a_set_go_in_waves_for_an_edit_of_the_set_and_for_a_commit() {
    let fleet = Fleet::new(&[], "waves: [$CANARY]");
    crate::sets::allow(&fleet.ns, "{apiGroups: [valfold.dev], resources: ['*'], verbs: ['*']}");
    let apply = |row: u32| {
        fleet.ns.apply(&format!(
            "
            apiVersion: valfold.dev/v1alpha1
            kind: ValueStackSet
            metadata: {{name: apps}}
            spec:
              matrix: [{{name: app, list: [prod, canary]}}]
              resources:
                - apiVersion: valfold.dev/v1alpha1
                  kind: ValueStack
                  metadata: {{name: '<< app >>', labels: {{tier: '<< app >>'}}}}
                  spec:
                    layers:
                      - {{sourceRef: {{kind: GitRepository, name: repo}}, valuesFiles: [shared.yaml]}}
                      - values: {{row: {row}}}"
        ))
    };
    apply(1).until_ready();
    for app in ["canary", "prod"] {
        fleet.stack(app).until_ready();
        fleet.ns.helm_release(app, &format!("{app}-values"));
        fleet.finish(app, None);
    }
    apply(2);
    fleet.until_has("canary", "row", 2);
    fleet.until_wave(1, "waits for the wave canary");
    assert_eq!(fleet.stack("prod").values()["row"], 1);
    fleet.finish("canary", None);
    fleet.until_has("prod", "row", 2);
    fleet.finish("prod", None);

    fleet.share(2);
    fleet.until_has("canary", "shared", 2);
    fleet.finish("canary", Some("no"));
    fleet.until_phase("Halted");
    fleet.assert_held("prod", 1);
    fleet.ns.object("ValueStackSet", "apps").until_ready();
}
