//! Gives each stack its permit, once every policy that covers it agrees.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use super::stack::StackRollout;
use super::waves::{Obstacle, Waves};
use super::{Members, Now, PolicyState, Scope, Stacks, Target, slots};
use crate::api::schedule::Opening;

/// An obstacle, with the policy and the stack's wave in it.
pub(super) type Wait = (Obstacle, usize, usize);

/// Each stack that has something to write has its policies, and its wave in each.
pub(super) type Memberships = BTreeMap<usize, Vec<(usize, usize)>>;

/// What is decided for a stack that has something to write.
#[derive(Default)]
pub(super) struct Decision {
    /// It may write this many steps.
    pub steps: Option<usize>,
    pub until: Option<SystemTime>,
    /// What it does not write waits for this.
    pub wait: Option<Wait>,
    pub target: Target,
    /// Its newest step lacks the approval of these policies.
    pub unapproved: Vec<usize>,
}

/// It also says whether any step waits for a cache sync.
pub(super) fn decide(
    scopes: &[Scope<'_>],
    states: &[PolicyState],
    members: &[Members],
    stacks: &Stacks<'_>,
    synced_at: Option<Instant>,
    now: Now,
) -> (BTreeMap<usize, Decision>, bool) {
    let mut memberships = Memberships::new();
    let mut policies = Vec::new();
    for (policy, (scope, members)) in scopes.iter().zip(members).enumerate() {
        policies.push(Waves::new(scope, &states[policy], members, stacks, synced_at, now.instant));
        for (at, wave) in members.iter().filter(|(at, _)| stacks.rollout(*at).is_waiting()) {
            memberships.entry(*at).or_default().push((policy, *wave));
        }
    }
    let mut decisions = BTreeMap::new();
    for (at, memberships) in &memberships {
        let mut case = Case {
            scopes,
            policies: &mut policies,
            memberships,
            at: *at,
            rollout: stacks.rollout(*at),
        };
        decisions.insert(*at, case.decide(now));
    }
    slots::share(scopes, members, stacks, &memberships, &mut decisions);
    (decisions, policies.iter().any(|it| it.wants_sync))
}

/// One stack before all its policies.
struct Case<'c, 'a> {
    scopes: &'c [Scope<'c>],
    policies: &'c mut [Waves<'a>],
    memberships: &'c [(usize, usize)],
    at: usize,
    rollout: &'c StackRollout,
}

impl Case<'_, '_> {
    /// Gives the worst of what the policies object.
    fn ask(
        &mut self,
        mut objection: impl FnMut(&Scope<'_>, &mut Waves<'_>, usize) -> Option<Obstacle>,
    ) -> Option<Wait> {
        let waits = self.memberships.iter().filter_map(|(policy, wave)| {
            Some((
                objection(&self.scopes[*policy], &mut self.policies[*policy], *wave)?,
                *policy,
                *wave,
            ))
        });
        waits.max()
    }

    fn own(&self, obstacle: Obstacle) -> Wait {
        let (policy, wave) = self.memberships[0];
        (obstacle, policy, wave)
    }

    fn decide(&mut self, now: Now) -> Decision {
        let (at, rollout) = (self.at, self.rollout);
        let lacks = |(policy, wave): &&(usize, usize)| {
            !rollout.is_revert()
                && self.policies[*policy].approved(rollout, *wave) < rollout.steps.len()
        };
        let unapproved = self.memberships.iter().filter(lacks).map(|it| it.0).collect();
        let mut decision =
            Decision { target: rollout.target.clone(), unapproved, ..Decision::default() };
        let barred = self.ask(|scope, _, _| match scope.problem {
            Some(_) => Some(Obstacle::Problem),
            None => scope.policy.spec.suspend.then_some(Obstacle::Suspended),
        });
        let rotation = rollout.rotation.as_ref();
        let rotation = rotation
            .and_then(|it| self.ask(|_, waves, wave| waves.obstacle((at, wave), (0, it), true)));
        if let Some(wait) = barred.or(rotation) {
            return Decision { wait: Some(wait), target: Target::None, ..decision };
        }
        match self.steps_to_write(&mut decision) {
            Ok(steps) => decision.steps = Some(steps),
            Err(wait) => decision.wait = Some(wait),
        }
        if decision.steps.is_none() && rollout.rotation.is_some() && rollout.offer.is_some() {
            decision.until = None;
            match rollout.has_lost_base && rollout.offer != Some(0) {
                true => decision.wait = Some(self.own(Obstacle::LostInputs)),
                false => decision.steps = Some(0),
            }
        }
        decision.steps = decision.steps.filter(|_| rollout.retry_at < Some(now.instant));
        decision
    }

