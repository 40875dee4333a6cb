//! A pass's part in rollouts: it tells the ledger what it has read, and writes only in its turn.

use std::sync::Arc;
use std::time::SystemTime;

use super::member::{Group, Member};
use super::reading::Reading;
use crate::api::{Failure, ObjectId, Reason, ValueStack, names};
use crate::controller::flux::FluxView;
use crate::controller::inputs::{ReadOptions, Reader};
use crate::controller::rollout::{self, Seat, Snapshot};
use crate::controller::runner::Interrupt;
use crate::plan::group::{Actions, Candidate, Observed, StackAction, Turn, Which};
use crate::plan::output::Content;
use crate::plan::release::Release;
use crate::plan::rollout::{Channel, Look, Outcome, Permit, REASON, usual_hold};
use crate::plan::{Cluster, order};

/// What a pass holds of a member that a policy covers.
pub struct Entrant {
    /// The member's results, with what each was made from.
    outcomes: Vec<(Which, Outcome)>,
    pub earlier: Option<Reading>,
}

impl Entrant {
    fn outcome(&self, which: Which) -> Option<&Outcome> {
        let find = |which| self.outcomes.iter().find(|it| it.0 == which);
        // With no pins, the pinned result is the newest.
        find(which).or(find(Which::Newest)).map(|it| &it.1)
    }
}

/// Tells the ledger of the newest reading of each member that a policy covers.
pub async fn look(group: &mut Group<'_>) -> Result<(), Interrupt> {
    if group.members.iter().all(|it| it.stack.seats.is_empty()) {
        return Ok(());
    }
    let ids: Arc<[ObjectId]> = group.members.iter().map(|it| it.stack.id.clone()).collect();
    for member in group.members.iter_mut().filter(|it| !it.stack.seats.is_empty()) {
        let (rollouts, id) = (&member.stack.cx.rollouts, member.stack.id.clone());
        let is_passing = |it: &Failure| {
            matches!(it.reason, Reason::ApiFailed | Reason::ArtifactFailed | Reason::SourceNotReady)
        };
        match &member.newest.candidate {
            Some(Err(failure)) if is_passing(failure) => {
                let may_have_output =
                    member.state.output.has_earlier() || failure.reason == Reason::ApiFailed;
                rollouts.with_track(&id, |it| it.look_in_vain(may_have_output));
            }
            Some(_) => {
                let looked = Box::pin(look_at(member, &ids)).await;
                looked.inspect_err(|_| rollouts.with_track(&id, |it| it.look_in_vain(true)))?;
            }
            None => {}
        }
    }
    Ok(())
}

async fn look_at(member: &mut Member<'_>, group: &Arc<[ObjectId]>) -> Result<(), Failure> {
    let (stack, cx) = (&member.stack, member.stack.cx);
    let snapshot = Snapshot::take(&stack.object, &member.newest.seen).await;
    let writer = |it: &Release| it.made_by.clone().or(it.applied_by.clone());
    let feeders = snapshot.inputs.iter().filter_map(|it| it.through.clone()).map(|it| (it, true));
    let editors = stack.consumers.iter().filter_map(|it| writer(it)).map(|it| (it, false));
    let mut channels = Vec::new();
    for (id, feeds) in Vec::from_iter(feeders.chain(editors)) {
        if channels.iter().all(|it: &Channel| it.id != id) {
            let read = member.newest.seen.artifacts.get(&id);
            channels.push(rollout::channel(cx, &id, read, feeds, stack.as_of).await?);
        }
    }
    let flux = FluxView::new(cx, None);
    let releases = stack.consumers.iter().filter(|_| member.is_changing());
    let before = releases.flat_map(|it| order::earlier(&flux, it, true));
    let before = before.filter_map(|(id, _)| flux.release(&id)).filter(|it| !it.spec.suspend);
    let outcome = outcome(member, &member.newest, &snapshot);
    let held = stack.object.status.header.conditions.get(names::HELD);
    let look = Look {
        as_of: stack.as_of,
        inputs: snapshot.inputs.clone(),
        channels,
        digest: outcome.as_ref().map(|it| it.digest.clone()),
        published: member.state.output.last().map(digest).or_else(|| {
            // The output was handed over to the stack, and nothing is known of its bytes.
            member.state.output.has_earlier().then(Arc::default)
        }),
        note: member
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
    };
    cx.rollouts.with_track(&stack.id, |track| {
        track.look(&stack.id, look);
        cx.rollouts.snapshots.keep(&stack.id, snapshot, |shape| track.may_need(shape));
    });
    let outcomes = Vec::from_iter(outcome.map(|it| (Which::Newest, it)));
    member.entrant = Some(Box::new(Entrant { outcomes, earlier: None }));
    Ok(())
}

fn digest(Content { key, digest, .. }: &Content) -> Arc<str> {
    format!("{key} {digest}").into()
}

fn outcome(member: &Member<'_>, reading: &Reading, snapshot: &Snapshot) -> Option<Outcome> {
    let content = Content::new(&member.stack.object, reading.rendered.as_ref()?);
    Some(Outcome { shape: snapshot.shape, digest: digest(&content) })
}

