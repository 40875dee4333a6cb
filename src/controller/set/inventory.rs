//! The objects that are marked as one set's, followed with the rights of its account.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::api::{Failure, Meta, ObjectId, Place, Reason, group_of, names};
use crate::cluster::foreign::Account;
use crate::cluster::kinds::slim;
use crate::cluster::{Change, Detail, Health, Raw, Scope, Store, Wake, Watch, Watched};
use crate::controller::context::Context;
use crate::render::set::{Address, marks};

/// Each takes a connection to the API server.
const MOST_PLACES: usize = 1000;
const LIST_PATIENCE: Duration = Duration::from_secs(30);

pub struct Live {
    pub meta: Meta,
    pub version: u64,
    /// Changes with all that a set can apply, but not with a status or a signal.
    pub stamp: u64,
}

impl Watched for Live {
    const DETAIL: Detail = Detail::Metadata;

    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        let (version, meta) = (raw.version(), raw.metadata);
        // A kind without a generation has only its version to tell of a change.
        let content = u64::try_from(meta.generation).ok().filter(|n| *n > 0).unwrap_or(version);
        let mut hasher = DefaultHasher::new();
        (&meta.uid, content, &meta.labels, &meta.deletion_timestamp).hash(&mut hasher);
        let is_signal =
            |key: &str| key == names::REQUESTED_AT || key.starts_with(names::SIGNAL_PREFIX);
        meta.annotations
            .iter()
            .filter(|(key, _)| !is_signal(key))
            .for_each(|it| it.hash(&mut hasher));
        Self { meta: slim(meta), version, stamp: hasher.finish() }
    }
}

/// The set's objects of one kind in one namespace.
pub struct Shelf {
    pub store: Arc<Store<Live>>,
    account: ObjectId,
    watch: Watch,
}

/// One of the set's objects in the cluster.
pub struct Owned {
    pub place: Place,
    pub address: Address,
    pub path: String,
    pub live: Arc<Live>,
}

#[derive(Default)]
pub struct Inventory {
    /// Where the set has, or may have, objects.
    pub places: BTreeSet<Place>,
    shelves: BTreeMap<Place, Shelf>,
    /// The places that cannot be looked at.
    pub unseen: BTreeMap<Place, Failure>,
}

impl Inventory {
    /// Follows the known places and the `wanted` ones, and waits for their first lists.
    pub async fn look(
        &mut self,
        cx: &Context,
        set: &ObjectId,
        account: &Account,
        wanted: &BTreeSet<Place>,
    ) {
        let all: Vec<Place> = self.places.union(wanted).cloned().collect();
        self.shelves
            .retain(|at, shelf| shelf.account == account.id && all.binary_search(at).is_ok());
        self.unseen.clear();
        for place in all {
            if !self.shelves.contains_key(&place) {
                match self.open(cx, set, account, &place).await {
                    Ok(shelf) => _ = self.shelves.insert(place, shelf),
                    Err(failure) => _ = self.unseen.insert(place, failure),
                }
            }
        }
        let lists = self.shelves.values().map(|it| it.watch.until(|now| now != Health::Starting));
        _ = tokio::time::timeout(LIST_PATIENCE, futures::future::join_all(lists)).await;
        for (place, shelf) in &self.shelves {
            match shelf.trouble(place) {
                None => _ = self.places.insert(place.clone()),
                Some(failure) => _ = self.unseen.insert(place.clone(), failure),
            }
        }
        // The objects of a kind go with it.
        let is_gone = |failure: &Failure| failure.reason == Reason::SourceNotFound;
        self.places.retain(|place| !self.unseen.get(place).is_some_and(is_gone));
    }

    async fn open(
        &self,
        cx: &Context,
        set: &ObjectId,
        account: &Account,
        place: &Place,
    ) -> Result<Shelf, Failure> {
        if self.shelves.len() >= MOST_PLACES {
            let message = format!("a set has at most {MOST_PLACES} pairs of kind and namespace");
            return Err(Failure::new(Reason::LimitExceeded, format!("{message}; split it")));
        }
        let resource = cx.sources.foreign.resource(&place.api_version, &place.kind).await?;
        if !resource.namespaced && place.namespace != set.namespace {
            let message =
                format!("the kind {} has no namespace; remove it from the template", place.kind);
            return Err(Failure::new(Reason::TemplateFailed, message));
        }
        let (queue, id) = (cx.index.queue(&set.kind), set.clone());
        let wake = move || queue.wake(&id, Wake::Output);
        let on_change = wake.clone();
        let listener = move |Change { old, new, .. }: Change<'_, Live>| {
            if old.map(|live| live.stamp) != new.map(|live| live.stamp) {
                on_change();
            }
        };
        let selector = format!("{}={}", marks::SET_ID, marks::set_id(set));
        let scope = Scope { namespace: place.namespace.clone(), selector };
        let store = Store::new(&account.api, resource, scope, Box::new(listener));
        let last = Mutex::new(Health::Starting);
        let watch = Watch::start_with(&store, None, move |health| {
            if std::mem::replace(&mut *last.lock(), health) != health {
                wake();
            }
        });
        Ok(Shelf { store, account: account.id.clone(), watch })
    }

    /// For a place that [`Self::look`] was told of.
    pub fn shelf(&self, place: &Place) -> Result<&Shelf, Failure> {
        let shelf = self.shelves.get(place).filter(|_| !self.unseen.contains_key(place));
        shelf.ok_or_else(|| {
            let unknown = || Failure::new(Reason::ApiFailed, "the objects were not listed");
            self.unseen.get(place).cloned().unwrap_or_else(unknown)
        })
    }

    pub fn owned(&self, set: &ObjectId) -> Vec<Owned> {
        let is_ours = |live: &Live| marks::owner(&live.meta).as_ref() == Some(set);
        let mut owned = Vec::new();
        for (place, shelf) in self.shelves.iter().filter(|(at, _)| !self.unseen.contains_key(at)) {
            owned.extend(shelf.store.find_all(is_ours).into_iter().map(|(id, live)| {
                let path = shelf.store.path(&id);
                let id = ObjectId::new(&id.kind, &place.namespace, &id.name);
                let address = (group_of(&place.api_version).to_owned(), id);
                Owned { place: place.clone(), address, path, live }
            }));
        }
        owned
    }

    /// Stops the watches, and remembers the places.
    pub fn close(&mut self) {
        self.shelves.clear();
    }
}

impl Shelf {
    pub fn get(&self, id: &ObjectId) -> Option<Arc<Live>> {
        let namespace = if self.store.resource.namespaced { &id.namespace } else { "" };
        self.store.get(&ObjectId::new(&id.kind, namespace, &id.name))
    }

    fn trouble(&self, Place { api_version, kind, namespace }: &Place) -> Option<Failure> {
        let what = format!("{} in {namespace}", self.store.resource.plural);
        let (reason, message) = match *self.watch.health.borrow() {
            Health::Synced => return None,
            Health::NoSuchKind => (
                Reason::SourceNotFound,
                format!("the cluster has no kind {kind} in {api_version}; install its CRD"),
            ),
            Health::Forbidden => (
                Reason::AccessDenied,
                format!(
                    "cannot list {what}; grant {} get, list, watch, create, patch and delete",
                    self.account
                ),
            ),
            Health::Starting | Health::Failing => {
                (Reason::ApiFailed, format!("cannot list {what}"))
            }
        };
        Some(Failure::new(reason, message))
    }
}
