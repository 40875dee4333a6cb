//! Answers AdmissionReviews. It allows every write, and logs nothing of one.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Router, routing::post};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::probe;
use crate::api::tree_bytes;
use crate::controller::admission::{Review, admit};
use crate::controller::context::Context;

/// A review holds two objects, and the API server takes none above 3 MiB.
const LARGEST_REVIEW: usize = 7 << 20;
/// A review of real values takes a few times its size as a tree, and a made-up one eighty times.
const LARGEST_TREE: u64 = 32 << 20;
const FORWARDED: &str = "/forwarded";
/// What remains of the API server's 3 s after this is enough for a standby's own decision.
const LEADER_ACKNOWLEDGES: Duration = Duration::from_millis(500);
const LEADER_ANSWERS: Duration = Duration::from_millis(2700);

pub fn routes(cx: Arc<Context>) -> Router {
    Router::new()
        .route(FORWARDED, post(from_standby))
        .fallback(post(from_api_server))
        .layer(DefaultBodyLimit::max(LARGEST_REVIEW))
        .with_state(cx)
}

async fn from_api_server(State(cx): State<Arc<Context>>, body: Bytes) -> impl IntoResponse {
    let started = Instant::now();
    let leader = cx.check_lease().err().and_then(|_| cx.webhook.leader.lock().clone());
    let answer = if let Some(leader) = leader
        && let Some(answer) = leader.ask(body.clone()).await
    {
        Some(answer)
    } else {
        decide(&cx, body).await
    };
    cx.metrics.reviewed(started.elapsed());
    answer.map(|it| ([(CONTENT_TYPE, "application/json")], it)).ok_or(StatusCode::BAD_REQUEST)
}

/// The headers go out before the decision, so that a standby can tell a held review from a dead leader.
async fn from_standby(State(cx): State<Arc<Context>>, body: Bytes) -> Body {
    Body::from_stream(futures::stream::once(async move {
        Ok::<_, Infallible>(decide(&cx, body).await.unwrap_or_default())
    }))
}

/// Returns `None` if the body is no AdmissionReview, or too large to hold.
async fn decide(cx: &Context, body: Bytes) -> Option<Bytes> {
    // Anyone can name any namespace here, so all reviews share a name that no namespace has.
    let mut charge = cx.memory.charge("/reviews");
    charge.resize(Some(tree_bytes(&body)).filter(|bytes| *bytes <= LARGEST_TREE)?).ok()?;
    let mut whole: Value = serde_json::from_slice(&body).ok()?;
    drop(body);
    let request = whole.get_mut("request").filter(|request| request["uid"].is_string())?;
    let review = Review {
        kind: request["kind"]["kind"].as_str()?.into(),
        dry_run: request["dryRun"] == true,
        object: request["object"].take(),
        old: request["oldObject"].take(),
    };
    let operations = match request["options"]["fieldManager"] == probe::FIELD_MANAGER {
        true => probe::mark(cx, &review),
        false => admit(cx, &review).await,
    };
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if !operations.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(Value::from(operations).to_string()).into();
    }
    let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Some(answer.to_string().into())
}

/// A standby's connection to the leader, which alone knows what is about to change.
#[derive(Clone)]
pub struct Leader {
    client: reqwest::Client,
    address: SocketAddr,
}

impl Leader {
    pub fn new(address: SocketAddr, bundle: &str) -> reqwest::Result<Self> {
        let trusted = reqwest::Certificate::from_pem_bundle(bundle.as_bytes())?;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(trusted);
        Ok(Self { client: client.timeout(LEADER_ANSWERS).build()?, address })
    }

    async fn ask(&self, body: Bytes) -> Option<Bytes> {
        let sent =
            self.client.post(format!("https://{}{FORWARDED}", self.address)).body(body).send();
        let response = tokio::time::timeout(LEADER_ACKNOWLEDGES, sent).await.ok()?.ok()?;
        response.error_for_status().ok()?.bytes().await.ok().filter(|answer| !answer.is_empty())
    }
}
