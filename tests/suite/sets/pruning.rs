//! When a set deletes an object, and when it must not.

use super::*;

const AT_ONCE: &str = "removalDelay: 0s";

/// A row for each object of a kind, with a ConfigMap of its name.
fn per_object(objects: &str) -> String {
    format!(
        "{AT_ONCE}\nmatrix: [{{name: app, objects: {objects}}}]\n\
         resources: [{{apiVersion: v1, kind: ConfigMap, metadata: {{name: '<< app.name >>'}}}}]"
    )
}

#[track_caller]
fn assert_nothing_deleted(controller: &Controller, set: &Object) {
    set.reconcile();
    let deleted: Vec<_> =
        controller.writes().into_iter().filter(|it| it.verb == "delete").collect();
    assert!(deleted.is_empty(), "{deleted:?}");
}

#[test]
fn an_object_whose_row_is_gone_waits_for_the_delay() {
    let ns = open_namespace();
    let controller = ns.controller(&[]);
    let both = "[{name: a, size: 1}, {name: b, size: 1}, {name: c, size: 1}]";
    set(&ns, "apps", &listing(both, "")).until_ready();
    let apply = |apps: &str, delay: &str| {
        set(&ns, "apps", &listing(apps, &format!("removalDelay: {delay}")))
    };
    let set = apply("[{name: a, size: 1}, {name: b, size: 1}]", "1h");
    assert_contains(text(&set.until_condition("Held", "True")["message"]), &["ConfigMap/c"]);
    assert_nothing_deleted(&controller, &set);
    set.annotate("valfold.dev/force", "now");
    ns.object("ConfigMap", "c").until_gone();

    apply("[{name: a, size: 1}]", "300ms");
    ns.object("ConfigMap", "b").until_gone();
    set.until("no hold", |set| is_ready(set) && condition(set, "Held").is_null());
    set.delete();
    ns.object("ConfigMap", "a").until_gone();
}

#[test]
fn nothing_is_pruned_that_the_set_did_not_create_or_under_orphan() {
    let ns = open_namespace();
    let controller = ns.controller(&[]);
    let theirs = ns.config_map("theirs", &[("size", "0")]);
    let both = "[{name: theirs, size: 1}, {name: ours, size: 1}]";
    let apps = set(&ns, "apps", &listing(both, AT_ONCE));
    assert_contains(&apps.until_failed("OutputConflict"), &["valfold.dev/set"]);
    assert_eq!(theirs.data("size"), "0");
    theirs.annotate("valfold.dev/set", &format!("{}/apps", ns.name));
    until_data(&theirs, "size", "1");
    let ours = ns.object("ConfigMap", "ours").get();
    let marks = &ours["metadata"];
    let copy =
        json!({"name": "copy", "labels": marks["labels"], "annotations": marks["annotations"]});
    let copy = ns.apply_json(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": copy}));

    set(&ns, "apps", &listing("[]", &format!("{AT_ONCE}\ndeletionPolicy: Orphan"))).until_ready();
    assert_nothing_deleted(&controller, &apps);
    set(&ns, "apps", &listing("[]", AT_ONCE));
    ns.object("ConfigMap", "ours").until_gone();
    apps.reconcile();
    assert!(theirs.exists() && copy.exists());
}

#[test]
fn a_revoked_right_prunes_nothing() {
    let ns = open_namespace();
    let controller = ns.controller(&[]);
    ns.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}");
    let spec =
        per_object("{apiVersion: v1, kind: ServiceAccount, selector: {}, jsonPath: $.metadata}");
    let set = set(&ns, "apps", &spec);
    set.until_ready();

    allow(&ns, &format!("{{apiGroups: [''], resources: [configmaps], verbs: {EVERY_VERB}}}"));
    until("the refusal", || condition(&set.reconcile(), "Ready")["reason"] == "AccessDenied");
    assert_nothing_deleted(&controller, &set);
    // Repair goes on, from the last rows.
    ns.object("ConfigMap", "a").delete();
    ns.object("ConfigMap", "a").until_exists();
}

