//! Reads the files of a Flux source. No pass waits on a download: it is woken when that ends.

use std::sync::Arc;
use std::time::Instant;

use super::{KeptDownloads, Reader};
use crate::api::flux::{Artifact, Availability};
use crate::api::{Failure, InputSource, ObjectId};
use crate::controller::heavy;
use crate::controller::index::Interest;
use crate::controller::runner::Interrupt;
use crate::files::{Files, Pattern};
use crate::plan::rest::download_hold;
use crate::plan::source::{self, SourceState};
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
        let pinned = self.options.pinned.iter().find(|(source, _)| source == id).map(|(_, it)| it);
        let (artifact, files) =
            match (self.download_files(id, pinned.unwrap_or(newest), patterns)?, pinned) {
                (Ok(files), Some(pinned)) => (pinned, files),
                (Ok(files), None) => {
                    let (searched, wanted) = (files.clone(), patterns.to_vec());
                    let search = move || {
                        searched.check_search(&wanted).map(|()| searched.fingerprint(&wanted))
                    };
                    // The render refuses a search that is too long.
                    let search =
                        heavy::run(&who.namespace, !files.is_quick_search(patterns), search);
                    let queue = cx.index.queue(&who.kind);
                    if let Some(Ok(hash)) = queue.aside_if_slow(who, search).await {
                        cx.index.note_files(who, id, patterns, hash);
                    }
                    (newest, files)
                }
                (Err(due), None) if due <= Instant::now() => {
                    self.latest_arrived(id, &state, patterns)?
                }
                (Err(due), _) => return Err(Interrupt::Wait(Some(due))),
            };
        let record = state.recent.iter().find(|it| source::is_same(&it.artifact, artifact));
        self.seen.lock().artifacts.extend(record.map(|record| (id.clone(), record.clone())));
        let revision = Some(artifact.revision.clone());
        Ok(Source { id: id.clone(), meta: state.meta.clone(), revision, files })
    }

    /// Gives the files, or else the time until which they are worth waiting for.
    fn download_files(
        &self,
        id: &ObjectId,
        artifact: &Artifact,
        patterns: &[Pattern],
    ) -> Result<Result<Arc<Files>, Instant>, Failure> {
        let (artifacts, mut none) = (&self.cx.watches.artifacts, KeptDownloads::default());
        let mut kept = self.downloads.lock();
        let kept = kept.as_deref_mut().unwrap_or(&mut none);
        if artifacts.is_busy(id, &artifact.digest) {
            return Ok(Err(kept.wait()));
        }
        let download = artifacts.request(id, artifact, patterns, kept.earlier())?;
        let files = download.files(patterns);
        kept.add(download);
        Ok(files.transpose()?.ok_or_else(|| kept.wait()))
    }

    /// If commits come faster than they download, the newest is never here.
    fn latest_arrived<'s>(
        &self,
        id: &ObjectId,
        state: &'s SourceState,
        patterns: &[Pattern],
    ) -> Result<(&'s Artifact, Arc<Files>), Interrupt> {
        let published = self.options.published.iter().find(|(source, _)| source == id);
        let floor = state
            .recent
            .iter()
            .position(|it| published.is_some_and(|(_, published)| Arc::ptr_eq(it, published)));
        let mut recent = state
            .recent
            .iter()
            .take(floor.map_or(usize::MAX, |at| at + 1))
            .map(|it| &it.artifact)
            .peekable();
        let hold =
            recent.peek().map(|it| download_hold(&id.seen_from(&self.who.namespace), &it.revision));
        let found = recent
            .find_map(|it| Some((it, self.cx.watches.artifacts.files(id, &it.digest, patterns)?)));
        self.seen.lock().download_hold = hold;
        found.ok_or(Interrupt::Wait(None))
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
