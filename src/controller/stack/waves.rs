//! A pass's part in rollouts: it tells the coordinator what it has read, and writes only with a permit.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::current::Stack;
use super::member::{Group, Member};
use super::reading::Reading;
use crate::api::{Failure, ObjectId, Reason, ValueStack, names};
use crate::controller::flux::FluxView;
use crate::controller::inputs::{ReadOptions, Reader};
use crate::controller::rollout::{self, Snapshot};
use crate::controller::runner::Interrupt;
use crate::plan::group::{Actions, Candidate, Gate, Observed, StackAction, Which};
use crate::plan::output::Content;
use crate::plan::release::Release;
use crate::plan::rollout::{
    Channel, Observation, Permit, REASON, RenderResult, StackRollout, stable_hash, usual_hold,
};
use crate::plan::{Cluster, order};

/// With more passes than this in the queue, one list of the stacks costs less than a read of each.
const MANY_PASSES: usize = 256;

/// What a pass holds of a member that a policy covers.
pub struct RolloutResults {
    /// The member's results, with what each was made from.
    all: Vec<(Which, RenderResult)>,
    pub earlier: Option<Reading>,
}

impl RolloutResults {
    fn get(&self, which: Which) -> Option<&RenderResult> {
        let find = |which| self.all.iter().find(|it| it.0 == which);
        // With no pins, the pinned result is the newest.
        find(which).or(find(Which::Newest)).map(|it| &it.1)
    }
}

/// Tells the coordinator of the newest reading of each member that a policy covers.
pub async fn observe(group: &mut Group<'_>) -> Result<(), Interrupt> {
    if let Err(interrupt) = Box::pin(confirm_memberships(group)).await {
        for Member { stack, .. } in
            group.members.iter().filter(|it| !it.stack.memberships.is_empty())
        {
            stack.cx.rollouts.with_rollout(&stack.id, |it| it.mark_unreadable(true));
        }
        return Err(interrupt);
    }
    if group.members.iter().all(|it| it.stack.memberships.is_empty()) {
        return Ok(());
    }
    let ids: Arc<[ObjectId]> = group.members.iter().map(|it| it.stack.id.clone()).collect();
    for member in group.members.iter_mut().filter(|it| !it.stack.memberships.is_empty()) {
        let (rollouts, id) = (&member.stack.cx.rollouts, member.stack.id.clone());
        let is_passing = |it: &Failure| {
            matches!(it.reason, Reason::ApiFailed | Reason::ArtifactFailed | Reason::SourceNotReady)
        };
        match &member.newest.candidate {
            Some(Err(failure)) if is_passing(failure) => {
                let may_have_output =
                    member.state.output.has_earlier() || failure.reason == Reason::ApiFailed;
                rollouts.with_rollout(&id, |it| it.mark_unreadable(may_have_output));
            }
            Some(_) => {
                let observed = Box::pin(observe_member(member, &ids)).await;
                observed
                    .inspect_err(|_| rollouts.with_rollout(&id, |it| it.mark_unreadable(true)))?;
            }
            None => {}
        }
    }
    Ok(())
}

/// A lagging watch must hide no new or edited policy, and no new label, from a change of a running
/// release. All the passes of one event share one list of the policies.
async fn confirm_memberships(group: &Group<'_>) -> Result<(), Interrupt> {
    let is_change = |it: &&Member<'_>| {
        it.state.output.has_earlier() && it.is_changing() && it.newest.rendered.is_some()
    };
    let changing = Vec::from_iter(group.members.iter().filter(is_change).map(|it| &it.stack));
    let Some(first) = changing.first() else { return Ok(()) };
    let (cx, as_of) = (first.cx, group.as_of);
    let policies = async {
        match cx.rollouts.policies.sync(as_of).await {
            // An install whose role predates the kind has no policies.
            Err(error) if !error.is_forbidden() => {
                Err(error.failure("list rollout policies").into())
            }
            _ => Ok(()),
        }
    };
    let stacks = async {
        // A pass that only waits writes no status, whose echo would confirm the other stacks.
        let permit = |it: &mut StackRollout| it.permit(as_of, SystemTime::now());
        let waits =
            !first.memberships.is_empty() && cx.rollouts.with_rollout(&first.id, permit).is_none();
        if waits && cx.index.queue(&first.id.kind).depth() > MANY_PASSES {
            cx.watches.stacks.sync(as_of).await.map_err(|error| error.failure("list stacks"))?;
        }
        for stack in &changing {
            stack.confirm().await?;
        }
        Ok::<_, Interrupt>(())
    };
    futures::try_join!(policies, stacks)?;
    let is_unchanged = |stack: &&Stack<'_>| {
        let stored = cx.watches.stacks.get(&stack.id);
        stored.is_some_and(|it| {
            cx.rollouts.memberships(&it.object.metadata, &cx.namespace) == stack.memberships
        })
    };
    match changing.iter().all(is_unchanged) {
        true => Ok(()),
        false => Err(Interrupt::Wait(Some(Instant::now()))),
    }
}

