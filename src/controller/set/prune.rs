//! Deletes the objects that the set created and that no row has made for the removal delay.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

use super::current::{Set, objects};
use super::inventory::{Inventory, Owned};
use crate::api::{DeletionPolicy, Failure, Place, Reason, names};
use crate::cluster::{Detail, Raw};
use crate::plan::{Hold, set as plan};
use crate::render::set::{Address, Generated, Row, marks};

/// How often a deleted set looks whether its CRD is going too.
const POLL: Duration = Duration::from_secs(1);

/// The set's objects that no row makes, less those that it may never delete.
#[derive(Default)]
pub struct Strays {
    /// They may be a failing row's.
    pub kept: Vec<Owned>,
    pub prunable: Vec<Owned>,
}

pub fn strays(
    set: &Set<'_>,
    inventory: &Inventory,
    rows: &[Row],
    failed: &[(&Row, Failure)],
) -> Strays {
    let wanted: HashSet<Address> = objects(rows).map(Generated::address).collect();
    // An edit that breaks every row may also have changed what the rows are known by.
    let all_fail = !failed.is_empty() && failed.len() == rows.len();
    let mut strays = Strays::default();
    for owned in inventory.owned(&set.id) {
        let meta = &owned.live.meta;
        if wanted.contains(&owned.address) || meta.deletion_timestamp.is_some() {
            continue;
        }
        let (made_for, creation) = (marks::row(meta), marks::creation(&set.id, &owned.address.1));
        if all_fail || failed.iter().any(|(row, _)| plan::may_be_same_row(&made_for, &row.identity))
        {
            strays.kept.push(owned);
        } else if deletes(set) && meta.annotation(marks::CREATED) == Some(&creation) {
            strays.prunable.push(owned);
        }
    }
    strays.prunable.sort_by(|a, b| a.address.cmp(&b.address));
    strays
}

/// Owns the times from which removal delays count.
#[derive(Default)]
pub struct Pruner {
    /// No row has made each of these objects since then.
    unwanted: HashMap<Address, Instant>,
    deleted_at: Option<Instant>,
}

impl Pruner {
    pub fn set_exists(&mut self) {
        self.deleted_at = None;
    }

    /// Nothing may be pruned now. Only the delays of these objects run on.
    pub fn postpone(&mut self, prunable: &[Owned]) {
        let gone: HashSet<&Address> = prunable.iter().map(|it| &it.address).collect();
        self.unwanted.retain(|address, _| gone.contains(address));
    }

    /// Prunes after rows that were read whole as of `as_of`. It says what is left, and when that is due.
    pub async fn prune(
        &mut self,
        set: &Set<'_>,
        inventory: &mut Inventory,
        strays: &mut Strays,
        wanted: &BTreeSet<Place>,
        as_of: Instant,
    ) -> Result<Option<(Hold, Option<Instant>)>, Failure> {
        let delay = set.object.spec.removal_delay();
        let started =
            |it: &Owned| self.unwanted.get(&it.address).copied().unwrap_or_else(Instant::now);
        self.unwanted =
            strays.prunable.iter().map(|it| (it.address.clone(), started(it))).collect();
        // Only a reading from after the delay shows that the row has not come back.
        let is_due = |it: &mut Owned| set.is_forced || self.unwanted[&it.address] + delay <= as_of;
        let due: Vec<Owned> = strays.prunable.extract_if(.., is_due).collect();
        delete(set, &due).await?;
        if let Err(failure) = inventory.narrow(&set.id, wanted)
            && deletes(set)
        {
            return Err(failure.at("looking for objects to prune"));
        }
        let next = strays.prunable.iter().map(|it| self.unwanted[&it.address] + delay).min();
        let names: Vec<_> =
            strays.prunable.iter().map(|it| it.address.1.seen_from(&set.id.namespace)).collect();
        Ok(next.map(|next| (plan::removal_hold(&names, delay), Some(next))))
    }

    /// A deleted set has no rows. Returns when to go on, or `None` once there is no more to do.
    pub async fn after_deletion(
        &mut self,
        set: &Set<'_>,
        inventory: &mut Inventory,
    ) -> Option<Instant> {
        let deleted_at = *deletes(set).then(|| self.deleted_at.get_or_insert_with(Instant::now))?;
        match prune_all(set, inventory, deleted_at + set.object.spec.removal_delay().max(POLL))
            .await
        {
            Ok(next) => next,
            Err(failure) if failure.reason == Reason::ApiFailed => Some(Instant::now() + 5 * POLL),
            Err(failure) => {
                tracing::warn!(set = %set.id, %failure, "leaving a deleted set's objects");
                None
            }
        }
    }
}

fn deletes(set: &Set<'_>) -> bool {
    set.object.spec.deletion_policy == DeletionPolicy::Delete
}

async fn delete(set: &Set<'_>, objects: &[Owned]) -> Result<(), Failure> {
    let deletions = stream::iter(0..objects.len()).map(|index| async move {
        let Owned { path, live, address: (_, id), .. } = &objects[index];
        set.cx.check_lease()?;
        let deleted = set.account.api.delete(path, &live.meta.resource_version).await;
        let name = id.seen_from(&set.id.namespace);
        deleted.map_err(|error| error.failure(format_args!("prune {name}")))?;
        set.reporter().inform("Pruned", format!("deleted {name}"));
        Ok(())
    });
    let results: Vec<Result<(), Failure>> =
        deletions.buffered(set.cx.options.concurrent.get().into()).collect().await;
    results.into_iter().collect()
}

async fn prune_all(
    set: &Set<'_>,
    inventory: &mut Inventory,
    due: Instant,
) -> Result<Option<Instant>, Failure> {
    // It may only have moved to another shard.
    let found = set.cx.api.get::<Raw>(&set.cx.watches.sets.path(&set.id), Detail::Metadata).await;
    if found.map_err(|error| error.failure("read the set"))?.is_some() {
        return Ok(None);
    }
    if !set.kind_will_stay(names::API_VERSION, names::VALUE_STACK_SET).await? {
        return Err(Failure::new(Reason::SourceNotFound, "its CRD is being deleted"));
    }
    if Instant::now() < due {
        return Ok(Some(due.min(Instant::now() + POLL)));
    }
    let nowhere = inventory.look(set, &[]).await;
    delete(set, &strays(set, inventory, &[], &[]).prunable).await?;
    inventory.narrow(&set.id, &nowhere).map(|()| None)
}
