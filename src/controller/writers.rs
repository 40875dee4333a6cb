//! Observes the Kustomization and the set that write a stack or a set.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use super::index::Interest;
use super::inputs::Seen;
use super::queue::Wake;
use super::runner::Interrupt;
use super::watches::{Consumer, WatchedSet};
use crate::api::{Failure, Meta, ObjectId, ValueStackSet, flux};
use crate::cluster::{Detail, Watched};
use crate::plan::set::stack_hold;
use crate::plan::writer::{self, KustomizationState, Reading, Rest};
use crate::render::set::marks;

/// No watch tells of a set in another shard.
const SET_POLL: Duration = Duration::from_secs(2);

pub struct Writers<'a> {
    cx: &'a Context,
    /// This object is woken when a writer moves on.
    who: &'a ObjectId,
    as_of: Instant,
    kustomization: Option<ObjectId>,
}

impl<'a> Writers<'a> {
    pub fn new(cx: &'a Context, who: &'a ObjectId, meta: &Meta, as_of: Instant) -> Self {
        Self { cx, who, as_of, kustomization: flux::applied_by(meta) }
    }

    /// `published` has the revisions that are in the cluster, and `affected` gives what a change may mend.
    pub async fn rest(
        &self,
        seen: &Seen,
        published: &HashMap<ObjectId, String>,
        affected: impl Fn() -> HashSet<ObjectId>,
    ) -> Result<Rest, Failure> {
        let Some(state) = self.own(self.as_of).await? else { return Ok(Rest::Unguarded) };
        let source = state.source();
        let Some(revision) = seen.artifacts.get(&source).and_then(|read| read.revision.as_deref())
        else {
            return Ok(Rest::Unguarded);
        };
        let recent = self.cx.watches.sources(&source.kind).get(&source).map(|it| it.recent.clone());
        let rest = state.rest(&Reading {
            home: &self.who.namespace,
            as_of: self.as_of,
            revision,
            recent: &recent.unwrap_or_default(),
            published: published.get(&source).map(String::as_str),
        });
        let is_deadlock =
            matches!(rest, Rest::Behind(..)) && self.is_deadlock(state, affected).await?;
        Ok(if is_deadlock { Rest::Unguarded } else { rest })
    }

    /// Checks `rest` again for a result with an edit in it. Flux records an attempt before it
    /// applies anything, so this must be the last read.
    pub async fn confirm_edit(&self, rest: Rest) -> Result<Rest, Failure> {
        if !matches!(rest, Rest::Applied(_) | Rest::Behind(_, Some(_))) {
            return Ok(rest);
        }
        let hold =
            self.own(Instant::now()).await?.and_then(|it| it.hold_for_edit(&self.who.namespace));
        Ok(match (hold, rest) {
            (None, rest) => rest,
            (Some(_), Rest::Behind(hold, _)) | (Some(hold), _) => Rest::Behind(hold, None),
        })
    }

    /// A stack that a set makes gets its edits from that set, and so waits for it and then for the
    /// set's Kustomization. It is `None` once the set is done with the commits that were read.
    pub async fn wait_for_set(
        &mut self,
        stack: &Meta,
        seen: &Seen,
    ) -> Result<Option<Rest>, Interrupt> {
        let Some(id) = marks::owner(stack).filter(|_| !seen.artifacts.is_empty()) else {
            return Ok(None);
        };
        let local = self.cx.watches.sets.get(&id).map(|set| set.object.clone());
        let set = if local.is_some() { local.clone() } else { self.set_elsewhere(&id).await? };
        let by = set.and_then(|set| flux::applied_by(&set.metadata));
        self.kustomization = by.or(self.kustomization.take());
        let Some(set) = local else { return Ok(None) };

        let state =
            self.own(self.as_of).await?.filter(|it| seen.artifacts.contains_key(&it.source()));
        let (vouched, applied_at) = state.map(|it| (it.source(), it.applied_at)).unzip();
        let sources = set.spec.source_refs().map(|source| source.id(&id.namespace));
        let shared = sources.filter(|source| Some(source) != vouched.as_ref());
        let shared: Vec<_> = shared.filter_map(|source| seen.artifacts.get(&source)).collect();
        if applied_at.is_none() && shared.is_empty() {
            return Ok(None);
        }
        self.cx.index.subscribe(self.who, &id, Interest::Object);
        let progress = self.cx.watches.progress.get(&id).filter(|progress| {
            Some(progress.as_of) >= applied_at
                && shared.iter().all(|read| {
                    progress
                        .revisions
                        .get(&read.id)
                        .is_none_or(|it| Some(it) == read.revision.as_ref())
                })
        });
        let Some(progress) = progress else {
            // A commit that touches none of the set's files does not wake it.
            if !self.cx.index.queue(&id.kind).is_outstanding(&id) {
                self.cx.index.wake(&id, Wake::Input);
            }
            return Err(Interrupt::Wait(None));
        };
        if progress.behind.as_ref().is_none_or(|behind| behind.contains(self.who)) {
            return Ok(Some(Rest::Behind(stack_hold(&id), None)));
        }
        self.cx.index.unsubscribe(self.who, &id, &Interest::Object);
        Ok((progress.applied_at > Some(self.as_of)).then_some(Rest::Reread))
    }

