//! The command line needs a result's trees, with every node's origin. Rendering is pure, so a job
//! that a worker has survived is safe to do again in this process.

use parking_lot::Mutex;

use super::{Death, Job, Reply, Settings, Task, Worker};
use crate::api::{Failure, ValueStack, ValueStackSet};
use crate::memory::Memory;
use crate::render::set::{self, Lines, Row};
use crate::render::{self, Engine, Inputs, Step, cost, secret_keys};

/// A command has one engine, so all its workers have the same settings.
static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());

pub fn render(stack: &ValueStack, inputs: &Inputs, engine: &Engine) -> Result<Step, Failure> {
    cost::check_searches(inputs)?;
    if cost::is_programmed(stack)
        && let Reply::Step(step) = survive(Task::render(stack), inputs, engine)?
        && let Step::Needs(needs) = &*step
    {
        cost::check_paths(stack, inputs, needs)?;
        return Ok(*step);
    }
    match render::render(stack, inputs, engine)? {
        Step::Done(it) if it.secret_keys && engine.masks_secrets => Err(secret_keys::withheld()),
        step => Ok(step),
    }
}

pub fn expand(set: &ValueStackSet, inputs: &Inputs, engine: &Engine) -> Result<Vec<Row>, Failure> {
    survive(Task::expand(set), inputs, engine)?;
    set::expand(set, inputs, engine, Lines::Keep)
}

fn survive(task: Task, inputs: &Inputs, engine: &Engine) -> Result<Reply, Failure> {
    let (job, Engine { limits, skip_missing, .. }) = (Job::new(task, inputs)?, engine);
    let settings =
        Settings { limits: *limits, skip_missing: *skip_missing, memory: limits.render_memory() };
    let used = IDLE.lock().pop().filter(|worker| worker.may_run(&job));
    let run = |worker: Worker| worker.run(&job, &mut Memory::new(u64::MAX).charge(""));
    let outcome = match used.map(run) {
        // What earlier jobs left in a worker's memory must not count against this one.
        None | Some(Err(Death::OutOfMemory)) => Worker::start(settings).and_then(run),
        Some(outcome) => outcome,
    };
    let (worker, reply) = outcome.map_err(|death| death.failure(limits))?;
    IDLE.lock().push(worker);
    Ok(reply)
}
