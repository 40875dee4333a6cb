//! A download streams through the digest check and the unpacker.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use reqwest::Url;
use tokio::sync::oneshot;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::digest::Verifier;
use super::snapshot::Builder;
use super::tls::{self, MutualTls};
use super::unpack::{self, unpack};
use super::{FilesToKeep, Snapshot};
use crate::api::flux::Artifact;
use crate::api::{self, Failure, ObjectId, Reason};
use crate::budget::Budget;
use crate::memory::{Charge, Memory, Shortage};
use crate::render::parse_size;

const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const USUAL_CACHE_BYTES: u64 = 128 << 20;
/// So many artifacts of one server and one class are unpacked at once.
const MOST_UNPACKING: u64 = 8;
/// Each class of artifacts is so many times as large as the one before.
const CLASS_STEP: u64 = 64;

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct ArtifactLimits {
    /// The largest artifact, as served
    #[arg(long, value_name = "SIZE", default_value = "512Mi", value_parser = parse_size)]
    pub max_artifact_size: u64,
    /// The largest artifact, unpacked
    #[arg(long, value_name = "SIZE", default_value = "2Gi", value_parser = parse_size)]
    pub max_unpacked_size: u64,
    /// How long one download may take
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    pub download_timeout: api::Duration,
    /// The size of the artifact cache, and the most that a stack may read from one artifact.
    /// The other caches are sized in proportion [default: 128Mi, or 1/8 of a smaller memory limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    cache_size: Option<u64>,
}

impl ArtifactLimits {
    pub fn cache_size(&self) -> u64 {
        self.cache_size.unwrap_or(USUAL_CACHE_BYTES)
    }

    /// Beside its workers and its small caches, the controller has this much of `memory` to give.
    /// One namespace can always hold the largest snapshot.
    pub fn budget(&self, memory: u64) -> Arc<Memory> {
        Memory::new((memory / 16).max(self.cache_size() / 2).saturating_mul(5))
    }

    pub fn fit_into(&mut self, memory: u64) {
        self.cache_size.get_or_insert(USUAL_CACHE_BYTES.min(memory / 8));
    }
}

/// The files in use had come to so many bytes when memory ran short.
struct StarvedAt(u64);

pub struct Fetcher {
    plain: reqwest::Client,
    /// This client is made on first use: Flux serves plain HTTP, and loading the system's
    /// certificates takes long.
    secure: OnceLock<reqwest::Result<reqwest::Client>>,
    mutual_tls: Option<MutualTls>,
    pub limits: ArtifactLimits,
    max_file_size: u64,
    /// Each server and class has its own slots, so that a slow server delays no other, and a small
    /// artifact never waits for a much larger one.
    unpacking: Mutex<HashMap<(String, u32), Arc<Budget>>>,
    pub memory: Arc<Memory>,
    pub downloads: AtomicU64,
    pub failures: AtomicU64,
    pub bytes: AtomicU64,
}

impl Fetcher {
    pub fn new(
        limits: ArtifactLimits,
        max_file_size: u64,
        memory: Arc<Memory>,
        mutual_tls: Option<MutualTls>,
    ) -> Result<Arc<Self>, reqwest::Error> {
        let plain = client(&limits).tls_certs_only([]).build()?;
        let (secure, unpacking, downloads, failures, bytes) = Default::default();
        Ok(Arc::new(Self {
            plain,
            secure,
            mutual_tls,
            limits,
            max_file_size,
            unpacking,
            memory,
            downloads,
            failures,
            bytes,
        }))
    }

    fn client_for(&self, url: &Url) -> Result<reqwest::Client, Failure> {
        if let Some(tls) = &self.mutual_tls {
            return tls.client(client(&self.limits)).map_err(failed);
        }
        if url.scheme() == "http" {
            return Ok(self.plain.clone());
        }
        let secure = self.secure.get_or_init(|| client(&self.limits).build());
        secure
            .as_ref()
            .cloned()
            .map_err(|_| failed("the system has no CA certificates; mount a bundle".into()))
    }

    /// `url` is the artifact's, after [`super::Hosts::check`] or a port-forward.
    pub async fn fetch(
        self: &Arc<Self>,
        source: &ObjectId,
        artifact: &Artifact,
        url: Url,
        to_keep: FilesToKeep,
    ) -> Result<Snapshot, Failure> {
        self.downloads.fetch_add(1, Ordering::Relaxed);
        self.in_turn(&source.namespace, artifact, url, to_keep).await.map_err(|failure| {
            self.failures.fetch_add(1, Ordering::Relaxed);
            failure.at(format_args!("the artifact of {source} at {}", artifact.revision))
        })
    }

    /// A download that finds no memory is dropped, and starts over when its turn has come.
    async fn in_turn(
        self: &Arc<Self>,
        namespace: &str,
        artifact: &Artifact,
        url: Url,
        mut to_keep: FilesToKeep,
    ) -> Result<Snapshot, Failure> {
        let mut charge = self.memory.charge(namespace);
        loop {
            let attempt = self.stream(namespace, artifact, url.clone(), to_keep.clone(), charge);
            let reached = match attempt.await? {
                Ok(snapshot) => return Ok(snapshot),
                Err(StarvedAt(bytes)) => bytes,
            };
            (to_keep.previous, charge) = (None, self.memory.charge(namespace));
            // It may well need more than it had come to, and each attempt costs a download.
            let turn = charge.wait_for(reached.saturating_mul(4).min(self.limits.cache_size()));
            let turn = tokio::time::timeout(self.limits.download_timeout.0, turn).await;
            turn.map_err(|_| failed(Shortage.to_string()))?;
        }
    }

