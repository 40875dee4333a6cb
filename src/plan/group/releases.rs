//! Which releases of a group are signalled, and which are paused.

use std::time::Instant;

use super::{
    Chart, Checks, Draft, Observed, ReleaseAction, ReleaseFacts, StackAction, Timers,
    may_be_half_way,
};
use crate::plan::Hold;
use crate::plan::rest::{LONGEST_WAIT_UNDER_CHECK, WAITING_FOR_SOURCE};

impl Draft<'_> {
    /// Says what each release must come after. Outputs wait only if no release may have them yet.
    pub(super) fn keep_order(&mut self) -> Vec<Option<Hold>> {
        let releases = &self.observed.releases;
        let earlier: Vec<_> = releases.iter().map(|it| self.comes_after(it).cloned()).collect();
        let all_wait = releases.iter().all(|it| it.dependency_hold.is_some());
        if let Some(hold) = earlier.iter().flatten().next().filter(|_| all_wait) {
            self.hold_changes(hold, |_| true);
        }
        earlier
    }

    fn comes_after<'s>(&'s self, release: &'s ReleaseFacts) -> Option<&'s Hold> {
        let Observed { releases, rest, .. } = self.observed;
        let gets_change =
            |it: &ReleaseFacts| it.is_unsignalled || it.is_paused || self.writes(it) > 0;
        if self.is_forced || !gets_change(release) {
            return None;
        }
        let neighbour = release.dependencies.iter().find(|(at, _)| gets_change(&releases[*at]));
        let is_own = |id| Some(id) == release.applied_by.as_ref() && !release.checks.have_begun();
        let applier = rest.dependents_behind.iter().find(|(id, _)| is_own(id));
        release.dependency_hold.as_ref().or(neighbour.map(|it| &it.1)).or(applier.map(|it| &it.1))
    }

    pub(super) fn decide_releases(
        &mut self,
        earlier: &[Option<Hold>],
        timers: &mut [Timers],
    ) -> Vec<ReleaseAction> {
        let observed = self.observed;
        let releases = || observed.releases.iter().zip(earlier);
        let deadline = self.behind_since(timers) + LONGEST_WAIT_UNDER_CHECK;
        let (mut actions, mut expects_edit) = (Vec::new(), false);
        for (release, earlier) in releases() {
            let case = Case::new(self, release, earlier.is_some());
            let is_early =
                case.is_before_edit() && (self.now < deadline || release.applier_is_applying);
            expects_edit |= is_early;
            actions.push(match release.may_pause && !self.is_forced {
                true if is_early || case.needs_pause() => ReleaseAction::Pause,
                false if earlier.is_some() && !release.is_paused => ReleaseAction::Withhold,
                _ => ReleaseAction::Signal,
            });
        }
        let waiting = releases().zip(&actions).filter(|it| *it.1 != ReleaseAction::Signal);
        waiting.for_each(|((release, earlier), _)| self.explain(release, earlier));
        if expects_edit && self.now < deadline {
            self.wake_at(deadline);
        }
        actions
    }

    /// Gives the time since which the group has been waiting for a writer.
    fn behind_since(&self, timers: &mut [Timers]) -> Instant {
        for (action, timers) in self.stacks.iter().zip(&mut *timers) {
            let is_behind = !action.is_final() && self.observed.rest.behind.is_some();
            timers.behind = is_behind.then(|| timers.behind.unwrap_or(self.now));
        }
        timers.iter().filter_map(|it| it.behind).min().unwrap_or(self.now)
    }

    /// A stack whose release waits says what for, although it has nothing to publish itself.
    fn explain(&mut self, release: &ReleaseFacts, earlier: &Option<Hold>) {
        let Observed { stacks, rest, .. } = self.observed;
        for at in &release.stacks {
            let reasons =
                [&rest.blocked, &rest.lagging, earlier, &stacks[*at].upstream_hold, &rest.behind];
            if let StackAction::Publish(_, hold @ None) = &mut self.stacks[*at] {
                *hold = reasons.into_iter().flatten().next().cloned();
            }
        }
    }
}

