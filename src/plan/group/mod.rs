//! The plan for a group: stacks that change together, and the releases that read them.

mod releases;
mod stacks;
#[cfg(test)]
mod tests;
mod waves;

use std::time::{Duration, Instant};

pub use waves::Gate;

use super::Hold;
use super::rest::Rest;
use super::settle::Unsettled;
use super::vanished::{Gone, RemovalTimer};
use crate::api::{self, Failure, ObjectId, Reason};

/// What the plan needs to know of a rendered result.
#[derive(Debug, Clone, Default)]
pub struct Candidate {
    /// It differs from what was last published.
    pub changes: bool,
    /// It has the same bytes as the newest result.
    pub is_newest: bool,
    /// Nothing in it is new but edits that no commit made, such as a rotated Secret.
    pub is_by_hand: bool,
    pub gone: Vec<Gone>,
}

#[derive(Debug, Clone)]
pub struct StackFacts {
    pub id: ObjectId,
    pub settle: Option<api::Duration>,
    pub removal_delay: Duration,
    pub unsettled: Unsettled,
    pub is_forced: bool,
    /// A release may be running on what is, or was, under the output's name.
    pub has_earlier_output: bool,
    /// Something whose output it reads has a pass to come.
    pub upstream_is_busy: bool,
    /// A stack whose output it reads is waiting to publish.
    pub upstream_is_pending: bool,
    /// A stack or a set that it is built on cannot deliver.
    pub upstream_hold: Option<Hold>,
    /// Several inputs changed while they were being read, so the results may mix two moments.
    pub is_inconsistent: bool,
    /// A newer artifact than the newest result's is still on its way.
    pub download_hold: Option<Hold>,
    pub newest: Result<Candidate, Failure>,
    /// This is the result for the pins of [`Rest`], if their artifacts can be had.
    pub pinned: Option<Result<Candidate, Failure>>,
    /// It has one if a rollout policy covers it.
    pub gate: Option<Box<Gate>>,
}

impl StackFacts {
    /// The stack has a running release and this result, and nothing holds it.
    #[cfg(test)]
    pub fn of(id: ObjectId, newest: Candidate) -> Self {
        Self {
            id,
            settle: None,
            removal_delay: Duration::from_secs(60),
            unsettled: Unsettled::default(),
            is_forced: false,
            has_earlier_output: true,
            upstream_is_busy: false,
            upstream_is_pending: false,
            upstream_hold: None,
            is_inconsistent: false,
            download_hold: None,
            pinned: Some(Ok(newest.clone())),
            newest: Ok(newest),
            gate: None,
        }
    }

    pub fn result(&self, which: Which) -> Option<&Candidate> {
        match which {
            Which::Newest | Which::Earlier => self.newest.as_ref().ok(),
            Which::Pinned => self.pinned.as_ref()?.as_ref().ok(),
        }
    }
}

/// How a release's chart stands, apart from an edit of the release itself.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Chart {
    #[default]
    Same,
    /// Its source is about to build another from a new commit.
    AboutToChange,
    Changed,
}

/// The health checks that cover a release.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Checks {
    #[default]
    None,
    /// The release's Kustomization is applying, and checks will follow.
    Coming,
    Running,
    /// They are running for a commit or a spec that is outdated.
    Outdated,
}

impl Checks {
    fn have_begun(self) -> bool {
        matches!(self, Self::Running | Self::Outdated)
    }
}

#[derive(Debug, Clone, Default)]
pub struct ReleaseFacts {
    /// These are indices into the group's stacks.
    pub stacks: Vec<usize>,
    pub applied_by: Option<ObjectId>,
    pub applier_is_applying: bool,
    pub may_pause: bool,
    pub is_paused: bool,
    pub has_paused_edit: bool,
    /// It has not been told of one of its outputs.
    pub is_unsignalled: bool,
    pub chart: Chart,
    /// The new chart is of a commit that the other sources lack, so nothing tells what else it changes.
    pub chart_is_ahead: bool,
    pub checks: Checks,
    /// A release that it depends on has yet to take its own new values.
    pub dependency_hold: Option<Hold>,
    /// It depends on these others of the group, by index.
    pub dependencies: Vec<(usize, Hold)>,
}

