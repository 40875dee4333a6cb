//! Keeps a store fed. Each kind has its own task and backoff, so a missing CRD delays no other.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream::BoxStream};
use kube::api::ObjectMeta;
use kube::runtime::watcher::{self, Event, watcher};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::PAGE_SIZE;
use super::{ApiError, Detail, Raw, Resource, Store, Watched};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const RESTORE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Starting,
    Synced,
    /// The kind is not served, so there are no objects.
    NoSuchKind,
    Forbidden,
    Failing,
}

impl Health {
    /// Whether the store holds all objects.
    pub fn is_complete(self) -> bool {
        matches!(self, Self::Synced | Self::NoSuchKind)
    }
}

/// A running watch. It ends when this is dropped.
pub struct Watch {
    pub health: watch::Receiver<Health>,
    _task: JoinSet<()>,
}

impl Watch {
    pub fn start<T: Watched>(store: &Arc<Store<T>>) -> Self {
        Self::start_with(store, None, |_| {})
    }

    /// Rights are checked only when a watch connects; `reconnect` says how often, in seconds.
    /// `on_attempt` hears how every list and every broken connection ended.
    pub fn start_with<T: Watched>(
        store: &Arc<Store<T>>,
        reconnect: Option<u32>,
        on_attempt: impl Fn(Health) + Send + Sync + 'static,
    ) -> Self {
        let (sender, health) = watch::channel(Health::Starting);
        let (store, restored) = (store.clone(), store.clone());
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                tokio::time::sleep(RESTORE_INTERVAL).await;
                restored.restore_cut().await;
            }
        });
        task.spawn(async move {
            let report = |health| {
                on_attempt(health);
                sender.send_replace(health) != health
            };
            let mut feed = Feed::new(&store, reconnect);
            let mut delay = FIRST_RETRY;
            loop {
                let started = Instant::now();
                let error = feed.follow(|| _ = report(Health::Synced)).await;
                let health = match error.code {
                    Some(404) => Health::NoSuchKind,
                    Some(403) => Health::Forbidden,
                    _ => Health::Failing,
                };
                if health == Health::NoSuchKind {
                    store.list_ended(Instant::now());
                }
                if health != Health::Failing {
                    feed = Feed::new(&store, reconnect);
                }
                if report(health) {
                    tracing::info!(kind = store.resource.kind, ?health, %error, "watch will retry");
                }
                if started.elapsed() > LONGEST_RETRY {
                    delay = FIRST_RETRY;
                }
                tokio::time::sleep(delay).await;
                delay = (delay * 2).min(LONGEST_RETRY);
            }
        });
        Self { health, _task: task }
    }

    pub async fn until(&self, reached: impl Fn(Health) -> bool) {
        // The sender lives as long as `self`.
        _ = self.health.clone().wait_for(|health| reached(*health)).await;
    }

    pub fn is_complete(&self) -> bool {
        self.health.borrow().is_complete()
    }
}

/// A list and the watch after it. After an error it resumes where it was, if the server still can.
struct Feed<'a, T> {
    store: &'a Store<T>,
    reconnect: Option<u32>,
    events: BoxStream<'static, watcher::Result<Event<Raw>>>,
    is_listed: bool,
    newest_version: u64,
}

impl<'a, T: Watched> Feed<'a, T> {
    fn new(store: &'a Store<T>, reconnect: Option<u32>) -> Self {
        let mut config =
            watcher::Config { timeout: reconnect, ..Default::default() }.page_size(PAGE_SIZE);
        if !store.scope.selector.is_empty() {
            config = config.labels(&store.scope.selector);
        }
        let events = match T::DETAIL {
            Detail::Metadata => events::<true, T>(store, config),
            Detail::Whole => events::<false, T>(store, config),
        };
        Self { store, reconnect, events, is_listed: false, newest_version: 0 }
    }

    /// Feeds the store until anything fails.
    async fn follow(&mut self, on_synced: impl Fn()) -> ApiError {
        let store = self.store;
        if self.is_listed {
            match store
                .api
                .latest_version(&store.resource.collection_path(&store.scope.namespace))
                .await
            {
                Ok(latest) if latest >= self.newest_version => on_synced(),
                // After a restore of etcd, a watch would wait in silence for a version to come again.
                Ok(_) => *self = Self::new(store, self.reconnect),
                Err(error) => return error,
            }
        }
        let mut list_started = Instant::now();
        let error = loop {
            let event = match self.events.next().await {
                Some(Ok(event)) => event,
                Some(Err(error)) => break error,
                None => break watcher::Error::NoResourceVersion,
            };
            if let Event::InitApply(raw) | Event::Apply(raw) | Event::Delete(raw) = &event {
                self.newest_version = self.newest_version.max(raw.version());
            }
            match event {
                Event::Init => (list_started, self.is_listed) = (Instant::now(), false),
                Event::InitApply(raw) => store.listed(raw),
                Event::InitDone => {
                    store.list_ended(list_started);
                    self.is_listed = true;
                    on_synced();
                }
                Event::Apply(raw) => store.watched(raw, false),
                Event::Delete(raw) => store.watched(raw, true),
            }
        };
        let is_expired = matches!(&error, watcher::Error::WatchError(status) if status.code == 410);
        if is_expired || !self.is_listed {
            *self = Self::new(store, self.reconnect);
        }
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error.into(),
            other => ApiError { code: None, message: other.to_string() },
        }
    }
}

fn events<const METADATA: bool, T>(
    store: &Store<T>,
    config: watcher::Config,
) -> BoxStream<'static, watcher::Result<Event<Raw>>> {
    let place = (store.resource.clone(), store.scope.namespace.clone());
    let api = kube::Api::<Wire<METADATA>>::all_with(store.api.client().clone(), &place);
    let unwrap = |event: Event<Wire<METADATA>>| match event {
        Event::Init => Event::Init,
        Event::InitApply(wire) => Event::InitApply(wire.raw),
        Event::InitDone => Event::InitDone,
        Event::Apply(wire) => Event::Apply(wire.raw),
        Event::Delete(wire) => Event::Delete(wire.raw),
    };
    watcher(api, config).map(move |event| event.map(unwrap)).boxed()
}

/// [`Raw`] as kube's watcher wants it. Of the metadata, that reads only the version.
#[derive(Clone, Deserialize)]
#[serde(from = "Raw")]
struct Wire<const METADATA: bool> {
    raw: Raw,
    version: ObjectMeta,
}

impl<const METADATA: bool> From<Raw> for Wire<METADATA> {
    fn from(raw: Raw) -> Self {
        let resource_version = Some(raw.metadata.resource_version.clone());
        Self { raw, version: ObjectMeta { resource_version, ..Default::default() } }
    }
}

impl<const METADATA: bool> fmt::Debug for Wire<METADATA> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.raw.metadata.name)
    }
}

impl<const METADATA: bool> kube::Resource for Wire<METADATA> {
    type DynamicType = (Resource, String);
    type Scope = kube::core::DynamicResourceScope;

    fn kind((resource, _): &Self::DynamicType) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group((resource, _): &Self::DynamicType) -> Cow<'_, str> {
        crate::api::group_of(&resource.api_version).into()
    }

    fn version((resource, _): &Self::DynamicType) -> Cow<'_, str> {
        resource.api_version.rsplit('/').next().unwrap_or_default().into()
    }

    fn plural((resource, _): &Self::DynamicType) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn url_path((resource, namespace): &Self::DynamicType, _: Option<&str>) -> String {
        resource.collection_path(namespace)
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.version
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.version
    }
}
