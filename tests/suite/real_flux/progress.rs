//! A change arrives although something else is stuck, and a pause never becomes the outage.

use crate::harness::flux::{Layout, Tenant, is_paused};
use crate::harness::*;

const WITH_A_SECRET: &str = "
    Kustomization/apps: {}
    Secret/database: {password: old}
    apps/HelmRelease/web: {version: 1.0.0}
    apps/ValueStack/web: {layers: [values/web.yaml, Secret/database]}
    values/web.yaml: {replicas: 1}
";
const TWO_RELEASES: &str = "
    Kustomization/apps: {}
    apps/HelmRelease/db: {version: 1.0.0}
    apps/HelmRelease/web: {version: 1.0.0, dependsOn: [name: db]}
    apps/ValueStack/db: {layers: [values/shared.yaml]}
    apps/ValueStack/web: {layers: [values/shared.yaml]}
    values/shared.yaml: {replicas: 1}
";
const UPGRADED: &str = "[[1.0.0, {replicas: 1}], [2.0.0, {replicas: 2}]]";

fn rotate(layout: &Layout) {
    layout.ns.secret("database", &[("values.yaml", "password: new")]);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn another_apps_broken_manifest_blocks_a_commit_but_no_rotation() {
    let layout = Layout::new(WITH_A_SECRET);
    layout.commit("{apps/other.yaml: 'kind: [', values/web.yaml: {replicas: 2}}");
    layout.object("Kustomization/apps").until_failed("BuildFailed");

    rotate(&layout);
    let rotated = json!(["1.0.0", {"password": "new", "replicas": 1}]);
    layout.until("the rotation", || layout.check_runs("web", &rotated));

    layout.commit("apps/other.yaml: null");
    layout.assert_revisions(
        "web",
        &format!("[[1.0.0, {{password: old, replicas: 1}}], {rotated}, [1.0.0, {{password: new, replicas: 2}}]]"),
    );
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn commits_that_never_stop_block_no_rotation() {
    let layout = Layout::new(WITH_A_SECRET);
    let commit =
        || layout.commit(&format!("apps/ConfigMap/other*20: {{edit: {}}}", fastrand::u32(..)));
    commit();

    rotate(&layout);

    let (rotated, start) =
        (json!(["1.0.0", {"password": "new", "replicas": 1}]), std::time::Instant::now());
    while layout.check_runs("web", &rotated).is_err() {
        assert!(start.elapsed() < deadline(), "{}", layout.describe());
        commit();
    }
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_dependency_that_waits_for_values_from_a_second_stack_is_no_deadlock() {
    let layout = Layout::new(
        "
        Kustomization/apps: {}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/inner: {layers: [values/web.yaml]}
        apps/ValueStack/web: {layers: [Secret/inner-values]}
        values/web.yaml: {replicas: 1}",
    );
    let apps = layout.object("Kustomization/apps");
    apps.patch(json!({"spec": {"dependsOn": [{"name": "checks"}]}}));
    apps.until("to be blocked", |it| condition(it, "Ready")["reason"] == "DependencyNotReady");

    // The check has an hour, and passes only on the new values.
    layout.commit(
        "
        Kustomization/checks:
          healthChecks: [{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: web, namespace: $NAMESPACE}]
          healthCheckExprs: [{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, current: 'status.history[0].version == 2'}]
        checks/kustomization.yaml: {resources: []}
        values/web.yaml: {replicas: 2}",
    );

    layout.assert_revisions("web", "[[1.0.0, {replicas: 1}], [1.0.0, {replicas: 2}]]");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn git_removes_a_dependency_after_a_pause() {
    let layout = Layout::new(TWO_RELEASES);
    let web = layout.object("HelmRelease/web");
    layout.commit("{apps/HelmRelease/web: {version: 2.0.0, dependsOn: [name: db]}, values/shared.yaml: {replicas: 2}}");
    layout.assert_revisions("web", UPGRADED);
    // One generation is Git's edit with the pause in it, and one the end of the pause.
    assert!(web.get()["metadata"]["generation"].as_u64() >= Some(3));
    assert_eq!(web.get()["spec"]["dependsOn"], json!([{"name": "db"}]));

    layout.commit("{apps/HelmRelease/web: {version: 2.0.0}, apps/HelmRelease/db: null}");

    layout.assert_revisions("web", UPGRADED);
    let left = web.get()["spec"]["dependsOn"].take();
    assert!(left.as_array().is_none_or(Vec::is_empty), "{left}");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_second_commit_during_a_health_check_waits_its_turn() {
    let layout = Layout::new(
        "
        ConfigMap/gate: {}
        Kustomization/apps:
          healthChecks:
            - {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: web, namespace: $NAMESPACE}
            - {apiVersion: v1, kind: ConfigMap, name: gate, namespace: $NAMESPACE}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/web: {layers: [values/web.yaml]}
        values/web.yaml: {replicas: 1}",
    );
    layout.object("ConfigMap/gate").delete();

    // The other edits let the second commit arrive before the first one's check begins.
    let revision = layout.commit(
        "{apps/HelmRelease/web: {version: 2.0.0}, apps/ValueLayer/other*200: {values: {}}, values/web.yaml: {replicas: 2}}",
    );
    layout
        .object("HelmRelease/web")
        .until("the edit", |it| it["spec"]["chart"]["spec"]["version"] == "2.0.0");
    layout.commit("{apps/HelmRelease/web: {version: 3.0.0}, values/web.yaml: {replicas: 3}}");

    layout
        .until("the first commit", || layout.check_runs("web", &json!(["2.0.0", {"replicas": 2}])));
    layout.assert_revisions_now("web", UPGRADED);
    let apps = layout.object("Kustomization/apps").get();
    assert_contains(text(&condition(&apps, "Healthy")["message"]), &["Running", &revision]);

    layout.ns.config_map("gate", &[]);
    layout.assert_revisions(
        "web",
        "[[1.0.0, {replicas: 1}], [2.0.0, {replicas: 2}], [3.0.0, {replicas: 3}]]",
    );
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_writer_that_checks_a_dependent_release_is_not_waited_for_until_its_timeout() {
    let layout = Layout::new(
        "
        ConfigMap/gate: {}
        Kustomization/data: {}
        Kustomization/apps:
          healthChecks:
            - {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: web, namespace: $NAMESPACE}
            - {apiVersion: v1, kind: ConfigMap, name: gate, namespace: $NAMESPACE}
        data/HelmRelease/db: {version: 1.0.0}
        apps/ValueStack/db: {layers: [values/db.yaml]}
        apps/HelmRelease/web: {version: 1.0.0, dependsOn: [name: db]}
        apps/ValueStack/web: {layers: [values/web.yaml]}
        values/db.yaml: {replicas: 1}
        values/web.yaml: {replicas: 1}",
    );
    layout.object("ConfigMap/gate").delete();
    let revision = layout.commit("apps/ConfigMap/other: {}");
    layout.object("Kustomization/apps").until("its health check", |it| {
        let message = condition(it, "Reconciling")["message"].to_string();
        message.contains("Running health checks") && message.contains(&revision)
    });

    layout.commit("data/HelmRelease/db: {version: 2.0.0}");

    layout.until("the upgrade", || layout.check_runs("db", &json!(["2.0.0", {"replicas": 1}])));
}

/// Six Kustomizations wait for a release each, on a Flux with four workers. `stacks` names the folder of a release's stack.
fn more_checks_than_workers(stacks: impl Fn(&str) -> String) -> (Layout, Vec<String>) {
    let names = Vec::from_iter((1..=6).map(|number| format!("app-{number}")));
    let commit = |number: usize| {
        let mut entries = json!({"values/shared.yaml": {"replicas": number}});
        for name in &names {
            entries[format!("Kustomization/{}", stacks(name))] = json!({});
            entries[format!("Kustomization/{name}")] = json!({"wait": true});
            entries[format!("{name}/HelmRelease/{name}")] =
                json!({"version": format!("{number}.0.0")});
            entries[format!("{}/ValueStack/{name}", stacks(name))] =
                json!({"layers": ["values/shared.yaml"]});
        }
        entries
    };
    // Without the checks at first, since a release cannot be installed before its stack.
    let layout =
        Layout::of(Tenant::beside_defaults(), &commit(1).to_string().replace(r#""wait":true"#, ""));
    layout.commit(&commit(1).to_string());
    layout.until_at_rest();
    layout.commit(&commit(2).to_string());
    (layout, names)
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn more_kustomizations_wait_than_flux_has_workers() {
    let (layout, names) = more_checks_than_workers(str::to_owned);
    for name in names {
        layout.assert_revisions(&name, UPGRADED);
    }
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn checks_that_occupy_every_worker_do_not_wait_for_a_writer_that_needs_one() {
    let (layout, names) = more_checks_than_workers(|_| "stacks".into());
    for name in names {
        layout.assert_revisions(&name, UPGRADED);
    }
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn dependent_releases_take_one_upgrade_each_in_order_under_the_default_requeue() {
    let layout = Layout::of(Tenant::beside_defaults(), TWO_RELEASES);

    layout.commit(
        "
        apps/HelmRelease/db: {version: 2.0.0}
        apps/HelmRelease/web: {version: 2.0.0, dependsOn: [name: db]}
        values/shared.yaml: {replicas: 2}",
    );

    layout.until("the upgrade", || layout.check_runs("web", &json!(["2.0.0", {"replicas": 2}])));
    assert!(is_ready(&layout.object("HelmRelease/db").get()));
    layout.assert_revisions("db", UPGRADED);
    layout.assert_revisions("web", UPGRADED);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_edited_release_waits_for_a_stack_that_cannot_render_until_that_is_suspended() {
    let layout = Layout::new(WITH_A_SECRET);
    let (stack, web) = (layout.object("ValueStack/web"), layout.object("HelmRelease/web"));

    layout.commit("{apps/HelmRelease/web: {version: 2.0.0}, values/web.yaml: 'replicas: ['}");
    stack.until_failed("InvalidValues");
    web.until("the pause", is_paused);
    layout.assert_revisions_now("web", "[[1.0.0, {password: old, replicas: 1}]]");

    stack.patch(json!({"spec": {"suspend": true}}));
    layout.assert_revisions(
        "web",
        "[[1.0.0, {password: old, replicas: 1}], [2.0.0, {password: old, replicas: 1}]]",
    );
}
