//! Reads a set's inputs and expands them, in step with the Kustomization that applies the set.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::current::{Set, objects};
use super::inventory::Inventory;
use crate::api::flux::Artifact;
use crate::api::{Failure, InputSource, ObjectId, ObjectsRef, Reason, group_of};
use crate::controller::heavy;
use crate::controller::inputs::{KeptDownloads, ReadOptions, Reader, Seen};
use crate::controller::queue::Wake;
use crate::controller::runner::Interrupt;
use crate::controller::writers::Writers;
use crate::plan::Hold;
use crate::plan::settle::Dropped;
use crate::plan::vanished::RemovalTimer;
use crate::plan::writer::Rest;
use crate::render::set::{self, Lines, Row, marks};

/// What came of reading the inputs after the change at `changed_at`.
pub struct Expansion {
    pub changed_at: Instant,
    pub as_of: Instant,
    /// A hold comes with its end, if it has one.
    pub verdict: Result<Option<(Hold, Option<Instant>)>, Failure>,
    /// Whether the last rows are from this expansion.
    pub has_rows: bool,
    pub revisions: HashMap<ObjectId, String>,
    pub sources: Vec<InputSource>,
    pub stale: Vec<String>,
}

/// Owns the rows that were last let through. Objects are repaired from them during a hold or a failure.
#[derive(Default)]
pub struct Rows {
    last: Option<Vec<Row>>,
    /// The last rows that nothing held were made from these revisions.
    revisions: HashMap<ObjectId, String>,
    /// The `collect` axes asked for these objects when the last rows were made.
    collects: Vec<ObjectsRef>,
    downloads: KeptDownloads,
    dropped: Dropped,
    removal: RemovalTimer,
}

type Expanded = Result<Vec<Row>, Failure>;

impl Rows {
    pub fn last(&self) -> Option<&[Row]> {
        self.last.as_deref()
    }

    pub async fn expand(
        &mut self,
        set: &Set<'_>,
        inventory: &mut Inventory,
    ) -> Result<Expansion, Interrupt> {
        let read = self.read_in_step(set, inventory).await;
        self.downloads.end_pass();
        let (rows, mut hold, seen) = read?;
        // Inputs are read one by one, so the rows could mix two moments. The next pass is due already.
        if self.dropped.drops(set.last_change() > set.wakes.changed_at) {
            return Err(Interrupt::Wait(None));
        }
        let (mut rows, failure) =
            rows.map_or_else(|failure| (None, Some(failure)), |rows| (rows, None));
        if let Some(new) = rows.as_ref().filter(|_| !set.is_forced) {
            let gone = self.no_longer_collected(set, inventory, new).await;
            if let Some((vanished, due)) =
                self.removal.hold(gone, set.object.spec.removal_delay(), Instant::now())
            {
                (rows, hold) = (None, Some((vanished, Some(due))));
            }
        }

        let has_rows = rows.is_some();
        let mut sources = set.object.status.sources.clone();
        if has_rows {
            (self.last, self.collects) = (rows, collects(set));
            sources =
                seen.artifacts.keys().map(|id| InputSource::new(id, &set.id.namespace)).collect();
            sources.sort_by_key(InputSource::to_string);
        }
        let revisions = seen.artifacts.into_iter().filter_map(|(id, it)| Some((id, it.revision?)));
        let revisions: HashMap<ObjectId, String> = revisions.collect();
        if has_rows && hold.is_none() {
            self.revisions.clone_from(&revisions);
        }
        let verdict = failure.filter(|_| hold.is_none()).map_or(Ok(hold), Err);
        Ok(Expansion {
            changed_at: set.wakes.changed_at,
            as_of: set.as_of,
            verdict,
            has_rows,
            revisions,
            sources,
            stale: seen.stale,
        })
    }

    /// Gives the rows that may be applied now, if there are any, and what holds the newest.
    async fn read_in_step(
        &mut self,
        set: &Set<'_>,
        inventory: &mut Inventory,
    ) -> Result<InStep, Interrupt> {
        let (mut rows, seen) = self.read(set, &[]).await?;
        let writers = Writers::new(set.cx, &set.id, &set.object.metadata, set.as_of);
        let waits = set.object.spec.wait_for_kustomization.unwrap_or(true) && !set.is_forced;
        let mut rest = Rest::Unguarded;
        if waits
            && !seen.artifacts.is_empty()
            && would_change(set, inventory, rows.as_deref()).await
        {
            rest = writers.rest(&seen, &self.revisions, || affected(set, &writers, &rows)).await?;
        }
        if let Rest::Behind(_, Some(pinned)) = &rest {
            rows = self.read(set, std::slice::from_ref(pinned)).await?.0;
        }
        // A lagging watch must not hide a suspension, or pair an old spec with new files.
        let current = set.cx.watches.sets.read(&set.id, set.as_of).await;
        let current = current.map_err(|error| error.failure("read the set"))?;
        if current.is_none_or(|it| it.object.metadata.generation != set.object.metadata.generation)
        {
            return Err(Interrupt::Wait(None));
        }
        Ok(match writers.confirm_edit(rest).await? {
            Rest::Unguarded | Rest::Applied(_) => (rows.map(Some), None, seen),
            Rest::Behind(hold, applied) => {
                (Ok(rows.ok().filter(|_| applied.is_some())), Some((hold, None)), seen)
            }
            Rest::Reread => {
                set.cx.index.wake(&set.id, Wake::Input);
                return Err(Interrupt::Wait(None));
            }
        })
    }

