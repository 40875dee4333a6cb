//! The controller of the generated credentials, with a watch and a queue for each kind.

mod generator;
mod pass;

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::context::Context;
use super::index::Interest;
use super::queue::Wake;
use super::runner::{Attempt, Outcome, PerObject, Reconciler};
use crate::api::credential::{KINDS, Kind};
use crate::cluster::{Change, Resource, Store, Watch};
use pass::{Pass, Settled, WatchedCredential, secret_of};

pub struct Credentials {
    cx: Arc<Context>,
    kind: &'static Kind,
    store: Arc<Store<WatchedCredential>>,
    settled: PerObject<Option<Settled>>,
    /// One value is made at a time, so that RSA keys cannot take every core from the stacks.
    generating: Semaphore,
}

pub fn reconcilers(cx: &Arc<Context>) -> Vec<Credentials> {
    KINDS.iter().map(|kind| Credentials::new(cx, kind)).collect()
}

impl Credentials {
    fn new(cx: &Arc<Context>, kind: &'static Kind) -> Self {
        let index = cx.index.clone();
        let listener = move |Change { id, old, new }: Change<'_, WatchedCredential>| {
            if old.map(WatchedCredential::requests) == new.map(WatchedCredential::requests) {
                return index.wake(id, Wake::Output);
            }
            // The Secret is known before any pass, so that a stack which reads it waits for it.
            index.subscribe(id, &secret_of(id), Interest::Output);
            index.wake(id, Wake::Input);
        };
        let store =
            Store::new(&cx.api, Resource::known(kind.name), cx.shard.clone(), Box::new(listener));
        Self {
            cx: cx.clone(),
            kind,
            store,
            settled: PerObject::default(),
            generating: Semaphore::new(1),
        }
    }

    pub fn kind_name(&self) -> &'static str {
        self.kind.name
    }

    /// A kind whose CRD is absent is picked up once it is installed.
    pub fn watch(&self) -> Watch {
        Watch::start(&self.store)
    }
}

impl Reconciler for Credentials {
    async fn reconcile(&self, attempt: Attempt) -> Outcome {
        let Self { cx, kind, store, generating, .. } = self;
        let id = &attempt.id;
        let Some(stored) = store.get(id) else {
            self.settled.remove(id);
            return Outcome::Gone;
        };
        // A pass over the object's earlier self may have ended the subscription.
        cx.index.subscribe(id, &secret_of(id), Interest::Output);
        let pass = Pass { cx, kind, store, generating, id, stored: &stored };
        pass.run(&attempt, &mut *self.settled.lock(id).await).await
    }
}
