//! A copy of one kind's objects, fed by a watch and by valfold's own reads and writes.
//!
//! A watch can lag without a sign. So the copy decides only what to wake; a result is built from
//! [`Store::read`], which answers with a state no older than the caller demands.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::room::Room;
use super::{Api, ApiError, Detail, Raw, Resource};
use crate::api::ObjectId;

const MOST_CONFIRMATIONS: usize = 4096;
const MOST_DELETIONS: usize = 256;
const MOST_PROOFS: usize = 64;
const MOST_SHARED_READS: usize = 64;
/// A read waits this long for another of the same object, whose answer may serve it too.
const SHARED_READ_WAIT: Duration = Duration::from_millis(100);

/// What is kept of an object.
pub trait Watched: Send + Sync + Sized + 'static {
    const DETAIL: Detail = Detail::Whole;

    fn decode(raw: Raw, previous: Option<&Self>) -> Self;

    /// Estimates the bytes that `decode` would keep and `cut` would not. Flux's kinds have none,
    /// since Flux's own controllers hold all of each object, and run out of memory first.
    fn weight(_: &Raw) -> u64 {
        0
    }

    /// This stands in for an object for which its namespace has no room.
    fn cut(raw: Raw) -> Self {
        Self::decode(raw, None)
    }
}

pub struct Change<'a, T> {
    pub id: &'a ObjectId,
    pub old: Option<&'a T>,
    pub new: Option<&'a T>,
}

/// A listener is called in order, with the store locked, so it must not use this store.
pub type Listener<T> = Box<dyn Fn(Change<'_, T>) + Send + Sync>;

/// Which objects a store holds. Empty means all.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub namespace: String,
    pub selector: String,
}

struct Entry<T> {
    version: u64,
    value: Arc<T>,
    /// When the watch's latest list, or a call of ours, last showed that it exists.
    seen_at: Instant,
    /// This version came then, unless the object has not changed since a list first showed it.
    changed_at: Option<Instant>,
}

struct State<T> {
    objects: HashMap<ObjectId, Entry<T>>,
    room: Room,
    /// The highest version that the watch has delivered.
    watched_version: u64,
    /// Writes of ours whose echo will prove the watch current as of their start.
    proofs: VecDeque<(u64, Instant)>,
    current_as_of: Option<Instant>,
}

pub struct Store<T> {
    pub api: Api,
    pub resource: Resource,
    pub scope: Scope,
    state: Mutex<State<T>>,
    /// When the API server was last asked about an object, present or not.
    confirmed: quick_cache::sync::Cache<ObjectId, Instant>,
    /// The versions of recent deletions, which can overtake the answer to a call.
    deleted: quick_cache::sync::Cache<ObjectId, u64>,
    /// Whoever reads an object holds its lock.
    reads: quick_cache::sync::Cache<ObjectId, Arc<tokio::sync::Mutex<()>>>,
    /// The last [`Store::sync`] began then. It is locked during the next.
    synced_at: tokio::sync::Mutex<Option<Instant>>,
    listener: Listener<T>,
}

impl<T: Watched> Store<T> {
    pub fn new(api: &Api, resource: Resource, scope: Scope, listener: Listener<T>) -> Arc<Self> {
        let state = State {
            objects: HashMap::new(),
            room: Room::new(api.for_stores.clone()),
            watched_version: 0,
            proofs: VecDeque::new(),
            current_as_of: None,
        };
        Arc::new(Self {
            api: api.clone(),
            resource,
            scope,
            state: Mutex::new(state),
            confirmed: quick_cache::sync::Cache::new(MOST_CONFIRMATIONS),
            deleted: quick_cache::sync::Cache::new(MOST_DELETIONS),
            reads: quick_cache::sync::Cache::new(MOST_SHARED_READS),
            synced_at: Default::default(),
            listener,
        })
    }

    pub fn path(&self, id: &ObjectId) -> String {
        self.resource.path(&id.namespace, &id.name)
    }

    /// The copy, which may be stale.
    pub fn get(&self, id: &ObjectId) -> Option<Arc<T>> {
        self.state.lock().objects.get(id).map(|entry| entry.value.clone())
    }

