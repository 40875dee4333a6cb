//! Waves, as further edges of the order in which stacks are written.
//!
//! A pass tells the stack's [`Track`] what it has read, and offers a result. The [`Ledger`] sees all
//! tracks at once, so it alone gives turns. [`super::group`] writes a result only in its turn.
//!
//! A restart loses the tracks. Each stack is then taken to have been altered by every commit so far,
//! so it waits at least as long as it would have.

mod change;
pub mod health;
mod look;
mod report;
mod track;
mod turns;
mod waves;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use change::{Channel, Chronicle, Place, Point, Position, history_of};
pub use look::{Input, Look, Note, Outcome, Shape, stable_hash};
pub use report::usual_hold;
pub use track::{Permit, Track};

use crate::api::ObjectId;
use crate::api::rollout::{PolicyStatus, RolloutPolicy, Wave};
use crate::api::schedule::Opening;
use health::Health;
use report::{Run, View};
use waves::Obstacle;

pub const REASON: &str = "WaitingForRollout";

/// Soaks run on the monotonic clock, and schedules on the wall's.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub wall: SystemTime,
}

impl Now {
    fn instant_of(self, time: SystemTime) -> Instant {
        let other = match time.duration_since(self.wall) {
            Ok(ahead) => self.instant.checked_add(ahead),
            Err(behind) => self.instant.checked_sub(behind.duration()),
        };
        other.unwrap_or(self.instant)
    }

    fn wall_of(self, time: Instant) -> SystemTime {
        self.wall + time.saturating_duration_since(self.instant)
            - self.instant.saturating_duration_since(time)
    }
}

/// Proof that the watches have shown all that had happened at `as_of`. Every stack that this
/// concerned had been woken by `ended_at`.
#[derive(Debug)]
pub struct Census {
    pub as_of: Instant,
    pub ended_at: Instant,
    pub reach: HashMap<ObjectId, Reach>,
}

/// How far a channel had got.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reach {
    /// It is `None` while that cannot be told.
    pub point: Option<Point>,
    pub is_suspended: bool,
}

/// A policy, with the stacks that it covers.
pub struct Scope<'a> {
    pub id: ObjectId,
    pub policy: &'a RolloutPolicy,
    pub waves: Cow<'a, [Wave]>,
    /// These say whether each wave's schedule is open.
    pub openings: Vec<Opening>,
    /// It holds all its stacks for this reason.
    pub problem: Option<String>,
    /// Other processes may run some of its stacks, which only a census shows.
    pub is_sharded: bool,
    members: Vec<(ObjectId, usize)>,
    suspended: Vec<ObjectId>,
    sizes: Vec<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(policy: &'a RolloutPolicy) -> Self {
        let waves = policy.spec.all_waves();
        Self {
            id: policy.id(),
            openings: vec![Opening::Open(None); waves.len()],
            sizes: vec![0; waves.len()],
            problem: None,
            is_sharded: false,
            members: Vec::new(),
            suspended: Vec::new(),
            policy,
            waves,
        }
    }

    pub fn add(&mut self, stack: &ObjectId, wave: usize, is_suspended: bool) {
        self.sizes[wave] += 1;
        match is_suspended {
            true => self.suspended.push(stack.clone()),
            false => self.members.push((stack.clone(), wave)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.suspended.is_empty()
    }
}

/// What the ledger asks of the stacks as they are now.
pub trait Fleet {
    fn awaits_pass(&self, stack: &ObjectId) -> bool;
    fn health(&self, stack: &ObjectId, track: &Track) -> Health;
}

#[derive(Default)]
pub struct Judgement {
    /// These stacks need a pass.
    pub wake: Vec<ObjectId>,
    pub wants_census: bool,
    pub due: Option<Instant>,
    /// Each scope has one, once all its stacks have been looked at or that takes too long.
    pub statuses: Vec<Option<PolicyStatus>>,
}

#[derive(Default)]
pub struct Ledger {
    tracks: BTreeMap<ObjectId, Track>,
    census: Option<Arc<Census>>,
    /// Each policy's uid has the time since which it is known, and its run.
    runs: HashMap<String, (Instant, Run)>,
}

/// A policy says nothing for this long while some of its stacks have not been looked at.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// Each has a place among the [`Stacks`], and a wave.
type Members = Vec<(usize, usize)>;

/// The tracks by their place, in the order of their names.
struct Stacks<'a>(Vec<(&'a ObjectId, &'a Track)>, HashMap<&'a ObjectId, usize>);

impl Stacks<'_> {
    fn id(&self, at: usize) -> &ObjectId {
        self.0[at].0
    }

    fn track(&self, at: usize) -> &Track {
        self.0[at].1
    }

    fn find(&self, id: &ObjectId) -> Option<usize> {
        self.1.get(id).copied()
    }

    fn len(&self) -> usize {
        self.0.len()
    }
}

