//! Reads and renders a stack, and gathers the facts that its plan is made from.

use std::collections::HashMap;
use std::time::Instant;

use super::current::Stack;
use super::output::Output;
use crate::api::flux::Artifact;
use crate::api::{Failure, Input, ObjectId, Reason};
use crate::controller::inputs::{KeptDownloads, ReadOptions, Reader, Seen};
use crate::controller::runner::Interrupt;
use crate::controller::writers::Writers;
use crate::plan::stack::{self as plan, Candidate, Observed};
use crate::plan::writer::Rest;
use crate::plan::{status, vanished};
use crate::render::Rendered;

#[derive(Default)]
pub struct Observer {
    downloads: KeptDownloads,
    has_rendered: bool,
    stale: Vec<String>,
}

pub struct Observation<'a> {
    pub facts: Observed<'a>,
    pub newest: Option<Rendered>,
    pub applied: Option<Rendered>,
}

impl Observer {
    /// Tells of the sources that failed, and served an old artifact to the latest pass.
    pub fn stale(&self) -> &[String] {
        &self.stale
    }

    pub async fn observe<'a>(
        &mut self,
        stack: &'a Stack<'_>,
        output: &mut Output,
        last_inputs: &[Input],
    ) -> Result<Observation<'a>, Interrupt> {
        let observation = self.gather(stack, output, last_inputs).await;
        self.downloads.end_pass();
        observation
    }

    async fn gather<'a>(
        &mut self,
        stack: &'a Stack<'_>,
        output: &mut Output,
        last_inputs: &[Input],
    ) -> Result<Observation<'a>, Interrupt> {
        let settles =
            || stack.latest_wakes().unsettled.due(stack.object.spec.settle, Instant::now());
        // A first render goes ahead, since the wait is time enough to download.
        if let Some(due) = settles().filter(|_| self.has_rendered && !stack.is_forced) {
            return Err(Interrupt::Wait(Some(due)));
        }
        let (newest, seen) = self.render(stack, &[]).await?;
        self.stale.clone_from(&seen.stale);
        let upstream = stack.cx.index.all_upstream(&stack.id);
        let newest = refuse_cycle(&stack.id, &upstream).and(newest);
        let candidate = |rendered: &Rendered| Candidate {
            changes: output.differs_from(stack, rendered),
            gone: match output.was_published() {
                true => {
                    vanished::gone(&stack.object, last_inputs, &rendered.inputs, &rendered.queries)
                }
                false => Vec::new(),
            },
        };
        let newest_candidate = newest.as_ref().map(candidate).map_err(Failure::clone);

        let (mut rest, mut applied) = (Rest::Unguarded, None);
        let may_be_half_way = plan::may_be_half_way(&newest_candidate);
        if may_be_half_way
            && output.has_earlier()
            && stack.object.spec.waits_for_kustomization()
            && !stack.is_forced
        {
            (rest, applied) = self.rest(stack, &seen, newest.as_ref().ok(), last_inputs).await?;
        }
        let applied_candidate = applied.as_ref().map(candidate);
        if may_be_half_way {
            stack.confirm().await?;
            output.recall(stack).await?;
        }
        let queue = |id: &ObjectId| stack.cx.index.queue(&id.kind);
        let facts = Observed {
            stack: &stack.object,
            is_forced: stack.is_forced,
            has_earlier_output: output.has_earlier(),
            settles: settles(),
            upstream_is_busy: !upstream.contains_key(&stack.id)
                && upstream.keys().any(|id| queue(id).is_outstanding(id)),
            input_changed: stack.latest_wakes().changed_at > stack.wakes.changed_at,
            newest: newest_candidate,
            rest,
            applied: applied_candidate,
        };
        Ok(Observation { facts, newest: newest.ok(), applied })
    }

    /// Asks the stack's writers, and renders it again if they have applied an earlier artifact.
    async fn rest(
        &mut self,
        stack: &Stack<'_>,
        seen: &Seen,
        newest: Option<&Rendered>,
        last_inputs: &[Input],
    ) -> Result<(Rest, Option<Rendered>), Interrupt> {
        let meta = &stack.object.metadata;
        let mut writers = Writers::new(stack.cx, &stack.id, meta, stack.as_of);
        if let Some(rest) = writers.wait_for_set(meta, seen).await? {
            return Ok((rest, None));
        }
        let revision = |input: &Input| input.source.id(&meta.namespace).zip(input.revision.clone());
        let published = last_inputs.iter().filter_map(revision).collect();
        let rest =
            writers.rest(seen, &published, || writers.with_ancestors(&stack.consumers)).await?;
        let mut applied = None;
        if let Rest::Behind(_, Some(pinned)) = &rest {
            let rendered = self.render(stack, std::slice::from_ref(pinned)).await;
            applied = rendered.ok().and_then(|(rendered, _)| rendered.ok());
        }
        stack.confirm().await?;
        let is_same_spec =
            stack.object.status.output.as_ref().is_some_and(|it| it.generation == meta.generation);
        let only_files_changed = applied.as_ref().or(newest).is_some_and(|rendered| {
            last_inputs.len() == rendered.inputs.len()
                && status::changed_inputs(last_inputs, &rendered.inputs)
                    .all(|it| it.source.is_flux())
        });
        let rest = if is_same_spec && only_files_changed {
            rest
        } else {
            writers.confirm_edit(rest).await?
        };
        let applied = applied.filter(|_| matches!(rest, Rest::Behind(_, Some(_))));
        Ok((rest, applied))
    }

    async fn render(
        &mut self,
        stack: &Stack<'_>,
        pinned: &[(ObjectId, Artifact)],
    ) -> Result<(Result<Rendered, Failure>, Seen), Interrupt> {
        self.has_rendered = true;
        let options = ReadOptions {
            account: stack.object.spec.service_account_name.as_deref(),
            downloads: Some(&mut self.downloads),
            known: stack.object.status.inputs.iter().map(|input| &input.source).collect(),
            pinned,
        };
        let reader = Reader::new(stack.cx, &stack.id, stack.as_of, options);
        let rendered = reader.render(&stack.object).await;
        let seen = reader.finish();
        match rendered {
            Ok(rendered) => Ok((Ok(rendered), seen)),
            Err(Interrupt::Failed(failure)) => Ok((Err(failure), seen)),
            Err(wait) => Err(wait),
        }
    }
}

/// `upstream` has everything that the stack is built on, each with one of its readers.
fn refuse_cycle(stack: &ObjectId, upstream: &HashMap<ObjectId, ObjectId>) -> Result<(), Failure> {
    let Some(last) = upstream.get(stack) else { return Ok(()) };
    let readers = std::iter::successors(Some(last), |id| upstream.get(id));
    let mut circle: Vec<_> = readers.take_while(|id| *id != stack).chain([stack]).collect();
    circle.reverse();
    let circle = circle.into_iter().chain([stack]).map(|id| id.seen_from(&stack.namespace));
    let message = format!(
        "each of these reads the output of the next: {}; remove one of those layers",
        circle.collect::<Vec<_>>().join(", ")
    );
    Err(Failure::new(Reason::DependencyCycle, message))
}
