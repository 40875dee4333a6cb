//! The vanished-input hold: what is gone may be half of a rename, a re-creation or a restore.

use std::collections::HashSet;
use std::time::Duration;

use super::Hold;
use super::changes::first_few;
use crate::api::{self, Input, InputSource, ValueStack};

/// The inputs of the last output that `now` lacks, unless `excused(source, file)`.
pub fn gone(
    stack: &ValueStack,
    now: &[Input],
    excused: impl Fn(&InputSource, &str) -> bool,
) -> Vec<String> {
    let Some(output) = &stack.status.output else { return perhaps_gone(stack, now) };
    if output.generation != stack.metadata.generation {
        return Vec::new();
    }
    let present: HashSet<_> = files(now).collect();
    files(&stack.status.inputs)
        .filter(|file| !present.contains(file) && !excused(file.0, file.1))
        .map(|(source, file)| format!("{source} {file}"))
        .collect()
}

/// A backup drops the status, so whatever is absent or selected may not be restored yet.
fn perhaps_gone(stack: &ValueStack, now: &[Input]) -> Vec<String> {
    let skipped = now
        .iter()
        .flat_map(|input| input.skipped.iter().map(|file| format!("{} {file}", input.source)));
    let selects = stack.spec.all_layers().any(|layer| {
        layer.source_selector.is_some()
            || layer.objects.as_ref().is_some_and(|objects| objects.selector.is_some())
    });
    skipped.chain(selects.then(|| "a selector's earlier matches".to_owned())).collect()
}

fn files(inputs: &[Input]) -> impl Iterator<Item = (&InputSource, &str)> {
    inputs.iter().flat_map(|input| input.files.iter().map(|file| (&input.source, &**file)))
}

pub fn hold(gone: &[String], delay: Duration) -> Hold {
    let gone = first_few(gone.iter()).join(", ");
    Hold::new("InputVanished", format!("waiting {} for the return of {gone}", api::Duration(delay)))
}
