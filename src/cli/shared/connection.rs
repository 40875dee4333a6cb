//! These flags let a command reach a cluster, as the user.

use std::path::PathBuf;

use super::{Error, kubeconfig};
use crate::artifact::tls::TlsOptions;
use crate::artifact::{ArtifactLimits, Hosts};
use crate::cluster::Api;
use crate::render::Limits;
use crate::workspace::live::{Downloads, LiveCluster};
use crate::workspace::parallel::STACK_BYTES;

#[derive(clap::Args)]
#[group(id = "connection-args")]
#[command(about = None, long_about = None, next_help_heading = "Cluster")]
pub struct Args {
    /// The namespace to look in, and that of manifests which name none [default: the context's,
    /// or default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig file to use, in place of KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The namespace whose Services serve Flux's artifacts
    #[arg(long, value_name = "NAMESPACE", default_value = "flux-system", hide_short_help = true)]
    pub flux_namespace: String,
    /// The hosts that artifacts may come from, in place of those Services
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', hide_short_help = true)]
    artifact_hosts: Vec<String>,
    #[command(flatten, next_help_heading = "Limits")]
    limits: ArtifactLimits,
    #[command(flatten)]
    tls: TlsOptions,
}

impl Args {
    pub fn connect(&self, limits: &Limits) -> Result<LiveCluster, Error> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(STACK_BYTES)
            .build();
        let runtime = runtime.map_err(Error::io("start", "threads"))?;
        let api = runtime.block_on(async {
            let config = kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref());
            Api::new(config.await?).and_then(Api::with_retries).map_err(|error| error.message)
        });
        let api = api.map_err(|why| {
            Error::Message(format!(
                "cannot find a cluster: {why}; check --kubeconfig and --context"
            ))
        })?;
        let tls = self.tls.for_artifacts();
        let hosts = Hosts::new(self.artifact_hosts.clone(), &self.flux_namespace, tls.is_some());
        let downloads = Downloads::new(hosts, self.limits, limits.max_file_size, tls);
        Ok(LiveCluster::new(runtime, api, downloads))
    }

    /// This is the namespace that the user named, or else empty for all of them.
    pub fn named_scope(&self) -> &str {
        self.namespace.as_deref().filter(|_| !self.all_namespaces).unwrap_or_default()
    }

    /// A manifest that names no namespace is in this one.
    pub fn home<'a>(&'a self, live: Option<&'a LiveCluster>) -> &'a str {
        let of_context = live.map(|live| live.api.client().default_namespace());
        self.namespace.as_deref().or(of_context).unwrap_or("default")
    }

    /// Commands list this namespace, or all of them if it is empty.
    pub fn scope<'a>(&'a self, live: &'a LiveCluster) -> &'a str {
        if self.all_namespaces { "" } else { self.home(Some(live)) }
    }

    pub fn found_none(&self, live: &LiveCluster) -> String {
        match self.scope(live) {
            "" => "the cluster has no ValueStack".to_owned(),
            namespace => format!("the namespace {namespace} has no ValueStack; pass -n or -A"),
        }
    }
}
