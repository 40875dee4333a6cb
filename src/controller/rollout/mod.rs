//! The controller of `RolloutPolicy`. It evaluates all policies at once whenever anything has happened,
//! and wakes the stacks that may write. While there is no policy, it sleeps.

mod cache_sync;
mod channels;
mod health;
mod report;
mod snapshot;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;

pub use channels::channel;
pub use snapshot::Snapshot;

use super::context::Context;
use super::queue::Wake;
use crate::api::rollout::{PolicySpec, PolicyStatus};
use crate::api::schedule::{self, Opening};
use crate::api::{Meta, ObjectId, names};
use crate::cluster::{self, Api, Change, Decoded, Resource, Store, Watch};
use crate::plan::rollout::{CommitOrder, Coordinator, Now, Scope, StackRollout};

/// A release can fail without a change that wakes anybody, so a rollout looks this often at least.
const TICK: Duration = Duration::from_secs(1);

/// A loop rests for this many times as long as it ran, or for the second while passes are queued.
const REST: u32 = 2;
const REST_BEHIND_PASSES: u32 = 30;
const SHORTEST_REST: Duration = Duration::from_millis(4);

type WatchedPolicy = Decoded<PolicySpec, PolicyStatus>;

pub struct Rollouts {
    pub policies: Arc<Store<WatchedPolicy>>,
    /// These policies have the labels of the shard, if the process is one.
    labelled: Option<Arc<Store<Meta>>>,
    /// Whether any policy is this process's concern.
    is_concerned: AtomicBool,
    pub snapshots: snapshot::Snapshots,
    coordinator: Arc<Mutex<Coordinator>>,
    edits: watch::Sender<()>,
    commit_order: Mutex<CommitOrder>,
    wants_sync: AtomicBool,
    /// A pass last wrote a change under a policy, or began to wait with one, then.
    busy_at: Mutex<Option<Instant>>,
    /// Other shards run these stacks.
    foreign: Mutex<Vec<Meta>>,
    workloads: Mutex<health::Workloads>,
    /// The policy with this uid should have this status.
    statuses: Mutex<BTreeMap<ObjectId, (String, PolicyStatus)>>,
}

/// A stack's place in a policy.
#[derive(PartialEq)]
pub struct Membership {
    pub policy: ObjectId,
    pub wave: String,
    pub allows_force: bool,
}

impl Rollouts {
    /// Every shard follows every policy, since a policy's labels say nothing of its stacks'.
    pub fn new(api: &Api, shard: &cluster::Scope, cache_bytes: u64) -> Self {
        let (coordinator, edits) = (Arc::<Mutex<Coordinator>>::default(), watch::Sender::new(()));
        let (revoked, told) = (coordinator.clone(), edits.clone());
        let listener = move |Change { old, new, .. }: Change<'_, WatchedPolicy>| {
            let [old, new] = [old, new].map(|it| {
                it.map(|it| &it.object.metadata).map(|it| (&it.uid, it.generation, &it.annotations))
            });
            if old != new {
                revoked.lock().revoke();
            }
            told.send_replace(());
        };
        let (resource, told) = (Resource::known(names::ROLLOUT_POLICY), edits.clone());
        let labelled = (!shard.selector.is_empty()).then(|| {
            Store::new(
                api,
                resource.clone(),
                shard.clone(),
                Box::new(move |_| told.send_replace(())),
            )
        });
        let scope = cluster::Scope { selector: String::new(), ..shard.clone() };
        Self {
            labelled,
            is_concerned: AtomicBool::default(),
            policies: Store::new(api, resource, scope, Box::new(listener)),
            snapshots: snapshot::Snapshots::new(cache_bytes),
            commit_order: Mutex::default(),
            wants_sync: AtomicBool::default(),
            busy_at: Mutex::default(),
            foreign: Mutex::default(),
            workloads: Mutex::default(),
            statuses: Mutex::default(),
            coordinator,
            edits,
        }
    }

    /// The controller runs in the namespace `home`.
    pub fn memberships(&self, stack: &Meta, home: &str) -> Vec<Membership> {
        let membership = |(policy, it): (ObjectId, Arc<WatchedPolicy>)| {
            let wave = it.object.wave_of(stack, home)?;
            let wave = it.object.spec.all_waves().get(wave)?.name.clone();
            Some(Membership {
                policy,
                wave,
                allows_force: it.object.spec.allow_force.unwrap_or(true),
            })
        };
        let mut memberships =
            Vec::from_iter(self.policies.find_all(|_| true).into_iter().filter_map(membership));
        memberships.sort_by(|a, b| a.policy.cmp(&b.policy));
        memberships
    }

    pub fn with_rollout<T>(
        &self,
        stack: &ObjectId,
        work: impl FnOnce(&mut StackRollout) -> T,
    ) -> T {
        work(self.coordinator.lock().rollout(stack))
    }

    pub fn busy_at(&self) -> Option<Instant> {
        *self.busy_at.lock()
    }

    pub fn mark_busy(&self) {
        *self.busy_at.lock() = Some(Instant::now());
    }

    pub fn start_watches(&self) -> Vec<Watch> {
        [Watch::start(&self.policies)]
            .into_iter()
            .chain(self.labelled.iter().map(Watch::start))
            .collect()
    }

    fn has_policies(&self) -> bool {
        !self.policies.find_all(|_| true).is_empty()
    }
}

