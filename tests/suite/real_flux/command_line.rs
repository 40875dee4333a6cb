//! `get` and `reconcile` follow a commit all the way to Helm.

use crate::harness::flux::Layout;
use crate::harness::*;

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn reconcile_waits_for_the_release_and_get_shows_helms_error() {
    let layout = Layout::new(
        "
        Kustomization/apps: {}
        apps/HelmRelease/web: {version: 1.0.0, upgrade: {remediation: {remediateLastFailure: true}}}
        apps/ValueStack/web: {layers: [values/web.yaml]}
        values/web.yaml: {track: one}",
    );
    let reconcile = || layout.ns.valfold(&["reconcile", "web", "--with-source", "--wait"]);
    let get = || layout.ns.valfold(&["get", "--artifact-hosts=127.0.0.1"]).ok();

    layout.commit("{apps/ValueLayer/other*60: {values: {}}, values/web.yaml: {track: two}}");
    reconcile().ok();
    layout.check_runs("web", &json!(["1.0.0", {"track": "two"}])).unwrap();
    assert_contains(&get(), &["1/1", "HelmRelease/web runs this output"]);
    assert!(!get().contains("only the holds"));

    layout.commit("values/web.yaml: {track: not a label}");
    assert_contains(&reconcile().error(), &["on this output", "not a label"]);
    until("the rollback", || get().contains("was rolled back"));
    assert_contains(&get(), &["0/1", "UpgradeFailed", "not a label"]);
    eprintln!("{}", get());

    layout.commit("values/web.yaml: {track: three}");
    reconcile().ok();
    layout.check_runs("web", &json!(["1.0.0", {"track": "three"}])).unwrap();
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn reconcile_follows_a_commit_that_changes_only_the_chart_and_one_that_mends_the_stack() {
    let layout = Layout::new(
        "
        Kustomization/apps: {wait: true, retryInterval: 1h}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/web: {layers: [values/web.yaml]}
        values/web.yaml: {track: one}",
    );
    let reconcile = || layout.ns.valfold(&["reconcile", "web", "--with-source", "--wait"]);

    layout
        .commit("{apps/ValueLayer/other*60: {values: {}}, apps/HelmRelease/web: {version: 2.0.0}}");
    reconcile().ok();
    layout.check_runs("web", &json!(["2.0.0", {"track": "one"}])).unwrap();

    layout.commit("values/web.yaml: 'track: ['");
    layout.object("Kustomization/apps").until_condition("Ready", "False");
    layout.commit("values/web.yaml: {track: two}");
    reconcile().ok();
    layout.check_runs("web", &json!(["2.0.0", {"track": "two"}])).unwrap();
    layout.object("Kustomization/apps").until_condition("Ready", "True");
}
