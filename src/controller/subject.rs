//! The status, metrics, events and log lines of a pass, whatever its object's kind.

use serde_json::Value as Json;

use super::context::Context;
use super::events::{Addressee, Notice};
use crate::api::{Condition, Conditions, Failure, ObjectId, names};
use crate::cluster::{Store, Watched};

/// The object that a pass is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub cx: &'a Context,
    pub id: &'a ObjectId,
    pub uid: &'a str,
}

pub struct Update<'a> {
    pub before: &'a Conditions,
    pub now: &'a Conditions,
    /// The whole status, if it differs from the stored one.
    pub news: Option<Json>,
    pub suspended: bool,
    /// A condition whose presence calls for a warning, as a false `Ready` does.
    pub alarm: Option<&'a str>,
}

impl Subject<'_> {
    /// Writes the status if it is news, and then warns of each new failure.
    pub async fn record<T: Watched>(
        self,
        store: &Store<T>,
        Update { before, now, news, suspended, alarm }: Update<'_>,
        warn: impl Fn(&str, String),
    ) -> Result<(), Failure> {
        let reason = now.ready().map_or("Progressing", |ready| &ready.reason);
        let (held, stale) = (now.is_true(names::HELD), now.is_true(names::SOURCE_STALE));
        self.cx.metrics.state(self.id, reason, held, stale, suspended);
        let Some(status) = news else { return Ok(()) };
        self.cx.check_lease()?;
        match store.set_status(self.id, self.uid, status).await {
            Err(error) if error.is_not_found() => return Ok(()),
            written => written.map_err(|error| error.failure("write the status"))?,
        }
        let is_bad = |it: &Condition| {
            (it.kind == names::READY && it.is_false()) || alarm == Some(it.kind.as_str())
        };
        let is_new =
            |it: &Condition| before.get(&it.kind).is_none_or(|old| old.message != it.message);
        for condition in now.0.iter().filter(|it| is_bad(it) && is_new(it)) {
            warn(&condition.reason, condition.message.clone());
        }
        Ok(())
    }

    pub fn notice(self, reason: &str, message: String) -> Notice {
        Notice {
            about: Addressee::new(self.id, self.uid),
            releases: Vec::new(),
            warning: false,
            reason: reason.to_owned(),
            message,
            revision: None,
            token: None,
        }
    }

    pub fn inform(self, reason: &str, message: String) {
        self.tell(self.notice(reason, message));
    }

    pub fn warn(self, reason: &str, message: String) {
        self.tell(Notice { warning: true, ..self.notice(reason, message) });
    }

    /// Logs the notice, and records it as an event.
    pub fn tell(self, notice: Notice) {
        let id = tracing::field::display(self.id);
        // A field that is `None` is left out of the line.
        let (stack, set, object) = match self.id.kind.as_str() {
            names::VALUE_STACK => (Some(id), None, None),
            names::VALUE_STACK_SET => (None, Some(id), None),
            _ => (None, None, Some(id)),
        };
        let (reason, message) = (notice.reason.as_str(), &notice.message);
        match notice.warning {
            true => tracing::warn!(stack, set, object, reason, "{message}"),
            false => tracing::info!(stack, set, object, reason, "{message}"),
        }
        self.cx.events.record(notice);
    }
}
