//! The outputs that no stack writes, each with when it was last named. A restart starts them anew.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::api::ObjectId;

#[derive(Default)]
pub struct UnusedOutputs(Mutex<HashMap<ObjectId, Instant>>);

impl UnusedOutputs {
    /// Keeps time for these outputs, and for no others.
    pub fn track<'a>(&self, outputs: impl Iterator<Item = &'a ObjectId>) {
        let (mut named_at, now) = (self.0.lock(), Instant::now());
        *named_at = outputs.map(|id| (id.clone(), *named_at.get(id).unwrap_or(&now))).collect();
    }

    pub fn named(&self, id: &ObjectId) {
        if let Some(named_at) = self.0.lock().get_mut(id) {
            *named_at = Instant::now();
        }
    }

    pub fn is_older_than(&self, id: &ObjectId, age: Duration) -> bool {
        self.0.lock().get(id).is_some_and(|named_at| named_at.elapsed() >= age)
    }
}
