//! Reads a set's inputs and expands them, in step with the Kustomization that applies the set.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use super::current::{Set, objects};
use super::inventory::Inventory;
use crate::api::flux::{self, Artifact};
use crate::api::{Failure, InputSource, ObjectId, ObjectsRef, Reason, group_of};
use crate::controller::flux::FluxView;
use crate::controller::inputs::{KeptDownloads, ReadOptions, Reader, Seen};
use crate::controller::queue::Wake;
use crate::controller::runner::Interrupt;
use crate::controller::workers;
use crate::memory::Charge;
use crate::plan::Hold;
use crate::plan::rest::{EditCommits, ReadSource, Rest, WriterFacts};
use crate::plan::source::Record;
use crate::plan::vanished::RemovalTimer;
use crate::plan::writers::Applied;
use crate::render::set::{self, Row, marks};
use crate::render::{Inputs, Need, Step};
use crate::worker::{Death, Reply, Task};

/// What came of reading the inputs after the change at `changed_at`.
pub struct Expansion {
    pub changed_at: Instant,
    pub as_of: Instant,
    /// A hold comes with its end, if it has one.
    pub outcome: Result<Option<(Hold, Option<Instant>)>, Failure>,
    /// Whether the last rows are from this expansion.
    pub has_rows: bool,
    /// The last rows are right for these revisions. One is empty if they are right for none.
    pub revisions: Vec<(ObjectId, String)>,
    pub sources: Vec<InputSource>,
    pub stale: Vec<String>,
}

/// Owns the rows that were last let through. Objects are repaired from them during a hold or a failure.
#[derive(Default)]
pub struct Rows {
    last: Option<HeldRows>,
    /// The rows last changed with these artifacts.
    published: Vec<(ObjectId, Arc<Record>)>,
    /// The last rows were made from this generation.
    generation: i64,
    edit_commits: EditCommits,
    /// The `collect` axes asked for these objects when the last rows were made.
    collects: Vec<ObjectsRef>,
    downloads: KeptDownloads,
    removal: RemovalTimer,
}

/// Rows count against their namespace's memory for as long as they are held.
struct HeldRows {
    rows: Vec<Row>,
    _charge: Charge,
}

impl Deref for HeldRows {
    type Target = [Row];

    fn deref(&self) -> &[Row] {
        &self.rows
    }
}

