//! Applies the objects that differ from what their rows make, as the set's account.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::Value as Json;

use super::current::Set;
use super::inventory::{Inventory, LiveObject};
use crate::api::{Failure, Meta, Reason, names};
use crate::cluster::{ApiError, Detail, Raw, Watched};
use crate::plan::drift;
use crate::render::set::{Address, Generated, Row, marks};

const ATTEMPTS: usize = 3;
/// No object has this version, so an apply that demands it can only create.
const ABSENT: &str = "1";

/// What came of an object's last check or write. It holds while neither side changes.
#[derive(Clone)]
struct Checked {
    hash: String,
    /// This is the stamp of the object in the cluster, if there was one.
    stamp: Option<u64>,
    version: u64,
    /// The API server found the object invalid, and would again.
    refusal: Option<Failure>,
}

impl Checked {
    fn new(object: &Generated, live: Option<&LiveObject>) -> Self {
        let (stamp, version) = (live.map(|it| it.stamp), live.map_or(0, |it| it.version));
        Self { hash: object.hash.clone(), stamp, version, refusal: None }
    }

    fn holds_for(&self, object: &Generated, cached: Option<&LiveObject>) -> bool {
        let watch_is_behind = cached.is_some_and(|live| live.version < self.version);
        self.hash == object.hash && (self.stamp == cached.map(|it| it.stamp) || watch_is_behind)
    }
}

#[derive(Default)]
struct RowResult {
    known: Vec<(Address, Checked)>,
    writes: usize,
}

/// Owns what is known of each of a set's objects.
#[derive(Default)]
pub struct AppliedObjects(HashMap<Address, Checked>);

/// What the applies of one pass share.
struct Apply<'a> {
    set: &'a Set<'a>,
    inventory: &'a Inventory,
    known: &'a HashMap<Address, Checked>,
}

impl AppliedObjects {
    /// Returns the rows that fail, in order, and how many objects were written.
    pub async fn apply<'r>(
        &mut self,
        set: &Set<'_>,
        inventory: &Inventory,
        rows: &'r [Row],
    ) -> (Vec<(&'r Row, Failure)>, usize) {
        let requested = set.object.metadata.annotation(names::REQUESTED_AT);
        if requested.is_some()
            && requested != set.object.status.header.last_handled_reconcile_at.as_deref()
        {
            self.0.retain(|_, known| known.refusal.is_none());
        }
        let this = &Apply { set, inventory, known: &self.0 };
        let work = stream::iter(0..rows.len()).map(|index| async move {
            let mut outcome = RowResult::default();
            let result = this.apply_row(&rows[index], &mut outcome).await;
            (index, result, outcome)
        });
        let mut done: Vec<_> =
            work.buffer_unordered(set.cx.options.concurrent.get().into()).collect().await;
        done.sort_by_key(|(index, ..)| *index);

        let (mut failed, mut writes, mut known) = (Vec::new(), 0, HashMap::new());
        for (index, result, outcome) in done {
            failed.extend(result.err().map(|failure| (&rows[index], failure)));
            writes += outcome.writes;
            known.extend(outcome.known);
        }
        self.0 = known;
        (failed, writes)
    }
}

