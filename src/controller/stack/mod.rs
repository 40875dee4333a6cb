//! The controller of `ValueStack`. A pass observes, renders, plans, acts and reports.

mod current;
mod last_outputs;
mod observe;
mod output;
mod report;
mod signals;

use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::queue::Wake;
use super::runner::{Attempt, Interrupt, Outcome, PerObject, Reconciler};
use crate::api::Failure;
use crate::plan::stack::{self as plan, Plan, Timers};
use crate::plan::{Force, Hold};
use current::Stack;
use last_outputs::LastOutputs;
use observe::{Observation, Observer};
use output::Output;
use report::StatusWriter;
use signals::Signals;

pub struct Stacks {
    cx: Arc<Context>,
    states: PerObject<StackState>,
    last_outputs: LastOutputs,
}

#[derive(Default)]
struct StackState {
    uid: String,
    force: Force,
    observer: Observer,
    timers: Timers,
    output: Output,
    signals: Signals,
    status: StatusWriter,
    verdict: Option<Verdict>,
}

/// What was decided for the change at `changed_at`. It stands until `due`, or until the output changes.
struct Verdict {
    changed_at: Instant,
    due: Option<Instant>,
    decided: Result<Option<Hold>, Interrupt>,
}

impl Reconciler for Stacks {
    async fn reconcile(&self, attempt: Attempt) -> Outcome {
        let state = &mut *self.states.lock(&attempt.id).await;
        let Some(stored) = self.cx.watches.stacks.get(&attempt.id) else {
            self.states.remove(&attempt.id);
            self.last_outputs.forget(&attempt.id);
            return Outcome::Gone;
        };
        let meta = &stored.object.metadata;
        if state.uid != meta.uid {
            *state = StackState {
                uid: meta.uid.clone(),
                force: Force::new(meta),
                ..StackState::default()
            };
        }
        let mut stack =
            Stack::new(&self.cx, &self.last_outputs, &stored.object, attempt.wakes, &state.force);
        if stored.problem.is_some() || stack.object.spec.suspend {
            return rest(&stack, stored.problem.as_ref(), state).await;
        }
        let verdict = match standing_verdict(&mut stack, state) {
            Some(verdict) => verdict,
            None => Box::pin(converge(&stack, state, &attempt)).await,
        };
        let outcome = follow_up(&stack, &verdict, state, &attempt).await;
        state.verdict = Some(verdict);
        outcome
    }
}

impl Stacks {
    pub fn new(cx: &Arc<Context>) -> Self {
        let last_outputs = LastOutputs::new(cx.options.artifacts.cache_size / 4);
        Self { cx: cx.clone(), states: PerObject::default(), last_outputs }
    }
}

/// Observes and renders, plans, and writes the output.
async fn publish(
    stack: &Stack<'_>,
    state: &mut StackState,
) -> Result<(Option<Hold>, Option<Instant>), Interrupt> {
    state.output.observe(stack).await?;
    let last_inputs = state.status.last_inputs(stack);
    let Observation { facts, newest, applied } =
        state.observer.observe(stack, &mut state.output, last_inputs).await?;
    let (rendered, hold) = match plan::plan(&facts, &mut state.timers, Instant::now()) {
        Plan::Publish => (newest, None),
        Plan::PublishApplied(hold) => (applied, Some(hold)),
        Plan::Hold(hold, due) => return Ok((Some(hold), due)),
        Plan::Fail(failure) => return Err(failure.into()),
        Plan::Wait(due) => return Err(Interrupt::Wait(due)),
        Plan::Reread => {
            stack.cx.index.wake(&stack.id, Wake::Input);
            return Err(Interrupt::Wait(None));
        }
    };
    if let Some(rendered) = rendered {
        let written = state.output.publish(stack, &rendered).await?;
        state.status.published(stack, rendered, written, state.output.token(stack));
    }
    Ok((hold, None))
}

