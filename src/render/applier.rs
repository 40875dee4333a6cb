//! A stack takes its default source, and Flux's variables, from the Kustomization that applies it.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::json;

use super::{Answer, Inputs, Need};
use crate::api::flux::Applier;
use crate::api::{Failure, Reason, SourceRef, ValueStack};

/// The result is `None` for a stack that no Kustomization applies.
pub(super) fn among(inputs: &Inputs) -> Option<Applier> {
    match inputs.get(&Need::Applier)? {
        Ok(Answer::Objects(found)) => Applier::deserialize(found.first()?).ok(),
        _ => None,
    }
}

pub(super) fn needs(stack: &ValueStack, inputs: &Inputs) -> impl Iterator<Item = Need> {
    let applier = among(inputs).filter(|_| stack.substitutes());
    let objects = Vec::from_iter(applier.iter().flat_map(Applier::variable_objects));
    let objects = objects.into_iter().map(|(id, _)| Need::Variables(id));
    stack.reads_applier().then_some(Need::Applier).into_iter().chain(objects)
}

/// In the result, every layer with files names its source.
pub(super) fn resolve<'a>(
    stack: &'a ValueStack,
    inputs: &Inputs,
) -> Result<Cow<'a, ValueStack>, Failure> {
    if let Some(Err(failure)) = inputs.get(&Need::Applier) {
        return Err(failure.clone());
    }
    if !stack.spec.all_layers().any(|layer| layer.reads_own_source()) {
        return Ok(Cow::Borrowed(stack));
    }
    let Some(Applier { id, source, .. }) = among(inputs) else {
        let message = "a layer names no source, and no Kustomization applies the stack; set sourceRef, \
                       or on the command line pass --repo or one --source";
        return Err(Failure::new(Reason::SourceNotFound, message));
    };
    let reference =
        json!({"kind": source.kind, "namespace": source.namespace, "name": source.name});
    let reference = SourceRef::deserialize(reference).map_err(|_| {
        Failure::new(
            Reason::SourceNotFound,
            format!("{id} reads {source}, which valfold cannot; set sourceRef"),
        )
    })?;
    let mut stack = stack.clone();
    for layer in stack.spec.variables.iter_mut().chain(&mut stack.spec.layers) {
        if layer.reads_own_source() {
            layer.source_ref = Some(reference.clone());
        }
    }
    Ok(Cow::Owned(stack))
}
