//! The controller: starts the watches, wins the lease, and runs each kind's passes until told to stop.

mod admission;
mod collector;
mod context;
mod credential;
mod events;
mod flux;
mod graph;
mod heavy;
mod incoming;
mod index;
mod inputs;
mod logging;
mod metrics;
mod options;
mod pauses;
mod probes;
mod queue;
mod reporter;
mod rollout;
mod runner;
mod set;
mod stack;
mod watches;
mod webhook;
mod workers;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};

pub use options::Options;

use crate::api::names;
use crate::cluster::{Health, Watch, lease};
use context::Context;
use queue::Queue;
use webhook::WebhookState;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const HOUSEKEEPING: Duration = Duration::from_secs(30);

pub async fn run(options: Options) -> Result<(), String> {
    logging::init(&options.log);
    let mut terminate = signal(SignalKind::terminate()).map_err(|error| error.to_string())?;
    let mut stop = std::pin::pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
    });
    let config = kube::Config::infer().await.map_err(|error| {
        format!("cannot find a cluster: {error}; run in a Pod, or set KUBECONFIG")
    })?;
    let cx = Context::new(options, config.clone())?;
    let credentials = credential::reconcilers(&cx);

    let essential = Arc::new(cx.watches.start_essential());
    let mut others = cx.watches.start_others();
    others.extend(credentials.iter().map(credential::Credentials::watch));
    let policies = cx.rollouts.start_watches();
    serve_probes(&cx, essential.clone()).await?;
    webhook::serve(&cx).await.map_err(|error| error.to_string())?;

    let leadership = tokio::select! {
        () = &mut stop => return Ok(()),
        leadership = async {
            join_all(essential.iter().map(|watch| watch.until(Health::is_complete))).await;
            join_all(others.iter().map(|watch| watch.until(|health| health != Health::Starting))).await;
            // An install whose role predates the kind has no policies either.
            let is_known = |health: Health| health.is_complete() || health == Health::Forbidden;
            join_all(policies.iter().map(|watch| watch.until(is_known))).await;
            let selector = cx.options.watch_label_selector.as_deref();
            lease::acquire(config, &cx.options.lease, &cx.namespace, selector).await
        } => cx.leadership.get_or_init({ let won = leadership?; || won }),
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");

    let work = async {
        tokio::join!(
            runner::run(&cx, names::VALUE_STACK, stack::Stacks::new(&cx)),
            runner::run(&cx, names::VALUE_STACK_SET, set::Sets::new(&cx)),
            join_all(credentials.into_iter().map(|it| runner::run(&cx, it.kind_name(), it))),
            runner::run(&cx, names::HELM_RELEASE, pauses::Pauses(cx.clone())),
            pauses::follow_webhook(&cx),
            rollout::run(&cx),
            collector::run(&cx),
            cx.events.run(|| cx.index.total(Queue::depth) > 0),
            webhook::keep_probing(&cx),
            keep_house(&cx),
        )
    };
    tokio::select! {
        _ = work => {}
        () = leadership.lost() => return Err("lost the lease; stopping".to_owned()),
        () = stop => tracing::info!("stopping"),
    }
    webhook::check_installed(&cx).await;
    // A pass cut short would lose nothing, but it would delay its signal until the next leader.
    _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, async {
        while cx.index.total(Queue::running) > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
    _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, pauses::before_stopping(&cx)).await;
    leadership.release().await;
    cx.events.flush().await;
    Ok(())
}

async fn keep_house(cx: &Context) {
    loop {
        tokio::time::sleep(HOUSEKEEPING).await;
        cx.watches.as_account.stop_unused_watches();
        cx.workers.retire_unused();
    }
}

async fn serve_probes(cx: &Arc<Context>, essential: Arc<[Watch]>) -> Result<(), String> {
    let shared = cx.clone();
    let metrics = move || {
        let artifacts = &shared.watches.artifacts;
        shared.metrics.encode(&metrics::Gauges {
            queue_depth: shared.index.total(Queue::depth) as u64,
            downloads: artifacts.fetcher.downloads.load(Ordering::Relaxed),
            download_failures: artifacts.fetcher.failures.load(Ordering::Relaxed),
            downloaded_bytes: artifacts.fetcher.bytes.load(Ordering::Relaxed),
            cache_bytes: artifacts.cached_bytes() + shared.engine.cached_bytes(),
            leader: shared.check_lease().is_ok(),
            webhook_reachable: match shared.webhook.state() {
                WebhookState::Off => None,
                state => Some(state == WebhookState::Reachable),
            },
        })
    };
    let ready = move || essential.iter().all(Watch::is_complete);
    let Options { metrics_addr, health_addr, .. } = &cx.options;
    let served = probes::serve(metrics_addr, health_addr, Arc::new(metrics), Arc::new(ready)).await;
    served.map_err(|error| format!("cannot serve metrics and probes: {error}"))
}
