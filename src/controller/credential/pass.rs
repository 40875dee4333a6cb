//! One pass over a credential: read its Secret, decide, write, report.
//!
//! A Secret is created only where there is none, and patched only at the version that was read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::generator::{self, Data, Facts, Generator, Setting, fault};
use super::{Reconciler, Stored, secret_of};
use crate::api::credential::{CertificateSpec, Status};
use crate::api::{Failure, Meta, ObjectId, Reason, names};
use crate::cluster::Interest;
use crate::controller::context::{Context, SILENT_FAILURES};
use crate::controller::inputs::Reader;
use crate::plan::credential::{Credential, Step, is_made_by};
use crate::render::Source;

/// A timer knows nothing of a clock that is set, or of a machine that was paused.
const LONGEST_TIMER: Duration = Duration::from_hours(1);

/// What one pass leaves for the next. Losing it costs reads, never a write.
#[derive(Default)]
pub struct Memory {
    settled: Option<Settled>,
    failures: u32,
}

/// A Secret that needs nothing until an input or its version changes, or `due`.
#[derive(Clone)]
pub struct Settled {
    changed_at: Instant,
    version: String,
    due: Option<Instant>,
    /// The request to rotate that counts as handled.
    pub answer: String,
    pub facts: Facts,
}

pub struct Pass<'a> {
    pub reconciler: &'a Reconciler,
    pub cx: &'a Context,
    pub id: &'a ObjectId,
    pub meta: &'a Meta,
    pub status: Status,
    stored: &'a Stored,
    secret: ObjectId,
}

impl<'a> Pass<'a> {
    pub fn new(reconciler: &'a Reconciler, id: &'a ObjectId, stored: &'a Stored) -> Self {
        let (meta, status) = (&stored.0.metadata, stored.0.status().unwrap_or_default());
        Self { reconciler, cx: &reconciler.cx, id, meta, status, stored, secret: secret_of(id) }
    }

