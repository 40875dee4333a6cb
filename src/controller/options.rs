//! The controller's flags. Where Flux's controllers have the same flag, it has the same name.

use std::num::NonZeroU16;

use super::logging::LogOptions;
use super::webhook::WebhookOptions;
use crate::api::Duration;
use crate::artifact::ArtifactLimits;
use crate::artifact::tls::{TlsOptions, parse_spiffe_id};
use crate::cluster::lease::LeaseOptions;
use crate::render::{Access, Limits};

#[derive(clap::Args)]
pub struct Options {
    /// Where to serve /metrics
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    pub metrics_addr: String,
    /// Where to serve /healthz and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = ":9440")]
    pub health_addr: String,
    /// The URL of Flux's notification-controller
    #[arg(long, value_name = "URL")]
    pub events_addr: Option<String>,
    /// How many objects of a kind to work on at once
    #[arg(long, value_name = "COUNT", default_value = "16")]
    pub concurrent: NonZeroU16,
    /// If false, see only the namespace in RUNTIME_NAMESPACE
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1)]
    #[arg(require_equals = true, default_value_t = true, default_missing_value = "true")]
    pub watch_all_namespaces: bool,
    /// Work only on those of valfold's objects that match, such as sharding.fluxcd.io/key=a
    #[arg(long, value_name = "SELECTOR")]
    pub watch_label_selector: Option<String>,
    /// The account to act as for objects that name none
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub default_service_account: String,
    /// The wait before the first retry
    #[arg(long, value_name = "DURATION", default_value = "750ms")]
    pub min_retry_delay: Duration,
    /// The longest wait between retries
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    pub max_retry_delay: Duration,
    /// How often to read an object's inputs again although no change was seen
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    pub resync_interval: Duration,
    /// The hosts that may serve artifacts, each a name or name:port in which * stands for one label
    /// [default: the Services of the controller's namespace]
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    pub artifact_hosts: Vec<String>,
    /// How long an artifact may be missing from its source's status before that is reported
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    pub artifact_grace: Duration,
    /// How long an output that no stack writes must go unnamed before it is deleted
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    pub unused_output_ttl: Duration,
    #[command(flatten)]
    pub access: Access,
    #[command(flatten)]
    pub log: LogOptions,
    #[command(flatten)]
    pub lease: LeaseOptions,
    #[command(flatten)]
    pub webhook: WebhookOptions,
    #[command(flatten, next_help_heading = "Limits")]
    pub limits: Limits,
    #[command(flatten)]
    pub artifacts: ArtifactLimits,
    #[command(flatten)]
    pub tls: TlsOptions,
    /// Send events by mutual TLS, to a server with this SPIFFE ID; repeatable
    #[arg(long, value_name = "ID", value_parser = parse_spiffe_id, requires = "tls_cert_file")]
    #[arg(help_heading = "Mutual TLS")]
    pub authorized_event_server_spiffe_id: Vec<String>,
}
