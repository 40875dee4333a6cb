//! Finds the releases that must take a change of values before another does.

use super::member::Group;
use crate::api::{ObjectId, names};
use crate::controller::flux::FluxView;
use crate::controller::graph;
use crate::controller::watches::Consumer;
use crate::plan::group::ReleaseFacts;
use crate::plan::{Flux, Hold, signal, writers};

/// A signal changes no generation, and a change need not come through a Kustomization at all. So
/// Flux's own `dependsOn`, of releases and of Kustomizations, would not order it.
pub fn add_dependencies(
    flux: &FluxView<'_>,
    group: &Group<'_>,
    release: &Consumer,
    facts: &mut ReleaseFacts,
) {
    let store = &group.own().stack.cx.watches.releases.store;
    let named = release.dependencies().filter_map(|id| store.get(&id)).map(|it| (it, false));
    // A Kustomization that has paused the release has passed its own dependencies.
    let is_carried = release.has_paused_edit() || facts.checks != Default::default();
    let applier =
        release.applied_by.as_ref().filter(|_| !is_carried).and_then(|id| flux.kustomization(id));
    let checkers = applier.map(|it| writers::checked_before(flux, &it)).unwrap_or_default();
    let checked = match checkers.is_empty() {
        true => Vec::new(),
        false => store.find_all(|it| {
            checkers.iter().any(|checker| checker.checks(&it.id, it.applied_by.as_ref()))
        }),
    };
    let earlier = named.chain(checked.into_iter().map(|(_, it)| (it, true)));
    let mut earlier: Vec<_> =
        earlier.filter(|(it, _)| it.id != release.id && !it.spec.suspend).collect();
    earlier.sort_by(|a, b| a.0.id.cmp(&b.0.id));
    for (other, must_be_ready) in earlier {
        let name = other.id.seen_from(&release.id.namespace);
        let message =
            format!("waiting for {name}, which comes first, to take its new values and be ready");
        let hold = Hold { reason: "WaitingForDependency", message };
        if let Some(index) = group.releases.iter().position(|it| it.id == other.id) {
            facts.dependencies.push((index, hold.clone()));
        }
        if facts.dependency_hold.is_none()
            && has_news(flux, group, release, &other.id, must_be_ready)
        {
            facts.dependency_hold = Some(hold);
        }
    }
}

/// helm-controller does not wait for a release that has yet to begin. It does wait for one that has
/// failed, but once that is mended it would find the values that failed still in this one's output.
fn has_news(
    flux: &FluxView<'_>,
    group: &Group<'_>,
    release: &Consumer,
    other: &ObjectId,
    must_be_ready: bool,
) -> bool {
    let cx = group.own().stack.cx;
    flux.follow(other);
    let Some(other) = cx.watches.releases.store.get(other) else { return false };
    let changed: Vec<_> = group.members.iter().flat_map(|it| &it.newest.changed).collect();
    let is_waiting =
        release.is_paused() || group.members.iter().any(|it| it.news_for(release).is_some());
    graph::stacks_of(cx, &other).iter().filter_map(|id| cx.watches.stacks.get(id)).any(|stored| {
        let (stack, id, output) = (&stored.object, stored.object.id(), stored.object.output_id());
        let is_member = group.members.iter().any(|it| it.stack.id == id);
        let reads_change = stack.reads().any(|read| changed.iter().any(|id| read.may_cover(id)))
            || (is_member && is_waiting);
        if must_be_ready && !reads_change {
            return false;
        }
        flux.follow(&id);
        let is_lagging = cx.watches.progress.get(&id).is_some_and(|it| it.is_lagging);
        let token = graph::watched(cx, &output)
            .and_then(|meta| meta.annotation(names::TOKEN).map(str::to_owned));
        let is_untold =
            token.is_some_and(|token| !other.was_told(&signal::annotation(&output), &token));
        let is_coming = !is_member
            && (flux.awaits_pass(&id)
                || (is_lagging && (must_be_ready || other.applied_by == release.applied_by)));
        is_coming
            || other.is_paused()
            || (stack.spec.signals() && (is_untold || other.has_open_request))
            || ((must_be_ready || release.needs_ready(&other.id)) && !other.is_ready)
    })
}
