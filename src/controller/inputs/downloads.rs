//! Keeps downloads from one pass to the next.

use std::sync::Arc;

use crate::artifact::Download;

/// A pass that waits for one artifact keeps the others, which the cache may have no room for.
#[derive(Default)]
pub struct KeptDownloads {
    earlier: Vec<Arc<Download>>,
    current: Vec<Arc<Download>>,
    is_waiting: bool,
}

impl KeptDownloads {
    pub(super) fn earlier(&self) -> &[Arc<Download>] {
        &self.earlier
    }

    pub(super) fn add(&mut self, download: Arc<Download>, is_running: bool) {
        self.current.push(download);
        self.is_waiting |= is_running;
    }

    pub fn end_pass(&mut self) {
        let Self { earlier, current, is_waiting } = std::mem::take(self);
        if is_waiting {
            self.earlier = current;
        } else if current.is_empty() {
            self.earlier = earlier;
        }
    }
}
