//! Keeps each wave within its `maxInFlight`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::permits::{Decision, Memberships, Wait};
use super::stack::StackRollout;
use super::waves::Obstacle;
use super::{Members, Scope, Stacks};
use crate::api::ObjectId;

/// The slots of one wave.
#[derive(Default)]
struct Slots<'a> {
    limit: usize,
    taken: usize,
    upgrading: HashSet<&'a ObjectId>,
}

impl<'a> Slots<'a> {
    /// A stack needs no slot of its own if it only shares in upgrades that others start.
    fn needed(&self, mut rollouts: Vec<&'a StackRollout>) -> usize {
        rollouts.sort_by_key(|it| Reverse(it.consumers.len()));
        let mut started = HashSet::new();
        let needs_slot = |rollout: &&StackRollout| {
            let new = rollout.consumers.iter().filter(|it| !self.upgrading.contains(it));
            new.filter(|it| started.insert(ObjectId::clone(it))).count() > 0
                || rollout.consumers.is_empty()
        };
        rollouts.into_iter().filter(needs_slot).count()
    }

    fn take(&mut self, rollouts: Vec<&'a StackRollout>) {
        self.taken += self.needed(rollouts.clone());
        self.upgrading.extend(rollouts.iter().flat_map(|it| &it.consumers));
    }

    fn obstacle(&self, rollouts: Vec<&'a StackRollout>) -> Option<Obstacle> {
        match self.needed(rollouts) {
            needed if needed > self.limit => Some(Obstacle::TooFewSlots(needed)),
            needed => (needed > 0 && self.taken + needed > self.limit).then_some(Obstacle::Slot),
        }
    }
}

/// Takes back the permits for which a wave has no room. The stacks of a group get theirs together.
pub(super) fn share(
    scopes: &[Scope<'_>],
    members: &[Members],
    stacks: &Stacks<'_>,
    memberships: &Memberships,
    decisions: &mut BTreeMap<usize, Decision>,
) {
    let ready = decisions.iter().filter(|(_, it)| it.steps.is_some());
    let mut ready = Vec::from_iter(ready.map(|(at, _)| *at));
    ready.sort_by_key(|at| stacks.rollout(*at).permit.is_none());
    let mut limited = HashMap::new();
    for (policy, (scope, members)) in scopes.iter().zip(members).enumerate() {
        for (wave, (spec, size)) in scope.waves.iter().zip(&scope.sizes).enumerate() {
            let Some(limit) = spec.max_in_flight.as_ref().and_then(|it| it.of(*size)) else {
                continue;
            };
            let own = members.iter().filter(|it| it.1 == wave).map(|(at, _)| stacks.rollout(*at));
            let mut slots = Slots { limit, ..Slots::default() };
            slots.take(own.filter(|it| it.is_in_flight()).collect());
            limited.insert((policy, wave), slots);
        }
    }
    let mut is_decided = vec![false; stacks.len()];
    for at in ready {
        if is_decided[at] {
            continue;
        }
        let mut unit = vec![at];
        if decisions[&at].steps > Some(0) {
            let group = stacks.rollout(at).group.iter().filter_map(|id| stacks.find(id));
            unit.extend(group.filter(|it| *it != at && !stacks.rollout(*it).steps.is_empty()));
        }
        let mut starting = BTreeMap::<_, Vec<_>>::new();
        for member in unit.iter().filter(|it| !stacks.rollout(**it).is_in_flight()) {
            for membership in
                memberships.get(member).into_iter().flatten().filter(|it| limited.contains_key(it))
            {
                starting.entry(*membership).or_default().push(stacks.rollout(*member));
            }
        }
        let is_held =
            |it: &usize| *it != at && decisions.get(it).is_none_or(|it| it.steps <= Some(0));
        let (policy, wave) = memberships[&at][0];
        let wait: Option<Wait> = match unit.iter().any(is_held) {
            true => Some((Obstacle::Group, policy, wave)),
            false => starting.iter().find_map(|(membership, rollouts)| {
                Some((limited[membership].obstacle(rollouts.clone())?, membership.0, membership.1))
            }),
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
        for (membership, rollouts) in starting.into_iter().filter(|_| wait.is_none()) {
            limited.entry(membership).and_modify(|it| it.take(rollouts));
        }
    }
}
