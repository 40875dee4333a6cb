//! Calls to the API server, each with a deadline.

use std::sync::Arc;
use std::time::Duration;

use futures::AsyncBufReadExt;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::retry::Retry;
use tower::{BoxError, ServiceBuilder};

use super::resource::{Raw, Resource, escape};
use crate::api::{Failure, Reason, tree_bytes};
use crate::memory::{Charge, Memory};

const DEADLINE: Duration = Duration::from_secs(30);
/// Every connection keeps the largest buffer that it ever used. An answer's headers must fit.
const LARGEST_BUFFER: usize = 32 << 10;
/// A tree of this size takes milliseconds to make.
const LARGE_TREE: u64 = 2 << 20;
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Small, since every item may carry a copy of its object in an annotation.
pub const PAGE_SIZE: u32 = 50;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// Absent when no answer came, so a write may or may not have happened.
    pub code: Option<u16>,
    pub message: String,
}

impl ApiError {
    fn unanswered(message: impl ToString) -> Self {
        Self { code: None, message: message.to_string() }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// etcd's refusal of a large object comes as a fault of the server.
    pub fn is_too_large(&self) -> bool {
        self.code == Some(413)
            || ["too large", "larger than max"].iter().any(|it| self.message.contains(it))
    }

    /// Whether the server looked at the request and said no.
    pub fn is_refusal(&self) -> bool {
        self.code.is_some_and(|code| code < 500 && code != 429)
    }

    /// `action` completes "cannot …".
    pub fn failure(&self, action: impl std::fmt::Display) -> Failure {
        let reason = if self.is_forbidden() { Reason::AccessDenied } else { Reason::ApiFailed };
        Failure::new(reason, format!("cannot {action}: {self}"))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            // A load balancer's answer can be bare.
            kube::Error::Api(status) if status.message.is_empty() => {
                Self { code: Some(status.code), message: format!("HTTP {}", status.code) }
            }
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            other => Self::unanswered(other),
        }
    }
}

/// How much of an object an answer holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Metadata,
    Whole,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Cursor,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Cursor {
    #[serde(default)]
    r#continue: String,
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// Answers are charged to this namespace while they are read.
    payer: Arc<Charge>,
    /// The stores that use this client charge their large objects to this.
    pub(super) for_stores: Arc<Memory>,
}

