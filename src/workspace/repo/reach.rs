//! Of two revisions of a cluster, only what a change can reach is built.

use std::collections::{BTreeMap, BTreeSet};

use super::unit::Unit;
use super::{Cluster, chart};
use crate::api::{ObjectId, names};
use crate::values::Node;

/// A release may take values or a chart from an object of these kinds.
const INPUTS: [&str; 7] = [
    "ConfigMap",
    "Secret",
    "OCIRepository",
    "HelmRepository",
    "GitRepository",
    "Bucket",
    chart::HELM_CHART,
];

/// Afterwards, a release that is built on one side is built on the other, if it is there.
pub fn build_what_differs(mut sides: [&mut Cluster; 2]) {
    let has_values_files =
        |side: &Cluster| side.units.values().any(|it| it.may_name_values_files());
    if sides.iter().any(|side| side.has_stacks() || has_values_files(side)) {
        return sides.iter_mut().for_each(|side| side.settle(&|_| true));
    }
    let [now, before] = [&sides[0].units, &sides[1].units];
    let is_same =
        |id: &ObjectId| now.get(id).zip(before.get(id)).is_some_and(|(a, b)| a.is_like(b));
    let mut wanted = BTreeSet::from_iter(now.keys().chain(before.keys()).cloned());
    wanted.retain(|id| !is_same(id));
    loop {
        sides.iter_mut().for_each(|side| side.settle(&|unit| wanted.contains(&unit.id)));
        let (changed, known) = (changed_inputs(&sides), wanted.len());
        for side in &sides {
            let is_reached = |unit: &Unit| {
                (unit.may_declare(names::HELM_RELEASE) || unit.may_declare(chart::HELM_CHART))
                    && changed.iter().any(|id| unit.may_mention(&id.name, &side.repository.shared))
            };
            let units = side.units.values().filter(|unit| unit.is_built() || is_reached(unit));
            wanted.extend(units.map(|unit| unit.id.clone()));
        }
        if wanted.len() == known {
            return;
        }
    }
}

/// A HelmChart counts as changed with its source.
fn changed_inputs(sides: &[&mut Cluster; 2]) -> BTreeSet<ObjectId> {
    let inputs = sides.each_ref().map(|side| {
        let objects = INPUTS.into_iter().flat_map(|kind| side.of_kind(kind));
        BTreeMap::<&ObjectId, &Node>::from_iter(objects.map(|object| (&object.id, &object.node)))
    });
    let differs = |id: &ObjectId| inputs[0].get(id) != inputs[1].get(id);
    let all = inputs.iter().flatten();
    let changed = all
        .filter(|(id, node)| differs(id) || chart::source(id, node).is_some_and(|it| differs(&it)));
    changed.map(|(id, _)| (*id).clone()).collect()
}
