//! `explain --redundant`: lines that only repeat what earlier layers set.
//!
//! All of them can be deleted at once. A line that any of the stacks needs is never listed.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::{located, trace};
use crate::api::{Failure, ObjectId};
use crate::cli::streams::{self, Output};
use crate::cli::style::{self, Palette, Tint};
use crate::cli::{Outcome, manifests, status};
use crate::render::Rendered;
use crate::values::{ListRule, Node, Path, Step, Strategy};
use crate::workspace::local::Local;

const GLIMPSE: usize = 60;

/// A source without its namespace, which only readers elsewhere name; a file; a line. Inline values
/// have no lines, so they go by path.
type Line = (String, String, u32, Path);

/// One key of a layer. Those below it follow.
struct Key {
    line: Line,
    path: Path,
    node: Node,
    repeats: bool,
    descendants: usize,
}

pub fn report(local: &Local, ids: &[ObjectId], output: Output) -> Outcome {
    let (stacks, has_failures) =
        manifests::for_each(local, ids, |id| Ok(keys(&*local.render(id)?)?));
    if has_failures {
        // A stack that fails may need any line.
        return Ok(status(true, false));
    }
    let needed: HashSet<&Line> =
        stacks.iter().flatten().filter(|key| !key.repeats).map(|key| &key.line).collect();
    let mut found = BTreeMap::new();
    for mut keys in stacks.iter().map(Vec::as_slice) {
        while let Some(key) = keys.first() {
            let is_spare = keys[..=key.descendants].iter().all(|it| !needed.contains(&it.line));
            if is_spare {
                found.entry(&key.line).or_insert(key);
            }
            keys = &keys[if is_spare { key.descendants + 1 } else { 1 }..];
        }
    }

    if output == Output::Json {
        let line = |key: &&Key| {
            let mut json = located(&key.node);
            json["path"] = key.path.to_string().into();
            json
        };
        streams::print_json(&json!({"redundant": Vec::from_iter(found.values().map(line))}))?;
    } else {
        let palette = Palette::stdout();
        let line = |Key { path, node, .. }: &Key| {
            let setting = format!("{path}: {}", style::shorten(&style::inline(node), GLIMPSE));
            let place = node.place();
            format!("{}: {}\n", palette.paint(Tint::Cyan, &place), style::printable(&setting))
        };
        streams::print(&found.values().copied().map(line).collect::<String>())?;
        let (keys, stacks) = (style::count(found.len(), "key"), style::count(ids.len(), "stack"));
        streams::say(
            Tint::Strong,
            &keys,
            format_args!("can be deleted with no effect on the {stacks} read"),
        );
    }
    Ok(status(false, false))
}

fn keys(rendered: &Rendered) -> Result<Vec<Key>, Failure> {
    let stages = trace::stages(rendered)?;
    let mut walk = Walk { rules: &rendered.rules, path: Path::default(), keys: Vec::new() };
    for (index, (applied, after)) in rendered.applied.iter().zip(&stages).enumerate() {
        walk.path = applied.target.clone().unwrap_or_default();
        let before = index.checked_sub(1).and_then(|index| walk.path.get(&stages[index]));
        walk.children(&applied.values, before, walk.path.get(after), None);
    }
    Ok(walk.keys)
}

struct Walk<'a> {
    rules: &'a [ListRule],
    path: Path,
    keys: Vec<Key>,
}

impl Walk<'_> {
    /// `identity` is the key that this item needs for as long as it has any other.
    fn children(
        &mut self,
        set: &Node,
        before: Option<&Node>,
        after: Option<&Node>,
        identity: Option<&str>,
    ) {
        for (name, node) in set.as_map().into_iter().flatten() {
            let [old, new] = [before, after].map(|map| map?.get(name));
            let old = old.filter(|_| identity != Some(name) || before == after);
            self.key(Step::Key(name.clone()), node, old, new, None);
        }
        let Some(items) = set.as_list() else { return };
        let rule = ListRule::at(self.rules, &self.path).filter(|it| it.strategy == Strategy::Merge);
        let Some(key) = rule.and_then(|rule| rule.key.as_deref()) else {
            if before != after {
                // A list that differs is needed whole, and its items may be anchors.
                let whole = |(index, item)| self.key(Step::Index(index), item, None, None, None);
                items.iter().enumerate().for_each(whole);
            }
            return;
        };
        let lists = [before, after].map(|list| list.and_then(Node::as_list).unwrap_or_default());
        let positions = lists.map(|list| trace::by_key(list, key));
        for (index, item) in items.iter().enumerate() {
            let identity = trace::identity(item, key);
            let [old, new] = [0, 1].map(|side| lists[side].get(*positions[side].get(&identity)?));
            self.key(Step::Index(index), item, old, new, Some(key));
        }
    }

    fn key(
        &mut self,
        step: Step,
        set: &Node,
        before: Option<&Node>,
        after: Option<&Node>,
        identity: Option<&str>,
    ) {
        self.path.push(step);
        // That a value equals a secret is itself secret.
        let is_secret =
            || set.has_secret() || set.as_map().is_none() && before.is_some_and(Node::has_secret);
        let repeats = before.is_some() && before == after && !is_secret();
        let (origin, position) = (&set.origin, self.keys.len());
        let mut parts = origin.source.split('/');
        let source = [parts.next(), parts.next_back()].map(Option::unwrap_or_default).join("/");
        let within = if set.line == 0 { self.path.clone() } else { Path::default() };
        let line = (source, origin.file.clone(), set.line, within);
        self.keys.push(Key {
            line,
            path: self.path.clone(),
            node: set.clone(),
            repeats,
            descendants: 0,
        });
        self.children(set, before, after, identity);
        self.keys[position].descendants = self.keys.len() - position - 1;
        self.path.pop();
    }
}
