//! The controller's view of everything that a stack can read.

mod flux;
mod objects;
mod reader;
mod rounds;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use reader::{Reader, Seen};
pub use rounds::{fetch_all, render_with};

use crate::api::{Meta, SourceKind, names};
use crate::artifact::{Artifacts, Fetcher, Hosts};
use crate::cluster::foreign::{Account, Foreign};
use crate::cluster::kinds::{Applier, SourceState};
use crate::cluster::{Api, Change, Index, Resource, Scope, Store, Wake, Watch};
use crate::plan::in_step;
use crate::render::Access;

pub struct Settings {
    pub access: Access,
    pub hosts: Hosts,
    /// How long an artifact may be missing from its source's status before that is reported.
    pub artifact_grace: Duration,
    pub default_account: String,
    pub max_files: usize,
}

pub struct Sources {
    pub api: Api,
    pub index: Arc<Index>,
    pub artifacts: Arc<Artifacts>,
    pub foreign: Foreign,
    pub appliers: Arc<Store<Applier>>,
    flux: HashMap<&'static str, Arc<Store<SourceState>>>,
    /// The metadata of every ConfigMap, Secret and ValueLayer.
    objects: HashMap<&'static str, Arc<Store<Meta>>>,
    contents: objects::Contents,
    settings: Settings,
}

impl Sources {
    pub fn new(
        api: &Api,
        index: &Arc<Index>,
        scope: &Scope,
        fetcher: Arc<Fetcher>,
        settings: Settings,
    ) -> Self {
        let contents = objects::Contents::new(fetcher.limits.cache_size / 4);
        let observer = Box::new(flux::Readers(index.clone()));
        let artifacts = Artifacts::new(fetcher, settings.hosts.clone(), observer);
        let resource = Resource::known(names::KUSTOMIZATION);
        let appliers = Store::new(api, resource, scope.clone(), applier_listener(index.clone()));
        let flux = SourceKind::FLUX.map(SourceKind::as_str).map(|kind| {
            let listener = flux::listener(index.clone(), artifacts.clone(), appliers.clone());
            (kind, Store::new(api, Resource::known(kind), scope.clone(), listener))
        });
        let objects = SourceKind::SELECTABLE.map(SourceKind::as_str).map(|kind| {
            let index = index.clone();
            let listener = move |change: Change<'_, Meta>| {
                index.object_changed(change.id, &change.labels(), Wake::Edit);
            };
            (kind, Store::new(api, Resource::known(kind), scope.clone(), Box::new(listener)))
        });
        Self {
            api: api.clone(),
            index: index.clone(),
            foreign: Foreign::new(api, index),
            flux: flux.into(),
            objects: objects.into(),
            artifacts,
            appliers,
            contents,
            settings,
        }
    }

    pub fn watch(&self) -> Vec<Watch> {
        let flux = self.flux.values().map(Watch::start);
        let objects = self.objects.values().map(Watch::start);
        flux.chain(objects).chain([Watch::start(&self.appliers)]).collect()
    }

    /// `kind` is one of [`SourceKind::SELECTABLE`].
    pub fn objects(&self, kind: &str) -> &Arc<Store<Meta>> {
        &self.objects[kind]
    }

    /// `kind` is one of [`SourceKind::FLUX`].
    pub fn flux(&self, kind: &str) -> &Arc<Store<SourceState>> {
        &self.flux[kind]
    }

    pub fn account(&self, namespace: &str, name: Option<&str>) -> Account {
        Account::new(&self.api, namespace, name.unwrap_or(&self.settings.default_account))
    }
}

fn applier_listener(index: Arc<Index>) -> crate::cluster::Listener<Applier> {
    fn progress(applier: &Applier) -> impl PartialEq {
        let status = &applier.object.status;
        let reason = in_step::ready_reason(status);
        (&applier.applied, &status.last_attempted_revision, reason, &applier.object.spec)
    }
    Box::new(move |change| {
        if change.old.map(progress) != change.new.map(progress) {
            index.object_changed(change.id, &[], Wake::Input);
        }
    })
}
