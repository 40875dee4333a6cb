//! Flux's sources. A new artifact wakes only the readers whose files it changes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::api::flux::{Artifact, Availability, SourceStatus};
use crate::api::{Meta, ObjectId, names};
use crate::artifact::{Artifacts, Observer, Snapshot};
use crate::cluster::{Change, Listener, Raw, Store, Watched};
use crate::controller::index::Index;
use crate::controller::queue::Wake;
use crate::files::Pattern;
use crate::plan::writer::KustomizationState;

/// A Kustomization may be this many artifacts behind its source and still be followed.
const RECENT_ARTIFACTS: usize = 8;

pub struct SourceState {
    pub meta: Arc<Meta>,
    pub availability: Availability,
    /// It last had a usable artifact then.
    pub usable_at: Instant,
    /// These are its latest artifacts, newest first.
    pub recent: VecDeque<Artifact>,
}

impl SourceState {
    pub fn artifact(&self) -> Option<&Artifact> {
        self.recent.front().filter(|_| !matches!(self.availability, Availability::Unusable { .. }))
    }
}

impl Watched for SourceState {
    fn decode(raw: Raw, previous: Option<&Self>) -> Self {
        let status: SourceStatus = raw.status().unwrap_or_default();
        let availability = Availability::of(raw.metadata.generation, &status);
        let previous = previous.filter(|previous| previous.meta.uid == raw.metadata.uid);
        let mut recent = previous.map(|previous| previous.recent.clone()).unwrap_or_default();
        if let Some(artifact) = status.artifact {
            recent.retain(|known| known.revision != artifact.revision);
            recent.push_front(artifact);
            recent.truncate(RECENT_ARTIFACTS);
        }
        let usable_at = previous
            .filter(|previous| previous.artifact().is_none())
            .map_or_else(Instant::now, |previous| previous.usable_at);
        Self { meta: Arc::new(raw.metadata.slim()), availability, usable_at, recent }
    }
}

pub struct Readers(pub Arc<Index>);

impl Observer for Readers {
    fn wanted(&self, source: &ObjectId) -> Vec<Pattern> {
        self.0.patterns(source)
    }

    fn arrived(&self, source: &ObjectId, snapshot: Option<&Snapshot>) {
        self.0.files_changed(source, |patterns| {
            let snapshot = snapshot.filter(|snapshot| snapshot.covers(patterns))?;
            Some(snapshot.files.fingerprint(patterns))
        });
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
        let artifact = new.and_then(SourceState::artifact);
        let is_new =
            old.and_then(|old| old.recent.front()) != new.and_then(|new| new.recent.front());
        if old.map(usability) != new.map(usability) {
            index.changed(id, if is_new { Wake::Artifact } else { Wake::Input });
        } else if let Some(artifact) = artifact.filter(|_| is_new && index.has_readers(id)) {
            artifacts.refresh(id, artifact);
        }
        if is_new && old.is_some() {
            // Earlier artifacts serve only stacks that follow a Kustomization which is behind.
            let followers = kustomizations.find_all(|it| {
                let reference = &it.object.spec.source_ref;
                reference.name == id.name && reference.id(&it.object.metadata.namespace) == *id
            });
            let recent = new.into_iter().flat_map(|new| &new.recent);
            let kept = recent.take(if followers.is_empty() { 1 } else { usize::MAX });
            artifacts.keep_only(id, &kept.map(|kept| kept.digest.as_str()).collect::<Vec<_>>());
        }
    })
}
