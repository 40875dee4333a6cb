//! From what was observed, and the time, to what to do. Every decision to write or hold is here.
//! There is no I/O.

pub mod changes;
pub mod credential;
pub mod drift;
pub mod header;
pub mod output;
pub mod retry;
pub mod set;
pub mod settle;
pub mod signal;
pub mod stack;
pub mod status;
pub mod vanished;
pub mod writer;

use crate::api::{Meta, names};

/// Why a change is not written yet.
#[derive(Debug, Clone, PartialEq)]
pub struct Hold {
    pub reason: &'static str,
    pub message: String,
}

/// Tells a request to end a hold from an annotation that was there before, as after a restore.
#[derive(Default)]
pub struct Force {
    first_seen: Option<String>,
}

impl Force {
    pub fn new(meta: &Meta) -> Self {
        Self { first_seen: meta.annotation(names::FORCE).map(str::to_owned) }
    }

    /// `observed_generation` and `handled` are from the object's status.
    pub fn is_requested(
        &self,
        meta: &Meta,
        observed_generation: i64,
        handled: Option<&str>,
    ) -> bool {
        let handled = if observed_generation > 0 { handled } else { self.first_seen.as_deref() };
        meta.annotation(names::FORCE).is_some_and(|force| handled != Some(force))
    }
}
