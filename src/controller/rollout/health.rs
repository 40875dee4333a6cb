//! The health of the stacks that rollouts have written.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, stream};
use serde_json::Value;

use super::Throttle;
use crate::api::{ObjectId, ValueStack, names};
use crate::cluster::{Detail, Resource};
use crate::controller::context::Context;
use crate::controller::graph;
use crate::plan::rollout::health::{self, Health, Proof};
use crate::plan::rollout::{Fleet, StackRollout};
use crate::plan::signal;

/// A trigger's target is read as the stack's account, which need not be allowed to watch it.
const WORKLOAD_POLL: Duration = Duration::from_secs(1);
const CONCURRENT_READS: usize = 8;

/// This is the health of each stack's workloads, on the output with this token.
pub type Workloads = HashMap<ObjectId, (String, Health)>;

pub struct LiveFleet<'a>(pub &'a Context);

impl Fleet for LiveFleet<'_> {
    fn awaits_pass(&self, stack: &ObjectId) -> bool {
        self.0.index.queue(&stack.kind).is_outstanding(stack)
    }

    fn health(&self, id: &ObjectId, rollout: &StackRollout) -> Health {
        let Some(stack) = self.0.watches.stacks.get(id) else { return Health::Progressing };
        let (spec, output) = (&stack.object.spec, stack.object.output_id());
        let Some(token) = token(self.0, &output) else { return Health::Progressing };
        let annotation = signal::annotation(&output);
        let proof = match spec.signals() {
            true => Proof::Token(&annotation, &token),
            false => Proof::After(rollout.written_at().unwrap_or_else(SystemTime::now)),
        };
        let releases = self.0.watches.releases.consumers(&output);
        let workloads = (!spec.triggers.is_empty()).then(|| {
            let known = self.0.rollouts.workloads.lock().get(id).cloned();
            known.filter(|it| it.0 == token).map_or(Health::Progressing, |it| it.1)
        });
        Health::of_all(releases.iter().map(|it| health::of_release(it, proof)).chain(workloads))
    }
}

fn token(cx: &Context, output: &ObjectId) -> Option<String> {
    graph::watched(cx, output)?.annotation(names::TOKEN).map(str::to_owned)
}

/// Reads the workloads of the stacks that are not yet healthy, and of all while any change waits.
pub async fn poll_workloads(cx: &Context) {
    let mut throttle = Throttle::new(cx);
    loop {
        let (written, is_any_waiting) = {
            let coordinator = cx.rollouts.coordinator.lock();
            let written = coordinator.stacks().filter(|(_, it)| it.has_written());
            let written = written.filter_map(|(id, _)| cx.watches.stacks.get(id));
            let written = Vec::from_iter(written.filter(|it| !it.object.spec.triggers.is_empty()));
            (written, coordinator.stacks().any(|(_, it)| it.is_waiting()))
        };
        let mut known = cx.rollouts.workloads.lock().clone();
        let (mut next, mut reads) = (Workloads::new(), Vec::new());
        for stack in written.iter().map(|it| &it.object) {
            let Some(token) = token(cx, &stack.output_id()) else { continue };
            let is_over = |it: &(String, Health)| it.0 == token && it.1 < Health::Progressing;
            match known.remove(&stack.id()).filter(|it| is_over(it) && !is_any_waiting) {
                Some(over) => _ = next.insert(stack.id(), over),
                None => reads.push(workloads(cx, stack, token)),
            }
        }
        let is_polling = !reads.is_empty();
        next.extend(
            stream::iter(reads).buffer_unordered(CONCURRENT_READS).collect::<Vec<_>>().await,
        );
        *cx.rollouts.workloads.lock() = next;
        if is_polling {
            cx.index.activity.send_replace(());
        }
        tokio::time::sleep(WORKLOAD_POLL).await;
        throttle.next(Duration::ZERO, None).await;
    }
}

async fn workloads(
    cx: &Context,
    stack: &ValueStack,
    token: String,
) -> (ObjectId, (String, Health)) {
    let account = cx.account(&stack.metadata.namespace, stack.spec.service_account_name.as_deref());
    let (annotation, mut parts) = (signal::annotation(&stack.output_id()), Vec::new());
    for target in
        Vec::from_iter(stack.spec.triggers.iter().map(|it| it.target(&stack.metadata.namespace)))
    {
        let path = Resource::known(&target.kind).path(&target.namespace, &target.name);
        parts.push(match account.api.get::<Value>(&path, Detail::Whole).await {
            Ok(Some(object)) => health::of_workload(&target, &object, &annotation, &token),
            Ok(None) => Health::Skipped("its workload does not exist"),
            Err(error) if error.is_forbidden() => Health::Failed(target, "AccessDenied".to_owned()),
            Err(_) => Health::Progressing,
        });
    }
    (stack.id(), (token, Health::of_all(parts)))
}
