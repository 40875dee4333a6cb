//! Which stacks feed which releases.

use std::collections::HashSet;
use std::sync::Arc;

use super::context::Context;
use crate::api::{Meta, ObjectId, Read, SourceKind, ValueStack, flux, names};
use crate::plan::release::Release;

/// Gives the stacks of this process that feed the release, and that wait for Flux.
pub fn stacks_of(cx: &Context, release: &Release) -> Vec<ObjectId> {
    let is_live = |id: &ObjectId| {
        cx.watches.stacks.get(id).is_some_and(|it| {
            it.problem.is_none()
                && !it.object.spec.suspend
                && it.object.spec.waits_for_kustomization()
        })
    };
    let mut stacks: Vec<_> =
        release.inputs().filter_map(|input| owner(cx, &input)).filter(is_live).collect();
    stacks.sort();
    stacks.dedup();
    stacks
}

/// Gives what a stack reads, with the source of its Kustomization if it reads that.
pub fn reads(cx: &Context, stack: &ValueStack) -> impl Iterator<Item = Read> {
    let reads_own = stack.spec.all_layers().any(|layer| layer.reads_own_source());
    let applier = flux::applied_by(&stack.metadata).filter(|_| reads_own);
    let own = applier.and_then(|id| cx.watches.kustomizations.get(&id));
    stack.reads().chain(own.map(|it| Read::Source(it.source())))
}

/// Gives a stack and the stacks that are built on it, however indirectly.
pub fn downstream(cx: &Context, stack: &ObjectId) -> Vec<Arc<ValueStack>> {
    let (mut found, mut unvisited) = (Vec::<Arc<ValueStack>>::new(), vec![stack.clone()]);
    let mut visited = HashSet::new();
    while let Some(id) = unvisited.pop() {
        if let Some(stack) = cx.watches.stacks.get(&id).filter(|_| visited.insert(id)) {
            unvisited.extend(cx.index.readers(&stack.object.output_id()));
            found.push(stack.object.clone());
        }
    }
    found
}

pub fn releases_downstream(cx: &Context, stack: &ObjectId) -> Vec<Arc<Release>> {
    downstream(cx, stack)
        .iter()
        .flat_map(|it| cx.watches.releases.consumers(&it.output_id()))
        .collect()
}

/// Of two stacks that name one output, only its owner counts.
pub fn owner(cx: &Context, output: &ObjectId) -> Option<ObjectId> {
    let named = named_owner(cx, output);
    let writers = cx.index.writers(output).into_iter().filter(|it| it.kind == names::VALUE_STACK);
    writers.max_by_key(|it| (Some(&it.name) == named.as_ref(), it.clone()))
}

pub fn named_owner(cx: &Context, output: &ObjectId) -> Option<String> {
    watched(cx, output)?.annotation(names::STACK).map(str::to_owned)
}

/// Gives the metadata of something that a release names in `valuesFrom`.
pub fn watched(cx: &Context, input: &ObjectId) -> Option<Arc<Meta>> {
    let is_watched = SourceKind::SELECTABLE.iter().any(|kind| kind.as_str() == input.kind);
    is_watched.then(|| cx.watches.objects(&input.kind).get(input))?
}
