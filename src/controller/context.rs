//! What the passes of every kind share.

use std::sync::{Arc, OnceLock};

use super::events::Recorder;
use super::incoming::IncomingCharts;
use super::index::Index;
use super::metrics::Metrics;
use super::options::Options;
use super::rollout::Rollouts;
use super::watches::Watches;
use super::webhook::Webhook;
use super::workers::Workers;
use crate::api::{Failure, Reason};
use crate::artifact::{Fetcher, Hosts};
use crate::cluster::lease::Leadership;
use crate::cluster::{Account, Api, Scope};
use crate::memory::Memory;
use crate::render::{Access, Engine};

pub struct Context {
    pub options: Options,
    /// The controller runs in this namespace.
    pub namespace: String,
    /// The process works on these objects of valfold's kinds.
    pub shard: Scope,
    pub access: Access,
    pub api: Api,
    pub index: Arc<Index>,
    pub watches: Watches,
    pub rollouts: Rollouts,
    pub engine: Arc<Engine>,
    pub workers: Workers,
    pub memory: Arc<Memory>,
    pub events: Recorder,
    pub metrics: Metrics,
    pub webhook: Webhook,
    pub incoming: IncomingCharts,
    pub leadership: OnceLock<Leadership>,
}

impl Context {
    pub fn new(mut options: Options, config: kube::Config) -> Result<Arc<Self>, String> {
        options.limits.memory_limit = options.limits.memory_limit.or_else(container_limit);
        options.artifacts.fit_into(options.limits.memory());
        let namespace = std::env::var("RUNTIME_NAMESPACE").ok().filter(|name| !name.is_empty());
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        let selector = options.watch_label_selector.clone().unwrap_or_default();
        let mut shard = Scope { selector, ..Scope::default() };
        let mut access = options.access.clone();
        if !options.watch_all_namespaces {
            shard.namespace = namespace.clone();
            access.no_cross_namespace_refs = true;
        }
        let api =
            Api::new(config).map_err(|error| format!("cannot use the kubeconfig: {error}"))?;
        let api = api.with_room(options.limits.memory() / 16);
        let index = Arc::new(Index::default());
        let memory = options.artifacts.budget(options.limits.memory());
        let tls = options.tls.for_artifacts();
        let hosts = Hosts::new(options.artifact_hosts.clone(), &namespace, tls.is_some());
        let fetcher =
            Fetcher::new(options.artifacts, options.limits.max_file_size, memory.clone(), tls)
                .map_err(|error| format!("cannot set up downloads: {error}"))?;
        let events_tls = options.tls.for_servers(&options.authorized_event_server_spiffe_id);
        Ok(Arc::new(Self {
            watches: Watches::new(&api, &index, &shard, fetcher, hosts),
            rollouts: Rollouts::new(&api, &shard, options.artifacts.cache_size() / 8),
            engine: Arc::new(Engine::new(options.limits, options.artifacts.cache_size() / 8)),
            workers: Workers::new(options.limits),
            events: Recorder::new(api.client().clone(), options.events_addr.clone(), events_tls),
            metrics: Metrics::default(),
            webhook: Webhook::new(&options.webhook),
            incoming: IncomingCharts::default(),
            leadership: OnceLock::new(),
            memory,
            options,
            namespace,
            shard,
            access,
            api,
            index,
        }))
    }

    pub fn sees(&self, namespace: &str) -> bool {
        self.shard.namespace.is_empty() || self.shard.namespace == namespace
    }

    pub fn account(&self, namespace: &str, name: Option<&str>) -> Account {
        Account::new(&self.api, namespace, name.unwrap_or(&self.options.default_service_account))
    }

    /// Ask right before each write, since a process that was frozen may have been replaced.
    pub fn check_lease(&self) -> Result<(), Failure> {
        let is_held = self.leadership.get().is_some_and(Leadership::is_held);
        is_held.then_some(()).ok_or_else(|| Failure::new(Reason::ApiFailed, "the lease is lost"))
    }
}

/// A container sees its own control group at the root, in either version. No limit reads as `max`,
/// or as a number near 2^63.
fn container_limit() -> Option<u64> {
    let read = |file| std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok();
    let text = ["memory.max", "memory/memory.limit_in_bytes"].into_iter().find_map(read)?;
    text.trim().parse().ok().filter(|bytes| *bytes < 1 << 60)
}
