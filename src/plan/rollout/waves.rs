//! What one policy says of each of its stacks' steps: the edges that its waves add to the order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Instant, SystemTime};

use super::change::{self, Position, Span};
use super::stack::{StackRollout, Step};
use super::{PolicyState, Scope, Stacks};
use crate::api::ObjectId;

/// What a step waits for. Of two, the later is the one to tell of.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    /// Something other than a rollout holds the stack.
    OtherHold,
    /// The API server has yet to confirm what the watches have shown.
    CacheSync,
    /// The stack has not seen a commit that an earlier wave has.
    CatchUp,
    Group,
    Slot,
    /// Its group needs this many slots, which is more than the wave has.
    TooFewSlots(usize),
    Window(Option<SystemTime>),
    Approval,
    Soak(Instant, usize),
    Dependency(ObjectId),
    Unobserved(ObjectId),
    /// This stack, of this wave, has yet to be written or to become healthy.
    Earlier(usize, ObjectId),
    LostInputs,
    Halted(BTreeSet<ObjectId>),
    Suspended,
    Problem,
}

/// The steps that ask the same question share its answer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Question {
    span: Span,
    wave: usize,
    is_urgent: bool,
    trusts_checkpoint: bool,
}

/// How the stacks of earlier waves stand on one span.
#[derive(Default)]
struct EarlierWaves {
    obstacle: Option<Obstacle>,
    soak: Option<(Instant, usize)>,
    /// This stack has the oldest cache sync, from then.
    least_synced: Option<(Option<Instant>, ObjectId)>,
    failed: BTreeSet<ObjectId>,
    failed_beside: BTreeSet<ObjectId>,
}

pub(super) struct Waves<'a> {
    scope: &'a Scope<'a>,
    state: &'a PolicyState,
    stacks: &'a Stacks<'a>,
    now: Instant,
    synced_at: Option<Instant>,
    /// These members, each with its wave, follow a history.
    followers: HashMap<u64, Vec<(usize, usize)>>,
    /// This is the earliest member that no pass has observed, with its wave.
    unknown: Option<(usize, usize)>,
    /// These steps of these stacks go with an earlier wave than their own.
    promoted: HashMap<(usize, usize), usize>,
    answers: HashMap<Question, Rc<EarlierWaves>>,
    pub wants_sync: bool,
}

impl<'a> Waves<'a> {
    pub fn new(
        scope: &'a Scope<'a>,
        state: &'a PolicyState,
        members: &[(usize, usize)],
        stacks: &'a Stacks<'a>,
        synced_at: Option<Instant>,
        now: Instant,
    ) -> Self {
        let mut followers = HashMap::<_, Vec<_>>::new();
        let is_busy = members.iter().any(|(at, _)| stacks.rollout(*at).is_waiting());
        for (at, wave) in members.iter().filter(|_| is_busy) {
            for history in stacks.rollout(*at).histories() {
                followers.entry(history).or_default().push((*at, *wave));
            }
        }
        let unknown = members.iter().filter(|(at, _)| stacks.rollout(*at).inputs.is_none());
        Self {
            unknown: unknown.map(|(at, wave)| (*wave, *at)).min(),
            promoted: promote(members, stacks),
            answers: HashMap::new(),
            wants_sync: false,
            scope,
            state,
            stacks,
            now,
            synced_at,
            followers,
        }
    }

