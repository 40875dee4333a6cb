//! Flux's objects as a pass sees them, and the writers' rest that follows from them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use parking_lot::Mutex;

use super::context::Context;
use super::index::{Interest, Topic};
use super::inputs::Seen;
use super::{graph, pauses};
use crate::api::{Failure, ObjectId, SourceKind, flux, names};
use crate::files::Pattern;
use crate::plan::kustomization::KustomizationState;
use crate::plan::progress::Progress;
use crate::plan::release::Release;
use crate::plan::rest::{self, EditCommits, ReadSource, Rest, WriterFacts};
use crate::plan::source::{GeneratorState, Record, SourceState};
use crate::plan::{Cluster, Flux, signal};
use crate::values;

/// A `Chart.yaml` is parsed in the pass itself, so only if it is small.
const LARGEST_CHART_FILE: u64 = 16 << 10;

/// Whoever looks at an object through this is woken by its progress.
pub struct FluxView<'a> {
    cx: &'a Context,
    who: Option<&'a ObjectId>,
    kustomizations: Mutex<HashSet<ObjectId>>,
}

impl<'a> FluxView<'a> {
    pub fn new(cx: &'a Context, who: Option<&'a ObjectId>) -> Self {
        Self { cx, who, kustomizations: Mutex::default() }
    }

    pub fn follow(&self, id: &ObjectId) {
        self.subscribe(Topic::Progress(id.clone()));
    }

    fn subscribe(&self, topic: Topic) {
        if let Some(who) = self.who {
            self.cx.index.subscribe(who, topic, Interest::Beside);
        }
    }

    /// Judges the writers by Kustomizations that the API server has confirmed. This must be a pass's
    /// last read, since Flux records each step before it edits anything.
    pub async fn rest(
        &self,
        writer_facts: &WriterFacts,
        known: &mut EditCommits,
        as_of: Instant,
    ) -> Result<Rest, Failure> {
        if writer_facts.objects.is_empty()
            && writer_facts.producers.is_empty()
            && writer_facts.sources.len() < 2
        {
            return Ok(Rest::without_writers());
        }
        let (started, mut confirmed) = (Instant::now(), HashSet::new());
        let has_edits = writer_facts.objects.iter().any(|it| it.edited_at.is_some());
        loop {
            let mut commits = known.clone();
            let rest = rest::rest(self, writer_facts, &mut commits, Instant::now());
            let open: Vec<_> = self.kustomizations.lock().difference(&confirmed).cloned().collect();
            if open.is_empty() {
                *known = commits;
                return Ok(rest);
            }
            let reads = open.iter().map(|id| async move {
                let is_editor = has_edits
                    && writer_facts.objects.iter().any(|it| it.by == *id && it.edited_at.is_some());
                let found = self
                    .cx
                    .watches
                    .kustomizations
                    .read(id, if is_editor { started } else { as_of })
                    .await;
                found.map_err(|error| error.failure(format_args!("read {id}")))
            });
            try_join_all(reads).await?;
            confirmed.extend(open);
        }
    }

    /// Describes a source that a pass has read.
    pub fn read_source(&self, id: &ObjectId, newest: &Record, seen: &Seen) -> ReadSource {
        let recent =
            self.source(id).filter(|_| seen.download_hold.is_some()).map(|it| it.recent.clone());
        let digests = recent.into_iter().flatten().map(|it| it.artifact.digest.clone());
        let late =
            digests.filter(|digest| self.cx.watches.artifacts.files(id, digest, &[]).is_none());
        ReadSource {
            id: id.clone(),
            newest: newest.artifact.clone(),
            published: Vec::new(),
            late: late.collect(),
        }
    }
}

