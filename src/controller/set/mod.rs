//! The controller of `ValueStackSet`. A pass reads and expands if anything changed, applies or
//! repairs, prunes, and reports.

mod apply;
mod current;
mod inventory;
mod prune;
mod read;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use super::reporter::timestamp;
use super::runner::{Attempt, Interrupt, Outcome, PerObject, Reconciler};
use crate::api::{Failure, ObjectId, SetStatus, ValueStackSet};
use crate::plan::Force;
use crate::plan::progress::Progress;
use crate::plan::set::{self as plan, Findings};
use apply::AppliedObjects;
use current::Set;
use inventory::Inventory;
use prune::Pruner;
use read::{Expansion, Rows};

/// Another controller that keeps undoing a field must not cause a storm of writes.
const REST_AFTER_REPAIR: Duration = Duration::from_secs(1);

pub struct Sets {
    cx: Arc<Context>,
    states: PerObject<SetState>,
}

/// Losing this costs reads, and restarts the removal delay.
#[derive(Default)]
struct SetState {
    /// This is the set as it was last seen, which after its deletion is all there is.
    last_seen: Option<Arc<ValueStackSet>>,
    force: Force,
    rows: Rows,
    inventory: Inventory,
    applied: AppliedObjects,
    pruner: Pruner,
    expansion: Option<Expansion>,
    /// The inputs are read again then, although nothing has changed.
    due: Option<Instant>,
    applied_at: Option<Instant>,
    rest_until: Option<Instant>,
}

impl Sets {
    pub fn new(cx: &Arc<Context>) -> Self {
        Self { cx: cx.clone(), states: PerObject::default() }
    }

    async fn after_deletion(
        &self,
        Attempt { id, wakes, .. }: Attempt,
        state: &mut SetState,
    ) -> Outcome {
        self.cx.index.remove(&id);
        self.cx.watches.progress.forget(&id);
        // A set has no rows in memory while it is suspended or its spec cannot be read.
        if let Some(last) = state.last_seen.as_ref().filter(|_| state.rows.last().is_some()) {
            let set = Set::new(&self.cx, last, wakes, &state.force);
            if let Some(due) = state.pruner.after_deletion(&set, &mut state.inventory).await {
                return Outcome::Waiting(Some(due));
            }
        }
        self.states.remove(&id);
        Outcome::Gone
    }
}

impl Reconciler for Sets {
    async fn reconcile(&self, attempt: Attempt) -> Outcome {
        let state = &mut *self.states.lock(&attempt.id).await;
        let Some(stored) = self.cx.watches.sets.get(&attempt.id) else {
            return self.after_deletion(attempt, state).await;
        };
        state.follow(&stored.object);
        let mut set = Set::new(&self.cx, &stored.object, attempt.wakes, &state.force);
        if stored.problem.is_some() || set.object.spec.suspend {
            return rest(&set, stored.problem.as_ref(), state).await;
        }
        let now = Instant::now();
        if let Some(due) =
            set.wakes.unsettled.due(set.object.spec.settle, now).filter(|_| !set.is_forced)
        {
            return Outcome::Waiting(Some(due));
        }
        if state.due.is_some_and(|due| due <= now) {
            (set.as_of, state.expansion) = (now, None);
        }
        // The set was read after the wakes, and may hold an edit or a request that they lack.
        state.expansion.take_if(|it| it.changed_at != set.last_change());
        let is_fresh = state.expansion.is_none();
        if !is_fresh && state.rest_until > Some(now) {
            return Outcome::Waiting(state.rest_until);
        }
        let expansion = match state.expansion.take() {
            Some(expansion) => expansion,
            None => match state.rows.expand(&set, &mut state.inventory).await {
                Ok(expansion) => expansion,
                Err(Interrupt::Wait(due)) => return Outcome::Waiting(due),
                Err(Interrupt::Failed(failure)) => return Outcome::Failed(failure, None),
            },
        };
        let (findings, behind) = converge(&set, &expansion, is_fresh, state).await;
        if is_fresh {
            self.cx.index.prune(&set.id);
        }
        announce(
            &set,
            state,
            expansion.as_of,
            expansion.revisions.clone(),
            expansion.has_rows.then_some(behind),
        );
        state.expansion = Some(expansion);
        let failure = findings.failure.clone();
        match report(&set, plan::status(&set.object, findings, &timestamp())).await.or(failure) {
            Some(failure) => Outcome::Failed(failure, state.due),
            None => Outcome::Done(state.due),
        }
    }
}

