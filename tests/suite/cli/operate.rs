//! `get`, `reconcile`, `suspend` and `resume`, with the controller running.

use super::live::HOSTS;
use super::*;

fn arrival(app: &App) -> Value {
    let report = yaml(&app.ns.valfold(&["get", HOSTS, "-o=json"]).ok());
    assert_eq!(report["stacks"][0]["sources"][0]["revision"], app.git.revision());
    report["stacks"][0]["sources"][0]["inOutput"].clone()
}

#[test]
fn get_tells_whether_the_newest_revision_is_in_the_output() {
    let app = App::published(&[]);
    app.stack.until_ready();
    let table = app.ns.valfold(&["get", "stacks"]).ok();
    assert_contains(&table, &["UP-TO-DATE", "published Secret/web-values", "is in the output"]);

    app.git.commit(&[("README.md", "unrelated")]);
    assert_eq!(arrival(&app), true);
    app.git.commit(&[("values.yaml", "replicas: [")]);
    app.stack.until_failed("InvalidValues");
    assert_eq!(arrival(&app), false);
    assert_contains(
        &app.ns.valfold(&["get", "web", HOSTS]).ok(),
        &["InvalidValues", "is not in the output"],
    );
    assert_contains(&app.ns.valfold(&["reconcile", "web"]).error(), &["✗", "InvalidValues"]);
    assert_contains(&app.ns.valfold(&["get", "wbe"]).error(), &["no stack is named wbe", "/web"]);
}

#[test]
fn a_suspended_stack_takes_no_commit_until_it_is_resumed() {
    let app = App::published(&[]);
    assert_contains(&app.ns.valfold(&["suspend"]).error(), &["--all"]);
    let report = yaml(&app.ns.valfold(&["suspend", "stack", "web", "-o=json"]).ok());
    assert_eq!(report["stacks"][0]["suspended"], true);
    app.git.commit(&[("values.yaml", "replicas: 2")]);
    assert_eq!(arrival(&app), false);
    assert_contains(&app.ns.valfold(&["reconcile", "web"]).error(), &["is suspended"]);

    app.ns.valfold(&["resume", "--all"]).ok();
    assert_eq!(app.ns.object("Secret", "web-values").data("values.yaml"), "replicas: 2\n");
}

#[test]
fn reconcile_reports_a_hold_and_force_ends_it() {
    let ns = Cluster::shared().namespace();
    let git = ns.git("repo", &[("a.yaml", "a: 1"), ("b.yaml", "b: 1")]);
    let stack = ns.stack(
        "web",
        &format!("{{removalDelay: 1h, layers: [{{{REPO}, valuesFiles: ['*.yaml']}}]}}"),
    );
    assert_contains(
        &ns.valfold(&["reconcile", "web", "--timeout=0s"]).error(),
        &["not reconciled in 0s"],
    );
    let _controller = ns.controller(&[]);
    stack.until_ready();
    git.remove(&["b.yaml"]);

    let held = ns.valfold(&["reconcile", "web"]);
    assert_contains(&held.stderr, &["is held", "b.yaml", "--force"]);
    negative(held);
    ns.valfold(&["reconcile", "web", "--force"]).ok();
    assert_eq!(ns.object("Secret", "web-values").data("values.yaml"), "a: 1\n");
}

#[test]
fn with_source_waits_for_the_fetch_and_then_for_the_output() {
    let app = App::published(&[]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let asked =
                app.git.until("a request", |source| annotation(source, REQUESTED_AT).is_some());
            app.git.commit(&[("values.yaml", "replicas: 2")]);
            app.git
                .patch_status(json!({"lastHandledReconcileAt": annotation(&asked, REQUESTED_AT)}));
        });
        let output = app.ns.valfold(&["reconcile", "web", "--with-source"]);
        assert_contains(&output.stderr, &[&app.git.revision(), "published Secret/web-values"]);
        output.ok();
        assert_eq!(app.ns.object("Secret", "web-values").data("values.yaml"), "replicas: 2\n");
    });
}

#[test]
fn the_source_of_the_schema_is_listed_and_fetched() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let git = ns.git("repo", &[("schema.json", "{}")]);
    let spec = format!("{{layers: [{{values: {{a: 1}}}}], schema: {{{REPO}, path: schema.json}}}}");
    let stack = ns.stack("web", &spec);
    stack.until_ready();
    let listed =
        || yaml(&ns.valfold(&["get", HOSTS, "-o=json"]).ok())["stacks"][0]["sources"].take();
    let expected = |passes| json!([{"source": "GitRepository/repo", "revision": git.revision(), "inOutput": passes}]);
    assert_eq!(listed(), expected(true));
    git.commit(&[("schema.json", r#"{"required": ["b"]}"#)]);
    stack.until_failed("SchemaViolation");
    assert_eq!(listed(), expected(false));

    ns.valfold(&["reconcile", "web", "--with-source", "--timeout=0s"]).error();
    assert!(git.annotation(REQUESTED_AT).is_some());
}