impl Flux for FluxView<'_> {
    fn kustomization(&self, id: &ObjectId) -> Option<Arc<KustomizationState>> {
        if self.cx.sees(&id.namespace) && self.kustomizations.lock().insert(id.clone()) {
            self.follow(id);
        }
        self.cx.watches.kustomizations.get(id)
    }

    fn waiting_kustomizations(&self) -> Vec<Arc<KustomizationState>> {
        let found = self.cx.watches.kustomizations.find_all(|it| {
            let spec = &it.object.spec;
            spec.wait || !spec.health_checks.is_empty() || !spec.depends_on.is_empty()
        });
        found.into_iter().map(|(_, state)| state).collect()
    }

    fn source(&self, id: &ObjectId) -> Option<Arc<SourceState>> {
        self.follow(id);
        SourceKind::is_flux(&id.kind).then(|| self.cx.watches.sources(&id.kind).get(id)).flatten()
    }

    fn generator(&self, id: &ObjectId) -> Option<Arc<GeneratorState>> {
        self.follow(id);
        self.cx.watches.generators.get(id)
    }
}

impl Cluster for FluxView<'_> {
    fn release(&self, id: &ObjectId) -> Option<Arc<Release>> {
        self.follow(id);
        self.cx.watches.releases.store.get(id)
    }

    fn find_releases(&self, is_wanted: impl Fn(&Release) -> bool) -> Vec<Arc<Release>> {
        let found = self.cx.watches.releases.store.find_all(|it| is_wanted(it));
        found.into_iter().map(|(_, release)| release).collect()
    }

    fn users(&self, id: &ObjectId) -> Vec<Arc<Release>> {
        self.cx.watches.releases.consumers(id)
    }

    fn may_pause(&self, release: &Release) -> bool {
        pauses::may_pause(self.cx, release)
    }

    fn stacks_of(&self, release: &Release) -> Vec<ObjectId> {
        graph::stacks_of(self.cx, release)
    }

    fn reads(&self, stack: &ObjectId, input: &ObjectId) -> bool {
        let stack = self.cx.watches.stacks.get(stack);
        stack.is_some_and(|it| graph::reads(self.cx, &it.object).any(|read| read.may_cover(input)))
    }

    fn is_taking(&self, release: &Release, stack: &ObjectId) -> bool {
        let stack = self.cx.watches.stacks.get(stack).filter(|it| it.object.spec.signals());
        let Some(output) = stack.map(|it| it.object.output_id()) else { return false };
        let meta = graph::watched(self.cx, &output);
        let token = meta.as_ref().and_then(|it| it.annotation(names::TOKEN));
        release.has_open_request
            || token
                .is_some_and(|token| !release.was_signalled(&signal::annotation(&output), token))
    }

    fn progress(&self, stack: &ObjectId) -> Option<Arc<Progress>> {
        self.follow(stack);
        self.cx.watches.progress.get(stack)
    }

    /// If it has a pass to come, the end of that pass wakes the viewer.
    fn awaits_pass(&self, id: &ObjectId) -> bool {
        let is_outstanding = || self.cx.index.queue(&id.kind).is_outstanding(id);
        is_outstanding() && {
            self.subscribe(Topic::Pass(id.clone()));
            is_outstanding()
        }
    }

    fn applied_by(&self, input: &ObjectId) -> Option<ObjectId> {
        flux::applied_by(&*graph::watched(self.cx, input)?)
    }

    fn is_incoming(&self, chart: &ObjectId) -> bool {
        self.source(chart).is_some_and(|it| self.cx.incoming.has(chart, &it))
    }

    fn chart_version(&self, source: &ObjectId, digest: &str, path: &str) -> Option<String> {
        let path = Pattern::new(&format!("{path}/Chart.yaml")).ok()?;
        let files = self.cx.watches.artifacts.files(source, digest, std::slice::from_ref(&path))?;
        let text = files.get(path.as_str()).filter(|it| it.size < LARGEST_CHART_FILE)?;
        let limits =
            values::Limits { nodes: LARGEST_CHART_FILE as usize, ..self.cx.engine.limits.tree() };
        let manifest = values::parse(&text.bytes, Arc::default(), false, limits).ok()?;
        Some(manifest.get("version")?.as_str()?.to_owned())
    }
}
