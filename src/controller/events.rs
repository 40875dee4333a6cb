//! Tells people what happened, through Kubernetes Events and Flux's notification-controller.
//!
//! Each destination has a bounded queue of its own, so neither a reconcile nor the other
//! destination ever waits for it. A notice leaves its queue only once it is dealt with. Sending it
//! twice is harmless: an Event keeps its name, and Flux drops duplicates.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::api::ObjectId;
use crate::artifact::tls::{self, MutualTls};
use crate::cluster::Resource;

/// An event with this reason goes on the releases too, since it says why they are not ready.
pub const PAUSED: &str = "Paused";
const CONTROLLER: &str = "valfold";
/// Notices per destination; past it the oldest is dropped.
const CAPACITY: usize = 16_384;
const MESSAGE_BYTES: usize = 2048;
/// How long a notice gives way to publishes.
const LONGEST_DELAY: Duration = Duration::from_secs(45);
const BUSY_POLL: Duration = Duration::from_millis(50);
/// Long enough for a destination to restart.
const RETRY_FOR: Duration = Duration::from_secs(300);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Something that happened to one of our objects. It must hold no secret value.
pub struct Notice {
    pub about: Addressee,
    /// Flux's Alerts get the notice in the name of these consumers too, and a warning becomes an
    /// Event on each.
    pub releases: Vec<Addressee>,
    pub warning: bool,
    /// Whether it tells that the object has begun, or ceased, to fail.
    pub is_health: bool,
    pub reason: String,
    pub message: String,
    pub revision: Option<String>,
    /// Tells Flux that a notice with an earlier one's text is no duplicate.
    pub token: Option<String>,
}

pub struct Addressee {
    id: ObjectId,
    uid: String,
}

impl Addressee {
    pub fn new(id: &ObjectId, uid: &str) -> Self {
        Self { id: id.clone(), uid: uid.to_owned() }
    }

    fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(Resource::known(&self.id.kind).api_version),
            kind: Some(self.id.kind.clone()),
            namespace: Some(self.id.namespace.clone()),
            name: Some(self.id.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

impl Notice {
    /// Each object to report on, with the message as it should read there.
    fn addressed(&self) -> impl Iterator<Item = (ObjectReference, String)> {
        let (kind, name) = (&self.about.id.kind, &self.about.id.name);
        let to_releases = self.releases.iter().map(move |release| {
            (release.reference(), format!("{CONTROLLER}: {kind} {name}: {}", self.message))
        });
        std::iter::once((self.about.reference(), self.message.clone())).chain(to_releases)
    }
}

#[derive(Clone)]
pub struct Recorder {
    queues: Arc<[Queue]>,
}

impl Recorder {
    pub fn new(client: kube::Client, events_addr: Option<String>, tls: Option<MutualTls>) -> Self {
        let mut queues = vec![Queue::new(Destination::Kubernetes(client))];
        let url = events_addr.filter(|url| !url.is_empty());
        if let Some((url, tls)) = url.as_deref().map(tls::with_https).zip(tls) {
            queues.push(Queue::new(Destination::FluxByMutualTls { tls, url }));
        } else if let Some(url) = url {
            let mut http = reqwest::Client::builder().no_proxy();
            if url.starts_with("http:") {
                // Loading the system's certificates takes long, and fails where there are none.
                http = http.tls_certs_only([]);
            }
            match http.build() {
                Ok(http) => queues.push(Queue::new(Destination::Flux { http, url })),
                Err(error) => tracing::error!(?error, "no event will reach --events-addr"),
            }
        }
        Self { queues: queues.into() }
    }

    /// Queues the notice and returns at once.
    pub fn record(&self, mut notice: Notice) {
        if notice.message.len() > MESSAGE_BYTES {
            let kept = notice.message.floor_char_boundary(MESSAGE_BYTES);
            notice.message = format!("{}…", &notice.message[..kept]);
        }
        let entry = Arc::new(Entry { notice, time: Timestamp::now(), queued: Instant::now() });
        for queue in self.queues.iter() {
            queue.push(entry.clone());
        }
    }

    /// Delivers for ever: while `busy` is false, and otherwise what has waited too long.
    pub async fn run(&self, busy: impl Fn() -> bool) {
        join_all(self.queues.iter().map(|queue| queue.run(&busy))).await;
    }

    /// Delivers what is queued, for a few seconds at most.
    pub async fn flush(&self) {
        let drained = join_all(self.queues.iter().map(Queue::drain));
        if timeout(FLUSH_TIMEOUT, drained).await.is_err() {
            tracing::warn!("stopping with events undelivered");
        }
    }
}

struct Entry {
    notice: Notice,
    time: Timestamp,
    queued: Instant,
}

struct Queue {
    destination: Destination,
    entries: Mutex<VecDeque<Arc<Entry>>>,
    arrived: Notify,
    /// Keeps `flush` from repeating what `run` is sending.
    sending: tokio::sync::Mutex<()>,
}

impl Queue {
    fn new(destination: Destination) -> Self {
        Self {
            destination,
            entries: Mutex::default(),
            arrived: Notify::new(),
            sending: tokio::sync::Mutex::default(),
        }
    }

    fn push(&self, entry: Arc<Entry>) {
        let mut entries = self.entries.lock();
        entries.push_back(entry);
        let dropped = if entries.len() > CAPACITY { entries.pop_front() } else { None };
        drop(entries);
        if let Some(entry) = dropped {
            self.report(&entry, "too many are waiting");
        }
        self.arrived.notify_one();
    }

    fn oldest(&self) -> Option<Arc<Entry>> {
        self.entries.lock().front().cloned()
    }

    async fn run(&self, busy: &impl Fn() -> bool) {
        loop {
            match self.oldest() {
                None => self.arrived.notified().await,
                Some(entry) if entry.queued.elapsed() < LONGEST_DELAY && busy() => {
                    sleep(BUSY_POLL).await;
                }
                Some(_) => {
                    if !self.send_oldest().await {
                        sleep(RETRY_DELAY).await;
                    }
                }
            }
        }
    }

    async fn drain(&self) {
        while self.send_oldest().await {}
    }

    /// False if there is nothing to send, or the destination should be given time.
    async fn send_oldest(&self) -> bool {
        let _turn = self.sending.lock().await;
        let Some(entry) = self.oldest() else { return false };
        let sent = timeout(CALL_TIMEOUT, self.destination.send(&entry)).await;
        match sent.unwrap_or_else(|_| Err(SendError::passing("no answer in time"))) {
            Ok(()) => {}
            Err(failure) if failure.may_pass && entry.queued.elapsed() < RETRY_FOR => {
                let to = self.destination.name();
                tracing::warn!(to, error = failure.cause, "cannot deliver an event yet");
                return false;
            }
            Err(failure) => self.report(&entry, &failure.cause),
        }
        self.entries.lock().pop_front_if(|oldest| Arc::ptr_eq(oldest, &entry));
        true
    }

    fn report(&self, entry: &Entry, error: &str) {
        let (namespace, name) = (&entry.notice.about.id.namespace, &entry.notice.about.id.name);
        tracing::warn!(to = self.destination.name(), namespace, name, error, "dropped an event");
    }
}

struct SendError {
    cause: String,
    may_pass: bool,
}

impl SendError {
    fn passing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), may_pass: true }
    }
}

enum Destination {
    Kubernetes(kube::Client),
    Flux { http: reqwest::Client, url: String },
    FluxByMutualTls { tls: MutualTls, url: String },
}

