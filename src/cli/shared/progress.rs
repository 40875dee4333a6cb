//! A progress bar appears on a terminal's standard error once a run turns out long.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::workspace::parallel;

const DELAY: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);

/// This works as [`parallel::map`] does, and shows a bar.
pub fn map<T: Sync, R: Send>(label: &str, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let done = &AtomicU64::new(0);
    counting(label, done, Some(items.len() as u64), || {
        parallel::map(items, |item| {
            let result = work(item);
            done.fetch_add(1, Ordering::Relaxed);
            result
        })
    })
}

/// This shows the count while `work` runs, in a bar if its end is known.
pub fn counting<R>(label: &str, done: &AtomicU64, end: Option<u64>, work: impl FnOnce() -> R) -> R {
    if !io::stderr().is_terminal() {
        return work();
    }
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let lasts = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if !lasts(DELAY) {
                return;
            }
            let style = ProgressStyle::with_template(match end {
                Some(_) => "{msg} {bar:30} {pos}/{len} {elapsed}",
                None => "{msg} {pos} {elapsed}",
            });
            let bar = ProgressBar::new(end.unwrap_or(u64::MAX))
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                .with_message(label.to_owned());
            while lasts(REDRAW) {
                bar.set_position(done.load(Ordering::Relaxed));
            }
            bar.finish_and_clear();
        });
        work()
    })
}
