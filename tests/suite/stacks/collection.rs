//! An output is deleted only once no stack writes it and nothing has named it for a while.

use crate::harness::*;

/// It sees only `ns`, so that its haste reaches no other test's outputs.
fn hasty(ns: &Namespace) -> Launch {
    let mut launch = ns.launch(&["--unused-output-ttl=1s", "--watch-all-namespaces=false"]);
    launch.env = vec![("RUNTIME_NAMESPACE".into(), ns.name.clone())];
    launch
}

fn hasty_controller(ns: &Namespace) -> Controller {
    let controller = hasty(ns).spawn();
    controller.until_ready();
    controller
}

/// The output of a stack that is gone.
#[track_caller]
fn abandoned(ns: &Namespace, name: &str, output: &str) -> Object {
    let spec = format!("{{output: {output}, settle: 0s, layers: [{{values: {{a: 1}}}}]}}");
    let stack = ns.stack(name, &spec);
    stack.until_ready();
    let output = stack.output();
    stack.delete();
    output
}

/// Returns once whatever was unused before the call has had its time, and a whole sweep since.
#[track_caller]
fn let_the_collector_run(ns: &Namespace) {
    for _ in 0..2 {
        abandoned(ns, &ns.cluster.unique("decoy"), "{}").until_gone();
    }
}

#[test]
fn an_output_stays_while_a_release_or_a_pod_names_it() {
    let ns = Cluster::shared().namespace();
    let _controller = hasty_controller(&ns);
    let release = ns.helm_release("web", "released-values");
    let pod = ns.apply(
        "
        apiVersion: v1
        kind: Pod
        metadata: {name: web}
        spec:
          containers:
            - name: web
              image: web
              envFrom: [{configMapRef: {name: environment-values}}]
              env: [{name: A, valueFrom: {secretKeyRef: {name: variable-values, key: a}}}]
          volumes:
            - {name: a, secret: {secretName: mounted-values}}
            - {name: b, projected: {sources: [{secret: {name: projected-values}}]}}
        ",
    );
    let mut outputs = vec![abandoned(&ns, "environment", "{kind: ConfigMap}")];
    outputs.extend(
        ["released", "variable", "mounted", "projected"].map(|it| abandoned(&ns, it, "{}")),
    );

    let_the_collector_run(&ns);
    assert!(outputs.iter().all(Object::exists));

    release.delete();
    pod.delete();
    outputs.iter().for_each(Object::until_gone);
}

#[test]
fn what_is_orphaned_written_read_or_foreign_stays() {
    let ns = Cluster::shared().namespace();
    let _controller = hasty_controller(&ns);
    let inline = "layers: [{values: {a: 1}}]";
    let [running, suspended, moved] =
        ["running", "suspended", "moved"].map(|it| ns.stack(it, inline));
    ns.stack("reader", "layers: [{sourceRef: {kind: Secret, name: read-values}}]");
    let mut kept = vec![abandoned(&ns, "orphan", "{deletionPolicy: Orphan}")];
    kept.push(abandoned(&ns, "read", "{}"));
    for stack in [&running, &suspended, &moved] {
        stack.until_ready();
        kept.push(stack.output());
    }
    suspended.patch(json!({"spec": {"suspend": true}}));
    moved.patch(json!({"metadata": {"labels": {SHARD_LABEL: "another-shard"}}}));
    let offered = ns.secret("offered", &[("values.yaml", "a: 1")]);
    offered.annotate("valfold.dev/stack", "not-yet");
    kept.push(offered);

    let_the_collector_run(&ns);

    for object in kept {
        assert!(object.exists(), "{}", object.path);
    }
}

#[test]
fn a_renamed_output_goes_once_the_release_has_moved_on() {
    let ns = Cluster::shared().namespace();
    let _controller = hasty_controller(&ns);
    ns.helm_release("web", "web-values");
    let stack = ns.stack("web", "layers: [{values: {a: 1}}]");
    stack.until_ready();
    let old = stack.output();
    stack.patch(json!({"spec": {"output": {"name": "web-values-v2"}}}));
    stack.until_ready();
    let_the_collector_run(&ns);
    assert!(old.exists());

    ns.helm_release("web", "web-values-v2");

    old.until_gone();
    assert!(stack.output().exists());
}

