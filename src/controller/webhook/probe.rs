//! Checks that the API server reaches the webhook, which fails open and so fails in silence.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::WebhookState;
use crate::api::{ObjectId, flux, names};
use crate::cluster::Resource;
use crate::controller::admission::Review;
use crate::controller::context::Context;
use crate::controller::events::{Addressee, Notice};

pub const FIELD_MANAGER: &str = "valfold-probe";
const INTERVAL: Duration = Duration::from_secs(30);
/// A new bundle, or a new Pod's place in its Service, takes a moment to reach the API server.
const GRACE: Duration = Duration::from_secs(5);
const RETRY_IN_GRACE: Duration = Duration::from_millis(250);

/// The leader runs this for as long as it leads.
pub async fn keep_probing(cx: &Context) {
    let webhook = &cx.webhook;
    let (mut failing_since, mut reported) = (None, WebhookState::Reachable);
    webhook.configuration_due.notify_one();
    while webhook.state() != WebhookState::Off {
        let (mut wait, mut cause) = (INTERVAL, String::new());
        match probe(cx).await {
            None => failing_since = None,
            Some(Err(_)) if failing_since.get_or_insert_with(Instant::now).elapsed() < GRACE => {
                wait = RETRY_IN_GRACE;
            }
            Some(verdict) => {
                let is_reachable = verdict.is_ok();
                match verdict {
                    Ok(()) => failing_since = None,
                    Err(why) => (wait, cause) = (GRACE, why),
                }
                if webhook.findings.lock().is_reachable != Some(is_reachable) {
                    webhook.record(|findings| findings.is_reachable = Some(is_reachable));
                    webhook.configuration_due.notify_one();
                }
            }
        }
        let state = webhook.state();
        if std::mem::replace(&mut reported, state) != state {
            report(cx, state, &cause);
        }
        _ = tokio::time::timeout(wait, webhook.probe_due.notified()).await;
    }
}

/// Creates a HelmRelease in a dry run. Returns `None` if that shows nothing about the webhook.
async fn probe(cx: &Context) -> Option<Result<(), String>> {
    if cx.webhook.state() == WebhookState::Uninstalled {
        return None;
    }
    let name = &cx.options.webhook.webhook_name;
    let release = json!({
        "apiVersion": flux::HELM_API_VERSION,
        "kind": names::HELM_RELEASE,
        "metadata": {"name": name},
        "spec": {"interval": "1h", "chartRef": {"kind": "OCIRepository", "name": name}},
    });
    let path = Resource::known(names::HELM_RELEASE).path(&cx.namespace, name);
    let url = format!("{path}?fieldManager={FIELD_MANAGER}&force=true&dryRun=All");
    let body = Some(("application/apply-patch+yaml", &release));
    cx.webhook.probe_arrived.store(false, Ordering::Relaxed);
    match cx.api.call::<Value>(http::Method::PATCH, &url, "application/json", body).await {
        Ok(it) if it["metadata"]["annotations"][names::WEBHOOK_REACHABLE] == "true" => Some(Ok(())),
        Ok(_) => Some(Err("check its Service, NetworkPolicies and firewalls".into())),
        // A policy of the cluster may refuse the release after the webhook has seen it.
        Err(_) if cx.webhook.probe_arrived.load(Ordering::Relaxed) => Some(Ok(())),
        Err(error) if error.is_not_found() || !error.is_refusal() => None,
        Err(error) => Some(Err(format!("the dry run that checks it was refused: {error}"))),
    }
}

/// Every shard's webhook sees every probe, and marks only its own.
pub fn mark(cx: &Context, review: &Review) -> Vec<Value> {
    if review.object["metadata"]["name"] != cx.options.webhook.webhook_name {
        return Vec::new();
    }
    cx.webhook.probe_arrived.store(true, Ordering::Relaxed);
    let annotations = json!({names::WEBHOOK_REACHABLE: "true"});
    vec![json!({"op": "add", "path": "/metadata/annotations", "value": annotations})]
}

fn report(cx: &Context, state: WebhookState, cause: &str) {
    let name = &cx.options.webhook.webhook_name;
    let risk = "so a release may get a new chart with old values";
    let message = match state {
        WebhookState::Unreachable => {
            format!("the API server does not reach the webhook {name}, {risk}; {cause}")
        }
        WebhookState::Uninstalled => {
            format!("the MutatingWebhookConfiguration {name} does not exist, {risk}")
        }
        _ => format!("the webhook {name} is back"),
    };
    let warning = state != WebhookState::Reachable;
    match warning {
        true => tracing::error!("{message}"),
        false => tracing::info!("{message}"),
    }
    cx.events.record(Notice {
        about: Addressee::new(&ObjectId::new("Service", &cx.namespace, name), ""),
        releases: Vec::new(),
        warning,
        is_health: true,
        reason: format!("Webhook{state:?}"),
        message,
        revision: None,
        token: None,
    });
}
