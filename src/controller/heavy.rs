//! Keeps long computations off the one thread that serves every stack. Their cost must have a
//! bound, since a thread cannot be killed.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock};
use std::thread::available_parallelism;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::budget::Budget;

/// However many wait, this many run at once.
const MOST_THREADS: u64 = 4;
/// After this long, work starts without a spare core, so that slow work stalls no other.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// Namespaces take turns. The result is `None` if the work panicked.
pub async fn run<T: Send + 'static>(
    namespace: &str,
    is_heavy: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if is_heavy {
        // More threads than spare cores are no faster, and each holds on to megabytes.
        static SPARE_CORES: LazyLock<Semaphore> = LazyLock::new(|| {
            Semaphore::new(available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1)))
        });
        let _turn = tokio::time::timeout(LONGEST_WAIT, SPARE_CORES.acquire()).await;
        static THREADS: LazyLock<Arc<Budget>> =
            LazyLock::new(|| Budget::new(MOST_THREADS, MOST_THREADS - 1));
        let _thread = THREADS.take(namespace, 1, 0).await;
        tokio::task::spawn_blocking(work).await.ok()
    } else {
        panic::catch_unwind(AssertUnwindSafe(work)).ok()
    }
}
