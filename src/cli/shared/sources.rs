//! A stack's status and its sources' artifacts tell whether the newest revisions are in the output.

use std::sync::Arc;

use serde::Serialize;

use crate::api::{
    Condition, Failure, Input, InputSource, Layer, ObjectId, Position, Read, StackStatus,
    ValueStack,
};
use crate::cli::{Error, manifests, targets};
use crate::render::{Access, Engine, Limits};
use crate::workspace::live::LiveCluster;
use crate::workspace::local::{Local, Manifest};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceProgress {
    pub source: String,
    /// This is the source's newest revision.
    pub revision: Option<String>,
    /// This is true if the output was made from the files as they are at that revision.
    pub in_output: Option<bool>,
    /// The problem says why `in_output` is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// Only the files of Flux sources are compared, which takes no right to read Secrets.
pub fn workspace(stacks: &[Manifest], live: &Arc<LiveCluster>) -> Result<Local, Error> {
    let mut engine = Engine::new(Limits::default(), manifests::CACHE_BYTES);
    engine.skip_missing = true;
    let live = Some(live.clone());
    Ok(Local::new(stacks.to_vec(), Vec::new(), live, Access::default(), engine.into())?)
}

pub fn sources_of(manifest: &Manifest, local: &Local, live: &LiveCluster) -> Vec<SourceProgress> {
    let Ok(stack) = local.stack(&manifest.id()) else { return Vec::new() };
    let status = targets::status(&manifest.object);
    let progress_of = |id: ObjectId| {
        let newest = live.newest(&id).map(|artifact| artifact.revision);
        let verdict = newest.clone().and_then(|it| is_in_output(&id, &it, &stack, &status, local));
        SourceProgress {
            source: id.seen_from(&stack.metadata.namespace),
            revision: newest.ok(),
            in_output: verdict.as_ref().ok().copied(),
            problem: verdict.err().map(|failure| failure.message),
        }
    };
    targets::flux_sources(&stack, live).into_iter().map(progress_of).collect()
}

/// A status names the revision that last changed the stack's files, and a later commit that leaves
/// them alone writes nothing. So a newer revision has to be read.
fn is_in_output(
    id: &ObjectId,
    revision: &str,
    stack: &ValueStack,
    status: &StackStatus,
    local: &Local,
) -> Result<bool, Failure> {
    let (home, ready) = (&stack.metadata.namespace, status.header.conditions.ready());
    let source = InputSource::new(id, home);
    let find = |inputs: &[Input]| inputs.iter().find(|input| input.source == source).cloned();
    let reads_it = |layer: &Layer| layer.read(home) == Some(Read::Source(id.clone()));
    let published = find(&status.inputs);
    match &published {
        Some(input) if input.revision.as_deref() == Some(revision) => return Ok(true),
        None if stack.spec.all_layers().any(reads_it) => return Ok(false),
        // A schema adds nothing to the output, so it is enough that it lets the stack pass.
        None if ready.is_some_and(Condition::is_true) && !stack.spec.suspend => return Ok(true),
        _ => {}
    }
    let failure = match local.render(&stack.id()) {
        Ok(now) => {
            let fingerprint = |input: Option<Input>| input.map(|input| input.fingerprint);
            return Ok(fingerprint(find(&now.inputs)) == fingerprint(published));
        }
        Err(failure) => failure,
    };
    let is_to_blame = failure.layer.is_some_and(|position| match position {
        Position::Variables(index) => stack.spec.variables.get(index).is_some_and(reads_it),
        Position::Layers(index) => stack.spec.layers.get(index).is_some_and(reads_it),
        Position::Schema => true,
    });
    let is_refused = ready.is_some_and(|ready| ready.message == failure.message);
    if is_refused && is_to_blame { Ok(false) } else { Err(failure) }
}
