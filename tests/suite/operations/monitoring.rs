//! Metrics, alert rules and the dashboard's queries, on a real Prometheus; and the logs.

use crate::harness::*;

const FOLDER: &str = "config/components/monitoring";

fn shipped(name: &str) -> Value {
    yaml(&std::fs::read_to_string(repo_path(FOLDER).join(name)).unwrap())
}

struct Prometheus {
    address: String,
    _process: Process,
    _folder: Scratch,
}

impl Prometheus {
    /// Scrapes as the PodMonitor would, and evaluates the shipped rules.
    fn start(controller: &Controller) -> Self {
        let folder = Scratch::with(&[]);
        let monitor = shipped("pod-monitor.yaml");
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [folder.write("rules.yaml", shipped("rules.yaml")["spec"].to_string().as_bytes())],
            "scrape_configs": [{
                "job_name": "valfold",
                "honor_labels": monitor["spec"]["podMetricsEndpoints"][0]["honorLabels"],
                "static_configs": [{
                    "targets": [controller.metrics_address()],
                    "labels": {"app": "valfold", "namespace": "flux-system"},
                }],
            }],
        });
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = tool("prometheus");
        command.args([
            format!("--config.file={}", folder.write("config.yaml", config.to_string().as_bytes())),
            format!("--storage.tsdb.path={}", folder.join("data")),
            format!("--web.listen-address={address}"),
        ]);
        let process = Process::spawn(&mut command, folder.join("log").as_ref());
        Self { address, _process: process, _folder: folder }
    }

    fn query(&self, expression: &str) -> Result<Vec<Value>, String> {
        let endpoint = format!("http://{}/api/v1/query", self.address);
        let url = reqwest::Url::parse_with_params(&endpoint, [("query", expression)]).unwrap();
        match http_get(url.as_str()) {
            reply if reply.is_ok() => {
                Ok(reply.json()["data"]["result"].as_array().unwrap().clone())
            }
            reply => Err(reply.body),
        }
    }

    #[track_caller]
    fn until_series(&self, expression: &str) {
        eventually(expression, || self.query(expression)?.pop().ok_or_else(|| "no series".into()));
    }

    /// Waits until exactly these alerts, as `alert object`, are pending or firing.
    #[track_caller]
    fn until_alerts(&self, expected: &[&str]) {
        eventually(&format!("the alerts {expected:?}"), || {
            let label = |series: &Value, name: &str| text(&series["metric"][name]).to_owned();
            let mut active: Vec<String> = (self.query("ALERTS")?.iter())
                .map(|it| {
                    format!("{} {}{}", label(it, "alertname"), label(it, "name"), label(it, "app"))
                })
                .collect();
            active.sort();
            if active == expected { Ok(()) } else { Err(format!("{active:?}")) }
        });
    }
}

