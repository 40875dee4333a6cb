//! Runs the passes of any kind: takes turns from its queue, retries failures, and resyncs.
//!
//! The controller has five clocks, all on the process's monotonic time:
//!
//! - `changed_at`: an object's inputs last changed, as far as the watches have told.
//! - `edited_at`: an edit of a cluster object was last seen.
//! - `as_of`: everything that a pass read was current then, or later. It is never before `changed_at`.
//! - `applied_at`: a Kustomization or a set last finished applying. Reads from before it are void.
//! - `due`: an object wants its next pass, if nothing wakes it sooner.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::context::Context;
use super::index::Topic;
use super::queue::{Queue, Wake, Wakes};
use crate::api::{Failure, ObjectId, Reason};
use crate::plan::retry;

/// A call that fails more often than this in a row is no longer a passing fault.
const SILENT_FAILURES: u32 = 2;

pub trait Reconciler: Send + Sync + 'static {
    fn reconcile(&self, attempt: Attempt) -> impl Future<Output = Outcome> + Send;
}

pub struct Attempt {
    pub id: ObjectId,
    /// These were taken before the object is read, so it is no older than the change they tell of.
    pub wakes: Wakes,
    /// This many attempts in a row have failed before.
    pub failures: u32,
}

impl Attempt {
    /// Whether to retry without a word in the status.
    pub fn hides(&self, failure: &Failure) -> bool {
        failure.reason == Reason::ApiFailed && self.failures < SILENT_FAILURES
    }
}

/// How a pass ended, and when the next is due.
pub enum Outcome {
    Done(Option<Instant>),
    /// Nothing is decided yet.
    Waiting(Option<Instant>),
    Failed(Failure, Option<Instant>),
    Gone,
}

/// Why a step of a pass cannot go on.
pub enum Interrupt {
    Failed(Failure),
    /// The pass comes again when it is woken, or else then.
    Wait(Option<Instant>),
}

impl From<Failure> for Interrupt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// What each object's passes leave for the next. Losing it costs reads, never a write.
#[derive(Default)]
pub struct PerObject<T>(Mutex<HashMap<ObjectId, Arc<tokio::sync::Mutex<T>>>>);

impl<T: Default> PerObject<T> {
    pub async fn lock(&self, id: &ObjectId) -> OwnedMutexGuard<T> {
        let state = self.0.lock().entry(id.clone()).or_default().clone();
        state.lock_owned().await
    }

    pub fn remove(&self, id: &ObjectId) {
        self.0.lock().remove(id);
    }
}

#[derive(Clone, Copy, Default)]
struct Retry {
    failures: u32,
    due: Option<Instant>,
}

struct Runner<R> {
    cx: Arc<Context>,
    queue: Arc<Queue>,
    reconciler: R,
    retries: Mutex<HashMap<ObjectId, Retry>>,
    jitter: RandomState,
}

/// Starts passes until it is dropped. Those that have started run to their end.
pub async fn run(cx: &Arc<Context>, kind: &str, reconciler: impl Reconciler) {
    let (queue, (retries, jitter)) = (cx.index.queue(kind), Default::default());
    let runner = Arc::new(Runner { cx: cx.clone(), queue, reconciler, retries, jitter });
    loop {
        let id = runner.queue.next(cx.options.concurrent.get().into()).await;
        let runner = runner.clone();
        tokio::spawn(async move {
            let due = runner.pass(&id).await;
            runner.queue.finish(&id, due);
        });
    }
}

impl<R: Reconciler> Runner<R> {
    async fn pass(&self, id: &ObjectId) -> Option<Instant> {
        let started = Instant::now();
        let mut retry = self.retries.lock().remove(id).unwrap_or_default();
        if retry.due.take_if(|due| *due <= started).is_some() || self.resync_due(id)? <= started {
            self.queue.renew(id);
        }
        let wakes = self.queue.wakes(id)?;
        let attempt = Attempt { id: id.clone(), wakes, failures: retry.failures };
        let outcome = AssertUnwindSafe(self.reconciler.reconcile(attempt)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| {
            tracing::error!(object = %id, "a pass panicked; please report this");
            Outcome::Failed(Failure::new(Reason::ApiFailed, "the pass panicked"), None)
        });
        if wakes.outstanding && matches!(outcome, Outcome::Done(_) | Outcome::Failed(..)) {
            self.cx.metrics.reconciled(id, started.elapsed());
        }
        if !self.queue.is_outstanding(id) || matches!(outcome, Outcome::Gone) {
            self.cx.index.changed(Topic::Pass(id.clone()), Wake::Input);
        }
        let (due, retry) = match outcome {
            Outcome::Done(due) => (due, Retry::default()),
            Outcome::Waiting(due) => (due, retry),
            Outcome::Failed(failure, due) => (due, self.after_failure(id, &failure, retry)),
            Outcome::Gone => {
                self.cx.index.remove(id);
                self.cx.metrics.forget(id);
                self.queue.forget(id);
                return None;
            }
        };
        if retry.failures > 0 {
            self.retries.lock().insert(id.clone(), retry);
        }
        [due, retry.due, self.resync_due(id)].into_iter().flatten().min()
    }

    /// A pass that comes before the retry is due, after a status write say, is no further attempt.
    fn after_failure(&self, id: &ObjectId, failure: &Failure, earlier: Retry) -> Retry {
        tracing::debug!(object = %id, %failure, "the pass failed");
        let failures = earlier.failures.saturating_add(earlier.due.is_none().into());
        let delays = self.cx.options.min_retry_delay.0..=self.cx.options.max_retry_delay.0;
        retry::delay(failure.reason, failures, delays).map_or_else(Retry::default, |delay| {
            let due = Instant::now() + self.spread(delay, (id, failures));
            Retry { failures, due: Some(earlier.due.map_or(due, |earlier| earlier.min(due))) }
        })
    }

    /// A wake that a watch has lost is made up for then.
    fn resync_due(&self, id: &ObjectId) -> Option<Instant> {
        Some(self.queue.wakes(id)?.changed_at + self.spread(self.cx.options.resync_interval.0, id))
    }

    /// Takes up to a quarter off, so that objects which failed together do not come back together.
    fn spread(&self, delay: Duration, key: impl Hash) -> Duration {
        delay - delay / 1024 * u32::from(self.jitter.hash_one(key) as u8)
    }
}
