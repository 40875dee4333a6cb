//! Proves that no lagging watch hides a stack that a change alters, or a release that has failed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use super::{Throttle, channels};
use crate::api::{Meta, ObjectId, Read, SourceKind, flux, names};
use crate::cluster::{ApiError, Raw};
use crate::controller::context::Context;
use crate::controller::queue::Wake;
use crate::plan::rollout::{CacheSync, Watermark};

const RETRY: Duration = Duration::from_secs(1);
/// No watch tells of a stack in another shard.
const SHARD_POLL: Duration = Duration::from_secs(10);

/// Syncs the caches whenever a channel has moved on, or a change waits for that.
pub async fn run(cx: &Context) {
    let (rollouts, mut throttle) = (&cx.rollouts, Throttle::new(cx));
    loop {
        let as_of = Instant::now();
        let mut channels = Channels::read(cx);
        let is_split = !rollouts.foreign.lock().is_empty();
        let is_current = rollouts.coordinator.lock().last_sync().is_some_and(|last| {
            channels.are_covered_by(last) && !(is_split && last.as_of + SHARD_POLL <= as_of)
        });
        let (cost, mut due) = (as_of.elapsed(), is_split.then(|| as_of + SHARD_POLL));
        if rollouts.is_concerned.load(Ordering::Relaxed)
            && (rollouts.wants_sync.load(Ordering::Relaxed) || !is_current)
        {
            match catch_up(cx, &mut channels, as_of).await {
                Ok(foreign) => {
                    *rollouts.foreign.lock() = foreign;
                    let (ended_at, watermark) = (Instant::now(), channels.watermark);
                    rollouts.coordinator.lock().finish_sync(CacheSync {
                        as_of,
                        ended_at,
                        watermark,
                    });
                    rollouts.wants_sync.store(false, Ordering::Relaxed);
                    cx.index.activity.send_replace(());
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot confirm the stacks of rollouts; will retry");
                    tokio::time::sleep(RETRY).await;
                    due = Some(as_of);
                }
            }
        }
        throttle.next(cost, due).await;
    }
}

/// The channels of all stacks under a policy.
struct Channels {
    watermark: HashMap<(ObjectId, bool), Watermark>,
    /// A Kustomization or a set may have edited objects of these kinds on the way to a stack.
    kinds: BTreeSet<String>,
}

impl Channels {
    fn read(cx: &Context) -> Self {
        let (mut keys, mut kinds) = (HashSet::new(), BTreeSet::new());
        let mut add_kind = |id: &ObjectId| {
            if !kinds.contains(&id.kind) {
                kinds.insert(id.kind.clone());
            }
        };
        for (_, rollout) in cx.rollouts.coordinator.lock().stacks() {
            keys.extend(rollout.channels());
            let edited = rollout.inputs().iter().filter(|it| it.version.is_some());
            edited.filter(|it| it.through.is_some()).for_each(|it| add_kind(&it.id));
        }
        let watermark = keys.into_iter().map(|(id, feeds)| {
            let chain = channels::chain(cx, &id, feeds);
            chain.iter().filter(|_| chain.len() > 1).for_each(&mut add_kind);
            ((id, feeds), channels::watermark(cx, &chain, feeds))
        });
        Self { watermark: watermark.collect(), kinds }
    }

    fn are_covered_by(&self, last: &CacheSync) -> bool {
        self.watermark.iter().all(|(key, now)| {
            last.watermark.get(key).is_some_and(|it| {
                it.is_suspended == now.is_suspended
                    && (now.point.is_none() || it.point == now.point)
            })
        })
    }

    /// Catching up may have shown that a link has an edit still to pass on.
    fn drop_outdated(&mut self, cx: &Context) {
        for ((id, feeds), watermark) in &mut self.watermark {
            let now = channels::watermark(cx, &channels::chain(cx, id, *feeds), *feeds);
            watermark.point.take_if(|_| now.point.is_none());
        }
    }
}

/// Takes the links before the stacks that they edit. Returns the stacks that other processes run.
async fn catch_up(
    cx: &Context,
    channels: &mut Channels,
    as_of: Instant,
) -> Result<Vec<Meta>, ApiError> {
    let watches = &cx.watches;
    let kinds = SourceKind::SELECTABLE.map(SourceKind::as_str);
    let kinds = kinds.into_iter().filter(|it| channels.kinds.contains(*it));
    let applied = format!("{},!{}", flux::KUSTOMIZATION_NAME, names::OUTPUT);
    try_join_all(kinds.map(|it| watches.objects(it).catch_up(&applied))).await?;
    if channels.kinds.contains(names::KUSTOMIZATION) {
        watches.kustomizations.sync(as_of).await?;
    }
    if channels.kinds.contains(names::VALUE_STACK_SET) {
        watches.sets.sync(as_of).await?;
    }
    channels.drop_outdated(cx);

    let stacks = &watches.stacks;
    let mut foreign =
        if cx.shard.selector.is_empty() { Vec::new() } else { stacks.list("").await? };
    let is_foreign = |it: &Raw| stacks.get(&it.metadata.id(names::VALUE_STACK)).is_none();
    foreign.retain(is_foreign);
    let now = Instant::now();
    futures::try_join!(stacks.sync(now), watches.releases.store.sync(now))?;
    channels.drop_outdated(cx);

    // Each account has watches of its own, so these stacks must read their objects again.
    let covered = Vec::from_iter(cx.rollouts.coordinator.lock().stacks().map(|(id, _)| id.clone()));
    for stack in covered.iter().filter_map(|id| stacks.get(id)) {
        if stack.object.reads().any(|it| matches!(it, Read::Objects(_))) {
            cx.index.wake(&stack.object.id(), Wake::Input);
        }
    }
    Ok(foreign.into_iter().filter(is_foreign).map(|it| it.metadata.slim()).collect())
}
