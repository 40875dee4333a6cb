//! `examples/variables`: one stack for every cluster.

use super::Job;
use crate::harness::*;

const EXAMPLE: &str = "examples/variables";

fn offline() -> String {
    let at = |folder: &str| repo_path(&format!("{EXAMPLE}/{folder}")).display().to_string();
    valfold(&["render", &at("manifests"), &format!("--source=fleet={}", at("fleet"))]).ok()
}

#[test]
fn the_guide_quotes_the_example_and_its_output() {
    let files = ["manifests/cluster-vars.yaml", "manifests/stack.yaml", "fleet/apps/podinfo.yaml"];
    Job("variables").assert_guide_quotes(&files, &[&offline()]);
}

#[test]
fn the_config_map_picks_the_files_and_fills_in_typed_values() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let fleet = ns.git_from(&format!("{EXAMPLE}/fleet"));
    ns.apply_folder(&format!("{EXAMPLE}/manifests"));
    let (stack, vars) =
        (ns.object("ValueStack", "podinfo"), ns.object("ConfigMap", "cluster-vars"));
    stack.until_ready();
    assert_eq!(stack.output_text(), offline());

    controller
        .assert_quiet(|| fleet.commit(&[("environments/staging/podinfo.yaml", "logLevel: trace")]));

    let data =
        json!({"cluster": "us-2", "environment": "staging", "replicas": "1", "tls": "false"});
    vars.patch(json!({"data": data}));
    let mut expected = json!({
        "ingress": {"host": "podinfo.us-2.example.com"},
        "logLevel": "trace",
        "replicaCount": 1,
        "zones": ["eu-1a", "eu-1b"],
    });
    stack.until_values(expected.clone());

    fleet.commit(&[("clusters/us-2/podinfo.yaml", "replicaCount: 5")]);
    expected["replicaCount"] = json!(5);
    stack.until_values(expected.clone());

    vars.patch(json!({"data": {"replicas": null}}));
    assert_contains(
        &stack.until_failed("TemplateFailed"),
        &["apps/podinfo.yaml:1", "vars.replicas"],
    );
    assert_eq!(stack.values(), expected);
}
