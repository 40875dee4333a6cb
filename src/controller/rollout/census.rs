//! Proves that no lagging watch hides a stack that a change alters, or a release that has failed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use super::{Pace, channels};
use crate::api::{Meta, ObjectId, Read, SourceKind, flux, names};
use crate::cluster::{ApiError, Raw};
use crate::controller::context::Context;
use crate::controller::queue::Wake;
use crate::plan::rollout::{Census, Reach};

const RETRY: Duration = Duration::from_secs(1);
/// No watch tells of a stack in another shard.
const SHARD_POLL: Duration = Duration::from_secs(10);

/// Takes a census whenever a channel has moved on, or a change waits for one.
pub async fn run(cx: &Context) {
    let (rollouts, mut pace) = (&cx.rollouts, Pace::new(cx));
    loop {
        let as_of = Instant::now();
        let (reach, kinds) = writer_facts(cx);
        let is_blind = !rollouts.foreign.lock().is_empty();
        let is_current =
            rollouts.ledger.lock().census().is_some_and(|it| {
                it.reach == reach && !(is_blind && it.as_of + SHARD_POLL <= as_of)
            });
        let (cost, mut due) = (as_of.elapsed(), is_blind.then(|| as_of + SHARD_POLL));
        if rollouts.is_concerned.load(Ordering::Relaxed)
            && (rollouts.wants_census.load(Ordering::Relaxed) || !is_current)
        {
            match catch_up(cx, &kinds).await {
                Ok(foreign) => {
                    *rollouts.foreign.lock() = foreign;
                    rollouts.ledger.lock().take_census(Census {
                        as_of,
                        ended_at: Instant::now(),
                        reach,
                    });
                    rollouts.wants_census.store(false, Ordering::Relaxed);
                    cx.index.activity.send_replace(());
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot confirm the stacks of rollouts; will retry");
                    tokio::time::sleep(RETRY).await;
                    due = Some(as_of);
                }
            }
        }
        pace.next(cost, due).await;
    }
}

/// Gives each channel's reach, and the kinds of the objects that Kustomizations apply for the stacks.
fn writer_facts(cx: &Context) -> (HashMap<ObjectId, Reach>, BTreeSet<&'static str>) {
    let (mut ids, mut kinds) = (HashSet::new(), BTreeSet::new());
    for (_, track) in cx.rollouts.ledger.lock().tracks() {
        ids.extend(track.channels().cloned());
        for input in track.inputs().iter().filter(|it| it.through.is_some()) {
            let mut watched = SourceKind::SELECTABLE.into_iter().map(SourceKind::as_str);
            kinds.extend(watched.find(|kind| *kind == input.id.kind));
        }
    }
    (ids.into_iter().map(|id| (id.clone(), channels::reach(cx, &id))).collect(), kinds)
}

/// Returns the stacks that other processes run.
async fn catch_up(cx: &Context, kinds: &BTreeSet<&str>) -> Result<Vec<Meta>, ApiError> {
    let applied = format!("{},!{}", flux::KUSTOMIZATION_NAME, names::OUTPUT);
    let objects = kinds.iter().map(|it| cx.watches.objects(it).catch_up(&applied));
    let (stacks, shard) = (&cx.watches.stacks, &cx.shard.selector);
    let mut foreign = if shard.is_empty() { Vec::new() } else { stacks.list("").await? };
    let is_foreign = |it: &Raw| stacks.get(&it.metadata.id(names::VALUE_STACK)).is_none();
    foreign.retain(is_foreign);
    futures::try_join!(
        stacks.catch_up(shard),
        cx.watches.releases.store.catch_up(""),
        try_join_all(objects),
    )?;
    // Each account has watches of its own, so these stacks must read their objects again.
    let tracked = Vec::from_iter(cx.rollouts.ledger.lock().tracks().map(|(id, _)| id.clone()));
    for stack in tracked.iter().filter_map(|id| cx.watches.stacks.get(id)) {
        if stack.object.reads().any(|it| matches!(it, Read::Objects(_))) {
            cx.index.wake(&stack.object.id(), Wake::Input);
        }
    }
    Ok(foreign.into_iter().filter(is_foreign).map(|it| it.metadata.slim()).collect())
}
