//! The head of a status as Flux's health checks read it, for any of valfold's kinds.

use super::Hold;
use crate::api::{Condition, Conditions, Failure, Meta, StatusHeader, names};

const LONGEST_MESSAGE: usize = 8192;

pub enum Readiness<'a> {
    Ready(&'a str),
    Progressing(&'a str),
    Failed(&'a Failure),
}

/// A condition that is present only while it is true: its type, reason and message.
pub type Raised = (&'static str, &'static str, String);

/// Gives the stored header with receipts for the spec and the request. A suspended object gets only these.
pub fn acknowledged(meta: &Meta, stored: &StatusHeader) -> StatusHeader {
    StatusHeader {
        observed_generation: meta.generation,
        conditions: stored.conditions.clone(),
        last_handled_reconcile_at: receipt(
            meta,
            names::REQUESTED_AT,
            &stored.last_handled_reconcile_at,
        ),
    }
}

/// Removing a request's annotation does not forget that it was handled.
pub fn receipt(meta: &Meta, annotation: &str, stored: &Option<String>) -> Option<String> {
    meta.annotation(annotation).map(str::to_owned).or_else(|| stored.clone())
}

/// `advice` says how to end the hold, and `stale` what each failing source says.
pub fn held_or_stale(hold: Option<&Hold>, advice: &str, stale: &[String]) -> Vec<Raised> {
    let held = hold.map(|hold| (names::HELD, hold.reason, format!("{}; {advice}", hold.message)));
    let stale =
        (!stale.is_empty()).then(|| (names::SOURCE_STALE, "SourceFailed", stale.join("; ")));
    held.into_iter().chain(stale).collect()
}

/// A condition whose status stays the same keeps its time.
pub fn next(
    meta: &Meta,
    stored: &StatusHeader,
    readiness: Readiness<'_>,
    raised: &[Raised],
    now: &str,
) -> StatusHeader {
    let condition = |kind: &str, status: &str, reason: &str, message: &str| {
        let unchanged = stored.conditions.get(kind).filter(|stored| stored.status == status);
        Condition {
            kind: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned(),
            last_transition_time: unchanged.map_or(now, |it| &it.last_transition_time).to_owned(),
            observed_generation: meta.generation,
        }
    };
    let mut conditions = match readiness {
        Readiness::Ready(message) => {
            vec![condition(names::READY, "True", names::SUCCEEDED, message)]
        }
        Readiness::Progressing(message) => vec![
            condition(names::READY, "Unknown", names::PROGRESSING, message),
            condition(names::RECONCILING, "True", names::PROGRESSING, message),
        ],
        Readiness::Failed(Failure { reason, message, .. }) => vec![
            condition(names::READY, "False", &reason.to_string(), message),
            match reason.is_stalled() {
                true => condition(names::STALLED, "True", &reason.to_string(), message),
                false => condition(names::RECONCILING, "True", "ProgressingWithRetry", message),
            },
        ],
    };
    conditions
        .extend(raised.iter().map(|(kind, reason, text)| condition(kind, "True", reason, text)));
    StatusHeader { conditions: Conditions(conditions), ..acknowledged(meta, stored) }
}
