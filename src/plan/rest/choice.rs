//! Chooses the version of each source, and says which writer or source keeps it from being the newest.

use super::{ReadSource, WAITING_FOR_SOURCE, download_hold, reaches};
use crate::api::flux::Artifact;
use crate::api::{ObjectId, names};
use crate::plan::source::{self, Commit, Version};
use crate::plan::writers::Writer;
use crate::plan::{Flux, Hold};

/// A read source's versions from the chosen one back, and how far back the choice may go.
pub(super) struct Choice<'a> {
    pub read: &'a ReadSource,
    pub versions: Vec<Version>,
    at: usize,
    floor: Option<usize>,
    is_suspended: bool,
}

impl<'a> Choice<'a> {
    pub fn new(flux: &impl Flux, read: &'a ReadSource) -> Self {
        let mut versions = source::versions(flux, &read.id);
        // An artifact that came after the newest result was made is left for the next pass.
        let newest =
            versions.iter().position(|it| source::is_same(&it.record.artifact, &read.newest));
        versions.drain(..newest.unwrap_or(0));
        // A revision does not tell which commit of an included repository was published.
        let place = |published: &Artifact| {
            versions.iter().map(|it| &it.record).rposition(|it| match &*published.digest {
                "" => it.artifact.revision == published.revision && it.parents.is_empty(),
                _ => source::is_same(&it.artifact, published),
            })
        };
        let is_suspended = flux.source(&read.id).is_some_and(|it| it.spec.suspend);
        Self {
            read,
            is_suspended,
            floor: read.published.iter().filter_map(place).min(),
            at: 0,
            versions,
        }
    }

    pub fn chosen(&self) -> Option<&Version> {
        self.versions.get(self.at)
    }

    pub fn commits(&self) -> impl Iterator<Item = &Commit> {
        self.chosen().into_iter().flat_map(|it| &it.commits)
    }

    fn follows(&self, commit: &Commit) -> bool {
        self.versions
            .iter()
            .take(1)
            .flat_map(|it| &it.commits)
            .any(|it| it.repository == commit.repository)
    }

    fn has_reached(&self, commit: &Commit) -> bool {
        // A suspended source is kept at its commit on purpose.
        self.is_suspended
            || !self.follows(commit)
            || self.versions.iter().skip(self.at).any(|it| it.commits.contains(commit))
    }
}

pub(super) struct Judge<'a> {
    pub home: &'a str,
    pub writers: &'a [Writer],
}

impl Judge<'_> {
    /// Steps each source back until every writer and every other source has reached its version.
    /// It returns the reason for the first step.
    pub fn choose(&self, choices: &mut [Choice<'_>]) -> Option<Hold> {
        let mut first = None;
        while let Some((index, hold)) = choices.iter().enumerate().find_map(|(index, choice)| {
            let is_last = choice.floor == Some(choice.at);
            Some((index, self.objection(choices, choice).filter(|_| !is_last)?))
        }) {
            choices[index].at += 1;
            first.get_or_insert(hold);
        }
        first
    }

    pub fn objection(&self, all: &[Choice<'_>], choice: &Choice<'_>) -> Option<Hold> {
        let artifact = &choice.chosen()?.record.artifact;
        let lacking =
            || all.iter().find(|other| !choice.commits().all(|commit| other.has_reached(commit)));
        let is_late = choice.read.late.contains(&artifact.digest);
        (self.writers.iter().find_map(|writer| self.awaits(writer, choice)))
            .or_else(|| lacking().map(|other| self.source_hold(&other.read.id, &artifact.revision)))
            .or_else(|| {
                is_late.then(|| {
                    download_hold(&choice.read.id.seen_from(self.home), &artifact.revision)
                })
            })
    }

    pub fn awaits(&self, writer: &Writer, choice: &Choice<'_>) -> Option<Hold> {
        let revision = &choice.chosen()?.record.artifact.revision;
        (!choice.commits().all(|commit| writer.has_reached(commit)))
            .then(|| self.hold(writer, revision, &choice.read.id))
    }

    /// Says why the chosen versions and the other writers are not at one of a writer's `commits`.
    pub fn mismatch(
        &self,
        choices: &[Choice<'_>],
        writer: &Writer,
        commits: &[Commit],
        behind: Option<&Hold>,
    ) -> Option<Hold> {
        let (revision, source) = match &writer.kustomization {
            Some(state) => (&*state.applied, state.source()),
            None => ("the latest commit", writer.id.clone()),
        };
        let slow = self
            .writers
            .iter()
            .find(|other| other.has_new_spec() || !reaches(commits, |it| other.has_reached(it)));
        if let Some(slow) = slow {
            return Some(self.hold(slow, revision, &source));
        }
        let short = choices.iter().find(|choice| !reaches(commits, |it| choice.has_reached(it)));
        let short = short.map(|choice| {
            behind.cloned().unwrap_or_else(|| self.source_hold(&choice.read.id, revision))
        });
        short.or_else(|| choices.iter().find_map(|choice| self.awaits(writer, choice)))
    }

    pub fn hold(&self, writer: &Writer, revision: &str, source: &ObjectId) -> Hold {
        let (id, source) = (&writer.id, source.seen_from(self.home));
        let (reason, verb) = match &*id.kind {
            names::KUSTOMIZATION => ("WaitingForKustomization", "apply"),
            names::VALUE_STACK_SET => ("WaitingForSet", "apply"),
            names::VALUE_STACK => ("WaitingForStack", "publish"),
            _ => (WAITING_FOR_SOURCE, "build"),
        };
        let spec = if writer.has_new_spec() { " with its new spec" } else { "" };
        let has_failed = writer.kustomization.as_ref().is_some_and(|it| it.has_failed());
        let state = if has_failed { ", but it fails or is suspended" } else { "" };
        Hold {
            reason,
            message: format!("waiting for {id} to {verb} {revision} of {source}{spec}{state}"),
        }
    }

    pub fn source_hold(&self, source: &ObjectId, revision: &str) -> Hold {
        let message = format!("waiting for {} to fetch {revision}", source.seen_from(self.home));
        Hold { reason: WAITING_FOR_SOURCE, message }
    }
}
