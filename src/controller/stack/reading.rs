//! Reads and renders one stack, and tells what is new in the result.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::current::Stack;
use super::earlier_objects::EarlierObjects;
use super::output::Output;
use super::report::StatusWriter;
use crate::api::flux::{self, Artifact};
use crate::api::{Failure, Input, Meta, ObjectId, Reason, SourceKind};
use crate::controller::flux::FluxView;
use crate::controller::inputs::{
    ApplierInputs, KeptDownloads, KustomizationInputs, ReadOptions, Reader, Seen,
};
use crate::controller::runner::Interrupt;
use crate::plan::group::Candidate;
use crate::plan::source::Record;
use crate::plan::writers::Applied;
use crate::plan::{Hold, status, vanished};
use crate::render::Rendered;
use crate::render::set::marks;

/// Owns what one reading of a stack leaves for the next.
#[derive(Default)]
pub struct StackReader {
    downloads: KeptDownloads,
    /// The last reading found nothing that Flux applies, so no writer can cut its settle time short.
    is_unmanaged: bool,
    stale: Vec<String>,
    earlier: EarlierObjects,
    applier: ApplierInputs,
    /// The output's bytes, or the objects that they are made from, last changed with these artifacts.
    published: Vec<(ObjectId, Arc<Record>)>,
    /// The output was last right for reads as of then.
    current_as_of: Option<Instant>,
    /// A commit last changed the output then.
    applied_at: Option<Instant>,
}

#[derive(Default)]
pub struct Reading {
    /// It is `None` if the reading must wait, until `due` at the latest.
    pub candidate: Option<Result<Candidate, Failure>>,
    pub due: Option<Instant>,
    pub rendered: Option<Rendered>,
    pub seen: Seen,
    /// These are the stack and the objects that it reads, as far as Flux applies them.
    pub objects: Vec<Applied>,
    /// These are the inputs that differ from the last output's.
    pub changed: Vec<ObjectId>,
    pub is_spec_edited: bool,
    /// It is built on these stacks and credentials.
    pub upstream: Vec<ObjectId>,
    pub upstream_is_pending: bool,
    /// It has variables that the stack's Kustomization has not run with.
    pub variables_hold: Option<Hold>,
}

impl StackReader {
    /// Tells of the sources that failed, and served an old artifact to the latest pass.
    pub fn stale(&self) -> &[String] {
        &self.stale
    }

    pub fn published(&self) -> &[(ObjectId, Arc<Record>)] {
        &self.published
    }

    /// Whether an upstream stack has published a commit that this one has not taken.
    pub fn lacks(&self, upstream_applied_at: Option<Instant>) -> bool {
        upstream_applied_at > self.current_as_of
    }

    pub fn given(&self) -> Option<&KustomizationInputs> {
        self.applier.in_use()
    }

    pub fn applied_at(&self) -> Option<Instant> {
        self.applied_at
    }

    pub fn note_publish(
        &mut self,
        reading: &Reading,
        as_of: Instant,
        has_changed: bool,
        is_by_hand: bool,
    ) {
        self.current_as_of = Some(as_of);
        self.applier.note_publish();
        // An edit that changed nothing may have made up for a change of files, so it fits no earlier ones.
        let has_edits =
            reading.is_spec_edited || reading.objects.iter().any(|it| it.edited_at.is_some());
        if has_changed || has_edits {
            self.published = Vec::from_iter(reading.seen.artifacts.clone());
        }
        if has_changed {
            self.applied_at = if is_by_hand { self.applied_at } else { Some(Instant::now()) };
        }
    }

    /// The newest result is published.
    pub fn caught_up(&mut self) {
        self.earlier.forget();
    }

