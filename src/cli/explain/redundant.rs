//! `explain --redundant` lists the lines that only repeat what earlier layers set.
//!
//! All of them can be deleted at once. A line that any of the stacks needs is never listed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::located;
use crate::api::{Failure, ObjectId};
use crate::cli::streams::{self, Output};
use crate::cli::style::{self, Palette, Tint};
use crate::cli::{Outcome, manifests, status};
use crate::render::Rendered;
use crate::values::{Indexes, ListRule, Node, Path, Step, Strategy, Value};
use crate::workspace::local::Local;

const PREVIEW_LENGTH: usize = 60;

/// A line is known by its source, file and number. The source lacks its namespace, which only
/// readers elsewhere name. Inline values have no lines, so they go by path.
type Line = (String, String, u32, Path);

/// In a list of a layer's keys, each is followed by its descendants.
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
            let is_redundant = keys[..=key.descendants].iter().all(|it| !needed.contains(&it.line));
            if is_redundant {
                found.entry(&key.line).or_insert(key);
            }
            keys = &keys[if is_redundant { key.descendants + 1 } else { 1 }..];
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
            let setting =
                format!("{path}: {}", style::shorten(&style::inline(node), PREVIEW_LENGTH));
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
    let (mut root, mut indexes) = (Node::empty_map(Arc::default()), Indexes::default());
    let mut walk = Walk { rules: &rendered.rules, path: Path::default(), keys: Vec::new() };
    for applied in &rendered.applied {
        walk.path = applied.target.clone().unwrap_or_default();
        walk.children(&applied.values, walk.path.get(&root), None);
        applied.merge_into(&mut root, &rendered.rules, &mut indexes, &mut |_, _| {})?;
    }
    Ok(walk.keys)
}

struct Walk<'a> {
    rules: &'a [ListRule],
    path: Path,
    keys: Vec<Key>,
}

impl Walk<'_> {
    /// This records the keys inside `set`, and tells whether merging it leaves `before` as it is.
    /// An item needs its `merge_key` for as long as it needs any other.
    fn children(&mut self, set: &Node, before: Option<&Node>, merge_key: Option<&str>) -> bool {
        match &set.value {
            Value::Map(map) => {
                let mut entries = Vec::from_iter(map.iter());
                entries.sort_by_key(|(name, _)| merge_key == Some(name));
                let mut repeats = before.is_some_and(|before| before.as_map().is_some());
                for (name, node) in entries {
                    let old = before.filter(|_| repeats || merge_key != Some(name));
                    let old = old.and_then(|old| old.get(name));
                    repeats &= self.key(Step::Key(name.clone()), node, old, None);
                }
                repeats
            }
            Value::List(items) => self.items(items, before.and_then(Node::as_list)),
            _ => before == Some(set),
        }
    }

    fn items(&mut self, items: &[Node], before: Option<&[Node]>) -> bool {
        let rule = ListRule::at(self.rules, &self.path);
        let mut matches = HashMap::new();
        match rule.map(|rule| (rule.strategy, rule)) {
            None | Some((Strategy::Replace, _)) if before == Some(items) => return true,
            None | Some((Strategy::Replace, _)) if items.is_empty() => return false,
            Some((Strategy::Merge, rule)) => {
                let wanted = HashSet::<_>::from_iter(items.iter().map(|item| rule.identity(item)));
                let earlier = before.into_iter().flatten().map(|old| (rule.identity(old), old));
                matches.extend(earlier.filter(|(identity, _)| wanted.contains(identity)));
            }
            // Such a list is needed whole. Its items are recorded since they may be anchors.
            _ => {}
        }
        let mut repeats = before.is_some();
        for (index, item) in items.iter().enumerate() {
            let old = rule.and_then(|rule| matches.remove(&rule.identity(item)));
            repeats &=
                self.key(Step::Index(index), item, old, rule.and_then(|it| it.key.as_deref()));
        }
        repeats
    }

    fn key(
        &mut self,
        step: Step,
        set: &Node,
        before: Option<&Node>,
        merge_key: Option<&str>,
    ) -> bool {
        self.path.push(step);
        let (origin, position) = (&set.origin, self.keys.len());
        let mut parts = origin.source.split('/');
        let source = [parts.next(), parts.next_back()].map(Option::unwrap_or_default).join("/");
        let within = if set.line == 0 { self.path.clone() } else { Path::default() };
        let line = (source, origin.file.clone(), set.line, within);
        let (path, node) = (self.path.clone(), set.clone());
        self.keys.push(Key { line, path, node, repeats: false, descendants: 0 });
        // That a value equals a secret is itself secret.
        let is_secret =
            || set.has_secret() || set.as_map().is_none() && before.is_some_and(Node::has_secret);
        let repeats = self.children(set, before, merge_key) && !is_secret();
        self.keys[position].repeats = repeats;
        self.keys[position].descendants = self.keys.len() - position - 1;
        self.path.pop();
        repeats
    }
}
