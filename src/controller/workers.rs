//! Decides when a job gets a worker, and how much memory that worker has.
//!
//! Every job starts in a quick seat, in a small worker. One that runs long moves to a slow seat, or
//! is killed and waits for one. One that runs out of memory starts over in a new, large worker. So
//! an ordinary job never waits for a costly one to end.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::sleep;

use super::context::Context;
use super::heavy;
use super::runner::Interrupt;
use crate::api::{Failure, ObjectId, Reason};
use crate::budget::{Budget, Share};
use crate::render::{Inputs, Limits, cost};
use crate::worker::{Death, Handle, Job, Reply, Settings, Task, Worker};

const SMALL_WORKER_BYTES: u64 = 64 << 20;
const QUICK_SEATS: usize = 2;
/// The slow seats hold three small workers, or a large one and a small one.
const SLOW_SEATS: u64 = 3;
const SEATS_OF_LARGE: u64 = 2;
/// A job may use the processor for this long in a quick seat.
const QUICK: Duration = Duration::from_millis(100);
const GLANCE: Duration = Duration::from_millis(25);
const REMEMBERED_REFUSALS: usize = 1024;

pub struct Workers {
    limits: Limits,
    quick: Arc<Budget>,
    slow: Arc<Budget>,
    /// These small workers keep what they have parsed and compiled. Each is marked if it has had a
    /// job since the last housekeeping.
    idle: Mutex<Vec<(Worker, bool)>>,
    refusals: Cache<blake3::Hash, Failure>,
}

type Outcome = Result<(Worker, Reply), Death>;

/// This kills a worker whose job is given up.
struct Running(Option<Handle>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.iter().for_each(Handle::kill);
    }
}

/// Runs a task of the object `id`, unless that is deleted or edited meanwhile.
pub async fn run(
    cx: &Context,
    id: &ObjectId,
    task: Task,
    inputs: Arc<Inputs>,
    is_outdated: impl Fn() -> bool,
) -> Result<Reply, Interrupt> {
    let is_heavy = matches!(task, Task::Expand(..)) || cost::has_large_inputs(&inputs);
    let prepare = move || Job::new(task, &inputs).map(|job| (job.fingerprint(), Arc::new(job)));
    let prepared = heavy::run(is_heavy, prepare).await;
    let (key, job) = prepared.ok_or_else(|| Death::Panicked.failure(&cx.options.limits))??;
    if let Some(refusal) = cx.workers.refusals.get(&key) {
        return Err(refusal.into());
    }
    let outdated = async {
        while {
            sleep(10 * GLANCE).await;
            !is_outdated()
        } {}
    };
    let queue = cx.index.queue(&id.kind);
    let reply = tokio::select! {
        reply = cx.workers.schedule(&id.namespace, &job, || queue.step_aside(&id.namespace)) => reply,
        () = outdated => return Err(Interrupt::Wait(Some(std::time::Instant::now()))),
    };
    reply.map_err(|death| {
        tracing::warn!(object = %id, ?death, "a worker died");
        let failure = death.failure(&cx.options.limits);
        if failure.reason == Reason::LimitExceeded {
            cx.workers.refusals.insert(key, failure.clone());
        }
        failure.into()
    })
}

impl Workers {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            quick: Budget::new(QUICK_SEATS as u64),
            slow: Budget::new(SLOW_SEATS),
            idle: Mutex::default(),
            refusals: Cache::new(REMEMBERED_REFUSALS),
        }
    }

    /// Ends the workers that have had no job since the last call.
    pub fn retire_unused(&self) {
        self.idle.lock().retain_mut(|(_, was_used)| std::mem::take(was_used));
    }

    /// A pass that has a slow job calls `step_aside`, and keeps what that gives until it is done.
    async fn schedule<T>(
        &self,
        namespace: &str,
        job: &Arc<Job>,
        step_aside: impl Fn() -> T,
    ) -> Result<Reply, Death> {
        let quick = self.quick.take(namespace, 1).await;
        let mut aside = None;
        let mut seat: Option<Share> = None;
        let first = {
            let worker = self.small()?;
            let handle = worker.handle.clone();
            let mut running = std::pin::pin!(run_on(worker, job));
            tokio::select! {
                outcome = &mut running => { drop(quick); Some(outcome) }
                () = runs_long(&handle) => {
                    drop(quick);
                    (aside, seat) = (Some(step_aside()), self.slow.try_take(1));
                    if seat.is_some() { Some(running.await) } else { None }
                }
            }
        };
        let outcome = match first {
            Some(outcome) => outcome,
            None => {
                seat = Some(self.slow.take(namespace, 1).await);
                run_on(self.small()?, job).await
            }
        };
        drop(seat);
        match outcome {
            Ok((worker, reply)) => {
                let mut idle = self.idle.lock();
                idle.push((worker, true));
                if idle.len() > QUICK_SEATS {
                    idle.remove(0);
                }
                Ok(reply)
            }
            Err(Death::OutOfMemory) => {
                let _aside = aside.unwrap_or_else(step_aside);
                let _seats = self.slow.take(namespace, SEATS_OF_LARGE).await;
                let worker = self.start(self.limits.render_memory())?;
                let (worker, reply) = run_on(worker, job).await?;
                // The system takes a while to reclaim a large process.
                _ = tokio::task::spawn_blocking(move || drop(worker)).await;
                Ok(reply)
            }
            Err(death) => Err(death),
        }
    }

    fn small(&self) -> Result<Worker, Death> {
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| self.start(SMALL_WORKER_BYTES), |(worker, _)| Ok(worker))
    }

    fn start(&self, memory: u64) -> Result<Worker, Death> {
        Worker::start(Settings { limits: self.limits, skip_missing: false, memory })
    }
}

async fn run_on(worker: Worker, job: &Arc<Job>) -> Outcome {
    let (mut running, job) = (Running(Some(worker.handle.clone())), job.clone());
    let outcome = tokio::task::spawn_blocking(move || worker.run(&job)).await;
    running.0 = None;
    outcome.unwrap_or(Err(Death::Panicked))
}

/// The time is the processor's, so that a busy machine makes no job look costly.
async fn runs_long(worker: &Handle) {
    sleep(GLANCE).await;
    let Some(start) = worker.time_used() else { return sleep(QUICK).await };
    while worker.time_used().is_some_and(|used| used < start + QUICK) {
        sleep(GLANCE).await;
    }
}
