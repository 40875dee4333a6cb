//! Decides when a job gets a worker, and how much memory that worker has.
//!
//! Every job starts in a quick seat, in a small worker. One that runs long moves to a slow seat, or
//! is killed and waits for one. One that runs out of memory starts over in a new, large worker. So
//! an ordinary job never waits for a costly one to end.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::context::Context;
use super::heavy;
use super::runner::Interrupt;
use crate::api::{Condition, Failure, ObjectId, Reason};
use crate::budget::Budget;
use crate::memory::Charge;
use crate::render::{Inputs, Limits, cost};
use crate::worker::{Death, Handle, Job, Reply, Settings, Task, Worker};

const SMALL_WORKER_BYTES: u64 = 64 << 20;
const QUICK_SEATS: usize = 2;
/// The slow seats hold three small workers, or a large one and a small one. A namespace always
/// leaves one to the others.
const SLOW_SEATS: u64 = 3;
const SEATS_OF_LARGE: u64 = 2;
/// A job may use the processor for this long in a quick seat.
const QUICK: Duration = Duration::from_millis(100);
/// A job that has used the processor for this long yields it to all other work. Its worker is then
/// not used again, so a schema that merely takes a moment to compile must not reach this.
const COSTLY: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(25);
const REMEMBERED: usize = 1024;

pub struct Workers {
    limits: Limits,
    quick: Arc<Budget>,
    slow: Arc<Budget>,
    /// These small workers keep what they have parsed and compiled. Each is marked if it has had a
    /// job since the last housekeeping.
    idle: Mutex<Vec<(Worker, bool)>>,
    refusals: Cache<blake3::Hash, Failure>,
    /// These objects have had a job that was not quick.
    costly: Cache<ObjectId, ()>,
}

/// A reply comes with the charge for its bytes.
pub type Answer = (Reply, Charge);

/// Within a namespace, jobs get quick seats in this order, and then by their size.
#[derive(Clone, Copy)]
enum Standing {
    /// The status shows that this very spec has been rendered, perhaps by an earlier process.
    Proven,
    Unknown,
    Costly,
}

impl Standing {
    fn of(cx: &Context, id: &ObjectId) -> Self {
        if cx.workers.costly.contains_key(id) {
            return Self::Costly;
        }
        match cx.watches.stacks.get(id) {
            Some(stack) if stack.object.is_past_a_limit() => Self::Costly,
            Some(stack) if stack.object.ready().is_some_and(Condition::is_true) => Self::Proven,
            _ => Self::Unknown,
        }
    }

    fn rank(self, job: &Job) -> u64 {
        ((self as u64) << 48) + job.size()
    }
}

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
) -> Result<Answer, Interrupt> {
    let outdated = async {
        while {
            sleep(10 * GLANCE).await;
            !is_outdated()
        } {}
    };
    let (queue, work) = (cx.index.queue(&id.kind), prepare_and_run(cx, id, task, inputs));
    tokio::select! {
        answer = queue.aside_if_slow(id, work) => Ok(answer?),
        () = outdated => Err(Interrupt::Wait(Some(std::time::Instant::now()))),
    }
}

async fn prepare_and_run(
    cx: &Context,
    id: &ObjectId,
    task: Task,
    inputs: Arc<Inputs>,
) -> Result<Answer, Failure> {
    let (is_heavy, mut charge) = (cost::has_large_inputs(&inputs), cx.memory.charge(&id.namespace));
    let prepared = heavy::run(&id.namespace, is_heavy, move || Job::new(task, &inputs)).await;
    let job = Arc::new(prepared.ok_or_else(|| Death::Panicked.failure(&cx.options.limits))??);
    if let Some(refusal) = cx.workers.refusals.get(&job.fingerprint) {
        return Err(refusal);
    }
    charge.resize(job.own_bytes())?;
    let rank = Standing::of(cx, id).rank(&job);
    cx.workers.schedule(id, &job, rank, &charge).await.map_err(|death| {
        tracing::warn!(object = %id, ?death, "a worker died");
        let failure = death.failure(&cx.options.limits);
        if failure.reason == Reason::LimitExceeded {
            cx.workers.refusals.insert(job.fingerprint, failure.clone());
        }
        failure
    })
}

