//! Each cluster is built again from the rewritten files, and compared with what it was. Whatever
//! differs makes the plan more cautious.

use std::collections::{BTreeMap, BTreeSet};

use super::super::sources::referred;
use super::super::unit::Object;
use super::super::{Release, Releases, field, items};
use super::document::{Keys, keys_of};
use super::plan::Plan;
use super::rewrite::Rewrite;
use super::survey::{Instance, files_of};
use crate::api::{ObjectId, names};
use crate::values::{self, Node};
use crate::workspace::parallel;

const DIFFERS: &str = "a layer would give another value";

pub enum Mismatch {
    /// These parts of a release's values differ.
    Values(ObjectId, Vec<Keys>),
    Release(ObjectId, String),
    /// Something else is wrong with what this Kustomization applies.
    Unit(ObjectId, String),
}

/// There is no mismatch if the cluster gets the same objects, apart from the stacks, and Helm the same values.
pub fn compare(before: &Releases, after: &Releases, rewrite: &Rewrite) -> Vec<Mismatch> {
    let failed = BTreeSet::from_iter(before.failures().into_iter().map(|(id, _)| id));
    let failures = after.failures().into_iter().filter(|(id, _)| !failed.contains(id));
    let mut mismatches = Vec::from_iter(failures.map(|(id, failure)| {
        let unit = after
            .object(&id)
            .filter(|_| id.kind != names::KUSTOMIZATION)
            .map_or(&id, |it| &it.applier);
        Mismatch::Unit(unit.clone(), format!("{id} would fail: {}", failure.message))
    }));
    for (id, unit) in &before.cluster.units {
        // A Kustomization is gone only because of one above it.
        let Some(other) = after.cluster.units.get(id) else { continue };
        if let (None, Some(failure)) = (unit.failure(), other.failure()) {
            mismatches
                .push(Mismatch::Unit(id.clone(), format!("{id} would fail: {}", failure.message)));
            continue;
        }
        let [old, new] = [unit, other]
            .map(|it| BTreeMap::from_iter(it.objects().iter().map(|it| (&it.id, &**it))));
        for changed in BTreeSet::from_iter(old.keys().chain(new.keys()).copied()) {
            let is_meant = match (old.get(changed), new.get(changed)) {
                (Some(old), Some(new)) => old.node == new.node || essence(old) == essence(new),
                (Some(_), None) => rewrite.dropped.contains(changed),
                (None, _) => feeds_a_release(changed, new.values().copied(), after),
            };
            let what = if old.contains_key(changed) { "differ" } else { "feed no release" };
            mismatches.extend(
                (!is_meant).then(|| Mismatch::Unit(id.clone(), format!("{changed} would {what}"))),
            );
        }
    }
    let ids = Vec::from_iter(before.ids().into_iter().filter(|id| after.has(id)));
    let compared =
        parallel::map(&ids, |id| match (before.release(id, false), after.release(id, false)) {
            (Ok(old), Ok(new)) => compare_release(id, &old, &new),
            (Ok(_), Err(failure)) => Some(Mismatch::Release(
                (*id).clone(),
                format!("its stack would fail: {}", failure.message),
            )),
            (Err(_), _) => None,
        });
    mismatches.extend(compared.into_iter().flatten());
    mismatches
}

fn compare_release(id: &ObjectId, old: &Release, new: &Release) -> Option<Mismatch> {
    let mut changes = values::diff(&old.values, &new.values);
    // Server-side apply makes a null of a map that loses all its keys, and that hides the layers.
    if let [Some(old), Some(new)] = [old, new].map(|it| field(&it.object, "spec.values")) {
        let emptied = values::diff(old, new).into_iter().filter_map(|mut change| {
            change.path.pop();
            let is_empty = change.path.get(new)?.as_map()?.is_empty();
            (is_empty && !change.path.is_root()).then_some(change)
        });
        changes.extend(emptied);
    }
    if !changes.is_empty() {
        return Some(Mismatch::Values(
            id.clone(),
            changes.iter().map(|it| keys_of(it.path.steps())).collect(),
        ));
    }
    // What is not at hand must be read as before, and before the stack's output.
    let unknown = |it: &Release| {
        Vec::from_iter(it.left_out.iter().map(|(gap, it)| (gap.clone(), it.uses.clone())))
    };
    (unknown(old) != unknown(new)).then(|| {
        Mismatch::Release(id.clone(), "it would read other objects that are not in Git".into())
    })
}