    /// Says what a step waits for. `index` is its place among the stack's waiting ones.
    pub fn obstacle(
        &mut self,
        (at, own_wave): (usize, usize),
        (index, step): (usize, &Step),
        is_urgent: bool,
    ) -> Option<Obstacle> {
        let wave = self.promoted.get(&(at, index)).copied().unwrap_or(own_wave);
        let (rollout, mut failed) = (self.stacks.rollout(at), BTreeSet::new());
        let needs_sync = (wave > 0 || self.scope.is_sharded) && self.synced_at < Some(step.at);
        let mut worst = needs_sync.then_some(Obstacle::CacheSync);
        // After a restart, a stack of the same wave may be in flight or have failed.
        let is_limited = self.scope.waves[own_wave].max_in_flight.is_some();
        let matters = |(of, _): &(usize, usize)| *of < wave || (is_limited && *of <= own_wave);
        if let Some((_, other)) = self.unknown.filter(matters) {
            worst = Some(Obstacle::Unobserved(self.stacks.id(other).clone()));
        }
        let trusts_checkpoint = self.state.checkpoint.speaks_for(self.stacks.id(at));
        for &span in &step.spans {
            let earlier = self.earlier_waves(Question { span, wave, is_urgent, trusts_checkpoint });
            let unsynced =
                earlier.least_synced.as_ref().filter(|it| !needs_sync && it.0 < Some(step.at));
            let soak = earlier.soak.and_then(|(ends, of)| match ends > self.now {
                true => Some(Obstacle::Soak(ends, of)),
                // A stalled watch must not hide a failure during the soak.
                false => (self.synced_at < Some(ends)).then_some(Obstacle::CacheSync),
            });
            worst = worst.max(earlier.obstacle.clone()).max(soak);
            worst = worst.max(unsynced.map(|it| Obstacle::Unobserved(it.1.clone())));
            // Nothing may keep the stacks that have failed from being mended.
            let beside = earlier
                .failed_beside
                .iter()
                .filter(|_| !is_urgent && rollout.writes.failure.is_none());
            let others = earlier.failed.iter().chain(beside).filter(|it| *it != self.stacks.id(at));
            failed.extend(others.take(self.enough_failures()).cloned());
        }
        self.wants_sync |= needs_sync || worst == Some(Obstacle::CacheSync);
        if failed.len() > self.scope.policy.spec.max_failures as usize {
            return Some(Obstacle::Halted(failed));
        }
        let first = rollout.after.iter().filter(|it| !rollout.group.contains(it)).find(|id| {
            let other = self.stacks.find(id).map(|it| self.stacks.rollout(it));
            other.is_some_and(|it| it.waiting().any(|it| change::overlap(&it.spans, &step.spans)))
        });
        worst.max(first.cloned().map(Obstacle::Dependency))
    }

    /// This many tell that a change is halted, and are enough to name.
    fn enough_failures(&self) -> usize {
        (self.scope.policy.spec.max_failures as usize).saturating_add(super::report::MOST_NAMED)
    }

    fn earlier_waves(&mut self, question: Question) -> Rc<EarlierWaves> {
        let Question { span, wave, is_urgent, trusts_checkpoint } = question;
        if let Some(known) = self.answers.get(&question) {
            return known.clone();
        }
        let mut earlier = EarlierWaves::default();
        let followers = self.followers.get(&span.history).into_iter().flatten();
        for (at, of) in followers.filter(|(_, of)| *of <= wave) {
            let (id, rollout) = (self.stacks.id(*at), self.stacks.rollout(*at));
            let is_cleared = trusts_checkpoint && self.state.checkpoint.clears(rollout);
            let is_same = |spans: &[Span], is_restored: bool| {
                !(is_restored && is_cleared) && change::overlap(spans, &[span])
            };
            let is_pending = rollout.waiting().any(|it| is_same(&it.spans, it.is_restored));
            let written =
                rollout.writes.awaited().iter().filter(|it| is_same(&it.spans, it.is_restored));
            if (is_pending && rollout.own_failure.is_some())
                || written.clone().any(|it| it.has_failed)
            {
                let failed =
                    if *of < wave { &mut earlier.failed } else { &mut earlier.failed_beside };
                failed.insert(id.clone());
                continue;
            } else if *of == wave {
                continue;
            }
            if earlier.least_synced.as_ref().is_none_or(|it| rollout.synced_at < it.0) {
                earlier.least_synced = Some((rollout.synced_at, id.clone()));
            }
            if is_pending || written.clone().any(|it| it.healthy_since.is_none()) {
                if !matches!(earlier.obstacle, Some(Obstacle::Earlier(first, _)) if first <= *of) {
                    earlier.obstacle = Some(Obstacle::Earlier(*of, id.clone()));
                }
            } else if !rollout.has_seen(span) {
                earlier.obstacle.get_or_insert_with(|| Obstacle::Unobserved(id.clone()));
            }
            let soak = self.scope.waves[*of].soak();
            let since = written.filter_map(|it| it.healthy_since).max();
            let since = since.filter(|_| !is_urgent && !soak.is_zero());
            earlier.soak = earlier.soak.max(since.map(|it| (it + soak, *of)));
        }
        self.answers.entry(question).or_insert(Rc::new(earlier)).clone()
    }

