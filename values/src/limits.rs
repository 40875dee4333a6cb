//! Limits bound how large one file's tree may grow.

use super::Node;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Limits {
    /// This many collections may lie inside one another.
    pub depth: usize,
    /// A tree may hold this many values. An alias counts as all that it stands for.
    pub nodes: usize,
}

impl Limits {
    pub fn check_depth(&self, depth: usize) -> Result<(), String> {
        if depth <= self.depth {
            return Ok(());
        }
        Err(format!(
            "values are nested more than {} deep; flatten them, or raise --max-depth",
            self.depth
        ))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { depth: 200, nodes: 1_000_000 }
    }
}

/// Repeated text counts as one node for this many bytes, or a few aliases of a long string would
/// be a small tree that no one can print.
const BYTES_PER_NODE: usize = 16;

/// A size is what a subtree amounts to when it is written out.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub nodes: usize,
    /// Keys and strings take this many bytes.
    pub text: usize,
    /// Collections are nested this deep.
    pub height: usize,
}

impl Size {
    pub fn of(node: &Node) -> Self {
        let keys = node.as_map().map(|map| map.keys().map(|key| key.len()).sum());
        let text = keys.or(node.as_str().map(str::len)).unwrap_or(0);
        let is_collection = keys.is_some() || node.as_list().is_some();
        let own = Self { nodes: 1, text, height: usize::from(is_collection) };
        node.children().map(Self::of).fold(own, |sum, child| Self {
            nodes: sum.nodes + child.nodes,
            text: sum.text + child.text,
            height: sum.height.max(child.height + 1),
        })
    }
}

/// A budget counts how much of the limits a growing tree has used. Its errors are messages.
pub(super) struct Budget {
    limits: Limits,
    nodes: usize,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits, nodes: 0 }
    }

    pub fn spend(&mut self, nodes: usize) -> Result<(), String> {
        self.nodes = self.nodes.saturating_add(nodes);
        if self.nodes <= self.limits.nodes {
            return Ok(());
        }
        Err(format!(
            "more than {} values once aliases are expanded; use fewer aliases or split the file, or raise --max-nodes",
            self.limits.nodes
        ))
    }

    /// This pays for a subtree that is not written out where it stands, inside `depth` collections.
    pub fn spend_on_copy(&mut self, size: Size, depth: usize) -> Result<(), String> {
        self.reach(depth + size.height)?;
        self.spend(size.nodes + size.text / BYTES_PER_NODE)
    }

    pub fn reach(&self, depth: usize) -> Result<(), String> {
        self.limits.check_depth(depth)
    }
}