impl SetState {
    /// A set that is created again under its name inherits the places of the old one.
    fn follow(&mut self, set: &Arc<ValueStackSet>) {
        if self.last_seen.as_ref().is_none_or(|last| last.metadata.uid != set.metadata.uid) {
            let inventory = std::mem::take(&mut self.inventory);
            *self = Self { inventory, force: Force::new(&set.metadata), ..Self::default() };
        }
        self.last_seen = Some(set.clone());
        self.pruner.set_exists();
        self.inventory.remember(&set.status.inventory);
    }
}

/// Applies the last good rows and prunes. It also gives the objects that are not as the rows have them.
async fn converge(
    set: &Set<'_>,
    expansion: &Expansion,
    is_fresh: bool,
    state: &mut SetState,
) -> (Findings, HashSet<ObjectId>) {
    let rows = state.rows.last().unwrap_or_default();
    let wanted = state.inventory.look(set, rows).await;
    let (failed, writes) = state.applied.apply(set, &state.inventory, rows).await;
    if writes > 0 {
        state.applied_at = Some(Instant::now());
        state.rest_until = (!is_fresh).then(|| Instant::now() + REST_AFTER_REPAIR);
        let reason = if is_fresh { "Applied" } else { "Repaired" };
        set.reporter().inform(reason, format!("wrote {writes} of the set's objects"));
    }
    let mut strays = prune::strays(set, &state.inventory, rows, &failed);
    let pruned = match &expansion.outcome {
        Ok(None) => {
            state
                .pruner
                .prune(set, &mut state.inventory, &mut strays, &wanted, expansion.as_of)
                .await
        }
        held_or_failed => {
            state.pruner.postpone(held_or_failed.as_ref().map_or(&[], |_| &strays.prunable));
            held_or_failed.clone()
        }
    };
    let (hold, due) = pruned.clone().ok().flatten().unzip();
    state.due = due.flatten();

    let failing = failed.iter().flat_map(|(row, _)| row.objects.iter().flatten());
    let strays = strays.kept.into_iter().chain(strays.prunable).map(|it| it.address.1);
    let behind = failing.map(|object| object.id.clone()).chain(strays).collect();
    let findings = Findings {
        failure: pruned.err().or_else(|| plan::summarise(&failed, rows.len())),
        hold,
        stale: expansion.stale.clone(),
        rows: state.rows.last().map(|rows| (rows.len(), plan::failed_rows(&failed))),
        inventory: state.inventory.places().cloned().collect(),
        sources: expansion.sources.clone(),
    };
    (findings, behind)
}

/// A set that is suspended, or whose spec cannot be read, writes only its status.
async fn rest(set: &Set<'_>, problem: Option<&Failure>, state: &mut SetState) -> Outcome {
    state.inventory.close();
    (state.rows, state.expansion, state.pruner) = Default::default();
    set.cx.index.remove(&set.id);
    announce(set, state, set.as_of, Vec::new(), None);
    let SetStatus { inventory, sources, .. } = set.object.status.clone();
    let findings =
        Findings { failure: problem.cloned(), inventory, sources, ..Findings::default() };
    let status = match problem {
        Some(_) => plan::status(&set.object, findings, &timestamp()),
        None => plan::acknowledged(&set.object),
    };
    report(set, status).await.map_or(Outcome::Done(None), |failure| Outcome::Failed(failure, None))
}

/// Tells the set's stacks how far it has got.
fn announce(
    set: &Set<'_>,
    state: &SetState,
    as_of: Instant,
    revisions: Vec<(ObjectId, String)>,
    behind: Option<HashSet<ObjectId>>,
) {
    set.cx.index.queue(&set.id.kind).handled(&set.id, set.wakes.changed_at);
    let (applied_at, is_stuck) = (state.applied_at, behind.is_none());
    let progress = Progress {
        applied_at,
        revisions,
        is_stuck,
        behind: behind.unwrap_or_default(),
        ..Progress::default()
    };
    set.cx.watches.progress.record(&set.id, as_of, progress);
}

async fn report(set: &Set<'_>, next: SetStatus) -> Option<Failure> {
    let (store, object) = (&set.cx.watches.sets, &set.object);
    set.reporter()
        .write_status(store, [&object.status, &next], |it| &it.header, object.spec.suspend)
        .await
        .err()
}
