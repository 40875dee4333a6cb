//! Whether a stack's releases and workloads are ready on its present output.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::api::ObjectId;
use crate::plan::release::Release;

/// The later variants outweigh the earlier ones.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// Nothing tells, for this reason.
    Skipped(&'static str),
    /// It has been so since then, if that is known.
    Healthy(Option<SystemTime>),
    Progressing,
    /// This object has failed, with this reason.
    Failed(ObjectId, String),
}

impl Health {
    pub fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().max().unwrap_or(Self::Skipped("it has no release"))
    }
}

/// How a consumer shows that it has the output.
#[derive(Clone, Copy)]
pub enum Proof<'a> {
    /// It has this annotation with this token.
    Token(&'a str, &'a str),
    /// It is told of nothing, so it must have begun an upgrade, or failed, after this write.
    After(SystemTime),
}

pub fn of_release(release: &Release, proof: Proof<'_>) -> Health {
    let has_output = match proof {
        Proof::Token(annotation, token) => release.was_signalled(annotation, token),
        Proof::After(written_at) => {
            // An upgrade that only ends after the write has read the earlier output.
            let since =
                release.failure.as_ref().map_or(release.deployed_at, |_| release.ready_changed_at);
            // Flux's clock has whole seconds.
            since.is_some_and(|it| it + Duration::from_secs(1) > written_at)
        }
    };
    match &release.failure {
        _ if release.spec.suspend => Health::Skipped("its release is suspended"),
        _ if !has_output || release.has_open_request => Health::Progressing,
        Some(reason) => Health::Failed(release.id.clone(), reason.to_string()),
        None if release.is_ready => Health::Healthy(release.ready_changed_at),
        None => Health::Progressing,
    }
}

/// Judges a trigger's target as `kubectl rollout status` would, or by what Argo CD says of it.
pub fn of_workload(id: &ObjectId, object: &Value, annotation: &str, token: &str) -> Health {
    let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
    let failed = |reason: &str| Health::Failed(id.clone(), reason.to_owned());
    let condition = |kind: &str| {
        let mut all = status["conditions"].as_array().into_iter().flatten();
        all.find(|it| it["type"] == kind).unwrap_or(&Value::Null)
    };
    if id.kind == "Application" {
        let annotations = &metadata["annotations"];
        let is_refreshed =
            annotations[annotation] == token && annotations["argocd.argoproj.io/refresh"].is_null();
        let is_synced = status["sync"]["status"] == "Synced" && object["operation"].is_null();
        return match status["health"]["status"].as_str() {
            _ if !is_refreshed || !is_synced => Health::Progressing,
            Some("Healthy") => Health::Healthy(None),
            Some("Degraded") => failed("Degraded"),
            Some("Suspended") => Health::Skipped("its workload is suspended"),
            _ => Health::Progressing,
        };
    }
    if spec["paused"] == true {
        return Health::Skipped("its workload is suspended");
    }
    let number = |value: &Value| value.as_i64().unwrap_or_default();
    if spec["template"]["metadata"]["annotations"][annotation] != token
        || number(&status["observedGeneration"]) < number(&metadata["generation"])
    {
        return Health::Progressing;
    }
    let progress = condition("Progressing");
    if progress["reason"] == "ProgressDeadlineExceeded" {
        return failed("ProgressDeadlineExceeded");
    }
    let (wanted, counts) = match &*id.kind {
        "DaemonSet" => (
            number(&status["desiredNumberScheduled"]),
            ["updatedNumberScheduled", "numberAvailable", "currentNumberScheduled"],
        ),
        _ => (
            spec["replicas"].as_i64().unwrap_or(1),
            ["updatedReplicas", "availableReplicas", "replicas"],
        ),
    };
    match counts.iter().all(|it| number(&status[it]) == wanted) {
        true => Health::Healthy(
            progress["lastUpdateTime"].as_str().and_then(crate::api::schedule::parse_time),
        ),
        false => Health::Progressing,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_state_from_before_the_write_never_counts() {
        let health = |told: &str, handled: &str, ready: &str, reason: &str| {
            let annotations = json!({
                "signal.valfold.dev/a": told, "reconcile.fluxcd.io/requestedAt": told,
            });
            let conditions = json!([{"type": "Ready", "status": ready, "reason": reason}]);
            let object = json!({
                "metadata": {"name": "web", "annotations": annotations},
                "spec": {},
                "status": {"lastHandledReconcileAt": handled, "conditions": conditions},
            });
            let release =
                Release::new(serde_json::from_value(object).unwrap(), None, Instant::now());
            of_release(&release, Proof::Token("signal.valfold.dev/a", "new"))
        };
        assert_eq!(health("old", "old", "True", ""), Health::Progressing);
        assert_eq!(health("new", "old", "True", ""), Health::Progressing);
        assert_eq!(health("new", "old", "False", "UpgradeFailed"), Health::Progressing);
        assert_eq!(health("new", "new", "False", "DependencyNotReady"), Health::Progressing);
        assert_eq!(health("new", "new", "True", ""), Health::Healthy(None));
        assert!(matches!(health("new", "new", "False", "RollbackSucceeded"), Health::Failed(..)));
    }

    #[test]
    fn a_workload_is_healthy_once_every_pod_has_the_output() {
        let health = |token: &str, status: Value| {
            let spec =
                json!({"replicas": 2, "template": {"metadata": {"annotations": {"a": token}}}});
            let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            of_workload(&ObjectId::new("Deployment", "apps", "web"), &object, "a", "new")
        };
        let status = |generation: i64, replicas: i64| {
            json!({
                "observedGeneration": generation, "replicas": replicas,
                "updatedReplicas": 2, "availableReplicas": 2,
            })
        };
        assert_eq!(health("new", status(2, 2)), Health::Healthy(None));
        assert_eq!(health("old", status(2, 2)), Health::Progressing);
        assert_eq!(health("new", status(1, 2)), Health::Progressing);
        assert_eq!(health("new", status(2, 3)), Health::Progressing);
        let late = json!([{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]);
        let failed = health("new", json!({"observedGeneration": 2, "conditions": late}));
        assert!(matches!(failed, Health::Failed(..)));
    }
}
