//! Reads a set's inputs and expands them, in step with the Kustomization that applies the set.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::pass::{Pass, objects};
use crate::api::flux::{self, Artifact};
use crate::api::{Failure, Input, InputSource, ObjectId, Reason, group_of, names};
use crate::cluster::Wake;
use crate::cluster::kinds::Applier;
use crate::controller::heavy;
use crate::controller::inputs::fetch_all;
use crate::controller::inputs::{Reader, Seen};
use crate::plan::{Hold, in_step, set as plan};
use crate::render::set::{self, Lines, Row, marks};

/// Inputs that change faster than they can be read must not keep every row back.
const MOST_OVERTAKEN: u32 = 3;

/// It lasts until an input changes, or a retry or a removal is due.
pub struct Reading {
    /// The change that it answers.
    pub cause: Instant,
    pub as_of: Instant,
    pub standing: Standing,
    /// Whether the remembered rows are from this reading.
    pub has_rows: bool,
    pub revisions: HashMap<ObjectId, String>,
    pub sources: Vec<InputSource>,
    pub stale: Vec<String>,
}

pub enum Standing {
    Current,
    Held(Hold),
    Failed(Failure),
}

type Expanded = Result<Vec<Row>, Failure>;
/// The error says when to look again at the latest, if no watch wakes the set before.
type Awaited<T> = Result<T, Option<Instant>>;

/// A Kustomization that has not applied the revision which was read.
struct Behind {
    hold: Hold,
    /// The artifact that it has applied, if that is at hand and nothing later has been tried.
    applied: Option<(ObjectId, Artifact)>,
}