impl Workers {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            quick: Budget::new(QUICK_SEATS as u64, QUICK_SEATS as u64),
            slow: Budget::new(SLOW_SEATS, SEATS_OF_LARGE),
            idle: Mutex::default(),
            refusals: Cache::new(REMEMBERED),
            costly: Cache::new(REMEMBERED),
        }
    }

    /// Ends the workers that have had no job since the last call.
    pub fn retire_unused(&self) {
        let mut idle = self.idle.lock();
        idle.extract_if(.., |(_, was_used)| !std::mem::take(was_used)).for_each(retire);
    }

    async fn schedule(
        &self,
        id: &ObjectId,
        job: &Arc<Job>,
        rank: u64,
        charge: &Charge,
    ) -> Result<Answer, Death> {
        match self.in_small_worker(id, job, rank, charge).await {
            Ok((worker, answer)) => {
                let mut idle = self.idle.lock();
                idle.push((worker, true));
                idle.extract_if(.., |(worker, _)| worker.handle.has_yielded()).for_each(retire);
                if idle.len() > QUICK_SEATS {
                    retire(idle.remove(0));
                }
                Ok(answer)
            }
            Err(Death::OutOfMemory) => {
                self.costly.insert(id.clone(), ());
                let _seats = self.slow.take(&id.namespace, SEATS_OF_LARGE, 0).await;
                // There is room for three small workers beside it, and all may be busy soon.
                self.idle.lock().drain(..).for_each(retire);
                let worker = self.start(self.limits.render_memory()).await?;
                worker.handle.yield_processor();
                let (worker, answer) = run_on(worker, job, charge).await?;
                _ = spawn_blocking(move || drop(worker)).await;
                Ok(answer)
            }
            Err(death) => Err(death),
        }
    }

    async fn in_small_worker(
        &self,
        id: &ObjectId,
        job: &Arc<Job>,
        rank: u64,
        charge: &Charge,
    ) -> Result<(Worker, Answer), Death> {
        let quick = self.quick.take(&id.namespace, 1, rank).await;
        {
            let worker = self.small(job).await?;
            let handle = worker.handle.clone();
            let mut running = std::pin::pin!(run_on(worker, job, charge));
            tokio::select! {
                outcome = &mut running => return outcome,
                () = has_run_for(&handle, QUICK) => drop(quick),
            }
            self.costly.insert(id.clone(), ());
            if let Some(_seat) = self.slow.take(&id.namespace, 1, 0).now_or_never() {
                return running.await;
            }
        }
        let _seat = self.slow.take(&id.namespace, 1, 0).await;
        // All slow seats were taken, so there is other work to yield to.
        let worker = self.small(job).await?;
        worker.handle.yield_processor();
        run_on(worker, job, charge).await
    }

    async fn small(&self, job: &Job) -> Result<Worker, Death> {
        {
            let mut idle = self.idle.lock();
            match idle.iter().rposition(|(worker, _)| worker.may_run(job)) {
                Some(at) => return Ok(idle.remove(at).0),
                // The new one takes its place, or there could be more workers than seats.
                None if !idle.is_empty() => retire(idle.remove(0)),
                None => {}
            }
        }
        self.start(SMALL_WORKER_BYTES).await
    }

    async fn start(&self, memory: u64) -> Result<Worker, Death> {
        let settings = Settings { limits: self.limits, skip_missing: false, memory };
        spawn_blocking(move || Worker::start(settings)).await.unwrap_or(Err(Death::Panicked))
    }
}

async fn run_on(
    worker: Worker,
    job: &Arc<Job>,
    charge: &Charge,
) -> Result<(Worker, Answer), Death> {
    let (handle, job, mut charge) = (worker.handle.clone(), job.clone(), charge.another());
    let mut running = Running(Some(handle.clone()));
    let mut work = spawn_blocking(move || {
        worker.run(&job, &mut charge).map(|(worker, reply)| (worker, (reply, charge)))
    });
    let outcome = tokio::select! {
        outcome = &mut work => outcome,
        () = has_run_for(&handle, COSTLY) => {
            handle.yield_processor();
            work.await
        }
    };
    running.0 = None;
    outcome.unwrap_or(Err(Death::Panicked))
}

/// The system takes a while to reclaim a process.
fn retire((worker, _): (Worker, bool)) {
    spawn_blocking(move || drop(worker));
}

/// The time is the processor's, so that a busy machine makes no job look costly.
async fn has_run_for(worker: &Handle, time: Duration) {
    sleep(GLANCE).await;
    let Some(start) = worker.time_used() else { return sleep(time).await };
    while worker.time_used().is_none_or(|used| used < start + time) {
        sleep(GLANCE).await;
    }
}
