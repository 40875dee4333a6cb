//! A stack that a set makes gets its edits from that set, and so waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pass::{Pass, Stop};
use crate::api::{ObjectId, SetSpec, SetStatus, ValueStackSet, flux};
use crate::cluster::kinds::Decoded;
use crate::cluster::{Detail, Interest, Wake, Watched};
use crate::controller::inputs::Seen;
use crate::plan::{Hold, set as plan};
use crate::render::set::marks;

/// No watch tells of a set in another shard.
const POLL: Duration = Duration::from_secs(2);

pub enum Maker {
    /// Nothing to wait for but this Kustomization.
    Done(Option<ObjectId>),
    Behind(Hold),
}

impl Pass<'_> {
    /// How far the stack's set is, if it has one, with the commits that the stack has read.
    pub async fn maker(&self, seen: &Seen) -> Result<Maker, Stop> {
        let own = flux::applied_by(&self.stack.metadata);
        let Some(id) = marks::owner(&self.stack.metadata).filter(|_| !seen.artifacts.is_empty())
        else {
            return Ok(Maker::Done(own));
        };
        let Some(stored) = self.cx.sets.store.get(&id) else {
            let set = self.set_elsewhere(&id).await?;
            return Ok(Maker::Done(set.and_then(|set| flux::applied_by(&set.metadata)).or(own)));
        };
        let by = flux::applied_by(&stored.object.metadata);
        let mut applied = None;
        if let Some(by) = &by
            && let Some(applier) = self.cx.applier(self.id, by, self.since).await?
        {
            let source = applier.object.spec.source_ref.id(&by.namespace);
            applied =
                seen.artifacts.contains_key(&source).then_some((source, applier.applied_since));
        }
        Ok(match self.wait_for_set(&stored.object, applied, seen)? {
            Some(hold) => Maker::Behind(hold),
            None => Maker::Done(by.or(own)),
        })
    }

    /// `applied` is the source of the set's Kustomization, and when that last applied a revision.
    fn wait_for_set(
        &self,
        set: &ValueStackSet,
        applied: Option<(ObjectId, Instant)>,
        seen: &Seen,
    ) -> Result<Option<Hold>, Stop> {
        let (id, (vouched, applied_at)) = (set.id(), applied.unzip());
        let sources = set.spec.source_refs().map(|source| source.id(&id.namespace));
        let shared = sources.filter(|source| Some(source) != vouched.as_ref());
        let shared: Vec<_> = shared.filter_map(|source| seen.artifacts.get(&source)).collect();
        if applied_at.is_none() && shared.is_empty() {
            return Ok(None);
        }
        self.cx.index.subscribe(self.id, &id, Interest::Object);
        let progress = self.cx.sets.progress(&id).filter(|progress| {
            Some(progress.as_of) >= applied_at
                && shared.iter().all(|read| {
                    let theirs = progress.revisions.get(&read.id);
                    theirs.is_none() || theirs == read.revision.as_ref()
                })
        });
        let Some(progress) = progress else {
            // A commit that touches none of the set's files does not wake it.
            let queue = self.cx.index.queue(&id.kind);
            if !queue.wakes(&id).is_some_and(|wakes| wakes.outstanding) {
                queue.wake(&id, Wake::Input);
            }
            return Err(Stop::Wait(None));
        };
        if progress.behind.as_ref().is_none_or(|behind| behind.contains(self.id)) {
            return Ok(Some(plan::stack_hold(&id)));
        }
        self.cx.index.unsubscribe(self.id, &id, &Interest::Object);
        if progress.wrote_at > Some(self.since) {
            // What it wrote may be this very stack.
            return Err(self.start_over());
        }
        Ok(None)
    }

    /// Of a set that another process runs, only the status tells.
    async fn set_elsewhere(&self, id: &ObjectId) -> Result<Option<Arc<ValueStackSet>>, Stop> {
        if !self.cx.sees(&id.namespace) {
            return Ok(None);
        }
        let found = self.cx.api.get(&self.cx.sets.store.path(id), Detail::Whole).await;
        let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
        let set = found.map(|raw| Decoded::<SetSpec, SetStatus>::decode(raw, None).object);
        if set.as_ref().is_some_and(|set| set.status.observed_generation != set.metadata.generation)
        {
            return Err(Stop::Wait(Some(Instant::now() + POLL)));
        }
        Ok(set)
    }
}
