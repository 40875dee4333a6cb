//! Leads a generated stack's inline values and failures back to the set's template.

use std::collections::HashMap;
use std::sync::Arc;

use super::quoting::bare;
use crate::api::{Failure, Position, ValueStack};
use crate::render::Rendered;
use crate::values::{Node, Origin, Path, Step, Value};

/// A stack as its template printed it, with the template's lines.
#[derive(Clone)]
pub struct Written(pub(super) Node);

impl Written {
    /// Adds where the template makes the layer that failed, or else the stack.
    pub fn locate(&self, failure: Failure) -> Failure {
        let steps = match failure.layer {
            Some(Position::Layers(at)) => vec![key("spec"), key("layers"), Step::Index(at)],
            Some(Position::Variables(at)) => vec![key("spec"), key("variables"), Step::Index(at)],
            _ => Vec::new(),
        };
        let place = steps.iter().fold(&self.0, nearest).place();
        Failure {
            message: format!("{} (from the template at {place})", failure.message),
            ..failure
        }
    }

    /// Gives what the stack's inline layers applied their places in the template.
    pub fn relocate(&self, stack: &ValueStack, rendered: &mut Rendered) {
        for applied in &mut rendered.applied {
            let Position::Layers(index) = applied.layer else { continue };
            let layer = stack.spec.layers.get(index);
            let Some(layer) = layer.filter(|layer| layer.values.is_some()) else { continue };
            let from = layer.from_path.as_ref().and_then(|path| path.parse::<Path>().ok());
            let values = [key("spec"), key("layers"), Step::Index(index), key("values")];
            let steps = values.iter().chain(from.iter().flat_map(Path::steps));
            let written = steps.fold(&self.0, nearest);
            // Layers are told apart by the address of their origin.
            let origin = Arc::new(Origin::clone(&self.0.origin));
            applied.values = relocated(&applied.values, written, &origin);
        }
    }
}

fn key(name: &str) -> Step {
    Step::Key(name.into())
}

/// What is inside YAML text, or comes from one of the stack's own expressions, has no node in the
/// template. The one that holds it stands for it.
fn nearest<'a>(parent: &'a Node, step: &Step) -> &'a Node {
    let child = match step {
        Step::Index(index) => parent.as_list().and_then(|items| items.get(*index)),
        Step::Key(key) => entries(parent).get(&**key).copied(),
    };
    child.unwrap_or(parent)
}

fn entries(node: &Node) -> HashMap<String, &Node> {
    node.as_map().into_iter().flatten().map(|(key, child)| (bare(key), child)).collect()
}

fn relocated(node: &Node, written: &Node, origin: &Arc<Origin>) -> Node {
    let value = match &node.value {
        Value::Map(map) => {
            let known = entries(written);
            let entries = map.iter().map(|(key, child)| {
                (key.clone(), relocated(child, known.get(&**key).unwrap_or(&written), origin))
            });
            Value::Map(Arc::new(entries.collect()))
        }
        Value::List(items) => {
            let item = |(at, item)| relocated(item, nearest(written, &Step::Index(at)), origin);
            Value::List(Arc::new(items.iter().enumerate().map(item).collect()))
        }
        scalar => scalar.clone(),
    };
    Node { value, origin: origin.clone(), line: written.line, secret: node.secret }
}
