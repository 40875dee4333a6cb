//! Gives each stack its turn, once every policy that covers it agrees.

use std::collections::{BTreeMap, HashMap};
use std::time::{Instant, SystemTime};

use super::track::{Aim, Track};
use super::waves::{Obstacle, Waves};
use super::{Members, Now, Scope, Stacks};
use crate::api::schedule::Opening;

/// An obstacle, with the policy and the stack's wave in it.
pub(super) type Wait = (Obstacle, usize, usize);

/// What is decided for a stack that has something to write.
#[derive(Default)]
pub(super) struct Decision {
    /// It may write this many steps.
    pub steps: Option<usize>,
    pub until: Option<SystemTime>,
    /// What it does not write waits for this.
    pub wait: Option<Wait>,
    pub aim: Aim,
    /// Its newest step lacks the approval of these policies.
    pub unapproved: Vec<usize>,
}

/// It also says whether any step waits for a census.
pub(super) fn decide(
    scopes: &[Scope<'_>],
    members: &[Members],
    stacks: &Stacks<'_>,
    census_at: Option<Instant>,
    now: Now,
) -> (BTreeMap<usize, Decision>, bool) {
    let mut seats = BTreeMap::<_, Vec<_>>::new();
    let mut policies = Vec::new();
    for (policy, (scope, members)) in scopes.iter().zip(members).enumerate() {
        policies.push(Waves::new(scope, members, stacks, census_at, now.instant));
        for (at, wave) in members.iter().filter(|(at, _)| stacks.track(*at).is_waiting()) {
            seats.entry(*at).or_default().push((policy, *wave));
        }
    }
    let mut decisions = BTreeMap::new();
    for (at, seats) in &seats {
        let mut case =
            Case { scopes, policies: &mut policies, seats, at: *at, track: stacks.track(*at) };
        decisions.insert(*at, case.decide(now));
    }
    share_slots(scopes, members, stacks, &seats, &mut decisions);
    (decisions, policies.iter().any(|it| it.wants_census))
}

/// One stack before all its policies.
struct Case<'c, 'a> {
    scopes: &'c [Scope<'c>],
    policies: &'c mut [Waves<'a>],
    seats: &'c [(usize, usize)],
    at: usize,
    track: &'c Track,
}

impl Case<'_, '_> {
    /// Gives the worst of what the policies object.
    fn ask(
        &mut self,
        mut objection: impl FnMut(&Scope<'_>, &mut Waves<'_>, usize) -> Option<Obstacle>,
    ) -> Option<Wait> {
        let waits = self.seats.iter().filter_map(|(policy, wave)| {
            Some((
                objection(&self.scopes[*policy], &mut self.policies[*policy], *wave)?,
                *policy,
                *wave,
            ))
        });
        waits.max()
    }

    fn own(&self, obstacle: Obstacle) -> Wait {
        let (policy, wave) = self.seats[0];
        (obstacle, policy, wave)
    }

    fn decide(&mut self, now: Now) -> Decision {
        let (at, track) = (self.at, self.track);
        let lacks = |(policy, wave): &&(usize, usize)| {
            !track.is_revert() && self.policies[*policy].approved(track, *wave) < track.steps.len()
        };
        let unapproved = self.seats.iter().filter(lacks).map(|it| it.0).collect();
        let mut decision = Decision { aim: track.aim.clone(), unapproved, ..Decision::default() };
        let barred = self.ask(|scope, _, _| match scope.problem {
            Some(_) => Some(Obstacle::Problem),
            None => scope.policy.spec.suspend.then_some(Obstacle::Suspended),
        });
        let rotation = track.rotation.as_ref();
        let rotation = rotation
            .and_then(|it| self.ask(|_, waves, wave| waves.obstacle((at, wave), (0, it), true)));
        if let Some(wait) = barred.or(rotation) {
            return Decision { wait: Some(wait), aim: Aim::None, ..decision };
        }
        match self.steps_to_write(&mut decision) {
            Ok(steps) => decision.steps = Some(steps),
            Err(wait) => decision.wait = Some(wait),
        }
        if decision.steps.is_none() && track.rotation.is_some() && track.offer.is_some() {
            decision.until = None;
            match track.has_lost_base && track.offer != Some(0) {
                true => decision.wait = Some(self.own(Obstacle::LostInputs)),
                false => decision.steps = Some(0),
            }
        }
        decision.steps = decision.steps.filter(|_| track.retry_at < Some(now.instant));
        decision
    }

