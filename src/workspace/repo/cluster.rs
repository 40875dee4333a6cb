//! A cluster settles as Flux does: each Kustomization is read again until nothing changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::roots::{KUSTOMIZE_API, Root};
use super::sources::{EXTERNAL, includes, referred};
use super::tree::Tree;
use super::unit::{Object, Unit};
use super::{Repository, chart, field, invalid, items, variables};
use crate::api::{Failure, ObjectId, Reason, names};
use crate::values::{Node, Origin};
use crate::workspace::memo::Memo;
use crate::workspace::parallel;

const MOST_ROUNDS: usize = 64;
pub(super) const RESOURCE_SET: &str = "ResourceSet";
/// An object with one of these in its group or kind may lead to further Kustomizations.
const LEADING_ON: [&str; 3] = [KUSTOMIZE_API, names::ARTIFACT_GENERATOR, RESOURCE_SET];

pub struct Cluster<'a> {
    pub root: Root,
    pub(super) repository: &'a Repository,
    pub(super) units: BTreeMap<ObjectId, Arc<Unit>>,
    /// These are the objects of the units that are built.
    objects: BTreeMap<ObjectId, Arc<Object>>,
    pub(super) trees: Memo<ObjectId, Result<Arc<Tree>, Failure>>,
    is_settled: bool,
}

impl<'a> Cluster<'a> {
    /// This builds no more than it takes to know every Kustomization.
    pub fn new(repository: &'a Repository, root: Root) -> Self {
        let (units, objects, trees) = Default::default();
        let mut cluster = Self { root, repository, units, objects, trees, is_settled: false };
        cluster.settle(&|_| false);
        cluster
    }

    /// This builds what may hold a release, or one of this name, and what those read.
    pub fn build_releases(&mut self, name: Option<&str>) {
        let (shared, has_stacks) = (&self.repository.shared, self.has_stacks());
        self.settle(&|unit| {
            let is_named = || name.is_none_or(|name| unit.may_mention(name, shared));
            has_stacks || unit.may_declare(names::HELM_RELEASE) && is_named()
        });
    }

    /// Stacks and sets may read any object, so with them all is built.
    pub(super) fn has_stacks(&self) -> bool {
        self.units.values().any(|unit| unit.may_declare(names::API_VERSION))
    }

    pub(super) fn object(&self, id: &ObjectId) -> Option<&Arc<Object>> {
        self.objects.get(id)
    }

    pub(super) fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Arc<Object>> {
        let from = self.objects.range(ObjectId::new(kind, "", "")..).map(|(_, object)| object);
        from.take_while(move |object| object.id.kind == kind)
    }

    /// The root syncs this source, by the root's own word if it applies itself.
    pub(super) fn synced_source(&self) -> ObjectId {
        let reference = self.object(&self.root.id).and_then(|it| field(&it.node, "spec.sourceRef"));
        let source = reference.map(|it| referred(it, &self.root.id.namespace));
        source.filter(|id| id.kind != EXTERNAL).unwrap_or_else(|| self.root.source.clone())
    }

    pub(super) fn settle(&mut self, is_wanted: &(dyn Fn(&Unit) -> bool + Sync)) {
        let shared = &self.repository.shared;
        for _ in 0..MOST_ROUNDS {
            let has_changed = self.read_kustomizations();
            let missing = self.missing();
            let is_due = |unit: &&Arc<Unit>| {
                let may_hold = |id: &ObjectId| {
                    unit.may_declare(&id.kind) && unit.may_mention(&id.name, shared)
                };
                let leads_on = || LEADING_ON.iter().any(|it| unit.may_declare(it));
                !unit.is_built() && (is_wanted(unit) || leads_on() || missing.iter().any(may_hold))
            };
            let due = Vec::from_iter(self.units.values().filter(is_due));
            self.is_settled = due.is_empty() && !has_changed;
            if self.is_settled {
                return;
            }
            parallel::map(&due, |unit| unit.build(shared));
            let objects = self.units.values().rev().flat_map(|unit| unit.objects());
            let objects = objects.filter(|object| object.is_of_flux_or_core());
            self.objects = objects.map(|object| (object.id.clone(), object.clone())).collect();
            self.trees = Memo::default();
        }
    }

