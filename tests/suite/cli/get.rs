//! What `get` and `reconcile --wait` say of releases, sets, the controller and the webhook.

use super::*;

fn report(ns: &Namespace, arguments: &[&str]) -> Value {
    yaml(&ns.valfold(&[&["get", "-o=json", live::HOSTS], arguments].concat()).ok())
}

fn state(app: &App) -> Value {
    report(&app.ns, &[])["stacks"][0]["releases"][0]["state"].take()
}

/// This does what helm-controller does at the end of a pass. A condition is its type, status, reason and message.
fn answer(release: &Object, conditions: &[[&str; 4]]) {
    let object = release.get();
    let condition = |[kind, status, reason, message]: &[&str; 4]| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "observedGeneration": object["metadata"]["generation"], "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    };
    release.patch_status(json!({
        "conditions": Vec::from_iter(conditions.iter().map(condition)),
        "lastHandledReconcileAt": annotation(&object, REQUESTED_AT),
    }));
}

const UPGRADED: [&str; 4] = ["Ready", "True", "UpgradeSucceeded", "Helm upgrade succeeded"];

fn scale(app: &App, replicas: u32) {
    app.scale(replicas);
    app.stack.until_signalled(&app.release);
    app.stack.reconcile();
}

fn wait(app: &App) -> Output {
    app.ns.valfold(&["reconcile", "web", "--wait", "--timeout=5s"])
}

#[test]
fn a_release_runs_the_output_only_by_a_state_from_after_the_write() {
    let app = App::published(&[]);
    answer(&app.release, &[UPGRADED]);
    assert_contains(&wait(&app).stderr, &["runs this output"]);
    let table = app.ns.valfold(&["get"]).ok();
    assert_contains(
        &table,
        &["1/1", "✔ HelmRelease/web runs", "only the holds", "no Kustomization"],
    );

    scale(&app, 2);
    assert_eq!(state(&app), "Pending");
    assert_contains(&wait(&app).error(), &["after 5s", "waits for helm-controller"]);

    let error = ["Released", "False", "UpgradeFailed", "no such port\n\nLast Helm logs"];
    answer(&app.release, &[["Ready", "False", "RollbackSucceeded", "rolled back to v1"], error]);
    assert_eq!(state(&app), "RolledBack");
    let table = app.ns.valfold(&["get"]).ok();
    assert_contains(&table, &["0/1", "UpgradeFailed: no such port\n      Last Helm logs"]);
    assert_contains(&wait(&app).error(), &["no such port"]);

    // The failure was of the earlier values.
    scale(&app, 3);
    assert_eq!(state(&app), "Pending");
    answer(&app.release, &[UPGRADED]);
    assert_eq!(state(&app), "Running");

    // A suspended release gives a receipt, and keeps its conditions.
    app.release.patch(json!({"spec": {"suspend": true}}));
    scale(&app, 4);
    let receipt = app.release.annotation(REQUESTED_AT);
    app.release.patch_status(json!({"lastHandledReconcileAt": receipt}));
    assert_eq!(state(&app), "Suspended");
    negative(wait(&app));
    app.release.patch(json!({"spec": {"suspend": false}}));
    assert_eq!(state(&app), "Pending");
}

#[test]
fn with_source_waits_through_a_hold_for_flux() {
    let app = App::published(&[]);
    let apps = app.ns.kustomization("apps", "repo");
    apps.finish(&app.git.revision());
    apps.adopt(&app.stack);
    apps.adopt(&app.release);
    app.stack.reconcile();
    app.git.commit(&[("values.yaml", "replicas: 2")]);
    app.stack.until_condition("Held", "True");
    // Nothing has to answer for a source that is suspended.
    app.git.patch(json!({"spec": {"suspend": true}}));
    app.git.patch_status(json!({"observedGeneration": app.git.get()["metadata"]["generation"]}));

    let late = app.ns.valfold(&["reconcile", "web", "--with-source", "--timeout=5s"]);
    assert_contains(&late.stderr, &["still held after 5s", "Kustomization"]);
    assert!(!late.stderr.contains("--force"), "{late:?}");
    negative(late);

    apps.attempt(&app.git.revision());
    app.release.until("a pause", |it| it["spec"]["dependsOn"][0]["name"] == "valfold-pause");
    let table = app.ns.valfold(&["get", live::HOSTS]).ok();
    assert_contains(&table, &["HelmRelease/web is paused: waiting for Kustomization"]);

    let earlier = app.stack.status()["lastHandledReconcileAt"].take();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            app.stack.until("an answer", |it| it["status"]["lastHandledReconcileAt"] != earlier);
            apps.finish(&app.git.revision());
        });
        app.ns.valfold(&["reconcile", "web", "--with-source"]).ok();
        assert_eq!(app.stack.values(), json!({"replicas": 2}));
    });
}

