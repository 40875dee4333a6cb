//! Watches resume after an error, and a resync makes up for an event that was lost.

use crate::harness::*;

const FROM_CONFIG_MAP: &str = "layers: [{sourceRef: {kind: ConfigMap, name: a}}]";

#[test]
fn a_resync_finds_a_change_that_no_watch_told_of() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::start(ns.api());
    let _controller = proxy.controller(&ns, &["--resync-interval=2s"]);
    ns.config_map("a", &[("values.yaml", "a: 1")]);
    let stack = ns.stack("web", FROM_CONFIG_MAP);
    stack.until_values(json!({"a": 1}));

    proxy.stall_watches(&WATCHED);
    ns.config_map("a", &[("values.yaml", "a: 2")]);

    stack.until_values(json!({"a": 2}));
}

#[test]
fn a_broken_connection_lists_nothing_again() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::start(ns.api());
    let controller = proxy.controller(&ns, &[]);
    ns.config_map("a", &[("values.yaml", "a: 1")]);
    let stack = ns.stack("web", FROM_CONFIG_MAP);
    stack.until_values(json!({"a": 1}));
    let calls =
        |part: &str| controller.requests().iter().filter(|it| it.uri.contains(part)).count();
    let lists = calls("/configmaps?&limit=");
    assert!(lists > 0);

    proxy.break_watches();
    until("the watch to ask whether it can resume", || calls("/configmaps?limit=1") > 0);
    ns.config_map("a", &[("values.yaml", "a: 2")]);

    stack.until_values(json!({"a": 2}));
    assert_eq!(calls("/configmaps?&limit="), lists);
}

#[test]
fn a_status_that_is_too_large_is_written_without_its_inputs() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let paths: Vec<_> = (0..1900)
        .map(|at| format!("{}{at}.yaml", format!("{}/", "d".repeat(99)).repeat(10)))
        .collect();
    let git = ns.git("repo", &Vec::from_iter(paths.iter().map(|path| (&**path, "a: 1"))));
    git.commit(&[("z.yaml", "b: 1")]);
    let stack = ns.stack("web", "{removalDelay: 1h, layers: [{sourceRef: {kind: GitRepository, name: repo}, valuesFiles: ['**']}]}");

    stack.until_values(json!({"a": 1, "b": 1}));
    assert_eq!(ns.until_event("web", "StatusTooLarge")["type"], "Warning");
    git.remove(&["z.yaml"]);
    assert_contains(text(&stack.until_condition("Held", "True")["message"]), &["z.yaml"]);
}
