//! HelmReleases, found by the objects that they take values from.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::unused::UnusedOutputs;
use crate::api::flux::{self, ReleaseSpec};
use crate::api::{ObjectId, names};
use crate::cluster::{Api, Change, Raw, Resource, Scope, Store, Watched};
use crate::controller::index::{Index, Topic};
use crate::controller::queue::Wake;

/// What is kept of a HelmRelease.
pub struct Release {
    pub uid: String,
    pub version: u64,
    pub generation: i64,
    pub spec: ReleaseSpec,
    /// These annotations record the tokens that it was told of.
    pub signals: Vec<(String, String)>,
    pub applied_by: Option<ObjectId>,
}

impl Watched for Release {
    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        Self {
            spec: raw.spec().unwrap_or_default(),
            version: raw.version(),
            applied_by: flux::applied_by(&raw.metadata),
            uid: raw.metadata.uid,
            generation: raw.metadata.generation,
            signals: (raw.metadata.annotations.into_iter())
                .filter(|(key, _)| key.starts_with(names::SIGNAL_PREFIX))
                .collect(),
        }
    }
}

pub type Consumer = (ObjectId, Arc<Release>);
type ByInput = HashMap<ObjectId, BTreeSet<ObjectId>>;

pub struct Releases {
    pub store: Arc<Store<Release>>,
    by_input: Arc<Mutex<ByInput>>,
}

impl Releases {
    pub(super) fn new(
        api: &Api,
        scope: Scope,
        index: Arc<Index>,
        unused: Arc<UnusedOutputs>,
    ) -> Self {
        let by_input = Arc::new(Mutex::new(ByInput::new()));
        let shared = by_input.clone();
        let listener = move |Change { id, old, new }: Change<'_, Release>| {
            let same_spec = (old.zip(new))
                .filter(|(old, new)| (&old.uid, old.generation) == (&new.uid, new.generation));
            if same_spec.is_some_and(|(old, new)| old.signals == new.signals) {
                return;
            }
            let (before, after) = (inputs(id, old), inputs(id, new));
            let mut by_input = shared.lock();
            for input in before.difference(&after) {
                if by_input.get_mut(input).is_some_and(|all| all.remove(id) && all.is_empty()) {
                    by_input.remove(input);
                }
            }
            for input in after.difference(&before) {
                by_input.entry(input.clone()).or_default().insert(id.clone());
            }
            drop(by_input);
            for input in before.union(&after) {
                unused.named(input);
                index.consumers_changed(input);
                if same_spec.is_none() {
                    index.changed(Topic::Consumers(input.clone()), Wake::Edit);
                }
            }
        };
        let store =
            Store::new(api, Resource::known(names::HELM_RELEASE), scope, Box::new(listener));
        Self { store, by_input }
    }

    /// Gives the releases that name the object, in the order of their names.
    pub fn consumers(&self, input: &ObjectId) -> Vec<Consumer> {
        let found = self.by_input.lock().get(input).cloned().unwrap_or_default();
        found
            .into_iter()
            .filter_map(|id| self.store.get(&id).map(|release| (id, release)))
            .collect()
    }
}

fn inputs(id: &ObjectId, release: Option<&Release>) -> BTreeSet<ObjectId> {
    let references = release.into_iter().flat_map(|release| &release.spec.values_from);
    references.map(|input| ObjectId::new(&input.kind, &id.namespace, &input.name)).collect()
}
