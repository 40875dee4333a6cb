//! Which result each stack of a group publishes, or what it waits for.

use std::time::{Duration, Instant};

use super::{
    Candidate, Draft, Observed, StackAction, StackFacts, Timers, Which, commit_may_mend,
    may_be_half_way,
};
use crate::api::Failure;
use crate::plan::Hold;
use crate::plan::rest::WAITING_FOR_SOURCE;
use crate::plan::vanished::Gone;

/// An upstream that is stuck, on a download say, holds others back no longer than this.
const LONGEST_UPSTREAM_WAIT: Duration = Duration::from_secs(30);

/// Gives the end of a wait for edits to settle, or for an upstream to go first.
pub fn short_wait(observed: &Observed, timers: &mut [Timers], now: Instant) -> Option<Instant> {
    let wait = |(stack, timers): (&StackFacts, &mut Timers)| {
        let by_flux = observed.rest.edits_applied_at.filter(|_| stack.settle.is_none());
        let unsettled =
            by_flux.map_or(stack.unsettled, |at| stack.unsettled.without_edits_until(at));
        timers.upstream = stack.upstream_is_busy.then(|| timers.upstream.unwrap_or(now));
        let upstream = timers.upstream.map(|started| started + LONGEST_UPSTREAM_WAIT);
        unsettled.due(stack.settle, now).or(upstream.filter(|due| *due > now))
    };
    observed.stacks.iter().zip(timers).filter_map(wait).max()
}

impl Draft<'_> {
    pub(super) fn decide_stacks(&mut self, timers: &mut [Timers]) {
        for (stack, timers) in self.observed.stacks.iter().zip(timers) {
            let action = self.decide(stack, timers).unwrap_or_else(StackAction::Hold);
            self.stacks.push(action);
        }
    }

    /// If one stack cannot take a commit, none does.
    pub(super) fn keep_together(&mut self) {
        if let Some(at) = self.stacks.iter().position(|it| !matches!(it, StackAction::Publish(..)))
        {
            let name = &self.observed.stacks[at].id.name;
            let message = format!(
                "waiting for ValueStack/{name}, which feeds the same release; look at its status"
            );
            self.hold_changes(&Hold { reason: "WaitingForStack", message }, |it| !it.is_by_hand);
        }
    }

    fn decide(&mut self, stack: &StackFacts, timers: &mut Timers) -> Result<StackAction, Hold> {
        if stack.is_inconsistent && may_be_half_way(&stack.newest) {
            return Err(Hold::inputs_changing());
        }
        let (which, candidate) = match self.choose(stack)? {
            (which, Ok(candidate)) => (which, candidate),
            (_, Err(failure)) => return self.fail(stack, failure, timers),
        };
        self.await_writers(stack, candidate)?;
        self.await_return(stack, candidate, timers)?;
        let behind = self.observed.rest.behind.as_ref().filter(|_| !candidate.is_newest);
        Ok(StackAction::Publish(which, behind.or(stack.download_hold.as_ref()).cloned()))
    }

    /// Takes the result for the commit that the writers have applied. One that owes nothing to a
    /// commit need not wait for that.
    fn choose<'s>(
        &self,
        stack: &'s StackFacts,
    ) -> Result<(Which, &'s Result<Candidate, Failure>), Hold> {
        let rest = &self.observed.rest;
        let takes_newest = match &stack.newest {
            Ok(it) if it.changes && !it.is_by_hand => false,
            Ok(_) => stack.pinned.is_none() || rest.blocked.is_some(),
            Err(failure) => !commit_may_mend(failure),
        };
        if takes_newest || !self.must_wait(stack) {
            return Ok((Which::Newest, &stack.newest));
        }
        stack.pinned.as_ref().map(|pinned| (Which::Pinned, pinned)).ok_or_else(|| {
            let known = rest.blocked.iter().chain(&rest.behind).chain(&stack.download_hold).next();
            known.cloned().unwrap_or_else(|| Hold {
                reason: WAITING_FOR_SOURCE,
                message: "waiting for the artifact that Flux has applied".into(),
            })
        })
    }

    /// A failure that the other half of a commit could mend is only a wait until that has come.
    fn fail(
        &self,
        stack: &StackFacts,
        failure: &Failure,
        timers: &mut Timers,
    ) -> Result<StackAction, Hold> {
        if commit_may_mend(failure) {
            // What had vanished may be back, though broken. If it goes again, that is a new wait.
            timers.removal.reset();
            // The check of the mending commit would fail at once on a stack that is still stalled.
            // One that is running for the broken commit must fail, so that Flux goes on.
            let Observed { rest, releases, .. } = self.observed;
            let is_mended =
                stack.newest.is_ok() && !releases.iter().any(|it| it.checks.have_begun());
            let hold = rest.unrest().or(rest.behind.as_ref().filter(|_| is_mended));
            if let Some(hold) = hold.filter(|_| self.must_wait(stack)) {
                return Err(hold.clone());
            }
        }
        Ok(StackAction::Fail(failure.clone()))
    }

    fn await_writers(&self, stack: &StackFacts, candidate: &Candidate) -> Result<(), Hold> {
        let blocked = self.observed.rest.blocked.as_ref();
        let obstacle = match candidate {
            Candidate { changes: true, is_by_hand: true, .. } => None,
            Candidate { changes: true, .. } => blocked.or(stack.upstream_hold.as_ref()),
            Candidate { is_newest, .. } => blocked.filter(|_| !is_newest),
        };
        obstacle.filter(|_| self.must_wait(stack)).cloned().map_or(Ok(()), Err)
    }

    /// An input that is gone may come back, unless the writers have applied the commit that removed it.
    fn await_return(
        &mut self,
        stack: &StackFacts,
        candidate: &Candidate,
        timers: &mut Timers,
    ) -> Result<(), Hold> {
        let rest = &self.observed.rest;
        let is_applied = |gone: &Gone| match gone {
            Gone::File(source, _) => {
                source.id(&stack.id.namespace).is_some_and(|id| rest.applied_sources.contains(&id))
            }
            Gone::EarlierMatches => false,
        };
        let matters = candidate.changes && self.must_wait(stack);
        let gone: Vec<_> = candidate.gone.iter().filter(|it| matters && !is_applied(it)).collect();
        let has_lost_file =
            gone.iter().any(|gone| matches!(gone, Gone::File(source, _) if source.is_flux()));
        if let Some(hold) = rest.stuck_behind.as_ref().filter(|_| has_lost_file) {
            return Err(hold.clone());
        }
        let gone = gone.iter().map(ToString::to_string).collect();
        timers.removal.hold(gone, stack.removal_delay, self.now).map_or(Ok(()), |(hold, due)| {
            self.wake_at(due);
            Err(hold)
        })
    }
}