    /// Only the status tells of a set that another process runs.
    async fn set_elsewhere(&self, id: &ObjectId) -> Result<Option<Arc<ValueStackSet>>, Interrupt> {
        if !self.cx.sees(&id.namespace) {
            return Ok(None);
        }
        let found = self.cx.api.get(&self.cx.watches.sets.path(id), Detail::Whole).await;
        let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
        let set = found.map(|raw| WatchedSet::decode(raw, None).object);
        if set
            .as_ref()
            .is_some_and(|set| set.status.header.observed_generation != set.metadata.generation)
        {
            return Err(Interrupt::Wait(Some(Instant::now() + SET_POLL)));
        }
        Ok(set)
    }

    async fn own(&self, as_of: Instant) -> Result<Option<Arc<KustomizationState>>, Failure> {
        let Some(id) = &self.kustomization else { return Ok(None) };
        self.read(id, as_of).await
    }

    async fn read(
        &self,
        id: &ObjectId,
        as_of: Instant,
    ) -> Result<Option<Arc<KustomizationState>>, Failure> {
        if !self.cx.sees(&id.namespace) {
            return Ok(None);
        }
        self.cx.index.subscribe(self.who, id, Interest::Object);
        let found = self.cx.watches.kustomizations.read(id, as_of).await;
        found.map_err(|error| error.failure(format_args!("read {id}")))
    }

    /// Whether the Kustomization is blocked by one whose health checks fail on what is `affected`.
    /// Holding the change that may mend them would then be a deadlock.
    async fn is_deadlock(
        &self,
        own: Arc<KustomizationState>,
        affected: impl Fn() -> HashSet<ObjectId>,
    ) -> Result<bool, Failure> {
        let mut unvisited = Vec::from_iter(self.kustomization.clone().map(|id| (id, own)));
        let mut visited: HashSet<_> = self.kustomization.iter().cloned().collect();
        while let Some((at, state)) = unvisited.pop() {
            let spec = &state.object.spec;
            match writer::ready_reason(&state.object.status) {
                Some(writer::DEPENDENCY_NOT_READY) => {
                    for next in spec.depends_on.iter().map(|next| next.id(&at.namespace)) {
                        if visited.insert(next.clone()) {
                            unvisited
                                .extend(self.read(&next, self.as_of).await?.map(|it| (next, it)));
                        }
                    }
                }
                Some(writer::HEALTH_CHECK_FAILED) if Some(&at) != self.kustomization.as_ref() => {
                    let ours = affected();
                    let checked = spec.health_checks.iter().map(|check| check.id(&at.namespace));
                    if checked.chain([at.clone()]).any(|it| it == *self.who || ours.contains(&it)) {
                        return Ok(true);
                    }
                }
                _ => {}
            }
        }
        Ok(false)
    }

    /// Gives the releases, the Kustomizations that apply them, and those that apply these in turn.
    pub fn with_ancestors(&self, releases: &[Consumer]) -> HashSet<ObjectId> {
        let mut found = HashSet::new();
        for (id, release) in releases {
            found.insert(id.clone());
            let mut next = release.applied_by.clone();
            while let Some(id) = next.filter(|id| found.insert(id.clone())) {
                let state = self.cx.watches.kustomizations.get(&id);
                next = state.and_then(|state| flux::applied_by(&state.object.metadata));
            }
        }
        found
    }
}