    /// The result is true if any unit is new, gone or different.
    fn read_kustomizations(&mut self) -> bool {
        let Root { id: root, spec: seed, .. } = &self.root;
        let applied = self.of_kind(names::KUSTOMIZATION);
        let applied = applied.filter_map(|object| Some((&object.id, object.node.get("spec")?)));
        let mut specs = BTreeMap::from_iter([(root, seed)].into_iter().chain(applied));
        // A root that changes itself would make the rest anew, so they wait.
        if self.units.get(root).map(|unit| &unit.spec) != specs.get(root).copied() {
            specs.retain(|id, _| *id == root);
        }
        let read = |(id, spec): &(&ObjectId, &Node)| Unit::new(self, id, spec, self.units.get(id));
        let units = parallel::map(&Vec::from_iter(specs), read);
        let has_changed = !units.iter().map(Arc::as_ptr).eq(self.units.values().map(Arc::as_ptr));
        self.units = units.into_iter().map(|unit| (unit.id.clone(), unit)).collect();
        has_changed
    }

    /// Something that is built refers to these objects, which are not.
    fn missing(&self) -> BTreeSet<ObjectId> {
        let mut ids = BTreeSet::new();
        for unit in self.units.values() {
            ids.extend(unit.source());
            ids.extend(variables::sources(&unit.id, &unit.spec).map(|(id, _)| id));
        }
        for Object { id, node, .. } in self.objects.values().map(Arc::as_ref) {
            let listed = items(node, "spec.sources").iter().chain(items(node, "spec.valuesFrom"));
            ids.extend(listed.map(|it| referred(it, &id.namespace)).chain(chart::source(id, node)));
            ids.extend(includes(id, node));
        }
        ids.retain(|id| !self.objects.contains_key(id) && !id.kind.is_empty());
        ids
    }

    /// These Kustomizations would fail in the cluster too.
    pub fn failures(&self) -> Vec<(ObjectId, Failure)> {
        let failed =
            self.units.values().filter_map(|it| Some((it.id.clone(), it.failure()?.clone())));
        let mut failed =
            Vec::from_iter(failed.filter(|(_, it)| it.reason != Reason::SourceNotFound));
        if !self.is_settled {
            let failure = invalid("the Kustomizations keep changing one another; remove the cycle");
            failed.push((self.root.id.clone(), failure));
        }
        failed
    }

    /// Each line tells of something that could not be followed.
    pub fn gaps(&self) -> BTreeSet<String> {
        let mut gaps = BTreeSet::new();
        for unit in self.units.values() {
            let failure = unit.failure().filter(|it| it.reason == Reason::SourceNotFound);
            gaps.extend(failure.map(|failure| failure.message.clone()));
            gaps.extend(unit.recipe.iter().flat_map(|recipe| recipe.gaps.iter().cloned()));
            let absent = unit.variables.absent.iter();
            gaps.extend(
                absent.map(|id| format!("{id} is not in Git, so neither are its variables")),
            );
            for Object { id, node, .. } in unit.objects().iter().map(Arc::as_ref) {
                let kept =
                    self.object(id).filter(|it| id.kind == names::HELM_RELEASE && it.node != *node);
                gaps.extend(kept.map(|kept| {
                    format!("{id} is read from {}, though {} applies it too", kept.applier, unit.id)
                }));
            }
        }
        let sets = self.of_kind(RESOURCE_SET);
        gaps.extend(
            sets.map(|set| format!("{} is not expanded, so its objects are left out", set.id)),
        );
        gaps
    }

    /// These are the checkouts' names and the paths of all that kustomize would read.
    pub fn files(&self) -> impl Iterator<Item = &Origin> {
        let recipes = self.units.values().filter_map(|unit| unit.recipe.as_ref().ok());
        recipes.flat_map(|recipe| recipe.files.values()).flat_map(|blob| blob.origins())
    }
}