async fn observe_member(member: &mut Member<'_>, group: &Arc<[ObjectId]>) -> Result<(), Failure> {
    let (stack, cx) = (&member.stack, member.stack.cx);
    let snapshot = Snapshot::take(&stack.object, &member.newest.seen).await;
    let writer = |it: &Release| it.made_by.clone().or(it.applied_by.clone());
    let feeders = snapshot.inputs.iter().filter_map(|it| it.through.clone()).map(|it| (it, true));
    let editors = stack.consumers.iter().filter_map(|it| writer(it)).map(|it| (it, false));
    let mut channels = Vec::new();
    for (id, feeds) in Vec::from_iter(feeders.chain(editors)) {
        if channels.iter().all(|it: &Channel| it.key() != (id.clone(), feeds)) {
            let read = member.newest.seen.artifacts.get(&id);
            channels.push(rollout::channel(cx, (&id, feeds), read, stack.as_of).await?);
        }
    }
    let flux = FluxView::new(cx, None);
    let releases = stack.consumers.iter().filter(|_| member.is_changing());
    let before = releases.flat_map(|it| order::earlier(&flux, it, true));
    let before = before.filter_map(|(id, _)| flux.release(&id)).filter(|it| !it.spec.suspend);
    let result = result_of(member, &member.newest, &snapshot);
    let held = stack.object.status.header.conditions.get(names::HELD);
    let workloads = stack.object.spec.triggers.iter().map(|it| it.target(&stack.id.namespace));
    let waves =
        Vec::from_iter(stack.memberships.iter().map(|it| format!("{} {}", it.policy, it.wave)));
    let observation = Observation {
        as_of: stack.as_of,
        inputs: snapshot.inputs.clone(),
        channels,
        digest: result.as_ref().map(|it| it.digest.clone()),
        published: member.state.output.last().map(digest).or_else(|| {
            // The output was handed over to the stack, and nothing is known of its bytes.
            member.state.output.has_earlier().then(Arc::default)
        }),
        record: member
            .state
            .output
            .annotation(names::ROLLOUT)
            .and_then(|it| serde_json::from_str(it).ok()),
        editors: stack
            .consumers
            .iter()
            .filter(|it| it.has_paused_edit())
            .filter_map(|it| writer(it))
            .collect(),
        was_waiting: held.is_some_and(|it| it.reason == REASON),
        group: group.clone(),
        after: before.flat_map(|it| flux.stacks_of(&it)).collect(),
        consumers: stack.consumers.iter().map(|it| it.id.clone()).chain(workloads).collect(),
        waves: stable_hash(waves.iter().map(String::as_bytes)),
    };
    cx.rollouts.with_rollout(&stack.id, |rollout| {
        rollout.observe(&stack.id, observation);
        cx.rollouts.snapshots.keep(&stack.id, snapshot, |input_hash| rollout.may_need(input_hash));
    });
    let all = Vec::from_iter(result.map(|it| (Which::Newest, it)));
    member.rollout = Some(Box::new(RolloutResults { all, earlier: None }));
    Ok(())
}

fn digest(Content { key, digest, .. }: &Content) -> Arc<str> {
    format!("{key} {digest}").into()
}

fn result_of(member: &Member<'_>, reading: &Reading, snapshot: &Snapshot) -> Option<RenderResult> {
    let content = Content::new(&member.stack.object, reading.rendered.as_ref()?);
    Some(RenderResult { input_hash: snapshot.input_hash, digest: digest(&content) })
}

/// Adds each member's gate to the facts. Nothing may be awaited between this and [`begin_writes`].
pub async fn add_gates(group: &mut Group<'_>, observed: &mut Observed) -> Result<(), Interrupt> {
    for member in group.members.iter_mut().filter(|it| it.rollout.is_some()) {
        Box::pin(prepare(member)).await?;
    }
    for (member, facts) in group.members.iter().zip(&mut observed.stacks) {
        let (stack, Some(membership)) = (&member.stack, member.stack.memberships.first()) else {
            continue;
        };
        facts.gate = Some(stack.cx.rollouts.with_rollout(&stack.id, |rollout| {
            let permit = rollout.permit(stack.as_of, SystemTime::now());
            let is_admitted = |which: &Which| {
                let results = member.rollout.as_ref();
                let results = results.filter(|it| *which != Which::Earlier || it.earlier.is_some());
                let result = results.and_then(|it| it.get(*which));
                permit.zip(result).is_some_and(|(permit, it)| rollout.admits(permit, it))
            };
            Box::new(Gate {
                hold: rollout
                    .hold()
                    .cloned()
                    .unwrap_or_else(|| usual_hold(&membership.policy, &membership.wave)),
                admits: [Which::Newest, Which::Pinned, Which::Earlier]
                    .into_iter()
                    .filter(is_admitted)
                    .collect(),
                is_rotation: permit.is_some_and(|it| it.steps == 0),
                yields_to_force: stack.memberships.iter().all(|it| it.allows_force),
                goes_with_release: rollout.changes_with_release(),
            })
        }));
    }
    Ok(())
}