    pub fn changed_at(&self, id: &ObjectId) -> Option<Instant> {
        self.state.lock().objects.get(id)?.changed_at
    }

    pub fn find_all(&self, wanted: impl Fn(&T) -> bool) -> Vec<(ObjectId, Arc<T>)> {
        let state = self.state.lock();
        let found = state.objects.iter().filter(|(_, entry)| wanted(&entry.value));
        found.map(|(id, entry)| (id.clone(), entry.value.clone())).collect()
    }

    /// The object as it was at `as_of` or later. Everyone woken by one event shares one request.
    pub async fn read(&self, id: &ObjectId, as_of: Instant) -> Result<Option<Arc<T>>, ApiError> {
        if self.is_confirmed(id, as_of) {
            return Ok(self.get(id));
        }
        let lock = self.reads.get(id).unwrap_or_default();
        self.reads.insert(id.clone(), lock.clone());
        let _reading = tokio::time::timeout(SHARED_READ_WAIT, lock.lock()).await;
        if !self.is_confirmed(id, as_of) {
            let asked_at = Instant::now();
            let found = self.api.get(&self.path(id), T::DETAIL).await?;
            self.confirm(id, found, asked_at);
        }
        Ok(self.get(id))
    }

    /// Lists the metadata of the objects with these labels, whether or not they are in the scope.
    pub async fn list(&self, selector: &str) -> Result<Vec<Raw>, ApiError> {
        let path = self.resource.collection_path(&self.scope.namespace);
        self.api.list_if_served(&path, selector, Detail::Metadata).await
    }

    /// Takes in every object of the scope as it was at `as_of` or later. Callers share one list.
    pub async fn sync(&self, as_of: Instant) -> Result<(), ApiError> {
        let mut synced_at = self.synced_at.lock().await;
        if synced_at.max(self.state.lock().current_as_of) < Some(as_of) {
            let asked_at = Instant::now();
            self.catch_up(&self.scope.selector).await?;
            *synced_at = Some(asked_at);
        }
        Ok(())
    }

    /// Takes in every object with these labels that the watch has yet to show as it is now. They
    /// must select nothing outside the scope.
    pub async fn catch_up(&self, selector: &str) -> Result<(), ApiError> {
        let asked_at = Instant::now();
        for listed in self.list(selector).await? {
            let id = listed.metadata.id(&self.resource.kind);
            let is_behind = || {
                let held = self.state.lock().objects.get(&id).map(|entry| entry.version);
                held.max(self.deleted.get(&id)) < Some(listed.version())
            };
            if is_behind()
                && let Some(raw) = self.api.get(&self.path(&id), T::DETAIL).await?
                && is_behind()
            {
                self.put(&mut self.state.lock(), &id, raw, false);
            }
            if !is_behind() && self.confirmed.get(&id) < Some(asked_at) {
                self.confirmed.insert(id, asked_at);
            }
        }
        Ok(())
    }

    pub fn is_confirmed(&self, id: &ObjectId, as_of: Instant) -> bool {
        self.state.lock().current_as_of >= Some(as_of) || self.confirmed.get(id) >= Some(as_of)
    }

    /// Takes in the answer to a request that started at `asked_at`.
    pub fn confirm(&self, id: &ObjectId, found: Option<Raw>, asked_at: Instant) {
        match found {
            Some(raw) => self.observe(raw),
            None => self.remove_if(id, |entry| entry.seen_at < asked_at),
        }
        self.confirmed.insert(id.clone(), asked_at);
    }

    /// Takes in an object that a call of ours returned.
    pub fn observe(&self, raw: Raw) {
        let id = raw.metadata.id(&self.resource.kind);
        let mut state = self.state.lock();
        let seen_at = state.objects.get(&id).map(|entry| entry.seen_at);
        let is_shard = !self.scope.selector.is_empty();
        if seen_at.is_some() || (!is_shard && self.deleted.get(&id) < Some(raw.version())) {
            self.put(&mut state, &id, raw, false);
        }
        // Only the watch knows whether an object is in the shard, so a call proves nothing to a list.
        if let (true, Some(entry), Some(seen_at)) = (is_shard, state.objects.get_mut(&id), seen_at)
        {
            entry.seen_at = seen_at;
        }
    }

