//! How far each stack and set has got, for the stacks that are built on it or come after it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::api::ObjectId;
use crate::controller::index::{Index, Topic};
use crate::controller::queue::Wake;
use crate::plan::progress::Progress;

pub struct ProgressBoard {
    index: Arc<Index>,
    progress: Mutex<HashMap<ObjectId, (Instant, Arc<Progress>)>>,
}

impl ProgressBoard {
    pub(super) fn new(index: Arc<Index>) -> Self {
        Self { index, progress: Mutex::default() }
    }

    pub fn get(&self, id: &ObjectId) -> Option<Arc<Progress>> {
        self.progress.lock().get(id).map(|(_, progress)| progress.clone())
    }

    pub fn as_of(&self, id: &ObjectId) -> Option<Instant> {
        self.progress.lock().get(id).map(|(as_of, _)| *as_of)
    }

    /// Wakes those who wait for it, if anything is new.
    pub fn record(&self, id: &ObjectId, as_of: Instant, progress: Progress) {
        let progress = Arc::new(progress);
        let earlier = self.progress.lock().insert(id.clone(), (as_of, progress.clone()));
        if earlier.is_none_or(|(_, earlier)| earlier != progress) {
            self.index.changed(Topic::Progress(id.clone()), Wake::Input);
        }
    }

    pub fn forget(&self, id: &ObjectId) {
        self.progress.lock().remove(id);
        self.index.changed(Topic::Progress(id.clone()), Wake::Input);
    }
}