impl Destination {
    fn name(&self) -> &'static str {
        match self {
            Self::Kubernetes(_) => "the API server",
            Self::Flux { .. } | Self::FluxByMutualTls { .. } => "--events-addr",
        }
    }

    async fn send(&self, entry: &Entry) -> Result<(), SendError> {
        for (index, (object, message)) in entry.notice.addressed().enumerate() {
            match self {
                Self::Kubernetes(_)
                    if index > 0 && !entry.notice.warning && entry.notice.reason != PAUSED =>
                {
                    break;
                }
                Self::Kubernetes(client) => {
                    create(client, &kubernetes_event(entry, index, &object, message)).await?;
                }
                Self::Flux { http, url } => {
                    post(http, url, flux_event(entry, &object, &message)).await?;
                }
                Self::FluxByMutualTls { tls, url } => {
                    let http = tls.client(reqwest::Client::builder().no_proxy());
                    let http = http.map_err(SendError::passing)?;
                    post(&http, url, flux_event(entry, &object, &message)).await?;
                }
            }
        }
        Ok(())
    }
}

fn kubernetes_event(entry: &Entry, index: usize, about: &ObjectReference, text: String) -> Event {
    // The object's name may already be as long as a name can be.
    let name = about.name.as_deref().unwrap_or_default();
    let prefix = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{prefix}.{:x}{index:x}", entry.time.as_nanosecond())),
            namespace: about.namespace.clone(),
            ..ObjectMeta::default()
        },
        involved_object: about.clone(),
        type_: Some(if entry.notice.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(entry.notice.reason.clone()),
        message: Some(text),
        count: Some(1),
        first_timestamp: Some(Time(entry.time)),
        last_timestamp: Some(Time(entry.time)),
        source: Some(EventSource { component: Some(CONTROLLER.into()), host: None }),
        reporting_component: Some(CONTROLLER.into()),
        ..Event::default()
    }
}

async fn create(client: &kube::Client, event: &Event) -> Result<(), SendError> {
    let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
    match Api::namespaced(client.clone(), namespace).create(&PostParams::default(), event).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        Err(kube::Error::Api(status)) => Err(SendError {
            may_pass: status.code == 429 || status.code >= 500,
            cause: status.message,
        }),
        Err(error) => Err(SendError::passing(error)),
    }
}

fn flux_event(entry: &Entry, about: &ObjectReference, text: &str) -> String {
    let notice = &entry.notice;
    // Flux keeps only metadata under the group of the object that the event names.
    let group = about.api_version.as_deref().and_then(|version| version.split('/').next());
    let metadata: serde_json::Map<_, _> =
        [("revision", &notice.revision), ("token", &notice.token)]
            .into_iter()
            .filter_map(|(key, value)| Some((format!("{}/{key}", group?), value.clone()?.into())))
            .collect();
    // Pagers open an incident on an error and resolve it on any other event, both by this uid. So a
    // release's own is never used, and only a recovery resolves a failure.
    let uid = format!("{}{}", notice.about.uid, if notice.is_health { "-health" } else { "" });
    json!({
        "involvedObject": ObjectReference { uid: Some(uid), ..about.clone() },
        "severity": if notice.warning { "error" } else { "info" },
        "timestamp": Time(entry.time),
        "reason": notice.reason,
        "message": text,
        "metadata": metadata,
        "reportingController": CONTROLLER,
    })
    .to_string()
}

async fn post(http: &reqwest::Client, url: &str, body: String) -> Result<(), SendError> {
    let request = http.post(url).header(http::header::CONTENT_TYPE, "application/json").body(body);
    let response = request.send().await.map_err(|error| SendError {
        may_pass: !error.is_builder(),
        cause: tls::describe_refusal(&error)
            .map_or_else(|| error.without_url().to_string(), |it| format!("the server {it}")),
    })?;
    match response.status() {
        // Flux answers a duplicate with 429.
        status if status.is_success() || status == http::StatusCode::TOO_MANY_REQUESTS => Ok(()),
        status => Err(SendError { may_pass: status.is_server_error(), cause: status.to_string() }),
    }
}
