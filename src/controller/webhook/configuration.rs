//! Follows the MutatingWebhookConfiguration and the authority's Secret, and keeps them in step.
//!
//! Every replica learns from them what to serve and where the leader is. Only the leader writes to
//! the configuration, and only fields that the manifest leaves out, so applying that undoes nothing.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration as Configuration, WebhookClientConfig,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher::watch_object};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::authority::Authority;
use super::review::Leader;
use crate::api::names;
use crate::cluster::ApiError;
use crate::controller::context::Context;

const RENEWAL: Duration = Duration::from_hours(1);
const RETRY: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Every API server and replica has seen a change of the bundle after this long.
const PROPAGATION: Duration = Duration::from_secs(5);

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

pub async fn keep(cx: Arc<Context>, own_address: Option<SocketAddr>) {
    let name = &cx.options.webhook.webhook_name;
    let mut configurations = pin!(watch_object(configurations(&cx), name).default_backoff());
    let mut secrets = pin!(watch_object(secrets(&cx), name).default_backoff());
    let mut keeper = Keeper { cx: &cx, own_address, current: None, retiring: None };
    let (mut configuration, mut secret, mut wait) = (None, None, RENEWAL);
    loop {
        tokio::select! {
            Some(seen) = configurations.next() => match seen {
                Ok(seen) => {
                    let generation = |it: &Configuration| (it.uid(), it.metadata.generation);
                    if seen.as_ref().map(generation) != configuration.as_ref().map(generation) {
                        cx.webhook.probe_due.notify_one();
                    }
                    record_presence(&cx, seen.as_ref());
                    configuration = seen;
                }
                Err(error) => tracing::warn!(name, %error, "cannot watch the webhook's configuration"),
            },
            Some(Ok(seen)) = secrets.next() => secret = Some(seen),
            () = cx.webhook.configuration_due.notified() => {}
            () = sleep(wait) => {}
        }
        let (Some(configuration), Some(secret)) = (&configuration, &secret) else { continue };
        let outcome = keeper.converge(configuration, secret.as_ref()).await;
        wait = if outcome.is_err() || keeper.retiring.is_some() { RETRY } else { RENEWAL };
        if let Err(error) = outcome {
            tracing::warn!(name, %error, "cannot set up the webhook");
        }
    }
}

/// Asks the API server, since at shutdown the watch may not yet have told of a deletion.
pub async fn check_installed(cx: &Context) {
    let (api, name) = (configurations(cx), &cx.options.webhook.webhook_name);
    if cx.webhook.is_on
        && let Ok(Ok(found)) = timeout(CALL_TIMEOUT, api.get_opt(name)).await
    {
        record_presence(cx, found.as_ref());
    }
}

fn record_presence(cx: &Context, configuration: Option<&Configuration>) {
    let is_gone = configuration.is_none_or(|it| it.metadata.deletion_timestamp.is_some());
    cx.webhook.record(|findings| findings.is_uninstalled = is_gone);
    if is_gone {
        cx.webhook.probe_due.notify_one();
    }
}

fn configurations(cx: &Context) -> Api<Configuration> {
    Api::all(cx.api.client().clone())
}

fn secrets(cx: &Context) -> Api<Secret> {
    Api::namespaced(cx.api.client().clone(), &cx.namespace)
}

struct Keeper<'a> {
    cx: &'a Context,
    own_address: Option<SocketAddr>,
    current: Option<Authority>,
    retiring: Option<Retiring>,
}

/// A replaced authority signs until its successor is trusted everywhere, and is trusted as long again.
struct Retiring {
    authority: Authority,
    successor_trusted: Option<Instant>,
}

impl Retiring {
    fn has_waited(&self, time: Duration) -> bool {
        self.successor_trusted.is_some_and(|since| since.elapsed() > time)
    }
}

