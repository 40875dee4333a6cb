//! The controller as a process: its probes, its logs and its end.

use crate::harness::*;

#[test]
fn it_logs_json_answers_its_probes_and_ends_cleanly() {
    let app = App::published(&[]);
    assert_eq!(["/healthz", "/readyz"].map(|path| app.controller.probe(path)), [200; 2]);

    app.controller.signal("TERM");
    assert!(app.controller.until_exit().success());

    let logs = app.controller.logs();
    for line in logs.lines() {
        assert!(
            serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()),
            "{line}"
        );
    }
    assert_contains(&logs, &[&app.ns.name, "web"]);
}

#[test]
fn it_is_alive_but_not_ready_while_it_may_not_read_the_cluster() {
    let ns = Cluster::shared().namespace();
    ns.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: nobody}}");
    let mut launch = ns.launch(&[]);
    launch.token = ns.cluster.token(&ns.name, "nobody");
    let controller = launch.spawn();

    until("the refusal to be logged", || controller.logs().contains("forbidden"));
    until("the liveness probe", || controller.probe("/healthz") == 200);
    assert_ne!(controller.probe("/readyz"), 200);
}
