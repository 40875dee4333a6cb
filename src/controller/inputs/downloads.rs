//! Keeps downloads from one pass to the next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::artifact::Download;

/// After this long, the latest artifact that has arrived stands in for the newest.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// A pass that waits for one artifact keeps the others, which the cache may have no room for.
#[derive(Default)]
pub struct KeptDownloads {
    earlier: Vec<Arc<Download>>,
    current: Vec<Arc<Download>>,
    is_waiting: bool,
    wait_ends: Option<Instant>,
}

impl KeptDownloads {
    pub(super) fn earlier(&self) -> &[Arc<Download>] {
        &self.earlier
    }

    pub(super) fn add(&mut self, download: Arc<Download>) {
        self.current.push(download);
    }

    /// Gives the end of the wait, which began with the first of the passes in a row that had one.
    pub(super) fn wait(&mut self) -> Instant {
        self.is_waiting = true;
        *self.wait_ends.get_or_insert_with(|| Instant::now() + LONGEST_WAIT)
    }

    pub fn end_pass(&mut self) {
        let Self { earlier, current, is_waiting, wait_ends } = std::mem::take(self);
        if is_waiting {
            (self.earlier, self.wait_ends) = (current, wait_ends);
        } else if current.is_empty() {
            (self.earlier, self.wait_ends) = (earlier, wait_ends);
        }
    }
}