    async fn read(
        &mut self,
        set: &Set<'_>,
        pinned: &[(ObjectId, Artifact)],
    ) -> Result<(Expanded, Seen), Interrupt> {
        let needs = match set::needs(&set.object) {
            Ok(needs) => needs,
            Err(failure) => return Ok((Err(failure), Seen::default())),
        };
        let options = ReadOptions {
            account: set.object.spec.service_account_name.as_deref(),
            downloads: Some(&mut self.downloads),
            known: set.object.status.sources.iter().collect(),
            pinned,
        };
        let reader = Reader::new(set.cx, &set.id, set.as_of, options);
        let inputs = reader.fetch_all(needs).await?;
        let seen = reader.finish();
        if let Err(failure) = check_kinds(set).await {
            return Ok((Err(failure), seen));
        }
        let (object, engine) = (set.object.clone(), set.cx.engine.clone());
        let rows =
            heavy::run(true, move || set::expand(&object, &inputs, &engine, Lines::Drop)).await;
        let crashed =
            "expanding stopped on a fault in valfold; please report it with this set's spec";
        Ok((rows.unwrap_or_else(|| Err(Failure::new(Reason::TemplateFailed, crashed))), seen))
    }

    /// Names what a `collect` axis had for the last rows, and lacks for these.
    async fn no_longer_collected(
        &self,
        set: &Set<'_>,
        inventory: &mut Inventory,
        rows: &[Row],
    ) -> Vec<String> {
        let now: HashSet<&String> =
            rows.iter().take(1).flat_map(|row| row.collected.iter()).collect();
        if let Some(last) = &self.last {
            let before = last.iter().take(1).flat_map(|row| row.collected.iter());
            let asks_alike = self.collects == collects(set) && !rows.is_empty();
            return before.filter(|it| asks_alike && !now.contains(it)).cloned().collect();
        }
        // After a restart, only an axis that is empty shows that something may be missing.
        let is_suspect = !collects(set).is_empty()
            && now.is_empty()
            && would_change(set, inventory, Ok(rows)).await;
        Vec::from_iter(is_suspect.then(|| "a collect axis's earlier matches".to_owned()))
    }
}

type InStep = (Result<Option<Vec<Row>>, Failure>, Option<(Hold, Option<Instant>)>, Seen);

fn collects(set: &Set<'_>) -> Vec<ObjectsRef> {
    let axes = set.object.spec.matrix.iter().flat_map(|axis| &axis.objects);
    axes.filter(|axis| axis.collect).map(|axis| axis.reference.clone()).collect()
}

/// Deleting a CRD deletes its objects one by one, and meanwhile they can still be listed.
async fn check_kinds(set: &Set<'_>) -> Result<(), Failure> {
    let axes = set.object.spec.matrix.iter().filter_map(|axis| axis.objects.as_ref());
    let kinds = axes.map(|wanted| (&wanted.reference.api_version, &wanted.reference.kind));
    for (api_version, kind) in kinds.filter(|(version, _)| group_of(version).contains('.')) {
        if !set.kind_will_stay(api_version, kind).await? {
            let message = format!(
                "the cluster has no kind {kind} in {api_version}, or its CRD is being deleted; \
                 install the CRD or correct the name"
            );
            return Err(Failure::new(Reason::SourceNotFound, message));
        }
    }
    Ok(())
}

/// Gives what these rows may mend: their objects, and the releases that take values from them.
fn affected(set: &Set<'_>, writers: &Writers<'_>, rows: &Expanded) -> HashSet<ObjectId> {
    let made = || rows.iter().flat_map(|rows| objects(rows));
    let releases = made().flat_map(|object| set.cx.watches.releases.consumers(&object.output_id()));
    let mut found = writers.with_ancestors(&releases.collect::<Vec<_>>());
    found.extend(made().map(|object| object.id.clone()));
    found
}

/// Whether these rows would change objects that the set already has.
async fn would_change(
    set: &Set<'_>,
    inventory: &mut Inventory,
    rows: Result<&[Row], &Failure>,
) -> bool {
    let Ok(rows) = rows else { return inventory.places().next().is_some() };
    inventory.look(set, rows).await;
    let owned = inventory.owned(&set.id);
    let live: HashMap<_, _> = owned
        .iter()
        .map(|it| (it.address.clone(), it.live.meta.annotation(marks::APPLIED)))
        .collect();
    let wanted = objects(rows).map(|it| (it.address(), Some(it.hash.as_str()))).collect();
    !live.is_empty() && live != wanted
}
