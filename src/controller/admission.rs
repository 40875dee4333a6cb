//! Decides what the webhook changes in a write that the API server shows it.

use serde_json::Value;

use super::context::Context;

/// One write. The webhook's port takes no credentials, so it may not have come from the API server.
#[allow(dead_code)]
pub struct Review {
    pub kind: String,
    pub dry_run: bool,
    pub object: Value,
    /// This is null when the object is being created.
    pub old: Value,
}

/// Returns JSON Patch operations, within two seconds.
pub async fn admit(_cx: &Context, _review: &Review) -> Vec<Value> {
    Vec::new()
}
