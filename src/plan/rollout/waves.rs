//! What one policy says of each of its stacks' steps: the edges that its waves add to the order.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::{Instant, SystemTime};

use super::change::{self, Position, Span};
use super::track::{Step, Track};
use super::{Scope, Stacks};
use crate::api::ObjectId;
use crate::api::rollout::approval_annotation;

/// What a step waits for. Of two, the later is the one to tell of.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    /// Something other than a rollout holds the stack.
    OtherHold,
    /// The API server has yet to confirm what the watches have shown.
    Census,
    /// The stack has not seen a commit that an earlier wave has.
    CatchUp,
    Group,
    Slot,
    Window(Option<SystemTime>),
    Approval,
    Soak(Instant, usize),
    Dependency(ObjectId),
    Unlooked(ObjectId),
    /// This stack, of this wave, has yet to be written or to become healthy.
    Earlier(usize, ObjectId),
    LostInputs,
    Halted(BTreeSet<ObjectId>),
    Suspended,
    Problem,
}

/// How the stacks of earlier waves stand on one span.
#[derive(Default)]
struct Standing {
    obstacle: Option<Obstacle>,
    soak: Option<(Instant, usize)>,
    /// This stack was the last to be counted, then.
    counted: Option<(Option<Instant>, ObjectId)>,
    failed: BTreeSet<ObjectId>,
    failed_beside: BTreeSet<ObjectId>,
}

pub(super) struct Waves<'a> {
    scope: &'a Scope<'a>,
    stacks: &'a Stacks<'a>,
    now: Instant,
    census_at: Option<Instant>,
    /// These members, each with its wave, follow a history.
    followers: HashMap<u64, Vec<(usize, usize)>>,
    /// This is the earliest member that no pass has looked at, with its wave.
    unknown: Option<(usize, usize)>,
    /// These steps of these stacks go with an earlier wave than their own.
    promoted: HashMap<(usize, usize), usize>,
    standings: HashMap<(Span, usize, bool), Rc<Standing>>,
    approvals: Vec<HashSet<u64>>,
    pub wants_census: bool,
}

