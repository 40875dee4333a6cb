//! The settle hold: edits that come together make one publish.

use std::time::{Duration, Instant};

/// An edit must rest this long unless the spec says otherwise. An artifact then need not rest.
const DEFAULT_SETTLE: Duration = Duration::from_millis(500);
/// Steady edits delay by this many times the settle time at most.
const LONGEST_DELAY: u32 = 10;

/// Why an object gets a pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    /// Something that the object writes, or a consumer of that, changed. Its inputs did not.
    Output,
    /// Read the inputs again; there is nothing to let settle.
    Input,
    /// A cluster object was edited.
    Edit,
    /// Files in an artifact changed.
    Artifact,
}

/// The changes that no pass has dealt with.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unsettled {
    edits: Option<Span>,
    artifacts: Option<Span>,
}

#[derive(Debug, Clone, Copy)]
struct Span {
    first: Instant,
    last: Instant,
}

impl Unsettled {
    pub fn note(&mut self, wake: Wake, now: Instant) {
        match wake {
            Wake::Edit => extend(&mut self.edits, now),
            Wake::Artifact => extend(&mut self.artifacts, now),
            Wake::Input | Wake::Output => {}
        }
    }

    pub fn first_edit(&self) -> Option<Instant> {
        self.edits.map(|edits| edits.first)
    }

    /// Flux says when it has finished applying, so the edits that it made need no time to rest.
    pub fn without_edits_until(mut self, applied_at: Instant) -> Self {
        self.edits.take_if(|edits| edits.last <= applied_at + DEFAULT_SETTLE);
        self
    }

    pub fn clear_until(&mut self, handled: Instant) {
        for span in [&mut self.edits, &mut self.artifacts] {
            let rest = span.filter(|span| span.last > handled);
            *span = rest.map(|span| Span {
                first: if span.first > handled { span.first } else { span.last },
                ..span
            });
        }
    }

    /// When the changes will have rested for the spec's `settle`, if that is after `now`.
    pub fn due(&self, settle: Option<crate::api::Duration>, now: Instant) -> Option<Instant> {
        let settle = settle.map(|settle| settle.0);
        let spans = [
            (self.edits, settle.unwrap_or(DEFAULT_SETTLE)),
            (self.artifacts, settle.unwrap_or_default()),
        ];
        let waits = spans.into_iter().filter(|(_, settle)| !settle.is_zero());
        let waits = waits.filter_map(|(span, settle)| Some((span?, settle)));
        let rested = waits.clone().map(|(span, settle)| span.last + settle).max()?;
        let latest = waits.map(|(span, settle)| span.first + settle * LONGEST_DELAY).min()?;
        Some(rested.min(latest)).filter(|due| *due > now)
    }
}

fn extend(span: &mut Option<Span>, now: Instant) {
    span.get_or_insert(Span { first: now, last: now }).last = now;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_edit_starts_the_wait_again_up_to_ten_times_its_length() {
        let (start, settle) = (Instant::now(), DEFAULT_SETTLE);
        let mut unsettled = Unsettled::default();
        unsettled.note(Wake::Artifact, start);
        assert_eq!(unsettled.due(None, start), None);

        for tick in 0..20 {
            let now = start + settle * tick / 2;
            unsettled.note(Wake::Edit, now);
            let expected = (now + settle).min(start + settle * 10);
            assert_eq!(unsettled.due(None, now), Some(expected));
        }
        assert_eq!(unsettled.due(None, start + settle * 10), None);
    }
}
