//! Renders a stack, and publishes the result unless a hold stands in the way.

use std::time::Instant;

use super::in_step::Step;
use super::memory::State;
use super::pass::{Pass, Stop};
use crate::api::flux::Artifact;
use crate::api::{Failure, ObjectId, Reason};
use crate::controller::inputs::render_with;
use crate::controller::inputs::{Reader, Seen};
use crate::plan::{Hold, vanished};
use crate::render::Rendered;

/// How the stack stands, and when to look again.
pub type Decided = Result<(State, Option<Instant>), Stop>;

impl Pass<'_> {
    pub async fn decide(&mut self) -> Decided {
        if let Err(settling) = self.let_settle() {
            if !self.memory.has_rendered {
                // The wait is time enough to download.
                _ = self.render(None).await;
            }
            return Err(settling);
        }
        self.wait_for_upstream()?;
        let (rendered, mut seen) = self.render(None).await;
        if seen.pending {
            return Err(Stop::Wait(seen.deadline));
        }
        self.stale = std::mem::take(&mut seen.stale);
        // Rendering may have found an upstream that was not known.
        self.refuse_cycle()?;
        self.wait_for_upstream()?;
        self.memory.upstream_wait = None;

        let may_be_half_way = match &rendered {
            Ok(rendered) => self.is_news(rendered),
            Err(failure) => concerns_content(failure),
        };
        if may_be_half_way && rendered.is_err() {
            // What had vanished may be back, though broken. If it goes again, that is a new wait.
            self.memory.vanished = None;
        }
        if may_be_half_way && self.has_earlier_output() && !self.is_forced() {
            let vouched = match self.step(&seen, rendered.as_ref().ok()).await? {
                Step::Behind { hold, applied } => return self.publish_applied(hold, applied).await,
                Step::Vouched(source) => Some(source),
                Step::Unguarded => None,
            };
            if let Some((hold, until)) =
                self.vanished(rendered.as_ref().map_err(Failure::clone)?, &seen, vouched)
            {
                return Ok((State::Held(hold), Some(until)));
            }
        }
        self.publish(rendered?).await?;
        Ok((State::Published, None))
    }

    pub async fn render(
        &mut self,
        pinned: Option<(&ObjectId, &Artifact)>,
    ) -> (Result<Rendered, Failure>, Seen) {
        self.memory.has_rendered = true;
        let reader = Reader {
            sources: &self.cx.sources,
            releases: &self.cx.releases,
            who: self.id,
            since: self.since,
            account: self.stack.spec.service_account_name.as_deref(),
            held: &self.memory.downloads,
            known: &self.stack.status.inputs,
            pinned,
            seen: Default::default(),
        };
        let rendered = render_with(self.stack, &reader, &self.cx.engine).await;
        let mut seen = reader.finish();
        // A pass that waits for one artifact keeps the others, which the cache may have no room for.
        self.downloads.append(&mut seen.downloads);
        if seen.pending {
            self.memory.downloads = self.downloads.clone();
            self.awaits_download = true;
        }
        (rendered, seen)
    }

    /// Asked again right before a write, since an edit may have come meanwhile.
    pub fn let_settle(&self) -> Result<(), Stop> {
        let spec = &self.stack.spec;
        let unsettled = self.stacks.queue.wakes(self.id).unwrap_or(self.wakes).unsettled;
        match unsettled.due(spec.settle_after_edit(), spec.settle_after_artifact(), Instant::now())
        {
            Some(due) if !self.is_forced() => Err(Stop::Wait(Some(due))),
            _ => Ok(()),
        }
    }

    pub fn is_forced(&self) -> bool {
        let (meta, status) = (&self.stack.metadata, &self.stack.status);
        let handled = status.last_handled_force_at.as_deref();
        self.memory.force.is_requested(meta, status.observed_generation, handled)
    }

    pub fn is_news(&self, rendered: &Rendered) -> bool {
        self.memory.last != Some(self.content(rendered))
    }

    /// Whether a release may be running on what is, or was, under the output's name.
    fn has_earlier_output(&self) -> bool {
        self.memory.live.is_some() || self.memory.last.is_some()
    }

    /// `vouched` is the source whose commit a Kustomization has applied.
    pub fn vanished(
        &mut self,
        rendered: &Rendered,
        seen: &Seen,
        vouched: Option<ObjectId>,
    ) -> Option<(Hold, Instant)> {
        // What is handed over had no inputs.
        self.memory.last.as_ref()?;
        let home = &self.id.namespace;
        let gone = vanished::gone(self.stack, &rendered.inputs, |source, file| {
            // A file that an expression no longer picks is not gone.
            let mut artifacts = seen.artifacts.values();
            (vouched.is_some() && vouched == source.id(home))
                || artifacts.any(|read| {
                    read.files.get(file).is_some() && source.id(home).as_ref() == Some(&read.id)
                })
        });
        let earlier = self.memory.vanished.take();
        if gone.is_empty() {
            return None;
        }
        let earlier =
            earlier.filter(|(earlier, _)| gone.iter().all(|input| earlier.contains(input)));
        let since = earlier.map_or_else(Instant::now, |(_, since)| since);
        let delay = self.stack.spec.removal_delay();
        let hold = vanished::hold(&gone, delay);
        self.memory.vanished = Some((gone, since));
        (since.elapsed() < delay).then_some((hold, since + delay))
    }
}

/// Whether the same commit's edit of the stack could mend it.
fn concerns_content(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::FileNotFound
            | Reason::InvalidValues
            | Reason::DecryptionFailed
            | Reason::TemplateFailed
            | Reason::SchemaViolation
            | Reason::PathNotAllowed
    )
}
