//! Objects of any kind, read and watched with a service account's rights.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::Value;

use crate::api::{Failure, Meta, ObjectId, ObjectsRef, Reason};
use crate::cluster::{
    Account, Api, Change, Health, Resource, Scope, Store, Watch, find_resource, read_objects,
};
use crate::controller::index::{Index, Interest, Topic};
use crate::controller::queue::Wake;

/// A revoked right goes unnoticed for this long at most.
const RECONNECT_SECONDS: u32 = 20;

pub struct AccountWatches {
    api: Api,
    index: Arc<Index>,
    resources: Mutex<HashMap<(String, String), Resource>>,
    /// There is one watch for each account, kind and namespace.
    watches: Mutex<HashMap<Topic, Watch>>,
}

impl AccountWatches {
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
        let namespace = if resource.namespaced { namespace } else { "" };
        let topic = Topic::AsAccount(Arc::new((
            account.id.clone(),
            resource.clone(),
            namespace.to_owned(),
        )));
        let interest = match &reference.name {
            Some(name) => Interest::Name(name.clone()),
            None => Interest::Labels(reference.selector.clone().unwrap_or_default()),
        };
        self.index.subscribe(who, topic.clone(), interest);
        let watch = || self.watch(account, &resource, namespace, topic.clone());
        self.watches.lock().entry(topic.clone()).or_insert_with(watch);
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

    fn watch(
        &self,
        account: &Account,
        resource: &Resource,
        namespace: &str,
        topic: Topic,
    ) -> Watch {
        let listed = Arc::new(AtomicBool::new(false));
        let (index, all, is_listed) = (self.index.clone(), topic.clone(), listed.clone());
        let listener = move |change: Change<'_, Meta>| {
            if is_listed.load(Ordering::Relaxed) {
                index.member_changed(&all, &change);
            }
        };
        let scope = Scope { namespace: namespace.to_owned(), ..Scope::default() };
        let store = Store::new(&account.api, resource.clone(), scope, Box::new(listener));
        let index = self.index.clone();
        // Waking on every attempt also serves an account that may read but not watch.
        Watch::start_with(&store, Some(RECONNECT_SECONDS), move |health| {
            listed.fetch_or(health == Health::Synced, Ordering::Relaxed);
            if health != Health::Failing {
                index.changed(topic.clone(), Wake::Input);
            }
        })
    }

    pub fn stop_unused_watches(&self) {
        self.watches.lock().retain(|topic, _| self.index.has_subscribers(topic));
    }
}
