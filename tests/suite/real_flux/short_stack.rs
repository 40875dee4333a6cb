//! A Kustomization's source and variables reach a release as they would reach its inline values.

use crate::harness::flux::Layout;
use crate::harness::*;

const APP: &str = "
    apps/HelmRelease/web: {version: '${CHART}'}
    apps/ValueStack/web: {layers: [{valuesFiles: [web.yaml], substitute: true}]}
    web.yaml: 'size: ${SIZE}'";

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_parents_variables_and_a_file_change_in_one_upgrade_and_a_rename_in_none() {
    for wait in [false, true] {
        let child = |variables: &str| {
            format!(
                "\n    root/Kustomization/apps: {{wait: {wait}, postBuild: {{substitute: {{{variables}}}}}}}"
            )
        };
        let first = child("CHART: 1.0.0, SIZE: '1'");
        let layout = Layout::new(&format!("\n    Kustomization/root: {{}}{first}{APP}"));
        layout.commit(&child("CHART: 2.0.0, SIZE: '2'"));
        let two = "[1.0.0, {size: 1}], [2.0.0, {size: 2}]";
        layout.assert_revisions("web", &format!("[{two}]"));

        layout.commit(
            &(child("CHART: 2.0.0, COUNT: '2', OTHER: x") + "\n    web.yaml: 'size: ${COUNT}'"),
        );
        layout.assert_revisions("web", &format!("[{two}]"));

        layout.commit(&(child("CHART: 2.0.0, COUNT: '3'") + "\n    web.yaml: 'scale: ${COUNT}'"));
        layout.assert_revisions("web", &format!("[{two}, [2.0.0, {{scale: 3}}]]"));
    }
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_edited_config_map_counts_from_the_kustomizations_next_run() {
    let layout = Layout::new("Variables/vars: {CHART: 1.0.0, SIZE: '1'}");
    let from = "Kustomization/apps: {postBuild: {substituteFrom: [{kind: ConfigMap, name: vars}]}}";
    layout.commit(&format!("\n    {from}{APP}"));
    layout.assert_revisions("web", "[[1.0.0, {size: 1}]]");

    layout.ns.config_map("vars", &[("CHART", "2.0.0"), ("SIZE", "2")]);
    layout.assert_revisions("web", "[[1.0.0, {size: 1}]]");
    layout.object("Kustomization/apps").reconcile();
    layout.assert_revisions("web", "[[1.0.0, {size: 1}], [2.0.0, {size: 2}]]");

    // This run edits nothing, so only its end can wake the stack.
    layout.ns.config_map("vars", &[("CHART", "2.0.0"), ("SIZE", "3")]);
    layout.look_again("web");
    layout.object("Kustomization/apps").reconcile();
    layout.assert_revisions("web", "[[1.0.0, {size: 1}], [2.0.0, {size: 2}], [2.0.0, {size: 3}]]");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_variable_that_a_run_edits_after_its_build_counts_from_the_next_run() {
    let first = "Variables/vars: {CHART: 1.0.0, SIZE: '1'}";
    let layout = Layout::new(first);
    let from = "Kustomization/apps: {postBuild: {substituteFrom: [{kind: ConfigMap, name: vars}]}}";
    layout.commit(&format!("\n    {from}\n    apps/{first}{APP}"));
    layout.assert_revisions("web", "[[1.0.0, {size: 1}]]");

    let revision = layout.commit(
        "{apps/Variables/vars: {CHART: 2.0.0, SIZE: '2'}, apps/ValueLayer/other*50: {values: {}}}",
    );
    super::until_applied(&layout.object("Kustomization/apps"), &revision);
    layout.assert_revisions("web", "[[1.0.0, {size: 1}]]");
    layout.object("Kustomization/apps").reconcile();
    layout.assert_revisions("web", "[[1.0.0, {size: 1}], [2.0.0, {size: 2}]]");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_edited_variable_waits_for_the_next_run_across_a_restart() {
    for kind in ["ConfigMap", "Secret"] {
        let mut layout = Layout::new("{}");
        let set = |layout: &Layout, chart, size| {
            let data = [("CHART", chart), ("SIZE", size)];
            if kind == "Secret" {
                layout.ns.secret("vars", &data)
            } else {
                layout.ns.config_map("vars", &data)
            }
        };
        set(&layout, "1.0.0", "1");
        let from = format!("{{postBuild: {{substituteFrom: [{{kind: {kind}, name: vars}}]}}}}");
        layout.commit(&format!("\n    Kustomization/apps: {from}{APP}"));
        layout.assert_revisions("web", "[[1.0.0, {size: 1}]]");

        set(&layout, "2.0.0", "2");
        layout.controller.restart();
        layout.object("ValueStack/web").until("the hold", |it| {
            text(&condition(it, "Held")["message"]).contains("to run with the variables")
        });
        layout.assert_revisions_now("web", "[[1.0.0, {size: 1}]]");
        layout.object("Kustomization/apps").reconcile();
        layout.assert_revisions("web", "[[1.0.0, {size: 1}], [2.0.0, {size: 2}]]");
    }
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_stack_follows_its_kustomization_to_another_source() {
    let child = |source: &str| {
        let variables = "postBuild: {substitute: {CHART: 1.0.0, SIZE: '1'}}";
        format!(
            "\n    root/Kustomization/apps: {{{variables}, sourceRef: {{kind: GitRepository, name: {source}}}}}"
        )
    };
    let layout = Layout::new(&format!("\n    Kustomization/root: {{}}{}{APP}", child("fleet")));
    layout.commit(&(child("other") + "\n    root/GitRepository/other: {}"));
    layout.object("ValueStack/web").until("the other source", |it| {
        it["status"]["inputs"].to_string().contains("GitRepository/other")
    });
    layout.assert_revisions("web", "[[1.0.0, {size: 1}]]");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn only_a_stack_that_it_applies_gets_a_kustomizations_variables_in_another_namespace() {
    let layout = Layout::new(
        "
        Kustomization/apps: {postBuild: {substitute: {SIZE: '1'}}}
        apps/ConfigMap/any: {}",
    );
    let other = Layout::new("{}");
    let labels = json!({"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": layout.ns.name});
    let stack = other.ns.apply_json(json!({
        "apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStack", "metadata": {"name": "web", "labels": labels},
        "spec": {"layers": [{"values": "size: ${SIZE}", "substitute": true}]},
    }));
    stack.until("a refusal", |it| {
        text(&condition(it, "Ready")["message"]).contains("does not apply this stack")
    });

    let spec = json!({
        "wait": true, "targetNamespace": other.ns.name, "postBuild": {"substitute": {"SIZE": "1"}},
        "commonMetadata": {"labels": {SHARD_LABEL: other.ns.shard}},
    });
    layout.commit(&format!(
        "
        Kustomization/abroad: {spec}
        abroad/ValueStack/applied: {{layers: [{{values: 'size: $${{SIZE}}', substitute: true}}]}}"
    ));
    layout.until_at_rest();
    assert_eq!(other.ns.object("Secret", "applied-values").data("values.yaml"), "size: 1\n");
}
