//! How far each set has got. A set's stacks wait for it as others do for a Kustomization.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::api::ObjectId;
use crate::controller::index::Index;
use crate::controller::queue::Wake;

/// What came of a set's latest pass.
pub struct Progress {
    pub as_of: Instant,
    /// The set last wrote an object then.
    pub applied_at: Option<Instant>,
    pub revisions: HashMap<ObjectId, String>,
    /// These objects are not as the rows have them. It is `None` if there were no rows to apply.
    pub behind: Option<HashSet<ObjectId>>,
}

pub struct ProgressBoard {
    index: Arc<Index>,
    progress: Mutex<HashMap<ObjectId, Arc<Progress>>>,
}

impl ProgressBoard {
    pub(super) fn new(index: Arc<Index>) -> Self {
        Self { index, progress: Mutex::default() }
    }

    pub fn get(&self, set: &ObjectId) -> Option<Arc<Progress>> {
        self.progress.lock().get(set).cloned()
    }

    /// Wakes those who wait for the set. `None` means that it is gone.
    pub fn record(&self, set: &ObjectId, progress: Option<Progress>) {
        match progress {
            Some(progress) => self.progress.lock().insert(set.clone(), Arc::new(progress)),
            None => self.progress.lock().remove(set),
        };
        self.index.changed(set, Wake::Input);
    }
}