    /// Gives the times for which the objects that a Kustomization has edited are known.
    pub fn remembered(
        &self,
        stack: &Stack<'_>,
        reading: &Reading,
        by: &ObjectId,
    ) -> Vec<Range<Instant>> {
        let is_its = |meta: &Meta| flux::applied_by(meta).as_ref() == Some(by);
        let edited = reading
            .seen
            .labelled
            .iter()
            .filter(|(id, meta)| is_its(meta) && reading.changed.contains(id));
        let edited: Vec<_> =
            edited.map(|(id, _)| id).filter(|id| !SourceKind::is_flux(&id.kind)).collect();
        // No earlier spec is kept.
        if reading.is_spec_edited && is_its(&stack.object.metadata) {
            Vec::new()
        } else {
            self.earlier.spans(&edited)
        }
    }

    pub fn end_pass(&mut self) {
        self.downloads.end_pass();
    }

    pub async fn read_newest(
        &mut self,
        stack: &Stack<'_>,
        output: &mut Output,
        status: &StatusWriter,
        is_forced: bool,
    ) -> Reading {
        if let Err(failure) = output.observe(stack).await {
            return Reading { candidate: Some(Err(failure)), ..Reading::default() };
        }
        let due = stack.latest_wakes().unsettled.due(stack.object.spec.settle, Instant::now());
        let is_applied = flux::applied_by(&stack.object.metadata).is_some()
            || stack.consumers.iter().any(|it| it.applied_by.is_some());
        if due.is_some() && self.is_unmanaged && !is_applied && !is_forced {
            return Reading { due, ..Reading::default() };
        }
        let reader = Reader::new(stack.cx, &stack.id, stack.as_of, ReadOptions::default());
        match self.applier.observe(&reader, &stack.object, is_forced).await {
            Ok(()) => {}
            Err(Interrupt::Wait(due)) => return Reading { due, ..Reading::default() },
            Err(Interrupt::Failed(it)) => {
                return Reading { candidate: Some(Err(it)), ..Reading::default() };
            }
        }
        let reading = self.read(stack, output, status, &[], &[]).await;
        self.is_unmanaged = reading.objects.is_empty();
        if reading.candidate.is_some() {
            self.stale.clone_from(&reading.seen.stale);
            self.earlier.note(reading.seen.applied.clone(), stack.latest_wakes());
        }
        reading
    }

    pub async fn read(
        &mut self,
        stack: &Stack<'_>,
        output: &Output,
        status: &StatusWriter,
        pinned: &[(ObjectId, Artifact)],
        object_pins: &[(ObjectId, Instant)],
    ) -> Reading {
        let earlier = &self.earlier.at(object_pins);
        let options = ReadOptions {
            account: stack.object.spec.service_account_name.as_deref(),
            downloads: Some(&mut self.downloads),
            known: stack.object.status.inputs.iter().map(|input| &input.source).collect(),
            published: &self.published,
            earlier,
            pinned,
            given: self.applier.in_use(),
            frozen: None,
            keeps_answers: !stack.memberships.is_empty(),
        };
        let reader = Reader::new(stack.cx, &stack.id, stack.as_of, options);
        let rendered = reader.render(&stack.object).await;
        let seen = reader.finish();
        let mut upstream = stack.cx.index.all_upstream(&stack.id);
        let rendered = match rendered {
            Ok(rendered) => refuse_cycle(&stack.id, &mut upstream).map(|()| rendered),
            Err(Interrupt::Failed(failure)) => {
                refuse_cycle(&stack.id, &mut upstream).and(Err(failure))
            }
            Err(Interrupt::Wait(due)) => return Reading { due, ..Reading::default() },
        };

        let last = status.last_inputs(stack);
        let changed = changed_inputs(&stack.id.namespace, last, rendered.as_ref().ok(), &seen);
        // Another source or variable is what Flux would otherwise have written into the spec.
        let is_spec_edited = status.last_generation(stack)
            != Some(stack.object.metadata.generation)
            || self.applier.has_changed(&changed);
        let objects = applied_objects(stack, &seen, &changed, is_spec_edited);
        let progress: Vec<_> =
            upstream.keys().filter_map(|id| stack.cx.watches.progress.get(id)).collect();
        let is_from_commit = objects.iter().any(|it| it.edited_at.is_some())
            || (is_spec_edited && marks::owner(&stack.object.metadata).is_some())
            || changed.iter().any(|id| SourceKind::is_flux(&id.kind))
            || progress.iter().any(|it| self.lacks(it.applied_at));
        let candidate = rendered.as_ref().map_err(Failure::clone).map(|rendered| Candidate {
            changes: output.differs_from(stack, rendered),
            is_newest: true,
            is_by_hand: !is_from_commit,
            gone: match output.was_published() {
                true => vanished::gone(&stack.object, last, &rendered.inputs, &rendered.queries),
                false => Vec::new(),
            },
        });
        let has_new_result = candidate.as_ref().is_ok_and(|it| it.changes);
        Reading {
            candidate: Some(candidate),
            due: None,
            rendered: rendered.ok(),
            upstream_is_pending: progress.iter().any(|it| it.is_pending && !it.is_stuck),
            variables_hold: self.applier.hold(&changed).filter(|_| has_new_result),
            upstream: upstream.into_keys().collect(),
            seen,
            objects,
            changed,
            is_spec_edited,
        }
    }
}

