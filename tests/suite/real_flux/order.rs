//! `dependsOn` orders a change of values as it orders manifests.

use crate::harness::flux::Layout;
use crate::harness::*;

/// The chart makes a label of `track`, and the API server refuses this one.
const BREAK: &str = "values/shared.yaml: {track: not a label}";
const STOPPED: &str = "[[1.0.0, {track: a}]]";

/// Breaks and mends a value. The release `first` must fail on it, and `web` never get it.
fn assert_stops_at_first(layout: &Layout, until_stopped: impl Fn()) {
    layout.commit(BREAK);
    layout.object("HelmRelease/first").until_failed("UpgradeFailed");
    until_stopped();
    layout.assert_revisions_now("web", STOPPED);

    layout.commit("values/shared.yaml: {track: b}");
    layout.assert_revisions("web", "[[1.0.0, {track: a}], [1.0.0, {track: b}]]");
    layout.assert_revisions(
        "first",
        "[[1.0.0, {track: a}], [1.0.0, {track: not a label}], [1.0.0, {track: b}]]",
    );
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_broken_value_stops_at_the_canary_kustomization() {
    let layout = Layout::new(
        "
        Kustomization/canary: {wait: true}
        Kustomization/rest: {wait: true, dependsOn: [name: canary]}
        canary/HelmRelease/first: {version: 1.0.0}
        canary/ValueStack/first: {layers: [values/shared.yaml]}
        rest/HelmRelease/web: {version: 1.0.0}
        rest/ValueStack/web: {layers: [values/shared.yaml]}
        values/shared.yaml: {track: a}",
    );
    assert_stops_at_first(&layout, || {
        layout.object("Kustomization/canary").until_failed("HealthCheckFailed");
        layout.object("Kustomization/rest").until_failed("DependencyNotReady");
        // Nobody edited this one, so the hold does not show on it.
        assert!(is_ready(&layout.object("HelmRelease/web").get()));
    });
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_broken_value_stops_at_the_release_that_another_depends_on() {
    let layout = Layout::new(
        "
        Kustomization/apps: {}
        apps/HelmRelease/first: {version: 1.0.0}
        apps/HelmRelease/web: {version: 1.0.0, dependsOn: [name: first]}
        apps/ValueStack/first: {layers: [values/shared.yaml]}
        apps/ValueStack/web: {layers: [values/shared.yaml]}
        values/shared.yaml: {track: a}",
    );
    assert_stops_at_first(&layout, || ());
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_kustomization_that_waits_calls_a_commit_applied_only_once_the_release_runs_it() {
    let layout = Layout::new(
        "
        Kustomization/apps: {wait: true}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/web: {layers: [values/web.yaml]}
        values/web.yaml: {replicas: 1}",
    );
    for replicas in 2..5 {
        let revision = layout.commit(&format!("values/web.yaml: {{replicas: {replicas}}}"));
        super::until_applied(&layout.object("Kustomization/apps"), &revision);
        let release = layout.object("HelmRelease/web").get();
        assert!(
            is_ready(&release) && release["status"]["history"][0]["version"] == replicas,
            "{release}"
        );
    }
}