impl<'a> Waves<'a> {
    pub fn new(
        scope: &'a Scope<'a>,
        members: &[(usize, usize)],
        stacks: &'a Stacks<'a>,
        census_at: Option<Instant>,
        now: Instant,
    ) -> Self {
        let mut followers = HashMap::<_, Vec<_>>::new();
        let is_busy = members.iter().any(|(at, _)| stacks.track(*at).is_waiting());
        for (at, wave) in members.iter().filter(|_| is_busy) {
            for history in stacks.track(*at).histories() {
                followers.entry(history).or_default().push((*at, *wave));
            }
        }
        let unknown = members.iter().filter(|(at, _)| stacks.track(*at).inputs.is_none());
        let approvals = scope.waves.iter().map(|wave| {
            let text = scope.policy.metadata.annotation(&approval_annotation(&wave.name));
            let tags = text.unwrap_or_default().split(',');
            tags.filter_map(|it| u64::from_str_radix(it.trim(), 16).ok()).collect()
        });
        Self {
            unknown: unknown.map(|(at, wave)| (*wave, *at)).min(),
            promoted: promote(members, stacks),
            approvals: approvals.collect(),
            standings: HashMap::new(),
            wants_census: false,
            scope,
            stacks,
            now,
            census_at,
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
        let (track, mut failed) = (self.stacks.track(at), BTreeSet::new());
        let needs_census = (wave > 0 || self.scope.is_sharded) && self.census_at < Some(step.at);
        let mut worst = needs_census.then_some(Obstacle::Census);
        // After a restart, a stack of the same wave may be in flight or have failed.
        let is_limited = self.scope.waves[own_wave].max_in_flight.is_some();
        let matters = |(of, _): &(usize, usize)| *of < wave || (is_limited && *of <= own_wave);
        if let Some((_, other)) = self.unknown.filter(matters) {
            worst = Some(Obstacle::Unlooked(self.stacks.id(other).clone()));
        }
        for span in &step.spans {
            let standing = self.standing(*span, wave, is_urgent);
            let uncounted =
                standing.counted.as_ref().filter(|it| !needs_census && it.0 < Some(step.at));
            let soak = standing.soak.and_then(|(ends, of)| match ends > self.now {
                true => Some(Obstacle::Soak(ends, of)),
                // A stalled watch must not hide a failure during the soak.
                false => (self.census_at < Some(ends)).then_some(Obstacle::Census),
            });
            worst = worst.max(standing.obstacle.clone()).max(soak);
            worst = worst.max(uncounted.map(|it| Obstacle::Unlooked(it.1.clone())));
            // Nothing may keep the stacks that have failed from being mended.
            let beside =
                standing.failed_beside.iter().filter(|_| !is_urgent && track.failure.is_none());
            let others =
                standing.failed.iter().chain(beside).filter(|it| *it != self.stacks.id(at));
            failed.extend(others.take(self.enough_failures()).cloned());
        }
        self.wants_census |= needs_census || worst == Some(Obstacle::Census);
        if failed.len() > self.scope.policy.spec.max_failures as usize {
            return Some(Obstacle::Halted(failed));
        }
        let first = track.after.iter().filter(|it| !track.group.contains(it)).find(|id| {
            let other = self.stacks.find(id).map(|it| self.stacks.track(it));
            other.is_some_and(|it| it.waiting().any(|it| change::overlap(&it.spans, &step.spans)))
        });
        worst.max(first.cloned().map(Obstacle::Dependency))
    }

    /// This many tell that a change is halted, and are enough to name.
    fn enough_failures(&self) -> usize {
        (self.scope.policy.spec.max_failures as usize).saturating_add(super::report::MOST_NAMED)
    }

    fn standing(&mut self, span: Span, wave: usize, is_urgent: bool) -> Rc<Standing> {
        if let Some(known) = self.standings.get(&(span, wave, is_urgent)) {
            return known.clone();
        }
        let mut standing = Standing::default();
        let followers = self.followers.get(&span.history).into_iter().flatten();
        for (at, of) in followers.filter(|(_, of)| *of <= wave) {
            let (id, track) = (self.stacks.id(*at), self.stacks.track(*at));
            let is_pending = track.waiting().any(|it| change::overlap(&it.spans, &[span]));
            let written = track.written.iter().filter(|it| change::overlap(&it.spans, &[span]));
            let written = written.filter(|_| track.skipped.is_none());
            if (is_pending && track.breakage.is_some()) || written.clone().any(|it| it.has_failed) {
                let failed =
                    if *of < wave { &mut standing.failed } else { &mut standing.failed_beside };
                failed.insert(id.clone());
                continue;
            } else if *of == wave {
                continue;
            }
            if standing.counted.as_ref().is_none_or(|it| track.counted_at < it.0) {
                standing.counted = Some((track.counted_at, id.clone()));
            }
            if is_pending || written.clone().any(|it| it.healthy_since.is_none()) {
                if !matches!(standing.obstacle, Some(Obstacle::Earlier(first, _)) if first <= *of) {
                    standing.obstacle = Some(Obstacle::Earlier(*of, id.clone()));
                }
            } else if !track.has_seen(span) {
                standing.obstacle.get_or_insert_with(|| Obstacle::Unlooked(id.clone()));
            }
            let soak = self.scope.waves[*of].soak();
            let since = written.filter_map(|it| it.healthy_since).max();
            let since = since.filter(|_| !is_urgent && !soak.is_zero());
            standing.soak = standing.soak.max(since.map(|it| (it + soak, *of)));
        }
        self.standings.entry((span, wave, is_urgent)).or_insert(Rc::new(standing)).clone()
    }

    /// Counts the stack's steps that its wave's approval covers.
    pub fn approved(&self, track: &Track, wave: usize) -> usize {
        if !self.scope.waves[wave].approval {
            return track.steps.len();
        }
        let is_approved = |it: &Step| self.approvals[wave].contains(&it.tag);
        track.steps.iter().rposition(is_approved).map_or(0, |at| at + 1)
    }

    /// Gives the furthest that the earlier waves have seen, in the histories of a step.
    pub fn horizon(&self, step: &Step, wave: usize) -> BTreeMap<u64, Position> {
        let furthest = |history: u64| {
            let earlier = self.followers.get(&history)?.iter().filter(|(_, of)| *of < wave);
            let channels = earlier.flat_map(|(at, _)| &self.stacks.track(*at).channels);
            let seen = channels.filter(|it| it.feeds).filter_map(|it| it.seen_in(history));
            Some((history, seen.max()?))
        };
        step.spans.iter().filter_map(|it| furthest(it.history)).collect()
    }
}

/// `dependsOn` wins over waves: a stack that must go before another on the same change, or together
/// with it, waits only for the waves that the other does.
fn promote(members: &[(usize, usize)], stacks: &Stacks<'_>) -> HashMap<(usize, usize), usize> {
    let waiting = members.iter().filter(|(at, _)| stacks.track(*at).is_waiting());
    let own: HashMap<_, _> = waiting.copied().collect();
    let is_linked =
        |at: &usize| !stacks.track(*at).after.is_empty() || stacks.track(*at).group.len() > 1;
    let mut open =
        BTreeSet::from_iter(own.iter().filter(|it| is_linked(it.0)).map(|(at, wave)| (*wave, *at)));
    let mut promoted = HashMap::new();
    while let Some((wave, at)) = open.pop_first() {
        let track = stacks.track(at);
        let linked = track.after.iter().chain(&*track.group).filter_map(|id| stacks.find(id));
        for (other, of) in
            linked.filter_map(|it| Some((it, *own.get(&it).filter(|of| **of > wave)?)))
        {
            for (index, step) in stacks.track(other).waiting().enumerate() {
                let is_same = |it: &Step| change::overlap(&it.spans, &step.spans);
                let known = promoted.get(&(other, index)).copied().unwrap_or(of);
                if known > wave && track.waiting().any(is_same) {
                    promoted.insert((other, index), wave);
                    open.insert((wave, other));
                }
            }
        }
    }
    promoted
}
