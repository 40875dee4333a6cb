//! This module checks that a layer stays within the paths that it may set.

use super::{Error, ErrorKind, Node, Path, PathPattern, Step};

/// This checks, before merging `over` into `base` at `target`, that it changes nothing outside
/// `allowed`. On its way to an allowed path a layer may create maps where there is nothing or null;
/// it may not null or replace a parent.
pub fn check_allowed(
    base: &Node,
    target: Option<&Path>,
    over: &Node,
    allowed: &[PathPattern],
) -> Result<(), Error> {
    let steps = target.map(Path::steps).unwrap_or_default();
    Check { allowed, path: Path::default() }.walk(Some(base), steps, over)
}

struct Check<'a> {
    allowed: &'a [PathPattern],
    path: Path,
}

impl Check<'_> {
    /// `target` is what remains of the way to where `over` goes.
    fn walk(&mut self, base: Option<&Node>, target: &[Step], over: &Node) -> Result<(), Error> {
        if self.allowed.iter().any(|pattern| pattern.covers(&self.path)) {
            return Ok(());
        }
        let is_map = base.is_some_and(|base| base.as_map().is_some());
        let takes_keys = is_map || base.is_none_or(Node::is_null);
        if let Some((step, rest)) = target.split_first() {
            let fits = match step {
                Step::Key(_) => takes_keys,
                // A new list would hide the chart's, and padding would add items.
                Step::Index(index) => {
                    base.and_then(Node::as_list).is_some_and(|l| *index <= l.len())
                }
            };
            return if fits { self.enter(base, step, rest, over) } else { Err(self.refusal(over)) };
        }
        let is_parent = || self.allowed.iter().any(|pattern| pattern.reaches_below(&self.path));
        match over.as_map() {
            Some(map) if map.is_empty() && (is_map || base.is_none() && is_parent()) => Ok(()),
            Some(map) if !map.is_empty() && takes_keys => map
                .iter()
                .try_for_each(|(key, node)| self.enter(base, &Step::Key(key.clone()), &[], node)),
            _ => Err(self.refusal(over)),
        }
    }

    fn enter(
        &mut self,
        base: Option<&Node>,
        step: &Step,
        target: &[Step],
        over: &Node,
    ) -> Result<(), Error> {
        self.path.push(step.clone());
        self.walk(base.and_then(|base| step.get(base)), target, over)?;
        self.path.pop();
        Ok(())
    }

    fn refusal(&self, over: &Node) -> Error {
        let allowed: Vec<String> = self.allowed.iter().map(PathPattern::to_string).collect();
        let message = format!(
            "this layer may not set or replace {}; remove that, or add it to allowedPaths [{}]",
            self.path.in_words(),
            allowed.join(", ")
        );
        Error::at(ErrorKind::NotAllowed, over, message)
    }
}