impl Apply<'_> {
    /// Applies in the templates' order and up to the first failure, so that no release goes ahead of its stack.
    async fn apply_row(&self, row: &Row, outcome: &mut RowResult) -> Result<(), Failure> {
        for object in row.objects.as_ref().map_err(Failure::clone)? {
            let locate = |failure: Failure| failure.at(object.id.seen_from(&self.set.id.namespace));
            let known = self.apply_object(object, &mut outcome.writes).await.map_err(locate)?;
            let refusal = known.refusal.clone();
            outcome.known.push((object.address(), known));
            refusal.map(locate).map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    async fn apply_object(
        &self,
        object: &Generated,
        writes: &mut usize,
    ) -> Result<Checked, Failure> {
        let watched = self.inventory.watched(&object.place())?;
        let (mut live, known) = (watched.get(&object.id), self.known.get(&object.address()));
        if let Some(known) = known.filter(|known| known.holds_for(object, live.as_deref())) {
            return Ok(known.clone());
        }
        let is_applied =
            |live: &LiveObject| live.meta.annotation(marks::APPLIED) == Some(&object.hash);
        // Most objects are plainly new or plainly outdated, and their write checks that it is so.
        let mut must_read = match &live {
            Some(live) => {
                is_applied(live) || marks::owner(&live.meta).as_ref() != Some(&self.set.id)
            }
            None => known.is_some() || !self.set.object.status.failed_rows.is_empty(),
        };
        let path = watched.store.path(&object.id);
        let mut charge = self.set.cx.memory.charge(&self.set.id.namespace);
        charge.resize(object.tree_bytes())?;
        let api = self.set.account.api.paid_by(charge.another());
        for _ in 0..ATTEMPTS {
            let mut is_intact = false;
            if must_read {
                let whole = api.get::<Json>(&path, Detail::Whole).await;
                let whole = whole.map_err(|error| error.failure("read it"))?;
                live = whole.as_ref().map(|whole| {
                    let meta: Meta =
                        serde::Deserialize::deserialize(&whole["metadata"]).unwrap_or_default();
                    Arc::new(LiveObject::decode(meta.into(), None))
                });
                is_intact = whole.is_some_and(|whole| drift::is_intact(&object.object(), &whole));
            }
            if let Some(live) = &live {
                self.check_owner(&live.meta).await?;
                // One that is being deleted is made again once it is gone.
                if (is_intact && is_applied(live)) || live.meta.deletion_timestamp.is_some() {
                    return Ok(Checked::new(object, Some(live)));
                }
            }
            self.set.cx.check_lease()?;
            let body = self.body(object, live.as_deref());
            match self.set.account.api.apply(&path, drift::MANAGER, &body).await {
                Ok(written) => {
                    *writes += 1;
                    return Ok(Checked::new(object, Some(&LiveObject::decode(written, None))));
                }
                Err(error) if error.is_conflict() => must_read = true,
                Err(error) if is_invalid(&error) => {
                    let message = format!("{error}; correct {}", object.origin);
                    let refusal = Some(Failure::new(Reason::InvalidSpec, message));
                    return Ok(Checked { refusal, ..Checked::new(object, live.as_deref()) });
                }
                Err(error) => return Err(error.failure("apply it")),
            }
        }
        Err(Failure::new(Reason::ApiFailed, "it keeps changing; it will be tried again"))
    }

    /// The write fails unless the object is still as `live` has it, so no rival is overwritten.
    fn body(&self, object: &Generated, live: Option<&LiveObject>) -> Json {
        let mut body = object.object();
        let metadata = &mut body["metadata"];
        metadata["annotations"][marks::APPLIED] = object.hash.as_str().into();
        let creation = marks::creation(&self.set.id, &object.id);
        if live.is_none_or(|live| live.meta.annotation(marks::CREATED) == Some(&creation)) {
            metadata["annotations"][marks::CREATED] = creation.into();
        }
        metadata["resourceVersion"] = live.map_or(ABSENT, |it| &it.meta.resource_version).into();
        if let Some(live) = live {
            metadata["uid"] = live.meta.uid.as_str().into();
        }
        body
    }

    /// An object is written only if it names this set, or one that is gone.
    async fn check_owner(&self, meta: &Meta) -> Result<(), Failure> {
        let problem = match marks::owner(meta) {
            Some(owner) if owner == self.set.id => return Ok(()),
            Some(owner) => {
                let path = self.set.cx.watches.sets.path(&owner);
                if let Ok(None) = self.set.cx.api.get::<Raw>(&path, Detail::Metadata).await {
                    return Ok(());
                }
                format!("it belongs to {}", owner.seen_from(&self.set.id.namespace))
            }
            None => "it exists and is not this set's".to_owned(),
        };
        let (key, value) = (marks::SET, marks::owner_name(&self.set.id));
        let advice =
            format!("pick another name, or hand it over with the annotation {key}: {value}");
        Err(Failure::new(Reason::OutputConflict, format!("{problem}; {advice}")))
    }
}

/// A field that the kind does not have is answered as a fault of the server.
fn is_invalid(error: &ApiError) -> bool {
    error.code == Some(422) || error.message.contains("failed to create typed patch object")
}
