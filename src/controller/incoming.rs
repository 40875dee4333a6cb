//! The charts' sources whose new artifact the webhook has seen, and the watch has not.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::api::ObjectId;
use crate::plan::source::SourceState;

/// A write that the watch has not shown after this long has failed.
const LONGEST: Duration = Duration::from_secs(10);

/// Each entry is the time of the review.
#[derive(Default)]
pub struct IncomingCharts(Mutex<HashMap<ObjectId, Instant>>);

impl IncomingCharts {
    pub fn announce(&self, id: &ObjectId) {
        let mut all = self.0.lock();
        all.retain(|_, at| at.elapsed() < LONGEST);
        all.insert(id.clone(), Instant::now());
    }

    pub fn has(&self, id: &ObjectId, watched: &SourceState) -> bool {
        let is_unseen = |at: &Instant| watched.recent.front().is_some_and(|it| it.arrived_at < *at);
        self.0.lock().get(id).is_some_and(|at| at.elapsed() < LONGEST && is_unseen(at))
    }
}
