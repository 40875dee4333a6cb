//! Flux's sources and ArtifactGenerators. A new artifact wakes only the readers whose files it changes.

use std::sync::Arc;
use std::time::Instant;

use crate::api::{ObjectId, names};
use crate::artifact::{Artifacts, Observer};
use crate::cluster::{Api, Change, Listener, Raw, Resource, Scope, Store, Watched};
use crate::controller::index::{Index, Topic};
use crate::controller::queue::Wake;
use crate::files::Pattern;
use crate::plan::kustomization::KustomizationState;
use crate::plan::source::{GeneratorState, SourceState};

/// The files of this many artifacts are kept for writers that are about to apply them.
const KEPT_ARTIFACTS: usize = 8;

impl Watched for SourceState {
    fn decode(raw: Raw, previous: Option<&Self>) -> Self {
        Self::new(raw.slim().object(), previous, Instant::now())
    }
}

impl Watched for GeneratorState {
    fn decode(raw: Raw, previous: Option<&Self>) -> Self {
        Self::new(raw.object(), previous)
    }
}

pub struct Readers(pub Arc<Index>);

impl Observer for Readers {
    fn reads(&self, source: &ObjectId) -> Vec<Vec<Pattern>> {
        self.0.reads(source)
    }

    fn arrived(&self, source: &ObjectId, fingerprint: &dyn Fn(&[Pattern]) -> Option<blake3::Hash>) {
        self.0.files_changed(source, fingerprint);
    }
}

pub fn listener(
    index: Arc<Index>,
    artifacts: Arc<Artifacts>,
    kustomizations: Arc<Store<KustomizationState>>,
) -> Listener<SourceState> {
    fn usability(source: &SourceState) -> impl PartialEq {
        (&source.availability, source.meta.annotation(names::SHARE_WITH))
    }
    Box::new(move |Change { id, old, new }| {
        let [before, now] = [old, new].map(|source| source?.recent.front());
        let is_new = before.map(|it| &it.artifact) != now.map(|it| &it.artifact);
        let is_usable_alike = old.map(usability) == new.map(usability);
        if !is_usable_alike {
            index.changed(id, if is_new { Wake::Artifact } else { Wake::Input });
        } else if let Some(artifact) =
            new.and_then(SourceState::artifact).filter(|_| is_new && index.has_readers(id))
        {
            artifacts.refresh(id, artifact);
        }
        if !is_usable_alike || before.map(Arc::as_ptr) != now.map(Arc::as_ptr) {
            index.changed(Topic::Progress(id.clone()), Wake::Input);
        }
        if is_new && old.is_some() {
            // Earlier artifacts serve only stacks whose Kustomizations are behind.
            let writers = kustomizations.find_all(|_| true);
            let latest = if writers.is_empty() { 1 } else { KEPT_ARTIFACTS };
            let recent =
                new.into_iter().flat_map(|new| &new.recent).map(|it| &it.artifact).enumerate();
            let kept = recent.filter(|(age, it)| {
                *age < latest || writers.iter().any(|(_, writer)| writer.applied == it.revision)
            });
            artifacts.keep_only(id, &kept.map(|(_, it)| it.digest.as_str()).collect::<Vec<_>>());
        }
    })
}

pub fn generators(api: &Api, index: &Arc<Index>, scope: Scope) -> Arc<Store<GeneratorState>> {
    let index = index.clone();
    let listener = move |Change { id, old, new }: Change<'_, GeneratorState>| {
        if old.map(GeneratorState::latest) != new.map(GeneratorState::latest) {
            index.changed(Topic::Progress(id.clone()), Wake::Input);
        }
    };
    Store::new(api, Resource::known(names::ARTIFACT_GENERATOR), scope, Box::new(listener))
}
