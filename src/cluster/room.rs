//! A store's large objects are charged to their namespace, and one that does not fit is held cut.

use std::collections::HashMap;
use std::sync::Arc;

use crate::api::ObjectId;
use crate::memory::{Charge, Memory};

/// An object of this weight is always held whole. A ResourceQuota bounds how many there are.
pub const FREE_BYTES: u64 = 64 << 10;

pub struct Room {
    memory: Arc<Memory>,
    large: HashMap<ObjectId, Large>,
}

struct Large {
    bytes: u64,
    charge: Charge,
    is_cut: bool,
}

impl Room {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self { memory, large: HashMap::new() }
    }

    /// Tells whether a new version of the object may be held whole.
    pub fn admit(&mut self, id: &ObjectId, bytes: u64) -> bool {
        let earlier = self.large.remove(id);
        if bytes <= FREE_BYTES {
            return true;
        }
        let mut charge = earlier.map_or_else(|| self.memory.charge(&id.namespace), |it| it.charge);
        let is_cut = charge.resize(bytes).is_err();
        if is_cut {
            charge = charge.another();
        }
        self.large.insert(id.clone(), Large { bytes, charge, is_cut });
        !is_cut
    }

    /// Tells whether the object is cut and would fit now. The room is then kept for it.
    pub fn reserve(&mut self, id: &ObjectId) -> bool {
        self.large.get_mut(id).is_some_and(|it| it.is_cut && it.charge.resize(it.bytes).is_ok())
    }

    pub fn cut(&self) -> Vec<ObjectId> {
        self.large.iter().filter(|(_, it)| it.is_cut).map(|(id, _)| id.clone()).collect()
    }

    pub fn release(&mut self, id: &ObjectId) {
        self.large.remove(id);
    }
}
