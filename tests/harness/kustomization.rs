//! The stand-in for kustomize-controller: a Kustomization whose progress the caller sets.
//!
//! Each step writes the status that kustomize-controller 1.9 writes at that point.

use serde_json::{Value, json};

use super::namespace::Namespace;
use super::object::Object;
use super::source::TIME;

/// It is also the [`Object`] that it is.
pub struct Kustomization {
    object: Object,
    namespace: String,
}

impl Namespace {
    /// A Kustomization that reads the GitRepository `source` and has applied nothing yet.
    #[track_caller]
    pub fn kustomization(&self, name: &str, source: &str) -> Kustomization {
        let object = self.apply_json(json!({
            "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
            "kind": "Kustomization",
            "metadata": {"name": name},
            "spec": {"interval": "1h", "prune": true, "sourceRef": {"kind": "GitRepository", "name": source}},
        }));
        Kustomization { object, namespace: self.name.clone() }
    }
}

impl Kustomization {
    /// The labels that it puts on what it applies.
    pub fn labels(&self) -> Value {
        json!({
            "kustomize.toolkit.fluxcd.io/name": self.name(),
            "kustomize.toolkit.fluxcd.io/namespace": self.namespace,
        })
    }

    #[track_caller]
    pub fn adopt(&self, object: &Object) {
        object.patch(json!({"metadata": {"labels": self.labels()}}));
    }

    /// Applies an object as kustomize-controller does, and returns what the API server made of it.
    #[track_caller]
    pub fn apply(&self, mut manifest: Value, dry_run: bool) -> Value {
        manifest["metadata"]["labels"] = self.labels();
        let (api, options) = (&self.object.api, if dry_run { "&dryRun=All" } else { "" });
        let path = api.path_of(&self.namespace, &manifest)
            + "?fieldManager=kustomize-controller&force=true"
            + options;
        api.send("PATCH", &path, "application/apply-patch+yaml", &manifest).json()
    }

    /// It has begun on `revision`, and may apply its objects from now on.
    #[track_caller]
    pub fn attempt(&self, revision: &str) {
        let conditions =
            [ready("Unknown", "Progressing"), working("Progressing", "Detecting drift", revision)];
        self.patch_status(json!({"lastAttemptedRevision": revision, "conditions": conditions}));
    }

    /// It has applied the objects of `revision`, and waits for their health.
    #[track_caller]
    pub fn check_health(&self, revision: &str) {
        let conditions =
            [ready("Unknown", "Progressing"), working("Progressing", CHECKS, revision)];
        self.patch_status(json!({"lastAttemptedRevision": revision, "conditions": conditions}));
    }

    /// `Reconciling` outlasts a failure, and still names the step.
    #[track_caller]
    pub fn fail_health_checks(&self, revision: &str) {
        let conditions = [
            ready("False", "HealthCheckFailed"),
            working("ProgressingWithRetry", CHECKS, revision),
        ];
        self.patch_status(json!({"lastAttemptedRevision": revision, "conditions": conditions}));
    }

    #[track_caller]
    pub fn wait_for_dependency(&self) {
        self.patch_status(json!({"conditions": [ready("False", "DependencyNotReady")]}));
    }

    #[track_caller]
    pub fn finish(&self, revision: &str) {
        self.patch_status(json!({
            "lastAttemptedRevision": revision,
            "lastAppliedRevision": revision,
            "conditions": [ready("True", "ReconciliationSucceeded")],
        }));
    }
}

impl std::ops::Deref for Kustomization {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

const CHECKS: &str = "Running health checks";

fn ready(status: &str, reason: &str) -> Value {
    json!({"type": "Ready", "status": status, "reason": reason, "message": "", "lastTransitionTime": TIME})
}

fn working(reason: &str, step: &str, revision: &str) -> Value {
    let message = format!("{step} for revision {revision} with a timeout of 5m0s");
    json!({"type": "Reconciling", "status": "True", "reason": reason, "message": message, "lastTransitionTime": TIME})
}