    fn steps_to_write(&mut self, decision: &mut Decision) -> Result<usize, Wait> {
        let (at, track) = (self.at, self.track);
        let (is_urgent, skipped) = (track.is_revert(), usize::from(track.rotation.is_some()));
        let mut waits = Vec::new();
        for (index, step) in track.steps.iter().enumerate() {
            waits.push(self.ask(|_, waves, wave| {
                waves.obstacle((at, wave), (index + skipped, step), is_urgent)
            }));
        }
        let clear = waits.iter().take_while(|it| it.is_none()).count();
        let is_halted = |wait: &&Wait| matches!(wait.0, Obstacle::Halted(_));
        let halt = waits.iter().flatten().find(is_halted);
        let first = halt.or(waits.iter().flatten().next()).cloned();
        let other_hold = self.own(Obstacle::OtherHold);
        if is_urgent || track.steps.is_empty() {
            let all = track.offer.filter(|it| *it == track.steps.len()).ok_or(other_hold);
            return first.map_or(all, Err);
        }

        // Commits may never rest for a whole soak. So those that came while the oldest step waited
        // must be clear too, since they may mend it, but later ones need not be.
        let aimed = if let Aim::AtLeast(steps) = decision.aim { steps } else { 0 };
        if clear == 0 || waits.iter().take(aimed).flatten().any(|it| is_halted(&it)) {
            decision.aim = Aim::None;
            return Err(first.unwrap_or(other_hold));
        }
        if matches!(decision.aim, Aim::None) {
            let seats = self.seats.iter();
            let horizon = seats
                .flat_map(|(policy, wave)| self.policies[*policy].horizon(&track.steps[0], *wave));
            decision.aim = Aim::CatchUp(horizon.collect());
        }
        if let Aim::CatchUp(point) = &decision.aim {
            let has_seen = |(history, at): (&u64, &_)| {
                track.channels.iter().all(|it| it.has_seen(*history, *at))
            };
            if !point.iter().all(has_seen) {
                return Err(self.own(Obstacle::CatchUp));
            }
            decision.aim = Aim::AtLeast(track.steps.len());
        }
        let least = if let Aim::AtLeast(steps) = decision.aim { steps } else { 1 };
        // The stacks of a group must all be at one commit, and only their offers are.
        let best = |most: usize| {
            let offer = track.offer?;
            let is_known = |steps: &usize| {
                *steps == offer || (track.group.len() < 2 && track.steps[steps - 1].was_offered)
            };
            (least..=most.min(offer)).rfind(is_known)
        };
        if best(clear).is_none() {
            return Err(first.unwrap_or(other_hold));
        }
        let mut most = clear;
        let unapproved = self.ask(|_, waves, wave| {
            let approved = waves.approved(track, wave);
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

/// Takes back the turns for which a wave has no room. The stacks of a group get theirs together.
fn share_slots(
    scopes: &[Scope<'_>],
    members: &[Members],
    stacks: &Stacks<'_>,
    seats: &BTreeMap<usize, Vec<(usize, usize)>>,
    decisions: &mut BTreeMap<usize, Decision>,
) {
    let mut in_flight = HashMap::<_, usize>::new();
    for (policy, members) in members.iter().enumerate() {
        for (_, wave) in members.iter().filter(|(at, _)| stacks.track(*at).is_in_flight()) {
            *in_flight.entry((policy, *wave)).or_default() += 1;
        }
    }
    let limit = |(policy, wave): (usize, usize)| {
        let scope = &scopes[policy];
        scope.waves[wave].max_in_flight.as_ref().and_then(|it| it.of(scope.sizes[wave]))
    };
    let ready = decisions.iter().filter(|(_, it)| it.steps.is_some());
    let mut ready = Vec::from_iter(ready.map(|(at, _)| *at));
    ready.sort_by_key(|at| stacks.track(*at).permit.is_none());
    let mut is_decided = vec![false; stacks.len()];
    for at in ready {
        if is_decided[at] {
            continue;
        }
        let mut unit = vec![at];
        if decisions[&at].steps > Some(0) {
            let group = stacks.track(at).group.iter().filter_map(|id| stacks.find(id));
            unit.extend(group.filter(|it| *it != at && !stacks.track(*it).steps.is_empty()));
        }
        let mut wanted = HashMap::<_, usize>::new();
        let starting = unit.iter().filter(|it| !stacks.track(**it).is_in_flight());
        starting
            .flat_map(|it| seats.get(it))
            .flatten()
            .for_each(|seat| *wanted.entry(*seat).or_default() += 1);
        let is_full = |(seat, more): &(&(usize, usize), &usize)| {
            let taken = in_flight.get(*seat).copied().unwrap_or_default();
            taken > 0 && limit(**seat).is_some_and(|limit| taken + **more > limit)
        };
        let is_held =
            |it: &usize| *it != at && decisions.get(it).is_none_or(|it| it.steps <= Some(0));
        let (policy, wave) = seats[&at][0];
        let wait = match unit.iter().any(is_held) {
            true => Some((Obstacle::Group, policy, wave)),
            false => wanted
                .iter()
                .filter(is_full)
                .map(|(seat, _)| (Obstacle::Slot, seat.0, seat.1))
                .min(),
        };
        for member in unit {
            let decision =
                decisions.get_mut(&member).filter(|it| member == at || it.steps > Some(0));
            let Some(decision) = decision else { continue };
            is_decided[member] = true;
            if wait.is_some() {
                (decision.steps, decision.wait) = (None, wait.clone());
            }
        }
        if wait.is_none() {
            wanted.into_iter().for_each(|(seat, more)| *in_flight.entry(seat).or_default() += more);
        }
    }
}
