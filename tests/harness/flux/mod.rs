//! Flux's real controllers, from `FLUX_BIN_DIR`, on a cluster of their own.

mod layout;
mod site;
mod tenant;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::{Mutex, RecursiveRwLock};

pub use layout::{Layout, is_paused};
pub use site::LAST_CHART;
pub use tenant::Tenant;

use super::api::http_get;
use super::cluster::{Cluster, Options};
use super::command::isolated;
use super::process::{Process, free_port};
use super::wait::until;
use site::Site;

/// The folder of the controllers' binaries.
pub fn bin_dir() -> PathBuf {
    std::env::var_os("FLUX_BIN_DIR").expect("FLUX_BIN_DIR names Flux's controllers").into()
}

pub struct Flux {
    programs: Programs,
    site: Site,
    receiver_address: String,
    source_address: String,
    source_controller: Mutex<Process>,
    /// Shared by every test but the one that restarts source-controller.
    undisturbed: RecursiveRwLock<()>,
    _others: [Process; 4],
}

impl Flux {
    /// It has workers enough for many tenants, and looks at dependencies often.
    fn shared() -> &'static Self {
        static SHARED: OnceLock<Flux> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(&["--concurrent=64", "--requeue-dependency=3s"]))
    }

    /// It has four workers, and looks at dependencies every 30 seconds.
    fn with_defaults() -> &'static Self {
        static WITH_DEFAULTS: OnceLock<Flux> = OnceLock::new();
        WITH_DEFAULTS.get_or_init(|| Self::start(&[]))
    }

    /// `tuning` is for kustomize-controller and helm-controller.
    fn start(tuning: &[&str]) -> Self {
        Self::on(Cluster::start(Options::default()), tuning)
    }

    /// Runs the controllers on a cluster of the caller's own, until this is dropped.
    pub fn on(cluster: Cluster, tuning: &[&str]) -> Self {
        let programs = Programs { folder: bin_dir(), cluster, events_address: address() };
        let (receiver_address, source_address) = (address(), address());
        let listeners = [
            format!("--events-addr={}", programs.events_address),
            format!("--receiverAddr={receiver_address}"),
        ];
        let events = format!("--events-addr={}", programs.events_url());
        let flags = [&[&events, "--feature-gates=ExternalArtifact=true"], tuning].concat();
        let flags = Vec::from_iter(flags.into_iter().map(String::from));
        let others = [
            programs.start("notification-controller", &listeners),
            programs.start("kustomize-controller", &flags),
            programs.start("helm-controller", &flags),
            programs.start_with_empty_storage("source-watcher", &address()),
        ];
        Self {
            source_controller: programs
                .start_with_empty_storage("source-controller", &source_address)
                .into(),
            site: Site::start(),
            undisturbed: RecursiveRwLock::default(),
            programs,
            receiver_address,
            source_address,
            _others: others,
        }
    }

    fn restart_source_controller(&self) {
        let mut process = self.source_controller.lock();
        process.kill();
        *process =
            self.programs.start_with_empty_storage("source-controller", &self.source_address);
    }
}

struct Programs {
    folder: PathBuf,
    cluster: Cluster,
    events_address: String,
}

impl Programs {
    fn events_url(&self) -> String {
        format!("http://{}/", self.events_address)
    }

    fn start_with_empty_storage(&self, name: &str, address: &str) -> Process {
        let storage = self.cluster.folder().join(&self.cluster.unique("storage"));
        std::fs::create_dir(&storage).unwrap();
        let flags = [
            format!("--events-addr={}", self.events_url()),
            format!("--storage-path={storage}"),
            format!("--storage-addr={address}"),
            format!("--storage-adv-addr={address}"),
        ];
        self.start(name, &flags)
    }

    /// Every address must be given, since the defaults listen on all interfaces.
    fn start(&self, name: &str, flags: &[String]) -> Process {
        let (health, scratch) = (address(), self.cluster.folder());
        let mut command = isolated(&self.folder.join(name));
        command
            .args(flags)
            .args([format!("--health-addr={health}"), format!("--metrics-addr={}", address())]);
        command.env("KUBECONFIG", self.cluster.kubeconfig());
        command.env("RUNTIME_NAMESPACE", "flux-system");
        // Collecting less often trades memory for the CPU that small machines lack.
        command.env("GOGC", "600");
        command.env("HOME", scratch.path()).env("TMPDIR", scratch.path());
        let process =
            Process::spawn(&mut command, Path::new(&scratch.join(&format!("{name}.log"))));
        until(&format!("{name} to be ready"), || {
            process.assert_running();
            http_get(&format!("http://{health}/readyz")).is_ok()
        });
        process
    }
}

fn address() -> String {
    format!("127.0.0.1:{}", free_port())
}