/// Publishes, or else keeps the output at its last published bytes.
async fn converge(stack: &Stack<'_>, state: &mut StackState, attempt: &Attempt) -> Verdict {
    let (mut decided, mut due) = match publish(stack, state).await {
        Ok((hold, due)) => (Ok(hold), due),
        Err(Interrupt::Wait(due)) => (Err(Interrupt::Wait(due)), due),
        Err(failed) => (Err(failed), None),
    };
    if !matches!(decided, Ok(None)) {
        let is_lasting = !matches!(decided, Err(Interrupt::Wait(_)));
        match state.output.repair(stack, is_lasting).await {
            Ok(true) => report::repaired(stack, state.output.token(stack)),
            Ok(false) => {}
            Err(Interrupt::Wait(at)) => (decided, due) = (Err(Interrupt::Wait(at)), at),
            Err(failed) => decided = Err(failed),
        }
    }
    if is_reported(&decided, attempt) {
        stack.cx.index.prune(&stack.id);
    }
    Verdict { changed_at: stack.wakes.changed_at, due, decided }
}

/// Signals the consumers, and writes the status.
async fn follow_up(
    stack: &Stack<'_>,
    verdict: &Verdict,
    state: &mut StackState,
    attempt: &Attempt,
) -> Outcome {
    let token = state.output.token(stack);
    let mut followed = state.signals.wake_releases(stack, token).await;
    if is_reported(&verdict.decided, attempt) {
        let triggered = state.signals.trigger(stack, token, state.status.has_news()).await;
        let stale = state.observer.stale();
        let reported =
            state.status.report(stack, &verdict.decided, &state.output, stale, &triggered).await;
        stack.handled();
        followed = followed.and(triggered.map(drop)).and(reported);
    }
    match (&verdict.decided, followed) {
        (_, Err(failure)) => Outcome::Failed(failure, verdict.due),
        (Err(Interrupt::Failed(failure)), _) => Outcome::Failed(failure.clone(), verdict.due),
        (Err(Interrupt::Wait(_)), _) => Outcome::Waiting(verdict.due),
        (Ok(_), _) => Outcome::Done(verdict.due),
    }
}

/// A wait or a passing fault is about to end, so the status stays as it is.
fn is_reported(decided: &Result<Option<Hold>, Interrupt>, attempt: &Attempt) -> bool {
    match decided {
        Ok(_) => true,
        Err(Interrupt::Failed(failure)) => !attempt.hides(failure),
        Err(Interrupt::Wait(_)) => false,
    }
}

/// Most passes follow valfold's own writes, or a release's, and need no rendering.
fn standing_verdict(stack: &mut Stack<'_>, state: &mut StackState) -> Option<Verdict> {
    // The stack was read after the wakes, and may hold an edit or a request that they lack.
    let verdict =
        state.verdict.take().filter(|it| it.changed_at == stack.latest_wakes().changed_at)?;
    let is_intact = state.output.is_as_remembered(stack)
        && !(matches!(verdict.decided, Ok(None)) && state.output.needs_upkeep(stack));
    if is_intact && verdict.due.is_none_or(|due| due > Instant::now()) {
        return Some(verdict);
    }
    // After a mere wait, the reads that other stacks have made since the change are still good.
    if !is_intact || !matches!(verdict.decided, Err(Interrupt::Wait(_))) {
        stack.as_of = Instant::now();
    }
    None
}

/// A stack that is suspended, or whose spec cannot be read, writes only its status.
async fn rest(stack: &Stack<'_>, problem: Option<&Failure>, state: &mut StackState) -> Outcome {
    (state.verdict, state.observer) = Default::default();
    if stack.object.spec.suspend {
        // Forget the last output, so that resuming does not "repair" an edit made by hand.
        stack.last_outputs.forget(&stack.id);
    }
    stack.cx.index.prune(&stack.id);
    stack.handled();
    let reported = report::at_rest(stack, problem).await;
    reported.map_or_else(|failure| Outcome::Failed(failure, None), |()| Outcome::Done(None))
}
