//! From what was observed, and the time, to what to do. The rules for when to write, hold or pause are here.
//! There is no I/O.

pub mod changes;
pub mod credential;
pub mod drift;
pub mod facts;
pub mod group;
pub mod header;
pub mod kustomization;
pub mod order;
pub mod output;
pub mod parent;
pub mod pause;
pub mod progress;
pub mod release;
pub mod rest;
pub mod retry;
pub mod rollout;
pub mod set;
pub mod settle;
pub mod signal;
pub mod source;
pub mod status;
pub mod vanished;
pub mod writer_facts;
pub mod writers;

use std::sync::Arc;

use crate::api::{Meta, ObjectId, names};
use release::Release;

/// Flux's objects as they were last seen.
pub trait Flux {
    fn kustomization(&self, id: &ObjectId) -> Option<Arc<kustomization::KustomizationState>>;
    /// Gives every Kustomization that has health checks or dependencies.
    fn waiting_kustomizations(&self) -> Vec<Arc<kustomization::KustomizationState>>;
    fn source(&self, id: &ObjectId) -> Option<Arc<source::SourceState>>;
    fn generator(&self, id: &ObjectId) -> Option<Arc<source::GeneratorState>>;
}

/// The releases and the stacks as they were last seen.
pub trait Cluster: Flux {
    fn release(&self, id: &ObjectId) -> Option<Arc<Release>>;
    fn find_releases(&self, is_wanted: impl Fn(&Release) -> bool) -> Vec<Arc<Release>>;
    /// Gives the releases that have the object among their [`Release::needs`].
    fn users(&self, id: &ObjectId) -> Vec<Arc<Release>>;
    /// Whether this process would resume the release.
    fn may_pause(&self, release: &Release) -> bool;
    /// Gives the stacks that feed the release, and that wait for Flux.
    fn stacks_of(&self, release: &Release) -> Vec<ObjectId>;
    fn reads(&self, stack: &ObjectId, input: &ObjectId) -> bool;
    /// Whether the release has yet to hear of the stack's output, or to finish with it.
    fn is_taking(&self, release: &Release, stack: &ObjectId) -> bool;
    fn progress(&self, stack: &ObjectId) -> Option<Arc<progress::Progress>>;
    fn awaits_pass(&self, stack: &ObjectId) -> bool;
    /// Gives the Kustomization that applies an entry of `valuesFrom`.
    fn applied_by(&self, input: &ObjectId) -> Option<ObjectId>;
    /// Whether the webhook has seen a new artifact of the chart's source that the watch has yet to show.
    fn is_incoming(&self, chart: &ObjectId) -> bool;
    /// Gives the version of the chart at `path` in an artifact, if that has been downloaded.
    fn chart_version(&self, source: &ObjectId, digest: &str, path: &str) -> Option<String>;
}

/// Why a change is not written yet.
#[derive(Debug, Clone, PartialEq)]
pub struct Hold {
    pub reason: &'static str,
    pub message: String,
}

impl Hold {
    pub fn inputs_changing() -> Self {
        let message =
            "waiting for the inputs to rest, since several change faster than they can be read";
        Self { reason: "InputsChanging", message: message.to_owned() }
    }
}

/// Tells a request to end a hold from an annotation that was there before, as after a restore.
#[derive(Default)]
pub struct Force {
    first_seen: Option<String>,
}

impl Force {
    pub fn new(meta: &Meta) -> Self {
        Self { first_seen: meta.annotation(names::FORCE).map(str::to_owned) }
    }

    /// `observed_generation` and `handled` are from the object's status.
    pub fn is_requested(
        &self,
        meta: &Meta,
        observed_generation: i64,
        handled: Option<&str>,
    ) -> bool {
        let handled = if observed_generation > 0 { handled } else { self.first_seen.as_deref() };
        meta.annotation(names::FORCE).is_some_and(|force| handled != Some(force))
    }
}
