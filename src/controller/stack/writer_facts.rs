//! Lists the writers of a group's stacks for [`crate::plan::rest`]: Kustomizations, sets and upstream stacks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::{Group, Member};
use crate::api::{ObjectId, flux, names};
use crate::cluster::{Detail, Watched};
use crate::controller::context::Context;
use crate::controller::flux::FluxView;
use crate::controller::graph;
use crate::controller::runner::Interrupt;
use crate::controller::watches::WatchedSet;
use crate::plan::Cluster;
use crate::plan::progress::Progress;
use crate::plan::rest::WriterFacts;
use crate::plan::writers::{Applied, Producer};
use crate::render::set::marks;

/// No watch tells of a set in another shard.
const SET_POLL: Duration = Duration::from_secs(2);

pub struct WriterFactsBuilder<'a> {
    cx: &'a Context,
    flux: &'a FluxView<'a>,
    pub writer_facts: WriterFacts,
    /// These sets and stacks make the group's objects and inputs.
    pub producers: Vec<(ObjectId, Arc<Progress>)>,
}

impl<'a> WriterFactsBuilder<'a> {
    pub async fn build(flux: &'a FluxView<'a>, group: &'a Group<'a>) -> Result<Self, Interrupt> {
        let stack = &group.own().stack;
        let writer_facts =
            WriterFacts { home: stack.id.namespace.clone(), ..WriterFacts::default() };
        let mut builder = Self { cx: stack.cx, flux, writer_facts, producers: Vec::new() };
        for member in &group.members {
            builder.add_stack(member).await?;
        }
        for release in &group.releases {
            if let Some(set) = &release.made_by {
                builder.add_set(set, release.paused_edit()).await?;
            }
        }
        Ok(builder)
    }

    async fn add_stack(&mut self, member: &Member<'_>) -> Result<(), Interrupt> {
        let (stack, reading, reader) = (&member.stack, &member.newest, &member.state.reading);
        let edited_at = stack.latest_wakes().edited_at;
        self.writer_facts.objects.extend(reading.objects.iter().cloned());
        for Applied { by, .. } in reading.objects.iter().filter(|it| it.edited_at.is_some()) {
            self.writer_facts.remembered.push((by.clone(), reader.remembered(stack, reading, by)));
        }
        for (id, newest) in &reading.seen.artifacts {
            let published = reader.published().iter().find(|it| it.0 == *id).map(|it| &*it.1);
            let recorded = (stack.object.status.inputs.iter())
                .filter(|it| {
                    member.is_changing() && it.source.id(&stack.id.namespace).as_ref() == Some(id)
                })
                .find_map(|it| it.revision.as_deref());
            let read = self.flux.read_source(id, newest, &reading.seen);
            self.writer_facts.add_source(self.flux, read, newest, published, recorded);
        }
        if let Some(set) = marks::owner(&stack.object.metadata) {
            self.add_set(&set, reading.is_spec_edited.then_some(edited_at)).await?;
        }
        for id in reading.upstream.iter().filter(|id| id.kind == names::VALUE_STACK) {
            let is_new =
                self.cx.watches.progress.get(id).is_some_and(|it| reader.lacks(it.applied_at));
            self.add_producer(id, is_new.then_some(edited_at));
        }
        for stack in graph::downstream(self.cx, &stack.id).iter().filter(|_| member.is_changing()) {
            let releases = self.cx.watches.releases.consumers(&stack.output_id());
            self.writer_facts
                .downstream
                .extend(releases.iter().map(|it| (it.id.clone(), it.applied_by.clone())));
            // A held stack stays ready, so only one that fails can keep a health check waiting.
            if !stack.status.header.conditions.is_true(names::READY) {
                self.writer_facts.downstream.push((stack.id(), flux::applied_by(&stack.metadata)));
            }
        }
        Ok(())
    }

    /// What a set makes gets its edits from that set, and through it from the set's Kustomization.
    async fn add_set(
        &mut self,
        id: &ObjectId,
        edited_at: Option<Instant>,
    ) -> Result<(), Interrupt> {
        let set = match self.cx.watches.sets.get(id) {
            Some(set) => {
                self.add_producer(id, edited_at);
                Some(set.object.clone())
            }
            None if self.cx.sees(&id.namespace) => {
                // Only the status tells of a set that another process runs.
                let found = self.cx.api.get(&self.cx.watches.sets.path(id), Detail::Whole).await;
                let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
                let set = found.map(|raw| WatchedSet::decode(raw, None).object);
                if set.as_ref().is_some_and(|it| {
                    it.status.header.observed_generation != it.metadata.generation
                }) {
                    return Err(Interrupt::Wait(Some(Instant::now() + SET_POLL)));
                }
                set
            }
            None => None,
        };
        self.writer_facts
            .add_object(set.and_then(|set| flux::applied_by(&set.metadata)), edited_at);
        Ok(())
    }

    fn add_producer(&mut self, id: &ObjectId, edited_at: Option<Instant>) {
        if let Some(known) = self.writer_facts.producers.iter_mut().find(|it| it.id == *id) {
            known.edited_at = known.edited_at.max(edited_at);
            return;
        }
        let progress = self.flux.progress(id).unwrap_or_default();
        self.writer_facts.objects.extend(progress.objects.iter().cloned());
        self.writer_facts.producers.push(Producer {
            id: id.clone(),
            revisions: progress.revisions.clone(),
            edited_at,
        });
        self.producers.push((id.clone(), progress));
    }
}
