//! Lists a group's writers for [`crate::plan::rest`]: Kustomizations, sets, upstream stacks and charts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::{Group, Member};
use crate::api::flux::{self, Artifact};
use crate::api::{ObjectId, names};
use crate::cluster::{Detail, Watched};
use crate::controller::context::Context;
use crate::controller::flux::FluxView;
use crate::controller::graph;
use crate::controller::runner::Interrupt;
use crate::controller::watches::{Progress, WatchedSet};
use crate::files::Pattern;
use crate::plan::Flux;
use crate::plan::group::Chart;
use crate::plan::release::Release;
use crate::plan::rest::Survey;
use crate::plan::source::SourceState;
use crate::plan::writers::{Applied, Producer};
use crate::render::set::marks;
use crate::values;

/// A `Chart.yaml` is parsed in the pass itself, so only if it is small.
const LARGEST_CHART_FILE: u64 = 16 << 10;
/// No watch tells of a set in another shard.
const SET_POLL: Duration = Duration::from_secs(2);

pub struct Surveyor<'a> {
    cx: &'a Context,
    flux: &'a FluxView<'a>,
    pub survey: Survey,
    /// These sets and stacks make the group's objects and inputs.
    pub producers: Vec<(ObjectId, Arc<Progress>)>,
}

impl<'a> Surveyor<'a> {
    pub fn new(cx: &'a Context, flux: &'a FluxView<'a>, home: &str) -> Self {
        Self {
            cx,
            flux,
            survey: Survey { home: home.to_owned(), ..Survey::default() },
            producers: Vec::new(),
        }
    }

    pub async fn add_stack(&mut self, member: &Member<'_>) -> Result<(), Interrupt> {
        let (stack, reading, reader) = (&member.stack, &member.newest, &member.state.reading);
        let edited_at = stack.latest_wakes().edited_at;
        self.survey.objects.extend(reading.objects.iter().cloned());
        for id in reading.seen.artifacts.keys() {
            self.add_source(member, id);
        }
        if let Some(set) = marks::owner(&stack.object.metadata) {
            self.add_set(&set, reading.is_spec_edited.then_some(edited_at)).await?;
        }
        for id in reading.upstream.iter().filter(|id| id.kind == names::VALUE_STACK) {
            let is_new =
                self.cx.watches.progress.get(id).is_some_and(|it| reader.lacks(it.applied_at));
            self.add_producer(id, is_new.then_some(edited_at));
        }
        for stack in graph::downstream(self.cx, &stack.id).iter().filter(|_| member.is_changing()) {
            let releases = self.cx.watches.releases.consumers(&stack.output_id());
            self.survey
                .guarded
                .extend(releases.iter().map(|it| (it.id.clone(), it.applied_by.clone())));
            // A held stack stays ready, so only one that fails can keep a health check waiting.
            if !stack.status.header.conditions.is_true(names::READY) {
                self.survey.guarded.push((stack.id(), flux::applied_by(&stack.metadata)));
            }
        }
        Ok(())
    }

    fn add_source(&mut self, member: &Member<'_>, id: &ObjectId) {
        let (seen, Survey { sources, objects, .. }) = (&member.newest.seen, &mut self.survey);
        let Some(newest) = seen.artifacts.get(id) else { return };
        let at = sources.iter().position(|it| it.id == *id).unwrap_or(sources.len());
        if at == sources.len() {
            sources.push(self.flux.read_source(id, newest, seen));
        }
        let published = member.state.reading.published().iter().find(|(source, _)| source == id);
        let inputs = member.stack.object.status.inputs.iter().filter(|_| member.is_changing());
        let recorded =
            inputs.filter(|it| it.source.id(&member.stack.id.namespace).as_ref() == Some(id));
        let recorded = recorded
            .filter_map(|it| {
                Some(Artifact { revision: it.revision.clone()?, ..Artifact::default() })
            })
            .next();
        sources[at].published.extend(published.map(|(_, it)| it.artifact.clone()).or(recorded));
        // A commit can point the source at another tag or branch.
        if published.is_some_and(|(_, it)| it.generation != newest.generation) {
            let by = self.flux.source(id).and_then(|it| flux::applied_by(&it.meta));
            objects.extend(by.map(|by| Applied {
                by,
                edited_at: Some(newest.arrived_at),
                is_incidental: false,
            }));
        }
    }

    pub async fn add_release(&mut self, release: &Release) -> Result<(), Interrupt> {
        let edited_at = release.has_paused_edit().then_some(release.edited_at);
        let others = release
            .inputs()
            .filter_map(|input| flux::applied_by(&*graph::watched(self.cx, &input)?));
        self.survey.objects.extend(others.map(|by| Applied {
            by,
            edited_at: None,
            is_incidental: false,
        }));
        self.survey.objects.extend(release.applied_by.clone().map(|by| Applied {
            by,
            edited_at,
            is_incidental: false,
        }));
        self.survey.appliers.extend(release.applied_by.clone());
        self.survey.guarded.push((release.id.clone(), release.applied_by.clone()));
        match &release.made_by {
            Some(set) => self.add_set(set, edited_at).await,
            None => Ok(()),
        }
    }

