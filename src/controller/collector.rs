//! Deletes outputs that no stack writes, once no HelmRelease or Pod has named them for a while.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::context::Context;
use super::stack::Stored;
use crate::api::flux::ReleaseSpec;
use crate::api::{Meta, ObjectId, StackSpec, StackStatus, names};
use crate::cluster::kinds::Decoded;
use crate::cluster::{ApiError, Change, Detail, Raw, Resource, Scope, Store, Watch, Watched};
use crate::plan::output::Managed;

const SWEEPS_PER_TTL: u32 = 5;
const OUTPUT_KINDS: [&str; 2] = [names::SECRET, names::CONFIG_MAP];

/// The outputs that no stack writes, each with when it was last named. A restart starts them anew.
#[derive(Default)]
pub struct Unused(Mutex<HashMap<ObjectId, Instant>>);

impl Unused {
    pub fn touch(&self, id: &ObjectId) {
        if let Some(named_at) = self.0.lock().get_mut(id) {
            *named_at = Instant::now();
        }
    }
}

/// The names of the Secrets and ConfigMaps that a Pod uses.
struct PodInputs(BTreeSet<String>);

impl Watched for PodInputs {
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
    stacks: &'a Store<Stored>,
    /// Pods are watched only where an output is unused, so that a short-lived one counts too.
    pods: HashMap<String, (Arc<Store<PodInputs>>, Watch)>,
}

pub async fn run(cx: &Context, stacks: &Store<Stored>) {
    let mut collector = Collector { cx, stacks, pods: HashMap::new() };
    let period = (cx.options.unused_output_ttl.0 / SWEEPS_PER_TTL).max(Duration::from_millis(100));
    loop {
        tokio::time::sleep(period).await;
        collector.sweep().await;
    }
}

impl Collector<'_> {
    async fn sweep(&mut self) {
        let mut unused = BTreeMap::new();
        for (namespace, outputs) in self.candidates() {
            match self.not_written(&namespace, outputs).await {
                Ok(outputs) if outputs.is_empty() => {}
                Ok(outputs) => _ = unused.insert(namespace, outputs),
                Err(error) => {
                    tracing::debug!(namespace, %error, "cannot tell which outputs are unused")
                }
            }
        }
        self.pods.retain(|namespace, _| unused.contains_key(namespace));
        {
            let mut clocks = self.cx.unused.0.lock();
            let ids = unused.values().flat_map(BTreeMap::keys);
            *clocks =
                ids.map(|id| (id.clone(), *clocks.get(id).unwrap_or(&Instant::now()))).collect();
        }
        for (namespace, outputs) in unused {
            if let Err(error) = self.delete_expired(&namespace, outputs).await {
                tracing::warn!(namespace, %error, "cannot delete unused outputs");
            }
        }
    }

    /// Outputs that no stack of this process reads or writes, by namespace.
    fn candidates(&self) -> BTreeMap<String, BTreeMap<ObjectId, Arc<Meta>>> {
        let mut candidates = BTreeMap::<_, BTreeMap<_, _>>::new();
        for kind in OUTPUT_KINDS {
            let ours = [names::STACK, names::TOKEN, names::MANAGED];
            let is_output = |meta: &Meta| ours.iter().all(|key| meta.annotation(key).is_some());
            for (id, meta) in self.cx.sources.objects(kind).find_all(is_output) {
                if !self.cx.index.has_subscribers(&id) && !Managed::of(&meta).orphan {
                    candidates.entry(id.namespace.clone()).or_default().insert(id, meta);
                }
            }
        }
        candidates
    }

    /// Asks the API server, which also knows other shards, and fails once the CRD is uninstalled.
    async fn not_written(
        &self,
        namespace: &str,
        mut outputs: BTreeMap<ObjectId, Arc<Meta>>,
    ) -> Result<BTreeMap<ObjectId, Arc<Meta>>, ApiError> {
        for raw in self.list(&self.stacks.resource, namespace).await? {
            let Decoded { object: stack, problem } =
                Decoded::<StackSpec, StackStatus>::decode(raw, None);
            if problem.is_some() {
                outputs
                    .retain(|_, meta| meta.annotation(names::STACK) != Some(&stack.metadata.name));
            }
            let last = stack.status.output.iter();
            let last =
                last.map(|output| ObjectId::new(output.kind.as_str(), namespace, &output.name));
            let read = stack.spec.all_layers().filter_map(|layer| layer.source_ref.as_ref());
            for id in last.chain(read.map(|source| source.id(namespace))).chain([stack.output_id()])
            {
                outputs.remove(&id);
            }
        }
        Ok(outputs)
    }

    async fn delete_expired(
        &mut self,
        namespace: &str,
        mut outputs: BTreeMap<ObjectId, Arc<Meta>>,
    ) -> Result<(), ApiError> {
        let cx = self.cx;
        let (pods, watch) =
            self.pods.entry(namespace.to_owned()).or_insert_with(|| watch_pods(cx, namespace));
        for id in outputs.keys() {
            let in_pod = || !pods.find_all(|pod| pod.0.contains(&id.name)).is_empty();
            if !watch.is_complete() || !cx.releases.consumers(id).is_empty() || in_pod() {
                cx.unused.touch(id);
            }
        }
        let ttl = cx.options.unused_output_ttl.0;
        outputs.retain(|id, _| cx.unused.0.lock().get(id).is_some_and(|at| at.elapsed() >= ttl));
        if outputs.is_empty() {
            return Ok(());
        }

        // A watch can lag, and a deletion cannot be undone.
        let mut named = BTreeSet::new();
        for pod in self.list(&Resource::known("Pod"), namespace).await? {
            named.extend(PodInputs::decode(pod, None).0);
        }
        let releases = match self.list(&cx.releases.store.resource, namespace).await {
            Err(error) if error.is_not_found() => Vec::new(),
            releases => releases?,
        };
        let specs = releases.iter().filter_map(|release| release.spec::<ReleaseSpec>().ok());
        named.extend(specs.flat_map(|spec| spec.values_from).map(|reference| reference.name));
        for (id, meta) in outputs {
            if named.contains(&id.name) {
                cx.unused.touch(&id);
            } else if cx.may_write() {
                cx.api
                    .delete(&cx.sources.objects(&id.kind).path(&id), &meta.resource_version)
                    .await?;
                tracing::info!(output = %id, "deleted an unused output");
            }
        }
        Ok(())
    }

    async fn list(&self, resource: &Resource, namespace: &str) -> Result<Vec<Raw>, ApiError> {
        self.cx.api.list(&resource.collection_path(namespace), "", Detail::Whole).await
    }
}

fn watch_pods(cx: &Context, namespace: &str) -> (Arc<Store<PodInputs>>, Watch) {
    let unused = cx.unused.clone();
    let listener = move |Change { id, old, new }: Change<'_, PodInputs>| {
        for name in old.iter().chain(&new).flat_map(|pod| &pod.0) {
            OUTPUT_KINDS
                .iter()
                .for_each(|kind| unused.touch(&ObjectId::new(kind, &id.namespace, name)));
        }
    };
    let scope = Scope { namespace: namespace.to_owned(), ..Scope::default() };
    let store = Store::new(&cx.api, Resource::known("Pod"), scope, Box::new(listener));
    let watch = Watch::start(&store);
    (store, watch)
}