impl Keeper<'_> {
    async fn converge(
        &mut self,
        configuration: &Configuration,
        secret: Option<&Secret>,
    ) -> Outcome {
        let Some(secret) = secret else {
            let secret = Authority::new_secret(&configuration.name_any())?;
            return write(secrets(self.cx).create(&PostParams::default(), &secret)).await;
        };
        let stored = Authority::read(secret)
            .ok_or("the Secret of this name holds no certificate authority; delete it")?;
        if let Some(authority) = self.current.take_if(|it| it.certificate != stored.certificate) {
            self.retiring = Some(Retiring { authority, successor_trusted: None });
        }
        let current = self.current.insert(stored);
        let client = configuration.webhooks.iter().flatten().map(|it| &it.client_config).next();
        let client = client.ok_or("the configuration holds no webhook")?;
        let trusted = client.ca_bundle.as_ref().map_or(&[][..], |bundle| &bundle.0);

        let (mut signer, mut bundle) = (&*current, current.certificate.clone());
        self.retiring.take_if(|retiring| retiring.has_waited(2 * PROPAGATION));
        if let Some(retiring) = &mut self.retiring {
            if trusted.starts_with(bundle.as_bytes()) {
                retiring.successor_trusted.get_or_insert_with(Instant::now);
            }
            bundle += &retiring.authority.certificate;
            if !retiring.has_waited(PROPAGATION) {
                signer = &retiring.authority;
            }
        }
        let hosts = host(client).into_iter().chain(self.own_address.map(|it| it.ip().to_string()));
        *self.cx.webhook.tls.lock() = Some(Arc::new(signer.issue(hosts.collect())?));

        let leader = configuration.annotations().get(names::WEBHOOK_LEADER);
        let leader = leader.and_then(|address| address.parse().ok());
        *self.cx.webhook.leader.lock() = leader
            .filter(|leader| Some(*leader) != self.own_address)
            .and_then(|address| Leader::new(address, &bundle).ok());
        match self.cx.check_lease() {
            Ok(()) => self.publish(configuration, ByteString(bundle.into())).await,
            Err(_) => Ok(()),
        }
    }

    async fn publish(&self, configuration: &Configuration, bundle: ByteString) -> Outcome {
        let url = self.cx.options.webhook.webhook_url.as_ref().map(reqwest::Url::as_str);
        let is_right = |client: &WebhookClientConfig| {
            client.ca_bundle.as_ref() == Some(&bundle)
                && (url.is_none() || client.url.as_deref() == url)
        };
        let client = match url {
            Some(url) => json!({"caBundle": bundle, "url": url, "service": null}),
            None => json!({"caBundle": bundle}),
        };
        let wrong =
            configuration.webhooks.iter().flatten().filter(|it| !is_right(&it.client_config));
        let webhooks: Vec<_> =
            wrong.map(|it| json!({"name": it.name, "clientConfig": client})).collect();
        let held = |key| configuration.annotations().get(key).cloned();
        // The last leader's finding stands until this one has its own.
        let reachable = self.cx.webhook.findings.lock().is_reachable.map(|it| it.to_string());
        let annotations = BTreeMap::from([
            (names::WEBHOOK_LEADER, self.own_address.map(|it| it.to_string())),
            (names::WEBHOOK_REACHABLE, reachable.or_else(|| held(names::WEBHOOK_REACHABLE))),
        ]);
        if webhooks.is_empty() && annotations.iter().all(|(key, it)| held(key) == *it) {
            return Ok(());
        }
        let metadata = json!({"resourceVersion": configuration.resource_version(), "annotations": annotations});
        let patch = Patch::Strategic(json!({"metadata": metadata, "webhooks": webhooks}));
        let params = PatchParams { field_manager: Some("valfold".into()), ..Default::default() };
        write(configurations(self.cx).patch(&configuration.name_any(), &params, &patch)).await
    }
}

/// The name that the API server expects in the certificate.
fn host(client: &WebhookClientConfig) -> Option<String> {
    if let Some(service) = &client.service {
        return Some(format!("{}.{}.svc", service.name, service.namespace));
    }
    let url = reqwest::Url::parse(client.url.as_ref()?).ok()?;
    Some(url.host_str()?.trim_matches(['[', ']']).into())
}

/// A conflict is no error: the watch brings what the other writer wrote.
async fn write<T>(call: impl Future<Output = kube::Result<T>>) -> Outcome {
    match timeout(CALL_TIMEOUT, call).await?.map_err(ApiError::from) {
        Err(error) if !error.is_conflict() => Err(error.into()),
        _ => Ok(()),
    }
}