    /// A new chart counts as an edit if it `matters`: if the release is paused, or a commit changes its values.
    pub fn add_chart(&mut self, release: &Release, matters: bool) -> Chart {
        let source = release
            .chart_source()
            .filter(|_| release.applied_by.is_some() || release.made_by.is_some());
        let Some((id, chart)) = source.and_then(|id| Some((id.clone(), self.flux.source(&id)?)))
        else {
            return Chart::Same;
        };
        let Some(newest) = chart.recent.front() else { return Chart::Same };
        let is_new = matters && release.has_new_chart(&chart);
        let built =
            chart.recent.iter().take_while(|it| it.artifact.digest == newest.artifact.digest);
        let (built_at, before) =
            (built.clone().last().map(|it| it.arrived_at), chart.recent.get(built.count()));
        let is_edited = chart.artifact().is_none()
            || before.is_some_and(|it| it.generation != newest.generation);
        let edited_at = if chart.artifact().is_none() { Some(chart.usable_at) } else { built_at }
            .filter(|_| is_new);
        let by = flux::applied_by(&chart.meta);
        self.survey.objects.extend(by.map(|by| Applied {
            by,
            edited_at: edited_at.filter(|_| is_edited),
            is_incidental: true,
        }));
        let is_building = !newest.parents.is_empty() && !chart.fails() && !chart.spec.suspend;
        if is_building {
            self.survey.producers.push(Producer {
                id,
                revisions: newest.parents.clone(),
                edited_at,
            });
        }
        match is_new {
            true => Chart::Changed,
            false if matters && is_building && self.will_rebuild(&chart).unwrap_or(false) => {
                Chart::AboutToChange
            }
            false => Chart::Same,
        }
    }

    /// Whether a commit that a HelmChart has yet to see gives it a new chart.
    fn will_rebuild(&self, chart: &SourceState) -> Option<bool> {
        let (built, parent) = (chart.recent.front()?, chart.parent()?);
        let source = self.flux.source(&parent)?;
        let artifact = source
            .artifact()
            .filter(|it| built.parents.iter().all(|(_, revision)| *revision != it.revision))?;
        if chart.spec.reconcile_strategy == "Revision" {
            return Some(true);
        }
        let path = Pattern::new(&format!("{}/Chart.yaml", chart.spec.chart)).ok()?;
        let files = self.cx.watches.artifacts.files(
            &parent,
            &artifact.digest,
            std::slice::from_ref(&path),
        )?;
        let text = files.get(path.as_str()).filter(|it| it.size < LARGEST_CHART_FILE)?;
        let limits =
            values::Limits { nodes: LARGEST_CHART_FILE as usize, ..self.cx.engine.limits.tree() };
        let manifest = values::parse(&text.bytes, Arc::default(), false, limits).ok()?;
        Some(
            built.artifact.revision.split('+').next()
                != manifest.get("version")?.as_str()?.split('+').next(),
        )
    }

    /// What a set makes gets its edits from that set, and through it from the set's Kustomization.
    async fn add_set(
        &mut self,
        id: &ObjectId,
        edited_at: Option<Instant>,
    ) -> Result<(), Interrupt> {
        let set = match self.cx.watches.sets.get(id) {
            Some(set) => {
                self.add_producer(id, edited_at);
                Some(set.object.clone())
            }
            None if self.cx.sees(&id.namespace) => {
                // Only the status tells of a set that another process runs.
                let found = self.cx.api.get(&self.cx.watches.sets.path(id), Detail::Whole).await;
                let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
                let set = found.map(|raw| WatchedSet::decode(raw, None).object);
                if set.as_ref().is_some_and(|it| {
                    it.status.header.observed_generation != it.metadata.generation
                }) {
                    return Err(Interrupt::Wait(Some(Instant::now() + SET_POLL)));
                }
                set
            }
            None => None,
        };
        let by = set.and_then(|set| flux::applied_by(&set.metadata));
        self.survey.objects.extend(by.map(|by| Applied { by, edited_at, is_incidental: false }));
        Ok(())
    }

    fn add_producer(&mut self, id: &ObjectId, edited_at: Option<Instant>) {
        if let Some(known) = self.survey.producers.iter_mut().find(|it| it.id == *id) {
            known.edited_at = known.edited_at.max(edited_at);
            return;
        }
        self.flux.follow(id);
        let progress = self.cx.watches.progress.get(id).unwrap_or_default();
        self.survey.objects.extend(progress.objects.iter().cloned());
        self.survey.producers.push(Producer {
            id: id.clone(),
            revisions: progress.revisions.clone(),
            edited_at,
        });
        self.producers.push((id.clone(), progress));
    }
}

/// Describes all of the group's stacks and releases, and says how each release's chart stands.
pub async fn survey<'a>(
    flux: &'a FluxView<'a>,
    group: &'a Group<'a>,
) -> Result<(Surveyor<'a>, Vec<Chart>), Interrupt> {
    let stack = &group.own().stack;
    let mut surveyor = Surveyor::new(stack.cx, flux, &stack.id.namespace);
    for member in &group.members {
        surveyor.add_stack(member).await?;
    }
    let is_from_commit = |it: &Member<'_>| {
        it.is_changing() && !matches!(&it.newest.candidate, Some(Ok(it)) if it.is_by_hand)
    };
    let has_commit = group.members.iter().any(is_from_commit);
    let mut charts = Vec::new();
    for release in &group.releases {
        surveyor.add_release(release).await?;
        charts.push(surveyor.add_chart(release, has_commit || release.is_paused()));
    }
    Ok((surveyor, charts))
}
