//! A stack's written changes that may not have soaked, and its health on them.

use std::time::{Duration, Instant, SystemTime};

use super::Now;
use super::change::{self, Span};
use super::health::Health;
use crate::api::ObjectId;

/// Further writes are folded into the last, which can only make others wait longer.
const MOST_WRITES: usize = 256;

#[derive(Debug, Clone, Default)]
pub(super) struct Write {
    pub spans: Vec<Span>,
    /// The stack has been healthy on it, or on later outputs, since then.
    pub healthy_since: Option<Instant>,
    pub has_failed: bool,
    /// It was written before this process knew the stack.
    pub is_restored: bool,
}

#[derive(Default)]
pub(super) struct Writes {
    /// The oldest comes first.
    pub all: Vec<Write>,
    pub failure: Option<(ObjectId, String)>,
    /// Nobody waits for the stack's health, for this reason.
    pub skipped: Option<&'static str>,
    has_had_health: bool,
}

impl Writes {
    pub fn push(&mut self, mut spans: Vec<Span>, is_restored: bool) {
        let is_full = self.all.len() >= MOST_WRITES;
        if let Some(last) = self.all.pop_if(|_| is_full) {
            change::widen(&mut spans, last.spans);
        }
        self.all.push(Write { spans, is_restored, ..Write::default() });
    }

    /// Gives the writes whose health others wait for.
    pub fn awaited(&self) -> &[Write] {
        if self.skipped.is_some() { &[] } else { &self.all }
    }

    /// A failure starts the soak again. A later output does not, since it still holds the change.
    pub fn set_health(
        &mut self,
        health: Health,
        written_at: Option<SystemTime>,
        longest_soak: Duration,
        now: Now,
    ) {
        let latest = self.all.len().saturating_sub(1);
        let has_soaked =
            |it: &Write| it.healthy_since.is_some_and(|at| at + longest_soak <= now.instant);
        let over = self.all[..latest].iter().take_while(|it| has_soaked(it)).count();
        self.all.drain(..over);
        let is_first = !std::mem::replace(&mut self.has_had_health, true);
        self.skipped = None;
        match health {
            Health::Skipped(why) => self.skipped = Some(why),
            Health::Progressing => {}
            Health::Healthy(since) => {
                // Flux's clock has whole seconds.
                let since = since.zip(written_at).map(|(a, b)| a.max(b) + Duration::from_secs(1));
                let restored = since.map_or(now.instant, |it| now.instant_of(it).min(now.instant));
                for it in &mut self.all {
                    let since = if it.is_restored && is_first { restored } else { now.instant };
                    (it.healthy_since, it.has_failed) = (it.healthy_since.or(Some(since)), false);
                }
                self.failure = None;
            }
            Health::Failed(object, reason) => {
                self.all.iter_mut().for_each(|it| (it.healthy_since, it.has_failed) = (None, true));
                self.failure = Some((object, reason));
            }
        }
    }
}
