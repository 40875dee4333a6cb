//! How a group's releases stand: their pauses, health checks, charts and dependencies.

use std::sync::Arc;
use std::time::Instant;

use super::group::{Chart, Checks, ReleaseFacts};
use super::kustomization::KustomizationState;
use super::release::Release;
use super::rest::{Check, WriterFacts};
use super::source::SourceState;
use super::writers::{self, Writer, Writers};
use super::{Cluster, order, source, writer_facts};
use crate::api::{ObjectId, flux};

/// One stack of a group, as its releases see it.
pub struct StackChange<'a> {
    pub id: &'a ObjectId,
    pub output: &'a ObjectId,
    /// These inputs differ from the last output's.
    pub changed: &'a [ObjectId],
    /// A commit changes its result.
    pub has_commit: bool,
    /// These releases have not been told of its output.
    pub unsignalled: Vec<ObjectId>,
}

/// Gives the facts that need no look at Flux, which is all there is for a group that does not wait.
pub fn alone(stack_changes: &[StackChange<'_>], release: &Release) -> ReleaseFacts {
    let is_read =
        |at: &usize| release.spec.values_from.iter().any(|it| it.names(stack_changes[*at].output));
    let stacks: Vec<_> = (0..stack_changes.len())
        .filter(|at| stack_changes[*at].output.namespace == release.id.namespace && is_read(at))
        .collect();
    ReleaseFacts {
        applied_by: release.applied_by.clone(),
        is_paused: release.is_paused(),
        has_paused_edit: release.paused_edit().is_some(),
        is_unsignalled: stacks
            .iter()
            .any(|at| stack_changes[*at].unsignalled.contains(&release.id)),
        stacks,
        ..ReleaseFacts::default()
    }
}

/// Gives all facts of each release, and adds its writers and health checks to `writer_facts`.
pub fn releases(
    cluster: &impl Cluster,
    stack_changes: &[StackChange<'_>],
    releases: &[Arc<Release>],
    writer_facts: &mut WriterFacts,
) -> Vec<ReleaseFacts> {
    let has_commit = stack_changes.iter().any(|it| it.has_commit);
    let followers = order::followers(cluster, releases);
    writer_facts
        .downstream
        .extend(followers.iter().map(|it| (it.id.clone(), it.applied_by.clone())));
    let describe = |release: &Arc<Release>| {
        let mut facts = alone(stack_changes, release);
        facts.may_pause = cluster.may_pause(release);
        writer_facts.add_release(cluster, release);
        let chart = writer_facts.add_chart(
            cluster,
            release,
            has_commit || facts.is_paused || writer_facts::chart_moves(cluster, release),
        );
        facts.chart = chart.unwrap_or_default();
        facts.chart_is_ahead =
            facts.chart != Chart::Same && writer_facts.lacks_commit_of_chart(cluster, release);
        let started_at =
            facts.may_pause.then(|| add_checks(cluster, release, &mut facts)).flatten();
        if let Some(started_at) = started_at.filter(|_| facts.is_paused) {
            let may_be_skipped = facts.checks == Checks::Outdated
                && !facts.has_paused_edit
                && facts.chart == Chart::Same;
            let checks =
                writer_facts.check.into_iter().chain([Check { started_at, may_be_skipped }]);
            writer_facts.check = checks.min_by_key(|it| (it.may_be_skipped, it.started_at));
        }
        order::add_dependencies(cluster, stack_changes, releases, release, &mut facts);
        facts
    };
    let facts: Vec<_> = releases.iter().map(describe).collect();
    if writer_facts.check.is_none() && !followers.is_empty() && facts.iter().any(|it| it.is_paused)
    {
        let started_at = check_of_followers(cluster, writer_facts, &followers);
        writer_facts.check =
            started_at.map(|started_at| Check { started_at, may_be_skipped: false });
    }
    facts
}

/// Says since when a writer has been checking a release that comes after the group's. It cannot
/// apply anything until that one is ready, and that one waits for the group.
fn check_of_followers(
    cluster: &impl Cluster,
    writer_facts: &WriterFacts,
    followers: &[Arc<Release>],
) -> Option<Instant> {
    let Writers { awaited, .. } =
        writers::find(cluster, &writer_facts.objects, &[], &writer_facts.downstream);
    let checks = |writer: &KustomizationState, release: &Release| {
        let applier = release.applied_by.as_ref().and_then(|id| cluster.kustomization(id));
        writer.checks(&release.id, release.applied_by.as_ref())
            || applier
                .is_some_and(|it| it.is_checking() && writer.checks(&it.id, it.parent().as_ref()))
    };
    let running =
        awaited.iter().filter_map(|it| it.kustomization.as_ref()).filter(|it| it.is_checking());
    running
        .filter(|it| followers.iter().any(|release| checks(it, release)))
        .map(|it| it.applied_at)
        .min()
}

/// It says when the health checks began, if some are running.
fn add_checks(
    cluster: &impl Cluster,
    release: &Release,
    facts: &mut ReleaseFacts,
) -> Option<Instant> {
    let applier = release.applied_by.as_ref().and_then(|id| cluster.kustomization(id));
    facts.applier_is_applying = applier.as_ref().is_some_and(|it| it.is_applying());
    // A pause at each retry of a broken Kustomization would reset the release's failure counters.
    let is_near =
        applier.is_some_and(|it| it.nears_checks() || (it.is_applying() && facts.is_paused));
    let checkers = writers::checkers(cluster, &release.id, release.applied_by.as_ref());
    let running = checkers.iter().filter(|it| it.is_checking()).min_by_key(|it| it.applied_at);
    let checks_itself = checkers.iter().any(|it| Some(&it.id) == release.applied_by.as_ref());
    facts.checks = match running {
        _ if is_near && checks_itself => Checks::Coming,
        Some(it) if it.has_new_spec() || Writer::of_kustomization(cluster, it, None).has_more => {
            Checks::Outdated
        }
        Some(_) => Checks::Running,
        None if is_near && !checkers.is_empty() => Checks::Coming,
        None => Checks::None,
    };
    running.map(|it| it.applied_at)
}

/// Whether the webhook must find out if the values of a release that Flux dry-runs are about to change.
pub fn is_checked(cluster: &impl Cluster, release: &Release) -> bool {
    let applier = release.applied_by.as_ref().filter(|_| !release.spec.suspend);
    applier.is_some() && !writers::checkers(cluster, &release.id, applier).is_empty()
}

/// Whether the watches have shown the commit that the release's Kustomization is applying, in its
/// own source and in those that the `stacks` read.
pub fn knows_commit(cluster: &impl Cluster, release: &Release, stacks: &[ObjectId]) -> bool {
    let Some(applier) = release.applied_by.as_ref().and_then(|id| cluster.kustomization(id)) else {
        return true;
    };
    let (versions, attempted) = (
        source::versions(cluster, &applier.source()),
        &applier.object.status.last_attempted_revision,
    );
    let Some(version) = versions.iter().find(|it| it.record.artifact.revision == *attempted) else {
        return versions.is_empty();
    };
    let has_commit = |id: &ObjectId| {
        let versions = source::versions(cluster, id);
        cluster.source(id).is_none_or(|it| it.spec.suspend || it.fails())
            || version.commits.iter().all(|commit| source::has_reached(&versions, commit))
    };
    let mut read = stacks.iter().filter_map(|id| cluster.progress(id));
    read.all(|it| it.revisions.iter().all(|(source, _)| has_commit(source)))
}

/// Whether a health check would pass on the release's old values. It is built on `stacks`.
pub fn values_will_change(cluster: &impl Cluster, release: &Release, stacks: &[ObjectId]) -> bool {
    let applier = release.applied_by.as_ref().and_then(|id| cluster.kustomization(id));
    // A run that repeats one whose checks have passed brings no new values.
    let is_new = applier.is_some_and(|it| {
        let status = &it.object.status;
        // No check passes on a failed release, and a pause would make Helm try its values again.
        let is_retry = release.failure.is_some() && status.last_attempted_revision == it.applied;
        let is_unchecked = Writer::of_kustomization(cluster, &it, None).has_more
            || it.applied != status.last_applied_revision;
        it.has_new_spec() || (is_unchecked && !is_retry)
    });
    is_new && stacks.iter().any(|id| cluster.progress(id).is_some_and(|it| it.is_pending))
}

/// Gives the releases for which a commit can change the chart at `id` without an edit of the release.
pub fn chart_users(cluster: &impl Cluster, id: &ObjectId) -> Vec<Arc<Release>> {
    let follows_commits = |it: &SourceState| {
        id.kind != "HelmChart" || it.parent().is_some() || flux::applied_by(&it.meta).is_some()
    };
    if !cluster.source(id).is_some_and(|it| follows_commits(&it)) {
        return Vec::new();
    }
    let mut users = cluster.users(id);
    users.retain(|it| !it.spec.suspend && cluster.may_pause(it));
    users
}
