//! The in-step hold: a commit's files wait for the same commit's edit of the stack.

use super::Hold;
use crate::api::flux::KustomizationStatus;
use crate::api::{Input, InputSource, ObjectId, StackStatus, names};

pub const HEALTH_CHECK_FAILED: &str = "HealthCheckFailed";
pub const DEPENDENCY_NOT_READY: &str = "DependencyNotReady";

/// The latest revision whose objects a Kustomization has applied; empty if that cannot be told.
/// `earlier` is its status before, with the answer for that.
///
/// Flux records a revision as applied only after the health checks, which may be waiting for these
/// very values. So having reached them counts.
pub fn applied_revision<'a>(
    status: &'a KustomizationStatus,
    earlier: Option<(&KustomizationStatus, &'a str)>,
) -> &'a str {
    let (attempted, recorded) = (&*status.last_attempted_revision, &*status.last_applied_revision);
    let progress = status.conditions.get(names::RECONCILING);
    let reached_health_checks = match progress {
        Some(progress) => (progress.message.strip_prefix("Running health checks for revision "))
            .is_some_and(|rest| rest.split(' ').next() == Some(attempted)),
        None => {
            ready_reason(status) == Some(HEALTH_CHECK_FAILED)
                && earlier.is_none_or(|(it, _)| it.conditions.ready() != status.conditions.ready())
        }
    };
    if reached_health_checks && !attempted.is_empty() {
        return attempted;
    }
    let Some((before, known)) = earlier else { return recorded };
    if recorded != before.last_applied_revision || (recorded == attempted && progress.is_none()) {
        recorded
    } else if attempted == known && attempted != before.last_attempted_revision {
        // A rollback has begun, and the objects may still be the failed attempt's.
        ""
    } else {
        // Not `recorded`: a revision whose health checks failed is later, and nothing has undone it.
        known
    }
}

pub fn ready_reason(status: &KustomizationStatus) -> Option<&str> {
    status.conditions.ready().map(|ready| ready.reason.as_str())
}

/// Whether the Kustomization may have applied a part of a later revision than `applied`.
pub fn has_moved_on(status: &KustomizationStatus, applied: &str) -> bool {
    !status.last_attempted_revision.is_empty() && status.last_attempted_revision != applied
}

/// Whether the stack and its cluster objects are as they were for the last output. If so, they
/// cannot be from a later revision than the files.
pub fn only_artifacts_changed(status: &StackStatus, generation: i64, inputs: &[Input]) -> bool {
    fn objects(
        inputs: &[Input],
    ) -> impl Iterator<Item = (&InputSource, Option<&String>, &[String])> {
        let is_object = |input: &&Input| !input.source.is_flux();
        inputs.iter().filter(is_object).map(|input| {
            let content = input.fingerprint.as_ref().or(input.revision.as_ref());
            (&input.source, content, input.files.as_slice())
        })
    }
    status.output.as_ref().is_some_and(|output| output.generation == generation)
        && objects(&status.inputs).eq(objects(inputs))
}

pub fn hold(kustomization: &ObjectId, source: &str, revision: &str) -> Hold {
    let awaited = format!("waiting for {kustomization} to apply {revision} of {source}");
    Hold::new("WaitingForKustomization", awaited)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(conditions: serde_json::Value) -> KustomizationStatus {
        let status = json!({
            "lastAppliedRevision": "main@sha1:1", "lastAttemptedRevision": "main@sha1:3",
            "conditions": conditions,
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn health_checks_count_only_for_the_revision_that_they_name() {
        let checking = |revision: &str| {
            let message = format!("Running health checks for revision {revision} with a timeout");
            status(json!([
                {"type": "Reconciling", "status": "True", "message": message},
                {"type": "Ready", "status": "False", "reason": "HealthCheckFailed"},
            ]))
        };
        assert_eq!(applied_revision(&checking("main@sha1:3"), None), "main@sha1:3");
        assert_eq!(applied_revision(&checking("main@sha1:2"), None), "main@sha1:1");
        assert_eq!(applied_revision(&checking("main@sha1:33"), None), "main@sha1:1");
    }

    #[test]
    fn a_retry_keeps_what_was_applied() {
        let building = status(json!([{"type": "Reconciling", "message": "Building manifests"}]));
        for known in ["main@sha1:2", "main@sha1:3"] {
            assert_eq!(applied_revision(&building, Some((&building, known))), known);
        }
    }

    #[test]
    fn a_failure_that_names_no_revision_counts_only_when_it_is_new() {
        let failed = status(json!([{"type": "Ready", "reason": "HealthCheckFailed"}]));
        let applied_after = |before| applied_revision(&failed, Some((before, "main@sha1:2")));
        let running = status(json!([]));
        assert_eq!(applied_after(&running), "main@sha1:3");
        assert_eq!(applied_after(&failed), "main@sha1:2");
    }
}
