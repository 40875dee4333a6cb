//! HelmReleases, found by the objects that they take values from.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::index::releases_naming;
use super::kinds::Release;
use super::{Api, Change, Index, Resource, Scope, Store, Wake};
use crate::api::{ObjectId, names};

type ByInput = HashMap<ObjectId, BTreeSet<ObjectId>>;

pub struct Releases {
    pub store: Arc<Store<Release>>,
    by_input: Arc<Mutex<ByInput>>,
}

impl Releases {
    /// `on_named` hears of each object that a changed release names or named.
    pub fn new(
        api: &Api,
        scope: Scope,
        index: Arc<Index>,
        on_named: impl Fn(&ObjectId) + Send + Sync + 'static,
    ) -> Self {
        let by_input = Arc::new(Mutex::new(ByInput::new()));
        let shared = by_input.clone();
        let listener = move |Change { id, old, new }: Change<'_, Release>| {
            let same_spec = (old.zip(new))
                .filter(|(old, new)| (&old.uid, old.generation) == (&new.uid, new.generation));
            if same_spec.is_some_and(|(old, new)| old.told == new.told) {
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
                on_named(input);
                index.consumers_changed(input);
                if same_spec.is_none() {
                    index.object_changed(&releases_naming(input), &[], Wake::Edit);
                }
            }
        };
        let store =
            Store::new(api, Resource::known(names::HELM_RELEASE), scope, Box::new(listener));
        Self { store, by_input }
    }

    /// The releases that name the object, by name.
    pub fn consumers(&self, input: &ObjectId) -> Vec<(ObjectId, Arc<Release>)> {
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
