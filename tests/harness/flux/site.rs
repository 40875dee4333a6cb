//! What Flux talks to outside the cluster: a Git server, a chart repository, a registry and a webhook for alerts.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::response::Response;
use axum::routing::{any, get, post};
use bytes::Bytes;
use http::request::Parts;
use parking_lot::Mutex;
use serde_json::Value;

use super::super::command::{run, tool};
use super::super::process::Scratch;
use super::super::registry::Registry;
use super::super::web::Server;

/// The chart `app` has every major version from 1 to this.
pub const LAST_CHART: usize = 9;
const TEMPLATE: &str = "
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
  labels: {track: {{ .Values.track | quote | default `none` }}}
data: {values: {{ toJson .Values | quote }}}
";

/// The chart `app`, which puts its values into a ConfigMap, and the value `track` into a label.
pub fn chart_files(version: &str) -> [(&'static str, String); 3] {
    [
        ("Chart.yaml", format!("{{apiVersion: v2, name: app, version: {version}}}")),
        ("values.yaml", "fromChart: true".into()),
        ("templates/settings.yaml", TEMPLATE.into()),
    ]
}

fn chart_versions() -> impl Iterator<Item = String> {
    (1..=LAST_CHART).map(|major| format!("{major}.0.0"))
}

pub struct Site {
    pub server: Server,
    pub folder: Scratch,
    pub alerts: Arc<Mutex<Vec<Value>>>,
    registry: OnceLock<Registry>,
}

impl Site {
    pub fn start() -> Self {
        let folder = Scratch::with(&[]);
        for (name, content) in chart_files("0.0.0") {
            folder.write(&format!("app/{name}"), content.as_bytes());
        }
        let helm = |args: &[&str]| run(tool("helm").current_dir(folder.path()).args(args), "").ok();
        for version in chart_versions() {
            helm(&["package", "app", "--version", &version, "--destination", "charts"]);
        }
        helm(&["repo", "index", "charts"]);

        let alerts = Arc::new(Mutex::new(Vec::new()));
        let (root, charts, inbox) =
            (folder.path().to_owned(), folder.path().join("charts"), alerts.clone());
        let repository = async move |head: Parts, body: Bytes| {
            tokio::task::spawn_blocking(move || http_backend(&root, &head, &body)).await.unwrap()
        };
        let chart = async move |axum::extract::Path(file): axum::extract::Path<String>| {
            std::fs::read(charts.join(file)).map_err(|_| http::StatusCode::NOT_FOUND)
        };
        let alert =
            async move |body: String| inbox.lock().push(serde_json::from_str(&body).unwrap());
        let routes = Router::new()
            .route("/git/{*path}", any(repository))
            .route("/charts/{file}", get(chart))
            .route("/alerts", post(alert));
        Self { server: Server::start(routes), folder, alerts, registry: OnceLock::new() }
    }

    /// The address of an OCI registry that has the charts too.
    pub fn registry(&self) -> &str {
        let start = || {
            let registry = Registry::start();
            for version in chart_versions() {
                let chart = self.folder.join(&format!("charts/app-{version}.tgz"));
                let target = format!("oci://{}", registry.address);
                registry.run(tool("helm").args(["push", "--plain-http", &chart, &target])).ok();
            }
            registry
        };
        &self.registry.get_or_init(start).address
    }
}

/// Git, without the settings of whoever runs the tests.
pub fn git() -> Command {
    let mut git = tool("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
    git
}

/// Runs Git's own server as a CGI program.
fn http_backend(root: &Path, head: &Parts, body: &[u8]) -> Response {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(body).and_then(|()| input.rewind()).unwrap();
    let content_type = head.headers.get("content-type").and_then(|value| value.to_str().ok());
    let mut backend = git();
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).stdin(input).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", content_type.unwrap_or_default()),
    ]);
    let output = backend.output().unwrap().stdout;
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let mut response = Response::builder();
    for line in String::from_utf8_lossy(&output[..end]).lines() {
        response = match line.split_once(": ").unwrap() {
            ("Status", status) => response.status(&status[..3]),
            (name, value) => response.header(name, value),
        };
    }
    response.body(output[end + 4..].to_vec().into()).unwrap()
}