    pub fn credential(&self) -> Credential<'_> {
        Credential { kind: &self.id.kind, meta: self.meta, status: &self.status }
    }

    /// Returns when the next pass is due at the latest.
    pub async fn run(self, changed_at: Instant, memory: &mut Memory) -> Option<Instant> {
        let watched = self.cx.sources.objects(names::SECRET).get(&self.secret);
        let standing = memory.settled.take().filter(|settled| {
            settled.changed_at == changed_at
                && watched.as_ref().is_some_and(|meta| meta.resource_version == settled.version)
                && settled.due.is_none_or(|due| Instant::now() < due)
        });
        let outcome = match standing {
            Some(settled) => Ok(settled),
            None => {
                // Creating fails if the watch is wrong, which saves a read for each new object.
                let is_new = watched.is_none()
                    && memory.failures == 0
                    && self.credential().handled().is_none();
                let started = Instant::now();
                let outcome = Box::pin(self.converge(changed_at, is_new)).await;
                self.cx.index.prune(self.id);
                self.cx.metrics.reconciled(self.id, started.elapsed());
                outcome
            }
        };
        memory.settled = outcome.as_ref().ok().cloned();

        let is_passing = |failure: &Failure| {
            failure.reason == Reason::ApiFailed && memory.failures < SILENT_FAILURES
        };
        let mut reported = Ok(());
        if !outcome.as_ref().is_err_and(is_passing) {
            self.reconciler.queue.handled(self.id, changed_at);
            reported = self.report(outcome.as_ref()).await;
        }
        match reported.and(outcome) {
            Ok(settled) => {
                memory.failures = 0;
                settled.due
            }
            Err(failure) => {
                tracing::debug!(object = %self.id, %failure, "will retry");
                memory.failures = memory.failures.saturating_add(1);
                self.cx.retry_at(failure.reason, memory.failures)
            }
        }
    }

    async fn converge(&self, changed_at: Instant, is_new: bool) -> Result<Settled, Failure> {
        let generator =
            generator::of(self.reconciler.kind.spec(self.stored.0.spec().map_err(fault)?)?);
        let live = if is_new {
            None
        } else {
            self.read(&self.secret, Interest::Output, Instant::now()).await?
        };
        let live_meta = live.as_ref().map(|live| &*live.meta);
        let credential = self.credential();
        let step = credential.step(live_meta)?;
        let setting = self.setting(&*generator, changed_at).await?;

        let held = live.as_ref().map(data_of).unwrap_or_default();
        let new = if step == Step::Generate {
            Some(self.generate(generator.clone(), setting).await?)
        } else {
            self.inspect(&*generator, &held)?;
            generator.renew(&held, &setting)?
        };
        let facts = self.inspect(&*generator, new.as_ref().unwrap_or(&held))?;
        let answer = credential.answer(live_meta).to_owned();
        let version = match live_meta {
            Some(live) if new.is_none() && step == Step::Keep => live.resource_version.clone(),
            _ => {
                self.confirm(if is_new { changed_at } else { Instant::now() }).await?;
                self.write(live_meta, &answer, new.as_ref()).await?
            }
        };
        match (step, live_meta) {
            (_, None) => self.announce("Generated"),
            (Step::Generate, _) => self.announce("Rotated"),
            _ if new.is_some() => self.announce("Reissued"),
            _ => {}
        }
        let due = facts.renewal_time.map(|at| {
            let wait = Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
            Instant::now() + wait.min(LONGEST_TIMER)
        });
        Ok(Settled { changed_at, version, due, answer, facts })
    }

    async fn read(
        &self,
        secret: &ObjectId,
        interest: Interest,
        since: Instant,
    ) -> Result<Option<Source>, Failure> {
        let reader = Reader {
            sources: &self.cx.sources,
            releases: &self.cx.releases,
            who: self.id,
            since,
            account: None,
            held: &[],
            known: &[],
            pinned: None,
            seen: Default::default(),
        };
        reader.object(secret, interest).await
    }

    async fn setting(&self, generator: &dyn Generator, since: Instant) -> Result<Setting, Failure> {
        let mut issuer = None;
        if let Some(name) = generator.issuer() {
            let id = &self.secret.sibling(name);
            issuer = self.read(id, Interest::Object, since).await?;
        }
        // Whoever may create a certificate must not get to sign with just any Secret.
        let issuer = issuer.filter(|secret| is_made_by(CertificateSpec::KIND, &secret.meta));
        Ok(Setting {
            name: self.id.name.clone(),
            now: Timestamp::now(),
            issuer: issuer.as_ref().map(data_of),
        })
    }

    async fn generate(
        &self,
        generator: Arc<dyn Generator>,
        setting: Setting,
    ) -> Result<Data, Failure> {
        let _turn = self.reconciler.workbench.acquire().await;
        tokio::task::spawn_blocking(move || generator.generate(&setting)).await.map_err(fault)?
    }

    fn inspect(&self, generator: &dyn Generator, data: &Data) -> Result<Facts, Failure> {
        if let Some(key) = self.reconciler.kind.keys.iter().find(|key| data.get(key).is_empty()) {
            return Err(self.credential().lost(&format!("has no key {key}")));
        }
        generator.inspect(data).ok_or_else(|| self.credential().lost("is damaged"))
    }

    /// A lagging watch must not make an old request, or an old spec, look like a new one.
    async fn confirm(&self, since: Instant) -> Result<(), Failure> {
        let current = self.reconciler.store.read(self.id, since).await;
        let current = current.map_err(|error| error.failure(format_args!("read {}", self.id)))?;
        if current.is_some_and(|current| current.0.version() == self.stored.0.version()) {
            return Ok(());
        }
        Err(Failure::new(Reason::ApiFailed, "the object changed while it was being worked on"))
    }

    /// Returns the Secret's new version.
    async fn write(
        &self,
        live: Option<&Meta>,
        answer: &str,
        new: Option<&Data>,
    ) -> Result<String, Failure> {
        let mut body =
            json!({"metadata": {"annotations": self.credential().secret_annotations(answer)}});
        for (key, text) in new.iter().flat_map(|data| &data.0) {
            body["data"][key] = BASE64_STANDARD.encode(text).into();
        }
        self.cx.check_lease()?;
        let (api, secrets) = (&self.cx.api, self.cx.sources.objects(names::SECRET));
        let written = match live {
            Some(live) => {
                body["metadata"]["resourceVersion"] = live.resource_version.as_str().into();
                api.merge_patch(&secrets.path(&self.secret), &body).await
            }
            None => {
                body["metadata"]["name"] = self.id.name.as_str().into();
                body["type"] = Value::from(self.reconciler.kind.secret_type);
                api.create(&secrets.resource.collection_path(&self.id.namespace), &body).await
            }
        };
        // Not `AccessDenied`: a quota or a namespace's deletion is refused in the same way.
        let written = written.map_err(|error| {
            Failure::new(
                Reason::ApiFailed,
                format!("cannot write Secret/{}: {error}", self.id.name),
            )
        })?;
        let version = written.metadata.resource_version.clone();
        secrets.observe(written);
        Ok(version)
    }
}

fn data_of(secret: &Source) -> Data {
    let files = secret.files.iter();
    Data(
        files
            .map(|(key, file)| (key.to_owned(), String::from_utf8_lossy(&file.bytes).into()))
            .collect(),
    )
}
