//! valfold writes only its own objects, repairs them, and ties nothing to the stack's life.

use crate::harness::*;

const OWNER: &str = "valfold.dev/stack";

#[test]
fn a_foreign_secret_is_left_alone_until_it_is_handed_over() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let foreign = ns.secret("web-values", &[("values.yaml", "mine: true")]);
    foreign.patch(
        json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps", "team": "a"}}}),
    );
    let before = foreign.get();
    let release = ns.helm_release("web", "web-values");
    let stack = ns.stack("web", "layers: [{values: {a: 1}}]");

    assert_contains(&stack.until_failed("OutputConflict"), &["web-values", OWNER]);
    controller.barrier();
    assert_eq!(foreign.get(), before);
    assert_eq!(release.annotation(REQUESTED_AT), None);

    foreign.annotate(OWNER, "web");
    stack.until_values(json!({"a": 1}));
    stack.until_signalled(&release);
    let metadata = foreign.get()["metadata"].take();
    assert_eq!(metadata["uid"], before["metadata"]["uid"]);
    assert_eq!(metadata["labels"]["team"], "a");
    assert!(
        metadata["labels"]["kustomize.toolkit.fluxcd.io/name"].is_null(),
        "its Kustomization would prune it"
    );
}

#[test]
fn a_second_stack_gets_the_output_only_once_the_first_is_gone() {
    let app = App::published(&[]);
    let second =
        app.ns.stack("second", "{output: {name: web-values}, layers: [{values: {replicas: 7}}]}");
    assert_contains(&second.until_failed("OutputConflict"), &["web-values"]);
    assert_eq!(app.stack.values(), json!({"replicas": 1}));

    app.stack.delete();

    second.until_values(json!({"replicas": 7}));
    assert_eq!(second.output().annotation(OWNER).unwrap(), "second");
    second.until_signalled(&app.release);
}

#[test]
fn the_output_of_another_shards_stack_is_not_taken() {
    let app = App::published(&[]);
    let other_shard = Namespace { shard: format!("{}-other", app.ns.shard), ..app.ns.clone() };
    let _controller = other_shard.controller(&[]);
    other_shard
        .stack("second", "{output: {name: web-values}, layers: [{values: {a: 1}}]}")
        .until_failed("OutputConflict");
    assert_eq!(app.stack.values(), json!({"replicas": 1}));
}

/// Damages the output in each way in turn, and expects its bytes back with a new signal.
fn assert_repairs(app: &App) {
    let (output, good) = (app.stack.output(), app.stack.output_text());
    let damages: [&dyn Fn(); 3] = [
        &|| output.patch(json!({"stringData": {"values.yaml": "replicas: 50"}})),
        &|| output.patch(json!({"data": {"values.yaml": null}})),
        &|| output.delete(),
    ];
    for damage in damages {
        let old = app.stack.until_signalled(&app.release);
        damage();
        output.until("the repair", |secret| data(secret, "values.yaml").as_ref() == Some(&good));
        assert_ne!(app.stack.until_signalled(&app.release), old);
    }
}

#[test]
fn an_edited_or_deleted_output_is_repaired_and_signalled() {
    assert_repairs(&App::published(&[]));
}

#[test]
fn during_a_failure_the_repair_restores_the_last_published_bytes() {
    let mut app = App::published(&[]);
    app.fails_with("InvalidValues", || app.git.commit(&[("values.yaml", "replicas: [")]));
    assert_repairs(&app);

    // A new process learns them from the output, which its digest vouches for.
    app.controller.restart();
    app.controller.barrier();
    assert_repairs(&app);
}

#[test]
fn bytes_that_valfold_no_longer_has_are_not_made_up() {
    let mut app = App::published(&[]);
    let plain_failure =
        app.fails_with("InvalidValues", || app.git.commit(&[("values.yaml", "replicas: [")]));
    app.controller.kill();
    app.stack.output().delete();
    app.controller.restart();

    let reported = app
        .stack
        .until("word of the loss", |stack| condition(stack, "Ready")["message"] != plain_failure);
    assert_contains(text(&condition(&reported, "Ready")["message"]), &["web-values"]);
    assert!(!app.stack.output().exists());
    app.scale(2);
}

#[test]
fn the_output_outlives_its_stack() {
    let app = App::published(&[]);
    let output = app.stack.output();
    assert!(output.get()["metadata"]["ownerReferences"].is_null());
    assert!(app.stack.get()["metadata"]["finalizers"].is_null());

    app.controller.assert_quiet(|| app.stack.delete());
    assert_eq!(yaml(&output.data("values.yaml")), json!({"replicas": 1}));

    let writes = app.controller.writes_during(|| {
        app.ns
            .stack("web", "layers: [{sourceRef: {kind: GitRepository, name: repo}}]")
            .until_ready();
    });
    assert_eq!(writes, ["patch valuestacks/status web"], "a restored stack releases nothing");
}

#[test]
fn resuming_does_not_roll_an_emergency_edit_back_on_the_way_to_the_mend() {
    let app = App::published(&[]);
    app.stack.patch(json!({"spec": {"suspend": true}}));
    app.stack.until("the suspension", |stack| stack["status"]["observedGeneration"] == 2);
    app.stack.output().patch(json!({"stringData": {"values.yaml": "replicas: 50"}}));
    app.git.commit(&[("values.yaml", "replicas: 40")]);

    let writes = app.controller.writes_during(|| {
        app.stack.patch(json!({"spec": {"suspend": false}}));
        app.stack.until_values(json!({"replicas": 40}));
    });

    assert_eq!(writes, App::PUBLISH);
}

#[test]
fn an_output_names_its_stacks_kustomization_and_that_signals_nothing() {
    let ns = Cluster::shared().namespace();
    let mut controller = ns.controller(&[]);
    let release = ns.helm_release("web", "web-values");
    let stack = ns.stack("web", "{waitForKustomization: false, layers: [{values: {a: 1}}]}");
    stack.until_signalled(&release);
    let output = stack.output();
    let unlabelled = output.get();
    ns.kustomization("apps", "repo").adopt(&stack);
    controller.restart();
    stack.reconcile();
    assert_eq!(output.get(), unlabelled);

    stack.patch(json!({"spec": {"layers": [{"values": {"a": 2}}]}}));
    stack.until_values(json!({"a": 2}));
    let token = stack.until_signalled(&release);
    let labels = output.get()["metadata"]["labels"].take();
    assert_eq!(labels["kustomize.toolkit.fluxcd.io/name"], "apps");
    assert_eq!(labels["kustomize.toolkit.fluxcd.io/prune"], "disabled");

    ns.kustomization("moved", "repo").adopt(&stack);
    stack.reconcile();
    assert_eq!(output.get()["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"], "moved");
    assert_eq!(stack.until_signalled(&release), token);
}
