//! A patch in a Flux Kustomization's own `spec.patches` moves only if no mix of two commits changes a release.
//!
//! Flux may run a Kustomization's old spec on the new files. That is harmless, since the patch then sets
//! inline what its layer will set. After a revert it may run the new spec on the old files, which would
//! lack those values. So the layer comes with a guard, which fails that build until the spec is reverted too.

use super::super::{field, items, text};
use super::document::Document;
use super::files::Files;
use super::kustomizations::Listing;
use super::references::has_variables;
use super::survey::Instance;
use crate::api::names;
use crate::values::Node;

pub const GUARD_COMMENT: &str =
    "# This fails the build if a release has no stack to take that layer.";
pub const GUARD: &str = "- {op: test, path: /spec/valuesFrom/-1/kind, value: Secret}";

/// The error says why the patch must keep its values for this release's sake.
pub fn check(patch: &Document, instance: &Instance, files: &Files) -> Result<(), String> {
    let (cluster, unit) = (instance.releases.cluster, instance.unit);
    let listing = Listing::in_flux_spec(patch, files);
    listing
        .ok_or("it is not written directly in a Kustomization's spec.patches")?
        .check_target()?;
    let own = cluster.object(&unit.id).ok_or("Flux does not apply its Kustomization")?;
    let parent = cluster.units.get(&own.applier).filter(|it| it.substitutes(&own.node));
    let beside = unit.tree.as_ref().ok().and_then(|tree| tree.get(&patch.id.file));
    let annotations = field(&instance.object.node, "metadata.annotations");
    if let Some(parent) = parent.filter(|_| patch.lines.iter().any(|it| has_variables(it))) {
        Err(format!("its variables are those of {}, which no stack has", parent.id))
    } else if beside
        .is_none_or(|it| it.origin.file != patch.id.file || !it.origin.source.is_empty())
    {
        Err(format!("its directory is not in the source of {}", unit.id))
    } else if field(&patch.node, "spec.values").is_some_and(may_delete) {
        Err("it may delete a key, which Flux could do a run apart from the files".into())
    } else if annotations.is_some_and(|it| it.get(names::PAUSE).is_some()) {
        Err(format!("{} may not be paused while the patch becomes a layer", instance.object.id))
    } else {
        Ok(())
    }
}

/// The guard must fail on today's files, for each Kustomization that has the patch.
pub fn check_guard(users: &[&Instance]) -> Result<(), String> {
    let fails = |it: &&Instance| {
        let last = items(&it.object.node, "spec.valuesFrom").last();
        last.is_none_or(|it| text(it, "kind") != names::SECRET)
    };
    let is_guarded = |it: &&Instance| {
        users.iter().any(|other| std::ptr::eq(it.unit, other.unit) && fails(other))
    };
    let why = "each of its releases ends valuesFrom with a Secret, so a revert cannot be guarded";
    if users.iter().all(is_guarded) { Ok(()) } else { Err(why.into()) }
}

fn may_delete(node: &Node) -> bool {
    node.is_null()
        || node.as_map().is_some_and(|map| {
            map.is_empty() || map.get("$patch").is_some() || map.values().any(may_delete)
        })
}
