//! valfold on the oldest Kubernetes that it supports.
#![cfg(target_os = "linux")]

use super::install::{build, dry_run};
use super::lifecycle::Site;
use super::release::helm_as_shown;
use crate::harness::*;
use crate::project::docs::read;

const EXAMPLE: &str = "examples/main-job";

#[test]
fn everything_installs_and_the_main_job_runs() {
    let site = Site::new(Options { oldest: true, ..Options::default() });
    let ns = &site.ns;
    let oldest = format!("1.{}", text(&ns.api().get("/version").json()["minor"]));
    assert_eq!(yaml(&read("config/chart/Chart.yaml"))["kubeVersion"], format!(">={oldest}.0-0"));
    assert_contains(&read("docs/install.md"), &[&format!("Kubernetes {oldest} or later")]);

    let components = "[config/components/shard, config/components/generated-credentials]";
    for object in build(&format!("{{resources: [config/default], components: {components}}}"), &[])
    {
        dry_run(ns, &object).json();
    }
    helm_as_shown(&ns.cluster, "helm install", &["--set=generatedCredentials.enabled=true"]);
    let controller = site.start_with_webhook();

    let at = |folder: &str| repo_path(EXAMPLE).join(folder).display().to_string();
    let repositories = ["platform", "environments", "clusters"];
    let [_platform, environments, _clusters] =
        repositories.map(|name| ns.git_from(&format!("{EXAMPLE}/{name}")));
    ns.apply_folder(&format!("{EXAMPLE}/manifests"));
    let mut render = isolated(&valfold_binary());
    render
        .args(["render", &at("manifests")])
        .args(repositories.map(|it| format!("--source={it}={}", at(it))));
    let mut expected = yaml(&run(&mut render, "").ok());
    let (stack, release) =
        (ns.object("ValueStack", "podinfo"), ns.object("HelmRelease", "podinfo"));
    stack.until_values(expected.clone());
    let first = stack.until_signalled(&release);
    environments.commit(&[("prod/podinfo.d/scale.yaml", "replicaCount: 5")]);
    expected["replicaCount"] = json!(5);
    stack.until_values(expected);
    assert_ne!(stack.until_signalled(&release), first);

    let certificate = |addresses: Value| {
        json!({
            "apiVersion": "valfold.dev/v1alpha1", "kind": "GeneratedCertificate",
            "metadata": {"name": "web"}, "spec": {"ipAddresses": addresses},
        })
    };
    assert_eq!(ns.try_apply(certificate(json!(["1.2.3.256"]))).code, 422);
    ns.apply_json(certificate(json!(["127.0.0.1", "10.0.100.0", "::1", "2001:0db8::01"])))
        .until_ready();

    site.deploy();
    site.assert_uninstalls(controller, || {
        run(ns.cluster.tool("helm").args(["uninstall", "valfold", "-n", "flux-system"]), "").ok();
    });

    let page = read("docs/install.md");
    let mut scripts = page.split("```sh\n").map(|rest| rest.split("```").next().unwrap());
    let removal = scripts.find(|script| script.starts_with("kubectl delete")).unwrap();
    let output = stack.output();
    run(ns.cluster.tool("sh").arg("-e"), removal).ok();
    for kind in [
        "CustomResourceDefinition",
        "ClusterRole",
        "ClusterRoleBinding",
        "ServiceAccount",
        "Lease",
        "Secret",
    ] {
        let names = site.system.list(kind).into_iter().map(|it| it["metadata"]["name"].to_string());
        assert_eq!(Vec::from_iter(names.filter(|it| it.contains("valfold"))), [""; 0]);
    }
    assert!(output.exists());
}
