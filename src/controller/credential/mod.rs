//! The controller of the generated credentials: one reconciler, with a watch and a queue per kind.

mod generator;
mod pass;
mod report;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::context::Context;
use crate::api::credential::{KINDS, Kind};
use crate::api::{ObjectId, names};
use crate::cluster::kinds::slim;
use crate::cluster::{Change, Index, Interest, Queue, Raw, Resource, Store, Wake, Watch, Watched};
use pass::{Memory, Pass};

pub struct Credentials(Vec<Arc<Reconciler>>);

impl Credentials {
    pub fn new(cx: &Arc<Context>) -> Self {
        Self(KINDS.iter().map(|kind| Reconciler::new(cx, kind)).collect())
    }

    /// A kind whose CRD is absent is picked up once it is installed.
    pub fn watch(&self) -> impl Iterator<Item = Watch> {
        self.0.iter().map(|reconciler| Watch::start(&reconciler.store))
    }

    pub async fn run(&self) {
        join_all(self.0.iter().map(|reconciler| {
            let concurrency = reconciler.cx.options.concurrent.get().into();
            reconciler.queue.clone().run(concurrency, |id| reconciler.clone().reconcile(id))
        }))
        .await;
    }
}

/// An object of any of the kinds, with its spec still as text.
struct Stored(Raw);

impl Watched for Stored {
    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        Self(Raw { metadata: slim(raw.metadata), ..raw })
    }
}

impl Stored {
    /// All that its user can ask for.
    fn wishes(&self) -> impl PartialEq {
        let meta = &self.0.metadata;
        (
            &meta.uid,
            meta.generation,
            [names::ROTATE, names::REQUESTED_AT].map(|key| meta.annotation(key)),
        )
    }
}

struct Reconciler {
    cx: Arc<Context>,
    kind: &'static Kind,
    store: Arc<Store<Stored>>,
    queue: Arc<Queue>,
    memories: Mutex<HashMap<ObjectId, Memory>>,
    /// One value is made at a time, so that RSA keys cannot take every core from the stacks.
    workbench: Semaphore,
}

impl Reconciler {
    fn new(cx: &Arc<Context>, kind: &'static Kind) -> Arc<Self> {
        let queue = cx.index.queue(kind.name);
        let (index, woken) = (cx.index.clone(), queue.clone());
        let listener =
            Box::new(move |change: Change<'_, Stored>| on_change(&index, &woken, change));
        Arc::new(Self {
            store: Store::new(&cx.api, Resource::known(kind.name), cx.shard(), listener),
            memories: Mutex::default(),
            workbench: Semaphore::new(1),
            cx: cx.clone(),
            kind,
            queue,
        })
    }

    async fn reconcile(self: Arc<Self>, id: ObjectId) -> Option<Instant> {
        let changed_at = self.queue.wakes(&id)?.changed_at;
        let mut memory = self.memories.lock().remove(&id).unwrap_or_default();
        let Some(stored) = self.store.get(&id) else {
            self.cx.index.remove(&id);
            self.cx.metrics.forget(&id);
            self.queue.forget(&id);
            return None;
        };
        // A pass over the object's earlier self may have ended the subscription.
        self.cx.index.subscribe(&id, &secret_of(&id), Interest::Output);
        let next = Pass::new(&self, &id, &stored).run(changed_at, &mut memory).await;
        self.memories.lock().insert(id, memory);
        next
    }
}

fn secret_of(id: &ObjectId) -> ObjectId {
    ObjectId::new(names::SECRET, &id.namespace, &id.name)
}

fn on_change(index: &Index, queue: &Queue, Change { id, old, new }: Change<'_, Stored>) {
    if old.map(Stored::wishes) == new.map(Stored::wishes) {
        return queue.wake(id, Wake::Output);
    }
    // Known before any pass, so that a stack which reads the Secret waits for it.
    index.subscribe(id, &secret_of(id), Interest::Output);
    queue.wake(id, Wake::Input);
}
