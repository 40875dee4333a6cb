//! The plan for a group: stacks that change together, and the releases that read them.

use std::time::{Duration, Instant};

use super::Hold;
use super::rest::{LONGEST_WAIT_UNDER_CHECK, Rest};
use super::settle::Unsettled;
use super::vanished::{Gone, RemovalTimer};
use crate::api::{self, Failure, ObjectId, Reason};

/// An upstream that is stuck, on a download say, holds others back no longer than this.
const LONGEST_UPSTREAM_WAIT: Duration = Duration::from_secs(30);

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
    pub is_torn: bool,
    /// A newer artifact than the newest result's is still on its way.
    pub download_hold: Option<Hold>,
    pub newest: Result<Candidate, Failure>,
    /// This is the result for the pins of [`Rest`], if their artifacts can be had.
    pub pinned: Option<Result<Candidate, Failure>>,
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
    pub is_untold: bool,
    pub chart: Chart,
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

#[derive(Debug, Clone, PartialEq)]
pub enum StackAction {
    /// The hold, if there is one, is what the stack still waits for afterwards.
    Publish(Which, Option<Hold>),
    Hold(Hold),
    Fail(Failure),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Which {
    Newest,
    Pinned,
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
    let waits = observed
        .stacks
        .iter()
        .zip(&mut *timers)
        .map(|(stack, timers)| wait(stack, &observed.rest, timers, now));
    if let Some(due) = waits.flatten().max().filter(|_| !is_forced) {
        return Plan::Wait(Some(due));
    }
    if observed.rest.applied_at > Some(observed.as_of) {
        return Plan::Reread;
    }
    let mut planner = Planner { observed, is_forced, now, due: observed.rest.due };
    let mut stacks: Vec<_> = observed
        .stacks
        .iter()
        .zip(&mut *timers)
        .map(|(stack, timers)| planner.stack(stack, timers))
        .collect();
    planner.keep_together(&mut stacks);
    let late = planner.keep_order(&mut stacks);
    let pending_since = planner.pending_since(&stacks, timers);
    let releases = observed.releases.iter().zip(&late);
    let releases: Vec<_> = releases
        .map(|(release, late)| planner.release(release, &stacks, late.is_some(), pending_since))
        .collect();
    planner.explain(&mut stacks, &releases, &late);
    Plan::Act(Actions { stacks, releases, due: planner.due })
}

/// Gives the end of a short wait, for edits to settle or for an upstream to go first.
fn wait(stack: &StackFacts, rest: &Rest, timers: &mut Timers, now: Instant) -> Option<Instant> {
    let by_flux = rest.edits_applied_at.filter(|_| stack.settle.is_none());
    let unsettled = by_flux.map_or(stack.unsettled, |at| stack.unsettled.without_edits_until(at));
    timers.upstream = stack.upstream_is_busy.then(|| timers.upstream.unwrap_or(now));
    let upstream = timers.upstream.map(|started| started + LONGEST_UPSTREAM_WAIT);
    unsettled.due(stack.settle, now).or(upstream.filter(|due| *due > now))
}

struct Planner<'a> {
    observed: &'a Observed,
    is_forced: bool,
    now: Instant,
    due: Option<Instant>,
}

