//! Flux's Kustomizations, and how far each has got.

use std::sync::Arc;
use std::time::Instant;

use crate::api::flux::Kustomization;
use crate::api::names;
use crate::cluster::{Api, Change, Raw, Resource, Scope, Store, Watched};
use crate::controller::index::{Index, Topic};
use crate::controller::queue::Wake;
use crate::plan::kustomization::KustomizationState;

impl Watched for KustomizationState {
    fn decode(raw: Raw, previous: Option<&Self>) -> Self {
        Self::new(raw.slim().object(), previous, Instant::now())
    }
}

fn given_to_stacks(state: &KustomizationState) -> impl PartialEq {
    let Kustomization { spec, status, .. } = &state.object;
    (&spec.source_ref, &spec.post_build, &status.stacks)
}

pub fn store(api: &Api, index: &Arc<Index>, scope: Scope) -> Arc<Store<KustomizationState>> {
    let index = index.clone();
    let listener = move |Change { id, old, new }: Change<'_, KustomizationState>| {
        if old.map(KustomizationState::milestone) != new.map(KustomizationState::milestone) {
            index.changed(Topic::Progress(id.clone()), Wake::Input);
            index.changed(Topic::Run(id.clone()), Wake::Input);
        }
        if old.map(given_to_stacks) != new.map(given_to_stacks) {
            index.changed(id, Wake::Input);
        }
    };
    Store::new(api, Resource::known(names::KUSTOMIZATION), scope, Box::new(listener))
}