#[test]
fn alerts_and_dashboard_follow_a_fleet_on_a_real_prometheus() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller_with_webhook(&[]);
    let prometheus = Prometheus::start(&controller);
    let git = ns.git("platform", &[("values.yaml", "a: 1")]);
    let facts = ns.config_map("facts", &[("values.yaml", "b: 1")]);
    let release = ns.helm_release("web", "web-values");
    let web = ns.stack("web", "layers: [{sourceRef: {kind: GitRepository, name: platform}}]");
    let paused = ns.stack("paused", "layers: [{values: {a: 1}}]");
    let held = ns.stack(
        "held",
        "{removalDelay: 1h, layers: [{values: {a: 1}}, {sourceRef: {kind: ConfigMap, name: facts}, optional: true}]}",
    );
    web.until_signalled(&release);
    paused.until_ready();
    held.until_values(json!({"a": 1, "b": 1}));
    let ours = format!("{{namespace=\"{}\"}}", ns.name);
    prometheus.until_series(&format!("sum(valfold_ready{ours}) == 3"));
    prometheus.until_series(&format!("valfold_publishes_total{ours} == 3"));
    prometheus.until_series(&format!("valfold_signals_total{ours} == 1"));
    prometheus.until_series("valfold_downloads_total == 1");
    prometheus.until_series(&format!("valfold_downloaded_bytes_total == {}", git.pack().len()));
    prometheus.until_alerts(&[]);

    let policy = ns.apply(
        "
        apiVersion: valfold.dev/v1alpha1
        kind: RolloutPolicy
        metadata: {name: fleet}
        spec: {selector: {matchExpressions: [{key: tier, operator: Exists}]}, waves: [{name: canary, selector: {matchLabels: {tier: canary}}}]}",
    );
    ns.config_map("shared", &[("values.yaml", "a: 1")]);
    let waves = ["canary", "prod"].map(|name| {
        let stack = ns.stack(name, "layers: [{sourceRef: {kind: ConfigMap, name: shared}}]");
        stack.patch(json!({"metadata": {"labels": {"tier": name}}}));
        stack.until_ready();
        stack
    });
    let canary = ns.helm_release("canary", "canary-values");
    policy.until("both stacks", |it| it["status"]["waves"][1]["stacks"] == 1);
    ns.config_map("shared", &[("values.yaml", "a: 2")]);
    waves[0].until_values(json!({"a": 2}));
    waves[0].until_signalled(&canary);
    canary.finish_upgrade(Some("no"));

    facts.delete();
    git.fail("authentication required");
    paused.patch(json!({"spec": {"suspend": true}}));
    let far = ns.git("far", &[("values.yaml", "a: 1")]);
    far.break_downloads(Fault::NotFound);
    let broken = ns.stack("broken", "layers: [{sourceRef: {kind: GitRepository, name: far}}]");
    prometheus.until_alerts(&[
        "ValfoldDownloadsFailing valfold",
        "ValfoldHeld held",
        "ValfoldNotReady broken",
        "ValfoldRolloutHalted fleet",
        "ValfoldSourceStale web",
        "ValfoldSuspended paused",
    ]);

    let dashboard = shipped("dashboard.json");
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        // Without its fallback, a query of a misspelt metric has no series.
        let query = text(&target["expr"]).trim_end_matches(" or vector(0)");
        prometheus
            .until_series(&query.replace("$namespace", &ns.name).replace("$__rate_interval", "5m"));
    }
    let rules = shipped("rules.yaml")["spec"]["groups"][0]["rules"].take();
    let backlog = rules.as_array().unwrap().iter().find(|rule| rule["alert"] == "ValfoldBacklog");
    prometheus.until_series(&text(&backlog.unwrap()["expr"]).replace('>', "<="));

    for stack in [policy, web, paused, held, broken] {
        stack.delete();
    }
    prometheus.until_alerts(&["ValfoldDownloadsFailing valfold"]);
    ns.webhook().delete();
    prometheus.until_series("ALERTS{alertname=\"ValfoldWebhookUnreachable\", app=\"valfold\"}");
    controller.kill();
    prometheus.until_series("ALERTS{alertname=\"ValfoldNoLeader\", app=\"valfold\"}");
}

#[test]
fn the_operations_page_has_every_flag_metric_and_alert() {
    let page = std::fs::read_to_string(repo_path("docs/operations.md")).unwrap();
    let help = valfold(&["controller", "-h"]).ok();
    let flags: Vec<&str> = help.split("\n      --").skip(1).collect();
    assert_eq!(page.matches("\n| `--").count(), flags.len());
    for entry in flags {
        let words = entry.split_whitespace().collect::<Vec<_>>().join(" ");
        let name = words.split([' ', '[']).next().unwrap();
        let default = words.split_once("[default: ").and_then(|(_, rest)| rest.split_once(']'));
        let default = default.filter(|(value, _)| !value.contains(' '));
        let cell = default.map(|(value, _)| format!("`{value}`")).unwrap_or_default();
        assert_contains(&page, &[&format!("| `--{name}` | {cell}")]);
    }
    let metrics = Cluster::shared().namespace().controller_with_webhook(&[]).metrics();
    for line in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, kind) = line.split_once(' ').unwrap();
        let suffix = if kind == "counter" { "_total" } else { "" };
        assert_contains(&page, &[&format!("`{name}{suffix}`")]);
    }
    for rule in shipped("rules.yaml")["spec"]["groups"][0]["rules"].as_array().unwrap() {
        let row =
            page.lines().find(|line| line.starts_with(&format!("| `{}`", text(&rule["alert"]))));
        assert!(
            row.is_some_and(|row| row.ends_with(&format!(" {} |", text(&rule["for"])))),
            "{rule}"
        );
    }
}

#[test]
fn logs_have_the_level_and_the_encoding_that_were_asked_for() {
    let ns = Cluster::shared().namespace();
    let logs = |flag| {
        let controller = ns.controller(&[flag]);
        controller.kill();
        controller.logs()
    };
    assert_eq!(logs("--log-level=error"), "");
    assert_contains(&logs("--log-encoding=console"), &[" INFO listening"]);
}

#[test]
fn an_address_in_use_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--metrics-addr={}", taken.local_addr().unwrap());
    let controller = Cluster::shared().namespace().launch(&[&flag]).spawn();
    assert_eq!(controller.until_exit().code(), Some(2));
    assert_contains(&controller.logs(), &[&format!("cannot listen on {flag}")]);
}
