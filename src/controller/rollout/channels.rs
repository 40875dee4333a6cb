//! How far the sources, Kustomizations and sets that bring commits to stacks have got.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::api::{Failure, ObjectId, Read, SourceKind, flux, names};
use crate::controller::context::Context;
use crate::controller::flux::FluxView;
use crate::plan::Flux;
use crate::plan::rollout::{Channel, Place, Point, Position, Reach, history_of};
use crate::plan::source::{self, Record};

/// Describes a channel as of a time. Of a source, the stack has `read` this artifact.
pub async fn channel(
    cx: &Context,
    id: &ObjectId,
    read: Option<&Arc<Record>>,
    feeds: bool,
    as_of: Instant,
) -> Result<Channel, Failure> {
    let (mut ahead, mut commit) = (BTreeMap::new(), id.to_string());
    if id.kind == names::VALUE_STACK_SET {
        ahead.extend(set_position(cx, id));
    }
    for part in parts(cx, id) {
        let (mut source, mut revision) = (part.clone(), None);
        if part.kind == names::KUSTOMIZATION {
            // Flux records a revision before it edits anything, and the watches may be behind on that.
            let failure =
                |error: crate::cluster::ApiError| error.failure(format_args!("read {part}"));
            let found = match cx.sees(&part.namespace) {
                true => cx.watches.kustomizations.read(&part, as_of).await.map_err(failure)?,
                false => None,
            };
            let Some(state) = found.filter(|it| is_watched(cx, &it.source())) else { continue };
            (source, revision) =
                (state.source(), Some(state.object.status.last_attempted_revision.clone()));
            cx.watches.sources(&source.kind).read(&source, as_of).await.map_err(failure)?;
        }
        let is_wanted = |it: &Record| match (&revision, read) {
            (Some(revision), _) => it.artifact.revision == *revision,
            (None, Some(read)) => source::is_same(&it.artifact, &read.artifact),
            (None, None) => true,
        };
        ahead.extend(&*point(cx, &source, is_wanted));
        if let Some(revision) = revision.as_ref().or(read.map(|it| &it.artifact.revision)) {
            commit = format!("{revision} of {source}");
        }
    }
    let (commit, ahead) = (commit.into(), Arc::new(ahead));
    Ok(Channel { id: id.clone(), commit, ahead, seen: None, feeds, is_suspended: false })
}

/// Gives what has come through a channel in full, as far as the watches have told.
pub fn reach(cx: &Context, id: &ObjectId) -> Reach {
    let flux = FluxView::new(cx, None);
    match &*id.kind {
        names::KUSTOMIZATION => flux.kustomization(id).map_or(GONE, |it| Reach {
            point: (!it.has_new_spec())
                .then(|| point(cx, &it.source(), |record| record.artifact.revision == it.applied)),
            is_suspended: it.object.spec.suspend,
        }),
        names::VALUE_STACK_SET => cx.watches.sets.get(id).map_or(GONE, |set| {
            let parts = parts(cx, id).into_iter().filter_map(|it| reach(cx, &it).point);
            let mut point = BTreeMap::from_iter(set_position(cx, id));
            parts.for_each(|it| point.extend(&*it));
            let point = (!cx.index.queue(&id.kind).is_outstanding(id)).then(|| Arc::new(point));
            Reach { point, is_suspended: set.object.spec.suspend }
        }),
        _ => flux.source(id).map_or(GONE, |it| {
            // Its readers are woken as soon as an artifact's files are here.
            let is_here =
                |it: &Record| cx.watches.artifacts.files(id, &it.artifact.digest, &[]).is_some();
            Reach { point: Some(point(cx, id, is_here)), is_suspended: it.spec.suspend }
        }),
    }
}

const GONE: Reach = Reach { point: None, is_suspended: true };

fn point(cx: &Context, source: &ObjectId, is_wanted: impl Fn(&Record) -> bool) -> Point {
    cx.rollouts.chronicle.lock().point(&FluxView::new(cx, None), source, is_wanted)
}

fn is_watched(cx: &Context, source: &ObjectId) -> bool {
    SourceKind::is_flux(&source.kind) && cx.sees(&source.namespace)
}

/// A set passes on the commits of its sources and of its Kustomization.
fn parts(cx: &Context, id: &ObjectId) -> Vec<ObjectId> {
    if id.kind != names::VALUE_STACK_SET {
        return vec![id.clone()];
    }
    let Some(set) = cx.watches.sets.get(id) else { return Vec::new() };
    let sources = set.object.reads().filter_map(|read| match read {
        Read::Source(id) if is_watched(cx, &id) => Some(id),
        _ => None,
    });
    sources.chain(flux::applied_by(&set.object.metadata)).collect()
}

/// Whatever else makes a set edit its objects is one change for each time that it is woken.
fn set_position(cx: &Context, id: &ObjectId) -> Option<(u64, Place)> {
    let wakes = cx.index.queue(&id.kind).wakes(id)?;
    Some((history_of(id), Position(0, Some(wakes.changed_at)).into()))
}
