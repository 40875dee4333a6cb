//! `examples/main-job`: three repositories and a ConfigMap reach a HelmRelease, as Helm and Flux read them.

use crate::harness::*;

const EXAMPLE: &str = "examples/main-job";
const REPOSITORIES: [&str; 3] = ["platform", "environments", "clusters"];

fn read(path: &str) -> String {
    std::fs::read_to_string(repo_path(&format!("{EXAMPLE}/{path}"))).unwrap()
}

fn deploy() -> (Namespace, Controller, [Source; 3], Object) {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let sources = REPOSITORIES.map(|name| ns.git_from(&format!("{EXAMPLE}/{name}")));
    ns.apply_folder(&format!("{EXAMPLE}/manifests"));
    let stack = ns.object("ValueStack", "podinfo");
    stack.until_ready();
    (ns, controller, sources, stack)
}

fn as_flux_reads(ns: &Namespace, release: &str) -> Value {
    let arguments = ["debug", "helmrelease", release, "--show-values", "--namespace", &ns.name];
    yaml(&run(ns.cluster.tool("flux").args(arguments), "").ok())
}

#[test]
fn helm_flux_and_the_command_line_agree_with_the_secret() {
    let (ns, _controller, _sources, stack) = deploy();
    let facts = ns.object("ConfigMap", "cluster-facts").data("values.yaml");
    let files = [
        "platform/podinfo/values.yaml",
        "environments/prod/podinfo.yaml",
        "environments/prod/podinfo.d/resources.yaml",
        "clusters/eu-1/podinfo.yaml",
    ]
    .map(read);
    let layers: Vec<&str> = files.iter().chain([&facts]).map(String::as_str).collect();

    let expected = helm_values("", &layers);
    assert_eq!(expected["resources"]["requests"], json!({"cpu": "100m", "memory": "32Mi"}));
    assert_eq!(stack.values(), expected);
    assert_eq!(as_flux_reads(&ns, "podinfo"), expected);

    let at = |folder: &str| repo_path(&format!("{EXAMPLE}/{folder}")).display().to_string();
    let mut arguments = vec!["render".to_owned(), at("manifests")];
    arguments.extend(REPOSITORIES.map(|name| format!("--source={name}={}", at(name))));
    assert_eq!(
        valfold(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).ok(),
        stack.output_text()
    );
}

#[test]
fn the_status_and_the_secret_say_what_was_published() {
    let (ns, controller, sources, stack) = deploy();
    let token = stack.until_signalled(&ns.object("HelmRelease", "podinfo"));
    assert_eq!(ns.object("HelmRelease", "podinfo").annotation(REQUESTED_AT), Some(token));

    let hash = digest(stack.output_text().as_bytes());
    let secret = stack.output().get();
    assert_eq!(annotation(&secret, "valfold.dev/digest"), Some(hash.as_str()));
    assert_eq!(annotation(&secret, "valfold.dev/stack"), Some("podinfo"));

    let ready =
        stack.until("its consumer", |stack| stack["status"]["consumers"] == json!(["podinfo"]));
    let status = &ready["status"];
    assert_eq!(condition(&ready, "Ready")["reason"], "Succeeded");
    assert_eq!([condition(&ready, "Reconciling"), condition(&ready, "Stalled")], [&Value::Null; 2]);
    assert_eq!(status["digest"], hash);
    let output = ["kind", "name", "key"].map(|field| text(&status["output"][field]));
    assert_eq!(output, ["Secret", "podinfo-values", "values.yaml"]);
    let inputs = status["inputs"].as_array().unwrap();
    let environments =
        inputs.iter().find(|input| text(&input["source"]).ends_with("environments")).unwrap();
    assert_eq!(environments["revision"], sources[1].revision());
    assert_eq!(
        environments["files"],
        json!(["prod/podinfo.yaml", "prod/podinfo.d/resources.yaml"])
    );
    until("an event", || {
        ns.list("Event").iter().any(|event| event["involvedObject"]["name"] == "podinfo")
    });

    assert_eq!(sources.each_ref().map(Source::downloads), [1; 3]);
    for request in controller.requests() {
        assert_eq!(request.user_agent, concat!("valfold/", env!("CARGO_PKG_VERSION")));
        assert_ne!(request.code, Some(403), "the shipped role does not allow {request}");
    }
}

#[test]
fn a_change_in_any_layer_arrives() {
    let (ns, _controller, [platform, environments, clusters], stack) = deploy();
    let mut expected = stack.values();
    let mut arrives = |key: &str, value: Value| {
        expected[key] = value;
        stack.until_values(expected.clone());
        stack.until_signalled(&ns.object("HelmRelease", "podinfo"));
    };

    platform.commit(&[(
        "podinfo/values.yaml",
        &(read("platform/podinfo/values.yaml") + "backend: echo"),
    )]);
    arrives("backend", json!("echo"));
    environments.commit(&[("prod/podinfo.d/scale.yaml", "replicaCount: 5")]);
    arrives("replicaCount", json!(5));
    clusters.commit(&[("eu-1/podinfo.yaml", "ui: {message: Moin}")]);
    arrives("ui", json!({"message": "Moin"}));
    ns.config_map("cluster-facts", &[("values.yaml", "podAnnotations: {region: eu-north}")]);
    arrives("podAnnotations", json!({"region": "eu-north"}));
}

#[test]
fn awkward_values_reach_a_chart_as_they_would_through_helm_itself() {
    let defaults = "{removed: 1, nested: {removed: 1, kept: 1}, list: [1, 2]}";
    let layers = [
        "base: &base {a: 1, b: 2}\ncopy: {<<: *base, b: 3}\nlist: [a, b]\nreplaced: {a: 1}\nremoved: 2\n",
        "removed: null\nnested: {removed: ~}\nlist: [c]\nreplaced: text\non: yes\nmode: 0755\nversion: 1.10\n",
        "words: ['yes', '0755', '1e3', 'null', '', 12:30, 2024-01-01, '{{ .Release.Name }}', '${HOME}', \"é\\t\\n\"]\n\
         ---\nscript: |\n  one\n\n  two\nempty: {map: {}, list: []}\n",
    ];
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    ns.git("repo", &[("1.yaml", layers[0]), ("2.yaml", layers[1]), ("3.yaml", layers[2])]);
    ns.helm_release("web", "web-values");
    let stack = ns.stack(
        "web",
        "layers: [{sourceRef: {kind: GitRepository, name: repo}, valuesFiles: ['*.yaml']}]",
    );
    stack.until_ready();

    let seen_by_the_chart = helm_values(defaults, &[&stack.output_text()]);
    assert_eq!(seen_by_the_chart, helm_values(defaults, &layers));
    assert_eq!(seen_by_the_chart["nested"], json!({"kept": 1}));
    assert_eq!(as_flux_reads(&ns, "web"), stack.values());
}
