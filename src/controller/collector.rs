//! Deletes outputs that no stack writes, once nothing has read or named them for a while.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::context::Context;
use super::watches::{WatchedSet, WatchedStack};
use crate::api::flux::ReleaseSpec;
use crate::api::{Meta, ObjectId, Read, names};
use crate::cluster::{ApiError, Change, Raw, Resource, Scope, Store, Watch, Watched};
use crate::plan::output::Managed;

const SWEEPS_PER_TTL: u32 = 5;
const OUTPUT_KINDS: [&str; 2] = [names::SECRET, names::CONFIG_MAP];
/// These can start a Pod later, although they have none now.
const WORKLOAD_KINDS: [&str; 7] = [
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "ReplicationController",
    "Job",
    "CronJob",
];

type Outputs = BTreeMap<ObjectId, Arc<Meta>>;

/// The names of the Secrets and ConfigMaps that a Pod or a workload uses.
struct NamesInUse(BTreeSet<String>);

impl Watched for NamesInUse {
    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        let mut names = BTreeSet::new();
        collect_names(&raw.spec().unwrap_or_default(), false, &mut names);
        Self(names)
    }
}

/// Every field that refers to one has "secret" or "configMap" in its name, volume plugins included.
fn collect_names(value: &Value, is_reference: bool, names: &mut BTreeSet<String>) {
    match value {
        Value::String(name) if is_reference => _ = names.insert(name.clone()),
        Value::Array(items) => {
            items.iter().for_each(|item| collect_names(item, is_reference, names))
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let key = key.to_lowercase();
                let refers = key.contains("secret") || key.contains("configmap");
                collect_names(field, refers || (is_reference && key == "name"), names);
            }
        }
        _ => {}
    }
}

struct Collector<'a> {
    cx: &'a Context,
    /// Pods are watched only where an output is unused, so that a short-lived one counts too.
    pods: HashMap<String, (Arc<Store<NamesInUse>>, Watch)>,
}

pub async fn run(cx: &Context) {
    let mut collector = Collector { cx, pods: HashMap::new() };
    let period = (cx.options.unused_output_ttl.0 / SWEEPS_PER_TTL).max(Duration::from_millis(100));
    loop {
        tokio::time::sleep(period).await;
        collector.sweep().await;
    }
}

