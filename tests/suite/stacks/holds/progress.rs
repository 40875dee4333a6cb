//! Never stuck in silence: a rotation passes every wait, and order holds without a commit.

use super::*;

const FILE_AND_SECRET: &str = "layers: [{sourceRef: {kind: GitRepository, name: repo}}, {sourceRef: {kind: Secret, name: db}}]";

#[test]
fn a_rotation_passes_slow_downloads_and_the_newest_commit_still_arrives() {
    let app = App::published(&[]);
    app.ns.secret("db", &[("values.yaml", "password: a")]);
    app.ns.stack("web", FILE_AND_SECRET).until_values(json!({"replicas": 1, "password": "a"}));
    let downloads = app.git.downloads();

    app.git.break_downloads(Fault::Hang);
    (2..10)
        .for_each(|replicas| app.git.commit(&[("values.yaml", &format!("replicas: {replicas}"))]));
    app.ns.secret("db", &[("values.yaml", "password: b")]);

    app.stack.until_values(json!({"replicas": 1, "password": "b"}));
    until_held(&app.stack, "WaitingForSource", &["download", &app.git.revision()]);
    assert!(app.git.downloads() <= downloads + 3);
    app.git.heal();
    until_released(&app.stack, json!({"replicas": 9, "password": "b"}));
}

#[test]
fn a_stack_waits_for_a_broken_one_of_the_same_release_except_with_a_rotation() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let git = ns.git("repo", &[("values.yaml", "a: 1"), ("other.yaml", "b: 1")]);
    ns.secret("db", &[("values.yaml", "password: a")]);
    let inputs = json!([{"kind": "Secret", "name": "web-values"}, {"kind": "Secret", "name": "other-values"}]);
    let release = ns.apply_json(ns.helm_release_manifest("web", inputs));
    let web = ns.stack("web", FILE_AND_SECRET);
    let other = ns.stack(
        "other",
        "layers: [{sourceRef: {kind: GitRepository, name: repo}, valuesFiles: [other.yaml]}]",
    );
    [&web, &other].iter().for_each(|stack| _ = stack.until_signalled(&release));

    git.commit(&[("other.yaml", "b: [")]);
    other.until_failed("InvalidValues");
    ns.secret("db", &[("values.yaml", "password: b")]);
    web.until_values(json!({"a": 1, "password": "b"}));
    git.commit(&[("values.yaml", "{}")]);
    until_held(&web, "WaitingForStack", &["other"]);

    let writes = controller.writes_during(|| {
        git.commit(&[("other.yaml", "{a: 1, b: 1}")]);
        until_released(&web, json!({"password": "b"}));
        other.until_values(json!({"a": 1, "b": 1}));
    });
    let kinds: Vec<_> = writes.iter().filter_map(|write| write.split(' ').nth(1)).collect();
    assert_eq!(kinds[..4], ["secrets", "secrets", "helmreleases", "valuestacks/status"]);
    [&web, &other].iter().for_each(|stack| _ = stack.until_signalled(&release));
}

#[test]
fn values_that_no_kustomization_carries_follow_the_order_of_kustomizations() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller_with_webhook(&[]);
    let git = ns.git("values", &[("values.yaml", "replicas: 1")]);
    let [canary, rest] = ["canary", "rest"].map(|name| {
        let kustomization = ns.kustomization(name, "manifests");
        let spec = if name == "canary" {
            json!({"wait": true})
        } else {
            json!({"dependsOn": [{"name": "canary"}]})
        };
        kustomization.patch(json!({"spec": spec}));
        kustomization.finish("main@sha1:1");
        let release = ns.helm_release(name, &format!("{name}-values"));
        kustomization.adopt(&release);
        (ns.stack(name, "layers: [{sourceRef: {kind: GitRepository, name: values}}]"), release)
    });
    let answer = |status: &str| {
        let ready = json!({"type": "Ready", "status": status, "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        canary.1.patch_status(json!({"lastHandledReconcileAt": canary.0.until_signalled(&canary.1), "conditions": [ready]}));
    };
    answer("True");
    rest.0.until_signalled(&rest.1);

    git.commit(&[("values.yaml", "replicas: 2")]);
    canary.0.until_values(json!({"replicas": 2}));
    until_held(&rest.0, "WaitingForDependency", &["HelmRelease/canary"]);
    answer("False");
    assert_stays_held(&rest.0, json!({"replicas": 1}));

    answer("True");
    until_released(&rest.0, json!({"replicas": 2}));
}

#[test]
fn inputs_that_never_rest_give_only_results_that_existed() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::start(ns.api());
    let _controller = proxy.controller(&ns, &[]);
    let set = |name: &str, count: u64| {
        _ = ns.config_map(name, &[("values.yaml", &format!("{name}: {count}"))])
    };
    ["a", "b"].iter().for_each(|name| set(name, 0));
    let stack = ns.stack("web", "{settle: 0s, layers: [{sourceRef: {kind: ConfigMap, name: a}}, {sourceRef: {kind: ConfigMap, name: b}}]}");
    stack.until_values(json!({"a": 0, "b": 0}));
    let recording = ns.record_secrets();
    proxy.treat(|call| match call.0.starts_with("GET") && call.0.contains("/configmaps/b") {
        true => Treatment::Delay(std::time::Duration::from_millis(150)),
        false => Treatment::Pass,
    });

    let mut count = 0;
    until("many reads in vain", || {
        (0..4).for_each(|_| {
            count += 1;
            ["a", "b"].iter().for_each(|name| set(name, count));
        });
        proxy.carried_out().iter().filter(|call| call.0.contains("/configmaps/b")).count() > 25
    });

    until_released(&stack, json!({"a": count, "b": count}));
    for values in recording.finish().of("web-values") {
        let ahead = values["a"].as_i64().unwrap() - values["b"].as_i64().unwrap();
        assert!([0, 1].contains(&ahead), "{values}");
    }
}
