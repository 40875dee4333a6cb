//! Waves, as further edges of the order in which stacks are written.
//!
//! A pass tells its [`StackRollout`] what it has read, and offers a result. The [`Coordinator`] sees
//! all stacks at once, so it alone gives permits. [`super::group`] writes a result only with one.
//!
//! A restart loses this state. Each stack is then taken to have been altered by every commit so far,
//! so it waits at least as long as it would have. A checkpoint in the status names the exceptions.

mod approval;
mod change;
mod checkpoint;
pub mod health;
mod observation;
mod permits;
mod report;
mod slots;
mod stack;
mod waves;
mod writes;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use change::{Channel, CommitOrder, Place, Point, Position, history_of};
pub use observation::{Input, InputHash, Observation, RenderResult, WriteRecord, stable_hash};
pub use report::usual_hold;
pub use stack::StackRollout;

use crate::api::ObjectId;
use crate::api::rollout::{PolicyStatus, RolloutPolicy, Wave, approval_annotation};
use crate::api::schedule::Opening;
use approval::Approval;
use checkpoint::Checkpoint;
use health::Health;
use report::{StatusBuilder, View};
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
pub struct CacheSync {
    pub as_of: Instant,
    pub ended_at: Instant,
    /// These are by [`Channel::key`].
    pub watermark: HashMap<(ObjectId, bool), Watermark>,
}

/// How far a channel had got.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Watermark {
    /// It is `None` while that cannot be told.
    pub point: Option<Point>,
    pub is_suspended: bool,
}

/// The stack may write the result of its first `steps`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Permit {
    pub steps: usize,
    /// Only a pass that has read its inputs since then may use it.
    pub at: Instant,
    /// A window closes then.
    pub until: Option<SystemTime>,
}

/// What a stack works towards, once its oldest step is clear.
#[derive(Debug, Clone, Default)]
enum Target {
    #[default]
    None,
    /// It must see what the earlier waves had seen then, which may hold a fix or a revert.
    CatchUp(BTreeMap<u64, Position>),
    /// It writes this many steps or more, but need not wait for those that come later.
    AtLeast(usize),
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
    /// Other processes may run some of its stacks, which only a cache sync shows.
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

/// What the coordinator asks of the stacks as they are now.
pub trait Fleet {
    fn awaits_pass(&self, stack: &ObjectId) -> bool;
    fn health(&self, stack: &ObjectId, rollout: &StackRollout) -> Health;
}

#[derive(Default)]
pub struct Evaluation {
    /// These stacks need a pass.
    pub wake: Vec<ObjectId>,
    pub wants_sync: bool,
    pub due: Option<Instant>,
    /// Each scope has one, once all its stacks have been observed or that takes too long.
    pub statuses: Vec<Option<PolicyStatus>>,
}

#[derive(Default)]
pub struct Coordinator {
    stacks: BTreeMap<ObjectId, StackRollout>,
    sync: Option<Arc<CacheSync>>,
    /// These are by the policy's uid.
    policies: HashMap<String, PolicyState>,
}

struct PolicyState {
    /// It has no status before then, unless all its stacks have been read.
    silent_until: Instant,
    status: StatusBuilder,
    /// Each wave has one.
    approvals: Vec<Approval>,
    checkpoint: Checkpoint,
}

impl PolicyState {
    fn new(scope: &Scope<'_>, earlier: Option<Self>, now: Instant) -> Self {
        let RolloutPolicy { metadata, status, .. } = scope.policy;
        let mut state = earlier.unwrap_or_else(|| Self {
            silent_until: now + LONGEST_SILENCE,
            status: StatusBuilder::new(status),
            approvals: Vec::new(),
            checkpoint: Checkpoint::new(status.checkpoint.as_deref()),
        });
        let mut earlier = std::mem::take(&mut state.approvals).into_iter();
        state.approvals.extend(scope.waves.iter().map(|wave| {
            let text = metadata.annotation(&approval_annotation(&wave.name));
            Approval::new(text.unwrap_or_default(), earlier.next(), now)
        }));
        state
    }
}

/// A policy says nothing for this long while some of its stacks have not been observed.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// Each has an index in the [`Stacks`], and a wave.
type Members = Vec<(usize, usize)>;

/// The stacks by their index, in the order of their names.
struct Stacks<'a>(Vec<(&'a ObjectId, &'a StackRollout)>, HashMap<&'a ObjectId, usize>);

impl Stacks<'_> {
    fn id(&self, at: usize) -> &ObjectId {
        self.0[at].0
    }

    fn rollout(&self, at: usize) -> &StackRollout {
        self.0[at].1
    }

    fn find(&self, id: &ObjectId) -> Option<usize> {
        self.1.get(id).copied()
    }

    fn len(&self) -> usize {
        self.0.len()
    }
}

impl Coordinator {
    pub fn rollout(&mut self, stack: &ObjectId) -> &mut StackRollout {
        self.stacks.entry(stack.clone()).or_default()
    }

    pub fn stacks(&self) -> impl Iterator<Item = (&ObjectId, &StackRollout)> {
        self.stacks.iter()
    }

    pub fn last_sync(&self) -> Option<&CacheSync> {
        self.sync.as_deref()
    }

    pub fn is_waiting(&self, stack: &ObjectId) -> bool {
        self.stacks.get(stack).is_some_and(StackRollout::is_waiting)
    }