#[test]
fn sets_are_listed_and_labels_select() {
    let ns = Cluster::shared().namespace();
    let layers = "layers: [{values: {a: 1}}]";
    ns.stack("plain", layers);
    ns.stack("made", layers).patch(json!({"metadata": {
        "labels": {"team": "shop"}, "annotations": {"valfold.dev/set": format!("{}/fleet", ns.name)},
    }}));
    let set = ns.apply(
        "{apiVersion: valfold.dev/v1alpha1, kind: ValueStackSet, metadata: {name: fleet},
          spec: {matrix: [{name: app, list: [a, b]}], resources: [{apiVersion: v1, kind: ConfigMap}]}}",
    );
    let failed = json!([{"row": "app=b", "reason": "TemplateFailed", "message": "no name"}]);
    set.patch_status(json!({"rows": 2, "failedRows": failed}));
    let shown = |arguments: &[&str]| {
        let report = report(&ns, arguments);
        let all = ["stacks", "sets"].iter().flat_map(|kind| report[kind].as_array().unwrap());
        Vec::from_iter(all.map(|it| text(&it["name"]))).join(" ")
    };
    assert_eq!(shown(&[]), "made plain fleet");
    assert_eq!(shown(&["stacks"]), "made plain");
    assert_eq!(shown(&["sets"]), "fleet");
    assert_eq!(shown(&["set", "fleet"]), "made fleet");
    assert_eq!(shown(&["-l", "team in (shop)"]), "made");
    assert_contains(&ns.valfold(&["get"]).ok(), &["ROWS", "✗ app=b: TemplateFailed: no name"]);
    assert_contains(&ns.valfold(&["get", "-l", "a in"]).error(), &["cannot select"]);
    assert_contains(&ns.valfold(&["suspend", "-l", ""]).error(), &["--all"]);
    let suspended = yaml(&ns.valfold(&["suspend", "-l", "team=shop", "-o=json"]).ok());
    assert_eq!(suspended["stacks"].as_array().unwrap().len(), 1);
}

#[test]
fn a_silent_controller_or_webhook_is_named_to_those_who_may_see_it() {
    let ns = Cluster::start(Options::default()).namespace();
    ns.stack("web", "layers: [{values: {a: 1}}]");
    let answers =
        |report: Value| json!([report["controller"]["answers"], report["webhook"]["answers"]]);
    assert_eq!(answers(report(&ns, &[])), json!([null, null]));
    assert_contains(&ns.valfold(&["get"]).stderr, &["no webhook is installed"]);

    let controller = ns.controller_with_webhook(&[
        "--enable-leader-election",
        "--leader-election-lease-duration=10s",
        "--leader-election-renew-deadline=9s",
        "--leader-election-retry-period=1s",
    ]);
    assert_eq!(answers(report(&ns, &[])), json!([true, true]));
    controller.kill();
    ns.webhook().annotate(REACHABLE, "false");
    until("the Lease to expire", || answers(report(&ns, &[])) == json!([false, false]));
    let output = ns.valfold(&["get"]);
    assert_contains(&output.stderr, &["controller does not answer", "does not reach the webhook"]);
    output.ok();

    ns.apply(
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: viewer}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: view},
 rules: [{apiGroups: [valfold.dev], resources: [valuestacks], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: view},
 roleRef: {kind: Role, name: view}, subjects: [{kind: ServiceAccount, name: viewer}]}",
    );
    let token = ns.cluster.token(&ns.name, "viewer");
    let kubeconfig = ns.cluster.kubeconfig_for(ns.cluster.server(), &token);
    let get = || valfold(&["get", "-o=json", "--kubeconfig", &kubeconfig, "-n", &ns.name]);
    until("the role applies", || get().code == 0);
    let seen = yaml(&get().ok());
    assert_eq!(seen["stacks"][0]["releases"], Value::Null);
    assert_eq!(answers(seen), json!([null, null]));
}
