//! What is kept of each kind that valfold watches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use serde::de::DeserializeOwned;

use super::resource::decode_part;
use super::{Detail, Raw, Watched};
use crate::api::flux::{self, Artifact, Kustomization, ReleaseSpec, SourceStatus};
use crate::api::{Failure, Meta, Object, ObjectId, Pairs, Reason, names};
use crate::plan::in_step;

/// How many artifacts of a source a Kustomization may be behind and still be followed.
const RECENT_ARTIFACTS: usize = 8;

/// Drops the annotations that are not valfold's: one of them can hold a whole Secret.
pub fn slim(mut meta: Meta) -> Meta {
    meta.annotations.retain(|key, _| key.starts_with("valfold.dev/") || key == names::REQUESTED_AT);
    if meta.annotations.is_empty() {
        meta.annotations = Pairs::new();
    }
    meta
}

impl Watched for Meta {
    const DETAIL: Detail = Detail::Metadata;

    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        slim(raw.metadata)
    }
}

/// An object of one of valfold's kinds. One whose spec cannot be read still gets a status.
pub struct Decoded<Spec, Status> {
    /// With a default spec if there is a `problem`.
    pub object: Arc<Object<Spec, Status>>,
    pub problem: Option<Failure>,
}

impl<Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default> Decoded<Spec, Status> {
    /// The spec and the status are JSON.
    pub fn new(metadata: Meta, spec: Option<&str>, status: Option<&str>) -> Self {
        let (spec, problem) = match decode_part(spec) {
            Ok(spec) => (spec, None),
            Err(error) => {
                let message =
                    format!("cannot read the spec: {error}; correct it, or upgrade valfold");
                (Spec::default(), Some(Failure::new(Reason::InvalidSpec, message)))
            }
        };
        let status = decode_part(status).unwrap_or_default();
        Self { object: Arc::new(Object { metadata, spec, status }), problem }
    }
}

impl<Spec, Status> Watched for Decoded<Spec, Status>
where
    Spec: DeserializeOwned + Default + Send + Sync + 'static,
    Status: DeserializeOwned + Default + Send + Sync + 'static,
{
    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        let [spec, status] = [&raw.spec, &raw.status].map(|part| Some(part.as_ref()?.get()));
        Self::new(slim(raw.metadata), spec, status)
    }
}

/// A Flux source.
pub struct SourceState {
    pub meta: Arc<Meta>,
    pub standing: Standing,
    /// Since when it has had no usable artifact.
    pub unusable_since: Instant,
    /// Its latest artifacts, newest first.
    pub recent: VecDeque<Artifact>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Standing {
    Current,
    /// It failed, with this message, and still serves its last artifact.
    Stale(String),
    /// It has no artifact, or only one from before an edit of its spec.
    Unusable {
        why: String,
        failed: bool,
    },
}

impl Standing {
    /// For a source that has no usable artifact.
    pub fn failure(&self, id: &ObjectId) -> Failure {
        let why = if let Self::Unusable { why, .. } = self { why } else { "has no artifact" };
        Failure::new(Reason::SourceNotReady, format!("{id} {why}; look at its status"))
    }

    pub fn of(generation: i64, status: &SourceStatus) -> Self {
        let failure = status.conditions.ready().filter(|ready| ready.is_false());
        let unusable = |state: &str, failed| {
            let cause = failure.map(|ready| format!(" ({})", ready.message)).unwrap_or_default();
            Self::Unusable { why: format!("{state}{cause}"), failed }
        };
        if status.artifact.is_none() {
            unusable("has no artifact", false)
        } else if status.conditions.is_true(names::STALLED) {
            unusable("is stalled", true)
        } else if status.observed_generation.is_some_and(|observed| observed != generation) {
            let failed = failure.is_some_and(|ready| ready.observed_generation == generation);
            unusable("has no artifact for its current spec", failed)
        } else {
            failure.map_or(Self::Current, |ready| Self::Stale(ready.message.clone()))
        }
    }
}

impl SourceState {
    pub fn artifact(&self) -> Option<&Artifact> {
        self.recent.front().filter(|_| !matches!(self.standing, Standing::Unusable { .. }))
    }
}

impl Watched for SourceState {
    fn decode(raw: Raw, previous: Option<&Self>) -> Self {
        let status: SourceStatus = raw.status().unwrap_or_default();
        let standing = Standing::of(raw.metadata.generation, &status);
        let previous = previous.filter(|previous| previous.meta.uid == raw.metadata.uid);
        let mut recent = previous.map(|previous| previous.recent.clone()).unwrap_or_default();
        if let Some(artifact) = status.artifact {
            recent.retain(|known| known.revision != artifact.revision);
            recent.push_front(artifact);
            recent.truncate(RECENT_ARTIFACTS);
        }
        let unusable_since = previous
            .filter(|previous| previous.artifact().is_none())
            .map_or_else(Instant::now, |previous| previous.unusable_since);
        Self { meta: Arc::new(slim(raw.metadata)), standing, unusable_since, recent }
    }
}

/// A HelmRelease.
pub struct Release {
    pub uid: String,
    pub version: u64,
    pub generation: i64,
    pub spec: ReleaseSpec,
    /// Its signal annotations.
    pub told: Vec<(String, String)>,
    pub applied_by: Option<ObjectId>,
}

impl Watched for Release {
    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        Self {
            spec: raw.spec().unwrap_or_default(),
            version: raw.version(),
            applied_by: flux::applied_by(&raw.metadata),
            uid: raw.metadata.uid,
            generation: raw.metadata.generation,
            told: (raw.metadata.annotations.into_iter())
                .filter(|(key, _)| key.starts_with(names::SIGNAL_PREFIX))
                .collect(),
        }
    }
}

/// A Kustomization.
pub struct Applier {
    pub object: Kustomization,
    /// The latest revision whose objects it has applied.
    pub applied: String,
    /// When valfold learnt of that.
    pub applied_since: Instant,
}

impl Watched for Applier {
    fn decode(raw: Raw, previous: Option<&Self>) -> Self {
        let object = Kustomization {
            spec: raw.spec().unwrap_or_default(),
            status: raw.status().unwrap_or_default(),
            metadata: slim(raw.metadata),
        };
        let previous = previous.filter(|it| it.object.metadata.uid == object.metadata.uid);
        let earlier = previous.map(|previous| (&previous.object.status, &*previous.applied));
        let applied = in_step::applied_revision(&object.status, earlier).to_owned();
        let applied_since = previous
            .filter(|previous| previous.applied == applied)
            .map_or_else(Instant::now, |previous| previous.applied_since);
        Self { object, applied, applied_since }
    }
}
