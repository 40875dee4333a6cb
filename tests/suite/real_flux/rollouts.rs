//! Rollout policies, judged by the revisions that Helm stores.

use crate::harness::flux::{Layout, Tenant, is_paused};
use crate::harness::*;

const POLICY: &str =
    "apps/RolloutPolicy/fleet: {waves: [{name: canary, selector: {matchLabels: {tier: canary}}}]}";

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |it| it.parse().expect("the setting is a number"))
}

fn until_phase(layout: &Layout, phase: &str) {
    layout.object("RolloutPolicy/fleet").until(phase, |it| it["status"]["phase"] == phase);
}

/// `VALFOLD_ROLLOUT_RELEASES` and `VALFOLD_ROLLOUT_PUSHES` set the size.
#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_bad_shared_value_reaches_only_the_first_wave_while_leaders_die_and_watches_stall() {
    let (releases, pushes) =
        (setting("VALFOLD_ROLLOUT_RELEASES", 6), setting("VALFOLD_ROLLOUT_PUSHES", 3));
    let canaries = (releases / 30).max(2);
    let others = releases - canaries;
    let (tenant, proxy) = Tenant::behind_proxy();
    let mut layout = Layout::of(
        tenant,
        &format!(
            "
            Kustomization/apps: {{}}
            {POLICY}
            apps/HelmRelease/canary*{canaries}: {{version: 1.0.0}}
            apps/ValueStack/canary*{canaries}: {{layers: [values/shared.yaml], labels: {{tier: canary}}}}
            apps/HelmRelease/web*{others}: {{version: 1.0.0}}
            apps/ValueStack/web*{others}: {{layers: [values/shared.yaml]}}
            values/shared.yaml: {{track: a}}"
        ),
    );
    let later_waves = |layout: &Layout| {
        let objects = ["HelmRelease", "Secret"].into_iter().flat_map(|kind| layout.ns.list(kind));
        let ours = objects
            .map(|mut it| it["metadata"].take())
            .filter(|it| text(&it["name"]).contains("web-"));
        Vec::from_iter(
            ours.map(|it| {
                [&it["name"], &it["generation"], &it["annotations"]].map(Value::to_string)
            }),
        )
    };
    let (before, mut rng) = (later_waves(&layout), fastrand::Rng::with_seed(18));
    let kinds = [&WATCHED[..], &["rolloutpolicies"]].concat();
    // Each commit meets a stalled watch, and a death of the leader before it or while it is handled.
    let mut commit = |layout: &mut Layout, track: &str| {
        proxy.stall_watches(&[kinds[rng.usize(..kinds.len())], kinds[rng.usize(..kinds.len())]]);
        let canary = layout.object(&format!("ValueStack/canary-{}", rng.usize(..canaries)));
        let moment = rng.u8(..3);
        if moment == 0 {
            layout.controller.kill();
        }
        let revision = layout.commit(&format!("values/shared.yaml: {{track: {track}}}"));
        super::until_applied(&layout.object("Kustomization/apps"), &revision);
        if moment == 1 {
            proxy.stall_watches(&["helmreleases", "valuestacks"]);
            until("a canary's write", || canary.values()["track"] == track);
        }
        layout.controller.restart();
        proxy.stall_watches(&["valuestacks", "secrets"]);
    };
    for push in 0..pushes {
        // The chart makes a label of `track`, and the API server refuses this one.
        commit(&mut layout, &format!("not a label {push}"));
        until_phase(&layout, "Halted");
        proxy.stall_watches(&[]);
        assert_eq!(later_waves(&layout), before);
        commit(&mut layout, "a");
        proxy.stall_watches(&[]);
        layout.until_at_rest();
        until_phase(&layout, "Idle");
    }
    assert_eq!(later_waves(&layout), before);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn one_commit_is_one_change_in_all_the_artifacts_that_a_generator_cuts() {
    let cut = |app: &str| {
        let copy = |folder: &str| json!({"from": format!("@fleet/{folder}/**"), "to": format!("@artifact/{folder}/")});
        json!({"name": app, "copy": [copy("values"), copy(app)]})
    };
    let (web, first) = (cut("web"), cut("first"));
    let layers = "layers: [{valuesFiles: [values/shared.yaml]}]";
    let layout = Layout::new(&format!(
        "
        Kustomization/apps: {{}}
        {POLICY}
        apps/ArtifactGenerator/cut: {{artifacts: [{web}, {first}]}}
        apps/Kustomization/first: {{sourceRef: {{kind: ExternalArtifact, name: first}}}}
        apps/Kustomization/web: {{sourceRef: {{kind: ExternalArtifact, name: web}}}}
        first/HelmRelease/first: {{version: 1.0.0}}
        first/ValueStack/first: {{{layers}, labels: {{tier: canary}}}}
        web/HelmRelease/web: {{version: 1.0.0}}
        web/ValueStack/web: {{{layers}}}
        values/shared.yaml: {{track: a}}"
    ));
    // The second time, the artifacts have the digests of earlier ones.
    for _ in 0..2 {
        let revision = layout.commit("values/shared.yaml: {track: not a label}");
        until_phase(&layout, "Halted");
        assert_contains(&layout.object("RolloutPolicy/fleet").status().to_string(), &[&revision]);
        layout.commit("values/shared.yaml: {track: a}");
        until_phase(&layout, "Idle");
        layout.until_at_rest();
    }
    layout.commit("values/shared.yaml: {track: b}");
    layout.assert_revisions("web", "[[1.0.0, {track: a}], [1.0.0, {track: b}]]");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn no_wave_blocks_flux_and_each_step_reaches_its_alerts() {
    let layout = Layout::new(
        "
        Kustomization/apps: {wait: true}
        apps/RolloutPolicy/fleet: {waves: [{name: canary, selector: {matchLabels: {tier: canary}}}, {name: rest, approval: true}]}
        apps/HelmRelease/first: {version: 1.0.0}
        apps/ValueStack/first: {layers: [values/shared.yaml], labels: {tier: canary}}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/web: {layers: [values/shared.yaml]}
        values/shared.yaml: {track: a}",
    );
    layout.ns.apply(
        "
        apiVersion: notification.toolkit.fluxcd.io/v1beta3
        kind: Alert
        metadata: {name: chat}
        spec: {providerRef: {name: chat}, eventSources: [{kind: HelmRelease, name: '*'}]}",
    );
    let commit = |entries: &str| {
        super::until_applied(&layout.object("Kustomization/apps"), &layout.commit(entries));
        assert!(!is_paused(&layout.object("HelmRelease/web").until_ready()));
    };
    commit("values/shared.yaml: {track: b}");
    layout.until_alert("rolling out main@sha1:");
    layout.until_alert("--wave rest");

    // An edit of the release alone leaves the values waiting. One with the values takes them along.
    commit("apps/HelmRelease/web: {version: 2.0.0}");
    layout.assert_revisions_now("web", "[[1.0.0, {track: a}], [2.0.0, {track: a}]]");
    commit("{apps/HelmRelease/web: {version: 3.0.0}, values/shared.yaml: {track: c}}");
    layout
        .assert_revisions("web", "[[1.0.0, {track: a}], [2.0.0, {track: a}], [3.0.0, {track: c}]]");
    layout
        .object("RolloutPolicy/fleet")
        .until("the name", |it| it["status"]["outOfTurn"].to_string().contains("/web"));
    layout.until_alert("nothing waits any more");

    layout.commit("values/shared.yaml: {track: not a label}");
    assert_eq!(layout.until_alert("halted main@sha1:")["severity"], "error");
    assert_contains(
        &layout.ns.valfold(&["rollout", "status"]).stdout,
        &["Helm upgrade failed", "not a label"],
    );
    layout.commit("values/shared.yaml: {track: c}");
    layout.until_at_rest();
    assert_eq!(layout.helm_revisions("web").as_array().unwrap().len(), 3);
}
