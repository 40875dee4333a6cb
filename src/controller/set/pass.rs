//! One pass over a set: read and expand if anything changed, apply or repair, prune, report.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Sets;
use super::apply::Known;
use super::inventory::Inventory;
use super::progress::Progress;
use super::read::{Reading, Standing};
use crate::api::{Failure, ObjectId, Place, Reason, SetStatus, ValueStackSet};
use crate::artifact::Download;
use crate::cluster::Wakes;
use crate::cluster::foreign::Account;
use crate::controller::context::{Context, timestamp};
use crate::controller::restraint::{Force, Overtaken};
use crate::controller::subject::{Subject, Update};
use crate::plan::set::{self as plan, Report};
use crate::render::set::{Address, Generated, Row};

/// Another controller that keeps undoing a field must not cause a storm of writes.
const REST_AFTER_REPAIR: Duration = Duration::from_secs(1);

/// What one pass leaves for the next. Losing it costs reads and restarts the removal delay.
pub struct Memory {
    /// As it was last seen, which after its deletion is all there is.
    pub set: Arc<ValueStackSet>,
    pub inventory: Inventory,
    /// The rows that were last applied, from which objects are repaired during a hold or a failure.
    pub rows: Option<Arc<Vec<Row>>>,
    pub reading: Option<Reading>,
    /// Of the last reading that nothing held.
    pub revisions: HashMap<ObjectId, String>,
    pub known: HashMap<Address, Known>,
    /// Since when no row has made each object.
    pub unwanted: HashMap<Address, Instant>,
    pub downloads: Vec<Arc<Download>>,
    pub deleted_at: Option<Instant>,
    pub overtaken: Overtaken,
    /// When to read again although nothing has changed.
    due: Option<Instant>,
    rest_until: Option<Instant>,
    wrote_at: Option<Instant>,
    failures: u32,
    force: Force,
}

impl Memory {
    /// A set that is created again under its name inherits the places of the old one.
    pub fn renew(earlier: Option<Box<Self>>, set: &Arc<ValueStackSet>) -> Box<Self> {
        let mut memory = match earlier {
            Some(same) if same.set.metadata.uid == set.metadata.uid => same,
            other => Box::new(Self {
                set: set.clone(),
                inventory: other.map(|other| other.inventory).unwrap_or_default(),
                rows: None,
                reading: None,
                revisions: HashMap::new(),
                known: HashMap::new(),
                unwanted: HashMap::new(),
                downloads: Vec::new(),
                deleted_at: None,
                overtaken: Overtaken::default(),
                due: None,
                rest_until: None,
                wrote_at: None,
                failures: 0,
                force: Force::new(&set.metadata),
            }),
        };
        (memory.set, memory.deleted_at) = (set.clone(), None);
        memory.inventory.places.extend(set.status.inventory.iter().cloned());
        memory
    }
}

pub struct Pass<'a> {
    sets: &'a Sets,
    pub cx: &'a Context,
    pub id: &'a ObjectId,
    pub set: Arc<ValueStackSet>,
    pub account: Account,
    pub wakes: Wakes,
    /// Everything that is read must be at least this recent.
    pub since: Instant,
    pub memory: &'a mut Memory,
}

