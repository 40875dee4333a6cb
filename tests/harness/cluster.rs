//! A control plane with Flux's CRDs and valfold's CRDs and roles installed.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::Api;
use super::artifacts::ArtifactServer;
use super::audit::{Audit, AuditLog, Request};
use super::command::{repo_path, run, tool};
use super::control_plane::ControlPlane;
use super::namespace::Namespace;
use super::object::Object;
use super::process::Scratch;
use super::text::{documents, text};

/// How a private cluster differs from the shared one.
#[derive(Default)]
pub struct Options {
    /// See also [`Cluster::install_flux_crds`].
    pub without_flux: bool,
    /// Leaves out `crds/` and `config/rbac/`.
    pub without_valfold: bool,
    pub audit: Audit,
    /// Runs the oldest API server that valfold supports.
    pub oldest: bool,
    pub api_server_arguments: Vec<String>,
}

/// A handle; the cluster ends with the last one, or with this process.
#[derive(Clone)]
pub struct Cluster(Arc<Parts>);

struct Parts {
    plane: ControlPlane,
    artifacts: ArtifactServer,
    audit: Mutex<AuditLog>,
    kubeconfig: String,
    serial: AtomicUsize,
    folder: Scratch,
}

impl Cluster {
    /// The cluster of all tests that keep to their namespaces.
    pub fn shared() -> Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Options::default()));
        SHARED.clone()
    }

    /// A cluster of one's own. It costs seconds of CPU.
    pub fn start(options: Options) -> Self {
        let folder = Scratch::with(&[]);
        let arguments =
            [options.audit.api_server_arguments(&folder), options.api_server_arguments].concat();
        let program = if options.oldest { "kube-apiserver-1.30" } else { "kube-apiserver" };
        let plane = ControlPlane::start(&folder, program, &arguments);
        let cluster = Self(Arc::new(Parts {
            kubeconfig: folder.write(
                "kubeconfig",
                kubeconfig(&plane, &plane.server, &plane.admin_token).as_bytes(),
            ),
            plane,
            artifacts: ArtifactServer::start(),
            audit: Mutex::new(AuditLog::open(&folder)),
            serial: AtomicUsize::new(1),
            folder,
        }));
        cluster.namespace_named("flux-system");
        if !options.without_flux {
            cluster.install_flux_crds();
        }
        if !options.without_valfold {
            cluster.install(&[manifests("crds"), manifests("config/rbac")].concat());
        }
        cluster
    }

    pub fn install_flux_crds(&self) {
        let exported = run(
            tool("flux").args(["install", "--export", "--components-extra=source-watcher"]),
            "",
        )
        .ok();
        let mut crds = documents(&exported);
        crds.retain(|manifest| manifest["kind"] == "CustomResourceDefinition");
        self.install(&crds);
    }

    /// Applies manifests, by default into `flux-system`, and waits until the CRDs among them are served.
    #[track_caller]
    pub fn install(&self, manifests: &[Value]) {
        for manifest in manifests {
            self.api().apply("flux-system", manifest).json();
        }
        for crd in
            manifests.iter().filter(|manifest| manifest["kind"] == "CustomResourceDefinition")
        {
            Object::at(self.api(), self.api().path_of("", crd))
                .until_condition("Established", "True");
        }
    }

    /// A new namespace.
    pub fn namespace(&self) -> Namespace {
        self.namespace_named(&self.unique("test"))
    }

    /// The namespace `name`, created if need be.
    pub fn namespace_named(&self, name: &str) -> Namespace {
        Namespace::create(self, name, name)
    }

    /// `<prefix>-<number>`, never the same twice.
    pub fn unique(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.0.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// The administrator's client.
    pub fn api(&self) -> &Api {
        &self.0.plane.admin
    }

    /// `https://127.0.0.1:<port>`.
    pub fn server(&self) -> &str {
        &self.0.plane.server
    }

    /// The path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &str {
        &self.0.kubeconfig
    }

    /// Writes a kubeconfig for `token` that points at `server`, this cluster or a proxy for it, and returns its path.
    pub fn kubeconfig_for(&self, server: &str, token: &str) -> String {
        self.folder()
            .write(&self.unique("kubeconfig"), kubeconfig(&self.0.plane, server, token).as_bytes())
    }

    /// A new token of an existing ServiceAccount.
    #[track_caller]
    pub fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        text(&self.api().post(&path, &json!({"spec": {"expirationSeconds": 604_800}})).json()["status"]["token"]).into()
    }

    /// An outside program that acts as the administrator.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = tool(name);
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.folder().join("kube-cache"));
        command
    }

    /// Holds the logs, and the API server's `tls.crt` and `tls.key`.
    pub fn folder(&self) -> &Scratch {
        &self.0.folder
    }

    /// The audited requests that `wanted` picks, oldest first.
    pub fn requests(&self, wanted: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.0.audit.lock().read().iter().filter(|request| wanted(request)).cloned().collect()
    }

    /// The audited requests after the first `skipped`.
    pub fn requests_after(&self, skipped: usize) -> Vec<Request> {
        self.0.audit.lock().read()[skipped..].to_vec()
    }

    pub fn request_count(&self) -> usize {
        self.0.audit.lock().read().len()
    }

    /// Kills the API server. Not for the shared cluster.
    pub fn stop_api_server(&self) {
        self.0.plane.stop_api_server();
    }

    /// Starts it again, on the same port and data.
    pub fn start_api_server(&self) {
        self.0.plane.start_api_server();
    }

    pub(super) fn artifacts(&self) -> &ArtifactServer {
        &self.0.artifacts
    }
}

fn kubeconfig(plane: &ControlPlane, server: &str, token: &str) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let authority =
        server.starts_with("https:").then(|| BASE64_STANDARD.encode(&plane.certificate));
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "current-context": "local",
    });
    config.to_string()
}

/// The Kubernetes objects in the YAML files under a folder of this checkout, in order of their paths.
pub fn manifests(folder: &str) -> Vec<Value> {
    let files = walkdir::WalkDir::new(repo_path(folder)).sort_by_file_name().into_iter().flatten();
    files
        .filter(|file| file.path().extension().is_some_and(|extension| extension == "yaml"))
        .filter(|file| file.file_name() != "kustomization.yaml")
        .flat_map(|file| documents(&std::fs::read_to_string(file.path()).unwrap()))
        .filter(|document| document["kind"].is_string())
        .collect()
}
