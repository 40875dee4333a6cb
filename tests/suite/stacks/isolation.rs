//! One bad object hurts only itself.

use crate::harness::*;

#[test]
fn hanging_downloads_do_not_occupy_the_workers() {
    let app = App::published(&["--concurrent=2", "--download-timeout=1h"]);
    let stuck = ["a", "b", "c", "d", "e"].map(|name| {
        let source = app.ns.source("GitRepository", name);
        source.break_downloads(Fault::Hang);
        source.commit(&[("values.yaml", "a: 1")]);
        (
            source,
            app.ns.stack(
                name,
                &format!("layers: [{{sourceRef: {{kind: GitRepository, name: {name}}}}}]"),
            ),
        )
    });
    until("two downloads to hang", || {
        stuck.iter().map(|(source, _)| source.downloads()).sum::<usize>() >= 2
    });

    app.scale(2);

    stuck.iter().for_each(|(source, _)| source.heal());
    stuck.iter().for_each(|(_, stack)| stack.until_values(json!({"a": 1})));
}

#[test]
fn a_busy_namespace_does_not_make_another_wait_for_its_turn() {
    const BUSY: usize = 60;
    let busy = Cluster::shared().namespace();
    let calm = busy.sibling("calm");
    let git = busy.git("repo", &[("values.yaml", "a: 1")]);
    git.annotate("valfold.dev/share-with", "*");
    let spec = format!(
        "layers: [{{sourceRef: {{kind: GitRepository, name: repo, namespace: {}}}}}]",
        busy.name
    );
    let mut stacks: Vec<Object> =
        (0..BUSY).map(|number| busy.stack(&format!("app-{number}"), &spec)).collect();
    stacks.push(calm.stack("web", &spec));
    let controller = busy.controller(&["--concurrent=2"]);
    stacks.iter().for_each(|stack| drop(stack.until_ready()));

    git.commit(&[("values.yaml", "a: 2")]);

    let patches = eventually("every output", || {
        let patches: Vec<_> = controller
            .writes()
            .into_iter()
            .filter(|write| write.verb == "patch" && write.resource == "secrets")
            .collect();
        if patches.len() > BUSY {
            Ok(patches)
        } else {
            Err(format!("{} are written", patches.len()))
        }
    });
    let place = patches.iter().position(|write| write.namespace == calm.name).unwrap();
    assert!(place < BUSY / 4, "{place} of the busy namespace's stacks went first");
}

#[test]
fn an_undecodable_stack_gets_a_status_and_the_rest_go_on() {
    // Stands for a stack stored under an older or newer CRD.
    let cluster =
        Cluster::start(Options { without_flux: true, without_valfold: true, ..Options::default() });
    let mut objects = [manifests("crds"), manifests("config/rbac")].concat();
    let crd = objects
        .iter_mut()
        .find(|object| object["metadata"]["name"] == "valuestacks.valfold.dev")
        .unwrap();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    cluster.install(&objects);
    let ns = cluster.namespace();
    let before_the_start = ns.stack("a", "layers: 7");
    let _controller = ns.controller(&[]);
    let after_the_start = ns.stack("b", "layers: [{sourceRef: {kind: Teapot, name: x}}]");

    ns.stack("good", "layers: [{values: {a: 1}}]").until_values(json!({"a": 1}));
    before_the_start.until_condition("Ready", "False");
    after_the_start.until_condition("Ready", "False");
    ns.stack("a", "layers: [{values: {a: 2}}]").until_values(json!({"a": 2}));
}

#[test]
fn an_output_that_the_api_server_refuses_fails_only_its_stack() {
    let app = App::published(&[]);
    app.stack.output().patch(json!({"immutable": true}));
    app.git.commit(&[("values.yaml", "replicas: 2")]);
    assert_contains(text(&app.stack.until_condition("Ready", "False")["message"]), &["immutable"]);
    app.ns.stack("other", "layers: [{values: {a: 1}}]").until_values(json!({"a": 1}));

    app.stack.output().delete();
    app.stack.until_values(json!({"replicas": 2}));
}