    async fn stream(
        self: &Arc<Self>,
        namespace: &str,
        artifact: &Artifact,
        url: Url,
        to_keep: FilesToKeep,
        charge: Charge,
    ) -> Result<Result<Snapshot, StarvedAt>, Failure> {
        let server = url.authority().to_owned();
        self.check_size(artifact.size.unwrap_or_default().max(0).unsigned_abs())?;
        let response = self.client_for(&url)?.get(url).send().await.map_err(|error| {
            failed(match tls::describe_refusal(&error) {
                Some(refusal) => format!("{server} {refusal}"),
                None => {
                    format!("{server} {}; check that it runs and can be reached", describe(&error))
                }
            })
        })?;
        if response.status() != reqwest::StatusCode::OK {
            let status = response.status();
            // A server that demands TLS answers a plain request with 400.
            let advice = if status == reqwest::StatusCode::BAD_REQUEST && self.mutual_tls.is_none()
            {
                "if it demands mutual TLS, set --authorized-artifact-server-spiffe-id"
            } else {
                "reconcile the source if this lasts"
            };
            return Err(failed(format!("{server} answered {status}; {advice}")));
        }
        let size = response.content_length().unwrap_or_default();
        self.check_size(size)?;
        let body = response.bytes_stream().map_err(|error| io::Error::other(describe(&error)));
        let body = SyncIoBridge::new(StreamReader::new(body));
        let body = body.take(self.limits.max_artifact_size.saturating_add(1));
        let body = Verifier::new(body, &artifact.digest).map_err(failed)?;

        let new_slots = || Budget::new(MOST_UNPACKING, MOST_UNPACKING / 2);
        let class = (server.clone(), size.max(1).ilog(CLASS_STEP));
        let slots = self.unpacking.lock().entry(class).or_insert_with(new_slots).clone();
        let _permit = slots.take(namespace, 1, size).await;
        let (fetcher, (sender, unpacked)) = (self.clone(), oneshot::channel());
        // The unpacker may lower its thread's priority for good, so the thread is not from a pool.
        let work = move || _ = sender.send(fetcher.read(body, to_keep, charge, &server));
        thread::Builder::new()
            .spawn(work)
            .map_err(|why| failed(format!("cannot start a thread: {why}")))?;
        unpacked.await.map_err(|_| failed("unpacking was interrupted".to_owned()))?
    }

    fn read(
        &self,
        mut body: Verifier<impl Read>,
        to_keep: FilesToKeep,
        charge: Charge,
        server: &str,
    ) -> Result<Result<Snapshot, StarvedAt>, Failure> {
        let max_unpacked_size = self.limits.max_unpacked_size;
        let mut builder = Builder::new(to_keep, self.limits.cache_size(), charge);
        let malformed = match unpack(&mut body, &mut builder, max_unpacked_size, self.max_file_size)
        {
            Ok(()) if let Some(bytes) = builder.starved_at() => return Ok(Err(StarvedAt(bytes))),
            Ok(()) => None,
            Err(unpack::Error::Malformed(why)) => Some(why),
            Err(unpack::Error::TooLarge) => {
                return Err(too_large("unpacks to", max_unpacked_size, "--max-unpacked-size"));
            }
        };
        if body.read_error.is_none() {
            // An error here shows as `read_error`.
            _ = io::copy(&mut body, &mut io::sink());
        }
        self.bytes.fetch_add(body.length, Ordering::Relaxed);
        self.check_size(body.length)?;
        if let Some(why) = body.read_error.take() {
            return Err(failed(format!(
                "the download is truncated: {server} {why}; check that server"
            )));
        }
        if !body.matches() {
            return Err(failed(
                "its bytes do not match its digest; reconcile the source if this lasts".to_owned(),
            ));
        }
        match malformed {
            None => Ok(Ok(builder.finish())),
            Some(why) => Err(failed(format!(
                "it is truncated or not a tar archive ({}); check what the source packs",
                why.escape_debug()
            ))),
        }
    }

    fn check_size(&self, size: u64) -> Result<(), Failure> {
        let limit = self.limits.max_artifact_size;
        if size > limit { Err(too_large("is", limit, "--max-artifact-size")) } else { Ok(()) }
    }
}

fn client(limits: &ArtifactLimits) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        // An idle connection would keep its large buffer until the next commit.
        .pool_max_idle_per_host(0)
        .timeout(limits.download_timeout.0)
        .read_timeout(LONGEST_SILENCE)
}

fn failed(message: String) -> Failure {
    Failure::new(Reason::ArtifactFailed, message)
}

fn too_large(verb: &str, limit: u64, flag: &str) -> Failure {
    let message = format!(
        "it {verb} more than {limit} bytes; narrow the source with spec.ignore, or raise {flag}"
    );
    Failure::new(Reason::LimitExceeded, message)
}

/// The words name no port or time, so that the same fault gives the same status.
fn describe(error: &reqwest::Error) -> &'static str {
    if error.is_timeout() {
        "fell silent or ran past --download-timeout"
    } else if error.is_connect() {
        "accepts no connection"
    } else {
        "closed the connection"
    }
}
