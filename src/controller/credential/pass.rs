//! One pass over a credential: read its Secret, decide, write, report.
//!
//! A Secret is created only where there is none, and patched only at the version that was read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::generator::{self, Data, Facts, Generator, Setting, fault};
use crate::api::credential::{CertificateSpec, Kind, Status};
use crate::api::{Failure, Meta, ObjectId, Reason, names};
use crate::cluster::{Raw, Store, Watched};
use crate::controller::context::Context;
use crate::controller::index::Interest;
use crate::controller::inputs::{ReadOptions, Reader};
use crate::controller::reporter::{Reporter, timestamp};
use crate::controller::runner::{Attempt, Outcome};
use crate::plan::credential::{Credential, Step, is_made_by};
use crate::plan::header::{self, Readiness};
use crate::render::Source;

/// A timer knows nothing of a clock that is set, or of a machine that was paused.
const LONGEST_TIMER: Duration = Duration::from_hours(1);

/// An object of any of the kinds, with its spec still as text.
pub struct WatchedCredential {
    raw: Raw,
    status: Status,
}

impl Watched for WatchedCredential {
    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        let status = raw.status().unwrap_or_default();
        Self { raw: Raw { status: None, ..raw.slim() }, status }
    }
}

impl WatchedCredential {
    /// This changes with all that a user can ask for.
    pub fn requests(&self) -> impl PartialEq {
        let meta = &self.raw.metadata;
        (
            &meta.uid,
            meta.generation,
            [names::ROTATE, names::REQUESTED_AT].map(|key| meta.annotation(key)),
        )
    }
}

pub fn secret_of(id: &ObjectId) -> ObjectId {
    ObjectId::new(names::SECRET, &id.namespace, &id.name)
}

/// A Secret that needs nothing until an input or its version changes, or `due`.
#[derive(Clone)]
pub struct Settled {
    changed_at: Instant,
    version: String,
    due: Option<Instant>,
    /// This request to rotate counts as handled.
    answer: String,
    facts: Facts,
}

pub struct Pass<'a> {
    pub cx: &'a Context,
    pub kind: &'static Kind,
    pub store: &'a Store<WatchedCredential>,
    pub generating: &'a Semaphore,
    pub id: &'a ObjectId,
    pub stored: &'a WatchedCredential,
}

