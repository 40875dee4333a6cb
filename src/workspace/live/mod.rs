//! A cluster is read with the user's rights. Each object is read once, and handed on as a manifest.

mod artifacts;
mod tunnel;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::runtime::Runtime;

pub use artifacts::Downloads;

use super::local::Manifest;
use super::memo::Memo;
use crate::api::{
    Failure, InputSource, LabelSelector, ObjectId, ObjectsRef, Reason, StackStatus, names,
};
use crate::cluster::{Api, Detail, Resource, find_resource, read_objects};
use crate::values::Origin;

type Listed = Result<Arc<Vec<Manifest>>, Failure>;
type ByInput = HashMap<ObjectId, Vec<Manifest>>;

pub struct LiveCluster {
    runtime: Runtime,
    pub api: Api,
    downloads: Downloads,
    objects: Memo<ObjectId, Result<Option<Manifest>, Failure>>,
    /// The ids in these keys have no name.
    lists: Memo<(ObjectId, LabelSelector), Listed>,
    /// Each namespace has its releases, filed by the inputs that they name.
    consumers: Memo<String, Result<Arc<ByInput>, Failure>>,
    others: Memo<(ObjectsRef, String), Result<Vec<Json>, Failure>>,
    /// Each entry is a namespace and a source that the controller has let it read.
    admitted: Mutex<HashSet<(String, InputSource)>>,
}

impl LiveCluster {
    /// `api` runs on `runtime`.
    pub fn new(runtime: Runtime, api: Api, downloads: Downloads) -> Self {
        let (objects, lists, consumers, others, admitted) = Default::default();
        Self { runtime, api, downloads, objects, lists, consumers, others, admitted }
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// An empty namespace means all of them.
    pub fn stacks(&self, namespace: &str) -> Result<Vec<Manifest>, Failure> {
        let stacks = self.list(names::VALUE_STACK, namespace, &LabelSelector::default())?;
        if stacks.is_empty() {
            self.block_on(find_resource(&self.api, names::API_VERSION, names::VALUE_STACK))?;
        }
        for stack in stacks.iter() {
            let status = StackStatus::deserialize(&stack.object["status"]).unwrap_or_default();
            if status.header.conditions.ready().is_some_and(|ready| ready.reason != "AccessDenied")
            {
                let read =
                    status.inputs.into_iter().map(|it| (stack.meta.namespace.clone(), it.source));
                self.admitted.lock().extend(read);
            }
        }
        Ok(stacks.to_vec())
    }

    /// The controller's flags may share a source without a mark on it. A stack's status shows that.
    pub(super) fn admits(&self, namespace: &str, source: &ObjectId) -> bool {
        self.admitted.lock().contains(&(namespace.to_owned(), InputSource::new(source, namespace)))
    }

    /// The kind must be one that [`Resource::known`] knows.
    pub fn object(&self, id: &ObjectId) -> Result<Option<Manifest>, Failure> {
        self.objects.get(id, || {
            let resource = Resource::known(&id.kind);
            let path = resource.path(&id.namespace, &id.name);
            let found = self.block_on(self.api.get(&path, Detail::Whole));
            let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
            found.map(|object| manifest(&resource, object)).transpose()
        })
    }

    /// A kind that is not served has no objects.
    pub fn list(&self, kind: &str, namespace: &str, selector: &LabelSelector) -> Listed {
        self.lists.get(&(ObjectId::new(kind, namespace, ""), selector.clone()), || {
            let resource = Resource::known(kind);
            let (path, selector) = (resource.collection_path(namespace), selector.to_string());
            let found = self.block_on(self.api.list_if_served(&path, &selector, Detail::Whole));
            let found = found.map_err(|error| error.failure(format_args!("list {kind}s")))?;
            let found = found.into_iter().map(|object| manifest(&resource, object));
            let found = found.collect::<Result<Vec<_>, _>>()?;
            for one in found.iter().filter(|_| !selector.is_empty()) {
                _ = self.objects.get(&one.id(), || Ok(Some(one.clone())));
            }
            Ok(Arc::new(found))
        })
    }

    /// A consumer is a HelmRelease that names the object in `valuesFrom`.
    pub(super) fn consumers(&self, input: &ObjectId) -> Result<Vec<Manifest>, Failure> {
        let by_input = self.consumers.get(&input.namespace, || {
            let mut by_input = ByInput::new();
            let all =
                self.list(names::HELM_RELEASE, &input.namespace, &LabelSelector::default())?;
            for release in all.iter() {
                for input in release.values_from().collect::<HashSet<_>>() {
                    by_input.entry(input).or_default().push(release.clone());
                }
            }
            Ok(Arc::new(by_input))
        })?;
        Ok(by_input.get(input).cloned().unwrap_or_default())
    }

    /// An `objects` layer is read with the user's rights in place of the service account's.
    pub(super) fn objects(
        &self,
        wanted: &ObjectsRef,
        namespace: &str,
    ) -> Result<Vec<Json>, Failure> {
        self.others.get(&(wanted.clone(), namespace.to_owned()), || {
            self.block_on(async {
                let resource = find_resource(&self.api, &wanted.api_version, &wanted.kind).await?;
                read_objects(&self.api, &resource, namespace, wanted).await
            })
        })
    }
}

fn manifest(resource: &Resource, mut object: Json) -> Result<Manifest, Failure> {
    if !object["metadata"].is_object() {
        let message =
            format!("the cluster sent an object of the kind {} without metadata", resource.kind);
        return Err(Failure::new(Reason::ApiFailed, message));
    }
    // The items of a list of a built-in kind lack these.
    object["apiVersion"] = resource.api_version.as_str().into();
    object["kind"] = resource.kind.as_str().into();
    let origin = Origin { file: "the cluster".into(), ..Origin::default() };
    Manifest::new(object, "", origin.into(), 0)
}
