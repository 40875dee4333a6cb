//! These flags let a command reach a cluster, as the user.

use std::path::PathBuf;

use kube::config::{Config, KubeConfigOptions, Kubeconfig};

use super::Error;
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
}

impl Args {
    pub fn connect(&self, limits: &Limits) -> Result<LiveCluster, Error> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(STACK_BYTES)
            .build();
        let runtime = runtime.map_err(Error::io("start", "threads"))?;
        let api = runtime
            .block_on(async { Api::new(self.config().await?).map_err(|error| error.message) });
        let api = api.map_err(|why| {
            Error::Message(format!(
                "cannot find a cluster: {why}; check --kubeconfig and --context"
            ))
        })?;
        let hosts = Hosts::new(self.artifact_hosts.clone(), &self.flux_namespace);
        Ok(LiveCluster::new(runtime, api, Downloads::new(hosts, self.limits, limits.max_file_size)))
    }

    async fn config(&self) -> Result<Config, String> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let is_chosen = self.kubeconfig.is_some() || self.context.is_some();
        match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
            Err(error) if is_chosen => Err(error),
            Err(error) => Config::incluster().map_err(|_| error),
        }
        .map_err(|error| error.to_string())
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