#[derive(Debug, Clone)]
pub struct Observed {
    pub as_of: Instant,
    pub stacks: Vec<StackFacts>,
    pub releases: Vec<ReleaseFacts>,
    pub rest: Rest,
    /// Flux has edited a stack, or an object that one reads.
    pub has_edits: bool,
    pub webhook_works: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Plan {
    /// Nothing is done, and the statuses stay as they are.
    Wait(Option<Instant>),
    /// A writer has applied something since the reads began.
    Reread,
    Act(Actions),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Actions {
    pub stacks: Vec<StackAction>,
    pub releases: Vec<ReleaseAction>,
    pub due: Option<Instant>,
}

impl Actions {
    /// If only some of a release's outputs could be written, it must not see those yet.
    pub fn note_failed_write(&mut self, stack: usize, releases: &[ReleaseFacts]) {
        let was_publish = matches!(self.stacks[stack], StackAction::Publish(..));
        for (facts, action) in releases.iter().zip(&mut self.releases) {
            if was_publish && facts.stacks.contains(&stack) && *action == ReleaseAction::Signal {
                *action = ReleaseAction::Withhold;
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum StackAction {
    /// The hold, if there is one, is what the stack still waits for afterwards.
    Publish(Which, Option<Hold>),
    /// It would publish this, but for a rollout. Nothing of Flux's waits for that.
    Queue(Which, Hold),
    Hold(Hold),
    Fail(Failure),
}

impl StackAction {
    pub fn is_queued(&self) -> bool {
        matches!(self, Self::Queue(..))
    }

    /// Whether the stack has nothing left to wait for.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Publish(_, None))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Which {
    Newest,
    Pinned,
    /// A rollout lets this through, while later changes wait.
    Earlier,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReleaseAction {
    /// It is told of no output, though it is not paused.
    Withhold,
    /// It is paused before any output is written, or stays so.
    Pause,
    /// Once the outputs are written, one patch tells it of them and ends any pause.
    Signal,
}

/// The waits of one stack that outlast a pass.
#[derive(Debug, Clone, Default)]
pub struct Timers {
    removal: RemovalTimer,
    upstream: Option<Instant>,
    behind: Option<Instant>,
}

/// Whether the result could be one half of a commit.
pub fn may_be_half_way(result: &Result<Candidate, Failure>) -> bool {
    result.as_ref().map_or_else(commit_may_mend, |candidate| candidate.changes)
}

/// `timers` has an entry for each stack.
pub fn plan(observed: &Observed, timers: &mut [Timers], now: Instant) -> Plan {
    let is_forced = observed.stacks.iter().any(|stack| stack.is_forced);
    if let Some(due) = stacks::short_wait(observed, timers, now).filter(|_| !is_forced) {
        return Plan::Wait(Some(due));
    }
    if observed.rest.applied_at > Some(observed.as_of) {
        return Plan::Reread;
    }
    let mut draft = Draft { observed, is_forced, now, due: observed.rest.due, stacks: Vec::new() };
    draft.decide_stacks(timers);
    draft.keep_together();
    let earlier = draft.keep_order();
    draft.keep_waves();
    let releases = draft.decide_releases(&earlier, timers);
    Plan::Act(Actions { stacks: draft.stacks, releases, due: draft.due })
}

/// A plan in the making. Each step can only hold back what the earlier ones would publish.
struct Draft<'a> {
    observed: &'a Observed,
    is_forced: bool,
    now: Instant,
    due: Option<Instant>,
    stacks: Vec<StackAction>,
}

impl Draft<'_> {
    fn wake_at(&mut self, due: Instant) {
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    /// Whether a change of the stack has to wait for anything at all.
    fn must_wait(&self, stack: &StackFacts) -> bool {
        stack.has_earlier_output && !self.is_forced
    }

    /// Gives the result that is about to be written, if it is a change to a running release.
    fn change(&self, at: usize) -> Option<&Candidate> {
        let stack = &self.observed.stacks[at];
        let StackAction::Publish(which, _) = self.stacks[at] else { return None };
        stack.result(which).filter(|it| it.changes && self.must_wait(stack))
    }

    /// Counts the release's outputs that are about to change.
    fn writes(&self, release: &ReleaseFacts) -> usize {
        release.stacks.iter().filter_map(|at| self.change(*at)).count()
    }

    fn hold_changes(&mut self, hold: &Hold, is_held: impl Fn(&Candidate) -> bool) {
        for at in 0..self.stacks.len() {
            if self.change(at).is_some_and(&is_held) {
                self.stacks[at] = StackAction::Hold(hold.clone());
            }
        }
    }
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