impl Collector<'_> {
    async fn sweep(&mut self) {
        let unused = self.unused().await.unwrap_or_else(|error| {
            tracing::debug!(%error, "cannot tell which outputs are unused");
            Outputs::new()
        });
        self.cx.watches.unused.track(unused.keys());
        let mut by_namespace = BTreeMap::<_, Outputs>::new();
        for (id, meta) in unused {
            by_namespace.entry(id.namespace.clone()).or_default().insert(id, meta);
        }
        self.pods.retain(|namespace, _| by_namespace.contains_key(namespace));
        for (namespace, outputs) in by_namespace {
            if let Err(error) = self.delete_expired(&namespace, outputs).await {
                tracing::warn!(namespace, %error, "cannot delete unused outputs");
            }
        }
    }

    /// Finds the outputs that no stack writes and no stack or set reads. It asks the API server,
    /// which also knows other shards, and fails once the stacks' CRD is uninstalled.
    async fn unused(&self) -> Result<Outputs, ApiError> {
        let ours = [names::STACK, names::TOKEN, names::MANAGED];
        let is_output = |meta: &Meta| ours.iter().all(|key| meta.annotation(key).is_some());
        let found = OUTPUT_KINDS.map(|kind| self.cx.watches.objects(kind).find_all(is_output));
        let mut outputs: Outputs = found.into_iter().flatten().collect();
        outputs.retain(|id, meta| {
            !self.cx.index.has_subscribers(&id.into()) && !Managed::of(meta).orphan
        });
        if outputs.is_empty() {
            return Ok(outputs);
        }
        let everywhere = &self.cx.shard.namespace;
        let of_stack = |raw| {
            let WatchedStack { object: stack, problem, .. } = Watched::decode(raw, None);
            let Meta { namespace: home, name, .. } = &stack.metadata;
            if problem.is_some() {
                outputs.retain(|id, meta| {
                    id.namespace != *home || meta.annotation(names::STACK) != Some(name)
                });
            }
            let last = stack
                .status
                .output
                .iter()
                .map(|it| ObjectId::new(it.kind.as_str(), home, &it.name));
            let last_read = stack.status.inputs.iter().filter_map(|input| input.source.id(home));
            let used = last.chain(last_read).chain([stack.output_id()]).map(Read::Source);
            used.chain(stack.reads()).for_each(|read| spare(&mut outputs, &read));
        };
        self.visit(names::VALUE_STACK, everywhere, of_stack).await?;
        let of_set = |raw| {
            WatchedSet::decode(raw, None).object.reads().for_each(|read| spare(&mut outputs, &read))
        };
        self.visit_if_served(names::VALUE_STACK_SET, everywhere, of_set).await?;
        Ok(outputs)
    }

    async fn delete_expired(
        &mut self,
        namespace: &str,
        mut outputs: Outputs,
    ) -> Result<(), ApiError> {
        let (cx, unused) = (self.cx, &self.cx.watches.unused);
        let in_workloads = self.names_in(&WORKLOAD_KINDS, namespace).await?;
        let (pods, watch) =
            self.pods.entry(namespace.to_owned()).or_insert_with(|| watch_pods(cx, namespace));
        for id in outputs.keys() {
            if !watch.is_complete()
                || in_workloads.contains(&id.name)
                || !cx.watches.releases.consumers(id).is_empty()
                || !pods.find_all(|pod| pod.0.contains(&id.name)).is_empty()
            {
                unused.named(id);
            }
        }
        outputs.retain(|id, _| unused.is_older_than(id, cx.options.unused_output_ttl.0));
        if outputs.is_empty() {
            return Ok(());
        }

        // A watch can lag, and a deletion cannot be undone.
        let mut named = self.names_in(&["Pod"], namespace).await?;
        let of_release = |release: Raw| {
            let references = release.spec::<ReleaseSpec>().unwrap_or_default().values_from;
            named.extend(references.into_iter().map(|reference| reference.name));
        };
        self.visit_if_served(names::HELM_RELEASE, namespace, of_release).await?;
        for (id, meta) in outputs {
            if named.contains(&id.name) {
                unused.named(&id);
            } else if cx.check_lease().is_ok() {
                cx.api
                    .delete(&cx.watches.objects(&id.kind).path(&id), &meta.resource_version)
                    .await?;
                tracing::info!(output = %id, "deleted an unused output");
            }
        }
        Ok(())
    }

    async fn names_in(
        &self,
        kinds: &[&str],
        namespace: &str,
    ) -> Result<BTreeSet<String>, ApiError> {
        let mut names = BTreeSet::new();
        for kind in kinds {
            self.visit(kind, namespace, |raw| names.extend(NamesInUse::decode(raw, None).0))
                .await?;
        }
        Ok(names)
    }

    async fn visit(
        &self,
        kind: &str,
        namespace: &str,
        each: impl FnMut(Raw),
    ) -> Result<(), ApiError> {
        self.cx.api.visit(&Resource::known(kind).collection_path(namespace), each).await
    }

    async fn visit_if_served(
        &self,
        kind: &str,
        namespace: &str,
        each: impl FnMut(Raw),
    ) -> Result<(), ApiError> {
        let found = self.visit(kind, namespace, each).await;
        found.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }
}

fn spare(outputs: &mut Outputs, read: &Read) {
    match read {
        Read::Source(id) => _ = outputs.remove(id),
        _ => outputs.retain(|id, meta| !read.covers(id, &meta.labels)),
    }
}

fn watch_pods(cx: &Context, namespace: &str) -> (Arc<Store<NamesInUse>>, Watch) {
    let unused = cx.watches.unused.clone();
    let listener = move |Change { id, old, new }: Change<'_, NamesInUse>| {
        for name in old.iter().chain(&new).flat_map(|pod| &pod.0) {
            OUTPUT_KINDS
                .iter()
                .for_each(|kind| unused.named(&ObjectId::new(kind, &id.namespace, name)));
        }
    };
    let scope = Scope { namespace: namespace.to_owned(), ..Scope::default() };
    let store = Store::new(&cx.api, Resource::known("Pod"), scope, Box::new(listener));
    let watch = Watch::start(&store);
    (store, watch)
}
