//! The status, metrics, events and log lines of a pass, whatever its object's kind.

use std::time::SystemTime;

use serde::Serialize;

use super::context::Context;
use super::events::{Addressee, Notice};
use super::watches::Consumer;
use crate::api::schedule::format_time;
use crate::api::{Condition, Failure, Meta, ObjectId, Reason, StatusHeader, names};
use crate::cluster::{Store, Watched};
use crate::plan::rollout;

#[derive(Clone, Copy)]
pub struct Reporter<'a> {
    pub cx: &'a Context,
    pub id: &'a ObjectId,
    pub meta: &'a Meta,
    /// These releases hear of every event too.
    pub consumers: &'a [Consumer],
}

impl<'a> Reporter<'a> {
    pub fn new(cx: &'a Context, id: &'a ObjectId, meta: &'a Meta) -> Self {
        Self { cx, id, meta, consumers: &[] }
    }

    /// Writes the status if it differs from the stored one, and tells of each alarm that begins and
    /// of the end of the last. A status that the cluster cannot store is `LimitExceeded`.
    pub async fn write_status<S: PartialEq + Serialize, T: Watched>(
        self,
        store: &Store<T>,
        [stored, next]: [&S; 2],
        header: fn(&S) -> &StatusHeader,
        suspended: bool,
    ) -> Result<(), Failure> {
        let (before, now) = (&header(stored).conditions, &header(next).conditions);
        let reason = now.ready().map_or(names::PROGRESSING, |ready| &ready.reason);
        // A rollout's waits are long on purpose, and its policy has metrics of its own.
        let held =
            now.get(names::HELD).is_some_and(|it| it.is_true() && it.reason != rollout::REASON);
        let stale = now.is_true(names::SOURCE_STALE);
        self.cx.metrics.state(self.id, reason, held, stale, suspended);
        if stored == next {
            return Ok(());
        }
        self.cx.check_lease()?;
        match store.set_status(self.id, &self.meta.uid, serde_json::json!(next)).await {
            Ok(()) => {}
            Err(error) if error.is_not_found() => return Ok(()),
            Err(error) if error.is_too_large() => {
                let message = "the object is too large to store with its status; split it";
                return Err(Failure::new(Reason::LimitExceeded, message));
            }
            Err(error) => {
                tracing::warn!(object = %self.id, %error, "cannot write the status; will retry");
                return Err(Failure::new(Reason::ApiFailed, error.message));
            }
        }
        let tell = |warning, reason: &str, message: &str| {
            // Flux drops an event that repeats a recent one, but the same failure can come back.
            let token = Some(self.meta.resource_version.clone());
            self.tell(Notice {
                warning,
                is_health: true,
                token,
                ..self.notice(reason, message.to_owned())
            });
        };
        let alarms: Vec<_> = now.0.iter().filter(|it| is_alarm(it)).collect();
        let is_new =
            |it: &&&Condition| before.get(&it.kind).is_none_or(|old| old.message != it.message);
        alarms.iter().filter(is_new).for_each(|alarm| tell(true, &alarm.reason, &alarm.message));
        if alarms.is_empty() && before.0.iter().any(is_alarm) {
            tell(false, "Recovered", "no longer fails");
        }
        Ok(())
    }

    pub fn notice(self, reason: &str, message: String) -> Notice {
        Notice {
            about: Addressee::new(self.id, &self.meta.uid),
            releases: self.consumers.iter().map(|it| Addressee::new(&it.id, &it.uid)).collect(),
            warning: false,
            is_health: false,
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

fn is_alarm(condition: &Condition) -> bool {
    (condition.kind == names::READY && condition.is_false())
        || [names::SOURCE_STALE, names::OUTDATED].contains(&condition.kind.as_str())
}

/// Gives the time as a status holds it.
pub fn timestamp() -> String {
    format_time(SystemTime::now())
}
