//! How far each stack and set has got, for the stacks that are built on it or come after it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::api::ObjectId;
use crate::controller::index::{Index, Topic};
use crate::controller::queue::Wake;
use crate::plan::writers::Applied;

/// What came of the latest pass.
#[derive(Clone, Default, PartialEq)]
pub struct Progress {
    /// It last wrote a change that a commit made then.
    pub applied_at: Option<Instant>,
    /// What it has written is right for these revisions. One is empty if it is right for none.
    pub revisions: Vec<(ObjectId, String)>,
    /// These are its own writers.
    pub objects: Vec<Applied>,
    /// It has a change that waits for Flux.
    pub is_pending: bool,
    /// It has not delivered a commit that its release's Kustomization has applied.
    pub is_lagging: bool,
    /// It cannot deliver at all.
    pub is_stuck: bool,
    /// These objects of a set are not as its rows have them.
    pub behind: HashSet<ObjectId>,
}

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
