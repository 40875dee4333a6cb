//! A set's holds and status, and which of its objects a failing row keeps.

use std::time::Duration;

use super::Hold;
use super::conditions::Next;
use crate::api::{FailedRow, Failure, ObjectId, Place, SetStatus, ValueStackSet, names};
use crate::render::set::{Identity, Row};

const MOST_FAILED_ROWS: usize = 20;
const LONGEST_ROW_MESSAGE: usize = 1024;
const NAMES_SHOWN: usize = 5;

/// Whether an object that was made for the row `made_for` may be one of `failing`'s.
pub fn may_be_same_row(made_for: &Identity, failing: &Identity) -> bool {
    failing.iter().all(|(axis, item)| made_for.get(axis).is_none_or(|own| own == item))
}

fn hold(reason: &'static str, awaited: String) -> Hold {
    let message =
        format!("{awaited}; to go on now, give the annotation {} a new value", names::FORCE);
    Hold { reason, message }
}

pub fn kustomization_hold(kustomization: &ObjectId, source: &str, revision: &str) -> Hold {
    let awaited = format!("waiting for {kustomization} to apply {revision} of {source}");
    hold("WaitingForKustomization", awaited)
}

pub fn removal_hold(objects: &[String], delay: Duration) -> Hold {
    let more = objects.len().saturating_sub(NAMES_SHOWN);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    let names = objects[..objects.len().min(NAMES_SHOWN)].join(", ");
    hold("WaitingToPrune", format!("no row makes {names}{more} any more; pruning after {delay:?}"))
}

/// Of a stack whose set has not brought it up to date.
pub fn stack_hold(set: &ObjectId) -> Hold {
    Hold::new("WaitingForSet", format!("waiting for {set} to apply this stack; look at its status"))
}

/// One failure that stands for all failed rows. It is stalled only if they all are.
pub fn summarise(failed: &[(&Row, Failure)], rows: usize) -> Option<Failure> {
    let (row, failure) = failed.iter().min_by_key(|(_, failure)| failure.reason.is_stalled())?;
    Some(failure.clone().at(format_args!(
        "{} of {rows} rows failed; row {}",
        failed.len(),
        row.name
    )))
}

pub fn failed_rows(failed: &[(&Row, Failure)]) -> Vec<FailedRow> {
    let entry = |(row, Failure { reason, message, .. }): &(&Row, Failure)| FailedRow {
        row: row.name.clone(),
        reason: reason.to_string(),
        message: message[..message.floor_char_boundary(LONGEST_ROW_MESSAGE)].to_owned(),
    };
    failed.iter().take(MOST_FAILED_ROWS).map(entry).collect()
}

#[derive(Default)]
pub struct Report {
    pub failure: Option<Failure>,
    pub hold: Option<Hold>,
    pub stale: Vec<String>,
    /// How many there are, and those that fail. `None` if they are not known.
    pub rows: Option<(usize, Vec<FailedRow>)>,
    pub inventory: Vec<Place>,
    pub sources: Vec<crate::api::InputSource>,
}

/// The status with nothing new but the receipts.
pub fn acknowledged(set: &ValueStackSet) -> SetStatus {
    let annotation = |key| set.metadata.annotation(key).map(str::to_owned);
    SetStatus {
        observed_generation: set.metadata.generation,
        last_handled_reconcile_at: annotation(names::REQUESTED_AT),
        last_handled_force_at: annotation(names::FORCE),
        ..set.status.clone()
    }
}

pub fn status(set: &ValueStackSet, report: Report, now: &str) -> SetStatus {
    let mut status = acknowledged(set);
    if let Some((rows, failed)) = report.rows {
        (status.rows, status.failed_rows) = (rows.try_into().unwrap_or(i64::MAX), failed);
    }
    let mut conditions = Next::new(&set.status.conditions, set.metadata.generation, now);
    match &report.failure {
        Some(failure) => conditions.failed(failure),
        None if !status.failed_rows.is_empty() => {
            conditions.progressing("rows failed before the hold")
        }
        None => conditions.succeeded("every row is applied"),
    }
    if let Some(hold) = &report.hold {
        conditions.raise(names::HELD, hold.reason, &hold.message);
    }
    if !report.stale.is_empty() {
        conditions.raise(names::SOURCE_STALE, "SourceFailed", &report.stale.join("; "));
    }
    let Report { inventory, sources, .. } = report;
    SetStatus { conditions: conditions.finish(), inventory, sources, ..status }
}