impl Ledger {
    pub fn track(&mut self, stack: &ObjectId) -> &mut Track {
        self.tracks.entry(stack.clone()).or_default()
    }

    pub fn tracks(&self) -> impl Iterator<Item = (&ObjectId, &Track)> {
        self.tracks.iter()
    }

    pub fn census(&self) -> Option<&Census> {
        self.census.as_deref()
    }

    pub fn take_census(&mut self, census: Census) {
        self.census = Some(Arc::new(census));
    }

    /// Takes back every turn, since a policy has changed.
    pub fn revoke(&mut self) {
        self.tracks.values_mut().for_each(|it| it.permit = None);
    }

    pub fn judge(&mut self, scopes: &[Scope<'_>], fleet: &impl Fleet, now: Now) -> Judgement {
        let mut judgement =
            Judgement { wake: self.observe(scopes, fleet, now), ..Judgement::default() };
        let places = self.tracks.keys().zip(0..).collect();
        let stacks = Stacks(self.tracks.iter().collect(), places);
        let place = |(id, wave): &(ObjectId, usize)| Some((stacks.find(id)?, *wave));
        let members = scopes.iter().map(|it| it.members.iter().filter_map(place).collect());
        let mut members: Vec<Members> = members.collect();
        members.iter_mut().for_each(|it| it.sort_unstable());
        let census_at = self.census.as_ref().map(|it| it.as_of);
        let (decisions, wants_census) = turns::decide(scopes, &members, &stacks, census_at, now);
        judgement.wants_census = wants_census;

        self.runs.retain(|uid, _| scopes.iter().any(|it| it.policy.metadata.uid == *uid));
        for (policy, (scope, members)) in scopes.iter().zip(&members).enumerate() {
            let new = || (now.instant, Run::new(&scope.policy.status));
            let (since, run) =
                self.runs.entry(scope.policy.metadata.uid.clone()).or_insert_with(new);
            let is_known = members.iter().all(|(at, _)| stacks.track(*at).counted_at.is_some())
                && census_at.is_some();
            if is_known {
                *since = now.instant.checked_sub(LONGEST_SILENCE).unwrap_or(*since);
            }
            let view = View { policy, scope, members, stacks: &stacks, decisions: &decisions, now };
            judgement
                .statuses
                .push((*since + LONGEST_SILENCE <= now.instant).then(|| run.next(&view)));
        }

        let mut decisions = decisions.into_iter().peekable();
        for (at, (id, track)) in self.tracks.iter_mut().enumerate() {
            let decision = decisions.next_if(|it| it.0 == at).map(|it| it.1).unwrap_or_default();
            let (obstacle, mut due) = (decision.wait.as_ref().map(|it| &it.0), track.retry_at);
            if let Some(Obstacle::Soak(ends, _)) = obstacle {
                due = Some(*ends);
            }
            judgement.due =
                judgement.due.into_iter().chain(due.filter(|it| *it > now.instant)).min();

            let kept = track.permit.filter(|it| Some(it.steps) == decision.steps);
            let at = kept.map_or(now.instant, |it| it.at);
            track.permit = decision.steps.map(|steps| Permit { steps, at, until: decision.until });
            track.hold = decision.wait.as_ref().and_then(|(obstacle, policy, wave)| {
                report::hold(&scopes[*policy], *wave, obstacle)
            });
            track.aim = decision.aim;
            let is_outdated = std::mem::take(&mut track.needs_pass)
                || (track.offer.is_some() && track.said != track.hold);
            if is_outdated || (track.permit.is_some() && kept.is_none()) {
                track.said.clone_from(&track.hold);
                judgement.wake.push(id.clone());
            }
        }
        judgement
    }

    /// Brings the tracks up to date, and gives the stacks that have joined or left the policies.
    fn observe(&mut self, scopes: &[Scope<'_>], fleet: &impl Fleet, now: Now) -> Vec<ObjectId> {
        let mut soaks = HashMap::<_, Duration>::new();
        for scope in scopes {
            for (id, wave) in &scope.members {
                let longest = soaks.entry(id).or_default();
                *longest = scope.waves[*wave].soak().max(*longest);
            }
        }
        let left = self.tracks.extract_if(.., |id, _| !soaks.contains_key(id));
        let mut moved = Vec::from_iter(left.filter(|(_, it)| it.is_waiting()).map(|(id, _)| id));
        if soaks.len() > self.tracks.len() {
            let joined = soaks.keys().filter(|id| !self.tracks.contains_key(**id));
            let joined = BTreeMap::from_iter(joined.map(|id| ((*id).clone(), Track::default())));
            moved.extend(joined.keys().cloned());
            self.tracks.extend(joined);
        }
        for (id, track) in &mut self.tracks {
            if let Some(census) = &self.census {
                track.count(census, || fleet.awaits_pass(id));
            }
            if track.has_written() {
                track.note_health(fleet.health(id, track), soaks[id], now);
            }
        }
        moved
    }
}
