//! What `config/` builds, judged by real kustomize and a real API server.

use std::collections::BTreeSet;

use crate::harness::*;
use crate::project::docs::read;

/// Builds a kustomization in a folder that has `config`, `crds` and these files beside it.
pub fn build(kustomization: &str, files: &[(&str, &str)]) -> Vec<Value> {
    let folder = Scratch::with(files);
    folder.write("kustomization.yaml", kustomization.as_bytes());
    let copied = [repo_path("config"), repo_path("crds")];
    run(std::process::Command::new("cp").arg("-R").args(copied).arg(folder.path()), "").ok();
    documents(&run(tool("kustomize").arg("build").arg(folder.path()), "").ok())
}

#[track_caller]
pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}"))
}

/// The Deployment's flags, but for those that need a Service, which only a real cluster has.
pub fn flags(deployment: &Value) -> Vec<&str> {
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    assert_eq!(args[0], "controller");
    args[1..]
        .iter()
        .map(text)
        .filter(|flag| {
            ["--events-addr", "--artifact-hosts", "--webhook"]
                .iter()
                .all(|it| !flag.starts_with(it))
        })
        .collect()
}

/// Applies the overlay that the install page shows.
fn install_namespaced(ns: &Namespace) -> Vec<Value> {
    let page = read("docs/install.md");
    let overlay =
        page.split("```yaml\nnamespace: apps").nth(1).unwrap().split("```").next().unwrap();
    let objects = build(&format!("namespace: {}{}", ns.name, overlay.replace("../../", "")), &[]);
    ns.cluster.install(&objects);
    objects
}

fn launch_namespaced(ns: &Namespace, flags: &[&str]) -> Launch {
    let mut launch = ns.launch(flags);
    launch.token = ns.cluster.token(&ns.name, "valfold");
    launch.env = vec![("RUNTIME_NAMESPACE".into(), ns.name.clone())];
    launch
}

pub fn dry_run(ns: &Namespace, manifest: &Value) -> Reply {
    let path = ns.api().path_of(&ns.name, manifest)
        + "?dryRun=All&fieldManager=harness&force=true&fieldValidation=Strict";
    ns.api().send("PATCH", &path, "application/apply-patch+yaml", manifest)
}

#[test]
fn the_default_install_is_valid_and_its_pod_is_restricted() {
    let ns = Cluster::shared().namespace();
    let objects = build("resources: [config/default]", &[]);
    find(&objects, "CustomResourceDefinition", "valuestacks.valfold.dev");
    assert_eq!(find(&objects, "ServiceAccount", "valfold")["metadata"]["namespace"], "flux-system");
    for object in &objects {
        dry_run(&ns, object).json();
    }

    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    ns.object("Namespace", &ns.name).patch(json!({"metadata": {"labels": labels}}));
    ns.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: valfold}}");
    let spec = &find(&objects, "Deployment", "valfold")["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it"}, "spec": spec});
    let mut lax = pod.clone();
    lax["spec"]["securityContext"] = json!({});
    until("the profile to be enforced", || dry_run(&ns, &lax).body.contains("PodSecurity"));
    eventually("the Pod to be admitted", || {
        let reply = dry_run(&ns, &pod);
        if reply.is_ok() { Ok(()) } else { Err(reply.body) }
    });
}

#[test]
fn every_crd_is_installed_and_those_of_generated_credentials_are_optional() {
    let names = |objects: Vec<Value>| -> BTreeSet<String> {
        let crds = objects.iter().filter(|it| it["kind"] == "CustomResourceDefinition");
        crds.map(|crd| text(&crd["spec"]["names"]["kind"]).into()).collect()
    };
    let mut all = names(manifests("crds"));
    let with =
        "{resources: [config/default], components: [config/components/generated-credentials]}";
    assert_eq!(names(build(with, &[])), all);
    all.retain(|kind| !kind.starts_with("Generated"));
    assert_eq!(names(build("resources: [config/default]", &[])), all);
}

#[test]
fn viewers_read_editors_write_and_neither_sets_status() {
    let ns = Cluster::shared().namespace();
    ns.cluster.install(&manifests("config/user-roles"));
    let [viewer, editor] = ["valfold-view", "valfold-edit"].map(|role| {
        ns.apply(&format!(
            "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {role}}}}}\n---\n\
             {{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: {role}}}, \
             roleRef: {{kind: ClusterRole, name: {role}}}, subjects: [{{kind: ServiceAccount, name: {role}}}]}}"
        ));
        ns.api().with_token(&ns.cluster.token(&ns.name, role))
    });
    let stack = ns.stack("web", "layers: [{values: {a: 1}}]");
    let suspend = json!({"spec": {"suspend": true}});

    until("the viewer to read", || viewer.get(&stack.path).is_ok());
    until("the editor to write", || editor.merge_patch(&stack.path, &suspend).is_ok());
    assert_eq!(viewer.merge_patch(&stack.path, &suspend).code, 403);
    assert_eq!(editor.merge_patch(&format!("{}/status", stack.path), &json!({})).code, 403);
}

