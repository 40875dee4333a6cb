//! A stack with its state, and the group of stacks that one pass decides on together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use tokio::sync::OwnedMutexGuard;

use super::current::Stack;
use super::output::Output;
use super::reading::{Reading, StackReader};
use super::report::StatusWriter;
use super::signals::{self, Triggers};
use super::waves::RolloutResults;
use crate::api::{Failure, ObjectId};
use crate::controller::flux::FluxView;
use crate::controller::graph;
use crate::controller::index::Index;
use crate::controller::queue::Wake;
use crate::controller::runner::Interrupt;
use crate::controller::watches::Consumer;
use crate::plan::group::{Timers, may_be_half_way};
use crate::plan::rest::EditCommits;
use crate::plan::{Force, Hold, writer_facts};

pub const CONCURRENT_MEMBERS: usize = 16;

/// Each part is an owner that keeps its own state private.
#[derive(Default)]
pub struct StackState {
    uid: String,
    force: Force,
    timers: Timers,
    pub edit_commits: EditCommits,
    pub reading: StackReader,
    pub output: Output,
    pub triggers: Triggers,
    pub status: StatusWriter,
    pub decision: Option<Decision>,
    pub waiters: Option<Waiters>,
}

/// These stacks wait on the decision of another's pass, and follow no writer themselves. So they are
/// woken when that stack stops deciding for them.
pub struct Waiters {
    pub stacks: BTreeSet<ObjectId>,
    pub index: Arc<Index>,
}

impl Drop for Waiters {
    fn drop(&mut self) {
        self.stacks.iter().for_each(|stack| self.index.wake(stack, Wake::Input));
    }
}

/// What was decided for the change at `changed_at`. It stands until `due`, or until the output changes.
pub struct Decision {
    pub changed_at: Instant,
    pub due: Option<Instant>,
    pub decided: Result<Option<Hold>, Interrupt>,
    pub signal_failure: Option<Failure>,
    /// These releases were not told of the output, and the decision accounts for that.
    pub unsignalled: Vec<ObjectId>,
}

pub struct Member<'a> {
    pub stack: Stack<'a>,
    pub state: OwnedMutexGuard<StackState>,
    pub newest: Reading,
    /// This is the reading at earlier artifacts, if the writers call for one.
    pub pinned: Option<Reading>,
    pub rollout: Option<Box<RolloutResults>>,
}

impl<'a> Member<'a> {
    pub fn new(stack: Stack<'a>, mut state: OwnedMutexGuard<StackState>) -> Self {
        let meta = &stack.object.metadata;
        if state.uid != meta.uid {
            *state = StackState {
                uid: meta.uid.clone(),
                force: Force::new(meta),
                ..StackState::default()
            };
        }
        Self { stack, state, newest: Reading::default(), pinned: None, rollout: None }
    }

    pub fn is_forced(&self) -> bool {
        let (meta, status) = (&self.stack.object.metadata, &self.stack.object.status);
        self.state.force.is_requested(
            meta,
            status.header.observed_generation,
            status.last_handled_force_at.as_deref(),
        )
    }

    /// Gives the annotation and the token of which a release has yet to be told.
    pub fn signal_for(&self, release: &Consumer) -> Option<(String, String)> {
        signals::pending(&self.stack, self.state.output.token(&self.stack)?, release)
    }

    pub fn unsignalled(&self) -> impl Iterator<Item = &Consumer> {
        self.stack.consumers.iter().filter(|release| self.signal_for(release).is_some())
    }

    /// Most passes follow valfold's own writes, or a release's, and need no rendering.
    pub fn decision_stands(&mut self) -> bool {
        // The stack was read after the wakes, and may hold an edit or a request that they lack.
        let changed_at = self.stack.latest_wakes().changed_at;
        let Some(decision) = self.state.decision.as_ref().filter(|it| it.changed_at == changed_at)
        else {
            return false;
        };
        let output = &self.state.output;
        let is_intact = output.is_as_remembered(&self.stack)
            && !(matches!(decision.decided, Ok(None)) && output.needs_upkeep(&self.stack));
        let is_due = decision.due.is_some_and(|due| due <= Instant::now());
        // After a mere wait, the reads that other stacks have made since the change are still good.
        if !is_intact || (is_due && !matches!(decision.decided, Err(Interrupt::Wait(_)))) {
            self.stack.as_of = Instant::now();
        }
        is_intact
            && !is_due
            && self.unsignalled().all(|release| decision.unsignalled.contains(&release.id))
    }

