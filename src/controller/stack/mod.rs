//! The controller of `ValueStack`. A pass observes, renders, plans, acts and reports.

mod act;
mod current;
mod earlier_objects;
mod facts;
mod last_outputs;
mod member;
mod output;
mod reading;
mod report;
mod signals;
mod waves;
mod writer_facts;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::flux::FluxView;
use super::queue::Wake;
use super::runner::{Attempt, Interrupt, Outcome, PerObject, Reconciler};
use crate::api::{Failure, ObjectId};
use crate::plan::group::{self, Observed, Plan};
use crate::plan::progress::Progress;
use current::Stack;
use last_outputs::LastOutputs;
use member::{Decision, Group, Member, StackState};

pub struct Stacks {
    cx: Arc<Context>,
    states: PerObject<StackState>,
    last_outputs: LastOutputs,
}

impl Reconciler for Stacks {
    async fn reconcile(&self, attempt: Attempt) -> Outcome {
        let Some(mut own) = self.member(&attempt.id).await else {
            self.states.remove(&attempt.id);
            self.last_outputs.forget(&attempt.id);
            self.cx.watches.progress.forget(&attempt.id);
            return Outcome::Gone;
        };
        if own.stack.problem.is_some() || own.stack.object.spec.suspend {
            return report_only(own).await;
        }
        if !own.decision_stands() {
            let Some(decided) = Box::pin(self.converge(own)).await else {
                return Outcome::Waiting(None);
            };
            own = decided;
        }
        follow_up(own, &attempt).await
    }
}

impl Stacks {
    pub fn new(cx: &Arc<Context>) -> Self {
        let last_outputs = LastOutputs::new(cx.options.artifacts.cache_size() / 4);
        Self { cx: cx.clone(), states: PerObject::default(), last_outputs }
    }

    /// Takes the stack's group from its inputs to its releases, and leaves a decision with each stack.
    async fn converge<'a>(&'a self, own: Member<'a>) -> Option<Member<'a>> {
        let id = own.stack.id.clone();
        let mut group = self.read_group(own).await?;
        let flux = FluxView::new(&self.cx, Some(&id));
        let planned = observe(&flux, &mut group).await.map(|observed| {
            let plan = group.with_timers(|timers| group::plan(&observed, timers, Instant::now()));
            (observed, plan)
        });
        match planned {
            Ok((observed, Plan::Act(actions))) => {
                waves::begin_writes(&mut group, &observed, &actions);
                act::act(&mut group, &observed, actions).await;
                waves::end_writes(&group);
            }
            Ok((_, Plan::Wait(due))) => act::stop(&mut group, Interrupt::Wait(due)).await,
            Ok((_, Plan::Reread)) => {
                self.cx.index.wake(&id, Wake::Input);
                act::stop(&mut group, Interrupt::Wait(None)).await;
            }
            Err(interrupt) => act::stop(&mut group, interrupt).await,
        }
        group.into_own()
    }

    /// Renders the stack. If it changes, so are the other stacks of its releases, and theirs in turn.
    async fn read_group<'a>(&'a self, own: Member<'a>) -> Option<Group<'a>> {
        let (id, as_of) = (own.stack.id.clone(), own.stack.as_of);
        self.cx.index.stop_waiting(&id);
        let mut members = vec![own];
        loop {
            let group = Group::read(&id, members, as_of).await?;
            let wanted: BTreeSet<ObjectId> = group.wanted_stacks();
            if wanted.len() == group.members.len() {
                return Some(group);
            }
            // Locks are taken in one order, and with none held, so that two passes cannot deadlock.
            drop(group);
            members = Vec::new();
            for id in &wanted {
                members.extend(self.member(id).await);
            }
        }
    }

    async fn member(&self, id: &ObjectId) -> Option<Member<'_>> {
        let state = self.states.lock(id).await;
        // In this order, so that the stack is no older than the change that the wakes tell of.
        let wakes = self.cx.index.queue(&id.kind).wakes(id)?;
        let stored = self.cx.watches.stacks.get(id)?;
        Some(Member::new(Stack::new(&self.cx, &self.last_outputs, &stored, wakes), state))
    }
}

async fn observe(flux: &FluxView<'_>, group: &mut Group<'_>) -> Result<Observed, Interrupt> {
    waves::observe(group).await?;
    let mut observed = facts::observe(flux, group).await?;
    waves::add_gates(group, &mut observed).await?;
    Ok(observed)
}

/// Sets off the triggers, and writes the status.
async fn follow_up(mut own: Member<'_>, attempt: &Attempt) -> Outcome {
    let Member { stack, state, .. } = &mut own;
    let StackState { decision: Some(decision), output, triggers, status, reading, .. } =
        &mut **state
    else {
        return Outcome::Waiting(None);
    };
    let Decision { decided, due, signal_failure, .. } = decision;
    let (mut due, mut followed) = (*due, signal_failure.clone().map_or(Ok(()), Err));
    status.note_signal(stack, signal_failure.as_ref());
    let is_lasting = match decided {
        Ok(_) => true,
        Err(Interrupt::Failed(failure)) => !attempt.hides(failure),
        Err(Interrupt::Wait(_)) => false,
    };
    if is_lasting {
        let triggered = triggers.trigger(stack, output.token(stack), status.has_unreported()).await;
        stack.handled();
        let reported = status.report(stack, decided, output, reading.stale(), &triggered).await;
        due = due.into_iter().chain(reported.clone().ok().flatten()).min();
        followed = followed.and(triggered.map(drop)).and(reported.map(drop));
    }
    match (decided, followed) {
        (_, Err(failure)) => Outcome::Failed(failure, due),
        (Err(Interrupt::Failed(failure)), _) => Outcome::Failed(failure.clone(), due),
        (Err(Interrupt::Wait(_)), _) => Outcome::Waiting(due),
        (Ok(_), _) => Outcome::Done(due),
    }
}

/// A stack that is suspended, or whose spec cannot be read, writes only its status.
async fn report_only(Member { stack, mut state, .. }: Member<'_>) -> Outcome {
    (state.decision, state.waiters) = (None, None);
    state.reading = Default::default();
    if stack.object.spec.suspend {
        // Forget the last output, so that resuming does not "repair" an edit made by hand.
        stack.last_outputs.forget(&stack.id);
    }
    stack.cx.index.prune(&stack.id);
    stack.cx.watches.progress.record(&stack.id, stack.as_of, Progress::default());
    stack.handled();
    let reported: Result<(), Failure> = report::at_rest(&stack).await;
    reported.map_or_else(|failure| Outcome::Failed(failure, None), |()| Outcome::Done(None))
}