#[test]
fn the_namespaced_install_works_with_no_right_outside_its_namespace() {
    let ns = Cluster::shared().namespace();
    let outside = ns.sibling("outside");
    let objects = install_namespaced(&ns);
    for object in &objects {
        assert_eq!(object["metadata"]["namespace"], *ns.name, "{object}");
        assert!(!text(&object["kind"]).starts_with("Cluster"), "{object}");
    }
    let launch = launch_namespaced(&ns, &flags(find(&objects, "Deployment", "valfold")));
    let account = ns.api().with_token(&launch.token);
    for kind in ["Secret", "Lease"] {
        until("the Roles to apply", || account.get(&ns.api().collection(kind, &ns.name)).is_ok());
    }
    assert_eq!(account.get(&ns.api().collection("Secret", &outside.name)).code, 403);
    let controller = launch.spawn();

    let ignored = outside.stack("web", "layers: [{values: {a: 1}}]");
    ns.git("platform", &[("values.yaml", "replicas: 1")]);
    let release = ns.helm_release("web", "web-values");
    let stack = ns.stack("web", "layers: [{sourceRef: {kind: GitRepository, name: platform}}]");
    stack.until_values(json!({"replicas": 1}));
    stack.until_signalled(&release);

    outside.config_map("facts", &[("values.yaml", "a: 1")]).annotate("valfold.dev/share-with", "*");
    let far =
        "layers: [{sourceRef: {kind: ConfigMap, name: facts, namespace: $NAMESPACE-outside}}]";
    ns.stack("far", far).until_failed("AccessDenied");

    assert!(!ignored.output().exists());
    let mut refused = controller.requests();
    refused.retain(|request| request.code == Some(403) && request.user_agent != "harness");
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
fn shards_divide_the_stacks_and_each_has_its_own_lease() {
    let objects =
        build("{resources: [config/default], components: [config/components/shard]}", &[]);
    let [main, shard] =
        ["valfold", "valfold-shard1"].map(|name| find(&objects, "Deployment", name));
    assert_ne!(main["spec"]["selector"], shard["spec"]["selector"]);

    // Keeping to one namespace keeps the other tests' stacks from these two controllers.
    let ns = Cluster::shared().namespace();
    install_namespaced(&ns);
    let [main, shard] = [main, shard].map(|deployment| {
        let flags = [flags(deployment), vec!["--watch-all-namespaces=false"]].concat();
        launch_namespaced(&ns, &flags).spawn()
    });
    let facts = ns.config_map("facts", &[("values.yaml", "a: 1")]);
    let [plain, moved] = ["plain", "moved"].map(|name| {
        let layers = json!([{"sourceRef": {"kind": "ConfigMap", "name": "facts"}}]);
        let mut manifest = ns.stack_manifest(name, json!({"layers": layers}));
        manifest["metadata"]["labels"] = json!({});
        ns.api().apply(&ns.name, &manifest).json();
        ns.object("ValueStack", name)
    });
    let release = ns.helm_release("moved", "moved-values");
    moved.until_values(json!({"a": 1}));
    plain.until_values(json!({"a": 1}));
    let token = moved.until_signalled(&release);
    until("two Leases", || ns.list("Lease").len() == 2);

    moved.patch(json!({"metadata": {"labels": {SHARD_LABEL: "shard1"}}}));
    moved.reconcile();
    plain.reconcile();
    assert_eq!(moved.until_signalled(&release), token, "moving a stack is no release");
    facts.patch(json!({"data": {"values.yaml": "a: 2"}}));
    moved.until_values(json!({"a": 2}));
    plain.until_values(json!({"a": 2}));

    let outputs = |controller: &Controller| {
        let writes = controller.writes().into_iter().filter(|write| write.resource == "secrets");
        let mut names: Vec<String> = writes.map(|write| write.name).collect();
        names.sort();
        names
    };
    assert_eq!(outputs(&main), ["moved-values", "plain-values", "plain-values"]);
    assert_eq!(outputs(&shard), ["moved-values"]);
}

#[test]
fn each_shard_has_a_webhook_of_its_own() {
    let objects =
        build("{resources: [config/default], components: [config/components/shard]}", &[]);
    for suffix in ["", "-shard1"] {
        let name = format!("valfold-webhook{suffix}");
        let pod = &find(&objects, "Deployment", &format!("valfold{suffix}"))["spec"]["template"];
        let args = pod["spec"]["containers"][0]["args"].to_string();
        assert_contains(&args, &["--webhook-addr=:9443"]);
        assert_eq!(args.contains(&format!("--webhook-name={name}")), !suffix.is_empty());
        let own = |kind| find(&objects, kind, &name);
        let selector = json!({"app": pod["metadata"]["labels"]["app"]});
        assert_eq!(own("Service")["spec"]["selector"], selector);
        assert_eq!(own("NetworkPolicy")["spec"]["podSelector"]["matchLabels"], selector);
        for webhook in own("MutatingWebhookConfiguration")["webhooks"].as_array().unwrap() {
            assert_eq!(webhook["clientConfig"]["service"]["name"], name);
        }
        for (role, binding) in [("Role", "RoleBinding"), ("ClusterRole", "ClusterRoleBinding")] {
            assert_eq!(own(role)["rules"][0]["resourceNames"], json!([name]));
            assert_eq!(own(binding)["roleRef"]["name"], name);
            assert_eq!(own(binding)["subjects"][0]["name"], "valfold");
        }
    }
}

#[test]
fn the_notifications_component_adds_our_kind_to_receivers_and_alerts() {
    let flux = run(tool("flux").args(["install", "--export"]), "").ok();
    let objects = build(
        "{resources: [flux.yaml], components: [config/components/notifications]}",
        &[("flux.yaml", &flux)],
    );
    let ns = Cluster::shared().namespace();
    for (plural, field, version) in
        [("receivers", "resources", "v1"), ("alerts", "eventSources", "v1beta3")]
    {
        let name = format!("{plural}.notification.toolkit.fluxcd.io");
        let crd = find(&objects, "CustomResourceDefinition", &name);
        dry_run(&ns, crd).json();
        let versions = crd["spec"]["versions"].as_array().unwrap();
        let schema = &versions.iter().find(|it| it["name"] == version).unwrap()["schema"];
        let fields = &schema["openAPIV3Schema"]["properties"]["spec"]["properties"];
        let kinds = fields[field]["items"]["properties"]["kind"]["enum"].to_string();
        assert_contains(&kinds, &["\"HelmRelease\"", "\"ValueStack\""]);
    }
    dry_run(&ns, find(&objects, "ClusterRoleBinding", "valfold-notifications")).json();
}

#[test]
fn generated_names_are_followed_into_a_stack() {
    let stack = "
apiVersion: valfold.dev/v1alpha1
kind: ValueStack
metadata: {name: web}
spec:
  layers:
    - sourceRef: {kind: ConfigMap, name: facts}
    - sourceRef: {kind: Secret, name: keys}
    - sourceRef: {kind: GitRepository, name: platform}
  variables: [{sourceRef: {kind: ConfigMap, name: facts}}]
  decryption: {provider: sops, secretRef: {name: keys}}
";
    let objects = build(
        "resources: [stack.yaml]\ncomponents: [config/components/name-references]\n\
         configMapGenerator: [{name: facts, literals: [a=1]}]\n\
         secretGenerator: [{name: keys, literals: [b=2]}]",
        &[("stack.yaml", stack)],
    );
    let [facts, keys] = ["ConfigMap", "Secret"]
        .map(|kind| &objects.iter().find(|it| it["kind"] == kind).unwrap()["metadata"]["name"]);
    assert!(text(facts).starts_with("facts-"), "{facts}");
    let spec = &find(&objects, "ValueStack", "web")["spec"];
    let layers = spec["layers"].as_array().unwrap();
    let names: Vec<&Value> = layers.iter().map(|layer| &layer["sourceRef"]["name"]).collect();
    assert_eq!(names, [facts, keys, &json!("platform")]);
    assert_eq!(spec["variables"][0]["sourceRef"]["name"], *facts);
    assert_eq!(spec["decryption"]["secretRef"]["name"], *keys);
}

#[test]
fn the_install_pages_patches_set_a_flag_and_a_label() {
    let page = read("docs/install.md");
    let patches = page.split("```yaml\npatches:\n").skip(1);
    let patches: String = patches.map(|rest| rest.split("```").next().unwrap()).collect();
    let base = "resources: [config/default]\ncomponents: [config/components/monitoring]";
    let objects = build(&format!("{base}\npatches:\n{patches}"), &[]);
    assert!(flags(find(&objects, "Deployment", "valfold")).contains(&"--concurrent=32"));
    for kind in ["PodMonitor", "PrometheusRule"] {
        assert_eq!(
            find(&objects, kind, "valfold")["metadata"]["labels"]["release"],
            "my-prometheus"
        );
    }
}

#[test]
fn the_example_overlay_sets_the_image_and_adds_monitoring() {
    let built = run(tool("kustomize").arg("build").arg(repo_path("examples/install")), "").ok();
    let objects = documents(&built);
    let pod = &find(&objects, "Deployment", "valfold")["spec"]["template"];
    assert_eq!(
        pod["spec"]["containers"][0]["image"],
        "registry.example.com/platform/valfold:0.2.0"
    );
    let monitor = &find(&objects, "PodMonitor", "valfold")["spec"];
    for (key, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(pod["metadata"]["labels"][key], *value);
    }
    let port = &pod["spec"]["containers"][0]["ports"][0]["name"];
    assert_eq!(monitor["podMetricsEndpoints"][0]["port"], *port);
    find(&objects, "ConfigMap", "valfold-dashboard");
    // These are the selectors of kube-prometheus-stack, and of Flux's monitoring example.
    for kind in ["PodMonitor", "PrometheusRule"] {
        let labels = &find(&objects, kind, "valfold")["metadata"]["labels"];
        assert_eq!(labels["release"], "kube-prometheus-stack");
        assert_eq!(labels["app.kubernetes.io/component"], "monitoring");
    }
}
