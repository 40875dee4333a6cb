//! A proxy in front of the API server that fails and delays calls, and stalls and expires watches.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::io::AsyncBufReadExt;
use tokio::sync::watch;

use super::api::Api;
use super::controller::{Controller, Launch};
use super::namespace::Namespace;
use super::wait::until;
use super::web::Server;

/// The kinds that the tests' stacks depend on, for [`Proxy::stall_watches`].
pub const WATCHED: [&str; 6] =
    ["configmaps", "secrets", "gitrepositories", "helmreleases", "kustomizations", "valuestacks"];

const EXPIRED: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","#,
    r#""message":"too old resource version","reason":"Expired","code":410}}"#,
);

/// A request, written `PATCH /api/v1/namespaces/apps/secrets/web-values?fieldManager=valfold`.
#[derive(Clone, Debug)]
pub struct Call(pub String);

impl Call {
    /// Events and Leases do not count.
    pub fn is_write(&self) -> bool {
        !self.0.starts_with("GET ") && !self.0.contains("/events") && !self.0.contains("/leases")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Pass,
    Delay(Duration),
    /// Passed on only when the rule is replaced.
    Park,
    /// Answered with 503 and never passed on.
    Fail,
    /// Answered with 429 and never passed on.
    Throttle,
    /// Carried out, but answered with 504.
    LoseAnswer,
    /// Carried out, and never answered.
    KeepAnswer,
}

type Rule = Box<dyn FnMut(&Call) -> Treatment + Send>;

#[derive(Default)]
struct Watches {
    /// The plurals of the kinds whose events are kept back.
    stalled: Vec<String>,
    expiries: usize,
    /// The latest of them broke the connections, and expired nothing.
    is_broken: bool,
}

struct State {
    api: Api,
    rule: Mutex<Rule>,
    rule_replaced: watch::Sender<()>,
    watches: watch::Sender<Watches>,
    carried_out: Mutex<Vec<Call>>,
}

pub struct Proxy {
    state: Arc<State>,
    server: Server,
}

impl Proxy {
    pub fn start(api: &Api) -> Self {
        let state = Arc::new(State {
            api: api.clone(),
            rule: Mutex::new(Box::new(|_| Treatment::Pass)),
            rule_replaced: watch::Sender::default(),
            watches: watch::Sender::default(),
            carried_out: Mutex::default(),
        });
        let shared = state.clone();
        let server = Server::start(axum::Router::new().fallback(move |call| serve(shared, call)));
        Self { state, server }
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    /// As [`Namespace::controller`], with all its calls going through here.
    #[track_caller]
    pub fn controller(&self, ns: &Namespace, flags: &[&str]) -> Controller {
        self.spawn(ns.launch(flags))
    }

    #[track_caller]
    pub fn spawn(&self, mut launch: Launch) -> Controller {
        launch.server = self.server.url.clone();
        let controller = launch.spawn();
        controller.until_ready();
        controller
    }

    /// Replaces the rule for calls, and forgets those so far.
    pub fn treat(&self, rule: impl FnMut(&Call) -> Treatment + Send + 'static) {
        self.state.carried_out.lock().clear();
        *self.state.rule.lock() = Box::new(rule);
        self.state.rule_replaced.send_replace(());
    }

    /// Cuts the controller off right after the `last` write that `cause` leads to: by a kill and a
    /// restart, or else by losing the answer.
    #[track_caller]
    pub fn cut_off(
        &self,
        controller: &mut Controller,
        last: usize,
        kill: bool,
        cause: impl FnOnce(),
    ) {
        let mut writes = 0;
        self.treat(move |call| {
            writes += usize::from(call.is_write());
            match (call.is_write() && writes == last, kill) {
                (true, true) => Treatment::KeepAnswer,
                (true, false) => Treatment::LoseAnswer,
                (false, true) if writes >= last => Treatment::Fail,
                (false, _) => Treatment::Pass,
            }
        });
        cause();
        until(&format!("write {last}"), || {
            self.carried_out().iter().filter(|call| call.is_write()).count() >= last
        });
        if kill {
            controller.kill();
            self.treat(|_| Treatment::Pass);
            controller.restart();
        }
    }

    /// The calls that the API server has answered under the present rule.
    pub fn carried_out(&self) -> Vec<Call> {
        self.state.carried_out.lock().clone()
    }

    /// Keeps back the events of exactly these kinds, such as `configmaps`.
    pub fn stall_watches(&self, plurals: &[&str]) {
        let stalled = plurals.iter().map(|plural| plural.to_string()).collect();
        self.state.watches.send_modify(|watches| watches.stalled = stalled);
    }

    /// Ends every watch as too old. The events that were kept back are lost.
    pub fn expire_watches(&self) {
        self.state.watches.send_modify(|watches| {
            *watches =
                Watches { stalled: Vec::new(), expiries: watches.expiries + 1, is_broken: false };
        });
    }

    /// Ends every watch with an error of the server.
    pub fn break_watches(&self) {
        self.state.watches.send_modify(|watches| {
            (watches.expiries, watches.is_broken) = (watches.expiries + 1, true);
        });
    }
}

async fn serve(state: Arc<State>, request: axum::extract::Request) -> Response {
    let (head, body) = request.into_parts();
    let call = Call(format!("{} {}", head.method, head.uri));
    let mut rule_replaced = state.rule_replaced.subscribe();
    let watches = state.watches.subscribe();
    let expiries = watches.borrow().expiries;
    let treatment = state.rule.lock()(&call);
    match treatment {
        Treatment::Fail => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
        Treatment::Throttle => return StatusCode::TOO_MANY_REQUESTS.into_response(),
        Treatment::Delay(delay) => tokio::time::sleep(delay).await,
        Treatment::Park => _ = rule_replaced.changed().await,
        Treatment::Pass | Treatment::LoseAnswer | Treatment::KeepAnswer => {}
    }

    // The caller's own token replaces the administrator's.
    assert!(head.headers.contains_key("authorization"));
    let request = state.api.request(head.method.as_str(), &head.uri.to_string());
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let Ok(answer) = request.headers(head.headers).body(body).send().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let is_watch = call.0.contains("watch=true") && answer.status().is_success();
    state.carried_out.lock().push(call);
    match treatment {
        Treatment::LoseAnswer => StatusCode::GATEWAY_TIMEOUT.into_response(),
        Treatment::KeepAnswer => std::future::pending().await,
        _ if is_watch => {
            let plural = head.uri.path().rsplit('/').next().unwrap_or_default().to_owned();
            relay(answer, plural, watches, expiries).into_response()
        }
        _ => (answer.status(), Body::from_stream(answer.bytes_stream())).into_response(),
    }
}

fn relay(
    answer: reqwest::Response,
    plural: String,
    watches: watch::Receiver<Watches>,
    expiries: usize,
) -> Body {
    let start = Some((lines(answer).boxed(), plural, watches));
    Body::from_stream(stream::unfold(start, move |open| async move {
        let (mut events, plural, mut watches) = open?;
        let mut expiry = watches.clone();
        let next = async {
            let event = events.next().await;
            _ = watches.wait_for(|watches| !watches.stalled.contains(&plural)).await;
            event
        };
        let event = tokio::select! {
            biased;
            _ = expiry.wait_for(|watches| watches.expiries > expiries) => None,
            event = next => Some(event?),
        };
        Some(match event {
            Some(event) => (Ok::<_, Infallible>(event), Some((events, plural, watches))),
            None if watches.borrow().is_broken => {
                (Ok(format!("{}\n", EXPIRED.replace("410", "500")).into()), None)
            }
            None => (Ok(format!("{EXPIRED}\n").into()), None),
        })
    }))
}

/// The whole lines of a watch, until it ends or breaks.
pub(super) fn lines(answer: reqwest::Response) -> impl Stream<Item = Vec<u8>> {
    let bytes = answer.bytes_stream().map(|chunk| chunk.map_err(std::io::Error::other));
    let reader = tokio_util::io::StreamReader::new(Box::pin(bytes));
    stream::unfold(reader, |mut reader| async move {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line).await.ok()?;
        line.ends_with(b"\n").then_some((line, reader))
    })
}
