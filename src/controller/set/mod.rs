//! The controller of `ValueStackSet`.

mod apply;
mod inventory;
mod pass;
mod progress;
mod prune;
mod read;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

pub use progress::Ledger;

use super::context::Context;
use crate::api::{ObjectId, names};
use crate::cluster::Queue;
use pass::{Memory, Pass};

struct Sets {
    cx: Arc<Context>,
    queue: Arc<Queue>,
    memories: Mutex<HashMap<ObjectId, Box<Memory>>>,
}

/// Runs for ever. While the kind's CRD is absent there is nothing in the queue.
pub async fn run(cx: &Arc<Context>) {
    let queue = cx.index.queue(names::VALUE_STACK_SET);
    let sets = Arc::new(Sets { cx: cx.clone(), queue: queue.clone(), memories: Mutex::default() });
    queue.run(cx.options.concurrent.get().into(), |id| sets.clone().reconcile(id)).await;
}

impl Sets {
    async fn reconcile(self: Arc<Self>, id: ObjectId) -> Option<Instant> {
        // In this order, so that the set is no older than the change that the pass answers.
        let wakes = self.queue.wakes(&id)?;
        let remembered = self.memories.lock().remove(&id);
        let Some(stored) = self.cx.sets.store.get(&id) else {
            self.cx.index.remove(&id);
            self.cx.metrics.forget(&id);
            self.cx.sets.record(&id, None);
            if let Some(mut memory) = remembered
                && let Some(next) = Pass::new(&self, &id, wakes, &mut memory).after_deletion().await
            {
                self.memories.lock().insert(id, memory);
                return Some(next);
            }
            self.queue.forget(&id);
            return None;
        };
        let mut memory = Memory::renew(remembered, &stored.object);
        let next = Pass::new(&self, &id, wakes, &mut memory).run(stored.problem.as_ref()).await;
        self.memories.lock().insert(id, memory);
        next
    }
}