pub fn objects(rows: &[Row]) -> impl Iterator<Item = &Generated> {
    rows.iter().flat_map(|row| row.objects.iter().flatten())
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        sets: &'a Sets,
        id: &'a ObjectId,
        wakes: Wakes,
        memory: &'a mut Memory,
    ) -> Self {
        let (cx, set) = (&*sets.cx, memory.set.clone());
        let account = cx.sources.account(&id.namespace, set.spec.service_account_name.as_deref());
        Self { sets, cx, id, set, account, wakes, since: wakes.changed_at, memory }
    }

    /// Returns when the next pass is due at the latest.
    pub async fn run(mut self, problem: Option<&Failure>) -> Option<Instant> {
        if problem.is_some() || self.set.spec.suspend {
            return self.rest(problem).await;
        }
        let started = Instant::now();
        let (after_edit, after_artifact) = self.set.spec.settle();
        let settling = self.wakes.unsettled.due(after_edit, after_artifact, started);
        if settling.is_some() && !self.is_forced() {
            return settling;
        }
        if self.memory.due.is_some_and(|due| due <= started) {
            (self.since, self.memory.reading) = (started, None);
        }
        // The set was read after the wakes, and may hold an edit or a request that they lack.
        let standing = self.memory.reading.take().filter(|it| it.cause == self.last_change());
        let is_fresh = standing.is_none();
        if !is_fresh && self.memory.rest_until > Some(started) {
            self.memory.reading = standing;
            return self.memory.rest_until;
        }
        let reading = match standing {
            Some(reading) => reading,
            None => match self.read().await {
                Ok(reading) => reading,
                Err(until) => return until,
            },
        };

        let (report, behind) = self.converge(&reading, is_fresh).await;
        if is_fresh {
            self.cx.index.prune(self.id);
            self.cx.metrics.reconciled(self.id, started.elapsed());
        }
        let behind = reading.has_rows.then_some(behind);
        self.announce_progress(reading.as_of, reading.revisions.clone(), behind);
        self.memory.reading = Some(reading);
        let retry = self.record(plan::status(&self.set, report, &timestamp())).await;
        retry.into_iter().chain(self.memory.due).min()
    }

    /// Also gives the objects that are not as the rows have them.
    async fn converge(&mut self, reading: &Reading, is_fresh: bool) -> (Report, HashSet<ObjectId>) {
        let last = self.memory.rows.clone();
        let rows = last.as_deref().map_or(&[][..], Vec::as_slice);
        let wanted = self.look(rows).await;
        let (failed, writes) = self.apply(rows).await;
        if writes > 0 {
            self.memory.wrote_at = Some(Instant::now());
            self.memory.rest_until = (!is_fresh).then(|| Instant::now() + REST_AFTER_REPAIR);
            let reason = if is_fresh { "Applied" } else { "Repaired" };
            self.subject().inform(reason, format!("wrote {writes} of the set's objects"));
        }
        let mut strays = self.strays(rows, &failed);
        let pruned = match &reading.standing {
            Standing::Current => self.prune(&mut strays, &wanted, reading.as_of).await,
            Standing::Held(hold) => {
                let gone: HashSet<&Address> = strays.doomed.iter().map(|it| &it.address).collect();
                self.memory.unwanted.retain(|address, _| gone.contains(address));
                Ok(Some((hold.clone(), None)))
            }
            Standing::Failed(failure) => {
                self.memory.unwanted.clear();
                Err(failure.clone())
            }
        };
        let (hold, prune_at) = pruned.clone().ok().flatten().unzip();
        let failure = pruned.err().or_else(|| plan::summarise(&failed, rows.len()));
        if is_fresh || failure.is_none() {
            self.memory.failures = failure.as_ref().map_or(0, |_| self.memory.failures + 1);
        }
        let retry =
            failure.as_ref().and_then(|it| self.cx.retry_at(it.reason, self.memory.failures));
        let pending = self.memory.due.filter(|_| !is_fresh && retry.is_some());
        self.memory.due = [retry, pending, prune_at.flatten()].into_iter().flatten().min();

        let failing = failed.iter().flat_map(|(row, _)| row.objects.iter().flatten());
        let behind = failing.map(|object| object.id.clone());
        let behind =
            behind.chain(strays.kept.into_iter().chain(strays.doomed).map(|it| it.address.1));
        let report = Report {
            failure,
            hold,
            stale: reading.stale.clone(),
            rows: last.is_some().then(|| (rows.len(), plan::failed_rows(&failed))),
            inventory: self.memory.inventory.places.iter().cloned().collect(),
            sources: reading.sources.clone(),
        };
        (report, behind.collect())
    }

    /// Brings the inventory up to date, and returns where these rows have objects.
    pub async fn look(&mut self, rows: &[Row]) -> BTreeSet<Place> {
        let wanted = objects(rows).map(Generated::place).collect();
        self.memory.inventory.look(self.cx, self.id, &self.account, &wanted).await;
        wanted
    }

    /// A set that is suspended, or whose spec cannot be read, writes only its status.
    async fn rest(&mut self, problem: Option<&Failure>) -> Option<Instant> {
        self.memory.inventory.close();
        self.memory.unwanted.clear();
        self.memory.downloads.clear();
        (self.memory.rows, self.memory.reading) = (None, None);
        self.cx.index.remove(self.id);
        self.announce_progress(self.since, HashMap::new(), None);
        let SetStatus { inventory, sources, .. } = self.set.status.clone();
        let report = Report { failure: problem.cloned(), inventory, sources, ..Report::default() };
        let status = match problem {
            Some(_) => plan::status(&self.set, report, &timestamp()),
            None => plan::acknowledged(&self.set),
        };
        self.record(status).await
    }

    fn announce_progress(
        &self,
        as_of: Instant,
        revisions: HashMap<ObjectId, String>,
        behind: Option<HashSet<ObjectId>>,
    ) {
        self.sets.queue.handled(self.id, self.wakes.changed_at);
        let progress = Progress { as_of, wrote_at: self.memory.wrote_at, revisions, behind };
        self.cx.sets.record(self.id, Some(progress));
    }

    /// Writes the status if it is news. If that fails, returns when to try again.
    async fn record(&self, next: SetStatus) -> Option<Instant> {
        let update = Update {
            before: &self.set.status.conditions,
            now: &next.conditions,
            news: (next != self.set.status && self.cx.may_write()).then(|| serde_json::json!(next)),
            suspended: self.set.spec.suspend,
            alarm: None,
        };
        let subject = self.subject();
        let warn = |reason: &str, message| subject.warn(reason, message);
        let error = subject.record(&self.cx.sets.store, update, warn).await.err()?;
        tracing::warn!(set = %self.id, %error, "cannot write the status; will retry");
        self.cx.retry_at(Reason::ApiFailed, 3)
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject { cx: self.cx, id: self.id, uid: &self.set.metadata.uid }
    }

    pub fn last_change(&self) -> Instant {
        self.sets.queue.wakes(self.id).unwrap_or(self.wakes).changed_at
    }

    pub fn is_forced(&self) -> bool {
        let (meta, status) = (&self.set.metadata, &self.set.status);
        let handled = status.last_handled_force_at.as_deref();
        self.memory.force.is_requested(meta, status.observed_generation, handled)
    }
}
