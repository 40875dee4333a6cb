//! The controller of `RolloutPolicy`. It judges all policies at once whenever anything has happened,
//! and wakes the stacks whose turn has come. While there is no policy, it sleeps.

mod census;
mod channels;
mod fleet;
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
use crate::plan::rollout::{Chronicle, Ledger, Now, Scope, Track};

/// A release can fail without a change that wakes anybody, so a rollout looks this often at least.
const TICK: Duration = Duration::from_secs(1);

type WatchedPolicy = Decoded<PolicySpec, PolicyStatus>;

pub struct Rollouts {
    pub policies: Arc<Store<WatchedPolicy>>,
    /// These policies have the labels of the shard, if the process is one.
    labelled: Option<Arc<Store<Meta>>>,
    /// Whether any policy is this process's concern.
    is_concerned: AtomicBool,
    pub snapshots: snapshot::Snapshots,
    ledger: Arc<Mutex<Ledger>>,
    edits: watch::Sender<()>,
    chronicle: Mutex<Chronicle>,
    wants_census: AtomicBool,
    /// Other shards run these stacks.
    foreign: Mutex<Vec<Meta>>,
    workloads: Mutex<fleet::Workloads>,
    /// The policy with this uid should have this status.
    statuses: Mutex<BTreeMap<ObjectId, (String, PolicyStatus)>>,
}

/// A stack's place in a policy.
pub struct Seat {
    pub policy: ObjectId,
    pub wave: String,
    pub allows_force: bool,
}

impl Rollouts {
    /// Every shard follows every policy, since a policy's labels say nothing of its stacks'.
    pub fn new(api: &Api, shard: &cluster::Scope, cache_bytes: u64) -> Self {
        let (ledger, edits) = (Arc::<Mutex<Ledger>>::default(), watch::Sender::new(()));
        let (revoked, told) = (ledger.clone(), edits.clone());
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
            chronicle: Mutex::default(),
            wants_census: AtomicBool::default(),
            foreign: Mutex::default(),
            workloads: Mutex::default(),
            statuses: Mutex::default(),
            ledger,
            edits,
        }
    }

    /// The controller runs in the namespace `home`.
    pub fn seats(&self, stack: &Meta, home: &str) -> Vec<Seat> {
        let seat = |(policy, it): (ObjectId, Arc<WatchedPolicy>)| {
            let wave = it.object.wave_of(stack, home)?;
            let wave = it.object.spec.all_waves().get(wave)?.name.clone();
            Some(Seat { policy, wave, allows_force: it.object.spec.allow_force.unwrap_or(true) })
        };
        let mut seats =
            Vec::from_iter(self.policies.find_all(|_| true).into_iter().filter_map(seat));
        seats.sort_by(|a, b| a.policy.cmp(&b.policy));
        seats
    }

    pub fn with_track<T>(&self, stack: &ObjectId, work: impl FnOnce(&mut Track) -> T) -> T {
        work(self.ledger.lock().track(stack))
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
    tokio::join!(judge_for_ever(cx), census::run(cx), fleet::poll_workloads(cx), report::run(cx));
}

/// Lets a loop run again when something has happened, and keeps it to a share of the thread.
struct Pace<'a> {
    cx: &'a Context,
    edits: watch::Receiver<()>,
    activity: watch::Receiver<()>,
}

impl<'a> Pace<'a> {
    fn new(cx: &'a Context) -> Self {
        Self { cx, edits: cx.rollouts.edits.subscribe(), activity: cx.index.activity.subscribe() }
    }

    async fn next(&mut self, cost: Duration, due: Option<Instant>) {
        tokio::time::sleep((cost * 4).max(Duration::from_millis(4))).await;
        let timer = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into());
        tokio::select! {
            _ = self.edits.changed() => {}
            _ = self.activity.changed(), if self.cx.rollouts.has_policies() => {}
            () = timer, if due.is_some() => {}
        }
    }
}

/// What follows from a generation of a policy's spec, until a window opens or closes.
struct Terms {
    generation: i64,
    problem: Option<String>,
    openings: Vec<Opening>,
}

impl Terms {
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

async fn judge_for_ever(cx: &Context) {
    let (mut pace, mut terms) = (Pace::new(cx), HashMap::new());
    loop {
        let now = Now { instant: Instant::now(), wall: SystemTime::now() };
        let due = judge(cx, &mut terms, now);
        pace.next(now.instant.elapsed(), due).await;
    }
}

fn judge(cx: &Context, terms: &mut HashMap<String, Terms>, now: Now) -> Option<Instant> {
    let rollouts = &cx.rollouts;
    let mut policies = rollouts.policies.find_all(|_| true);
    policies.sort_by(|a, b| a.0.cmp(&b.0));
    let stacks = cx.watches.stacks.find_all(|_| !policies.is_empty());
    let mut known = std::mem::take(terms);
    let (mut scopes, mut is_concerned) = (Vec::new(), false);
    for (_, stored) in &policies {
        let (policy, mut scope) = (&stored.object, Scope::new(&stored.object));
        let own = known.remove(&policy.metadata.uid).filter(|it| {
            // A problem can end without an edit, if the policy was cut for lack of room.
            it.generation == policy.metadata.generation
                && it.problem.is_none()
                && it.end().is_none_or(|end| now.wall < end)
        });
        let own = own.unwrap_or_else(|| Terms::new(cx, stored, now.wall));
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
        terms.insert(policy.metadata.uid.clone(), own);
        // A policy with no stack at all gets its status from the shard whose labels it has.
        let is_ours = !scope.is_empty()
            || rollouts.labelled.as_ref().is_none_or(|it| it.get(&scope.id).is_some());
        is_concerned |= is_ours;
        if is_ours && !(is_split && scope.is_empty()) {
            scopes.push(scope);
        }
    }
    let was_concerned = rollouts.is_concerned.swap(is_concerned, Ordering::Relaxed);

    let mut ledger = rollouts.ledger.lock();
    let judgement = ledger.judge(&scopes, &fleet::LiveFleet(cx), now);
    let is_busy = ledger.tracks().any(|(_, it)| it.is_waiting() || it.is_in_flight());
    drop(ledger);
    cx.index.queue(names::VALUE_STACK).wake_all(judgement.wake.iter().map(|id| (id, Wake::Input)));
    let asks = judgement.wants_census && !rollouts.wants_census.swap(true, Ordering::Relaxed);
    if asks || is_concerned != was_concerned {
        cx.index.activity.send_replace(());
    }
    let is_silent = judgement.statuses.contains(&None);
    let statuses = scopes.iter().zip(judgement.statuses).filter_map(|(scope, status)| {
        Some((scope.id.clone(), (scope.policy.metadata.uid.clone(), status?)))
    });
    let statuses = BTreeMap::from_iter(statuses);
    if std::mem::replace(&mut *rollouts.statuses.lock(), statuses.clone()) != statuses {
        cx.index.activity.send_replace(());
    }
    judgement.due.into_iter().chain((is_busy || is_silent).then(|| now.instant + TICK)).min()
}
