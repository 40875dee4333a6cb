//! How far each channel has got. A channel is the last link of a chain: a Kustomization takes
//! changes from its parent and its variables too, and a set or a stack from all that it reads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::api::flux::{self, Applier};
use crate::api::{Failure, Meta, ObjectId, Read, SourceKind, names};
use crate::cluster::ApiError;
use crate::controller::context::Context;
use crate::controller::flux::FluxView;
use crate::controller::graph;
use crate::plan::kustomization::KustomizationState;
use crate::plan::rollout::{Channel, Place, Point, Position, Watermark, history_of};
use crate::plan::source::{self, Record, Version};
use crate::render::set::marks;

/// Each stack keeps a position for each link, so only the nearest are followed.
const LONGEST_CHAIN: usize = 64;

/// Describes a channel as of a time. Of a source, the stack has `read` this artifact.
pub async fn channel(
    cx: &Context,
    (id, feeds): (&ObjectId, bool),
    read: Option<&Arc<Record>>,
    as_of: Instant,
) -> Result<Channel, Failure> {
    let chain = chain(cx, id, feeds);
    let mut channel = Channel::new(id.clone(), Point::default(), feeds);
    for link in &chain {
        let failure = |error: ApiError| error.failure(format_args!("read {link}"));
        let found = match &*link.kind {
            names::KUSTOMIZATION => attempted(cx, link, feeds, as_of).await.map_err(failure)?,
            kind if SourceKind::is_flux(kind) => {
                let newest = || cx.watches.sources(kind).get(link)?.recent.front().cloned();
                Some((link.clone(), read.cloned().or_else(newest)))
            }
            _ => None,
        };
        if let Some((source, artifact)) = found {
            add_commits(cx, &mut channel, &source, artifact, as_of).await.map_err(failure)?;
        }
    }
    for link in &chain {
        if let Some((history, place)) = own_position(cx, link, feeds) {
            channel.names.push((history, link.to_string().into()));
            Arc::make_mut(&mut channel.ahead).insert(history, place);
        }
    }
    channel.stacks = chain.into_iter().filter(|it| it.kind == names::VALUE_STACK).collect();
    Ok(channel)
}

/// Gives a Kustomization's source, and the artifact that it has begun to apply, unless that is older
/// than all known ones. Flux records it before it edits anything, but the watches may be behind.
async fn attempted(
    cx: &Context,
    id: &ObjectId,
    feeds: bool,
    as_of: Instant,
) -> Result<Option<(ObjectId, Option<Arc<Record>>)>, ApiError> {
    let found = cx.watches.kustomizations.read(id, as_of).await?;
    let Some(state) = found.filter(|it| is_watched(cx, &it.source())) else { return Ok(None) };
    for object in variable_objects(&state).iter().filter(|_| feeds) {
        cx.watches.objects(&object.kind).read(object, as_of).await?;
    }
    let (source, revision) = (state.source(), &state.object.status.last_attempted_revision);
    let found = cx.watches.sources(&source.kind).read(&source, as_of).await?;
    let artifact =
        found.iter().flat_map(|it| &it.recent).find(|it| it.artifact.revision == *revision);
    Ok(Some((source, artifact.cloned())))
}

/// Adds the commits that an artifact holds. Until its generator has told, those are taken to be the newest.
async fn add_commits(
    cx: &Context,
    channel: &mut Channel,
    source: &ObjectId,
    artifact: Option<Arc<Record>>,
    as_of: Instant,
) -> Result<(), ApiError> {
    let flux = FluxView::new(cx, None);
    let is_it = |it: &Record| {
        artifact.as_ref().is_some_and(|own| source::is_same(&own.artifact, &it.artifact))
    };
    let name =
        |record: &Record, id| Arc::<str>::from(format!("{} of {id}", record.artifact.revision));
    for origin in origins(cx, source) {
        cx.watches.sources(&origin.kind).read(&origin, as_of).await?;
        let is_traced = source::is_traced(&flux, source, &origin);
        let cut = source::versions(&flux, source).into_iter().find(|it| is_it(&it.record));
        let is_cut_from =
            |it: &Version| cut.as_ref().is_some_and(|cut| cut.commits.contains(&it.commits[0]));
        let from =
            source::versions(&flux, &origin).into_iter().find(|it| !is_traced || is_cut_from(it));
        let mut newest = Arc::unwrap_or_clone(point(cx, &origin, |_| true));
        newest.remove(&history_of(&origin));
        if let Some(name) = from.map(|it| name(&it.record, origin)) {
            channel.names.extend(newest.keys().map(|history| (*history, Arc::clone(&name))));
        }
        if !is_traced {
            merge(Arc::make_mut(&mut channel.ahead), &newest, Place::latest);
            channel.is_exact = false;
        }
    }
    merge(Arc::make_mut(&mut channel.ahead), &point(cx, source, is_it), Place::latest);
    channel.names.extend(artifact.map(|it| (history_of(source), name(&it, source.clone()))));
    Ok(())
}

