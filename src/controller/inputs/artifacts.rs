//! Reads the files of a Flux source. No pass waits on a download: it is woken when that ends.

use std::time::Instant;

use super::Reader;
use crate::api::flux::{Artifact, Availability};
use crate::api::{InputSource, ObjectId};
use crate::controller::index::Interest;
use crate::controller::runner::Interrupt;
use crate::controller::watches::SourceState;
use crate::files::Pattern;
use crate::render::{Source, missing_source};

impl Reader<'_> {
    pub(super) async fn artifact(
        &self,
        id: &ObjectId,
        patterns: &[Pattern],
    ) -> Result<Source, Interrupt> {
        let Self { cx, who, as_of, .. } = *self;
        let store = cx.watches.sources(&id.kind);
        if id.namespace != who.namespace {
            // Until access is granted, the reader's patterns must cause no download.
            let meta = async { Ok(store.read(id, as_of).await?.map(|source| source.meta.clone())) };
            self.check_access(id, meta).await?;
        }
        cx.index.subscribe(who, id, Interest::Files(patterns.to_vec()));
        let state = store.read(id, as_of).await;
        let state = state.map_err(|error| error.failure(format_args!("read {id}")))?;
        let state = state.ok_or_else(|| missing_source(id))?;
        let newest = self.usable(id, &state)?;
        let pinned = self.options.pinned.iter().find(|(source, _)| source == id);
        let artifact = pinned.map_or(newest, |(_, artifact)| artifact);

        let mut kept = self.downloads.lock();
        let awaited = kept.as_ref().map_or(&[][..], |kept| kept.earlier());
        let download = cx.watches.artifacts.request(id, artifact, patterns, awaited)?;
        let files = download.files(patterns);
        kept.iter_mut().for_each(|kept| kept.add(download.clone(), files.is_none()));
        let files = files.ok_or(Interrupt::Wait(None))??;
        if pinned.is_none() {
            cx.index.note_files(who, id, patterns, files.fingerprint(patterns));
        }
        let revision = Some(artifact.revision.clone());
        let source = Source { id: id.clone(), meta: state.meta.clone(), revision, files };
        self.seen.lock().artifacts.insert(id.clone(), source.clone());
        Ok(source)
    }

    fn usable<'s>(&self, id: &ObjectId, state: &'s SourceState) -> Result<&'s Artifact, Interrupt> {
        let name = InputSource::new(id, &self.who.namespace);
        let grace_ends = state.usable_at + self.cx.options.artifact_grace.0;
        match &state.availability {
            Availability::Stale(why) => {
                self.seen.lock().stale.push(format!("{name} serves its last artifact: {why}"))
            }
            // A restart of source-controller empties every status for a while.
            Availability::Unusable { failed: false, .. }
                if grace_ends > Instant::now() && self.options.known.contains(&&name) =>
            {
                return Err(Interrupt::Wait(Some(grace_ends)));
            }
            Availability::Current | Availability::Unusable { .. } => {}
        }
        Ok(state.artifact().ok_or_else(|| state.availability.failure(id))?)
    }
}
