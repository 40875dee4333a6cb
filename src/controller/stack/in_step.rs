//! Keeps a stack's files in step with the Kustomization that applies the stack.

use std::time::Instant;

use super::decide::Decided;
use super::in_set::Maker;
use super::memory::State;
use super::pass::{Pass, Stop};
use crate::api::ObjectId;
use crate::api::flux::Artifact;
use crate::controller::inputs::Seen;
use crate::plan::{Hold, in_step};
use crate::render::Rendered;

pub enum Step {
    /// No Kustomization has a say.
    Unguarded,
    /// The Kustomization has applied the revision that was read from this source.
    Vouched(ObjectId),
    Behind {
        hold: Hold,
        applied: Option<Box<Applied>>,
    },
}

/// An earlier artifact that a Kustomization has applied.
pub struct Applied {
    by: ObjectId,
    source: ObjectId,
    artifact: Artifact,
}

impl Pass<'_> {
    pub async fn step(&self, seen: &Seen, rendered: Option<&Rendered>) -> Result<Step, Stop> {
        if !self.stack.spec.waits_for_kustomization() {
            return Ok(Step::Unguarded);
        }
        let id = match self.maker(seen).await? {
            Maker::Done(Some(kustomization)) => kustomization,
            Maker::Done(None) => return Ok(Step::Unguarded),
            Maker::Behind(hold) => return Ok(Step::Behind { hold, applied: None }),
        };
        let Some(applier) = self.cx.applier(self.id, &id, self.since).await? else {
            return Ok(Step::Unguarded);
        };
        let source = applier.object.spec.source_ref.id(&id.namespace);
        let Some(revision) = seen.artifacts.get(&source).and_then(|read| read.revision.as_deref())
        else {
            return Ok(Step::Unguarded);
        };
        if applier.applied_since > self.since {
            // What it applied may be newer than what this pass has read.
            return Err(self.start_over());
        }
        let name = source.seen_from(&self.id.namespace);
        let hold = |revision| in_step::hold(&id, &name, revision);
        if applier.applied == revision {
            return Ok(match self.later_revision(&id, revision, rendered).await? {
                None => Step::Vouched(source),
                Some(later) => Step::Behind { hold: hold(&later), applied: None },
            });
        }
        let affected = || self.cx.with_appliers(&self.consumers);
        if self.cx.is_deadlock(self.id, (&id, &applier), self.since, affected).await? {
            return Ok(Step::Unguarded);
        }
        let artifact = self.applied_artifact(&source, &name, &applier.applied);
        let hold = hold(revision);
        let applied = artifact.map(|artifact| Box::new(Applied { by: id, source, artifact }));
        Ok(Step::Behind { hold, applied })
    }

    /// If commits come faster than they are applied, the newest is never in step; the applied one is.
    pub async fn publish_applied(&mut self, hold: Hold, applied: Option<Box<Applied>>) -> Decided {
        let held = |until| Ok((State::Held(hold), until));
        let Some(applied) = applied else { return held(None) };
        let (rendered, seen) = self.render(Some((&applied.source, &applied.artifact))).await;
        if seen.pending {
            return held(None);
        }
        let Some(rendered) = rendered.ok().filter(|rendered| self.is_news(rendered)) else {
            return held(None);
        };
        if self
            .later_revision(&applied.by, &applied.artifact.revision, Some(&rendered))
            .await?
            .is_some()
        {
            return held(None);
        }
        if let Some((_, until)) = self.vanished(&rendered, &seen, Some(applied.source)) {
            return held(Some(until));
        }
        self.publish(rendered).await?;
        held(None)
    }

    /// The applied artifact, unless the output is already from a later one.
    fn applied_artifact(&self, source: &ObjectId, name: &str, applied: &str) -> Option<Artifact> {
        let input =
            self.stack.status.inputs.iter().find(|input| input.source.to_string() == name)?;
        let state = self.cx.sources.flux(&source.kind).get(source)?;
        let is_published =
            |artifact: &Artifact| Some(&artifact.revision) == input.revision.as_ref();
        let found = state
            .recent
            .iter()
            .find(|artifact| artifact.revision == applied || is_published(artifact));
        found
            .filter(|artifact| artifact.revision == applied && self.memory.unreported.is_none())
            .cloned()
    }

    /// A later revision than `applied` from which the stack or its objects may already be.
    async fn later_revision(
        &self,
        id: &ObjectId,
        applied: &str,
        rendered: Option<&Rendered>,
    ) -> Result<Option<String>, Stop> {
        self.confirm_stack().await?;
        let (status, generation) = (&self.stack.status, self.stack.metadata.generation);
        if rendered
            .is_some_and(|read| in_step::only_artifacts_changed(status, generation, &read.inputs))
        {
            return Ok(None);
        }
        // Flux records an attempt before it applies anything, so this must be the last read.
        let applier = self.cx.applier(self.id, id, Instant::now()).await?;
        let moved_on =
            applier.filter(|applier| in_step::has_moved_on(&applier.object.status, applied));
        Ok(moved_on.map(|applier| applier.object.status.last_attempted_revision.clone()))
    }
}