impl Pass<'_> {
    pub async fn read(&mut self) -> Awaited<Reading> {
        let (mut rows, seen) = self.expand(None).await?;
        let mut hold = None;
        match self.behind(&seen, &rows).await {
            Ok(None) => {}
            Ok(Some(behind)) => {
                if let Some((source, artifact)) = &behind.applied {
                    rows = self.expand(Some((source, artifact))).await?.0;
                }
                hold = Some(behind);
            }
            Err(failure) => rows = Err(failure),
        }
        self.memory.downloads.clear();
        // A lagging watch must not hide a suspension, or pair an old spec with new files.
        match self.cx.sets.store.read(self.id, self.since).await {
            Ok(Some(now)) if now.object.metadata.generation == self.set.metadata.generation => {}
            Ok(_) => return Err(None),
            Err(error) => rows = Err(error.failure("read the set")),
        }

        // Inputs are read one by one, so the rows could mix two moments. The next pass is due already.
        let input_changed = self.last_change() > self.wakes.changed_at;
        if self.memory.overtaken.drops(input_changed, MOST_OVERTAKEN) {
            return Err(None);
        }

        let may_apply = hold.as_ref().is_none_or(|behind| behind.applied.is_some());
        let (rows, standing) = match (rows, hold) {
            (rows, Some(behind)) => (rows.ok().filter(|_| may_apply), Standing::Held(behind.hold)),
            (Ok(rows), None) => (Some(rows), Standing::Current),
            (Err(failure), None) => (None, Standing::Failed(failure)),
        };
        let has_rows = rows.is_some();
        let mut sources = self.set.status.sources.clone();
        if let Some(rows) = rows {
            self.memory.rows = Some(Arc::new(rows));
            sources =
                seen.artifacts.keys().map(|id| InputSource::new(id, &self.id.namespace)).collect();
            sources.sort();
        }
        let revisions = seen.artifacts.into_iter().filter_map(|(id, it)| Some((id, it.revision?)));
        let revisions: HashMap<ObjectId, String> = revisions.collect();
        if matches!(standing, Standing::Current) {
            self.memory.revisions.clone_from(&revisions);
        }
        Ok(Reading {
            cause: self.wakes.changed_at,
            as_of: self.since,
            standing,
            has_rows,
            revisions,
            sources,
            stale: seen.stale,
        })
    }

    async fn expand(
        &mut self,
        pinned: Option<(&ObjectId, &Artifact)>,
    ) -> Awaited<(Expanded, Seen)> {
        let needs = match set::needs(&self.set) {
            Ok(needs) => needs,
            Err(failure) => return Ok((Err(failure), Seen::default())),
        };
        let input = |source: &InputSource| Input { source: source.clone(), ..Input::default() };
        let known: Vec<Input> = self.set.status.sources.iter().map(input).collect();
        let reader = Reader {
            sources: &self.cx.sources,
            releases: &self.cx.releases,
            who: self.id,
            since: self.since,
            account: self.set.spec.service_account_name.as_deref(),
            held: &self.memory.downloads,
            known: &known,
            pinned,
            seen: Default::default(),
        };
        let inputs = fetch_all(needs, &reader).await;
        let seen = reader.finish();
        if seen.pending {
            self.memory.downloads.extend(seen.downloads);
            return Err(seen.deadline);
        }
        if let Err(failure) = self.check_kinds().await {
            return Ok((Err(failure), seen));
        }
        let (set, engine) = (self.set.clone(), self.cx.engine.clone());
        let rows = heavy::run(true, move || set::expand(&set, &inputs, &engine, Lines::Drop)).await;
        let crashed =
            "expanding stopped on a fault in valfold; please report it with this set's spec";
        Ok((rows.unwrap_or_else(|| Err(Failure::new(Reason::TemplateFailed, crashed))), seen))
    }

    /// Deleting a CRD deletes its objects one by one, and meanwhile they can still be listed.
    async fn check_kinds(&self) -> Result<(), Failure> {
        let axes = self.set.spec.matrix.iter().filter_map(|axis| axis.objects.as_ref());
        let kinds = axes.map(|wanted| (&wanted.reference.api_version, &wanted.reference.kind));
        for (api_version, kind) in kinds.filter(|(version, _)| group_of(version).contains('.')) {
            if !self.kind_will_stay(api_version, kind).await? {
                let message = format!(
                    "the cluster has no kind {kind} in {api_version}, or its CRD is being deleted; \
                     install the CRD or correct the name"
                );
                return Err(Failure::new(Reason::SourceNotFound, message));
            }
        }
        Ok(())
    }

    pub async fn kind_will_stay(&self, api_version: &str, kind: &str) -> Result<bool, Failure> {
        let found = self.cx.api.kind_will_stay(api_version, kind).await;
        found.map_err(|error| error.failure(format_args!("look up {api_version}")))
    }

    async fn behind(&mut self, seen: &Seen, rows: &Expanded) -> Result<Option<Behind>, Failure> {
        let waits = self.set.spec.wait_for_kustomization.unwrap_or(true)
            && !seen.artifacts.is_empty()
            && !self.is_forced();
        let by = flux::applied_by(&self.set.metadata);
        let Some(by) = by.filter(|_| waits) else { return Ok(None) };
        // Flux records an attempt before it applies anything, so this read must be the later one.
        let Some(applier) = self.cx.applier(self.id, &by, Instant::now()).await? else {
            return Ok(None);
        };
        let source = applier.object.spec.source_ref.id(&by.namespace);
        let Some(revision) = seen.artifacts.get(&source).and_then(|read| read.revision.as_deref())
        else {
            return Ok(None);
        };
        let status = &applier.object.status;
        let moved_on = in_step::has_moved_on(status, &applier.applied);
        // What it has applied since the pass began may be newer than what the pass has read.
        let is_settled = !moved_on && applier.applied_since <= self.since;
        if (is_settled && applier.applied == revision) || !self.is_news(rows).await {
            return Ok(None);
        }
        if applier.applied_since > self.since {
            self.cx.index.queue(names::VALUE_STACK_SET).wake(self.id, Wake::Input);
        } else if applier.applied != revision
            && self
                .cx
                .is_deadlock(self.id, (&by, &applier), self.since, || self.affected(rows))
                .await?
        {
            return Ok(None);
        }
        let awaited = if moved_on { &status.last_attempted_revision } else { revision };
        let hold = plan::kustomization_hold(&by, &source.seen_from(&self.id.namespace), awaited);
        let artifact = self.applied_artifact(&source, &applier).filter(|_| is_settled);
        Ok(Some(Behind { hold, applied: artifact.map(|artifact| (source, artifact)) }))
    }

    /// What these rows may mend: their objects, and the releases that take values from them.
    fn affected(&self, rows: &Expanded) -> HashSet<ObjectId> {
        let made = || rows.iter().flat_map(|rows| objects(rows));
        let releases = made().flat_map(|object| self.cx.releases.consumers(&object.output_id()));
        let mut found = self.cx.with_appliers(&releases.collect::<Vec<_>>());
        found.extend(made().map(|object| object.id.clone()));
        found
    }

    /// If commits come faster than they are applied, the newest is never in step; the applied one is.
    fn applied_artifact(&self, source: &ObjectId, applier: &Applier) -> Option<Artifact> {
        let state = self.cx.sources.flux(&source.kind).get(source)?;
        let mut recent = state.recent.iter().map(|artifact| &artifact.revision);
        let applied = recent.position(|revision| *revision == applier.applied)?;
        // A first or a forced pass may have gone further, and there is no going back.
        let is_past = |newer: &Artifact| self.memory.revisions.get(source) == Some(&newer.revision);
        (!state.recent.iter().take(applied).any(is_past)).then(|| state.recent[applied].clone())
    }

    /// Whether these rows would change objects that the set already has.
    async fn is_news(&mut self, rows: &Expanded) -> bool {
        let Ok(rows) = rows else { return !self.memory.inventory.places.is_empty() };
        self.look(rows).await;
        let owned = self.memory.inventory.owned(self.id);
        let live: HashMap<_, _> = (owned.iter())
            .map(|it| (it.address.clone(), it.live.meta.annotation(marks::APPLIED)))
            .collect();
        let wanted = objects(rows).map(|it| (it.address(), Some(it.hash.as_str()))).collect();
        !live.is_empty() && live != wanted
    }
}
