//! Decides what the webhook changes in a write that the API server shows it. It writes nothing itself.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::context::Context;
use super::flux::FluxView;
use super::{graph, pauses};
use crate::api::flux::Kustomization;
use crate::api::{ObjectId, Read, SourceKind, names};
use crate::cluster::{Raw, Watched};
use crate::plan::facts;
use crate::plan::kustomization::KustomizationState;
use crate::plan::pause::{self, Admission};
use crate::plan::release::Release;

const LONGEST_HOLD: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(4);

/// One write. The webhook's port takes no credentials, so it may not have come from the API server.
pub struct Review {
    pub kind: String,
    pub dry_run: bool,
    pub object: Value,
    /// This is null when the object is being created.
    pub old: Value,
}

/// Returns JSON Patch operations, within two seconds.
pub async fn admit(cx: &Context, review: &Review) -> Vec<Value> {
    let Ok(raw) = serde_json::from_str::<Raw>(&review.object.to_string()) else {
        return Vec::new();
    };
    if review.kind == names::KUSTOMIZATION {
        let object: Kustomization = raw.object();
        hold_health_checks(cx, &KustomizationState::new(object, None, Instant::now())).await;
        return Vec::new();
    }
    let release = Release::decode(raw, None);
    let mark = match pause::admission(&review.object, &review.old, pauses::may_pause(cx, &release))
    {
        Admission::Keep => None,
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

/// Whether a health check would otherwise pass on the release's old values.
async fn values_will_change(cx: &Context, release: &Release, may_hold: bool) -> bool {
    let flux = FluxView::new(cx, None);
    if !facts::is_checked(&flux, release) {
        return false;
    }
    let own = graph::stacks_of(cx, release);
    let upstream = own.iter().flat_map(|stack| cx.index.all_upstream(stack).into_keys());
    let stacks: Vec<_> = upstream.chain(own.clone()).collect();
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
    !cx.watches.stacks.get(stack).is_some_and(|it| it.object.reads().any(is_downloading))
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