impl Planner<'_> {
    fn wake_at(&mut self, due: Instant) {
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    fn stack(&mut self, stack: &StackFacts, timers: &mut Timers) -> StackAction {
        let rest = &self.observed.rest;
        if stack.is_torn && may_be_half_way(&stack.newest) {
            return StackAction::Hold(Hold::torn());
        }
        let is_guarded = stack.has_earlier_output && !self.is_forced;
        let reason =
            rest.blocked.as_ref().or(rest.behind.as_ref()).or(stack.download_hold.as_ref());
        let needs_no_commit = stack
            .newest
            .as_ref()
            .map_or_else(|it| !commit_may_mend(it), |it| !it.changes || it.is_by_hand);
        let (which, result) = match &stack.pinned {
            Some(pinned)
                if is_guarded
                    && !(needs_no_commit && (rest.blocked.is_some() || stack.newest.is_err())) =>
            {
                (Which::Pinned, pinned)
            }
            None if is_guarded && !needs_no_commit => {
                return StackAction::Hold(reason.cloned().unwrap_or_else(unknown_artifact));
            }
            _ => (Which::Newest, &stack.newest),
        };
        let candidate = match result {
            Ok(candidate) => candidate,
            Err(failure) => {
                let wait = rest
                    .blocked
                    .as_ref()
                    .or(rest.lagging.as_ref())
                    .filter(|_| is_guarded && commit_may_mend(failure));
                if commit_may_mend(failure) {
                    // What had vanished may be back, though broken. If it goes again, that is a new wait.
                    timers.removal.reset();
                }
                return wait
                    .cloned()
                    .map_or_else(|| StackAction::Fail(failure.clone()), StackAction::Hold);
            }
        };
        let is_change = is_guarded && (candidate.changes || !candidate.is_newest);
        let obstacle =
            rest.blocked.as_ref().or(stack.upstream_hold.as_ref().filter(|_| candidate.changes));
        if let Some(hold) =
            obstacle.filter(|_| is_change && !(candidate.is_by_hand && candidate.changes))
        {
            return StackAction::Hold(hold.clone());
        }
        if let Some(hold) = self.vanished(stack, candidate, is_guarded && candidate.changes, timers)
        {
            return StackAction::Hold(hold);
        }
        let remaining =
            rest.behind.as_ref().filter(|_| !candidate.is_newest).or(stack.download_hold.as_ref());
        StackAction::Publish(which, remaining.cloned())
    }

    fn vanished(
        &mut self,
        stack: &StackFacts,
        candidate: &Candidate,
        is_change: bool,
        timers: &mut Timers,
    ) -> Option<Hold> {
        let rest = &self.observed.rest;
        let is_vouched = |gone: &Gone| matches!(gone, Gone::File(source, _) if source.id(&stack.id.namespace).is_some_and(|id| rest.vouched.contains(&id)));
        let gone: Vec<_> =
            candidate.gone.iter().filter(|gone| is_change && !is_vouched(gone)).collect();
        let has_lost_file =
            gone.iter().any(|gone| matches!(gone, Gone::File(source, _) if source.is_flux()));
        if let Some(hold) = rest.stuck_behind.as_ref().filter(|_| has_lost_file) {
            return Some(hold.clone());
        }
        let gone = gone.iter().map(ToString::to_string).collect();
        let (hold, due) = timers.removal.hold(gone, stack.removal_delay, self.now)?;
        self.wake_at(due);
        Some(hold)
    }

    /// Gives the result that is about to be written, if it is a change to a running release.
    fn change(&self, index: usize, action: &StackAction) -> Option<&Candidate> {
        let stack = &self.observed.stacks[index];
        let result = match action {
            StackAction::Publish(Which::Newest, _) => &stack.newest,
            StackAction::Publish(Which::Pinned, _) => stack.pinned.as_ref()?,
            StackAction::Hold(_) | StackAction::Fail(_) => return None,
        };
        result.as_ref().ok().filter(|it| it.changes && stack.has_earlier_output && !self.is_forced)
    }

    /// If one stack cannot take a commit, none does.
    fn keep_together(&self, actions: &mut [StackAction]) {
        let Some(stuck) = actions.iter().position(|it| !matches!(it, StackAction::Publish(..)))
        else {
            return;
        };
        let name = &self.observed.stacks[stuck].id.name;
        let message = format!(
            "waiting for ValueStack/{name}, which feeds the same release; look at its status"
        );
        for (index, action) in actions.iter_mut().enumerate() {
            if self.change(index, action).is_some_and(|it| !it.is_by_hand) {
                *action =
                    StackAction::Hold(Hold { reason: "WaitingForStack", message: message.clone() });
            }
        }
    }

    /// Says what each release must come after. Outputs wait only if no release may have them yet.
    fn keep_order(&self, actions: &mut [StackAction]) -> Vec<Option<Hold>> {
        let Observed { releases, rest, .. } = self.observed;
        let gets_news = |release: &ReleaseFacts| {
            release.is_untold
                || release.is_paused
                || release.stacks.iter().any(|at| self.change(*at, &actions[*at]).is_some())
        };
        let after_release = |release: &ReleaseFacts| {
            let earlier =
                release.dependencies.iter().find(|(other, _)| gets_news(&releases[*other]));
            release.dependency_hold.clone().or(earlier.map(|(_, hold)| hold.clone()))
        };
        let after_applier = |release: &ReleaseFacts| {
            let behind = rest
                .dependents_behind
                .iter()
                .find(|(id, _)| Some(id) == release.applied_by.as_ref());
            behind
                .filter(|_| !matches!(release.checks, Checks::Running | Checks::Outdated))
                .map(|(_, hold)| hold.clone())
        };
        let late = |release| {
            after_release(release)
                .or_else(|| after_applier(release))
                .filter(|_| gets_news(release) && !self.is_forced)
        };
        let late: Vec<_> = releases.iter().map(late).collect();
        let all_wait = releases.iter().all(|release| release.dependency_hold.is_some());
        if let Some(hold) = late.iter().flatten().next().filter(|_| all_wait) {
            for (index, action) in actions.iter_mut().enumerate() {
                if self.change(index, action).is_some() {
                    *action = StackAction::Hold(hold.clone());
                }
            }
        }
        late
    }

    /// Gives the time since which the group has been waiting for a writer.
    fn pending_since(&self, actions: &[StackAction], timers: &mut [Timers]) -> Instant {
        for (action, timers) in actions.iter().zip(&mut *timers) {
            let is_behind = !matches!(action, StackAction::Publish(_, None))
                && self.observed.rest.behind.is_some();
            timers.behind = is_behind.then(|| timers.behind.unwrap_or(self.now));
        }
        timers.iter().filter_map(|it| it.behind).min().unwrap_or(self.now)
    }

    fn release(
        &mut self,
        release: &ReleaseFacts,
        actions: &[StackAction],
        is_late: bool,
        pending_since: Instant,
    ) -> ReleaseAction {
        let Observed { stacks, rest, has_edits, webhook_works, .. } = self.observed;
        let own = || release.stacks.iter().map(|at| (&stacks[*at], &actions[*at]));
        let is_written = release.is_untold
            || release.stacks.iter().any(|at| self.change(*at, &actions[*at]).is_some());
        if self.is_forced || !release.may_pause {
            return if is_late && !release.is_paused {
                ReleaseAction::Withhold
            } else {
                ReleaseAction::Signal
            };
        }
        let is_clean = rest.is_clean()
            && own().all(|(stack, action)| {
                matches!(action, StackAction::Publish(..)) && stack.upstream_hold.is_none()
            });
        let is_pending = own().any(|(stack, action)| {
            stack.upstream_is_pending
                || (may_be_half_way(&stack.newest)
                    && !matches!(action, StackAction::Publish(_, None)))
        });
        // The webhook foresees a change of files, but not an edit that Flux makes after its dry run.
        let may_begin = release.is_paused || (is_pending && (*has_edits || !webhook_works));
        let for_checks = match release.checks {
            Checks::None | Checks::Outdated => false,
            Checks::Coming => may_begin,
            // A dependent writer may have what is missing, and starts only once the check has passed.
            Checks::Running => {
                may_begin
                    && !is_clean
                    && (rest.dependents_behind.is_empty() || !rest.is_clean() || is_late)
            }
        };
        let for_chart = match release.chart {
            Chart::Same => false,
            Chart::AboutToChange => {
                is_pending && matches!(release.checks, Checks::None | Checks::Coming)
            }
            Chart::Changed => !is_clean && (is_pending || release.is_paused),
        };
        // Without the webhook, the pause must be there before Flux edits the release.
        let expires = pending_since + LONGEST_WAIT_UNDER_CHECK;
        let foresees_edit = !webhook_works
            && is_pending
            && rest.behind.is_some()
            && release.applied_by.is_some()
            && !is_written
            && matches!(release.checks, Checks::None | Checks::Coming)
            && (self.now < expires || release.applier_is_applying);
        if foresees_edit && self.now < expires {
            self.wake_at(expires);
        }
        let for_edit = release.has_paused_edit && (!is_clean || self.applier_is_dependent(release));
        let for_order = is_late && (is_written || release.is_paused);
        if for_edit || for_order || for_checks || for_chart || foresees_edit {
            ReleaseAction::Pause
        } else {
            ReleaseAction::Signal
        }
    }

    /// No rule has waited for a dependent writer, so one may be in the middle of its edits.
    fn applier_is_dependent(&self, release: &ReleaseFacts) -> bool {
        release.applier_is_applying
            && release
                .applied_by
                .as_ref()
                .is_some_and(|id| self.observed.rest.dependents.contains(id))
    }

    /// A stack whose release waits says what for, although it has nothing to publish itself.
    fn explain(
        &self,
        actions: &mut [StackAction],
        releases: &[ReleaseAction],
        late: &[Option<Hold>],
    ) {
        let Observed { stacks, rest, .. } = self.observed;
        for ((release, action), late) in self.observed.releases.iter().zip(releases).zip(late) {
            for at in release.stacks.iter().filter(|_| *action != ReleaseAction::Signal) {
                let reasons =
                    [&rest.blocked, &rest.lagging, late, &stacks[*at].upstream_hold, &rest.behind];
                if let StackAction::Publish(_, hold @ None) = &mut actions[*at] {
                    *hold = reasons.into_iter().flatten().next().cloned();
                }
            }
        }
    }
}

fn unknown_artifact() -> Hold {
    Hold {
        reason: "WaitingForSource",
        message: "waiting for the artifact that Flux has applied".into(),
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