    /// A channel that is behind an edit has still got as far as it had.
    pub fn finish_sync(&mut self, mut sync: CacheSync) {
        for (key, watermark) in sync.watermark.iter_mut().filter(|(_, it)| it.point.is_none()) {
            watermark.point =
                self.sync.as_ref().and_then(|it| it.watermark.get(key)?.point.clone());
        }
        self.sync = Some(Arc::new(sync));
    }

    /// Takes back every permit, since a policy has changed.
    pub fn revoke(&mut self) {
        self.stacks.values_mut().for_each(|it| it.permit = None);
    }

    pub fn evaluate(&mut self, scopes: &[Scope<'_>], fleet: &impl Fleet, now: Now) -> Evaluation {
        let mut evaluation =
            Evaluation { wake: self.refresh(scopes, fleet, now), ..Evaluation::default() };
        let places = self.stacks.keys().zip(0..).collect();
        let stacks = Stacks(self.stacks.iter().collect(), places);
        let place = |(id, wave): &(ObjectId, usize)| Some((stacks.find(id)?, *wave));
        let members = scopes.iter().map(|it| it.members.iter().filter_map(place).collect());
        let mut members: Vec<Members> = members.collect();
        members.iter_mut().for_each(|it| it.sort_unstable());
        let synced_at = self.sync.as_ref().map(|it| it.as_of);
        let mut earlier = std::mem::take(&mut self.policies);
        let states = Vec::from_iter(scopes.iter().map(|scope| {
            PolicyState::new(scope, earlier.remove(&scope.policy.metadata.uid), now.instant)
        }));
        let (decisions, wants_sync) =
            permits::decide(scopes, &states, &members, &stacks, synced_at, now);
        evaluation.wants_sync = wants_sync;

        for (policy, mut state) in states.into_iter().enumerate() {
            let (scope, members) = (&scopes[policy], &members[policy]);
            let is_known = members.iter().all(|(at, _)| stacks.rollout(*at).synced_at.is_some());
            if is_known && synced_at.is_some() {
                state.silent_until = now.instant;
            }
            let PolicyState { silent_until, status, approvals, checkpoint } = &mut state;
            let (stacks, decisions) = (&stacks, &decisions);
            let view = View { policy, scope, members, approvals, stacks, decisions, now };
            evaluation.statuses.push((*silent_until <= now.instant).then(|| {
                let tags = checkpoint.next(&view);
                status.next(&view, checkpoint.store(tags))
            }));
            self.policies.insert(scope.policy.metadata.uid.clone(), state);
        }

        let mut decisions = decisions.into_iter().peekable();
        for (at, (id, rollout)) in self.stacks.iter_mut().enumerate() {
            let decision = decisions.next_if(|it| it.0 == at).map(|it| it.1).unwrap_or_default();
            let (obstacle, mut due) = (decision.wait.as_ref().map(|it| &it.0), rollout.retry_at);
            if let Some(Obstacle::Soak(ends, _)) = obstacle {
                due = Some(*ends);
            }
            evaluation.due =
                evaluation.due.into_iter().chain(due.filter(|it| *it > now.instant)).min();

            let kept = rollout.permit.filter(|it| Some(it.steps) == decision.steps);
            let at = kept.map_or(now.instant, |it| it.at);
            rollout.permit =
                decision.steps.map(|steps| Permit { steps, at, until: decision.until });
            rollout.hold = decision.wait.as_ref().and_then(|(obstacle, policy, wave)| {
                report::hold(&scopes[*policy], *wave, obstacle)
            });
            rollout.target = decision.target;
            let is_outdated = std::mem::take(&mut rollout.needs_pass)
                || (rollout.offer.is_some() && rollout.reported_hold != rollout.hold);
            if is_outdated || (rollout.permit.is_some() && kept.is_none()) {
                rollout.reported_hold.clone_from(&rollout.hold);
                evaluation.wake.push(id.clone());
            }
        }
        evaluation
    }

    /// Brings each stack's rollout up to date, and gives the stacks that have joined or left the policies.
    fn refresh(&mut self, scopes: &[Scope<'_>], fleet: &impl Fleet, now: Now) -> Vec<ObjectId> {
        let mut soaks = HashMap::<_, Duration>::new();
        for scope in scopes {
            for (id, wave) in &scope.members {
                let longest = soaks.entry(id).or_default();
                *longest = scope.waves[*wave].soak().max(*longest);
            }
        }
        let left = self.stacks.extract_if(.., |id, _| !soaks.contains_key(id));
        let mut moved = Vec::from_iter(left.filter(|(_, it)| it.is_waiting()).map(|(id, _)| id));
        if soaks.len() > self.stacks.len() {
            let joined = soaks.keys().filter(|id| !self.stacks.contains_key(**id));
            let joined =
                BTreeMap::from_iter(joined.map(|id| ((*id).clone(), StackRollout::default())));
            moved.extend(joined.keys().cloned());
            self.stacks.extend(joined);
        }
        for (id, rollout) in &mut self.stacks {
            if let Some(sync) = &self.sync {
                rollout.apply_sync(sync, || fleet.awaits_pass(id));
            }
            if rollout.has_written() {
                rollout.set_health(fleet.health(id, rollout), soaks[id], now);
            }
        }
        moved
    }
}
