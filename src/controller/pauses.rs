//! Patches releases, and sees to it that no pause outlives the stack that would end it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::context::Context;
use super::graph::{named_owner, owner, stacks_of};
use super::queue::Wake;
use super::runner::{Attempt, Outcome, Reconciler};
use super::webhook::WebhookState;
use crate::api::{Failure, ObjectId, Reason};
use crate::cluster::{ApiError, Detail};
use crate::plan::pause::{self, Mark};
use crate::plan::release::Release;

/// helm-controller's writes reorder the field managers, and so can fail a patch of them.
const ATTEMPTS: usize = 3;

/// Only a release that this process will resume may be paused.
pub fn may_pause(cx: &Context, release: &Release) -> bool {
    let has_writer = release.made_by.as_ref().is_some_and(|set| cx.watches.sets.get(set).is_some())
        || release
            .applied_by
            .as_ref()
            .is_some_and(|id| cx.watches.kustomizations.get(id).is_some());
    let is_of_other_shard =
        |input: ObjectId| named_owner(cx, &input).is_some() && owner(cx, &input).is_none();
    has_writer
        && !release.refuses_pause
        && cx.webhook.state() != WebhookState::Uninstalled
        && !stacks_of(cx, release).is_empty()
        && (cx.shard.selector.is_empty() || !release.inputs().any(is_of_other_shard))
}

pub fn mark(cx: &Context, generation: Option<i64>) -> Mark {
    Mark { shard: shard(cx), generation }
}

fn shard(cx: &Context) -> String {
    format!("{}/{}", cx.shard.namespace, cx.shard.selector)
}

pub async fn pause(cx: &Context, release: &Release) -> Result<(), Failure> {
    let mark = mark(cx, Some(release.generation + 1));
    patch(cx, release, "pause", |object| pause::patch(object, &shard(cx), Some(&mark), &[])).await
}

/// Ends the pause, and sets the annotations, in one write.
pub async fn resume(
    cx: &Context,
    release: &Release,
    annotations: &[(&str, &str)],
) -> Result<(), Failure> {
    patch(cx, release, "resume", |object| pause::patch(object, &shard(cx), None, annotations)).await
}

pub async fn annotate(
    cx: &Context,
    release: &Release,
    annotations: &[(&str, &str)],
) -> Result<(), ApiError> {
    let annotations: serde_json::Map<_, _> =
        annotations.iter().map(|(key, value)| ((*key).into(), json!(value))).collect();
    let store = &cx.watches.releases.store;
    match cx
        .api
        .merge_patch_whole(
            &store.path(&release.id),
            &json!({"metadata": {"annotations": annotations}}),
        )
        .await
    {
        Err(error) if error.is_not_found() => Ok(()),
        patched => patched.map(|raw| store.observe(raw)),
    }
}

/// Nothing is sent if the release has been edited since it was seen, since that wakes another pass.
async fn patch(
    cx: &Context,
    release: &Release,
    verb: &str,
    operations: impl Fn(&Value) -> Value,
) -> Result<(), Failure> {
    let (store, id) = (&cx.watches.releases.store, &release.id);
    let failure =
        |error: ApiError| Failure::new(Reason::ApiFailed, format!("cannot {verb} {id}: {error}"));
    for attempt in 1.. {
        let found: Option<Value> =
            cx.api.get(&store.path(id), Detail::Whole).await.map_err(failure)?;
        let Some(object) = found else { break };
        let metadata = &object["metadata"];
        if metadata["generation"] != release.generation || metadata["uid"] != *release.uid {
            serde_json::from_str(&object.to_string())
                .into_iter()
                .for_each(|raw| store.observe(raw));
            break;
        }
        cx.check_lease()?;
        match cx.api.json_patch(&store.path(id), &operations(&object)).await {
            Ok(patched) => {
                store.observe(patched);
                break;
            }
            Err(error) if error.code == Some(422) && attempt < ATTEMPTS => {}
            Err(error) => return Err(failure(error)),
        }
    }
    Ok(())
}

/// Gives `dependsOn` back after a patch, and resumes the releases that no stack will.
pub struct Pauses(pub Arc<Context>);

impl Reconciler for Pauses {
    async fn reconcile(&self, attempt: Attempt) -> Outcome {
        // It keeps no state, so a release is forgotten as soon as it needs nothing.
        tidy(&self.0, &attempt.id)
            .await
            .map_or_else(|failure| Outcome::Failed(failure, None), |()| Outcome::Gone)
    }
}

async fn tidy(cx: &Context, id: &ObjectId) -> Result<(), Failure> {
    let current = || cx.watches.releases.store.get(id);
    // A stack may have moved here from a shard that is gone.
    let is_ours =
        |release: &Release, by: &str| by == shard(cx) || !stacks_of(cx, release).is_empty();
    let is_abandoned = |it: &Release| {
        it.mark.as_ref().is_some_and(|mark| is_ours(it, &mark.shard)) && !may_pause(cx, it)
    };
    if let Some(release) = current().filter(|it| it.is_paused() && is_abandoned(it)) {
        resume(cx, &release, &[]).await?;
        tracing::info!(release = %id, "resumed a release that no stack will resume");
    }
    match current().filter(|it| it.owed.as_ref().is_some_and(|owed| is_ours(it, &owed.shard))) {
        Some(release) => patch(cx, &release, "give back dependsOn of", pause::give_back).await,
        None => Ok(()),
    }
}

fn paused(cx: &Context) -> impl Iterator<Item = ObjectId> {
    cx.watches
        .releases
        .store
        .find_all(|it| it.is_paused() || it.owed.is_some())
        .into_iter()
        .map(|(id, _)| id)
}

/// Looks at every pause again when the webhook's state changes.
pub async fn follow_webhook(cx: &Context) {
    loop {
        cx.webhook.changed().await;
        paused(cx).for_each(|id| cx.index.wake(&id, Wake::Input));
    }
}

/// There may be no next leader, so a process that stops does what is owed now.
pub async fn before_stopping(cx: &Context) {
    futures::future::join_all(paused(cx).map(|id| async move { tidy(cx, &id).await })).await;
}
