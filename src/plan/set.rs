//! A set's holds and status, and which of its objects a failing row keeps.

use std::time::Duration;

use super::Hold;
use super::header::{self, Readiness};
use crate::api::{
    FailedRow, Failure, InputSource, ObjectId, Place, SetStatus, ValueStackSet, names,
};
use crate::render::set::{Identity, Row};

const MOST_FAILED_ROWS: usize = 20;
const LONGEST_ROW_MESSAGE: usize = 1024;
const NAMES_SHOWN: usize = 5;

/// Whether an object that was made for the row `made_for` may be one of `failing`'s.
pub fn may_be_same_row(made_for: &Identity, failing: &Identity) -> bool {
    failing.iter().all(|(axis, item)| made_for.get(axis).is_none_or(|own| own == item))
}

pub fn removal_hold(objects: &[String], delay: Duration) -> Hold {
    let more = objects.len().saturating_sub(NAMES_SHOWN);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    let names = objects[..objects.len().min(NAMES_SHOWN)].join(", ");
    let message = format!("no row makes {names}{more} any more; pruning after {delay:?}");
    Hold { reason: "WaitingToPrune", message }
}

/// Holds a stack that its set has not brought up to date.
pub fn stack_hold(set: &ObjectId) -> Hold {
    let message = format!("waiting for {set} to apply this stack; look at its status");
    Hold { reason: "WaitingForSet", message }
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
pub struct Findings {
    pub failure: Option<Failure>,
    pub hold: Option<Hold>,
    pub stale: Vec<String>,
    /// These are the number of rows and those that fail, if the rows are known.
    pub rows: Option<(usize, Vec<FailedRow>)>,
    pub inventory: Vec<Place>,
    pub sources: Vec<InputSource>,
}

/// Gives the stored status with receipts for the spec and the requests.
pub fn acknowledged(ValueStackSet { metadata, status, .. }: &ValueStackSet) -> SetStatus {
    SetStatus {
        header: header::acknowledged(metadata, &status.header),
        last_handled_force_at: header::receipt(
            metadata,
            names::FORCE,
            &status.last_handled_force_at,
        ),
        ..status.clone()
    }
}

pub fn status(set: &ValueStackSet, findings: Findings, now: &str) -> SetStatus {
    let Findings { failure, hold, stale, rows, inventory, sources } = findings;
    let mut status = acknowledged(set);
    if let Some((rows, failed)) = rows {
        (status.rows, status.failed_rows) = (rows.try_into().unwrap_or(i64::MAX), failed);
    }
    let readiness = match &failure {
        Some(failure) => Readiness::Failed(failure),
        None if !status.failed_rows.is_empty() => {
            Readiness::Progressing("rows failed before the hold")
        }
        None => Readiness::Ready("every row is applied"),
    };
    let advice = format!("to go on now, give the annotation {} a new value", names::FORCE);
    let raised = header::held_or_stale(hold.as_ref(), &advice, &stale);
    let header = header::next(&set.metadata, &status.header, readiness, &raised, now);
    SetStatus { header, inventory, sources, ..status }
}
