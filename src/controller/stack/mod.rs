//! The controller of `ValueStack`.

mod decide;
mod in_set;
mod in_step;
mod memory;
mod output;
mod packed;
mod pass;
mod report;
mod signal;
mod stored;
mod texts;
mod upstream;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::context::Context;
use crate::api::{Meta, ObjectId, flux, names};
use crate::cluster::{Change, Index, Interest, Queue, Resource, Store, Wake};
use memory::Memory;
use pass::Pass;
use texts::Texts;

pub use stored::Stored;

pub struct Stacks {
    cx: Arc<Context>,
    pub store: Arc<Store<Stored>>,
    pub queue: Arc<Queue>,
    memories: Mutex<HashMap<ObjectId, Box<Memory>>>,
    texts: Texts,
}

impl Stacks {
    pub fn new(cx: &Arc<Context>) -> Arc<Self> {
        let queue = cx.index.queue(names::VALUE_STACK);
        let (index, woken) = (cx.index.clone(), queue.clone());
        let listener =
            Box::new(move |change: Change<'_, Stored>| on_change(&index, &woken, change));
        Arc::new(Self {
            store: Store::new(&cx.api, Resource::known(names::VALUE_STACK), cx.shard(), listener),
            texts: Texts::new(cx.options.artifacts.cache_size / 4),
            memories: Mutex::default(),
            cx: cx.clone(),
            queue,
        })
    }

    pub async fn run(self: Arc<Self>) {
        let concurrency = self.cx.options.concurrent.get().into();
        self.queue.clone().run(concurrency, |id| self.clone().reconcile(id)).await;
    }

    async fn reconcile(self: Arc<Self>, id: ObjectId) -> Option<Instant> {
        // In this order, so that the stack is no older than the change that the pass answers.
        let wakes = self.queue.wakes(&id)?;
        let remembered = self.memories.lock().remove(&id);
        let Some(stored) = self.store.get(&id) else {
            self.cx.index.remove(&id);
            self.cx.metrics.forget(&id);
            self.texts.remove(&id);
            self.queue.forget(&id);
            return None;
        };
        let stored = stored.unpack();
        let stack = &stored.object;
        let remembered = remembered.filter(|memory| memory.uid == stack.metadata.uid);
        let mut memory = remembered.unwrap_or_else(|| Box::new(Memory::new(stack)));
        let next =
            Pass::new(&self, &id, stack, wakes, &mut memory).run(stored.problem.as_ref()).await;
        self.memories.lock().insert(id, memory);
        next
    }
}

fn on_change(index: &Index, queue: &Queue, Change { id, old, new }: Change<'_, Stored>) {
    fn requests(meta: &Meta) -> impl PartialEq {
        (&meta.annotations, flux::applied_by(meta))
    }
    let wake = match (old, new) {
        (Some(old), Some(new))
            if (&old.metadata.uid, old.metadata.generation)
                == (&new.metadata.uid, new.metadata.generation) =>
        {
            if requests(&old.metadata) == requests(&new.metadata) {
                Wake::Output
            } else {
                Wake::Input
            }
        }
        _ => {
            if let Some(old) = old {
                index.unsubscribe(id, &old.unpack().object.output_id(), &Interest::Output);
            }
            // Known before any pass, so that a stack built on this one waits for it. No pass
            // renews it, since its spec may be older.
            if let Some(new) = new {
                index.subscribe(id, &new.unpack().object.output_id(), Interest::Output);
            }
            index.object_changed(id, &[], Wake::Edit);
            Wake::Edit
        }
    };
    queue.wake(id, wake);
}
