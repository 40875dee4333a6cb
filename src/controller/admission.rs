//! Decides what the webhook changes in a write that the API server shows it. It writes nothing itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::timeout;

use super::context::Context;
use super::flux::FluxView;
use super::queue::Wake;
use super::{graph, pauses};
use crate::api::flux::{self, Kustomization};
use crate::api::{ObjectId, Read, SourceKind, names};
use crate::cluster::{Raw, Watched};
use crate::plan::kustomization::KustomizationState;
use crate::plan::pause::{self, Admission};
use crate::plan::release::Release;
use crate::plan::{facts, parent};

const LONGEST_HOLD: Duration = Duration::from_secs(2);
const LONGEST_READ: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(4);

/// One write. The webhook's port takes no credentials, so it may not have come from the API server.
pub struct Review {
    pub kind: String,
    pub dry_run: bool,
    pub object: Value,
    /// This is null when the object is being created.
    pub old: Value,
}

/// Returns JSON Patch operations, within the API server's three seconds.
pub async fn admit(cx: &Context, review: &Review) -> Vec<Value> {
    let Ok(raw) = serde_json::from_str::<Raw>(&review.object.to_string()) else {
        return Vec::new();
    };
    let id = raw.metadata.id(&review.kind);
    match &*review.kind {
        names::HELM_RELEASE => return admit_release(cx, review, Release::decode(raw, None)).await,
        names::KUSTOMIZATION => {
            let object: Kustomization = raw.object();
            hold_health_checks(cx, &KustomizationState::new(object, None, Instant::now())).await;
        }
        _ if review.dry_run => {
            let users = facts::chart_users(&FluxView::new(cx, None), &id);
            let applier = flux::applied_by(&raw.metadata);
            if let Some(release) = users.iter().find(|it| it.applied_by == applier)
                && is_left_to_next_run(cx, release).await
            {
                return vec![unchanged(review)];
            }
        }
        _ => hold_chart(cx, &id).await,
    }
    Vec::new()
}

async fn admit_release(cx: &Context, review: &Review, release: Release) -> Vec<Value> {
    let mark = match pause::admission(&review.object, &review.old, pauses::may_pause(cx, &release))
    {
        Admission::Keep => None,
        Admission::PauseEdit
            if review.dry_run
                && !review.old.is_null()
                && is_left_to_next_run(cx, &release).await =>
        {
            return vec![unchanged(review)];
        }
        Admission::PauseEdit => Some(pauses::mark(cx, None)),
        Admission::PauseIfValuesChange
            if values_will_change(cx, &release, review.dry_run).await =>
        {
            Some(pauses::mark(cx, Some(release.generation.saturating_add(1))))
        }
        Admission::PauseIfValuesChange | Admission::Pass => return Vec::new(),
    };
    pause::add(&review.object, mark.as_ref())
}

/// Only a dry run may get this. Nobody would own the fields that it put back into a real write.
fn unchanged(review: &Review) -> Value {
    json!({"op": "add", "path": "/spec", "value": review.old["spec"]})
}

/// Whether the release's Kustomization is applying with a spec that its parent has replaced.
async fn is_left_to_next_run(cx: &Context, release: &Release) -> bool {
    let (flux, store) = (FluxView::new(cx, None), &cx.watches.kustomizations);
    let has_parent = |id: &&ObjectId| store.get(id).is_some_and(|it| it.parent().is_some());
    let applier = release.applied_by.as_ref().filter(has_parent);
    let Some(id) = applier.filter(|_| facts::is_checked(&flux, release)) else { return false };
    // The watch may still show an earlier run, and this one's edit would then be lost.
    if !matches!(timeout(LONGEST_READ, store.read(id, Instant::now())).await, Ok(Ok(_))) {
        return false;
    }
    let awaits_parent = |it: Arc<_>| parent::may_edit(&flux, &it, Instant::now());
    hold_until(cx, || !store.get(id).is_some_and(awaits_parent)).await;
    store.get(id).is_some_and(|it| it.runs_earlier_spec())
}

/// A chart's source is about to show a new artifact. The passes that may pause its releases come first.
async fn hold_chart(cx: &Context, chart: &ObjectId) {
    let releases = facts::chart_users(&FluxView::new(cx, None), chart);
    if releases.is_empty() {
        return;
    }
    cx.incoming.announce(chart);
    // The chart may be of a commit that the watch has yet to show.
    if let Some(parent) = cx.watches.sources(&chart.kind).get(chart).and_then(|it| it.parent()) {
        let read = cx.watches.sources(&parent.kind).read(&parent, Instant::now());
        let _ = timeout(LONGEST_READ, read).await;
    }
    let stacks: Vec<_> = releases.iter().flat_map(|it| all_stacks(cx, it)).collect();
    stacks.iter().for_each(|stack| cx.index.wake(stack, Wake::Input));
    let is_paused =
        |it: &Arc<Release>| cx.watches.releases.store.get(&it.id).is_none_or(|it| it.is_paused());
    hold_until(cx, || {
        releases.iter().all(is_paused) || stacks.iter().all(|it| is_up_to_date(cx, it))
    })
    .await;
}

/// Gives the stacks that a release is built on, however indirectly.
fn all_stacks(cx: &Context, release: &Release) -> Vec<ObjectId> {
    let own = graph::stacks_of(cx, release);
    let upstream = own.iter().flat_map(|stack| cx.index.all_upstream(stack).into_keys());
    upstream.chain(own.clone()).collect()
}

/// Whether a health check would otherwise pass on the release's old values.
async fn values_will_change(cx: &Context, release: &Release, may_hold: bool) -> bool {
    let flux = FluxView::new(cx, None);
    if !facts::is_checked(&flux, release) {
        return false;
    }
    let stacks = all_stacks(cx, release);
    let is_judged = || {
        facts::knows_commit(&flux, release, &stacks)
            && stacks.iter().all(|id| is_up_to_date(cx, id))
    };
    if may_hold {
        hold_until(cx, is_judged).await;
    }
    facts::values_will_change(&flux, release, &stacks)
}

fn is_up_to_date(cx: &Context, stack: &ObjectId) -> bool {
    let is_downloading = |read| matches!(read, Read::Source(id) if SourceKind::is_flux(&id.kind) && cx.watches.artifacts.is_downloading(&id));
    !cx.watches.stacks.get(stack).is_some_and(|it| graph::reads(cx, &it.object).any(is_downloading))
        && !cx.index.queue(&stack.kind).is_outstanding(stack)
}

/// A Kustomization is about to check health. If it has just edited a stack or a layer, the pass
/// that pauses the release must come first.
async fn hold_health_checks(cx: &Context, checker: &KustomizationState) {
    let is_checked = |stack: &ObjectId| {
        let mut releases = graph::releases_downstream(cx, stack).into_iter();
        releases.any(|it| {
            checker.checks(&it.id, it.applied_by.as_ref())
                && !it.is_paused()
                && pauses::may_pause(cx, &it)
        })
    };
    let is_judged = || !cx.index.queue(names::VALUE_STACK).edited().iter().any(is_checked);
    hold_until(cx, is_judged).await;
}

async fn hold_until(cx: &Context, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + LONGEST_HOLD;
    // A standby runs no passes to wait for.
    while cx.check_lease().is_ok() && !is_done() && Instant::now() + POLL < deadline {
        tokio::time::sleep(POLL).await;
    }
}
