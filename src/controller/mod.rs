//! The controller: starts the watches, wins the lease, and runs each kind's passes until told to stop.

mod appliers;
mod collector;
mod context;
mod credential;
pub mod events;
mod heavy;
mod inputs;
pub mod logging;
pub mod metrics;
mod options;
pub mod probes;
mod restraint;
mod set;
mod stack;
mod subject;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};

pub use options::Options;

use crate::cluster::{Health, Watch, lease};
use context::Context;

const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);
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
    let stacks = stack::Stacks::new(&cx);
    let credentials = credential::Credentials::new(&cx);

    // Without these, a pass would take a missing stack or consumer for granted.
    let essential = Arc::new([Watch::start(&stacks.store), Watch::start(&cx.releases.store)]);
    let mut others = cx.sources.watch();
    others.extend(credentials.watch());
    others.push(Watch::start(&cx.sets.store));
    serve_probes(&cx, essential.clone()).await?;

    let leadership = tokio::select! {
        () = &mut stop => return Ok(()),
        leadership = async {
            join_all(essential.iter().map(|watch| watch.until(Health::is_complete))).await;
            join_all(others.iter().map(|watch| watch.until(|health| health != Health::Starting))).await;
            let selector = cx.options.watch_label_selector.as_deref();
            lease::acquire(config, &cx.options.lease, &cx.namespace, selector).await
        } => cx.leadership.get_or_init({ let won = leadership?; || won }),
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");

    let work = async {
        tokio::join!(
            stacks.clone().run(),
            credentials.run(),
            set::run(&cx),
            collector::run(&cx, &stacks.store),
            cx.events.run(|| cx.index.is_busy()),
            keep_house(&cx),
        )
    };
    tokio::select! {
        _ = work => {}
        () = leadership.lost() => return Err("lost the lease; stopping".to_owned()),
        () = stop => tracing::info!("stopping"),
    }
    // A pass cut short would lose nothing, but it would delay its signal until the next leader.
    _ = tokio::time::timeout(SHUTDOWN_PATIENCE, async {
        while stacks.queue.running() > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
    leadership.release().await;
    cx.events.flush().await;
    Ok(())
}

async fn keep_house(cx: &Context) {
    loop {
        tokio::time::sleep(HOUSEKEEPING).await;
        cx.sources.foreign.stop_unused_watches();
    }
}

async fn serve_probes(cx: &Arc<Context>, essential: Arc<[Watch]>) -> Result<(), String> {
    let shared = cx.clone();
    let metrics = move || {
        let artifacts = &shared.sources.artifacts;
        shared.metrics.encode(&metrics::Gauges {
            queue_depth: shared.index.queue(crate::api::names::VALUE_STACK).depth() as u64,
            downloads: artifacts.fetcher.downloads.load(Ordering::Relaxed),
            download_failures: artifacts.fetcher.failures.load(Ordering::Relaxed),
            downloaded_bytes: artifacts.fetcher.bytes.load(Ordering::Relaxed),
            cache_bytes: artifacts.cached_bytes() + shared.engine.cached_bytes(),
            leader: shared.may_write(),
        })
    };
    let ready = move || essential.iter().all(Watch::is_complete);
    let Options { metrics_addr, health_addr, .. } = &cx.options;
    let served = probes::serve(metrics_addr, health_addr, Arc::new(metrics), Arc::new(ready)).await;
    served.map_err(|error| format!("cannot serve metrics and probes: {error}"))
}
