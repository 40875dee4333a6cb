//! What the passes of every kind share.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::Options;
use super::collector::Unused;
use super::events::Recorder;
use super::metrics::Metrics;
use super::set::Ledger;
use crate::api::{Failure, Reason};
use crate::artifact::{Fetcher, Hosts};
use crate::cluster::lease::Leadership;
use crate::cluster::{Api, Index, Releases, Scope};
use crate::controller::inputs::{Settings, Sources};
use crate::render::Engine;

/// For failures whose end no watch may announce.
const LONGEST_POLL: Duration = Duration::from_secs(30);
/// A call that fails more often than this in a row is no longer a passing fault.
pub const SILENT_FAILURES: u32 = 2;

pub struct Context {
    pub options: Options,
    /// The controller's own.
    pub namespace: String,
    /// The namespaces that it sees.
    pub scope: Scope,
    pub api: Api,
    pub index: Arc<Index>,
    pub sources: Sources,
    pub releases: Releases,
    pub sets: Ledger,
    pub unused: Arc<Unused>,
    pub engine: Arc<Engine>,
    pub events: Recorder,
    pub metrics: Metrics,
    pub leadership: OnceLock<Leadership>,
}

impl Context {
    pub fn new(options: Options, config: kube::Config) -> Result<Arc<Self>, String> {
        let namespace = std::env::var("RUNTIME_NAMESPACE").ok().filter(|name| !name.is_empty());
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        let mut scope = Scope::default();
        let mut access = options.access.clone();
        if !options.watch_all_namespaces {
            scope.namespace = namespace.clone();
            access.no_cross_namespace_refs = true;
        }
        let api =
            Api::new(config).map_err(|error| format!("cannot use the kubeconfig: {error}"))?;
        let index = Arc::new(Index::default());
        let fetcher = Fetcher::new(options.artifacts, options.limits.max_file_size)
            .map_err(|error| format!("cannot set up downloads: {error}"))?;
        let settings = Settings {
            access,
            hosts: Hosts::new(options.artifact_hosts.clone(), &namespace),
            artifact_grace: options.artifact_grace.0,
            default_account: options.default_service_account.clone(),
            max_files: options.limits.max_files,
        };
        let unused = Arc::new(Unused::default());
        let named = unused.clone();
        Ok(Arc::new(Self {
            sources: Sources::new(&api, &index, &scope, fetcher, settings),
            releases: Releases::new(&api, scope.clone(), index.clone(), move |id| named.touch(id)),
            engine: Arc::new(Engine::new(options.limits, options.artifacts.cache_size / 8)),
            events: Recorder::new(api.client().clone(), options.events_addr.clone()),
            sets: Ledger::new(&api, &index, shard(&options, &scope)),
            metrics: Metrics::default(),
            leadership: OnceLock::new(),
            options,
            namespace,
            scope,
            api,
            index,
            unused,
        }))
    }

    /// The objects of valfold's kinds that this process works on.
    pub fn shard(&self) -> Scope {
        shard(&self.options, &self.scope)
    }

    pub fn sees(&self, namespace: &str) -> bool {
        self.scope.namespace.is_empty() || self.scope.namespace == namespace
    }

    /// Ask right before each write: a process that was frozen may have been replaced.
    pub fn may_write(&self) -> bool {
        self.leadership.get().is_some_and(Leadership::is_held)
    }

    pub fn check_lease(&self) -> Result<(), Failure> {
        let lost = || Failure::new(Reason::ApiFailed, "the lease is lost");
        self.may_write().then_some(()).ok_or_else(lost)
    }

    /// When to try again after `failures` failures in a row. `None` if a watch will tell.
    pub fn retry_at(&self, reason: Reason, failures: u32) -> Option<Instant> {
        let Options { min_retry_delay, max_retry_delay, .. } = self.options;
        let longest = match reason {
            Reason::FileNotFound | Reason::SourceNotReady | Reason::DecryptionFailed => {
                Duration::MAX
            }
            Reason::AccessDenied | Reason::DependencyCycle => LONGEST_POLL,
            _ if reason.is_stalled() => return None,
            _ => LONGEST_POLL,
        };
        let delay = min_retry_delay.0.saturating_mul(1 << failures.saturating_sub(1).min(20));
        Some(Instant::now() + delay.min(longest).min(max_retry_delay.0))
    }
}

fn shard(options: &Options, scope: &Scope) -> Scope {
    Scope { selector: options.watch_label_selector.clone().unwrap_or_default(), ..scope.clone() }
}

/// The time as a status holds it.
pub fn timestamp() -> String {
    format!("{:.0}", Timestamp::now())
}
