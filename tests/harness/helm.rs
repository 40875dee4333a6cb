//! The stand-in for helm-controller: the caller says how each upgrade of a HelmRelease ends.

use serde_json::{Value, json};

use super::object::{Object, annotation};
use super::stack::REQUESTED_AT;

impl Object {
    /// Answers the release's latest request, with success or with Helm's `error`.
    #[track_caller]
    pub fn finish_upgrade(&self, error: Option<&str>) {
        self.patch_status(upgraded(&self.get(), error));
    }
}

/// Gives the status that helm-controller writes when it has finished with the release as it is.
pub fn upgraded(release: &Value, error: Option<&str>) -> Value {
    let (status, reason) =
        if error.is_some() { ("False", "UpgradeFailed") } else { ("True", "UpgradeSucceeded") };
    let condition = |kind: &str| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": error.unwrap_or("Helm upgrade succeeded"),
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        })
    };
    json!({
        "observedGeneration": release["metadata"]["generation"],
        "lastHandledReconcileAt": annotation(release, REQUESTED_AT),
        "conditions": [condition("Ready"), condition("Released")],
    })
}
