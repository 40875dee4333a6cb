//! Finds the releases that must take a change of values before another does.

use std::collections::HashSet;
use std::sync::Arc;

use super::facts::StackChange;
use super::group::{Checks, ReleaseFacts};
use super::release::Release;
use super::{Cluster, Hold, writers};
use crate::api::ObjectId;

/// Gives the releases that depend on one of the group's, however indirectly. Their health may need its change too.
pub(super) fn followers(cluster: &impl Cluster, group: &[Arc<Release>]) -> Vec<Arc<Release>> {
    let (mut found, mut seen, mut unvisited) = (Vec::new(), HashSet::new(), group.to_vec());
    while let Some(release) = unvisited.pop() {
        for follower in
            cluster.users(&release.id).into_iter().filter(|it| seen.insert(it.id.clone()))
        {
            unvisited.push(follower.clone());
            found.push(follower);
        }
    }
    found
}

/// Gives the releases in a release's `dependsOn` and, `with_checked`, those whose health its
/// Kustomization depends on. The flag tells the latter.
pub fn earlier(
    cluster: &impl Cluster,
    release: &Release,
    with_checked: bool,
) -> Vec<(ObjectId, bool)> {
    let applier = release.applied_by.as_ref().filter(|_| with_checked);
    let applier = applier.and_then(|id| cluster.kustomization(id));
    let checkers = applier.map(|it| writers::checked_before(cluster, &it)).unwrap_or_default();
    let is_checked = |it: &Release| {
        checkers.iter().any(|checker| checker.checks(&it.id, it.applied_by.as_ref()))
    };
    let checked = if checkers.is_empty() { Vec::new() } else { cluster.find_releases(is_checked) };
    let named = release.dependencies().map(|id| (id, false));
    let mut earlier: Vec<_> = named.chain(checked.iter().map(|it| (it.id.clone(), true))).collect();
    earlier.sort();
    earlier
}

/// A signal changes no generation, and a change need not come through a Kustomization at all. So
/// Flux's own `dependsOn`, of releases and of Kustomizations, would not order it.
pub(super) fn add_dependencies(
    cluster: &impl Cluster,
    stack_changes: &[StackChange<'_>],
    group: &[Arc<Release>],
    release: &Release,
    facts: &mut ReleaseFacts,
) {
    // A Kustomization that has paused the release has passed its own dependencies.
    let is_ordered_by_flux = facts.has_paused_edit || facts.checks != Checks::None;
    let earlier = earlier(cluster, release, !is_ordered_by_flux);

    let is_waiting = facts.is_paused || facts.is_unsignalled;
    // helm-controller does not wait for a release that has yet to begin. It does wait for one that has
    // failed, but once that is mended it would find the values that failed still in this one's output.
    let has_change = |other: &Release, stack: &ObjectId, must_be_ready: bool| {
        let is_member = stack_changes.iter().any(|it| it.id == stack);
        let reads_change = (is_member && is_waiting)
            || stack_changes
                .iter()
                .flat_map(|it| it.changed)
                .any(|input| cluster.reads(stack, input));
        if must_be_ready && !reads_change {
            return false;
        }
        let is_lagging = cluster.progress(stack).is_some_and(|it| it.is_lagging)
            && (must_be_ready || other.applied_by == release.applied_by);
        (!is_member && (cluster.awaits_pass(stack) || is_lagging))
            || other.is_paused()
            || cluster.is_taking(other, stack)
            || ((must_be_ready || release.needs_ready(&other.id)) && !other.is_ready)
    };
    for (id, must_be_ready) in earlier {
        let other = cluster.release(&id).filter(|it| it.id != release.id && !it.spec.suspend);
        let Some(other) = other else { continue };
        let name = id.seen_from(&release.id.namespace);
        let message =
            format!("waiting for {name}, which comes first, to take its new values and be ready");
        let hold = Hold { reason: "WaitingForDependency", message };
        if let Some(index) = group.iter().position(|it| it.id == id) {
            facts.dependencies.push((index, hold.clone()));
        }
        if facts.dependency_hold.is_none()
            && cluster.stacks_of(&other).iter().any(|it| has_change(&other, it, must_be_ready))
        {
            facts.dependency_hold = Some(hold);
        }
    }
}
