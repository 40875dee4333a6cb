//! Carries out a group's plan: pauses, then outputs, then signals.

use std::collections::BTreeSet;
use std::time::Instant;

use futures::{StreamExt, stream};

use super::member::{CONCURRENT_MEMBERS, Decision, Group, Member, StackState, Waiters};
use super::output::Written;
use super::{report, signals};
use crate::api::{Failure, Reason};
use crate::controller::queue::Wake;
use crate::controller::runner::Interrupt;
use crate::controller::watches::Consumer;
use crate::controller::{graph, pauses};
use crate::plan::Hold;
use crate::plan::group::{Actions, Observed, ReleaseAction, StackAction, StackFacts, Which};
use crate::plan::progress::Progress;
use crate::plan::rest::Rest;

type Decided = Result<Option<Hold>, Interrupt>;

pub async fn act(group: &mut Group<'_>, observed: &Observed, mut actions: Actions) {
    let cx = group.own().stack.cx;
    let to_pause = group
        .releases
        .iter()
        .zip(&actions.releases)
        .filter(|(it, action)| **action == ReleaseAction::Pause && !it.is_paused());
    let pausing: Vec<_> = to_pause.map(|(release, _)| pauses::pause(cx, release)).collect();
    if let Err(failure) = all(pausing).await.into_iter().collect::<Result<(), _>>() {
        return stop(group, failure.into()).await;
    }

    let mut writes = Vec::new();
    for ((member, action), facts) in
        group.members.iter_mut().zip(&actions.stacks).zip(&observed.stacks)
    {
        writes.push(write(member, action, facts, &observed.rest));
    }
    let decided = all(writes).await;
    for (index, _) in decided.iter().enumerate().filter(|(_, it)| it.is_err()) {
        actions.note_failed_write(index, &observed.releases);
    }

    let to_signal = group
        .releases
        .iter()
        .zip(&actions.releases)
        .filter(|(_, action)| **action == ReleaseAction::Signal);
    let signalling: Vec<_> = to_signal.map(|(release, _)| signal(group, release, true)).collect();
    let signal_failure = all(signalling).await.into_iter().find_map(Result::err);
    let own = &group.own().stack;
    if let Some(hold) = observed
        .rest
        .given_up
        .as_ref()
        .filter(|_| actions.releases.contains(&ReleaseAction::Signal))
    {
        own.reporter().warn(
            "WaitGivenUp",
            format!("a health check needs the release, so valfold stopped {}", hold.message),
        );
    }
    // A rollout wakes its stacks itself.
    let is_queued = |action: &StackAction| action.is_queued() && observed.rest.behind.is_none();
    let is_waiting = decided
        .iter()
        .zip(&actions.stacks)
        .any(|(it, action)| !matches!(it, Ok(None)) && !is_queued(action))
        || actions.releases.iter().any(|it| *it != ReleaseAction::Signal);
    if !is_waiting {
        cx.index.stop_waiting(&own.id);
    }
    note_waiters(group, is_waiting);
    for (index, decided) in decided.into_iter().enumerate() {
        let is_concerned = index == group.own || group.members[index].is_changing();
        if is_concerned {
            conclude(
                &mut group.members[index],
                &group.releases,
                decided,
                actions.due,
                signal_failure.clone(),
            );
        }
    }
}

fn note_waiters(group: &mut Group<'_>, is_waiting: bool) {
    let (own, index) = (&group.own().stack.id, group.own().stack.cx.index.clone());
    let others = group.members.iter().filter(|it| it.stack.id != *own && it.is_changing());
    let stacks: BTreeSet<_> = others.map(|it| it.stack.id.clone()).collect();
    let waiters = &mut group.members[group.own].state.waiters;
    waiters.iter_mut().for_each(|earlier| earlier.stacks.retain(|it| !stacks.contains(it)));
    *waiters = is_waiting.then(|| Waiters { stacks, index });
}

/// Nothing can be decided yet. The pass's own output is still kept at its last published bytes.
pub async fn stop(group: &mut Group<'_>, interrupt: Interrupt) {
    let member = &mut group.members[group.own];
    let (decided, is_repaired) = repair(member, Err(interrupt)).await;
    let unsignalled: Vec<_> = member.unsignalled().filter(|_| is_repaired).cloned().collect();
    let signalling: Vec<_> =
        unsignalled.iter().map(|release| signal(group, release, false)).collect();
    let signal_failure = all(signalling).await.into_iter().find_map(Result::err);
    let consumers = group.own().stack.consumers.clone();
    conclude(&mut group.members[group.own], &consumers, decided, None, signal_failure);
}

async fn all<T>(work: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(work).buffered(CONCURRENT_MEMBERS).collect().await
}

