//! Whether a stack's result is published, held or dropped.

use std::time::{Duration, Instant};

use super::Hold;
use super::settle::Dropped;
use super::vanished::{Gone, RemovalTimer};
use super::writer::Rest;
use crate::api::{Failure, ObjectId, Reason, ValueStack};

const UPSTREAM_POLL: Duration = Duration::from_millis(50);
/// An upstream stack that is stuck, on a download say, holds others back no longer than this.
const LONGEST_UPSTREAM_WAIT: Duration = Duration::from_secs(30);

/// What the plan needs to know of a rendered result.
#[derive(Debug, Clone, Default)]
pub struct Candidate {
    /// It differs from what was last published.
    pub changes: bool,
    pub gone: Vec<Gone>,
}

pub struct Observed<'a> {
    pub stack: &'a ValueStack,
    pub is_forced: bool,
    /// A release may be running on what is, or was, under the output's name.
    pub has_earlier_output: bool,
    /// The latest edits will have rested then.
    pub settles: Option<Instant>,
    /// A stack whose output this one reads has a pass to come.
    pub upstream_is_busy: bool,
    /// An input changed while the others were being read.
    pub input_changed: bool,
    pub newest: Result<Candidate, Failure>,
    pub rest: Rest,
    /// This is the result for the earlier artifact that `rest` names.
    pub applied: Option<Candidate>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Plan {
    /// The status stays as it is until the next pass.
    Wait(Option<Instant>),
    Reread,
    Fail(Failure),
    Hold(Hold, Option<Instant>),
    Publish,
    /// The result for the applied artifact is published, and the newest is held.
    PublishApplied(Hold),
}

/// The waits that outlast a pass.
#[derive(Default)]
pub struct Timers {
    removal: RemovalTimer,
    upstream: Option<Instant>,
    dropped: Dropped,
}

/// Whether the result could be one half of a commit, so that the writers must be asked.
pub fn may_be_half_way(newest: &Result<Candidate, Failure>) -> bool {
    newest.as_ref().map_or_else(commit_may_mend, |candidate| candidate.changes)
}

pub fn plan(observed: &Observed<'_>, timers: &mut Timers, now: Instant) -> Plan {
    if !observed.is_forced
        && let Some(due) = observed.settles.or_else(|| upstream_due(observed, timers, now))
    {
        return Plan::Wait(Some(due));
    }
    timers.upstream = None;
    if observed.newest.as_ref().is_err_and(commit_may_mend) && observed.applied.is_none() {
        // What had vanished may be back, though broken. If it goes again, that is a new wait.
        timers.removal.reset();
    }
    let is_guarded =
        observed.has_earlier_output && !observed.is_forced && may_be_half_way(&observed.newest);
    let (candidate, vouched, hold) = match (&observed.rest, &observed.newest) {
        (Rest::Reread, _) if is_guarded => return Plan::Reread,
        (Rest::Behind(hold, applied), _) if is_guarded => match &observed.applied {
            Some(candidate) if candidate.changes => {
                (candidate, applied.as_ref().map(|it| &it.0), Some(hold))
            }
            _ => return Plan::Hold(hold.clone(), None),
        },
        (_, Err(failure)) => return Plan::Fail(failure.clone()),
        (Rest::Applied(source), Ok(newest)) => (newest, Some(source), None),
        (_, Ok(newest)) => (newest, None, None),
    };
    let gone = if is_guarded {
        unvouched(candidate, vouched, &observed.stack.metadata.namespace)
    } else {
        Vec::new()
    };
    if let Some((vanished, due)) =
        timers.removal.hold(gone, observed.stack.spec.removal_delay(), now)
    {
        return Plan::Hold(hold.cloned().unwrap_or(vanished), Some(due));
    }
    // Inputs are read one by one, so the result could mix two moments. The next pass is due already.
    if candidate.changes && timers.dropped.drops(observed.input_changed) {
        return Plan::Wait(None);
    }
    hold.cloned().map_or(Plan::Publish, Plan::PublishApplied)
}

/// Waiting makes one publish of a commit that reaches a stack both directly and through another.
fn upstream_due(observed: &Observed<'_>, timers: &mut Timers, now: Instant) -> Option<Instant> {
    let waited = now - *observed.upstream_is_busy.then(|| timers.upstream.get_or_insert(now))?;
    (waited <= LONGEST_UPSTREAM_WAIT).then(|| now + UPSTREAM_POLL.max(waited / 10))
}

/// A file that left with an applied commit is gone on purpose.
fn unvouched(candidate: &Candidate, vouched: Option<&ObjectId>, home: &str) -> Vec<String> {
    let is_vouched = |gone: &Gone| matches!(gone, Gone::File(source, _) if vouched.is_some() && source.id(home).as_ref() == vouched);
    candidate.gone.iter().filter(|gone| !is_vouched(gone)).map(Gone::to_string).collect()
}

/// Whether the same commit's edit of the stack could mend the failure.
fn commit_may_mend(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::FileNotFound
            | Reason::InvalidValues
            | Reason::DecryptionFailed
            | Reason::TemplateFailed
            | Reason::SchemaViolation
            | Reason::PathNotAllowed
    )
}

#[cfg(test)]
mod tests;
