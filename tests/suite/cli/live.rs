//! `render`, `explain` and `diff` with no manifests.

use super::*;

/// The harness serves artifacts on this host.
pub const HOSTS: &str = "--artifact-hosts=127.0.0.1";

#[test]
fn the_cluster_renders_to_the_bytes_that_the_controller_published() {
    let ns = Cluster::shared().namespace();
    let shared = ns.sibling("shared");
    let _git = shared.git("repo", &[("values.yaml", "replicas: 1"), ("other.yaml", "b: 2")]);
    ns.secret("s", &[("values.yaml", "password: hunter2")]);
    ns.config_map("facts", &[("region", "eu")]);
    ns.apply(
        "{apiVersion: valfold.dev/v1alpha1, kind: ValueLayer, metadata: {name: l, labels: {for: web}},
          spec: {values: {replicas: 2}}}",
    );
    ns.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: all},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin},
          subjects: [{kind: ServiceAccount, name: default, namespace: $NAMESPACE}]}",
    );
    ns.stack("first", "layers: [{values: {upstream: true}}]");
    let web = ns.stack(
        "web",
        "layers:
          - sourceRef: {kind: GitRepository, name: repo, namespace: $NAMESPACE-shared}
          - sourceRef: {kind: Secret, name: s}
          - sourceRef: {kind: Secret, name: first-values}
          - sourceSelector: {matchLabels: {for: web}}
          - {objects: {apiVersion: v1, kind: ConfigMap, name: facts, jsonPath: $.data}, targetPath: facts}",
    );
    let render = ["render", HOSTS, "--stack=web", "--secrets=show"];
    assert_contains(&ns.valfold(&render).error(), &["AccessDenied", "share-with"]);

    let _controller = ns.controller(&[&format!("--shared-source-namespaces={}", shared.name)]);
    web.until_ready();
    assert_eq!(ns.valfold(&render).ok(), ns.object("Secret", "web-values").data("values.yaml"));
    let explained = ns.valfold(&["explain", HOSTS, "--stack=web"]).ok();
    assert_contains(&explained, &["password: ***", "ValueLayer/l", "overrides 1 from"]);
    assert_eq!(ns.valfold(&["diff", HOSTS]).ok(), "No change in 2 stacks\n");
}

#[test]
fn a_working_copy_is_compared_with_the_cluster_and_the_cluster_with_its_outputs() {
    let app = App::published(&[]);
    let copy = Scratch::with(&[("values.yaml", "replicas: 5")]);
    let source = format!("--source=repo={}", copy.join(""));
    assert_eq!(app.ns.valfold(&["render", &source]).ok(), "replicas: 5\n");
    let shown = negative(app.ns.valfold(&["diff", HOSTS, &source]));
    assert_contains(&shown, &["web → HelmRelease web", "- replicas: 1\n+ replicas: 5"]);

    app.ns.valfold(&["suspend", "web"]).ok();
    app.stack.until("the suspension", |stack| stack["status"]["observedGeneration"] == 2);
    app.git.commit(&[("values.yaml", "replicas: 2")]);
    assert_contains(&negative(app.ns.valfold(&["diff", HOSTS])), &["- replicas: 1\n+ replicas: 2"]);
}

#[test]
fn an_artifact_comes_only_from_a_host_that_the_user_trusts() {
    let ns = Cluster::shared().namespace();
    let git = ns.git("repo", &[("values.yaml", "replicas: 1")]);
    ns.stack("web", &format!("layers: [{{{REPO}}}]"));
    ns.stack("db", &format!("layers: [{{{REPO}}}]"));
    assert_contains(&ns.valfold(&["explain"]).error(), &["AccessDenied", "--artifact-hosts"]);
    assert_eq!(git.downloads(), 0);

    let address = super::port_forward::move_behind(&git, "source-controller.flux-system");
    let mut command = isolated(&valfold_binary());
    command.env("SOURCE_CONTROLLER_LOCALHOST", address);
    command.args(["explain", "--kubeconfig", ns.cluster.kubeconfig(), "-n", &ns.name]);
    assert_eq!(run(&mut command, "").ok().matches("replicas: 1").count(), 2);
    assert_eq!(git.downloads(), 1);
}

#[test]
fn it_reads_with_the_users_own_rights() {
    let ns = Cluster::shared().namespace();
    ns.secret("s", &[("values.yaml", "password: hunter2")]);
    ns.stack("web", "layers: [{values: {a: 1}}, {sourceRef: {kind: Secret, name: s}}]");
    ns.apply(
        "
        {apiVersion: v1, kind: ServiceAccount, metadata: {name: viewer}}
        ---
        {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: view},
         rules: [{apiGroups: [valfold.dev], resources: [valuestacks], verbs: [get, list]}]}
        ---
        {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: view},
         roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: view},
         subjects: [{kind: ServiceAccount, name: viewer, namespace: $NAMESPACE}]}",
    );
    let kubeconfig =
        ns.cluster.kubeconfig_for(ns.cluster.server(), &ns.cluster.token(&ns.name, "viewer"));
    let viewer =
        |flags: &[&str]| valfold(&[&["--kubeconfig", &kubeconfig, "-n", &ns.name], flags].concat());
    until("the role applies", || viewer(&["get"]).code == 0);

    assert_contains(&viewer(&["explain"]).error(), &["AccessDenied", "cannot read Secret"]);
    let partial = viewer(&["explain", "--missing=skip"]);
    assert_contains(&partial.stderr, &["left out Secret/s", "cannot tell what releases hide"]);
    assert_contains(&partial.ok(), &["a: 1"]);
    assert_contains(&viewer(&["suspend", "web"]).error(), &["cannot patch"]);
    assert_contains(&viewer(&["get", "-A"]).error(), &["cannot list"]);
    assert_contains(&viewer(&["get", "--context=absent"]).error(), &["absent"]);
}

#[test]
fn of_two_stacks_with_one_output_only_the_later_fails() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    ns.stack("web", "layers: [{values: {a: 1}}]").until_ready();
    ns.stack("api", "{layers: [{values: {a: 2}}], output: {name: web-values}}")
        .until_failed("OutputConflict");
    ns.stack("reader", "layers: [{sourceRef: {kind: Secret, name: web-values}}]");
    for name in ["--stack=web", "--stack=reader"] {
        assert_eq!(ns.valfold(&["render", name, "--secrets=show"]).ok(), "a: 1\n");
    }
    let refusal = ns.valfold(&["render", "--stack=api"]).error();
    assert_contains(&refusal, &["OutputConflict", "belongs to the stack web"]);
}
