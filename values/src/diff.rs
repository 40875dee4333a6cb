//! This module finds the paths at which two trees differ.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Node, Path, Step, Value};

/// An added value has no `old`, a removed one has no `new`, and a replaced one has both.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub path: Path,
    pub old: Option<Node>,
    pub new: Option<Node>,
}

/// The changes come in the order of the output. Maps are compared key by key and lists of one
/// length item by item; anything else changes whole.
pub fn diff(old: &Node, new: &Node) -> Vec<Change> {
    let mut changes = Vec::new();
    compare(Some(old), Some(new), &mut Path::default(), &mut changes);
    changes
}

fn compare(old: Option<&Node>, new: Option<&Node>, path: &mut Path, changes: &mut Vec<Change>) {
    let mut enter = |step: Step, old: Option<&Node>, new: Option<&Node>| {
        path.push(step);
        compare(old, new, path, changes);
        path.pop();
    };
    match (old.map(|node| &node.value), new.map(|node| &node.value)) {
        (Some(Value::Map(old)), Some(Value::Map(new))) if !Arc::ptr_eq(old, new) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                enter(Step::Key(key.clone()), old.get(key), new.get(key));
            }
        }
        (Some(Value::List(old)), Some(Value::List(new)))
            if !Arc::ptr_eq(old, new) && old.len() == new.len() =>
        {
            for (index, (old, new)) in old.iter().zip(new.iter()).enumerate() {
                enter(Step::Index(index), Some(old), Some(new));
            }
        }
        _ if old == new => {}
        _ => changes.push(Change { path: path.clone(), old: old.cloned(), new: new.cloned() }),
    }
}
