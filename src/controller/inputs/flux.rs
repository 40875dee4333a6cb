//! Reads Flux sources, and wakes their readers when the files that they use change.

use std::sync::Arc;
use std::time::Instant;

use super::Reader;
use crate::api::flux::Artifact;
use crate::api::{Failure, ObjectId, Reason, names};
use crate::artifact::{Artifacts, Observer, Snapshot};
use crate::cluster::kinds::{Applier, SourceState, Standing};
use crate::cluster::{Change, Index, Interest, Listener, Store, Wake};
use crate::files::Pattern;
use crate::render::{Source, missing_source};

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
    appliers: Arc<Store<Applier>>,
) -> Listener<SourceState> {
    fn standing(source: &SourceState) -> impl PartialEq {
        (&source.standing, source.meta.annotation(names::SHARE_WITH))
    }
    Box::new(move |Change { id, old, new }| {
        let artifact = new.and_then(SourceState::artifact);
        let is_new =
            old.and_then(|old| old.recent.front()) != new.and_then(|new| new.recent.front());
        if old.map(standing) != new.map(standing) {
            index.object_changed(id, &[], if is_new { Wake::Artifact } else { Wake::Input });
        } else if let Some(artifact) = artifact.filter(|_| is_new && index.has_readers(id)) {
            artifacts.refresh(id, artifact);
        }
        if is_new && old.is_some() {
            // Earlier artifacts serve only stacks that follow a Kustomization which is behind.
            let followers = appliers.find_all(|applier| {
                let reference = &applier.object.spec.source_ref;
                reference.name == id.name && reference.id(&applier.object.metadata.namespace) == *id
            });
            let recent = new.into_iter().flat_map(|new| &new.recent);
            let kept = recent.take(if followers.is_empty() { 1 } else { usize::MAX });
            artifacts.keep_only(id, &kept.map(|kept| kept.digest.as_str()).collect::<Vec<_>>());
        }
    })
}

impl Reader<'_> {
    pub(super) async fn artifact(
        &self,
        id: &ObjectId,
        patterns: &[Pattern],
    ) -> Result<Source, Failure> {
        let Self { sources, who, .. } = *self;
        if id.namespace != who.namespace {
            // Until access is granted, the reader's patterns must cause no download.
            self.check_access(id, async {
                let found = sources.flux(&id.kind).read(id, self.since).await?;
                Ok(found.map(|source| source.meta.clone()))
            })
            .await?;
        }
        sources.index.subscribe(who, id, Interest::Files(patterns.to_vec()));
        let state = sources.flux(&id.kind).read(id, self.since).await;
        let state = state.map_err(|error| error.failure(format_args!("read {id}")))?;
        let state = state.ok_or_else(|| missing_source(id))?;
        let newest = self.usable(id, &state)?;
        let pinned = self.pinned.filter(|(source, _)| *source == id).map(|(_, artifact)| artifact);
        let artifact = pinned.unwrap_or(newest);

        let download = sources.artifacts.request(id, artifact, patterns, self.held)?;
        let files = download.files(patterns);
        let mut seen = self.seen.lock();
        seen.downloads.push(download);
        let Some(files) = files else {
            seen.pending = true;
            return Err(Failure::new(Reason::SourceNotReady, format!("{id} is being downloaded")));
        };
        let files = files?;
        if pinned.is_none() {
            sources.index.note_files(who, id, patterns, files.fingerprint(patterns));
        }
        let revision = Some(artifact.revision.clone());
        let source = Source { id: id.clone(), meta: state.meta.clone(), revision, files };
        seen.artifacts.insert(id.clone(), source.clone());
        Ok(source)
    }

    fn usable<'s>(&self, id: &ObjectId, state: &'s SourceState) -> Result<&'s Artifact, Failure> {
        let name = || id.seen_from(&self.who.namespace);
        let mut seen = self.seen.lock();
        match &state.standing {
            Standing::Stale(why) => {
                seen.stale.push(format!("{} serves its last artifact: {why}", name()))
            }
            // A restart of source-controller empties every status for a while.
            Standing::Unusable { failed: false, .. } => {
                let deadline = state.unusable_since + self.sources.settings.artifact_grace;
                if deadline > Instant::now()
                    && self.known.iter().any(|input| input.source.to_string() == name())
                {
                    seen.pending = true;
                    seen.deadline =
                        Some(seen.deadline.map_or(deadline, |other| other.min(deadline)));
                }
            }
            Standing::Current | Standing::Unusable { .. } => {}
        }
        state.artifact().ok_or_else(|| state.standing.failure(id))
    }
}