    /// Whether it has, or a stack that it is built on has, something new for its releases.
    pub fn is_changing(&self) -> bool {
        self.newest.upstream_is_pending
            || self.newest.candidate.as_ref().is_some_and(may_be_half_way)
    }
}

pub struct Group<'a> {
    pub members: Vec<Member<'a>>,
    /// The pass is this member's.
    pub own: usize,
    pub releases: Vec<Consumer>,
    pub as_of: Instant,
}

impl<'a> Group<'a> {
    /// Renders every member from the newest artifacts, as of one time. It is `None` if the stack is gone.
    pub async fn read(
        own: &ObjectId,
        mut members: Vec<Member<'a>>,
        as_of: Instant,
    ) -> Option<Self> {
        let own = members.iter().position(|it| it.stack.id == *own)?;
        let as_of = members.iter().map(|it| it.stack.as_of).fold(as_of, Instant::max);
        let mut readings = Vec::new();
        for member in &mut members {
            member.stack.as_of = as_of;
            readings.push(member.read_newest());
        }
        stream::iter(readings).for_each_concurrent(CONCURRENT_MEMBERS, |reading| reading).await;

        let changing =
            members.iter().filter(|it| it.is_changing()).flat_map(|it| &it.stack.consumers);
        let stack = &members[own];
        let flux = FluxView::new(stack.stack.cx, None);
        let is_damaged = stack.state.output.token(&stack.stack).is_none();
        let waiting = stack.stack.consumers.iter().filter(|it| {
            is_damaged
                || stack.signal_for(it).is_some()
                || ((it.is_paused() || writer_facts::chart_moves(&flux, it))
                    && leads(&stack.stack, it))
        });
        let releases: BTreeMap<_, _> =
            changing.chain(waiting).map(|it| (it.id.clone(), it.clone())).collect();
        Some(Self { releases: releases.into_values().collect(), members, own, as_of })
    }

    pub fn own(&self) -> &Member<'a> {
        &self.members[self.own]
    }

    /// A stack that does not wait for Flux waits for no other stack either.
    pub fn waits(&self) -> bool {
        self.own().stack.object.spec.waits_for_kustomization()
    }

    /// Gives the members, and the other stacks of their releases.
    pub fn wanted_stacks(&self) -> BTreeSet<ObjectId> {
        let is_read = self.members.iter().all(|it| it.newest.candidate.is_some());
        let releases = self.releases.iter().filter(|_| is_read && self.waits());
        let others = releases.flat_map(|release| graph::stacks_of(self.own().stack.cx, release));
        self.members.iter().map(|it| it.stack.id.clone()).chain(others).collect()
    }

    pub fn with_timers<T>(&mut self, plan: impl FnOnce(&mut [Timers]) -> T) -> T {
        let mut timers: Vec<_> =
            self.members.iter_mut().map(|it| std::mem::take(&mut it.state.timers)).collect();
        let planned = plan(&mut timers);
        self.members
            .iter_mut()
            .zip(timers)
            .for_each(|(member, timers)| member.state.timers = timers);
        planned
    }

    /// The other members report in passes of their own.
    pub fn into_own(mut self) -> Option<Member<'a>> {
        self.members.iter_mut().for_each(|member| member.state.reading.end_pass());
        let own = self.members.swap_remove(self.own);
        self.members.iter().for_each(|it| it.stack.cx.index.wake(&it.stack.id, Wake::Output));
        Some(own)
    }
}

/// A paused release is the concern of the stack that it shares with the fewest others. A stack that
/// many read would otherwise tie all their waits together.
fn leads(stack: &Stack<'_>, release: &Consumer) -> bool {
    let readers = |id: &ObjectId| {
        let output = stack.cx.watches.stacks.get(id).map(|it| it.object.output_id());
        output.map_or(usize::MAX, |output| stack.cx.watches.releases.consumers(&output).len())
    };
    let stacks = graph::stacks_of(stack.cx, release);
    stacks.len() < 2 || stacks.iter().all(|other| readers(other) >= stack.consumers.len())
}

impl Member<'_> {
    async fn read_newest(&mut self) {
        let is_forced = self.is_forced();
        self.stack.follow_charts();
        let StackState { reading, output, status, .. } = &mut *self.state;
        self.newest = reading.read_newest(&self.stack, output, status, is_forced).await;
    }
}
