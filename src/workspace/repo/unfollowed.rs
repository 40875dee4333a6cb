//! What cannot be followed may still change. Two revisions are compared by all that leads into it.

use std::collections::{BTreeMap, BTreeSet};

use super::Cluster;
use super::cluster::RESOURCE_SET;
use super::recipe::Step;
use super::sources::without_user;
use super::unit::Unit;
use crate::api::{ObjectId, Reason};

/// This holds the parts of an object that are left out, and all else that decides their fate.
#[derive(Default, PartialEq)]
struct Unfollowed {
    parts: BTreeSet<String>,
    rest: Vec<String>,
}

/// The sides are one cluster after and before a change. Each line tells of one object.
pub fn unfollowed_changes(sides: [Option<&Cluster>; 2]) -> Vec<String> {
    let [now, before] = sides.map(|side| side.map(of_cluster).unwrap_or_default());
    let none = Unfollowed::default();
    let describe = |id: &ObjectId| {
        let [is, was] = [&now, &before].map(|side| side.get(id).unwrap_or(&none));
        let only = |a: &Unfollowed, b: &Unfollowed| {
            let parts = Vec::from_iter(a.parts.difference(&b.parts).map(|it| without_user(it)));
            (!parts.is_empty()).then(|| parts.join(", "))
        };
        Some(match (only(is, was), only(was, is)) {
            _ if is == was => return None,
            (Some(new), Some(old)) => format!("{id} now reads {new} in place of {old}"),
            (Some(new), None) => format!("{id} now reads {new}"),
            (None, Some(old)) => format!("{id} no longer reads {old}"),
            (None, None) => format!("{id} changes, and not all that it applies is at hand"),
        })
    };
    BTreeSet::from_iter(now.keys().chain(before.keys())).into_iter().filter_map(describe).collect()
}

fn of_cluster(cluster: &Cluster) -> BTreeMap<ObjectId, Unfollowed> {
    let units =
        cluster.units.values().filter_map(|it| Some((it.id.clone(), of_unit(cluster, it)?)));
    let sets = cluster.of_kind(RESOURCE_SET).map(|set| {
        let rest = vec![set.node.to_json().to_string()];
        (set.id.clone(), Unfollowed { parts: BTreeSet::new(), rest })
    });
    units.chain(sets).collect()
}

fn of_unit(cluster: &Cluster, unit: &Unit) -> Option<Unfollowed> {
    let failure = unit.failure().filter(|it| it.reason == Reason::SourceNotFound);
    if failure.is_none() && unit.recipe.as_ref().ok()?.gaps.is_empty() {
        return None;
    }
    let mut rest = vec![unit.spec.to_json().to_string()];
    let written = unit.source().and_then(|id| cluster.object(&id)?.node.get("spec"));
    rest.extend(written.map(|spec| spec.to_json().to_string()));
    rest.extend(unit.variables.known.iter().map(|(name, it)| format!("{name}={}", it.value)));
    match &unit.tree {
        Ok(tree) => rest.extend(tree.gaps_at("").map(|gap| gap.message.clone())),
        Err(failure) => rest.push(failure.message.clone()),
    }
    let Some(recipe) = unit.recipe_anywhere(cluster) else {
        return Some(Unfollowed { parts: BTreeSet::new(), rest });
    };
    // The objects that are built are compared in their own right, but a patch may be for any other.
    for step in &recipe.steps {
        match step {
            Step::Resources(_) if failure.is_none() => {}
            Step::Resources(path) | Step::PatchFile(path) => {
                rest.push(recipe.files[path].text().to_owned())
            }
            Step::Patch(_) | Step::Generator(..) => {}
        }
    }
    for mut kustomization in recipe.kustomizations.values().cloned() {
        kustomization.as_object_mut().map(|it| it.remove("resources"));
        rest.push(kustomization.to_string());
    }
    Some(Unfollowed { parts: recipe.left_out.iter().cloned().collect(), rest })
}
