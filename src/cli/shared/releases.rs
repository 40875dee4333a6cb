//! A release's annotations and conditions tell whether it runs a stack's output as it is now.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::style::Tint;
use super::targets;
use crate::api::flux::{ReleaseSpec, ReleaseStatus};
use crate::api::{Condition, Conditions, Meta, ObjectId, ValueStack, names};
use crate::cluster::{ApiError, Detail, Raw, Resource};
use crate::plan::release::Release;
use crate::plan::signal;
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

/// helm-controller gives these reasons before it reads any values.
const NOT_BEGUN: [&str; 3] = ["DependencyNotReady", "SourceNotReady", "ArtifactFailed"];

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum State {
    Running,
    Pending,
    Paused,
    Suspended,
    Failed,
    RolledBack,
    Unknown,
}

impl State {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::RolledBack)
    }

    pub fn mark(self) -> (Tint, &'static str) {
        match self {
            Self::Running => (Tint::Green, "✔"),
            Self::Pending | Self::Paused | Self::Suspended => (Tint::Yellow, "◎"),
            Self::Failed | Self::RolledBack => (Tint::Red, "✗"),
            Self::Unknown => (Tint::Yellow, "?"),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub name: String,
    pub state: State,
    /// The message continues a sentence that begins with the release's name.
    pub message: String,
    /// This says why valfold will never pause the release.
    pub holds_only: Option<String>,
    #[serde(skip)]
    pub release: Arc<Release>,
}

/// This is one reading of the releases in some namespaces, and of the objects that they name.
#[derive(Default)]
pub struct Releases {
    by_input: HashMap<ObjectId, Vec<(Arc<Release>, Conditions)>>,
    /// It lacks the objects that the user may not list.
    inputs: HashMap<ObjectId, Meta>,
}

impl Releases {
    /// An empty namespace means all of them.
    pub fn read<'a>(
        live: &LiveCluster,
        namespaces: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, ApiError> {
        let mut all = Self::default();
        for namespace in namespaces {
            let list = async |kind, selector, detail| {
                let path = Resource::known(kind).collection_path(namespace);
                live.api.list_if_served::<Raw>(&path, selector, detail).await
            };
            let (releases, secrets, config_maps) = live.block_on(futures::future::join3(
                list(names::HELM_RELEASE, "", Detail::Whole),
                list(names::SECRET, "owner!=helm", Detail::Metadata),
                list(names::CONFIG_MAP, "", Detail::Metadata),
            ));
            for (kind, listed) in [(names::SECRET, secrets), (names::CONFIG_MAP, config_maps)] {
                let listed = listed.into_iter().flatten();
                all.inputs.extend(listed.map(|it| (it.metadata.id(kind), it.metadata)));
            }
            releases?.into_iter().for_each(|raw| all.add(raw));
        }
        Ok(all)
    }

    fn add(&mut self, raw: Raw) {
        let object = raw.object::<ReleaseSpec, ReleaseStatus>();
        let conditions = object.status.conditions.clone();
        let release = Arc::new(Release::new(object, None, Instant::now()));
        for input in release.inputs() {
            let readers = self.by_input.entry(input).or_default();
            if readers.last().is_none_or(|(last, _)| last.id != release.id) {
                readers.push((release.clone(), conditions.clone()));
            }
        }
    }

    pub fn of(&self, manifest: &Manifest) -> Vec<Report> {
        let Ok(mut stack) = manifest.decode::<ValueStack>() else { return Vec::new() };
        stack.status = targets::status(&manifest.object);
        let published = stack.status.output.as_ref();
        let id = published.map_or_else(
            || stack.output_id(),
            |it| ObjectId::new(it.kind.as_str(), &stack.metadata.namespace, &it.name),
        );
        let token = match self.inputs.get(&id) {
            Some(meta) => meta
                .annotation(names::TOKEN)
                .filter(|_| meta.annotation(names::STACK) == Some(&stack.metadata.name)),
            // The status has the token too, but a failure may have kept a newer one out of it.
            None => published
                .and_then(|it| it.triggered.as_deref())
                .filter(|_| stack.status.header.conditions.is_true(names::READY)),
        };
        let report = |(release, conditions): &(Arc<Release>, Conditions)| {
            let (state, message) = judge(&stack, &id, token, release, conditions);
            let (name, release) = (release.id.name.clone(), release.clone());
            Report { name, state, message, holds_only: None, release }
        };
        self.by_input.get(&id).into_iter().flatten().map(report).collect()
    }
}

/// Conditions count only once helm-controller has answered the signal that followed the write.
fn judge(
    stack: &ValueStack,
    output: &ObjectId,
    token: Option<&str>,
    release: &Release,
    conditions: &Conditions,
) -> (State, String) {
    let ready = conditions.ready().filter(|it| it.observed_generation == release.generation);
    let quote = |it: &Condition| format!("{}: {}", it.reason, it.message);
    if release.spec.suspend {
        return (State::Suspended, "is suspended, and takes no values".into());
    }
    if release.is_paused() {
        return (State::Paused, "is paused".into());
    }
    let Some(published) = &stack.status.output else {
        return (State::Pending, "waits for the stack's first output".into());
    };
    if !release.spec.values_from.iter().any(|it| it.names(output) && it.key() == published.key) {
        return (State::Failed, format!("does not read the key {}; set valuesKey", published.key));
    }
    let Some(token) = token.filter(|_| stack.spec.signals()) else {
        let why = if token.is_some() { "has signal: false" } else { "has no output to be seen" };
        let own = ready.map(|it| format!("; it says {}", quote(it))).unwrap_or_default();
        return (State::Unknown, format!("may or may not run this output: the stack {why}{own}"));
    };
    if !release.was_signalled(&signal::annotation(output), token) {
        return (State::Pending, "has not been told of this output".into());
    }
    let Some(ready) = ready.filter(|it| !release.has_open_request || it.status == "Unknown") else {
        return (State::Pending, "waits for helm-controller".into());
    };
    let is_undone = ["RollbackSucceeded", "UninstallSucceeded"].contains(&ready.reason.as_str());
    if is_undone {
        // Ready tells of the remedy, and another condition keeps Helm's error.
        let causes = ["Released", "TestSuccess"].map(|kind| conditions.get(kind));
        let cause = causes.into_iter().flatten().find(|it| it.is_false()).unwrap_or(ready);
        (State::RolledBack, format!("failed on this output and was rolled back: {}", quote(cause)))
    } else if ready.is_false() && !NOT_BEGUN.contains(&ready.reason.as_str()) {
        (State::Failed, format!("fails on this output: {}", quote(ready)))
    } else if !ready.is_true() {
        (State::Pending, format!("is not ready yet: {}", quote(ready)))
    } else if conditions.is_true(names::RECONCILING) {
        (State::Pending, "is being reconciled".into())
    } else {
        (State::Running, format!("runs this output: {}", ready.message))
    }
}
