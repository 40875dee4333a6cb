//! What is kept of a HelmRelease, and what follows from it alone.

use std::time::{Instant, SystemTime};

use super::pause::{Mark, Owed};
use super::source::SourceState;
use crate::api::flux::{self, Availability, ReleaseSpec, ReleaseStatus};
use crate::api::{Object, ObjectId, names, schedule};
use crate::render::set::marks;

pub struct Release {
    pub id: ObjectId,
    pub uid: String,
    pub generation: i64,
    /// This generation was first seen then.
    pub edited_at: Instant,
    pub spec: ReleaseSpec,
    pub status: ReleaseStatus,
    /// These annotations record the tokens that it was told of.
    pub signals: Vec<(String, String)>,
    pub applied_by: Option<ObjectId>,
    pub made_by: Option<ObjectId>,
    pub mark: Option<Mark>,
    /// helm-controller has not finished with the latest request to reconcile it.
    pub has_open_request: bool,
    /// Its `dependsOn` is still to be given back to its earlier field managers.
    pub owed: Option<Owed>,
    pub refuses_pause: bool,
    pub is_ready: bool,
    /// It is not ready for this reason, which is more than a wait.
    pub failure: Option<Box<str>>,
    pub ready_changed_at: Option<SystemTime>,
    /// Helm began its newest revision then.
    pub deployed_at: Option<SystemTime>,
}

impl Release {
    pub fn new(
        Object { metadata, spec, mut status }: Object<ReleaseSpec, ReleaseStatus>,
        previous: Option<&Self>,
        now: Instant,
    ) -> Self {
        let same =
            previous.filter(|it| (&it.uid, it.generation) == (&metadata.uid, metadata.generation));
        let request = metadata.annotation(names::REQUESTED_AT);
        let conditions = std::mem::take(&mut status.conditions);
        let charts = spec
            .chart_ref
            .iter()
            .map(|it| &it.name)
            .chain(spec.chart.iter().flat_map(|it| [&it.spec.chart, &it.spec.url]));
        // Pausing valfold's own release could keep out the very change that it needs to run.
        let is_valfold = charts.chain([&metadata.name]).any(|name| name.ends_with("valfold"));
        let waits = ["DependencyNotReady", "SourceNotReady", "Progressing"];
        let failure =
            conditions.ready().filter(|it| it.is_false() && !waits.contains(&&*it.reason));
        Self {
            failure: failure.map(|it| it.reason.as_str().into()),
            ready_changed_at: conditions
                .ready()
                .and_then(|it| schedule::parse_time(&it.last_transition_time)),
            deployed_at: std::mem::take(&mut status.history)
                .first()
                .and_then(|it| schedule::parse_time(&it.last_deployed)),
            is_ready: conditions.ready().is_some_and(|it| it.is_true()),
            id: metadata.id(names::HELM_RELEASE),
            generation: metadata.generation,
            edited_at: same.map_or(now, |it| it.edited_at),
            applied_by: flux::applied_by(&metadata),
            made_by: marks::owner(&metadata),
            mark: metadata
                .annotation(names::PAUSED)
                .and_then(|text| serde_json::from_str(text).ok()),
            has_open_request: request.is_some()
                && request != status.last_handled_reconcile_at.as_deref(),
            owed: metadata
                .annotation(names::EARLIER_MANAGERS)
                .and_then(|text| serde_json::from_str(text).ok()),
            refuses_pause: is_valfold
                || metadata.annotation(names::PAUSE) == Some("disabled")
                || metadata.deletion_timestamp.is_some(),
            uid: metadata.uid,
            signals: metadata
                .annotations
                .into_iter()
                .filter(|(key, _)| key.starts_with(names::SIGNAL_PREFIX))
                .collect(),
            spec,
            status,
        }
    }

    pub fn is_paused(&self) -> bool {
        self.spec.depends_on.iter().any(|it| it.name == names::PAUSE_ENTRY)
    }

    /// Whether it is paused with an edit of its spec that Helm has not had.
    pub fn has_paused_edit(&self) -> bool {
        self.is_paused()
            && self.mark.as_ref().and_then(|mark| mark.generation) != Some(self.generation)
    }

    /// Gives the time of that edit.
    pub fn paused_edit(&self) -> Option<Instant> {
        self.has_paused_edit().then_some(self.edited_at)
    }

    pub fn was_signalled(&self, annotation: &str, token: &str) -> bool {
        self.signals.iter().any(|told| told.0 == annotation && told.1 == token)
    }

    pub fn inputs(&self) -> impl Iterator<Item = ObjectId> {
        self.spec
            .values_from
            .iter()
            .map(|input| ObjectId::new(&input.kind, &self.id.namespace, &input.name))
    }

    /// Gives its inputs, the releases that it depends on, and its chart's source.
    pub fn needs(&self) -> impl Iterator<Item = ObjectId> {
        self.inputs().chain(self.dependencies()).chain(self.chart_source())
    }

    pub fn dependencies(&self) -> impl Iterator<Item = ObjectId> {
        let real = self.spec.depends_on.iter().filter(|it| it.name != names::PAUSE_ENTRY);
        real.map(|it| it.id_or(names::HELM_RELEASE, &self.id.namespace))
    }

    /// Whether helm-controller upgrades it only while `other` is ready.
    pub fn needs_ready(&self, other: &ObjectId) -> bool {
        let mut plain = self.spec.depends_on.iter().filter(|it| it.ready_expr.is_none());
        plain.any(|it| it.id_or(names::HELM_RELEASE, &self.id.namespace) == *other)
    }

    pub fn chart_source(&self) -> Option<ObjectId> {
        let made = || match Vec::from_iter(self.status.helm_chart.split('/'))[..] {
            [namespace, name] => Some(ObjectId::new("HelmChart", namespace, name)),
            [kind, namespace, name] => Some(ObjectId::new(kind, namespace, name)),
            _ => None,
        };
        self.spec.chart_ref.as_ref().map(|it| it.id(&self.id.namespace)).or_else(made)
    }

    /// Whether the chart's source has, or is fetching, another chart than the one last tried.
    pub fn has_new_chart(&self, source: &SourceState) -> bool {
        let ReleaseStatus {
            last_attempted_revision: version,
            last_attempted_revision_digest: digest,
            ..
        } = &self.status;
        let is_tried = |revision: &str| {
            revision == version || (!digest.is_empty() && revision.ends_with(digest))
        };
        let is_fetching =
            matches!(source.availability, Availability::Unusable { failed: false, .. })
                && !source.recent.is_empty();
        !version.is_empty()
            && (is_fetching || source.artifact().is_some_and(|it| !is_tried(&it.revision)))
    }
}