    /// Counts the stack's steps that its wave's approval covers.
    pub fn approved(&self, rollout: &StackRollout, wave: usize) -> usize {
        if !self.scope.waves[wave].approval {
            return rollout.steps.len();
        }
        rollout
            .steps
            .iter()
            .rposition(|it| self.state.approvals[wave].covers(it))
            .map_or(0, |at| at + 1)
    }

    /// Gives the furthest that the earlier waves have seen, in the histories of a step.
    pub fn furthest_seen(&self, step: &Step, wave: usize) -> BTreeMap<u64, Position> {
        let furthest = |history: u64| {
            let earlier = self.followers.get(&history)?.iter().filter(|(_, of)| *of < wave);
            let channels = earlier.flat_map(|(at, _)| &self.stacks.rollout(*at).channels);
            let seen = channels.filter(|it| it.feeds).filter_map(|it| it.seen_in(history));
            Some((history, seen.max()?))
        };
        step.spans.iter().filter_map(|it| furthest(it.history)).collect()
    }
}

/// `dependsOn` wins over waves: a stack that must go before another on the same change, or together
/// with it, waits only for the waves that the other does. So does a stack whose output another reads.
fn promote(members: &[(usize, usize)], stacks: &Stacks<'_>) -> HashMap<(usize, usize), usize> {
    let waiting = members.iter().filter(|(at, _)| stacks.rollout(*at).is_waiting());
    let own: HashMap<_, _> = waiting.copied().collect();
    let is_linked =
        |at: &usize| !stacks.rollout(*at).after.is_empty() || stacks.rollout(*at).group.len() > 1;
    let mut open =
        BTreeSet::from_iter(own.iter().filter(|it| is_linked(it.0)).map(|(at, wave)| (*wave, *at)));
    let mut promoted = HashMap::new();
    for (reader, wave) in members {
        let read = stacks.rollout(*reader).channels.iter().flat_map(|it| &it.stacks);
        for at in read.filter_map(|id| stacks.find(id)).filter(|it| own.get(it) > Some(wave)) {
            for index in 0..stacks.rollout(at).waiting().count() {
                promoted.entry((at, index)).and_modify(|it| *it = *wave.min(it)).or_insert(*wave);
            }
            open.insert((*wave, at));
        }
    }
    while let Some((wave, at)) = open.pop_first() {
        let rollout = stacks.rollout(at);
        let linked = rollout.after.iter().chain(&*rollout.group).filter_map(|id| stacks.find(id));
        for (other, of) in
            linked.filter_map(|it| Some((it, *own.get(&it).filter(|of| **of > wave)?)))
        {
            for (index, step) in stacks.rollout(other).waiting().enumerate() {
                let is_same = |it: &Step| change::overlap(&it.spans, &step.spans);
                let known = promoted.get(&(other, index)).copied().unwrap_or(of);
                if known > wave && rollout.waiting().any(is_same) {
                    promoted.insert((other, index), wave);
                    open.insert((wave, other));
                }
            }
        }
    }
    promoted
}