impl Pass<'_> {
    pub async fn run(self, attempt: &Attempt, settled: &mut Option<Settled>) -> Outcome {
        let changed_at = attempt.wakes.changed_at;
        let watched = self.cx.watches.objects(names::SECRET).get(&secret_of(self.id));
        let standing = settled.take().filter(|settled| {
            settled.changed_at == changed_at
                && watched.as_ref().is_some_and(|meta| meta.resource_version == settled.version)
                && settled.due.is_none_or(|due| Instant::now() < due)
        });
        let result = match standing {
            Some(settled) => Ok(settled),
            None => {
                // Creating fails if the watch is wrong, which saves a read for each new object.
                let is_new = watched.is_none()
                    && attempt.failures == 0
                    && self.credential().handled().is_none();
                let result = Box::pin(self.converge(changed_at, is_new)).await;
                self.cx.index.prune(self.id);
                result
            }
        };
        *settled = result.as_ref().ok().cloned();

        let mut reported = Ok(());
        if !result.as_ref().is_err_and(|failure| attempt.hides(failure)) {
            self.cx.index.queue(&self.id.kind).handled(self.id, changed_at);
            reported = self.report(result.as_ref()).await;
        }
        reported
            .and(result)
            .map_or_else(|failure| Outcome::Failed(failure, None), |it| Outcome::Done(it.due))
    }

    fn credential(&self) -> Credential<'_> {
        Credential {
            kind: &self.id.kind,
            meta: &self.stored.raw.metadata,
            status: &self.stored.status,
        }
    }

    fn reporter(&self) -> Reporter<'_> {
        Reporter::new(self.cx, self.id, &self.stored.raw.metadata)
    }

    fn announce(&self, reason: &str) {
        self.reporter()
            .inform(reason, format!("{} Secret/{}", reason.to_lowercase(), self.id.name));
    }

    async fn report(&self, result: Result<&Settled, &Failure>) -> Result<(), Failure> {
        let (mut next, mut raised) = (self.stored.status.clone(), Vec::new());
        if let Ok(Settled { answer, facts, .. }) = result {
            self.mark(answer).await?;
            next.last_handled_rotate = Some(answer.clone());
            next.not_after = facts.not_after.map(|time| time.to_string());
            next.renewal_time = facts.renewal_time.map(|time| time.to_string());
            if !facts.outdated.is_empty() {
                let message = format!(
                    "the stored value does not fit the spec's {}; it is kept until you {}",
                    facts.outdated.join(" and "),
                    self.credential().how_to_rotate()
                );
                raised.push((names::OUTDATED, "SpecChanged", message));
            }
        }
        let stored = format!("stored in Secret/{}", self.id.name);
        let readiness = result.map_or_else(Readiness::Failed, |_| Readiness::Ready(&stored));
        next.header =
            header::next(&self.stored.raw.metadata, &next.header, readiness, &raised, &timestamp());
        self.reporter()
            .write_status(self.store, [&self.stored.status, &next], |it| &it.header, false)
            .await
    }

    /// Backups keep an annotation, so an object that is restored before its Secret waits for it.
    async fn mark(&self, answer: &str) -> Result<(), Failure> {
        let meta = &self.stored.raw.metadata;
        if meta.annotation(names::GENERATED_FOR) == Some(answer) {
            return Ok(());
        }
        self.cx.check_lease()?;
        let patch =
            json!({"metadata": {"uid": meta.uid, "annotations": {names::GENERATED_FOR: answer}}});
        let patched = self.cx.api.merge_patch(&self.store.path(self.id), &patch).await;
        patched.map(drop).map_err(|error| error.failure(format_args!("annotate {}", self.id)))
    }

    async fn converge(&self, changed_at: Instant, is_new: bool) -> Result<Settled, Failure> {
        let generator = generator::of(self.kind.spec(self.stored.raw.spec().map_err(fault)?)?);
        let live = if is_new {
            None
        } else {
            self.read(&secret_of(self.id), Interest::Output, Instant::now()).await?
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
        as_of: Instant,
    ) -> Result<Option<Source>, Failure> {
        let reader = Reader::new(self.cx, self.id, as_of, ReadOptions::default());
        reader.object(secret, interest).await
    }

    async fn setting(&self, generator: &dyn Generator, as_of: Instant) -> Result<Setting, Failure> {
        let mut issuer = None;
        if let Some(name) = generator.issuer() {
            let id = &secret_of(self.id).sibling(name);
            issuer = self.read(id, Interest::Object, as_of).await?;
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
        let _turn = self.generating.acquire().await;
        tokio::task::spawn_blocking(move || generator.generate(&setting)).await.map_err(fault)?
    }

    fn inspect(&self, generator: &dyn Generator, data: &Data) -> Result<Facts, Failure> {
        if let Some(key) = self.kind.keys.iter().find(|key| data.get(key).is_empty()) {
            return Err(self.credential().lost(&format!("has no key {key}")));
        }
        generator.inspect(data).ok_or_else(|| self.credential().lost("is damaged"))
    }

    /// A lagging watch must not make an old request, or an old spec, look like a new one.
    async fn confirm(&self, as_of: Instant) -> Result<(), Failure> {
        let current = self.store.read(self.id, as_of).await;
        let current = current.map_err(|error| error.failure(format_args!("read {}", self.id)))?;
        if current.is_some_and(|current| current.raw.version() == self.stored.raw.version()) {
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
        let mut body = json!({"metadata": {"annotations": self.credential().secret_annotations(live, answer)}});
        for (key, text) in new.iter().flat_map(|data| &data.0) {
            body["data"][key] = BASE64_STANDARD.encode(text).into();
        }
        self.cx.check_lease()?;
        let (api, secrets) = (&self.cx.api, self.cx.watches.objects(names::SECRET));
        let written = match live {
            Some(live) => {
                body["metadata"]["resourceVersion"] = live.resource_version.as_str().into();
                api.merge_patch(&secrets.path(&secret_of(self.id)), &body).await
            }
            None => {
                body["metadata"]["name"] = self.id.name.as_str().into();
                body["type"] = Value::from(self.kind.secret_type);
                api.create(&secrets.resource.collection_path(&self.id.namespace), &body).await
            }
        };
        // This is not `AccessDenied`, since a quota or a namespace's deletion is refused in the same way.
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
