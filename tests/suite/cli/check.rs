//! `valfold check` follows an installation from an empty cluster to a broken one.

use super::*;

#[test]
fn each_missing_or_broken_part_is_named_with_what_to_do() {
    let cluster = Cluster::start(Options { without_valfold: true, ..Options::default() });
    let ns = cluster.namespace();
    let check =
        |more: &[&str]| valfold(&[&["check", "--kubeconfig", cluster.kubeconfig()], more].concat());
    let trusting = || check(&["--artifact-hosts=127.0.0.1"]);
    assert_contains(
        &negative(check(&[])),
        &[
            "✔ versions    valfold 0.",
            ", Flux v2.",
            "✗ crds        the cluster lacks ValueStack, ",
            "✗ controller  none holds a Lease in flux-system",
            "! webhook     no webhook is installed",
        ],
    );

    cluster.install(&[manifests("crds"), manifests("config/rbac")].concat());
    let controller = ns.controller_with_webhook(&["--enable-leader-election"]);
    until("the kinds to be discovered", || check(&[]).code == 0);
    assert_contains(&check(&[]).ok(), &["? artifacts", "✔ stacks      0 stacks"]);
    let git = ns.git("repo", &[("values.yaml", "replicas: 1")]);
    let stacks = ["a", "b"].map(|name| ns.stack(name, &format!("layers: [{{{REPO}}}]")));
    stacks.iter().for_each(|stack| _ = stack.until_ready());
    let report = trusting().ok();
    eprintln!("{report}");
    assert!(report.lines().all(|line| line.starts_with('✔')), "{report}");
    assert_contains(&report, &["holds Lease/flux-system/valfold-", "reads 1 Flux source, and"]);
    assert_contains(&check(&[]).ok(), &["! artifacts", "a download from here fails"]);

    git.break_downloads(Fault::NotFound);
    git.commit(&[("values.yaml", "replicas: 2")]);
    stacks.iter().for_each(|stack| _ = stack.until_failed("ArtifactFailed"));
    let foreign =
        "layers: [{sourceRef: {kind: GitRepository, name: fleet, namespace: flux-system}}]";
    ns.stack("c", foreign).until_failed("AccessDenied");
    ns.stack("d", "layers: [{values: 'a: ['}]").until_condition("Ready", "False");
    let report = negative(trusting());
    eprintln!("{report}");
    assert_contains(
        &report,
        &[
            &format!("✗ artifacts   {}/a and 1 more: ", ns.name),
            "answered 404",
            &format!("✗ sources     {}/c: ", ns.name),
            "share-flux-system",
            "! stacks      4 of 4 stacks failing",
        ],
    );
    check(&["-n", "flux-system"]).ok();

    controller.signal("TERM");
    controller.until_exit();
    ns.webhook().annotate(REACHABLE, "false");
    let states = |report: &str| {
        let checks = yaml(report)["checks"].take();
        Value::from_iter(
            checks.as_array().unwrap().iter().map(|it| (text(&it["check"]), it["state"].clone())),
        )
    };
    let seen = states(&negative(check(&["-o=json"])));
    assert_eq!([&seen["controller"], &seen["webhook"]], ["Failed", "Failed"]);

    ns.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: nobody}}");
    let nobody = cluster.kubeconfig_for(cluster.server(), &cluster.token(&ns.name, "nobody"));
    let seen = states(&valfold(&["check", "-o=json", "--kubeconfig", &nobody]).ok());
    assert_eq!([&seen["controller"], &seen["webhook"], &seen["stacks"]], ["Unknown"; 3]);

    cluster.stop_api_server();
    assert_contains(&check(&[]).error(), &["cannot reach the cluster"]);
}

#[test]
fn a_leader_of_another_version_is_a_warning() {
    let ns = Cluster::shared().namespace();
    let now = k8s_openapi::jiff::Timestamp::now();
    ns.apply(&format!(
        "{{apiVersion: coordination.k8s.io/v1, kind: Lease,
          metadata: {{name: valfold, annotations: {{valfold.dev/version: 9.0.0}}}},
          spec: {{holderIdentity: pod_1, leaseDurationSeconds: 3600, renewTime: '{now:.6}'}}}}"
    ));
    let report = ns.valfold(&["check", "--flux-namespace", &ns.name]).stdout;
    assert_contains(&report, &["! controller  pod holds Lease/", "runs 9.0.0"]);
}

#[test]
fn a_ready_stack_that_no_controller_follows_is_a_warning() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&["--concurrent=2", "--concurrent=3"]);
    let git = ns.git("repo", &[("values.yaml", "replicas: 1")]);
    ns.stack("a", &format!("layers: [{{{REPO}}}]")).until_ready();
    let edited = ns.stack("b", "layers: [{values: {a: 1}}]");
    edited.until_ready();
    let report = || ns.valfold(&["check", "--artifact-hosts=127.0.0.1"]).stdout;
    controller.kill();

    git.commit(&[("other.yaml", "a: 1")]);
    assert_contains(&report(), &["✔ stacks"]);
    git.commit(&[("values.yaml", "replicas: 2")]);
    edited.patch(json!({"spec": {"layers": [{"values": {"a": 2}}]}}));
    assert_contains(&report(), &["! stacks", "2 behind their last edit or commit"]);
}