    /// Writes a status that differs from the stored one.
    pub async fn set_status(
        &self,
        id: &ObjectId,
        uid: &str,
        status: Value,
    ) -> Result<(), ApiError> {
        let started = Instant::now();
        let written = self.api.set_status(&self.path(id), uid, status).await?;
        let version = written.version();
        self.observe(written);
        let mut state = self.state.lock();
        if state.proofs.len() < MOST_PROOFS {
            state.proofs.push_back((version, started));
        }
        state.advance(0);
        Ok(())
    }

    /// Reads those objects again that were cut and would fit now.
    pub(super) async fn restore_cut(&self) {
        let cut = self.state.lock().room.cut();
        for id in cut {
            let fits = self.state.lock().room.reserve(&id);
            if fits && let Ok(Some(raw)) = self.api.get(&self.path(&id), T::DETAIL).await {
                self.observe(raw);
            }
        }
    }

    pub(super) fn listed(&self, raw: Raw) {
        let id = raw.metadata.id(&self.resource.kind);
        self.put(&mut self.state.lock(), &id, raw, true);
    }

    /// Ends a list that started at `started`: what it did not show is gone.
    pub(super) fn list_ended(&self, started: Instant) {
        let state = &mut *self.state.lock();
        for (id, entry) in state.objects.extract_if(|_, entry| entry.seen_at < started) {
            state.room.release(&id);
            (self.listener)(Change { id: &id, old: Some(&entry.value), new: None });
        }
        // After a restore of etcd, versions start lower.
        state.watched_version = 0;
        state.proofs.clear();
        self.deleted.clear();
        state.current_as_of = Some(started);
    }

    pub(super) fn watched(&self, raw: Raw, deleted: bool) {
        let (id, version) = (raw.metadata.id(&self.resource.kind), raw.version());
        if deleted {
            self.deleted.insert(id.clone(), version);
            // An object that has left the shard still answers calls, with ever newer versions.
            let is_shard = !self.scope.selector.is_empty();
            self.remove_if(&id, |entry| is_shard || entry.version <= version);
            self.state.lock().advance(version);
            return;
        }
        let mut state = self.state.lock();
        if !state.objects.contains_key(&id) {
            // A late event can bring back an object that a read has found gone.
            self.confirmed.remove(&id);
        }
        self.put(&mut state, &id, raw, false);
        state.advance(version);
    }

    /// A list overrules what is held, unless that arrived a moment ago from a call of ours.
    fn put(&self, state: &mut State<T>, id: &ObjectId, raw: Raw, listed: bool) {
        let (version, seen_at) = (raw.version(), Instant::now());
        if let Some(held) = state.objects.get_mut(id) {
            let is_recent = seen_at.duration_since(held.seen_at).as_secs() < 5;
            let is_known = held.version == version && !state.room.reserve(id);
            if is_known || (held.version > version && (!listed || is_recent)) {
                held.seen_at = seen_at;
                return;
            }
        }
        let old = state.objects.get(id).map(|entry| entry.value.clone());
        let value = Arc::new(match state.room.admit(id, T::weight(&raw)) {
            true => T::decode(raw, old.as_deref()),
            false => T::cut(raw),
        });
        let changed_at = (old.is_some() || !listed).then_some(seen_at);
        let entry = Entry { version, value: value.clone(), seen_at, changed_at };
        state.objects.insert(id.clone(), entry);
        (self.listener)(Change { id, old: old.as_deref(), new: Some(&value) });
    }

    fn remove_if(&self, id: &ObjectId, outdated: impl FnOnce(&Entry<T>) -> bool) {
        let mut state = self.state.lock();
        if state.objects.get(id).is_some_and(outdated)
            && let Some(entry) = state.objects.remove(id)
        {
            state.room.release(id);
            (self.listener)(Change { id, old: Some(&entry.value), new: None });
        }
    }
}

impl<T> State<T> {
    fn advance(&mut self, version: u64) {
        self.watched_version = self.watched_version.max(version);
        while let Some((_, started)) =
            self.proofs.pop_front_if(|(version, _)| *version <= self.watched_version)
        {
            self.current_as_of = self.current_as_of.max(Some(started));
        }
    }
}

#[cfg(test)]
mod tests;
