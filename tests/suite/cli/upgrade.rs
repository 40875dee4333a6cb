//! `valfold diff -A` shows beforehand which outputs an upgrade of the controller changes.

use super::live::HOSTS;
use super::*;

const PORTS: &str = "ports: [{port: 53, protocol: TCP}, {port: 53, protocol: UDP}]";
const MERGED: &str = "{layers: [{GIT}], lists: [{path: ports, strategy: merge, key: port}]}";

/// Version 0.1.0 loses a port of `dns` and `private`, and publishes a keystore that is no text.
/// The fleet has a cluster of its own, since `-A` sees every namespace.
fn fleet() -> (Namespace, Source) {
    let ns = Cluster::start(Options::default()).namespace();
    let git = ns.git("repo", &[("values.yaml", PORTS)]);
    git.stage("store.p12", b"\x30\x82\xff");
    git.commit(&[]);
    ns.secret("keys", &[("values.yaml", "password: hunter2")]);
    let keys = "{sourceRef: {kind: Secret, name: keys}}";
    ns.apply(&stack("dns", MERGED));
    ns.apply(&stack("private", &MERGED.replace("{GIT}", &format!("{{GIT}}, {keys}"))));
    ns.apply(&stack("same", &format!("layers: [{{GIT}}, {keys}]")));
    let store = "layers: [{GIT, valuesFiles: [store.p12], literal: true, targetPath: store}]";
    ns.apply(&stack("store", store));
    (ns, git)
}

/// The new controller must change, and fail, exactly the stacks that `diff` has named.
fn assert_foretold(ns: &Namespace) {
    let stacks = ["dns", "private", "same", "store"];
    let output = |name: &str| ns.object("Secret", &format!("{name}-values")).data("values.yaml");
    let before = stacks.map(output);
    let diff =
        || valfold(&["diff", "-A", HOSTS, "-o=json", "--kubeconfig", ns.cluster.kubeconfig()]);
    let shown = diff().stdout;
    assert!(!shown.contains("hunter2"), "{shown}");
    let report = yaml(&shown);
    let groups = report["groups"].as_array().unwrap().iter();
    let named = groups.flat_map(|group| group["stacks"].as_array().unwrap());
    let mut named = Vec::from_iter(named.map(|stack| text(&stack["name"])));
    named.sort();
    assert_eq!(named, ["dns", "private"], "{shown}");
    assert_eq!(report["failures"][0]["stack"]["name"], "store");
    assert_eq!(report["failures"].as_array().unwrap().len(), 1);

    let _controller = ns.controller(&[]);
    for (name, before) in stacks.into_iter().zip(before) {
        ns.object("ValueStack", name).reconcile();
        assert_eq!(output(name) != before, named.contains(&name), "{name}");
    }
    ns.object("ValueStack", "store").until_failed("InvalidValues");
    assert_eq!(yaml(&diff().stdout)["stacksChanged"], 0);
}

#[test]
fn it_names_the_outputs_of_the_first_version_that_change() {
    let (ns, _git) = fleet();
    let (tcp, udp) = ("  - port: 53\n    protocol: TCP\n", "  - port: 53\n    protocol: UDP\n");
    for (name, written) in [
        ("dns", format!("ports:\n{udp}")),
        ("private", format!("password: hunter2\nports:\n{udp}")),
        ("same", format!("password: hunter2\nports:\n{tcp}{udp}")),
        ("store", "store: \"0\u{fffd}\u{fffd}\"\n".to_owned()),
    ] {
        ns.secret(&format!("{name}-values"), &[("values.yaml", &written)])
            .annotate("valfold.dev/stack", name);
    }
    assert_foretold(&ns);
}

#[test]
#[ignore = "needs VALFOLD_0_1_0, the path of that version's binary"]
fn it_names_the_outputs_that_change_after_the_first_version_has_run() {
    let (ns, _git) = fleet();
    let mut launch = ns.launch(&[]);
    launch.program = std::env::var_os("VALFOLD_0_1_0").unwrap().into();
    let old = launch.spawn();
    for name in ["dns", "private", "same", "store"] {
        ns.object("ValueStack", name).until_ready();
    }
    old.kill();
    assert_foretold(&ns);
}

#[test]
fn a_change_of_the_text_alone_is_shown_too() {
    let ns = Cluster::shared().namespace();
    ns.stack("web", "layers: [{values: {a: b}}]");
    ns.secret("web-values", &[("values.yaml", "a: 'b'\n")]);
    assert_contains(&negative(ns.valfold(&["diff"])), &["text changes"]);
}
