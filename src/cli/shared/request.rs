//! A command asks for a pass as the flux CLI does, and waits for its result.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::streams::{self, Output};
use super::style::Tint;
use super::targets;
use crate::api::{self, ObjectId, SourceKind, names};
use crate::cli::{self, Error, Outcome};
use crate::cluster::Detail;
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Timeout {
    /// How long to wait in all
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: api::Duration,
}

/// A request asks controllers to reconcile now, and waits for their answers.
pub struct Request<'a> {
    live: &'a LiveCluster,
    pub token: String,
    timeout: api::Duration,
    deadline: Instant,
    pub has_failures: bool,
}

impl<'a> Request<'a> {
    pub fn new(live: &'a LiveCluster, &Timeout { timeout }: &Timeout) -> Self {
        let token = Timestamp::now().to_string();
        Self { live, token, timeout, deadline: Instant::now() + timeout.0, has_failures: false }
    }

    pub fn patch(&self) -> Json {
        json!({"metadata": {"annotations": {names::REQUESTED_AT: self.token}}})
    }

    /// Every stack is patched first, and each is reported once the controller has handled it.
    pub fn settle(mut self, stacks: &[Manifest], patch: &Json, output: Output) -> Outcome {
        for stack in stacks {
            streams::say(Tint::Cyan, "►", format_args!("requesting a pass over {}", stack.id()));
            targets::patch(self.live, &stack.id(), patch)?;
        }
        let (mut reports, mut is_held) = (Vec::new(), false);
        for stack in stacks {
            let (id, object) = (stack.id(), self.wait(stack)?);
            let conditions = targets::status(&object).header.conditions;
            let hold = conditions.get(names::HELD).filter(|held| held.is_true());
            match (self.verdict(&id, &object), hold) {
                (Some(_), Some(hold)) => {
                    let message = format!("{id} is held: {}; --force ends that", hold.message);
                    streams::say(Tint::Yellow, "◎", message);
                }
                (Some(message), None) => streams::say(Tint::Green, "✔", format!("{id} {message}")),
                (None, _) => {}
            }
            if let Some(stale) = conditions.get(names::SOURCE_STALE).filter(|it| it.is_true()) {
                streams::warn(&stale.message);
            }
            is_held |= hold.is_some();
            reports.push(targets::summary(&id, &object));
        }
        if output == Output::Json {
            streams::print_json(&json!({"stacks": reports}))?;
        }
        Ok(cli::status(self.has_failures, is_held))
    }

    pub fn fetch_sources(&mut self, stacks: &[Manifest]) -> Result<(), Error> {
        let valid = stacks.iter().filter_map(|stack| stack.decode().ok());
        let ids: BTreeSet<ObjectId> = valid.flat_map(|it| targets::flux_sources(&it)).collect();
        let mut asked = Vec::new();
        for id in ids {
            // The stack's own status tells of an absent source.
            let Some(source) = self.live.object(&id)? else { continue };
            if id.kind == SourceKind::ExternalArtifact.as_str() {
                streams::warn(format_args!("{id} takes no requests; reconcile what produces it"));
            } else if targets::is_suspended(&source.object) {
                streams::warn(format_args!("{id} is suspended, so it fetches nothing"));
            } else {
                streams::say(Tint::Cyan, "►", format_args!("requesting a fetch of {id}"));
                targets::patch(self.live, &id, &self.patch())?;
                asked.push(source);
            }
        }
        for source in asked {
            let (id, object) = (source.id(), self.wait(&source)?);
            if self.verdict(&id, &object).is_some() {
                let revision =
                    object["status"]["artifact"]["revision"].as_str().unwrap_or_default();
                streams::say(Tint::Green, "✔", format_args!("{id} is at {revision}"));
            }
        }
        Ok(())
    }

    /// The result is the message of `Ready`. If that is false, it is reported and the result is
    /// `None`.
    fn verdict(&mut self, id: &ObjectId, object: &Json) -> Option<String> {
        let ready = targets::status(object).header.conditions.ready().cloned().unwrap_or_default();
        if !ready.is_false() {
            return Some(ready.message);
        }
        streams::say(Tint::Red, "✗", format_args!("{id}: {}: {}", ready.reason, ready.message));
        self.has_failures = true;
        None
    }

    /// The wait ends once the status answers a request later than any that `before` knew of.
    fn wait(&self, before: &Manifest) -> Result<Json, Error> {
        let id = before.id();
        let mut pause = FIRST_PAUSE;
        loop {
            let read = self.live.block_on(self.live.api.get(&targets::path(&id), Detail::Whole));
            match read {
                Ok(Some(object)) if Self::is_answered(before, &object) => return Ok(object),
                Ok(None) => return Err(Error::Message(format!("{id} was deleted meanwhile"))),
                Err(error) if error.is_refusal() => {
                    return Err(error.failure(format_args!("read {id}")).into());
                }
                _ if Instant::now() >= self.deadline => {
                    return Err(Error::Message(format!(
                        "{id} was not reconciled in {}; check that its controller runs, or raise --timeout",
                        self.timeout
                    )));
                }
                _ if pause == FIRST_PAUSE * 8 => {
                    streams::say(Tint::Cyan, "◎", format_args!("waiting for {id}"));
                }
                _ => {}
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// A Receiver may overwrite the token before the controller sees it. Its request does as well.
    fn is_answered(before: &Manifest, object: &Json) -> bool {
        let status = targets::status(object);
        let known = [
            targets::status(&before.object).header.last_handled_reconcile_at,
            before.meta.annotation(names::REQUESTED_AT).map(str::to_owned),
        ];
        let is_handled = status.header.last_handled_reconcile_at.is_some()
            && !known.contains(&status.header.last_handled_reconcile_at);
        let generation = &object["metadata"]["generation"];
        let is_decided = status.header.conditions.ready().is_some_and(|ready| {
            ready.is_false() || ready.is_true() && *generation == status.header.observed_generation
        });
        is_handled && (is_decided || status.header.conditions.is_true(names::HELD))
    }
}