pub async fn run(cx: &Context) {
    tokio::join!(
        evaluate_for_ever(cx),
        cache_sync::run(cx),
        health::poll_workloads(cx),
        report::run(cx)
    );
}

/// Lets a loop run again when something has happened, and keeps it to a share of the thread.
struct Throttle<'a> {
    cx: &'a Context,
    edits: watch::Receiver<()>,
    activity: watch::Receiver<()>,
}

impl<'a> Throttle<'a> {
    fn new(cx: &'a Context) -> Self {
        Self { cx, edits: cx.rollouts.edits.subscribe(), activity: cx.index.activity.subscribe() }
    }

    async fn next(&mut self, cost: Duration, due: Option<Instant>) {
        let queue = self.cx.index.queue(names::VALUE_STACK);
        let latest = Instant::now() + (cost * REST_BEHIND_PASSES).min(TICK);
        tokio::time::sleep((cost * REST).max(SHORTEST_REST)).await;
        // A stack that is woken now would only queue behind the others.
        while queue.depth() > self.cx.options.concurrent.get().into() && Instant::now() < latest {
            tokio::time::sleep(SHORTEST_REST).await;
        }
        let timer = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into());
        tokio::select! {
            _ = self.edits.changed() => {}
            _ = self.activity.changed(), if self.cx.rollouts.has_policies() => {}
            () = timer, if due.is_some() => {}
        }
    }
}

/// What follows from a generation of a policy's spec, until a window opens or closes.
struct ParsedSpec {
    generation: i64,
    problem: Option<String>,
    openings: Vec<Opening>,
}

impl ParsedSpec {
    fn new(cx: &Context, stored: &WatchedPolicy, now: SystemTime) -> Self {
        let policy = &stored.object;
        let is_overreaching = policy.names_other_namespaces()
            && (policy.metadata.namespace != cx.namespace || !cx.shard.namespace.is_empty());
        let overreach = is_overreaching.then(|| {
            "spec.namespaces: only a policy in the namespace of a controller that watches all \
             namespaces may name others"
                .to_owned()
        });
        let unreadable = stored.problem.as_ref().map(|it| it.message.clone());
        let waves = policy.spec.all_waves();
        Self {
            generation: policy.metadata.generation,
            problem: unreadable.or(policy.spec.validate().err()).or(overreach),
            openings: waves.iter().map(|it| schedule::opening(&it.schedule, now)).collect(),
        }
    }