/// Without a result, only versions tell what has changed.
fn changed_inputs(
    home: &str,
    last: &[Input],
    rendered: Option<&Rendered>,
    seen: &Seen,
) -> Vec<ObjectId> {
    let Some(Rendered { inputs, .. }) = rendered else {
        let has_moved = |id: &ObjectId, version: &str| {
            last.iter().any(|it| {
                it.source.id(home).as_ref() == Some(id) && it.revision.as_deref() != Some(version)
            })
        };
        let objects =
            seen.labelled.iter().filter(|(id, meta)| has_moved(id, &meta.resource_version));
        return objects.map(|(id, _)| id.clone()).collect();
    };
    status::changed_inputs(last, inputs).filter_map(|input| input.source.id(home)).collect()
}

fn applied_objects(
    stack: &Stack<'_>,
    seen: &Seen,
    changed: &[ObjectId],
    is_spec_edited: bool,
) -> Vec<Applied> {
    let edited_at = stack.latest_wakes().edited_at;
    let own = flux::applied_by(&stack.object.metadata);
    let own = own.map(|by| Applied {
        by,
        edited_at: is_spec_edited.then_some(edited_at),
        is_incidental: false,
    });
    let read = seen.labelled.iter().filter_map(|(id, meta)| {
        let is_changed = !SourceKind::is_flux(&id.kind) && changed.contains(id);
        Applied::input(&FluxView::new(stack.cx, None), meta, is_changed.then_some(edited_at))
    });
    let mut objects: Vec<_> = own.into_iter().chain(read).collect();
    objects.sort_by(|a, b| a.by.cmp(&b.by));
    objects.dedup();
    objects
}

/// `upstream` has everything that the stack is built on, each with one of its readers. In a circle
/// nobody can go first, so it is emptied.
fn refuse_cycle(
    stack: &ObjectId,
    upstream: &mut HashMap<ObjectId, ObjectId>,
) -> Result<(), Failure> {
    let Some(last) = upstream.get(stack) else { return Ok(()) };
    let readers = std::iter::successors(Some(last), |id| upstream.get(id));
    let mut circle: Vec<_> = readers.take_while(|id| *id != stack).chain([stack]).collect();
    circle.reverse();
    let circle = circle.into_iter().chain([stack]).map(|id| id.seen_from(&stack.namespace));
    let message = format!(
        "each of these reads the output of the next: {}; remove one of those layers",
        circle.collect::<Vec<_>>().join(", ")
    );
    upstream.clear();
    Err(Failure::new(Reason::DependencyCycle, message))
}
