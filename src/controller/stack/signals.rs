//! Tells every consumer and trigger of the output's token, once.

use std::collections::BTreeMap;

use super::current::Stack;
use crate::api::{Failure, ObjectId, Reason};
use crate::cluster::Resource;
use crate::controller::pauses;
use crate::plan::release::Release;
use crate::plan::signal;

/// Gives the annotation and the token of which a release has yet to be told. This compares two
/// stored values, so a crash loses no signal.
pub fn pending(stack: &Stack<'_>, token: &str, release: &Release) -> Option<(String, String)> {
    let annotation = signal::annotation(&stack.output);
    (stack.object.spec.signals() && !release.was_signalled(&annotation, token))
        .then(|| (annotation, token.to_owned()))
}

/// Tells a release of all its `signals` in one patch, which also ends its pause if it `resumes`.
pub async fn signal(
    stack: &Stack<'_>,
    release: &Release,
    signals: &[(String, String)],
    resumes: bool,
) -> Result<(), Failure> {
    let (cx, annotations) = (stack.cx, signal::release_annotations(signals));
    if resumes {
        pauses::resume(cx, release, &annotations).await?;
    } else if !signals.is_empty() {
        cx.check_lease()?;
        if let Err(error) = pauses::annotate(cx, release, &annotations).await {
            let reason = if error.is_refusal() { Reason::TriggerFailed } else { Reason::ApiFailed };
            return Err(Failure::new(reason, format!("cannot wake {}: {error}", release.id)));
        }
    }
    if !signals.is_empty() {
        cx.metrics.signalled(&release.id.namespace);
    }
    Ok(())
}

/// Owns the token that each trigger's target was told of, so that one refusal repeats no other patch.
#[derive(Default)]
pub struct Triggers {
    triggered: BTreeMap<ObjectId, String>,
}

impl Triggers {
    /// Returns the token that all triggers now know of. `has_unreported` says whether a publish is still to be reported.
    pub async fn trigger<'t>(
        &mut self,
        stack: &Stack<'_>,
        token: Option<&'t str>,
        has_unreported: bool,
    ) -> Result<Option<&'t str>, Failure> {
        let Some(token) = token else { return Ok(None) };
        let spec = &stack.object.spec;
        let is_known = match &stack.object.status.output {
            Some(recorded) => recorded.triggered.as_deref() == Some(token),
            // With no status to record it in, every pass would trigger again.
            None => !has_unreported,
        };
        if is_known || spec.triggers.is_empty() {
            return Ok(Some(token));
        }
        stack.cx.check_lease()?;
        let account = stack.cx.account(&stack.id.namespace, spec.service_account_name.as_deref());
        let annotation = signal::annotation(&stack.output);
        let mut outcome = Ok(Some(token));
        for trigger in &spec.triggers {
            let target = trigger.target(&stack.id.namespace);
            if self.triggered.get(&target).is_some_and(|told| told == token) {
                continue;
            }
            let path = Resource::known(&target.kind).path(&target.namespace, &target.name);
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
