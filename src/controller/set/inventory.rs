//! The objects that are marked as one set's, followed with the rights of its account.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::current::{Set, objects};
use crate::api::{Failure, Meta, ObjectId, Place, Reason, group_of, names};
use crate::cluster::{Change, Detail, Health, Raw, Scope, Store, Watch, Watched};
use crate::controller::queue::Wake;
use crate::render::set::{Address, Generated, Row, marks};

/// Each takes a connection to the API server.
const MOST_PLACES: usize = 1000;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct LiveObject {
    pub meta: Meta,
    pub version: u64,
    /// It changes with all that a set can apply, but not with a status or a signal.
    pub stamp: u64,
}

impl Watched for LiveObject {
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
        Self { meta: meta.slim(), version, stamp: hasher.finish() }
    }
}

/// The set's objects of one kind in one namespace.
pub struct KindWatch {
    pub store: Arc<Store<LiveObject>>,
    account: ObjectId,
    watch: Watch,
}

/// One of the set's objects in the cluster.
pub struct Owned {
    pub place: Place,
    pub address: Address,
    pub path: String,
    pub live: Arc<LiveObject>,
}

#[derive(Default)]
pub struct Inventory {
    /// The set has, or may have, objects in these places.
    places: BTreeSet<Place>,
    watches: BTreeMap<Place, KindWatch>,
    /// These places cannot be looked at.
    unseen: BTreeMap<Place, Failure>,
}

impl Inventory {
    pub fn remember(&mut self, places: &[Place]) {
        self.places.extend(places.iter().cloned());
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.places.iter()
    }

    /// Forgets the places that are neither `wanted` nor in use. It fails if one of them cannot be looked at.
    pub fn narrow(&mut self, set: &ObjectId, wanted: &BTreeSet<Place>) -> Result<(), Failure> {
        let used: BTreeSet<Place> = self.owned(set).into_iter().map(|it| it.place).collect();
        self.places
            .retain(|at| wanted.contains(at) || used.contains(at) || self.unseen.contains_key(at));
        let unseen = self.places.difference(wanted).find_map(|place| self.unseen.get(place));
        unseen.cloned().map_or(Ok(()), Err)
    }

    /// Watches the known places and those of the rows, and returns the latter once they are listed.
    pub async fn look(&mut self, set: &Set<'_>, rows: &[Row]) -> BTreeSet<Place> {
        let (account, wanted) = (&set.account, objects(rows).map(Generated::place).collect());
        let all: Vec<Place> = self.places.union(&wanted).cloned().collect();
        self.watches
            .retain(|at, watched| watched.account == account.id && all.binary_search(at).is_ok());
        self.unseen.clear();
        for place in all {
            if !self.watches.contains_key(&place) {
                match self.open(set, &place).await {
                    Ok(watched) => _ = self.watches.insert(place, watched),
                    Err(failure) => _ = self.unseen.insert(place, failure),
                }
            }
        }
        let lists = self.watches.values().map(|it| it.watch.until(|now| now != Health::Starting));
        _ = tokio::time::timeout(LIST_TIMEOUT, futures::future::join_all(lists)).await;
        for (place, watched) in &self.watches {
            match watched.trouble(place) {
                None => _ = self.places.insert(place.clone()),
                Some(failure) => _ = self.unseen.insert(place.clone(), failure),
            }
        }
        // The objects of a kind go with it.
        let is_gone = |failure: &Failure| failure.reason == Reason::SourceNotFound;
        self.places.retain(|place| !self.unseen.get(place).is_some_and(is_gone));
        wanted
    }

    async fn open(&self, set: &Set<'_>, place: &Place) -> Result<KindWatch, Failure> {
        let Set { cx, id: set, account, .. } = set;
        if self.watches.len() >= MOST_PLACES {
            let message = format!("a set has at most {MOST_PLACES} pairs of kind and namespace");
            return Err(Failure::new(Reason::LimitExceeded, format!("{message}; split it")));
        }
        let resource = cx.watches.as_account.resource(&place.api_version, &place.kind).await?;
        if !resource.namespaced && place.namespace != set.namespace {
            let message =
                format!("the kind {} has no namespace; remove it from the template", place.kind);
            return Err(Failure::new(Reason::TemplateFailed, message));
        }
        let (queue, id) = (cx.index.queue(&set.kind), set.clone());
        let wake = move || queue.wake(&id, Wake::Output);
        let on_change = wake.clone();
        let listener = move |Change { old, new, .. }: Change<'_, LiveObject>| {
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
        Ok(KindWatch { store, account: account.id.clone(), watch })
    }

    /// The place must be one that [`Self::look`] was told of.
    pub fn watched(&self, place: &Place) -> Result<&KindWatch, Failure> {
        let watched = self.watches.get(place).filter(|_| !self.unseen.contains_key(place));
        watched.ok_or_else(|| {
            let unknown = || Failure::new(Reason::ApiFailed, "the objects were not listed");
            self.unseen.get(place).cloned().unwrap_or_else(unknown)
        })
    }

    pub fn owned(&self, set: &ObjectId) -> Vec<Owned> {
        let is_ours = |live: &LiveObject| marks::owner(&live.meta).as_ref() == Some(set);
        let mut owned = Vec::new();
        for (place, watched) in self.watches.iter().filter(|(at, _)| !self.unseen.contains_key(at))
        {
            owned.extend(watched.store.find_all(is_ours).into_iter().map(|(id, live)| {
                let path = watched.store.path(&id);
                let id = ObjectId::new(&id.kind, &place.namespace, &id.name);
                let address = (group_of(&place.api_version).to_owned(), id);
                Owned { place: place.clone(), address, path, live }
            }));
        }
        owned
    }

    /// Stops the watches, and remembers the places.
    pub fn close(&mut self) {
        self.watches.clear();
    }
}

impl KindWatch {
    pub fn get(&self, id: &ObjectId) -> Option<Arc<LiveObject>> {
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
