//! The examples with sets, on a cluster and offline, and the guide's quotations of them.

use super::*;
use crate::jobs::Job;

fn example(path: &str) -> String {
    repo_path(&format!("examples/{path}")).display().to_string()
}

fn render(manifests: &str, stack: &str, sources: &[(&str, &str)]) -> String {
    let mut args = vec!["render".to_owned(), example(manifests), format!("--stack={stack}")];
    args.extend(
        sources.iter().map(|(name, folder)| format!("--source={name}={}", example(folder))),
    );
    valfold(&args.iter().map(String::as_str).collect::<Vec<_>>()).ok()
}

fn shop(manifests: &str) -> String {
    render(manifests, "shop", &[("fleet", "many-apps/fleet")])
}

fn preview() -> String {
    // The whole folder, in which the template is not taken for a manifest.
    render("previews", "shop-9", &[("platform", "previews/platform"), ("shop-9", "previews/shop")])
}

#[test]
fn the_guide_quotes_the_examples_and_their_output() {
    let gateway = render("operator/manifests", "gateway", &[]);
    for (job, files, output) in [
        (
            "many-apps",
            ["manifests/set", "manifests/shop", "by-directory/set"],
            shop("many-apps/manifests"),
        ),
        ("operator", ["manifests/set", "manifests/web-apps", "manifests/gateway"], gateway),
        ("previews", ["manifests/set", "manifests/receiver", "platform/previews/shop"], preview()),
    ] {
        let files = files.map(|file| format!("{file}.yaml"));
        Job(job).assert_guide_quotes(&files.each_ref().map(String::as_str), &[&output]);
    }
}

#[test]
fn every_labelled_release_or_every_directory_gets_the_same_layering() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let fleet = ns.git_from("examples/many-apps/fleet");
    ns.apply_folder("examples/many-apps/manifests");
    let (set, stack) = (ns.object("ValueStackSet", "layering"), ns.object("ValueStack", "shop"));
    assert_eq!(set.until_ready()["status"]["rows"], 2);
    stack.until_signalled(&ns.object("HelmRelease", "shop"));
    assert_eq!(stack.output_text(), shop("many-apps/manifests"));
    assert_eq!(stack.output_text(), shop("many-apps/by-directory"));

    ns.apply_folder("examples/many-apps/by-directory");
    fleet.commit(&[("apps/blog/values.yaml", "image: blog")]);
    let blog = ns.object("ValueStack", "blog");
    blog.until_exists();
    blog.until_values(json!({"image": "blog", "logLevel": "info", "replicaCount": 1}));
    assert_eq!(stack.get()["metadata"]["generation"], 1);
}

#[test]
fn objects_of_a_kind_installed_later_become_releases_and_one_list() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let (apps, rest): (Vec<_>, Vec<_>) =
        manifests("examples/operator/manifests").into_iter().partition(|it| it["kind"] == "WebApp");
    for mut manifest in rest {
        manifest["metadata"]["namespace"] = json!(ns.name);
        ns.apply_json(manifest);
    }
    let set = ns.object("ValueStackSet", "web-apps");
    assert_contains(&set.until_failed("SourceNotFound"), &["WebApp", "CRD"]);

    ns.cluster.install(&manifests("examples/operator/crd"));
    ns.apply_folder("examples/operator/manifests");
    let (shop, gateway) = (ns.object("ValueStack", "shop"), ns.object("ValueStack", "gateway"));
    shop.until_ready();
    shop.until_signalled(&ns.object("HelmRelease", "shop"));
    assert_eq!(shop.output_text(), render("operator/manifests", "shop", &[]));
    gateway.until_exists();
    gateway.until_values(
        json!({"hosts": apps.iter().map(|app| &app["spec"]["host"]).collect::<Vec<_>>()}),
    );

    for set in [&set, &ns.object("ValueStackSet", "gateway")] {
        set.patch(json!({"spec": {"removalDelay": "0s"}}));
    }
    ns.object("WebApp", "shop").patch(json!({"spec": {"replicas": 5}}));
    shop.until_values(json!({"replicaCount": 5, "url": "https://shop.example.com"}));
    ns.object("WebApp", "blog").delete();
    gateway.until_values(json!({"hosts": ["shop.example.com"]}));
    ns.object("HelmRelease", "blog").until_gone();
}

#[test]
fn a_push_updates_a_preview_and_closing_the_pull_request_prunes_it() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    install_kind(&ns.cluster, "fluxcd.controlplane.io", "ResourceSetInputProvider");
    ns.git_from("examples/previews/platform");
    ns.apply_folder("examples/previews/manifests");
    let set = ns.object("ValueStackSet", "previews");
    assert_eq!(set.until_ready()["status"]["rows"], 2);

    // The stand-in brings a URL of its own, which the set puts right.
    let branch = ns.source("GitRepository", "shop-9");
    let repaired = branch.until("its URL", |git| text(&git["spec"]["url"]).ends_with("/shop"));
    assert_eq!(repaired["spec"]["ref"]["branch"], "dark-mode");
    branch.stage_folder("examples/previews/shop");
    branch.commit(&[]);
    let stack = ns.object("ValueStack", "shop-9");
    let mut values = yaml(&preview());
    assert_eq!(values["banner"], "Dark mode for {{ everyone }}");
    stack.until_values(values.clone());

    branch.commit(&[("deploy/values.yaml", "image: shop:2")]);
    values["image"] = json!("shop:2");
    stack.until_values(values);
    stack.until_signalled(&ns.object("HelmRelease", "shop-9"));

    set.patch(json!({"spec": {"removalDelay": "0s"}}));
    let open = json!([{"id": "7", "branch": "new-cart", "title": "A new cart"}]);
    ns.object("ResourceSetInputProvider", "shop")
        .patch(json!({"status": {"exportedInputs": open}}));
    for kind in ["GitRepository", "ValueStack", "HelmRelease"] {
        ns.object(kind, "shop-9").until_gone();
        assert!(ns.object(kind, "shop-7").exists());
    }
}

#[test]
fn an_edit_of_a_custom_resource_can_be_reviewed_down_to_the_values() {
    let before = example("operator/manifests");
    let read = |file: &str| std::fs::read_to_string(format!("{before}/{file}")).unwrap();
    let edited = read("web-apps.yaml").replace("replicas: 3", "replicas: 42");
    let after = Scratch::with(&[
        ("web-apps.yaml", &edited),
        ("set.yaml", &read("set.yaml")),
        ("gateway.yaml", &read("gateway.yaml")),
    ]);
    let diff = valfold(&["diff", &after.join(""), "--base-manifests", &before]);
    assert_eq!(diff.code, 1, "{diff:?}");
    assert_contains(&diff.stdout, &["shop", "HelmRelease", "replicaCount", "42"]);
    assert!(!diff.stdout.contains("blog") && !diff.stdout.contains("gateway"), "{diff:?}");

    let explained = valfold(&["explain", &after.join(""), "--stack=shop", "--key=replicaCount"]);
    assert_contains(&explained.ok(), &["42", "ValueStackSet/web-apps spec.resources[0]"]);
}