/// Gives what has come through all of a chain, as far as the watches have told.
pub fn watermark(cx: &Context, chain: &[ObjectId], feeds: bool) -> Watermark {
    let mut all = BTreeMap::new();
    let has_delivered = chain.iter().all(|link| {
        let Some(point) = delivered(cx, link, feeds) else { return false };
        merge(&mut all, &point, Place::earliest);
        all.extend(own_position(cx, link, feeds));
        true
    });
    Watermark {
        point: has_delivered.then(|| Arc::new(all)),
        is_suspended: chain.first().is_none_or(|it| !is_running(cx, it)),
    }
}

/// Gives the commits that one link has passed on. It is `None` while the link is behind an edit.
fn delivered(cx: &Context, link: &ObjectId, feeds: bool) -> Option<Point> {
    let watches = &cx.watches;
    match &*link.kind {
        names::KUSTOMIZATION => {
            let state = watches.kustomizations.get(link)?;
            // Flux fills in an edited variable only at its next run.
            let is_newer =
                |it: &ObjectId| watches.objects(&it.kind).changed_at(it) > Some(state.started_at);
            let is_behind =
                state.has_new_spec() || (feeds && variable_objects(&state).iter().any(is_newer));
            let is_applied = |it: &Record| it.artifact.revision == state.applied;
            (!is_behind).then(|| point(cx, &state.source(), is_applied))
        }
        names::VALUE_STACK | names::VALUE_STACK_SET => {
            let (wakes, progress) =
                (cx.index.queue(&link.kind).wakes(link)?, watches.progress.get(link)?);
            let is_behind = watches.progress.as_of(link) < Some(wakes.changed_at)
                || progress.is_pending
                || progress.is_stuck
                || cx.rollouts.coordinator.lock().is_waiting(link);
            (!is_behind).then(Point::default)
        }
        kind if SourceKind::is_flux(kind) => {
            let flux = FluxView::new(cx, None);
            // Its readers are woken as soon as an artifact's files are here.
            let is_here =
                |it: &Record| watches.artifacts.files(link, &it.artifact.digest, &[]).is_some();
            origins(cx, link)
                .iter()
                .all(|it| source::is_traced(&flux, link, it))
                .then(|| point(cx, link, is_here))
        }
        _ => Some(Point::default()),
    }
}

/// Gives a link's place in the history of its own edits.
fn own_position(cx: &Context, link: &ObjectId, feeds: bool) -> Option<(u64, Place)> {
    let position = match &*link.kind {
        names::KUSTOMIZATION if feeds => {
            Position(cx.watches.kustomizations.get(link)?.object.metadata.generation as u64, None)
        }
        // Whatever else makes a set edit its objects is one change for each time that it is woken.
        names::VALUE_STACK_SET => {
            Position(0, Some(cx.index.queue(&link.kind).wakes(link)?.changed_at))
        }
        _ => Position(graph::watched(cx, link)?.resource_version.parse().ok()?, None),
    };
    Some((history_of(link), position.into()))
}

/// Gives a channel and its links, the nearest first. An edit of a release is told by its writer's
/// own commits alone, since a change that seems to be the same as that edit goes out of turn.
pub fn chain(cx: &Context, id: &ObjectId, feeds: bool) -> Vec<ObjectId> {
    let (mut chain, mut next) = (Vec::from_iter(cx.sees(&id.namespace).then(|| id.clone())), 0);
    while let Some(link) = chain.get(next).cloned() {
        next += 1;
        for earlier in earlier_links(cx, &link) {
            let is_own =
                link.kind == names::VALUE_STACK_SET && graph::watched(cx, &earlier).is_none();
            let is_followed = feeds || (is_own && earlier.kind != names::VALUE_STACK);
            let is_new = chain.len() < LONGEST_CHAIN && !chain.contains(&earlier);
            if is_followed && is_new && is_running(cx, &earlier) {
                chain.push(earlier);
            }
        }
    }
    chain
}