/// Makes sure of having the result that the member's permit is for.
async fn prepare(member: &mut Member<'_>) -> Result<(), Interrupt> {
    let (stack, rollouts) = (&member.stack, &member.stack.cx.rollouts);
    let mut rendered = Vec::new();
    if let Some(pinned) = &member.pinned {
        let snapshot = Snapshot::take(&stack.object, &pinned.seen).await;
        rendered.extend(result_of(member, pinned, &snapshot).map(|it| (Which::Pinned, it)));
    }
    let mut earlier = None;
    if let Some(permit) =
        rollouts.with_rollout(&stack.id, |it| it.permit(stack.as_of, SystemTime::now()))
    {
        let newest = member.rollout.as_ref().and_then(|it| it.get(Which::Newest));
        let offer = rendered.first().map(|it| &it.1).or(newest);
        if offer
            .is_some_and(|offer| !rollouts.with_rollout(&stack.id, |it| it.admits(permit, offer)))
        {
            match read_earlier(member, permit).await? {
                Some((reading, result)) => {
                    rendered.push((Which::Earlier, result));
                    earlier = Some(reading);
                }
                None => rollouts.with_rollout(&stack.id, |it| it.lose(permit.steps)),
            }
        }
    }
    if let Some(results) = &mut member.rollout {
        results.all.extend(rendered);
        results.earlier = earlier;
    }
    Ok(())
}

/// Renders the stack as it was at an earlier step, but with the Secrets as they are now.
async fn read_earlier(
    member: &Member<'_>,
    permit: Permit,
) -> Result<Option<(Reading, RenderResult)>, Interrupt> {
    let (stack, cx) = (&member.stack, member.stack.cx);
    let input_hash = cx.rollouts.with_rollout(&stack.id, |it| it.input_hash_at(permit.steps));
    let snapshot =
        input_hash.and_then(|input_hash| cx.rollouts.snapshots.get(&stack.id, input_hash));
    let Some(snapshot) = snapshot.filter(|it| it.stack.spec.output == stack.object.spec.output)
    else {
        return Ok(None);
    };
    let object =
        Arc::new(ValueStack { spec: snapshot.stack.spec.clone(), ..(*stack.object).clone() });
    let options = ReadOptions {
        account: object.spec.service_account_name.as_deref(),
        frozen: Some(&snapshot.answers),
        keeps_answers: true,
        given: member.state.reading.given(),
        ..ReadOptions::default()
    };
    let reader = Reader::new(cx, &stack.id, stack.as_of, options);
    let rendered = match reader.render(&object).await {
        Err(Interrupt::Failed(failure)) if failure.reason != Reason::ApiFailed => return Ok(None),
        rendered => rendered?,
    };
    let mut seen = reader.finish();
    seen.artifacts.clone_from(&snapshot.artifacts);
    let again = Snapshot::take(&object, &seen).await;
    let candidate = Candidate { is_by_hand: permit.steps == 0, ..Candidate::default() };
    let reading = Reading {
        candidate: Some(Ok(candidate)),
        rendered: Some(rendered),
        seen,
        ..Reading::default()
    };
    let result =
        result_of(member, &reading, &again).filter(|it| it.input_hash == snapshot.input_hash);
    Ok(result.map(|result| (reading, result)))
}

/// Tells the coordinator what each member is about to write, or would have written.
pub fn begin_writes(group: &mut Group<'_>, observed: &Observed, actions: &Actions) {
    for ((member, facts), action) in
        group.members.iter_mut().zip(&observed.stacks).zip(&actions.stacks)
    {
        let (Some(gate), stack) = (&facts.gate, &mut member.stack) else { continue };
        let result = |which: &Which| member.rollout.as_ref()?.get(*which);
        let is_change =
            |which| facts.has_earlier_output && facts.result(which).is_some_and(|it| it.changes);
        if facts.newest.as_ref().is_ok_and(|it| it.changes) {
            stack.cx.rollouts.mark_busy();
        }
        stack.write_record = stack.cx.rollouts.with_rollout(&stack.id, |rollout| {
            let (offer, own_failure) = match action {
                StackAction::Publish(which, _) if is_change(*which) => {
                    let is_out_of_turn = !gate.admits.contains(which);
                    let record = rollout.begin_write(
                        result(which)?.clone(),
                        is_out_of_turn,
                        SystemTime::now(),
                    );
                    return serde_json::to_string(&record).ok();
                }
                StackAction::Queue(which, _) => (result(which), None),
                StackAction::Fail(failure) => {
                    (None, member.rollout.as_ref().map(|_| failure.reason.to_string()))
                }
                StackAction::Publish(..) | StackAction::Hold(_) => (None, None),
            };
            rollout.wait(offer, own_failure, stack.as_of);
            None
        });
    }
}

/// Tells the coordinator what came of the writes.
pub fn end_writes(group: &Group<'_>) {
    for Member { stack, state, .. } in
        group.members.iter().filter(|it| it.stack.write_record.is_some())
    {
        stack
            .cx
            .rollouts
            .with_rollout(&stack.id, |it| it.end_write(state.output.last().map(digest).as_ref()));
    }
}
