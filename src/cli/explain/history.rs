//! A stack's layers are merged again, to record what happens at each place.

use std::collections::HashMap;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::api::Failure;
use crate::render::Rendered;
use crate::values::{Edit, Indexes, Node, Step};

/// A history has the shape of the merged values, but only where a merge entered them. It holds only
/// what left the tree, so it is no larger than the layers.
#[derive(Default)]
pub struct History {
    /// This is the index in `Rendered::applied` of what set the value. A child with no history of
    /// its own came with it.
    pub stage: usize,
    /// Each of these earlier values has the stage that set it. The oldest comes first.
    pub overridden: Vec<(Node, usize)>,
    /// Each of these items has the stage that deleted it.
    pub deleted: Vec<(Node, usize)>,
    keys: HashMap<SmolStr, History>,
    items: Vec<History>,
}

/// This returns the merged values with their history.
pub fn replay(rendered: &Rendered) -> Result<(Node, History), Failure> {
    let (mut root, mut history) = (Node::empty_map(Arc::default()), History::default());
    let mut indexes = Indexes::default();
    for (stage, applied) in rendered.applied.iter().enumerate() {
        applied.merge_into(&mut root, &rendered.rules, &mut indexes, &mut |path, edit| {
            path.steps().iter().fold(&mut history, History::enter).record(edit, stage);
        })?;
    }
    Ok((root, history))
}

impl History {
    fn since(stage: usize) -> Self {
        Self { stage, ..Self::default() }
    }

    pub fn get(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::Key(key) => self.keys.get(key),
            Step::Index(index) => self.items.get(*index),
        }
    }

    fn enter(&mut self, step: &Step) -> &mut Self {
        let stage = self.stage;
        match step {
            Step::Key(key) => self.keys.entry(key.clone()).or_insert_with(|| Self::since(stage)),
            Step::Index(index) => &mut self.items_up_to(index + 1)[*index],
        }
    }

    fn items_up_to(&mut self, length: usize) -> &mut Vec<Self> {
        let stage = self.stage;
        self.items.resize_with(length.max(self.items.len()), || Self::since(stage));
        &mut self.items
    }

    fn record(&mut self, edit: Edit, stage: usize) {
        match edit {
            Edit::Added | Edit::Combined => self.stage = stage,
            Edit::Replaced { old, new } => {
                // A value of this very stage is the null that a new place starts with.
                let is_filled = old.as_map().is_some() && new.as_map().is_some();
                if self.stage != stage && !is_filled {
                    self.overridden.push((old, self.stage));
                }
                (self.stage, self.keys, self.items) = (stage, HashMap::new(), Vec::new());
            }
            Edit::Inserted(indexes) => {
                let at = indexes.start;
                self.items_up_to(at).splice(at..at, indexes.map(|_| Self::since(stage)));
            }
            Edit::Deleted(gone) => {
                let mut indexes = 0..;
                self.items.retain(|_| indexes.next().is_some_and(|at| !gone.contains_key(&at)));
                self.deleted.extend(gone.into_values().rev().map(|item| (item, stage)));
            }
        }
    }
}