fn earlier_links(cx: &Context, link: &ObjectId) -> Vec<ObjectId> {
    let watches = &cx.watches;
    let reader = |meta: &Meta, reads: Vec<Read>| {
        let read = Vec::from_iter(reads.iter().flat_map(|it| objects_of(cx, it)));
        let owners = read.iter().filter_map(|it| stack_of_output(&*graph::watched(cx, it)?));
        Vec::from_iter(writer(meta).into_iter().chain(owners).chain(read.iter().cloned()))
    };
    let links = match &*link.kind {
        names::KUSTOMIZATION => watches
            .kustomizations
            .get(link)
            .map(|it| it.parent().into_iter().chain(variable_objects(&it)).collect()),
        names::VALUE_STACK_SET => watches
            .sets
            .get(link)
            .map(|it| reader(&it.object.metadata, it.object.reads().collect())),
        names::VALUE_STACK => watches
            .stacks
            .get(link)
            .map(|it| reader(&it.object.metadata, graph::reads(cx, &it.object).collect())),
        _ => graph::watched(cx, link).map(|it| Vec::from_iter(writer(&it))),
    };
    links.unwrap_or_default()
}

fn objects_of(cx: &Context, read: &Read) -> Vec<ObjectId> {
    match read {
        Read::Source(id) => vec![id.clone()],
        Read::Selection { kinds, namespace, selector } => {
            let is_selected =
                |it: &Meta| it.namespace == *namespace && selector.matches(&it.labels);
            let found =
                kinds.iter().flat_map(|it| cx.watches.objects(it.as_str()).find_all(is_selected));
            let mut ids = Vec::from_iter(found.map(|(id, _)| id));
            ids.sort();
            ids
        }
        Read::Objects(_) => Vec::new(),
    }
}

/// Nobody waits for a link that is suspended or absent.
fn is_running(cx: &Context, link: &ObjectId) -> bool {
    let watches = &cx.watches;
    match &*link.kind {
        names::KUSTOMIZATION => watches.kustomizations.get(link).is_some_and(|it| {
            !it.object.spec.suspend && is_watched(cx, &it.source()) && is_running(cx, &it.source())
        }),
        names::VALUE_STACK_SET => watches.sets.get(link).is_some_and(|it| !it.object.spec.suspend),
        names::VALUE_STACK => watches.stacks.get(link).is_some_and(|it| !it.object.spec.suspend),
        kind if SourceKind::is_flux(kind) => {
            watches.sources(kind).get(link).is_some_and(|it| !it.spec.suspend)
        }
        _ => graph::watched(cx, link).is_some(),
    }
}

/// Gives the set or the Kustomization that applies an object.
pub fn writer(meta: &Meta) -> Option<ObjectId> {
    marks::owner(meta).or_else(|| flux::applied_by(meta))
}

pub fn stack_of_output(meta: &Meta) -> Option<ObjectId> {
    meta.annotation(names::TOKEN)?;
    Some(ObjectId::new(names::VALUE_STACK, &meta.namespace, meta.annotation(names::STACK)?))
}

fn variable_objects(state: &KustomizationState) -> Vec<ObjectId> {
    Applier::new(&state.id, &state.object.spec).variable_objects().map(|(id, _)| id).collect()
}

fn merge(
    all: &mut BTreeMap<u64, Place>,
    more: &BTreeMap<u64, Place>,
    choose: fn(Place, Place) -> Place,
) {
    for (&history, &place) in more {
        all.entry(history).and_modify(|it| *it = choose(*it, place)).or_insert(place);
    }
}

fn point(cx: &Context, source: &ObjectId, is_wanted: impl Fn(&Record) -> bool) -> Point {
    cx.rollouts.commit_order.lock().point(&FluxView::new(cx, None), source, is_wanted)
}

fn origins(cx: &Context, source: &ObjectId) -> Vec<ObjectId> {
    let all = source::origins(&FluxView::new(cx, None), source);
    all.into_iter().filter(|it| is_watched(cx, it)).collect()
}

fn is_watched(cx: &Context, source: &ObjectId) -> bool {
    SourceKind::is_flux(&source.kind) && cx.sees(&source.namespace)
}
