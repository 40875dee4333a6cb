//! A trace lists each place in the merged values, with its history and the releases that hide it.

use std::sync::Arc;

use super::history::History;
use crate::cli::style::is_leaf;
use crate::render::schema::Release;
use crate::values::{ListRule, Node, Path, PathPattern, Step, Value};

/// A version is a value that stands, or stood, in some place.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub node: &'a Node,
    /// This is an index into `Rendered::applied`.
    pub stage: usize,
}

/// An entry is one place in the merged values. A collection's entry comes before those of its
/// children.
pub struct Entry<'a> {
    pub depth: usize,
    pub step: Step,
    pub now: Version<'a>,
    /// The latest comes first.
    pub overrode: Vec<Version<'a>>,
    /// `$patch: delete` took these items from this list. Each has the stage that did so.
    pub deleted: Vec<Version<'a>>,
    /// These releases give Helm these other values here.
    pub hidden: Vec<(&'a str, &'a Node)>,
}

impl Entry<'_> {
    pub fn is_leaf(&self) -> bool {
        is_leaf(self.now.node)
    }

    pub fn has_history(&self) -> bool {
        !(self.overrode.is_empty() && self.deleted.is_empty() && self.hidden.is_empty())
    }
}

/// Each release's name comes with what it has at a place, unless that is known to be the stack's.
type ReleaseValues<'a> = Vec<(&'a str, &'a Node)>;

pub fn entries<'a>(
    (root, history): &'a (Node, History),
    rules: &'a [ListRule],
    releases: &'a [Release],
    only: Option<&'a PathPattern>,
) -> Vec<Entry<'a>> {
    let theirs = releases.iter().map(|release| (release.name.as_str(), &release.values));
    let mut walk = Walk { rules, only, path: Path::default(), entries: Vec::new() };
    let now = Version { node: root, stage: history.stage };
    walk.children(now, Some(history), &theirs.collect(), None);
    walk.entries
}

struct Walk<'a> {
    rules: &'a [ListRule],
    only: Option<&'a PathPattern>,
    path: Path,
    entries: Vec<Entry<'a>>,
}

impl<'a> Walk<'a> {
    /// `merge_key` is the key by which this map was matched as a list's item.
    fn children(
        &mut self,
        parent: Version<'a>,
        history: Option<&'a History>,
        theirs: &ReleaseValues<'a>,
        merge_key: Option<&str>,
    ) {
        let child = |step: &Step, node| {
            let history = history.and_then(|history| history.get(step));
            (Version { node, stage: history.map_or(parent.stage, |it| it.stage) }, history)
        };
        for (key, node) in parent.node.as_map().into_iter().flatten() {
            let step = Step::Key(key.clone());
            let (now, history) = child(&step, node);
            match history.and_then(|history| history.overridden.first()) {
                // Later layers repeat this key only to find the item.
                Some(first) if merge_key == Some(key) => {
                    self.visit(step, version(first), None, theirs, None)
                }
                _ => self.visit(step, now, history, theirs, None),
            }
        }
        let Some(items) = parent.node.as_list() else { return };
        let merge_key = ListRule::at(self.rules, &self.path).and_then(|rule| rule.key.as_deref());
        for (index, node) in items.iter().enumerate() {
            let (now, history) = child(&Step::Index(index), node);
            self.visit(Step::Index(index), now, history, theirs, merge_key);
        }
    }

    fn visit(
        &mut self,
        step: Step,
        now: Version<'a>,
        history: Option<&'a History>,
        theirs: &ReleaseValues<'a>,
        merge_key: Option<&str>,
    ) {
        self.path.push(step.clone());
        let is_wanted = self.only.is_none_or(|only| only.covers(&self.path));
        if is_wanted || self.only.is_some_and(|only| only.reaches_below(&self.path)) {
            let theirs = theirs.iter().filter_map(|(name, node)| Some((*name, step.get(node)?)));
            let (below, hidden) = (theirs.filter(|(_, node)| !is_same(node, now.node)))
                .partition(|(_, node)| is_edit_of(node, now.node));
            let overrode =
                history.iter().flat_map(|it| &it.overridden).rev().map(version).collect();
            let deleted = history.iter().flat_map(|it| &it.deleted).rev().map(version).collect();
            let depth = self.path.steps().len() - 1;
            self.entries.push(Entry { depth, step, now, overrode, deleted, hidden });
            let length = self.entries.len();
            self.children(now, history, &below, merge_key);
            // On the way to a key that is absent, only what may have removed it is of interest.
            if !is_wanted && self.entries.len() == length {
                self.entries.pop_if(|entry| entry.overrode.iter().all(|it| is_leaf(it.node)));
            }
        }
        self.path.pop();
    }
}

fn version((node, stage): &(Node, usize)) -> Version<'_> {
    Version { node, stage: *stage }
}

/// The same nodes are not just equal, but were written in the same place.
fn is_same(a: &Node, b: &Node) -> bool {
    match (&a.value, &b.value) {
        (Value::Map(a), Value::Map(b)) => Arc::ptr_eq(a, b),
        (Value::List(a), Value::List(b)) => Arc::ptr_eq(a, b),
        _ => is_from_same_line(a, b) && a == b,
    }
}

fn is_from_same_line(a: &Node, b: &Node) -> bool {
    Arc::ptr_eq(&a.origin, &b.origin) && a.line == b.line
}

/// This tells whether a release's value keeps the stack's children, less those that it sets itself.
fn is_edit_of(theirs: &Node, ours: &Node) -> bool {
    match (&theirs.value, &ours.value) {
        (Value::Map(_), Value::Map(_)) => true,
        (Value::List(_), Value::List(_)) => is_from_same_line(theirs, ours),
        _ => false,
    }
}
