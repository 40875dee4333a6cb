//! The rule for waiting on a Kustomization: a commit's files wait for the same commit's edit of the
//! stack or set that reads them.

use std::collections::VecDeque;
use std::time::Instant;

use super::Hold;
use crate::api::flux::{Artifact, Kustomization, KustomizationStatus};
use crate::api::{InputSource, ObjectId, names};

pub const HEALTH_CHECK_FAILED: &str = "HealthCheckFailed";
pub const DEPENDENCY_NOT_READY: &str = "DependencyNotReady";

pub struct KustomizationState {
    pub object: Kustomization,
    /// It has applied the objects of this revision. It is empty if that cannot be told.
    applied: String,
    pub applied_at: Instant,
}

/// How the artifact that was read stands to what the writer has applied.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Rest {
    /// No writer has a say.
    #[default]
    Unguarded,
    /// The writer has applied the revision that was read from this source.
    Applied(ObjectId),
    /// The writer has applied something since the reads began, so they are void.
    Reread,
    /// The earlier artifact that it has applied may be used meanwhile, if there is one.
    Behind(Hold, Option<(ObjectId, Artifact)>),
}

/// What a stack or a set has read of a Kustomization's source.
pub struct Reading<'a> {
    pub home: &'a str,
    pub as_of: Instant,
    pub revision: &'a str,
    /// These are the source's latest artifacts, newest first.
    pub recent: &'a VecDeque<Artifact>,
    /// What is in the cluster was made from this revision.
    pub published: Option<&'a str>,
}

impl KustomizationState {
    pub fn new(object: Kustomization, previous: Option<&Self>, now: Instant) -> Self {
        let previous = previous.filter(|it| it.object.metadata.uid == object.metadata.uid);
        let earlier = previous.map(|previous| (&previous.object.status, &*previous.applied));
        let applied = applied_revision(&object.status, earlier).to_owned();
        let unchanged = previous.filter(|previous| previous.applied == applied);
        Self { applied_at: unchanged.map_or(now, |previous| previous.applied_at), object, applied }
    }

    pub fn source(&self) -> ObjectId {
        self.object.spec.source_ref.id(&self.object.metadata.namespace)
    }

    /// Those who wait for the Kustomization look again when this changes.
    pub fn progress(&self) -> impl PartialEq {
        let status = &self.object.status;
        (&self.applied, &status.last_attempted_revision, ready_reason(status), &self.object.spec)
    }

    pub fn rest(&self, reading: &Reading<'_>) -> Rest {
        if self.applied_at > reading.as_of {
            return Rest::Reread;
        }
        if self.applied == reading.revision {
            return Rest::Applied(self.source());
        }
        // If commits come faster than they are applied, the newest is never in step but the applied
        // one is. A first or a forced pass may have gone further, and there is no going back.
        let is_applied = |artifact: &&Artifact| artifact.revision == self.applied;
        let mut recent = reading.recent.iter();
        let found = recent.find(|it| is_applied(it) || Some(&*it.revision) == reading.published);
        let applied = found.filter(is_applied).map(|artifact| (self.source(), artifact.clone()));
        Rest::Behind(self.hold(reading.revision, reading.home), applied)
    }

    /// Holds an edit that may be part of a later revision than the applied one.
    pub fn hold_for_edit(&self, home: &str) -> Option<Hold> {
        let attempted = &self.object.status.last_attempted_revision;
        (!attempted.is_empty() && *attempted != self.applied).then(|| self.hold(attempted, home))
    }

    fn hold(&self, revision: &str, home: &str) -> Hold {
        let id = self.object.metadata.id(names::KUSTOMIZATION);
        let source = InputSource::new(&self.source(), home);
        let message = format!("waiting for {id} to apply {revision} of {source}");
        Hold { reason: "WaitingForKustomization", message }
    }
}

/// Gives the latest revision whose objects a Kustomization has applied, or nothing if that cannot be told.
/// `earlier` is its status before, with the answer for that.
///
/// Flux records a revision as applied only after the health checks, which may be waiting for these
/// very values. So having reached them counts.
fn applied_revision<'a>(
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
