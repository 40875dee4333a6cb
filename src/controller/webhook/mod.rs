//! The admission webhook's plumbing. What it changes in a write is decided in `admission`.
//!
//! The MutatingWebhookConfiguration, the Secret with the authority and the probe's HelmRelease
//! all have the name in `--webhook-name`.

mod authority;
mod configuration;
mod probe;
mod review;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use configuration::check_installed;
pub use probe::keep_probing;

use super::context::Context;
use super::probes::bind;

#[derive(clap::Args)]
pub struct WebhookOptions {
    /// Where to serve the admission webhook, which is off without this
    #[arg(long, value_name = "ADDRESS")]
    pub webhook_addr: Option<String>,
    /// The https URL at which the API server reaches the webhook, in place of its Service
    #[arg(long, value_name = "URL", requires = "webhook_addr", value_parser = https_url)]
    pub webhook_url: Option<reqwest::Url>,
    /// The name of the MutatingWebhookConfiguration, and of the Secret with its authority
    #[arg(long, value_name = "NAME", default_value = "valfold-webhook")]
    pub webhook_name: String,
}

fn https_url(text: &str) -> Result<reqwest::Url, &'static str> {
    let url = reqwest::Url::parse(text).ok().filter(|url| url.scheme() == "https");
    url.ok_or("expected a URL such as https://valfold.example.com:9443")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WebhookState {
    Off,
    /// This also holds until the first probe has an answer, and on a standby.
    Reachable,
    Unreachable,
    /// The MutatingWebhookConfiguration does not exist.
    Uninstalled,
}

pub struct Webhook {
    is_on: bool,
    findings: Mutex<Findings>,
    state_changed: Notify,
    /// This asks for the configuration to be brought up to date.
    configuration_due: Notify,
    probe_due: Notify,
    probe_arrived: AtomicBool,
    tls: tls::CurrentConfig,
    leader: Mutex<Option<review::Leader>>,
}

#[derive(Clone, Copy, Default)]
struct Findings {
    is_uninstalled: bool,
    is_reachable: Option<bool>,
}

impl Webhook {
    pub fn new(options: &WebhookOptions) -> Self {
        Self {
            is_on: options.webhook_addr.is_some(),
            findings: Mutex::default(),
            state_changed: Notify::new(),
            configuration_due: Notify::new(),
            probe_due: Notify::new(),
            probe_arrived: AtomicBool::new(false),
            tls: Arc::default(),
            leader: Mutex::default(),
        }
    }

    pub fn state(&self) -> WebhookState {
        match *self.findings.lock() {
            _ if !self.is_on => WebhookState::Off,
            Findings { is_uninstalled: true, .. } => WebhookState::Uninstalled,
            Findings { is_reachable: Some(false), .. } => WebhookState::Unreachable,
            _ => WebhookState::Reachable,
        }
    }

    /// Resolves when the state may have changed. A change while nobody waits wakes the next caller.
    pub async fn changed(&self) {
        self.state_changed.notified().await;
    }

    fn record(&self, change: impl FnOnce(&mut Findings)) {
        let before = self.state();
        change(&mut self.findings.lock());
        if self.state() != before {
            self.state_changed.notify_waiters();
            self.state_changed.notify_one();
        }
    }
}

/// Serves reviews in the background, on a standby too.
pub async fn serve(cx: &Arc<Context>) -> std::io::Result<()> {
    let Some(address) = &cx.options.webhook.webhook_addr else { return Ok(()) };
    let listener = bind("--webhook-addr", address).await?;
    let bound = listener.local_addr()?;
    let pod_ip = std::env::var("POD_IP").ok().and_then(|ip| ip.parse().ok());
    let own_ip = if bound.ip().is_unspecified() { pod_ip } else { Some(bound.ip()) };
    let own_address = own_ip.map(|ip| SocketAddr::new(ip, bound.port()));
    let listener = tls::TlsListener::new(listener, cx.webhook.tls.clone());
    tokio::spawn(axum::serve(listener, review::routes(cx.clone())).into_future());
    tokio::spawn(configuration::keep(cx.clone(), own_address));
    Ok(())
}
