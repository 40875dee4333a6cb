//! A HelmRelease composes its values from a stack's output and its other inputs.

use crate::api::{Failure, ValueStack};
use crate::render::schema::{Consumer, Release};
use crate::render::{Inputs, Need};
use crate::values::Node;
use crate::workspace::local::Local;

/// An input that is absent makes the result partial. One that cannot be read is a failure.
pub fn compose(
    local: &Local,
    stack: &ValueStack,
    consumer: &Consumer,
    output: &Node,
) -> Result<Release, Failure> {
    let mut inputs = Inputs::new();
    for need in consumer.needs() {
        let Need::ReleaseInput(id) = &need else { continue };
        // The input is asked for as a layer's, since the schema gate's need passes over failures.
        let source = Need::Source { id: id.clone(), patterns: Vec::new() };
        inputs.insert(need, local.answer(&source, &stack.metadata.namespace));
    }
    consumer.release(output, &inputs, local.engine.limits.tree())
}