type Expanded = Result<HeldRows, Failure>;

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
        let InStep { rows, hold, seen, changes } = read?;
        let mut hold = hold.map(|hold| (hold, None));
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
            self.generation = set.object.metadata.generation;
            sources =
                seen.artifacts.keys().map(|id| InputSource::new(id, &set.id.namespace)).collect();
            sources.sort_by_key(InputSource::to_string);
        }
        let revision =
            |it: &Record| if has_rows { it.artifact.revision.clone() } else { String::new() };
        let revisions = seen.artifacts.iter().map(|(id, it)| (id.clone(), revision(it))).collect();
        if has_rows && changes {
            self.published = Vec::from_iter(seen.artifacts);
        }
        let outcome = failure.filter(|_| hold.is_none()).map_or(Ok(hold), Err);
        Ok(Expansion {
            changed_at: set.wakes.changed_at,
            as_of: set.as_of,
            outcome,
            has_rows,
            revisions,
            sources,
            stale: seen.stale,
        })
    }

    async fn read_in_step(
        &mut self,
        set: &Set<'_>,
        inventory: &mut Inventory,
    ) -> Result<InStep, Interrupt> {
        set.cx.index.stop_waiting(&set.id);
        let (mut rows, mut seen) = self.read(set, &[]).await?;
        // A lagging watch must not hide a suspension, or pair an old spec with new files.
        let current = set.cx.watches.sets.read(&set.id, set.as_of).await;
        let current = current.map_err(|error| error.failure("read the set"))?;
        if current.is_none_or(|it| it.object.metadata.generation != set.object.metadata.generation)
        {
            return Err(Interrupt::Wait(None));
        }
        let changes =
            !seen.artifacts.is_empty() && would_change(set, inventory, rows.as_deref()).await;
        let waits = set.object.spec.wait_for_kustomization.unwrap_or(true) && !set.is_forced;
        let rest = if changes && waits {
            self.rest(set, &seen, &rows).await?
        } else {
            Rest::without_writers()
        };
        if rest.applied_at > Some(set.as_of) {
            set.cx.index.wake(&set.id, Wake::Input);
            return Err(Interrupt::Wait(None));
        }
        let hold = rest.blocked.clone().or(rest.behind).or(seen.download_hold.clone());
        let mut may_apply = rest.blocked.is_none() && rest.pins.is_some();
        if let Some(pins) = rest.pins.filter(|pins| may_apply && !pins.is_empty()) {
            match self.read(set, &pins).await {
                Ok(pinned @ (Ok(_), _)) => (rows, seen) = pinned,
                _ => may_apply = false,
            }
        }
        if seen.is_inconsistent {
            return Ok(InStep {
                rows: Ok(None),
                hold: Some(Hold::inputs_changing()),
                seen,
                changes,
            });
        }
        Ok(InStep { rows: if may_apply { rows.map(Some) } else { Ok(None) }, hold, seen, changes })
    }

    async fn rest(&mut self, set: &Set<'_>, seen: &Seen, rows: &Expanded) -> Result<Rest, Failure> {
        let (view, meta) = (FluxView::new(set.cx, Some(&set.id)), &set.object.metadata);
        let edited_at = (meta.generation != self.generation).then_some(set.wakes.edited_at);
        let own = flux::applied_by(meta).map(|by| Applied { by, edited_at, is_incidental: false });
        let read = seen.labelled.iter().filter_map(|(_, meta)| {
            let edited_at = meta.was_last_applied.then_some(set.wakes.edited_at);
            Some(Applied {
                by: flux::applied_by(meta)?,
                edited_at,
                is_incidental: !meta.was_last_applied,
            })
        });
        let source = |(id, newest): (&ObjectId, &Arc<Record>)| {
            let published = self.published.iter().filter(|(source, _)| source == id);
            ReadSource {
                published: published.map(|(_, it)| it.artifact.clone()).collect(),
                ..view.read_source(id, newest, seen)
            }
        };
        let writer_facts = WriterFacts {
            home: set.id.namespace.clone(),
            sources: seen.artifacts.iter().map(source).collect(),
            objects: own.into_iter().chain(read).collect(),
            downstream: downstream(set, rows),
            ..WriterFacts::default()
        };
        view.rest(&writer_facts, &mut self.edit_commits, set.as_of).await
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
            published: &self.published,
            pinned,
            ..ReadOptions::default()
        };
        let reader = Reader::new(set.cx, &set.id, set.as_of, options);
        match read_rows(set, &reader, needs).await {
            Ok(rows) => Ok((Ok(rows), reader.finish())),
            Err(Interrupt::Failed(failure)) => Ok((Err(failure), reader.finish())),
            Err(wait) => Err(wait),
        }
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

/// The rows that may be applied now, if there are any, and what holds the newest.
struct InStep {
    rows: Result<Option<HeldRows>, Failure>,
    hold: Option<Hold>,
    seen: Seen,
    changes: bool,
}

/// A second round follows if the templates turn out to use the content of an axis's files.
async fn read_rows(
    set: &Set<'_>,
    reader: &Reader<'_>,
    mut needs: Vec<Need>,
) -> Result<HeldRows, Interrupt> {
    let is_outdated = || {
        let now = set.cx.watches.sets.get(&set.id);
        now.is_none_or(|now| now.object.metadata.generation > set.object.metadata.generation)
    };
    let mut inputs = Arc::new(Inputs::new());
    loop {
        Arc::make_mut(&mut inputs).retain(|need, _| needs.contains(need));
        needs.retain(|need| !inputs.contains_key(need));
        let answers = reader.fetch_all(needs).await?;
        Arc::make_mut(&mut inputs).extend(answers);
        reader.check_moment(&inputs).await;
        check_kinds(set).await?;
        let task = Task::expand(&set.object);
        let answer = workers::run(set.cx, &set.id, task, inputs.clone(), is_outdated).await?;
        needs = match answer {
            (Reply::Rows(rows), mut charge) => {
                charge.resize(rows.iter().map(Row::weight).sum()).map_err(Failure::from)?;
                return Ok(HeldRows { rows, _charge: charge });
            }
            (Reply::Failed(failure), _) => return Err(failure.into()),
            (Reply::Step(ref step), _) if let Step::Needs(needs) = &**step => needs.clone(),
            _ => return Err(Death::Panicked.failure(&set.cx.options.limits).into()),
        };
    }
}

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
fn downstream(set: &Set<'_>, rows: &Expanded) -> Vec<(ObjectId, Option<ObjectId>)> {
    let made = || rows.iter().flat_map(|rows| objects(rows));
    let releases = made().flat_map(|object| set.cx.watches.releases.consumers(&object.output_id));
    releases
        .map(|it| (it.id.clone(), it.applied_by.clone()))
        .chain(made().map(|it| (it.id.clone(), None)))
        .collect()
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