    fn end(&self) -> Option<SystemTime> {
        self.openings.iter().filter_map(|(Opening::Open(end) | Opening::Closed(end))| *end).min()
    }
}

async fn evaluate_for_ever(cx: &Context) {
    let (mut throttle, mut parsed) = (Throttle::new(cx), HashMap::new());
    loop {
        let now = Now { instant: Instant::now(), wall: SystemTime::now() };
        let due = evaluate(cx, &mut parsed, now);
        throttle.next(now.instant.elapsed(), due).await;
    }
}

fn evaluate(cx: &Context, parsed: &mut HashMap<String, ParsedSpec>, now: Now) -> Option<Instant> {
    let rollouts = &cx.rollouts;
    let mut policies = rollouts.policies.find_all(|_| true);
    policies.sort_by(|a, b| a.0.cmp(&b.0));
    let stacks = cx.watches.stacks.find_all(|_| !policies.is_empty());
    let mut known = std::mem::take(parsed);
    let (mut scopes, mut is_concerned) = (Vec::new(), false);
    for (_, stored) in &policies {
        let (policy, mut scope) = (&stored.object, Scope::new(&stored.object));
        let own = known.remove(&policy.metadata.uid).filter(|it| {
            // A problem can end without an edit, if the policy was cut for lack of room.
            it.generation == policy.metadata.generation
                && it.problem.is_none()
                && it.end().is_none_or(|end| now.wall < end)
        });
        let own = own.unwrap_or_else(|| ParsedSpec::new(cx, stored, now.wall));
        for (id, stack) in &stacks {
            if let Some(wave) = policy.wave_of(&stack.object.metadata, &cx.namespace) {
                scope.add(id, wave, stack.object.spec.suspend || stack.problem.is_some());
            }
        }
        let is_split =
            rollouts.foreign.lock().iter().any(|it| policy.wave_of(it, &cx.namespace).is_some());
        let split =
            is_split.then(|| "its stacks are in several shards; select those of one".to_owned());
        (scope.problem, scope.openings) = (own.problem.clone().or(split), own.openings.clone());
        scope.is_sharded = !cx.shard.selector.is_empty();
        parsed.insert(policy.metadata.uid.clone(), own);
        // A policy with no stack at all gets its status from the shard whose labels it has.
        let is_ours = !scope.is_empty()
            || rollouts.labelled.as_ref().is_none_or(|it| it.get(&scope.id).is_some());
        is_concerned |= is_ours;
        if is_ours && !(is_split && scope.is_empty()) {
            scopes.push(scope);
        }
    }
    let was_concerned = rollouts.is_concerned.swap(is_concerned, Ordering::Relaxed);

    let mut coordinator = rollouts.coordinator.lock();
    let evaluation = coordinator.evaluate(&scopes, &health::LiveFleet(cx), now);
    let is_busy = coordinator.stacks().any(|(_, it)| it.is_waiting() || it.is_in_flight());
    drop(coordinator);
    cx.index.queue(names::VALUE_STACK).wake_all(evaluation.wake.iter().map(|id| (id, Wake::Input)));
    let asks = evaluation.wants_sync && !rollouts.wants_sync.swap(true, Ordering::Relaxed);
    if asks || is_concerned != was_concerned {
        cx.index.activity.send_replace(());
    }
    let is_silent = evaluation.statuses.contains(&None);
    let statuses = scopes.iter().zip(evaluation.statuses).filter_map(|(scope, status)| {
        Some((scope.id.clone(), (scope.policy.metadata.uid.clone(), status?)))
    });
    let statuses = BTreeMap::from_iter(statuses);
    if std::mem::replace(&mut *rollouts.statuses.lock(), statuses.clone()) != statuses {
        cx.index.activity.send_replace(());
    }
    evaluation.due.into_iter().chain((is_busy || is_silent).then(|| now.instant + TICK)).min()
}