/// Adds each member's turn to the facts. Nothing may be awaited between this and [`claim`].
pub async fn add_turns(group: &mut Group<'_>, observed: &mut Observed) -> Result<(), Interrupt> {
    for member in group.members.iter_mut().filter(|it| it.entrant.is_some()) {
        Box::pin(prepare(member)).await?;
    }
    for (member, facts) in group.members.iter().zip(&mut observed.stacks) {
        let (stack, Some(seat)) = (&member.stack, member.stack.seats.first()) else { continue };
        facts.turn = Some(stack.cx.rollouts.with_track(&stack.id, |track| {
            let permit = track.permit(stack.as_of, SystemTime::now());
            let is_admitted = |which: &Which| {
                let entrant = member.entrant.as_ref();
                let entrant = entrant.filter(|it| *which != Which::Earlier || it.earlier.is_some());
                let outcome = entrant.and_then(|it| it.outcome(*which));
                permit.zip(outcome).is_some_and(|(permit, it)| track.admits(permit, it))
            };
            Box::new(Turn {
                hold: track.hold().cloned().unwrap_or_else(|| usual_hold(&seat.policy, &seat.wave)),
                admits: [Which::Newest, Which::Pinned, Which::Earlier]
                    .into_iter()
                    .filter(is_admitted)
                    .collect(),
                is_rotation: permit.is_some_and(|it| it.steps == 0),
                yields_to_force: stack.seats.iter().all(|it| it.allows_force),
                goes_with_release: track.changes_with_release(),
            })
        }));
    }
    Ok(())
}

/// Makes sure of the member's permit, and of having the result that it is for.
async fn prepare(member: &mut Member<'_>) -> Result<(), Interrupt> {
    let (stack, rollouts) = (&member.stack, &member.stack.cx.rollouts);
    let mut outcomes = Vec::new();
    if let Some(pinned) = &member.pinned {
        let snapshot = Snapshot::take(&stack.object, &pinned.seen).await;
        outcomes.extend(outcome(member, pinned, &snapshot).map(|it| (Which::Pinned, it)));
    }
    let mut earlier = None;
    if let Some(permit) =
        rollouts.with_track(&stack.id, |it| it.permit(stack.as_of, SystemTime::now()))
    {
        // A lagging watch must not hide a suspension. A policy that has changed takes back every permit.
        for Seat { policy, .. } in &stack.seats {
            let confirmed = rollouts.policies.read(policy, permit.at).await;
            confirmed.map_err(|error| error.failure(format_args!("read {policy}")))?;
        }
        let newest = member.entrant.as_ref().and_then(|it| it.outcome(Which::Newest));
        let offer = outcomes.first().map(|it| &it.1).or(newest);
        if offer.is_some_and(|offer| !rollouts.with_track(&stack.id, |it| it.admits(permit, offer)))
        {
            match read_earlier(member, permit).await? {
                Some((reading, outcome)) => {
                    outcomes.push((Which::Earlier, outcome));
                    earlier = Some(reading);
                }
                None => rollouts.with_track(&stack.id, |it| it.lose(permit.steps)),
            }
        }
    }
    if let Some(entrant) = &mut member.entrant {
        entrant.outcomes.extend(outcomes);
        entrant.earlier = earlier;
    }
    Ok(())
}

/// Renders the stack as it was at an earlier step, but with the Secrets as they are now.
async fn read_earlier(
    member: &Member<'_>,
    permit: Permit,
) -> Result<Option<(Reading, Outcome)>, Interrupt> {
    let (stack, cx) = (&member.stack, member.stack.cx);
    let shape = cx.rollouts.with_track(&stack.id, |it| it.shape_at(permit.steps));
    let snapshot = shape.and_then(|shape| cx.rollouts.snapshots.get(&stack.id, shape));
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
    let outcome = outcome(member, &reading, &again).filter(|it| it.shape == snapshot.shape);
    Ok(outcome.map(|outcome| (reading, outcome)))
}

/// Tells the ledger what each member is about to write, or would have written.
pub fn claim(group: &mut Group<'_>, observed: &Observed, actions: &Actions) {
    for ((member, facts), action) in
        group.members.iter_mut().zip(&observed.stacks).zip(&actions.stacks)
    {
        let (Some(turn), stack) = (&facts.turn, &mut member.stack) else { continue };
        let outcome = |which: &Which| member.entrant.as_ref()?.outcome(*which);
        let is_change =
            |which| facts.has_earlier_output && facts.result(which).is_some_and(|it| it.changes);
        stack.note = stack.cx.rollouts.with_track(&stack.id, |track| {
            let (offer, breakage) = match action {
                StackAction::Publish(which, _) if is_change(*which) => {
                    let is_out_of_turn = !turn.admits.contains(which);
                    let note =
                        track.claim(outcome(which)?.clone(), is_out_of_turn, SystemTime::now());
                    return serde_json::to_string(&note).ok();
                }
                StackAction::Queue(which, _) => (outcome(which), None),
                StackAction::Fail(failure) => {
                    (None, member.entrant.as_ref().map(|_| failure.reason.to_string()))
                }
                StackAction::Publish(..) | StackAction::Hold(_) => (None, None),
            };
            track.wait(offer, breakage, stack.as_of);
            None
        });
    }
}

/// Tells the ledger what came of the writes.
pub fn settle(group: &Group<'_>) {
    for Member { stack, state, .. } in group.members.iter().filter(|it| it.stack.note.is_some()) {
        stack
            .cx
            .rollouts
            .with_track(&stack.id, |it| it.settle(state.output.last().map(digest).as_ref()));
    }
}
