//! Writes each policy's status, and tells of a rollout's start, halt, need of approval and end.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{Throttle, WatchedPolicy};
use crate::api::rollout::{Phase, PolicyStatus};
use crate::api::{Failure, ObjectId, names};
use crate::controller::context::Context;
use crate::controller::events::Notice;
use crate::controller::reporter::Reporter;
use crate::controller::watches::Consumer;

/// A status is written this often at most, however fast its counts change.
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

pub async fn run(cx: &Context) {
    let (mut throttle, mut reported) = (Throttle::new(cx), HashSet::new());
    loop {
        let (statuses, mut due) = (cx.rollouts.statuses.lock().clone(), None);
        for id in reported.extract_if(|id| cx.rollouts.policies.get(id).is_none()) {
            cx.metrics.forget(&id);
        }
        for (id, (uid, next)) in &statuses {
            let stored = cx.rollouts.policies.get(id).filter(|it| it.object.metadata.uid == *uid);
            let Some(stored) = stored else { continue };
            reported.insert(id.clone());
            if report(cx, id, &stored, next).await.is_err() {
                due = Some(Instant::now() + RETRY);
            }
        }
        tokio::time::sleep(PAUSE).await;
        let is_behind = *cx.rollouts.statuses.lock() != statuses;
        throttle.next(Duration::ZERO, is_behind.then(Instant::now).or(due)).await;
    }
}

async fn report(
    cx: &Context,
    id: &ObjectId,
    stored: &WatchedPolicy,
    next: &PolicyStatus,
) -> Result<(), Failure> {
    let (policy, before) = (&stored.object, &stored.object.status);
    let reporter = Reporter::new(cx, id, &policy.metadata);
    reporter
        .write_status(&cx.rollouts.policies, [before, next], |it| &it.header, policy.spec.suspend)
        .await?;
    cx.metrics.rollout(id, next);
    if stored.problem.is_some() || next.waves.is_empty() {
        return Ok(());
    }

    let changes = match next.changes.is_empty() {
        true => "a change".to_owned(),
        false => next.changes.join(", "),
    };
    let tell = |reason: &str, warning: bool, message: String| {
        let releases = addressees(cx, id, next);
        let reporter = Reporter { consumers: &releases, ..reporter };
        let token = Some(policy.metadata.resource_version.clone());
        reporter.tell(Notice { warning, token, ..reporter.notice(reason, message) });
    };
    if before.phase == Phase::Idle && next.phase != Phase::Idle {
        tell("RolloutStarted", false, format!("rolling out {changes}"));
    }
    let asking = |status: &PolicyStatus| {
        let wave = status.waves.iter().find(|it| it.approval.is_some());
        wave.filter(|_| status.phase == Phase::AwaitingApproval).map(|it| it.name.clone())
    };
    if let Some(wave) = asking(next).filter(|it| asking(before).as_ref() != Some(it)) {
        let command =
            format!("valfold rollout approve {} -n {} --wave {wave}", id.name, id.namespace);
        tell(
            "ApprovalNeeded",
            false,
            format!("the wave {wave} waits with {changes}; run {command}"),
        );
    }
    if before.phase != Phase::Halted && next.phase == Phase::Halted {
        let failures = next
            .failures
            .iter()
            .map(|it| format!("{}/{}/{} ({})", it.kind, it.namespace, it.name, it.reason));
        let failures = Vec::from_iter(failures).join(", ");
        tell("RolloutHalted", true, format!("halted {changes}, since these failed: {failures}"));
    }
    if before.phase != Phase::Idle && next.phase == Phase::Idle {
        tell("RolloutEnded", false, format!("nothing waits any more for {changes}"));
    }
    Ok(())
}

/// An Alert can name a policy only if Flux's CRDs are patched, so one release hears of each event too.
fn addressees(cx: &Context, policy: &ObjectId, status: &PolicyStatus) -> Vec<Consumer> {
    let failed = status.failures.iter().filter(|it| it.kind == names::HELM_RELEASE);
    let mut failed = failed.filter_map(|it| {
        cx.watches.releases.store.get(&ObjectId::new(&it.kind, &it.namespace, &it.name))
    });
    let first = || {
        let policy = cx.rollouts.policies.get(policy)?;
        let stacks = cx.watches.stacks.find_all(|_| true).into_iter().filter_map(|(id, it)| {
            let wave = policy.object.wave_of(&it.object.metadata, &cx.namespace)?;
            Some((
                (wave, id),
                cx.watches.releases.consumers(&it.object.output_id()).into_iter().next()?,
            ))
        });
        stacks.min_by(|a, b| a.0.cmp(&b.0)).map(|it| it.1)
    };
    Vec::from_iter(failed.next().or_else(first))
}
