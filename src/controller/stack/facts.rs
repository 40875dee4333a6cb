//! Gathers the facts that a group's plan is made from.

use std::time::Instant;

use futures::{StreamExt, stream};

use super::member::{CONCURRENT_MEMBERS, Group, Member, StackState};
use super::writer_facts::WriterFactsBuilder;
use crate::api::flux::Artifact;
use crate::api::{Failure, ObjectId, Reason};
use crate::controller::flux::FluxView;
use crate::controller::queue::Wake;
use crate::controller::runner::Interrupt;
use crate::controller::webhook::WebhookState;
use crate::plan::facts::{self, StackChange};
use crate::plan::group::{Candidate, Observed, ReleaseFacts, StackFacts};
use crate::plan::rest::Rest;
use crate::plan::{Cluster, Hold};

pub async fn observe(flux: &FluxView<'_>, group: &mut Group<'_>) -> Result<Observed, Interrupt> {
    let unread = group.members.iter().filter(|it| it.newest.candidate.is_none());
    if let Some(due) = unread.map(|it| it.newest.due).max() {
        return Err(Interrupt::Wait(due));
    }
    let cx = group.own().stack.cx;
    let is_forced = group.members.iter().any(Member::is_forced);
    let is_active = !group.releases.is_empty() || group.members.iter().any(Member::is_changing);
    let writers = if is_active && group.waits() && !is_forced {
        ask_writers(flux, group).await?
    } else {
        let stack_changes = stack_changes(group);
        let releases = group.releases.iter().map(|it| facts::alone(&stack_changes, it)).collect();
        GroupWriters { rest: Rest::without_writers(), releases, ..GroupWriters::default() }
    };
    if let Some(pins) = &writers.rest.pins {
        let mut readings = Vec::new();
        for member in &mut group.members {
            readings.push(read_pinned(member, pins, &writers.rest.object_pins));
        }
        let outcomes: Vec<_> =
            stream::iter(readings).buffer_unordered(CONCURRENT_MEMBERS).collect().await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
    }
    Ok(Observed {
        as_of: group.as_of,
        stacks: group.members.iter().map(|member| stack_facts(flux, member, &writers)).collect(),
        releases: writers.releases,
        has_edits: writers.has_edits,
        rest: writers.rest,
        webhook_works: cx.webhook.state() == WebhookState::Reachable,
    })
}

/// How a group's writers stand.
#[derive(Default)]
struct GroupWriters {
    rest: Rest,
    releases: Vec<ReleaseFacts>,
    has_edits: bool,
    producer_is_busy: bool,
    producer_hold: Option<Hold>,
}

async fn ask_writers(
    flux: &FluxView<'_>,
    group: &mut Group<'_>,
) -> Result<GroupWriters, Interrupt> {
    // A Kustomization may have edited any member, so each must be as new as its inputs.
    for member in group.members.iter().filter(|it| {
        group.members.len() > 1
            || it.is_changing()
            || group.releases.iter().any(|it| it.is_paused())
    }) {
        member.stack.confirm().await?;
    }
    let mut commits = std::mem::take(&mut group.members[0].state.edit_commits);
    let WriterFactsBuilder { mut writer_facts, producers, .. } =
        WriterFactsBuilder::build(flux, group).await?;
    let releases = facts::releases(flux, &stack_changes(group), &group.releases, &mut writer_facts);
    let mut rest = flux.rest(&writer_facts, &mut commits, group.as_of).await?;
    let arrivals = group
        .members
        .iter()
        .flat_map(|it| it.newest.seen.artifacts.values())
        .map(|it| it.arrived_at);
    let horizon = arrivals.max().max(rest.applied_at);
    let members = group.members.iter().map(|it| &it.stack.id);
    let ours = Vec::from_iter(members.chain(group.releases.iter().map(|it| &it.id)));
    let mut writers = GroupWriters {
        releases,
        has_edits: writer_facts.has_edits(),
        producer_hold: producers
            .iter()
            .find_map(|(id, it)| it.hold(id, &ours, &writer_facts, &rest)),
        ..GroupWriters::default()
    };
    let cx = group.own().stack.cx;
    for (id, progress) in
        producers.iter().filter(|(_, it)| !it.revisions.is_empty() || rest.applied_at.is_some())
    {
        // A commit that touches none of its files does not wake it.
        if cx.watches.progress.as_of(id) < horizon && !flux.awaits_pass(id) {
            cx.index.wake(id, Wake::Input);
        }
        writers.producer_is_busy |=
            flux.awaits_pass(id) || cx.watches.progress.get(id).as_ref() != Some(progress);
    }
    rest.applied_at =
        producers.iter().map(|(_, it)| it.applied_at).fold(rest.applied_at, Option::max);
    group.members[0].state.edit_commits = commits;
    Ok(GroupWriters { rest, ..writers })
}