async fn write(
    member: &mut Member<'_>,
    action: &StackAction,
    facts: &StackFacts,
    rest: &Rest,
) -> Decided {
    let decided = match action {
        StackAction::Publish(which, hold) => publish(member, *which).await.map(|()| hold.clone()),
        StackAction::Hold(hold) | StackAction::Queue(_, hold) => Ok(Some(hold.clone())),
        StackAction::Fail(failure) => Err(failure.clone().into()),
    };
    if matches!((action, &decided), (StackAction::Publish(..), Ok(None))) {
        member.state.reading.caught_up();
    }
    let is_published = decided.is_ok() && matches!(action, StackAction::Publish(..));
    let decided = if is_published { decided } else { repair(member, decided).await.0 };
    if !matches!(decided, Err(Interrupt::Wait(_))) {
        announce(member, action, facts, rest);
    }
    decided
}

async fn publish(member: &mut Member<'_>, which: Which) -> Result<(), Interrupt> {
    let Member { stack, state, newest, pinned, rollout } = member;
    let StackState { reading: reader, output, status, .. } = &mut **state;
    let reading = match which {
        Which::Newest => Some(newest),
        Which::Pinned => pinned.as_mut().or(Some(newest)),
        Which::Earlier => rollout.as_mut().and_then(|it| it.earlier.as_mut()),
    };
    let Some(reading) = reading else { return Ok(()) };
    let Some(rendered) = reading.rendered.take() else { return Ok(()) };
    let written = output.publish(stack, &rendered).await?;
    let is_by_hand = matches!(&reading.candidate, Some(Ok(it)) if it.is_by_hand);
    reader.note_publish(reading, stack.as_of, matches!(written, Written::Changed(_)), is_by_hand);
    status.published(stack, rendered, written, output.token(stack));
    Ok(())
}

/// It also says whether it wrote.
async fn repair(member: &mut Member<'_>, decided: Decided) -> (Decided, bool) {
    let (stack, output) = (&member.stack, &mut member.state.output);
    match output.repair(stack, !matches!(decided, Err(Interrupt::Wait(_)))).await {
        Ok(true) => {
            report::repaired(stack, output.token(stack));
            (decided, true)
        }
        Ok(false) => (decided, false),
        Err(interrupt) => (Err(interrupt), false),
    }
}

async fn signal(group: &Group<'_>, release: &Consumer, may_resume: bool) -> Result<(), Failure> {
    let stack = &group.own().stack;
    let members =
        group.members.iter().filter(|it| release.inputs().any(|input| input == it.stack.output));
    let signals: Vec<_> = members.filter_map(|member| member.signal_for(release)).collect();
    // A stack that does not wait for Flux leaves the pause to those that do.
    let resumes = may_resume
        && release.is_paused()
        && (group.waits() || graph::stacks_of(stack.cx, release).is_empty());
    signals::signal(stack, release, &signals, resumes).await
}

/// Tells the webhook, and the stacks that come after this one, how far it has got.
fn announce(member: &Member<'_>, action: &StackAction, facts: &StackFacts, rest: &Rest) {
    let (stack, artifacts) = (&member.stack, member.newest.seen.artifacts.iter());
    let newest = Progress {
        applied_at: member.state.reading.applied_at(),
        revisions: artifacts.map(|(id, it)| (id.clone(), it.artifact.revision.clone())).collect(),
        objects: member.newest.objects.clone(),
        ..Progress::default()
    };
    let progress = Progress::after(action, facts, rest, newest);
    let board = &stack.cx.watches.progress;
    if progress.is_pending && !board.get(&stack.id).is_some_and(|it| it.is_pending) {
        // Their releases may have to be paused before this stack can publish.
        stack
            .cx
            .index
            .readers(&stack.output)
            .iter()
            .for_each(|reader| stack.cx.index.wake(reader, Wake::Input));
    }
    board.record(&stack.id, stack.as_of, progress);
}

fn conclude(
    member: &mut Member<'_>,
    considered: &[Consumer],
    decided: Decided,
    due: Option<Instant>,
    signal_failure: Option<Failure>,
) {
    let stack = &mut member.stack;
    let due = if let Err(Interrupt::Wait(due)) = &decided { *due } else { due };
    if !matches!(&decided, Err(Interrupt::Wait(_)))
        && !matches!(&decided, Err(Interrupt::Failed(it)) if it.reason == Reason::ApiFailed)
    {
        stack.cx.index.prune(&stack.id);
    }
    // The patches have changed the releases.
    let current = |seen: &Consumer| stack.cx.watches.releases.store.get(&seen.id);
    stack.consumers = stack.consumers.iter().filter_map(current).collect();
    let unsignalled = member.unsignalled().map(|it| it.id.clone());
    let unsignalled = unsignalled.filter(|id| considered.iter().any(|it| it.id == *id)).collect();
    member.state.decision = Some(Decision {
        changed_at: member.stack.wakes.changed_at,
        due,
        decided,
        signal_failure,
        unsignalled,
    });
}
