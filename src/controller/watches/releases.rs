//! HelmReleases, found by the objects that they take values from.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::unused::UnusedOutputs;
use crate::api::{ObjectId, names};
use crate::cluster::{Api, Change, Raw, Resource, Scope, Store, Watched};
use crate::controller::index::{Index, Topic};
use crate::controller::queue::Wake;
use crate::plan::release::Release;

pub type Consumer = Arc<Release>;
type ByInput = HashMap<ObjectId, BTreeSet<ObjectId>>;

impl Watched for Release {
    fn decode(raw: Raw, previous: Option<&Self>) -> Self {
        Self::new(raw.object(), previous, Instant::now())
    }
}

#[derive(Clone)]
pub struct Releases {
    pub store: Arc<Store<Release>>,
    by_input: Arc<Mutex<ByInput>>,
    index: Arc<Index>,
}

impl Releases {
    pub(super) fn new(
        api: &Api,
        scope: Scope,
        index: Arc<Index>,
        unused: Arc<UnusedOutputs>,
    ) -> Self {
        let by_input = Arc::new(Mutex::new(ByInput::new()));
        let (shared, woken) = (by_input.clone(), index.clone());
        let listener =
            move |change: Change<'_, Release>| on_change(&woken, &shared, &unused, change);
        let store =
            Store::new(api, Resource::known(names::HELM_RELEASE), scope, Box::new(listener));
        Self { store, by_input, index }
    }

    /// Gives the releases that name the object, in the order of their names.
    pub fn consumers(&self, input: &ObjectId) -> Vec<Consumer> {
        let found = self.by_input.lock().get(input).cloned().unwrap_or_default();
        found.iter().filter_map(|id| self.store.get(id)).collect()
    }

    /// The stack of this output may no longer be there to resume its releases.
    pub(super) fn review_paused(&self, output: &ObjectId) {
        for release in self.consumers(output).iter().filter(|it| it.is_paused()) {
            self.index.wake(&release.id, Wake::Input);
        }
    }
}

fn on_change(
    index: &Index,
    by_input: &Mutex<ByInput>,
    unused: &UnusedOutputs,
    Change { id, old, new }: Change<'_, Release>,
) {
    fn spec(release: &Release) -> impl PartialEq {
        (&release.uid, release.generation, release.refuses_pause)
    }
    fn progress(release: &Release) -> impl PartialEq {
        (spec(release), &release.signals, release.has_open_request, release.is_ready)
    }
    if old.map(progress) != new.map(progress) {
        index.changed(Topic::Progress(id.clone()), Wake::Input);
    }
    let is_edited = old.map(spec) != new.map(spec);
    let is_paused = new.is_some_and(Release::is_paused);
    if (is_edited && is_paused) || new.is_some_and(|it| it.owed.is_some()) {
        index.wake(id, Wake::Input);
    }
    let charts = [old, new]
        .map(|it| it.filter(|it| it.applied_by.is_some()).and_then(Release::chart_source));
    let has_other_chart = charts[0] != charts[1];
    if !is_edited && !has_other_chart && old.map(|it| &it.signals) == new.map(|it| &it.signals) {
        return;
    }
    let [before, after] =
        [old, new].map(|it| BTreeSet::from_iter(it.into_iter().flat_map(Release::inputs)));
    let mut by_input = by_input.lock();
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
        // The writer of a pause may have written the stack's inputs too.
        let wake =
            if (is_edited && is_paused) || has_other_chart { Wake::Input } else { Wake::Output };
        index.writers(input).iter().for_each(|stack| index.wake(stack, wake));
        if is_edited {
            index.changed(Topic::Consumers(input.clone()), Wake::Edit);
        }
    }
}