#[test]
fn a_missing_artifact_prunes_nothing() {
    let ns = open_namespace();
    let controller = ns.controller(&["--artifact-grace=0s"]);
    let git = ns.git(
        "repo",
        &[("apps/a/values.yaml", ""), ("apps/b/deep/values.yaml", ""), ("apps/README", "")],
    );
    let spec = per_object("{}").replace(
        "objects: {}",
        "directories: {sourceRef: {kind: GitRepository, name: repo}, paths: [apps/*]}",
    );
    let set = set(&ns, "apps", &spec);
    assert_eq!(set.until_ready()["status"]["rows"], 2);

    git.withdraw();
    set.until_failed("SourceNotReady");
    git.break_downloads(Fault::NotFound);
    git.remove(&["apps/a/values.yaml"]);
    set.until_failed("ArtifactFailed");
    assert_nothing_deleted(&controller, &set);
    git.heal();
    ns.object("ConfigMap", "a").until_gone();

    git.delete();
    set.until_failed("SourceNotFound");
    set.reconcile();
    assert!(ns.object("ConfigMap", "b").exists());
}

#[test]
fn a_deleted_crd_prunes_nothing() {
    let ns = open_namespace();
    let controller = ns.controller(&[]);
    let group = format!("{}.example.com", ns.name);
    let crd = install_kind(&ns.cluster, &group, "Doomed");
    let object = |metadata: &str| {
        ns.apply(&format!("{{apiVersion: {group}/v1, kind: Doomed, metadata: {metadata}}}"))
    };
    let (a, slow) = (object("{name: a}"), object("{name: slow, finalizers: [example.com/slow]}"));
    let objects =
        format!("{{apiVersion: {group}/v1, kind: Doomed, selector: {{}}, jsonPath: $.metadata}}");
    let set = set(&ns, "apps", &per_object(&objects).replace("0s", "1s"));
    assert_eq!(set.until_ready()["status"]["rows"], 2);

    // One object outlasts the other, and the kind is served meanwhile.
    crd.delete();
    a.until_gone();
    assert_contains(&set.until_failed("SourceNotFound"), &["CRD is being deleted"]);
    assert_nothing_deleted(&controller, &set);
    slow.patch(json!({"metadata": {"finalizers": null}}));
    crd.until_gone();
    assert_nothing_deleted(&controller, &set);
    set.until_failed("SourceNotFound");
}

#[test]
fn lost_status_prunes_nothing_and_forgets_nothing() {
    let ns = open_namespace();
    let mut controller = ns.controller(&[]);
    let group = format!("{}.example.com", ns.name);
    install_kind(&ns.cluster, &group, "Feed");
    let feed = ns.apply(&format!(
        "{{apiVersion: {group}/v1, kind: Feed, metadata: {{name: feed}}, status: {{items: [{{name: a}}, {{name: b}}]}}}}"
    ));
    let objects = format!(
        "{{apiVersion: {group}/v1, kind: Feed, name: feed, jsonPath: '$.status.items[*]'}}"
    );
    set(&ns, "apps", &per_object(&objects)).until_ready();

    // As after a restore: the set has another uid, and nothing has a status.
    controller.kill();
    ns.object("ValueStackSet", "apps").delete();
    let set = set(&ns, "apps", &per_object(&objects));
    feed.patch(json!({"status": null}));
    controller.restart();
    assert_contains(&set.until_failed("SourceNotReady"), &["Feed/feed"]);
    assert_nothing_deleted(&controller, &set);

    let writes = account_writes(&controller, &set, || {
        feed.patch(json!({"status": {"items": [{"name": "a"}]}}));
        ns.object("ConfigMap", "b").until_gone();
    });
    assert_eq!(writes, ["delete configmaps b"]);

    feed.patch(json!({"status": null}));
    set.until_failed("SourceNotReady");
    set.reconcile();
    assert!(ns.object("ConfigMap", "a").exists());
}

#[test]
fn a_collect_axis_that_goes_empty_waits_for_the_delay() {
    let ns = open_namespace();
    let mut controller = ns.controller(&[]);
    let host = ns.config_map("host", &[]);
    let label = |value: Value| host.patch(json!({"metadata": {"labels": {"host": value}}}));
    label(json!("yes"));
    let spec = "
        removalDelay: 1h
        matrix: [{name: hosts, objects: {apiVersion: v1, kind: ConfigMap, selector: {matchLabels: {host: 'yes'}}, collect: true}}]
        resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: all}, data: {count: '<< hosts | length | string >>'}}]";
    let (set, all) = (set(&ns, "gateway", spec), ns.object("ConfigMap", "all"));
    until_data(&all, "count", "1");

    label(Value::Null);
    assert_contains(text(&set.until_condition("Held", "True")["message"]), &["ConfigMap/host"]);
    controller.restart();
    assert_eq!(condition(&set.reconcile(), "Held")["reason"], "InputVanished");
    assert_eq!(all.data("count"), "1");
    set.annotate("valfold.dev/force", "now");
    until_data(&all, "count", "0");
}
