//! Objects of any kind, read and followed with a service account's rights.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::Value;

use super::index::collection;
use super::{Api, Change, Detail, Health, Index, Interest, Resource, Scope, Store, Wake, Watch};
use crate::api::{Failure, Meta, ObjectId, ObjectsRef, Reason};

/// How long, at most, a revoked right goes unnoticed.
const RECONNECT_SECONDS: u32 = 20;
const LARGEST_LIST_MIB: usize = 32;

/// A service account, with a client that has its rights.
pub struct Account {
    pub id: ObjectId,
    pub api: Api,
}

impl Account {
    pub fn new(api: &Api, namespace: &str, name: &str) -> Self {
        let id = ObjectId::new("ServiceAccount", namespace, name);
        Self { id, api: api.acting_as(namespace, name) }
    }
}

pub async fn find_resource(api: &Api, api_version: &str, kind: &str) -> Result<Resource, Failure> {
    let found = api.discover(api_version, kind).await;
    let resource = found.map_err(|error| error.failure(format_args!("look up {api_version}")))?;
    resource.ok_or_else(|| {
        let message = format!(
            "the cluster has no kind {kind} in {api_version}; install its CRD or correct the name"
        );
        Failure::new(Reason::SourceNotFound, message)
    })
}

/// Reads what a reference names, with whatever rights `api` has.
pub async fn read_objects(
    api: &Api,
    resource: &Resource,
    namespace: &str,
    reference: &ObjectsRef,
) -> Result<Vec<Value>, Failure> {
    let found = match &reference.name {
        Some(name) => api
            .get(&resource.path(namespace, name), Detail::Whole)
            .await
            .map(|one| Some(Vec::from_iter(one))),
        None => {
            let selector = reference.selector.as_ref().map(ToString::to_string).unwrap_or_default();
            let path = resource.collection_path(namespace);
            api.list_within(&path, &selector, Detail::Whole, LARGEST_LIST_MIB << 20).await
        }
    };
    let found = found.map_err(|error| error.failure(format_args!("read {}", resource.plural)))?;
    let mut objects: Vec<Value> = found.ok_or_else(|| {
        let message = format!(
            "the selected {} are more than {LARGEST_LIST_MIB} MiB; narrow the selector",
            resource.plural
        );
        Failure::new(Reason::LimitExceeded, message)
    })?;
    // The items of a list of a built-in kind lack these.
    for object in objects.iter_mut().filter_map(Value::as_object_mut) {
        object.insert("apiVersion".to_owned(), resource.api_version.clone().into());
        object.insert("kind".to_owned(), resource.kind.clone().into());
    }
    Ok(objects)
}

pub struct Foreign {
    api: Api,
    index: Arc<Index>,
    resources: Mutex<HashMap<(String, String), Resource>>,
    /// One watch per account, kind and namespace, by its topic.
    watches: Mutex<HashMap<ObjectId, Watch>>,
}

impl Foreign {
    pub fn new(api: &Api, index: &Arc<Index>) -> Self {
        Self {
            api: api.clone(),
            index: index.clone(),
            resources: Mutex::default(),
            watches: Mutex::default(),
        }
    }

    pub async fn resource(&self, api_version: &str, kind: &str) -> Result<Resource, Failure> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(resource) = self.resources.lock().get(&key) {
            return Ok(resource.clone());
        }
        let resource = find_resource(&self.api, api_version, kind).await?;
        self.resources.lock().insert(key, resource.clone());
        Ok(resource)
    }

    /// Reads the objects, and wakes `who` when they or the account's rights change.
    pub async fn read(
        &self,
        who: &ObjectId,
        account: &Account,
        reference: &ObjectsRef,
    ) -> Result<Vec<Value>, Failure> {
        let resource = self.resource(&reference.api_version, &reference.kind).await?;
        let namespace = reference.namespace.as_deref().unwrap_or(&who.namespace);
        let all = self.follow(who, account, &resource, namespace);
        match (&reference.name, &reference.selector) {
            (Some(name), _) => {
                let one = all.sibling(name);
                self.index.subscribe(who, &one, Interest::Object)
            }
            (None, selector) => {
                let selector = selector.clone().unwrap_or_default();
                self.index.subscribe(who, &all, Interest::Labels(selector))
            }
        };
        let objects = read_objects(&account.api, &resource, namespace, reference).await;
        if !objects.as_ref().is_ok_and(|objects| !objects.is_empty()) {
            // Its CRD may be gone, which is not the same as having no objects.
            self.resources.lock().remove(&(resource.api_version, resource.kind));
            self.resource(&reference.api_version, &reference.kind).await?;
        }
        objects.map_err(|failure| match failure.reason {
            Reason::AccessDenied => Failure::new(
                failure.reason,
                format!("{}; grant {} get, list and watch", failure.message, account.id),
            ),
            _ => failure,
        })
    }

    /// Keeps a watch running while `who` renews this, and returns its collection topic.
    pub fn follow(
        &self,
        who: &ObjectId,
        account: &Account,
        resource: &Resource,
        namespace: &str,
    ) -> ObjectId {
        let namespace = if resource.namespaced { namespace } else { "" };
        let kind = format!("{}/{} as {}", resource.api_version, resource.plural, account.id);
        let topic = collection(&kind, namespace);
        self.index.subscribe(who, &topic, Interest::Object);
        let mut watches = self.watches.lock();
        watches.entry(topic.clone()).or_insert_with(|| self.watch(account, resource, &topic));
        topic
    }

    fn watch(&self, account: &Account, resource: &Resource, topic: &ObjectId) -> Watch {
        let listed = Arc::new(AtomicBool::new(false));
        let (index, kind, is_listed) = (self.index.clone(), topic.kind.clone(), listed.clone());
        let listener = move |change: Change<'_, Meta>| {
            if is_listed.load(Ordering::Relaxed) {
                let id = ObjectId::new(&kind, &change.id.namespace, &change.id.name);
                index.object_changed(&id, &change.labels(), Wake::Edit);
            }
        };
        let scope = Scope { namespace: topic.namespace.clone(), ..Scope::default() };
        let store = Store::new(&account.api, resource.clone(), scope, Box::new(listener));
        let (index, topic) = (self.index.clone(), topic.clone());
        // Waking on every attempt also serves an account that may read but not watch.
        Watch::start_with(&store, Some(RECONNECT_SECONDS), move |health| {
            listed.fetch_or(health == Health::Synced, Ordering::Relaxed);
            if health != Health::Failing {
                index.object_changed(&topic, &[], Wake::Input);
            }
        })
    }

    pub fn stop_unused_watches(&self) {
        self.watches.lock().retain(|topic, _| self.index.has_subscribers(topic));
    }
}

impl Change<'_, Meta> {
    /// The labels before and after.
    pub fn labels(&self) -> Vec<&crate::api::Pairs> {
        self.old.iter().chain(&self.new).map(|meta| &meta.labels).collect()
    }
}