#[test]
fn uninstalling_deletes_no_output_and_installing_again_rewrites_none() {
    let cluster = Cluster::start(Options::default());
    let ns = cluster.namespace();
    let controller = hasty_controller(&ns);
    let spec = "layers: [{values: {a: 1}}]";
    let stack = ns.stack("web", spec);
    assert!(stack.until_ready()["metadata"]["finalizers"].is_null());
    let output = stack.output();
    let before = output.get();
    assert!(before["metadata"]["ownerReferences"].is_null());

    // Otherwise a slow machine could take longer over the deletion than the short wait allows.
    controller.signal("STOP");
    let crd = ns.object("CustomResourceDefinition", "valuestacks.valfold.dev");
    crd.delete();
    crd.until_gone();
    controller.signal("CONT");
    // Each sweep asks once, and five sweeps make the wait.
    until("ten sweeps", || {
        let sweeps = controller.requests().into_iter().filter(|request| {
            request.uri.contains("valuestacks?limit=") && request.code == Some(404)
        });
        sweeps.count() >= 10
    });
    assert_eq!(output.get(), before);

    controller.signal("STOP");
    cluster.install(&manifests("crds"));
    let stack = ns.stack("web", spec);
    controller.signal("CONT");
    stack.until_ready();
    assert_eq!(output.get(), before);
}

#[test]
fn an_output_renamed_in_the_middle_of_a_pass_is_still_collected() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    let ns = Cluster::shared().namespace();
    let proxy = Proxy::start(ns.api());
    let controller = proxy.spawn(hasty(&ns));
    let stack = ns.stack("web", "layers: [{values: {a: 1}}]");
    stack.until_ready();
    let old = stack.output();
    let is_parked = Arc::new(AtomicBool::new(false));
    let parked = is_parked.clone();
    proxy.treat(move |call| {
        let is_read = call.0.starts_with("GET ") && call.0.contains("/secrets/web-values");
        parked.fetch_or(is_read, Ordering::Relaxed);
        if is_read { Treatment::Park } else { Treatment::Pass }
    });
    old.annotate("example.com/note", "look again");
    until("the pass to read the output", || is_parked.load(Ordering::Relaxed));

    stack.patch(json!({"spec": {"output": {"name": "renamed"}}}));
    controller.pass_marker();
    proxy.treat(|_| Treatment::Pass);

    stack.until_values(json!({"a": 1}));
    old.until_gone();
}

#[test]
fn an_output_stays_while_an_idle_stack_or_workload_reads_it() {
    let ns = Cluster::shared().namespace();
    let _controller = hasty_controller(&ns);
    let secret = |name| format!("{{kind: Secret, name: {name}-values}}");
    for (name, spec) in [
        ("by-labels", "layers: [{sourceSelector: {matchLabels: {for: idle}}}]".to_owned()),
        (
            "by-objects",
            "layers: [{objects: {apiVersion: v1, kind: ConfigMap, name: object-values}}]".into(),
        ),
        (
            "by-schema",
            format!("layers: [{{values: {{}}}}], schema: {{sourceRef: {}}}", secret("schema")),
        ),
    ] {
        ns.stack(name, &format!("{{suspend: true, {spec}}}"));
    }
    let pod = |name| {
        format!(
            "{{metadata: {{labels: {{a: b}}}}, spec: {{restartPolicy: {}, containers: [{{name: a, image: a, envFrom: [{{secretRef: {{name: {name}-values}}}}]}}]}}}}",
            if name == "cron" { "Never" } else { "Always" }
        )
    };
    let workloads = [
        format!(
            "apiVersion: batch/v1, kind: CronJob, spec: {{schedule: '@daily', jobTemplate: {{spec: {{template: {}}}}}}}",
            pod("cron")
        ),
        format!(
            "apiVersion: apps/v1, kind: Deployment, spec: {{replicas: 0, selector: {{matchLabels: {{a: b}}}}, template: {}}}",
            pod("zero")
        ),
    ];
    let workloads = workloads.map(|it| ns.apply(&format!("{{metadata: {{name: idle}}, {it}}}")));
    let mut kept = vec![
        abandoned(&ns, "labelled", "{labels: {for: idle}}"),
        abandoned(&ns, "object", "{kind: ConfigMap}"),
    ];
    kept.extend(["schema", "cron", "zero"].map(|name| abandoned(&ns, name, "{}")));

    let_the_collector_run(&ns);
    kept.iter().for_each(|object| assert!(object.exists(), "{}", object.path));

    workloads.iter().for_each(Object::delete);
    kept[3..].iter().for_each(Object::until_gone);
}

#[test]
fn an_output_stays_while_another_shard_reads_it_from_another_namespace() {
    let cluster = Cluster::start(Options::default());
    let (ns, other) = (cluster.namespace(), cluster.namespace());
    let _controller = ns.controller(&["--unused-output-ttl=1s"]);
    let spec = format!(
        "layers: [{{sourceRef: {{kind: Secret, name: far-values, namespace: {}}}}}]",
        ns.name
    );
    let reader = other.stack("reader", &spec);
    let output = abandoned(&ns, "far", "{}");

    let_the_collector_run(&ns);
    assert!(output.exists());

    reader.delete();
    output.until_gone();
}