/// This is the object without what a migration may change in it.
fn essence(object: &Object) -> serde_json::Value {
    let mut json = object.node.to_json();
    let mut remove = |parent: &str, key: &str| {
        json.pointer_mut(parent)
            .and_then(|it| it.as_object_mut())
            .map(|map| (map.remove(key), map.is_empty()).1)
    };
    if object.id.kind == names::HELM_RELEASE {
        remove("/spec", "values");
        remove("/spec", "valuesFrom");
    } else if object.id.kind == names::KUSTOMIZATION {
        // What its patches do is compared in the objects that it applies.
        remove("/spec", "patches");
    } else if remove("/metadata/annotations", names::SHARE_WITH) == Some(true) {
        remove("/metadata", "annotations");
    }
    json
}

fn feeds_a_release<'a>(
    stack: &ObjectId,
    mut beside: impl Iterator<Item = &'a Object>,
    after: &Releases,
) -> bool {
    let is_output = |it: &Node| after.writer_of(&referred(it, &stack.namespace)) == Some(stack);
    beside.any(|it| {
        it.id.namespace == stack.namespace
            && items(&it.node, "spec.valuesFrom").iter().any(is_output)
    })
}

impl Plan<'_> {
    /// The mismatches are those of each cluster. The error tells of one that no caution can remove.
    pub fn narrow(
        &mut self,
        mismatches: Vec<(&str, Mismatch)>,
        rewrite: &Rewrite,
    ) -> Result<(), String> {
        let (mut has_changed, mut first) = (false, None);
        let earlier =
            BTreeMap::from_iter(self.groups.iter().map(|(base, it)| (*base, it.inline.clone())));
        // A stack that feeds nothing is no further fault if its release differs too.
        let has_details = mismatches.iter().any(|(_, it)| !matches!(it, Mismatch::Unit(..)));
        for (cluster, mismatch) in mismatches {
            let mut here =
                Vec::from_iter(self.survey.instances.iter().filter(|it| it.cluster() == cluster));
            let why = match &mismatch {
                Mismatch::Values(id, _) => format!("{id} would get other values"),
                Mismatch::Release(_, why) | Mismatch::Unit(_, why) => why.clone(),
            };
            first.get_or_insert(format!("{cluster}: {why}"));
            match &mismatch {
                Mismatch::Values(id, _) | Mismatch::Release(id, _) => {
                    here.retain(|it| it.object.id == *id)
                }
                Mismatch::Unit(..) if has_details && has_changed => continue,
                Mismatch::Unit(id, _) => {
                    let mut clusters = self.survey.clusters.iter().map(|it| it.cluster);
                    let unit =
                        clusters.find(|it| it.root.name == cluster).and_then(|it| it.units.get(id));
                    let recipes = unit.iter().flat_map(|it| &it.recipe);
                    let read = BTreeSet::from_iter(recipes.flat_map(|it| files_of(it)));
                    here = Vec::from_iter(
                        self.survey
                            .instances
                            .iter()
                            .filter(|it| it.documents().any(|it| read.contains(it.file.as_str()))),
                    );
                    let words =
                        BTreeSet::from_iter(why.split(|c: char| !c.is_alphanumeric() && c != '-'));
                    let is_named = |it: &&Instance| {
                        words.contains(it.object.id.name.as_str())
                            || it
                                .documents()
                                .filter_map(|it| rewrite.values_files.get(it))
                                .any(|file| why.contains(file))
                    };
                    if here.iter().any(|it| is_named(it) && self.is_moving(it)) {
                        here.retain(is_named);
                    }
                }
            }
            for instance in here {
                let Some(group) = self.groups.get_mut(&instance.base) else { continue };
                let Mismatch::Values(_, parts) = &mismatch else {
                    has_changed |= group.leave(format!("in {cluster}, {why}"));
                    continue;
                };
                for keys in parts {
                    // If the part was inline already, the map around it is to blame.
                    has_changed |=
                        match earlier[&instance.base].keys().find(|kept| keys.starts_with(kept)) {
                            None => group.keep_inline(keys.clone(), DIFFERS),
                            Some(kept) => match kept.split_last() {
                                Some((_, parent)) => group.keep_inline(parent.to_vec(), DIFFERS),
                                None => group.leave(format!("in {cluster}, {why}")),
                            },
                        };
                }
            }
        }
        self.settle();
        if has_changed { Ok(()) } else { Err(first.unwrap_or_default()) }
    }
}