impl Api {
    pub fn new(mut config: kube::Config) -> Result<Self, ApiError> {
        let agent = concat!("valfold/", env!("CARGO_PKG_VERSION"));
        config.headers.push((USER_AGENT, HeaderValue::from_static(agent)));
        config.default_retry = false;
        let for_stores = Memory::new(u64::MAX);
        let payer = Arc::new(for_stores.charge(""));
        if config.proxy_url.is_some() {
            return Ok(Self { client: config.try_into()?, payer, for_stores });
        }
        // kube's own connector leaves Nagle's algorithm on, which can delay a large write by 40 ms.
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        connector.set_connect_timeout(config.connect_timeout);
        let connector = config.rustls_https_connector_with_connector(connector)?;
        let mut http = Client::builder(TokioExecutor::new());
        http.http1_max_buf_size(LARGEST_BUFFER);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http.build::<_, Body>(connector));
        Ok(Self { client: kube::Client::new(service, config.default_namespace), payer, for_stores })
    }

    /// The large objects of all its stores may take so many bytes together.
    pub fn with_room(self, bytes: u64) -> Self {
        Self { for_stores: Memory::new(bytes), ..self }
    }

    pub fn client(&self) -> &kube::Client {
        &self.client
    }

    /// The same connections, trying again when the server is busy. The controller's queues do that
    /// for it, with fresh reads.
    pub fn with_retries(self) -> Result<Self, ApiError> {
        let policy = RetryPolicy::new(Duration::from_millis(100), Duration::from_secs(2), 8, true);
        let namespace = self.client.default_namespace().to_owned();
        let send = tower::service_fn(move |request| {
            let client = self.client.clone();
            async move { client.send(request).await.map_err(BoxError::from) }
        });
        let service = Retry::new(policy.map_err(ApiError::unanswered)?, send);
        Ok(Self { client: kube::Client::new(service, namespace), ..self })
    }

    /// The same connections, with a service account's rights.
    pub fn acting_as(&self, namespace: &str, account: &str) -> Self {
        let user = format!("system:serviceaccount:{namespace}:{account}");
        let client = self.client.clone();
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let (client, user) = (client.clone(), HeaderValue::try_from(&user));
            async move {
                request.headers_mut().insert("impersonate-user", user?);
                Ok::<_, BoxError>(client.send(request).await?)
            }
        });
        Self { client: kube::Client::new(service, namespace), ..self.clone() }
    }

    /// The same connections, for reads whose size a namespace chooses.
    pub fn paid_by(&self, payer: Charge) -> Self {
        Self { payer: payer.into(), ..self.clone() }
    }

    /// `None` if the object, or its kind, does not exist.
    pub async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
        detail: Detail,
    ) -> Result<Option<T>, ApiError> {
        let accept = if detail == Detail::Metadata { METADATA } else { JSON };
        let read = self.read(path, accept, &mut self.payer.another(), u64::MAX).await;
        absent_as_none(read).map(Option::flatten)
    }

    /// Every page of a collection. A kind that does not exist is an error with code 404.
    pub async fn list<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
        selector: &str,
        detail: Detail,
    ) -> Result<Vec<T>, ApiError> {
        self.list_within(path, selector, detail, u64::MAX).await.map(Option::unwrap_or_default)
    }

    /// A kind whose CRD is not installed has no objects.
    pub async fn list_if_served<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
        selector: &str,
        detail: Detail,
    ) -> Result<Vec<T>, ApiError> {
        match self.list(path, selector, detail).await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// `None` as soon as the pages, as trees, would take more than `room` bytes.
    pub async fn list_within<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
        selector: &str,
        detail: Detail,
        room: u64,
    ) -> Result<Option<Vec<T>>, ApiError> {
        let (mut items, mut cursor, mut charge) = (Vec::new(), String::new(), self.payer.another());
        loop {
            let page = self.page(path, selector, &cursor, detail, &mut charge, room).await?;
            let Some(page) = page else { return Ok(None) };
            items.extend(page.items.into_iter().flatten());
            cursor = page.metadata.r#continue;
            if cursor.is_empty() {
                return Ok(Some(items));
            }
        }
    }

    /// Shows each object of a collection to `visit`, and holds only a page of them at a time.
    pub async fn visit(&self, path: &str, mut visit: impl FnMut(Raw)) -> Result<(), ApiError> {
        let mut cursor = String::new();
        loop {
            let charge = &mut self.payer.another();
            let page = self.page(path, "", &cursor, Detail::Whole, charge, u64::MAX).await?;
            let Some(page) = page else { return Ok(()) };
            page.items.into_iter().flatten().for_each(&mut visit);
            cursor = page.metadata.r#continue;
            if cursor.is_empty() {
                return Ok(());
            }
        }
    }

    async fn page<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
        selector: &str,
        cursor: &str,
        detail: Detail,
        charge: &mut Charge,
        room: u64,
    ) -> Result<Option<Page<T>>, ApiError> {
        let accept = if detail == Detail::Metadata { METADATA_LIST } else { JSON };
        let query = format!("labelSelector={}&continue={}", escape(selector), escape(cursor));
        self.read(&format!("{path}?limit=100&{query}"), accept, charge, room).await
    }

    /// The version that the server's storage has reached.
    pub async fn latest_version(&self, collection: &str) -> Result<u64, ApiError> {
        let url = format!("{collection}?limit=1");
        Ok(self.call::<Raw>(Method::GET, &url, METADATA_LIST, None).await?.version())
    }

    /// Answers with the new metadata.
    pub async fn create(&self, collection: &str, object: &Value) -> Result<Raw, ApiError> {
        let url = format!("{collection}?fieldManager=valfold");
        self.call(Method::POST, &url, METADATA, Some((JSON, object))).await
    }

    /// Answers with the new metadata. A `resourceVersion` in the patch is a precondition.
    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<Raw, ApiError> {
        let url = format!("{path}?fieldManager=valfold");
        self.call(Method::PATCH, &url, METADATA, Some(("application/merge-patch+json", patch)))
            .await
    }

    /// Answers with the whole object.
    pub async fn merge_patch_whole(&self, path: &str, patch: &Value) -> Result<Raw, ApiError> {
        let url = format!("{path}?fieldManager=valfold");
        self.call(Method::PATCH, &url, JSON, Some(("application/merge-patch+json", patch))).await
    }

    /// Answers with the whole object. A failed `test` operation has the code 422.
    pub async fn json_patch(&self, path: &str, operations: &Value) -> Result<Raw, ApiError> {
        let url = format!("{path}?fieldManager=valfold");
        self.call(Method::PATCH, &url, JSON, Some(("application/json-patch+json", operations)))
            .await
    }

    /// A forced server-side apply. Answers with the new metadata.
    pub async fn apply(&self, path: &str, manager: &str, object: &Value) -> Result<Raw, ApiError> {
        let url = format!("{path}?fieldManager={manager}&force=true");
        self.call(Method::PATCH, &url, METADATA, Some(("application/apply-patch+yaml", object)))
            .await
    }

    /// Replaces the status of the object with this uid, and answers with the whole object.
    pub async fn set_status(&self, path: &str, uid: &str, status: Value) -> Result<Raw, ApiError> {
        let mut patch = serde_json::json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status"},
        ]);
        patch[1]["value"] = status;
        self.json_patch(&format!("{path}/status"), &patch).await
    }

    /// Deletes the object if it still has this version.
    pub async fn delete(&self, path: &str, resource_version: &str) -> Result<(), ApiError> {
        let options = serde_json::json!({"preconditions": {"resourceVersion": resource_version}});
        let answer = self.call(Method::DELETE, path, JSON, Some((JSON, &options))).await;
        absent_as_none::<serde::de::IgnoredAny>(answer).map(drop)
    }

    /// Finds a kind's place in the API. `None` if it is not served.
    pub async fn discover(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Resource>, ApiError> {
        Ok(self.served(api_version, kind).await?.map(|found| Resource {
            api_version: api_version.to_owned(),
            kind: found.kind,
            plural: found.name,
            namespaced: found.namespaced,
        }))
    }

    /// Whether the kind is served and its CRD is not being deleted. Discovery shows that without
    /// any right to read CRDs: the kind's objects can then be deleted, but not created.
    pub async fn kind_will_stay(&self, api_version: &str, kind: &str) -> Result<bool, ApiError> {
        Ok(self.served(api_version, kind).await?.is_some_and(|found| {
            let allows = |verb: &str| found.verbs.iter().any(|allowed| allowed == verb);
            allows("create") || !allows("deletecollection")
        }))
    }

    async fn served(&self, api_version: &str, kind: &str) -> Result<Option<APIResource>, ApiError> {
        let path = Resource::group_path(api_version);
        let served: Option<APIResourceList> = self.get(&path, Detail::Whole).await?;
        let mut resources = served.into_iter().flat_map(|list| list.resources);
        Ok(resources.find(|found| found.kind == kind && !found.name.contains('/')))
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &str,
        accept: &'static str,
        body: Option<(&'static str, &Value)>,
    ) -> Result<T, ApiError> {
        let request = Request::builder().method(method).uri(url).header(ACCEPT, accept);
        let request = match body {
            Some((content_type, body)) => request
                .header(CONTENT_TYPE, content_type)
                .body(serde_json::to_vec(body).map_err(ApiError::unanswered)?),
            None => request.body(Vec::new()),
        };
        let answer = self.client.request_text(request.map_err(ApiError::unanswered)?);
        decode(in_time(async { Ok(answer.await?) }).await?.as_bytes())
    }

    /// Adds the answer's tree to `charge` before making it, unless that would pass `room`.
    async fn read<T: DeserializeOwned + Send + 'static>(
        &self,
        url: &str,
        accept: &'static str,
        charge: &mut Charge,
        room: u64,
    ) -> Result<Option<T>, ApiError> {
        let request = Request::get(url).header(ACCEPT, accept).body(Vec::new());
        let (mut text, mut arriving) = (Vec::new(), charge.another());
        in_time(async {
            let body = self.client.request_stream(request.map_err(ApiError::unanswered)?).await?;
            let mut body = std::pin::pin!(body);
            // Past a quarter of the room, the rest is not worth reading.
            while text.len() as u64 <= room / 4
                && let chunk @ [_, ..] = body.fill_buf().await.map_err(ApiError::unanswered)?
            {
                let length = chunk.len();
                arriving.add(length as u64).map_err(ApiError::unanswered)?;
                text.extend_from_slice(chunk);
                body.consume_unpin(length);
            }
            Ok(())
        })
        .await?;
        let bytes = tree_bytes(&text);
        if text.len() as u64 > room / 4 || charge.bytes() + bytes > room {
            return Ok(None);
        }
        charge.add(bytes).map_err(ApiError::unanswered)?;
        if bytes < LARGE_TREE {
            return decode(&text).map(Some);
        }
        let decoded = tokio::task::spawn_blocking(move || decode(&text)).await;
        decoded.map_err(ApiError::unanswered)?.map(Some)
    }
}

async fn in_time<T>(answer: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let late = |_| ApiError::unanswered("the API server did not answer in 30s");
    tokio::time::timeout(DEADLINE, answer).await.map_err(late)?
}

/// The decoder's own message can quote the object, which may be a Secret.
fn decode<T: DeserializeOwned>(text: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(text)
        .map_err(|_| ApiError::unanswered("the object is malformed or nested too deeply"))
}

fn absent_as_none<T>(answer: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match answer {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
