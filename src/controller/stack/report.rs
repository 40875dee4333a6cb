//! A pass's status, events, logs and metrics.

use super::memory::{State, Verdict};
use super::pass::Pass;
use crate::api::{Failure, SourceKind, StackStatus, names};
use crate::controller::context::timestamp;
use crate::controller::events::{Addressee, Notice};
use crate::controller::subject::{Subject, Update};
use crate::plan::signal;
use crate::plan::status::{self, Publication, Report};

impl Pass<'_> {
    pub async fn report(
        &mut self,
        verdict: &Verdict,
        triggered: &Result<Option<String>, Failure>,
    ) -> Result<(), Failure> {
        self.warn_of_consumers();
        let (failure, hold) = match &verdict.state {
            State::Failed(failure) => (Some(failure), None),
            State::Held(hold) => (None, Some(hold)),
            State::Published | State::Waiting => (None, None),
        };
        let report = Report {
            publication: self.memory.unreported.as_ref(),
            failure: failure.or(triggered.as_ref().err()),
            hold,
            stale: &verdict.stale,
            consumers: self.consumers.iter().map(|(id, _)| id.name.clone()).collect(),
            has_output: self.intact_token().is_some(),
            triggered: triggered.as_ref().ok().and_then(Option::as_deref),
        };
        self.record(status::next(self.stack, report, &timestamp())).await?;
        self.memory.unreported = None;
        Ok(())
    }

    /// Writes the status if it is news.
    pub async fn record(&self, next: StackStatus) -> Result<(), Failure> {
        let update = Update {
            before: &self.stack.status.conditions,
            now: &next.conditions,
            news: (next != self.stack.status).then(|| serde_json::json!(next)),
            suspended: self.stack.spec.suspend,
            alarm: Some(names::SOURCE_STALE),
        };
        let warn = |reason: &str, message| self.warn(reason, message);
        self.subject().record(&self.stacks.store, update, warn).await
    }

    fn subject(&self) -> Subject<'_> {
        Subject { cx: self.cx, id: self.id, uid: &self.stack.metadata.uid }
    }

    /// The output was written: with a new result, or else again with the last.
    pub fn announce(&self, news: Option<&Publication>) {
        let output = format!("{}/{}", self.output.kind, self.output.name);
        let (mut reason, mut message) = ("Repaired", format!("restored {output}"));
        let mut revision = None;
        if let Some(Publication { inputs, changed, .. }) = news {
            (reason, message) = ("Published", format!("published {output}"));
            let revisions = status::new_revisions(&self.stack.status.inputs, inputs);
            for (label, items) in
                [(" from ", &revisions), ("; changed: ", &changed.clone().unwrap_or_default())]
            {
                if !items.is_empty() {
                    message = format!("{message}{label}{}", items.join(", "));
                }
            }
            revision = revisions.iter().find_map(|line| {
                let (source, revision) = line.split_once(' ')?;
                SourceKind::is_flux(source.split('/').next()?).then(|| revision.to_owned())
            });
        }
        self.cx.metrics.published(&self.id.namespace);
        let token = self.intact_token().map(str::to_owned);
        self.subject().tell(Notice { revision, token, ..self.notice(reason, message) });
    }

    pub fn warn(&self, reason: &str, message: String) {
        self.subject().tell(Notice { warning: true, ..self.notice(reason, message) });
    }

    fn notice(&self, reason: &str, message: String) -> Notice {
        let releases = self.consumers.iter().map(|(id, release)| Addressee::new(id, &release.uid));
        Notice { releases: releases.collect(), ..self.subject().notice(reason, message) }
    }

    /// Each warning is given once. After a restart, known consumers count as warned.
    fn warn_of_consumers(&mut self) {
        let earlier = self.memory.warned.take();
        let mut warned = Vec::new();
        for (id, release) in &self.consumers {
            for warning in
                signal::warnings(&release.spec, &self.output, self.stack.spec.output.key())
            {
                let message = format!("HelmRelease/{} {warning}", id.name);
                let is_known = match &earlier {
                    Some(earlier) => earlier.contains(&message),
                    None => self.stack.status.consumers.contains(&id.name),
                };
                if !is_known {
                    let notice = self.notice("ConsumerWarning", message.clone());
                    let releases = vec![Addressee::new(id, &release.uid)];
                    self.cx.events.record(Notice { warning: true, releases, ..notice });
                }
                warned.push(message);
            }
        }
        self.memory.warned = Some(warned);
    }
}
