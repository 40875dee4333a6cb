//! How long to wait before a failed pass is tried again.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::api::Reason;

/// A failure whose end no watch may announce is tried again at least this often.
const LONGEST_POLL: Duration = Duration::from_secs(30);

/// Doubles with each of the `failures` in a row. It is `None` if only an edit can help.
pub fn delay(reason: Reason, failures: u32, bounds: RangeInclusive<Duration>) -> Option<Duration> {
    let longest = match reason {
        Reason::FileNotFound | Reason::SourceNotReady | Reason::DecryptionFailed => Duration::MAX,
        Reason::AccessDenied | Reason::DependencyCycle => LONGEST_POLL,
        _ if reason.is_stalled() => return None,
        _ => LONGEST_POLL,
    };
    let delay = bounds.start().saturating_mul(1 << failures.saturating_sub(1).min(20));
    Some(delay.min(longest).min(*bounds.end()))
}
