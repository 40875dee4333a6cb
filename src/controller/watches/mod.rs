//! The controller's copy of the cluster. Each change in it wakes those whom it concerns.

mod as_account;
mod contents;
mod kustomizations;
mod progress;
mod releases;
mod sources;
mod unused;

use std::collections::HashMap;
use std::sync::Arc;

pub use releases::Consumer;

use super::index::{Index, Interest, Topic};
use super::queue::Wake;
use crate::api::{Meta, SetSpec, SetStatus, SourceKind, StackSpec, StackStatus, flux, names};
use crate::artifact::{Artifacts, Fetcher, Hosts};
use crate::cluster::{Api, Change, Decoded, Listener, Resource, Scope, Store, Watch};
use crate::plan::kustomization::KustomizationState;
use crate::plan::source::{GeneratorState, SourceState};

pub type WatchedStack = Decoded<StackSpec, StackStatus>;
pub type WatchedSet = Decoded<SetSpec, SetStatus>;

pub struct Watches {
    pub stacks: Arc<Store<WatchedStack>>,
    pub sets: Arc<Store<WatchedSet>>,
    pub kustomizations: Arc<Store<KustomizationState>>,
    pub generators: Arc<Store<GeneratorState>>,
    pub releases: releases::Releases,
    pub artifacts: Arc<Artifacts>,
    pub contents: contents::Contents,
    pub as_account: as_account::AccountWatches,
    pub progress: progress::ProgressBoard,
    pub unused: Arc<unused::UnusedOutputs>,
    sources: HashMap<&'static str, Arc<Store<SourceState>>>,
    /// These hold the metadata of every ConfigMap, Secret and ValueLayer.
    objects: HashMap<&'static str, Arc<Store<Meta>>>,
}

impl Watches {
    /// Stacks and sets are watched in `shard`, and everything else in all of its namespaces.
    pub fn new(
        api: &Api,
        index: &Arc<Index>,
        shard: &Scope,
        fetcher: Arc<Fetcher>,
        hosts: Hosts,
    ) -> Self {
        let scope = || Scope { selector: String::new(), ..shard.clone() };
        let contents = contents::Contents::new(fetcher.limits.cache_size() / 4);
        let artifacts = Artifacts::new(fetcher, hosts, Box::new(sources::Readers(index.clone())));
        let kustomizations = kustomizations::store(api, index, scope());
        let sources = SourceKind::FLUX.map(SourceKind::as_str).map(|kind| {
            let listener =
                sources::listener(index.clone(), artifacts.clone(), kustomizations.clone());
            (kind, Store::new(api, Resource::known(kind), scope(), listener))
        });
        let objects = SourceKind::SELECTABLE.map(SourceKind::as_str).map(|kind| {
            (kind, Store::new(api, Resource::known(kind), scope(), object_listener(index.clone())))
        });
        let unused = Arc::<unused::UnusedOutputs>::default();
        let releases = releases::Releases::new(api, scope(), index.clone(), unused.clone());
        let (stacks, sets) =
            (Resource::known(names::VALUE_STACK), Resource::known(names::VALUE_STACK_SET));
        Self {
            stacks: Store::new(
                api,
                stacks,
                shard.clone(),
                stack_listener(index.clone(), releases.clone()),
            ),
            sets: Store::new(api, sets, shard.clone(), set_listener(index.clone())),
            releases,
            as_account: as_account::AccountWatches::new(api, index),
            progress: progress::ProgressBoard::new(index.clone()),
            generators: sources::generators(api, index, scope()),
            sources: sources.into(),
            objects: objects.into(),
            kustomizations,
            artifacts,
            contents,
            unused,
        }
    }

    /// Without these two, a pass would take a missing stack or consumer for granted.
    pub fn start_essential(&self) -> [Watch; 2] {
        [Watch::start(&self.stacks), Watch::start(&self.releases.store)]
    }

    pub fn start_others(&self) -> Vec<Watch> {
        let sources = self.sources.values().map(Watch::start);
        let objects = self.objects.values().map(Watch::start);
        sources
            .chain(objects)
            .chain([
                Watch::start(&self.kustomizations),
                Watch::start(&self.sets),
                Watch::start(&self.generators),
            ])
            .collect()
    }

    /// `kind` is one of [`SourceKind::SELECTABLE`].
    pub fn objects(&self, kind: &str) -> &Arc<Store<Meta>> {
        &self.objects[kind]
    }

    /// `kind` is one of [`SourceKind::FLUX`].
    pub fn sources(&self, kind: &str) -> &Arc<Store<SourceState>> {
        &self.sources[kind]
    }
}

fn object_listener(index: Arc<Index>) -> Listener<Meta> {
    Box::new(move |change| {
        index.changed(change.id, Wake::Edit);
        index.member_changed(&Topic::collection(&change.id.kind, &change.id.namespace), &change);
    })
}

fn stack_listener(index: Arc<Index>, releases: releases::Releases) -> Listener<WatchedStack> {
    Box::new(move |change| {
        let (Change { id, old, new }, wake) = (&change, own_wake(&change));
        let is_heavy = new.is_some_and(|it| it.is_large || it.object.is_past_a_limit());
        index.queue(&id.kind).set_heavy(id, is_heavy);
        if wake == Wake::Edit {
            // The output is known before any pass, so that a stack built on this one waits for it.
            // No pass renews it, since a pass may have an older spec.
            if let Some(old) = old {
                index.unsubscribe(id, &old.object.output_id(), &Interest::Output);
                releases.review_paused(&old.object.output_id());
            }
            if let Some(new) = new {
                index.subscribe(id, &new.object.output_id(), Interest::Output);
            }
            index.changed(*id, Wake::Edit);
        }
        index.wake(id, wake);
    })
}

fn set_listener(index: Arc<Index>) -> Listener<WatchedSet> {
    Box::new(move |change| index.wake(change.id, own_wake(&change)))
}

/// What a change of a stack or a set means to that object itself.
fn own_wake<Spec, Status>(change: &Change<'_, Decoded<Spec, Status>>) -> Wake {
    let Some((old, new)) = change.old.zip(change.new) else { return Wake::Edit };
    // The spec of an object that was cut for lack of room comes without a new generation.
    let has_other_problem = old.problem != new.problem;
    let (old, new) = (&old.object.metadata, &new.object.metadata);
    if (&old.uid, old.generation) != (&new.uid, new.generation) || has_other_problem {
        Wake::Edit
    } else if (&old.annotations, flux::applied_by(old)) != (&new.annotations, flux::applied_by(new))
    {
        Wake::Input
    } else {
        Wake::Output
    }
}