    fn steps_to_write(&mut self, decision: &mut Decision) -> Result<usize, Wait> {
        let (at, rollout) = (self.at, self.rollout);
        let (is_urgent, skipped) = (rollout.is_revert(), usize::from(rollout.rotation.is_some()));
        let mut waits = Vec::new();
        for (index, step) in rollout.steps.iter().enumerate() {
            waits.push(self.ask(|_, waves, wave| {
                waves.obstacle((at, wave), (index + skipped, step), is_urgent)
            }));
        }
        let clear = waits.iter().take_while(|it| it.is_none()).count();
        let is_halted = |wait: &&Wait| matches!(wait.0, Obstacle::Halted(_));
        let halt = waits.iter().flatten().find(is_halted);
        let first = halt.or(waits.iter().flatten().next()).cloned();
        let other_hold = self.own(Obstacle::OtherHold);
        if is_urgent || rollout.steps.is_empty() {
            let all = rollout.offer.filter(|it| *it == rollout.steps.len()).ok_or(other_hold);
            return first.map_or(all, Err);
        }

        // Commits may never rest for a whole soak. So those that came while the oldest step waited
        // must be clear too, since they may mend it, but later ones need not be.
        let targeted = if let Target::AtLeast(steps) = decision.target { steps } else { 0 };
        if clear == 0 || waits.iter().take(targeted).flatten().any(|it| is_halted(&it)) {
            decision.target = Target::None;
            return Err(first.unwrap_or(other_hold));
        }
        if matches!(decision.target, Target::None) {
            let memberships = self.memberships.iter();
            let furthest_seen = memberships.flat_map(|(policy, wave)| {
                self.policies[*policy].furthest_seen(&rollout.steps[0], *wave)
            });
            decision.target = Target::CatchUp(furthest_seen.collect());
        }
        if let Target::CatchUp(point) = &decision.target {
            let has_seen = |(history, at): (&u64, &_)| {
                rollout.channels.iter().all(|it| it.has_seen(*history, *at))
            };
            if !point.iter().all(has_seen) {
                return Err(self.own(Obstacle::CatchUp));
            }
            decision.target = Target::AtLeast(rollout.steps.len());
        }
        let least = if let Target::AtLeast(steps) = decision.target { steps } else { 1 };
        // The stacks of a group must all be at one commit, and only their offers are.
        let best = |most: usize| {
            let offer = rollout.offer?;
            let is_known = |steps: &usize| {
                *steps == offer || (rollout.group.len() < 2 && rollout.steps[steps - 1].was_offered)
            };
            (least..=most.min(offer)).rfind(is_known)
        };
        if best(clear).is_none() {
            return Err(first.unwrap_or(other_hold));
        }
        let mut most = clear;
        let unapproved = self.ask(|_, waves, wave| {
            let approved = waves.approved(rollout, wave);
            most = most.min(approved);
            (approved < clear).then_some(Obstacle::Approval)
        });
        let steps = best(most).ok_or_else(|| unapproved.unwrap_or(other_hold))?;
        let closed = self.ask(|scope, _, wave| match scope.openings[wave] {
            Opening::Closed(until) => Some(Obstacle::Window(until)),
            Opening::Open(until) => {
                decision.until = decision.until.into_iter().chain(until).min();
                None
            }
        });
        closed.map_or(Ok(steps), Err)
    }
}
