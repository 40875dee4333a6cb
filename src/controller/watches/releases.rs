//! HelmReleases, found by the objects that they name.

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
type ByNeed = HashMap<ObjectId, BTreeSet<ObjectId>>;

impl Watched for Release {
    fn decode(raw: Raw, previous: Option<&Self>) -> Self {
        Self::new(raw.object(), previous, Instant::now())
    }
}

#[derive(Clone)]
pub struct Releases {
    pub store: Arc<Store<Release>>,
    by_need: Arc<Mutex<ByNeed>>,
    index: Arc<Index>,
}

impl Releases {
    pub(super) fn new(
        api: &Api,
        scope: Scope,
        index: Arc<Index>,
        unused: Arc<UnusedOutputs>,
    ) -> Self {
        let by_need = Arc::new(Mutex::new(ByNeed::new()));
        let (shared, woken) = (by_need.clone(), index.clone());
        let listener =
            move |change: Change<'_, Release>| on_change(&woken, &shared, &unused, change);
        let store =
            Store::new(api, Resource::known(names::HELM_RELEASE), scope, Box::new(listener));
        Self { store, by_need, index }
    }

    /// Gives the releases that name the object, in the order of their names.
    pub fn consumers(&self, input: &ObjectId) -> Vec<Consumer> {
        let found = self.by_need.lock().get(input).cloned().unwrap_or_default();
        found.iter().filter_map(|id| self.store.get(id)).collect()
    }

    /// The stack of this output may no longer be there to resume its releases.
    pub(super) fn review_paused(&self, output: &ObjectId) {
        for release in self.consumers(output).iter().filter(|it| it.is_paused()) {
            self.index.wake(&release.id, Wake::Input);
        }
    }
}

fn reindex(by_need: &mut ByNeed, id: &ObjectId, old: Option<&Release>, new: Option<&Release>) {
    for need in old.into_iter().flat_map(Release::needs) {
        if by_need.get_mut(&need).is_some_and(|all| all.remove(id) && all.is_empty()) {
            by_need.remove(&need);
        }
    }
    for need in new.into_iter().flat_map(Release::needs) {
        by_need.entry(need).or_default().insert(id.clone());
    }
}

fn on_change(
    index: &Index,
    by_need: &Mutex<ByNeed>,
    unused: &UnusedOutputs,
    Change { id, old, new }: Change<'_, Release>,
) {
    fn spec(release: &Release) -> impl PartialEq {
        (&release.uid, release.generation, release.refuses_pause)
    }
    fn progress(release: &Release) -> impl PartialEq {
        (spec(release), &release.signals, release.has_open_request, release.is_ready)
    }
    fn names(release: &Release) -> impl PartialEq {
        (spec(release), &release.status.helm_chart)
    }
    if old.map(names) != new.map(names) {
        reindex(&mut by_need.lock(), id, old, new);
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
    for input in &BTreeSet::from_iter([old, new].into_iter().flatten().flat_map(Release::inputs)) {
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
