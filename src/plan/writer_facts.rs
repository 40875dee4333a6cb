//! Lists what Flux applies and builds for a group's stacks and releases.

use std::time::Instant;

use super::group::Chart;
use super::release::Release;
use super::rest::{ReadSource, WriterFacts};
use super::source::{self, Record, SourceState, Version};
use super::writers::{Applied, Producer};
use super::{Cluster, Flux};
use crate::api::flux::{self, Artifact};
use crate::api::{Meta, ObjectId};

impl Applied {
    /// Describes an object that a stack reads. It differs from the last output's if it has a `changed_at`.
    pub fn input(flux: &impl Flux, meta: &Meta, changed_at: Option<Instant>) -> Option<Self> {
        let by = flux::applied_by(meta)?;
        // An edit by anyone else waits only for a writer that is in the middle of applying.
        let is_applying = || flux.kustomization(&by).is_some_and(|it| it.is_applying());
        let edited_at = changed_at.filter(|_| meta.was_last_applied || is_applying());
        Some(Self { by, edited_at, is_incidental: !meta.was_last_applied })
    }
}

impl WriterFacts {
    pub fn add_object(&mut self, by: Option<ObjectId>, edited_at: Option<Instant>) {
        self.objects.extend(by.map(|by| Applied { by, edited_at, is_incidental: false }));
    }

    pub fn has_edits(&self) -> bool {
        self.objects.iter().any(|it| it.edited_at.is_some())
            || self.producers.iter().any(|it| it.edited_at.is_some())
    }

    /// The stack's output last changed with `published`. After a restart only its revision is known,
    /// which the status has `recorded`.
    pub fn add_source(
        &mut self,
        flux: &impl Flux,
        read: ReadSource,
        newest: &Record,
        published: Option<&Record>,
        recorded: Option<&str>,
    ) {
        // A commit can point the source at another tag or branch.
        if published.is_some_and(|it| it.generation != newest.generation) {
            let by = flux.source(&read.id).and_then(|it| flux::applied_by(&it.meta));
            self.add_object(by, Some(newest.arrived_at));
        }
        let at = self.sources.iter().position(|it| it.id == read.id).unwrap_or_else(|| {
            self.sources.push(read);
            self.sources.len() - 1
        });
        let recorded = recorded.map(|it| Artifact { revision: it.into(), ..Artifact::default() });
        self.sources[at].published.extend(published.map(|it| it.artifact.clone()).or(recorded));
    }

    pub(super) fn add_release(&mut self, cluster: &impl Cluster, release: &Release) {
        release.inputs().for_each(|input| self.add_object(cluster.applied_by(&input), None));
        self.add_object(release.applied_by.clone(), release.paused_edit());
        self.appliers.extend(release.applied_by.clone());
        self.downstream.push((release.id.clone(), release.applied_by.clone()));
    }

    /// A new chart counts as an edit if it `matters`: if the release is paused, or a commit changes its values.
    pub(super) fn add_chart(
        &mut self,
        cluster: &impl Cluster,
        release: &Release,
        matters: bool,
    ) -> Option<Chart> {
        let is_managed = release.applied_by.is_some() || release.made_by.is_some();
        let id = release.chart_source().filter(|_| is_managed)?;
        let chart = cluster.source(&id)?;
        let newest = chart.recent.front()?;
        let is_new = matters && release.has_new_chart(&chart);
        let same =
            chart.recent.iter().take_while(|it| it.artifact.digest == newest.artifact.digest);
        let (changed_at, is_edited) = match chart.artifact() {
            None => (chart.usable_at, true),
            Some(_) => (
                same.clone().last()?.arrived_at,
                chart.recent.get(same.count()).is_some_and(|it| it.generation != newest.generation),
            ),
        };
        let edited_at = is_new.then_some(changed_at);
        self.objects.extend(flux::applied_by(&chart.meta).map(|by| Applied {
            by,
            edited_at: edited_at.filter(|_| is_edited),
            is_incidental: true,
        }));
        let is_building = !newest.parents.is_empty() && !chart.fails() && !chart.spec.suspend;
        let is_incoming = cluster.is_incoming(&id);
        if is_building {
            self.producers.push(Producer { id, revisions: newest.parents.clone(), edited_at });
        }
        if is_new {
            return Some(Chart::Changed);
        }
        (matters && (is_incoming || (is_building && will_rebuild(cluster, &chart)?)))
            .then_some(Chart::AboutToChange)
    }
}

impl WriterFacts {
    /// Whether the release's chart is built from a commit that the stacks or their writers have yet to fetch.
    pub(super) fn lacks_commit_of_chart(&self, flux: &impl Flux, release: &Release) -> bool {
        let parent = release.chart_source().and_then(|id| flux.source(&id)?.parent());
        let newest = parent.and_then(|id| source::versions(flux, &id).into_iter().next());
        let Some(Version { commits, .. }) = newest else { return false };
        let lacks = |id: &ObjectId, read: Option<&Artifact>| {
            let mut versions = source::versions(flux, id);
            let is_read =
                |it: &Version| read.is_none_or(|read| source::is_same(&it.record.artifact, read));
            versions.drain(..versions.iter().position(is_read).unwrap_or(0));
            flux.source(id).is_some_and(|it| !it.spec.suspend && !it.fails())
                && !commits.iter().all(|commit| source::has_reached(&versions, commit))
        };
        let mut writers = self.objects.iter().filter_map(|it| flux.kustomization(&it.by));
        self.sources.iter().any(|it| lacks(&it.id, Some(&it.newest)))
            || writers.any(|it| lacks(&it.source(), None))
    }
}

/// Whether a commit that a HelmChart has yet to see gives it a new chart.
fn will_rebuild(cluster: &impl Cluster, chart: &SourceState) -> Option<bool> {
    let (built, parent) = (chart.recent.front()?, chart.parent()?);
    let source = cluster.source(&parent)?;
    let is_unseen = |it: &&Artifact| built.parents.iter().all(|(_, seen)| *seen != it.revision);
    let artifact = source.artifact().filter(is_unseen)?;
    if chart.spec.reconcile_strategy == "Revision" {
        return Some(true);
    }
    let version = cluster.chart_version(&parent, &artifact.digest, &chart.spec.chart)?;
    Some(built.artifact.revision.split('+').next() != version.split('+').next())
}

/// Whether a release's chart is changing, or about to, without an edit of the release.
pub fn chart_moves(cluster: &impl Cluster, release: &Release) -> bool {
    let chart = release.chart_source().and_then(|id| Some((cluster.source(&id)?, id)));
    chart.is_some_and(|(it, id)| {
        release.has_new_chart(&it)
            || cluster.is_incoming(&id)
            || (!it.fails() && will_rebuild(cluster, &it) == Some(true))
    }) && !release.spec.suspend
        && cluster.may_pause(release)
}