/// One release, and how its outputs will stand after this pass.
struct Case<'a> {
    observed: &'a Observed,
    release: &'a ReleaseFacts,
    /// This many of its outputs are about to change.
    writes: usize,
    /// Its outputs will be those of the commit that its writers have applied.
    is_in_step: bool,
    /// One of its stacks publishes nothing.
    is_held: bool,
    /// A change of its values will still be waiting.
    is_pending: bool,
    /// Something else must go first.
    is_late: bool,
}

impl<'a> Case<'a> {
    fn new(draft: &Draft<'a>, release: &'a ReleaseFacts, is_late: bool) -> Self {
        let observed = draft.observed;
        let own = || release.stacks.iter().map(|at| (&observed.stacks[*at], &draft.stacks[*at]));
        let is_held =
            own().any(|(_, action)| matches!(action, StackAction::Hold(_) | StackAction::Fail(_)));
        let is_in_step = observed.rest.is_clean()
            && !is_held
            && own().all(|(stack, _)| stack.upstream_hold.is_none());
        let is_pending = own().any(|(stack, action)| {
            let is_in_waves = stack.gate.is_some() || action.is_queued();
            !is_in_waves
                && (stack.upstream_is_pending
                    || (may_be_half_way(&stack.newest) && !action.is_final()))
        });
        Self {
            observed,
            release,
            writes: draft.writes(release),
            is_in_step,
            is_held,
            is_pending,
            is_late,
        }
    }

    fn needs_pause(&self) -> bool {
        self.edit_lacks_values()
            || self.chart_lacks_values()
            || self.check_lacks_values()
            || self.would_go_out_of_turn()
            || self.would_see_half_the_writes()
    }

    fn edit_lacks_values(&self) -> bool {
        // No rule has waited for a dependent writer, so one may be in the middle of its edits.
        let is_dependent = |id| self.observed.rest.dependents.contains(id);
        let is_half_applied = self.release.applier_is_applying
            && self.release.applied_by.as_ref().is_some_and(is_dependent);
        self.release.has_paused_edit && (!self.is_in_step || is_half_applied)
    }

    fn chart_lacks_values(&self) -> bool {
        // A run that is still to come may edit a stack or a layer, and the chart would be there first.
        let rest = &self.observed.rest;
        let lacks_files = rest.unrest().is_some_and(|it| it.reason == WAITING_FOR_SOURCE);
        let may_change =
            self.is_pending || rest.awaits_run || lacks_files || self.release.chart_is_ahead;
        match self.release.chart {
            Chart::Same => false,
            Chart::AboutToChange => may_change && self.release.checks != Checks::Outdated,
            Chart::Changed => !self.is_in_step && may_change,
        }
    }

    fn check_lacks_values(&self) -> bool {
        let Observed { rest, has_edits, webhook_works, .. } = self.observed;
        // The webhook foresees a change of files, but not an edit that Flux makes after its dry run.
        let is_wanted =
            self.release.is_paused || (self.is_pending && (*has_edits || !webhook_works));
        // A dependent writer may have what is missing, and starts only once the check has passed.
        let needs_check = rest.is_clean() && !rest.dependents_behind.is_empty() && !self.is_late;
        match self.release.checks {
            Checks::None | Checks::Outdated => false,
            Checks::Coming => is_wanted,
            Checks::Running => is_wanted && !self.is_in_step && !needs_check,
        }
    }

    fn would_go_out_of_turn(&self) -> bool {
        self.is_late && (self.has_change() || self.release.is_paused)
    }

    /// helm-controller may reconcile between two writes. The pause wakes the pass that ends it, unless
    /// one output has been written and another still cannot be.
    fn would_see_half_the_writes(&self) -> bool {
        match self.release.is_paused {
            true => self.release.is_unsignalled && self.is_held && self.release.stacks.len() > 1,
            false => self.writes > 1,
        }
    }

    /// Without the webhook, the pause must be there before Flux edits the release.
    fn is_before_edit(&self) -> bool {
        let Self { observed, release, .. } = self;
        let is_exposed =
            !observed.webhook_works && release.may_pause && release.applied_by.is_some();
        is_exposed
            && self.is_pending
            && observed.rest.behind.is_some()
            && !self.has_change()
            && !release.checks.have_begun()
    }

    fn has_change(&self) -> bool {
        self.release.is_unsignalled || self.writes > 0
    }
}