fn stack_changes<'a>(group: &'a Group<'_>) -> Vec<StackChange<'a>> {
    let describe = |member: &'a Member<'_>| StackChange {
        id: &member.stack.id,
        output: &member.stack.output,
        changed: &member.newest.changed,
        has_commit: member.is_changing()
            && !matches!(&member.newest.candidate, Some(Ok(it)) if it.is_by_hand),
        unsignalled: member.unsignalled().map(|it| it.id.clone()).collect(),
    };
    group.members.iter().map(describe).collect()
}

/// Renders the member again if it reads a pinned source, and gets ready to write.
async fn read_pinned(
    member: &mut Member<'_>,
    pins: &[(ObjectId, Artifact)],
    object_pins: &[(ObjectId, Instant)],
) -> Result<(), Interrupt> {
    let is_changing = member.is_changing();
    let StackState { reading, output, status, .. } = &mut *member.state;
    if !object_pins.is_empty()
        || pins.iter().any(|(id, _)| member.newest.seen.artifacts.contains_key(id))
    {
        let pinned = reading.read(&member.stack, output, status, pins, object_pins).await;
        // The writers were asked about the objects as the first reading had them.
        let is_alike = pinned
            .objects
            .iter()
            .all(|it| it.edited_at.is_none() || member.newest.objects.contains(it));
        if !is_alike && member.stack.latest_wakes().edited_at > member.stack.wakes.edited_at {
            return Err(Interrupt::Wait(None));
        }
        member.pinned = Some(pinned);
    }
    if is_changing && member.newest.rendered.is_some() {
        output.recall(&member.stack).await?;
    }
    Ok(())
}

fn stack_facts(flux: &FluxView<'_>, member: &Member<'_>, writers: &GroupWriters) -> StackFacts {
    let (stack, newest) = (&member.stack, &member.newest);
    let result = newest
        .candidate
        .clone()
        .unwrap_or_else(|| Err(Failure::new(Reason::ApiFailed, "the stack was not read")));
    let pinned = match &member.pinned {
        // Flux deletes an artifact soon after the next one comes.
        Some(pinned) => pinned
            .candidate
            .clone()
            .filter(|it| !it.as_ref().is_err_and(|it| it.reason == Reason::ArtifactFailed))
            .map(|result| {
                let is_newest = pinned.rendered.as_ref().map(|it| &it.digest)
                    == newest.rendered.as_ref().map(|it| &it.digest);
                result.map(|candidate| Candidate { is_newest, ..candidate })
            }),
        None => writers.rest.pins.as_ref().map(|_| result.clone()),
    };
    StackFacts {
        id: stack.id.clone(),
        settle: stack.object.spec.settle,
        removal_delay: stack.object.spec.removal_delay(),
        unsettled: stack.latest_wakes().unsettled,
        is_forced: member.is_forced(),
        has_earlier_output: member.state.output.has_earlier(),
        upstream_is_busy: writers.producer_is_busy
            || newest.upstream.iter().any(|id| flux.awaits_pass(id)),
        upstream_is_pending: newest.upstream_is_pending,
        upstream_hold: newest.variables_hold.clone().or_else(|| writers.producer_hold.clone()),
        is_inconsistent: newest.seen.is_inconsistent
            || member.pinned.as_ref().is_some_and(|it| it.seen.is_inconsistent),
        download_hold: newest.seen.download_hold.clone(),
        newest: result,
        pinned,
        gate: None,
    }
}
