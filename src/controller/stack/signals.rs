//! Owns a stack's signals: tells every consumer and trigger of the output's token, once.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::current::Stack;
use crate::api::{Failure, ObjectId, Reason};
use crate::cluster::Resource;
use crate::controller::watches::Release;
use crate::plan::signal;

const CONCURRENT_SIGNALS: usize = 8;

#[derive(Default)]
pub struct Signals {
    token: String,
    /// These releases were told of `token`. Each has its uid, and the version that the watch has yet to show.
    signalled: Vec<(String, u64)>,
    has_warned: bool,
    /// This is the token that each trigger's target was told of, so that one refusal repeats no other patch.
    triggered: BTreeMap<ObjectId, String>,
}

impl Signals {
    pub async fn wake_releases(
        &mut self,
        stack: &Stack<'_>,
        token: Option<&str>,
    ) -> Result<(), Failure> {
        let Some(token) = token.filter(|_| stack.object.spec.signals()) else { return Ok(()) };
        if self.token != token {
            (self.token, self.signalled, self.has_warned) = (token.to_owned(), Vec::new(), false);
        }
        let annotation = signal::annotation(&stack.output);
        let was_told = |release: &Release| {
            release.signals.iter().any(|told| told.0 == annotation && told.1 == token)
                || self
                    .signalled
                    .iter()
                    .any(|(uid, version)| *uid == release.uid && *version > release.version)
        };
        let untold = stack.consumers.iter().filter(|(_, release)| !was_told(release));
        let untold: Vec<ObjectId> = untold.map(|(id, _)| id.clone()).collect();
        if untold.is_empty() {
            return Ok(());
        }

        let (cx, patch) = (stack.cx, &signal::release_patch(&annotation, token));
        cx.check_lease()?;
        let patches = stream::iter(untold).map(|id| async move {
            (cx.api.merge_patch(&cx.watches.releases.store.path(&id), patch).await, id)
        });
        let mut outcome = Ok(());
        for (answer, id) in patches.buffer_unordered(CONCURRENT_SIGNALS).collect::<Vec<_>>().await {
            match answer {
                Ok(patched) => {
                    cx.metrics.signalled(&id.namespace);
                    self.signalled.push((patched.metadata.uid.clone(), patched.version()));
                }
                Err(error) if error.is_not_found() => {}
                Err(error) => {
                    let message = format!("cannot wake {id}: {error}");
                    if error.is_refusal() && !std::mem::replace(&mut self.has_warned, true) {
                        stack.reporter().warn("SignalFailed", message.clone());
                    }
                    outcome = Err(Failure::new(Reason::ApiFailed, message));
                }
            }
        }
        outcome
    }

    /// Returns the token that all triggers now know of. `has_news` says whether a publish is still to be reported.
    pub async fn trigger<'t>(
        &mut self,
        stack: &Stack<'_>,
        token: Option<&'t str>,
        has_news: bool,
    ) -> Result<Option<&'t str>, Failure> {
        let Some(token) = token else { return Ok(None) };
        let spec = &stack.object.spec;
        let is_known = match &stack.object.status.output {
            Some(recorded) => recorded.triggered.as_deref() == Some(token),
            // With no status to record it in, every pass would trigger again.
            None => !has_news,
        };
        if is_known || spec.triggers.is_empty() {
            return Ok(Some(token));
        }
        stack.cx.check_lease()?;
        let account = stack.cx.account(&stack.id.namespace, spec.service_account_name.as_deref());
        let annotation = signal::annotation(&stack.output);
        let mut outcome = Ok(Some(token));
        for trigger in &spec.triggers {
            let namespace = trigger.namespace.as_deref().unwrap_or(&stack.id.namespace);
            let target = ObjectId::new(&format!("{:?}", trigger.kind), namespace, &trigger.name);
            if self.triggered.get(&target).is_some_and(|told| told == token) {
                continue;
            }
            let path = Resource::known(&target.kind).path(namespace, &target.name);
            let patch = signal::trigger_patch(trigger.kind, &annotation, token);
            match account.api.merge_patch(&path, &patch).await {
                Err(error) if !error.is_not_found() => {
                    let message = format!(
                        "the output is published, but {} cannot patch {target}: {error}; grant it patch",
                        account.id
                    );
                    outcome = outcome.and(Err(Failure::new(Reason::TriggerFailed, message)));
                }
                _ => _ = self.triggered.insert(target, token.to_owned()),
            }
        }
        outcome
    }
}
