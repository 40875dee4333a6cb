//! One tree over another: Helm's rule, and the rules for lists that a stack may add.

use std::collections::HashMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::{Error, ErrorKind, Node, Path, PathPattern, Step, Value};

/// The key by which an item asks to remove its match.
const PATCH: &str = "$patch";

/// How many nulls a target path may add to lists in order to reach its indexes.
const MAX_PADDING: usize = 1000;

/// How the lists at `path` combine. Where several rules match, the last applies.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ListRule {
    pub path: PathPattern,
    pub strategy: Strategy,
    /// The field that identifies an item, for [`Strategy::Merge`].
    pub key: Option<String>,
}

impl ListRule {
    /// The one of `rules` that applies at `path`.
    pub fn at<'a>(rules: &'a [Self], path: &Path) -> Option<&'a Self> {
        rules.iter().rfind(|rule| rule.path.matches(path))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Strategy {
    Replace,
    Append,
    Prepend,
    Merge,
}

/// Maps merge, and any other value replaces, null too. Only the maps and lists that change are
/// copied. After an error `base` is half merged.
pub fn merge(base: &mut Node, over: &Node, rules: &[ListRule]) -> Result<(), Error> {
    Merger { rules, path: Path::default() }.merge(base, over)
}

/// Merges `over` into what is at `path`. As with `helm --set`, missing maps and lists are made,
/// and a list is padded with nulls up to the index.
pub fn merge_at(
    base: &mut Node,
    path: &Path,
    over: &Node,
    rules: &[ListRule],
) -> Result<(), Error> {
    Merger { rules, path: Path::default() }.descend(base, path.steps(), over, MAX_PADDING)
}

fn merge_as_helm(base: &mut Node, over: &Node) {
    match (&mut base.value, &over.value) {
        (Value::Map(ours), Value::Map(theirs))
            if theirs.is_empty() || Arc::ptr_eq(ours, theirs) => {}
        (Value::Map(ours), Value::Map(theirs)) if !ours.is_empty() => {
            let ours = Arc::make_mut(ours);
            for (key, node) in theirs.iter() {
                match ours.get_mut(key) {
                    Some(held) => merge_as_helm(held, node),
                    None => _ = ours.insert(key.clone(), node.clone()),
                }
            }
        }
        _ => *base = over.clone(),
    }
}

struct Merger<'a> {
    rules: &'a [ListRule],
    path: Path,
}

impl<'a> Merger<'a> {
    fn rule(&self) -> Option<&'a ListRule> {
        ListRule::at(self.rules, &self.path)
    }

    fn merge(&mut self, base: &mut Node, over: &Node) -> Result<(), Error> {
        if let Some(rule) = self.rule() {
            return self.merge_by_rule(base, over, rule);
        }
        let rules_below = self.rules.iter().any(|rule| rule.path.reaches_below(&self.path));
        match &over.value {
            // New subtrees are walked as well, so that rules apply to a first layer too.
            Value::Map(theirs) if rules_below && !theirs.is_empty() => {
                if base.as_map().is_none_or(|ours| ours.is_empty()) {
                    *base = over.with_value(Value::Map(Arc::default()));
                }
                for (key, node) in theirs.iter() {
                    let step = Step::Key(key.clone());
                    self.merge_child(slot(base, &step, node), node, step)?;
                }
            }
            Value::List(theirs) if rules_below => {
                *base = over.with_value(Value::List(Arc::new(self.new_items(theirs, 0)?)));
            }
            _ => merge_as_helm(base, over),
        }
        Ok(())
    }

    fn merge_child(&mut self, base: &mut Node, over: &Node, step: Step) -> Result<(), Error> {
        self.path.push(step);
        self.merge(base, over)?;
        self.path.pop();
        Ok(())
    }

    /// `items` as they enter a list from index `first` on.
    fn new_items(&mut self, items: &[Node], first: usize) -> Result<Vec<Node>, Error> {
        let enter = |(item, index): (&Node, usize)| {
            let mut node = item.with_value(Value::Null);
            self.merge_child(&mut node, item, Step::Index(index)).map(|()| node)
        };
        items.iter().zip(first..).map(enter).collect()
    }

    fn merge_by_rule(
        &mut self,
        base: &mut Node,
        over: &Node,
        rule: &ListRule,
    ) -> Result<(), Error> {
        let theirs = match &over.value {
            Value::List(items) => items,
            Value::Null => {
                *base = over.clone();
                return Ok(());
            }
            _ => return Err(self.not_a_list(over, rule)),
        };
        let mut items = match &mut base.value {
            Value::List(_) if rule.strategy == Strategy::Replace => Vec::new(),
            Value::List(items) => Arc::unwrap_or_clone(std::mem::take(items)),
            Value::Null => Vec::new(),
            _ => return Err(self.not_a_list(base, rule)),
        };
        // Which items are left may have been decided by a secret layer.
        let secret = over.secret || base.secret && rule.strategy != Strategy::Replace;
        match rule.strategy {
            Strategy::Replace | Strategy::Append => {
                items.extend(self.new_items(theirs, items.len())?);
            }
            Strategy::Prepend => drop(items.splice(..0, self.new_items(theirs, 0)?)),
            Strategy::Merge => items = self.merge_by_key(items, theirs, rule)?,
        }
        *base = Node { secret, ..over.with_value(Value::List(Arc::new(items))) };
        Ok(())
    }

    fn merge_by_key(
        &mut self,
        ours: Vec<Node>,
        theirs: &[Node],
        rule: &ListRule,
    ) -> Result<Vec<Node>, Error> {
        let mut positions = HashMap::with_capacity(ours.len() + theirs.len());
        for (position, item) in ours.iter().enumerate() {
            positions.insert(self.identity(item, rule)?, position);
        }
        // A deleted item leaves a gap until the end, so that positions hold.
        let mut items: Vec<Option<Node>> = ours.into_iter().map(Some).collect();
        for item in theirs {
            let identity = self.identity(item, rule)?;
            if asks_for_deletion(item)? {
                if let Some(position) = positions.remove(&identity) {
                    items[position] = None;
                }
                continue;
            }
            let position = *positions.entry(identity).or_insert_with(|| {
                items.push(None);
                items.len() - 1
            });
            let ours = items[position].get_or_insert_with(|| item.with_value(Value::Null));
            self.merge_child(ours, item, Step::Index(position))?;
        }
        Ok(items.into_iter().flatten().collect())
    }

    fn identity(&self, item: &Node, rule: &ListRule) -> Result<Identity, Error> {
        let key = rule.key.as_deref().unwrap_or_default();
        let path = &self.path;
        let message = match item.get(key).map(|node| &node.value) {
            Some(Value::String(text)) => return Ok(Identity::Text(text.clone())),
            Some(Value::Number(number)) => return Ok(Identity::Literal(number.to_string())),
            Some(Value::Bool(flag)) => return Ok(Identity::Literal(flag.to_string())),
            Some(Value::List(_) | Value::Map(_)) => {
                format!("{path} is merged by '{key}', which must be a string, number or boolean")
            }
            _ => format!("{path} is merged by '{key}', which this item lacks; give it one"),
        };
        Err(Error::at(ErrorKind::Invalid, item, message))
    }

    fn not_a_list(&self, node: &Node, rule: &ListRule) -> Error {
        let message = format!(
            "{} is {}, but the list rule for {} needs a list or null; correct one of them",
            self.path,
            node.kind(),
            rule.path
        );
        Error::at(ErrorKind::Invalid, node, message)
    }

    fn descend(
        &mut self,
        base: &mut Node,
        steps: &[Step],
        over: &Node,
        padding_left: usize,
    ) -> Result<(), Error> {
        let Some((step, rest)) = steps.split_first() else { return self.merge(base, over) };
        self.make_room(base, step, over)?;
        let rule = self.rule();
        let padding = match (step, base.as_list(), rule) {
            (Step::Index(index), Some(items), _) => index.saturating_sub(items.len()),
            (_, _, Some(rule)) => return Err(self.not_a_list(base, rule)),
            _ => 0,
        };
        self.path.push(step.clone());
        let Some(padding_left) = padding_left.checked_sub(padding) else {
            let message =
                format!("{} is far beyond the end of its list; lower the index", self.path);
            return Err(Error::at(ErrorKind::Limit, over, message));
        };
        let child = slot(base, step, over);
        self.descend(child, rest, over, padding_left)?;
        if rule.is_some_and(|rule| rule.strategy == Strategy::Merge) && child.get(PATCH).is_some() {
            let message =
                format!("{PATCH} finds its item by key; target the list, not {}", self.path);
            return Err(Error::at(ErrorKind::Invalid, over, message));
        }
        self.path.pop();
        Ok(())
    }

    /// Makes `base` the kind of collection that `step` enters. Like Helm, this discards no value
    /// but a list item that must become a map.
    fn make_room(&self, base: &mut Node, step: &Step, over: &Node) -> Result<(), Error> {
        let is_item = matches!(self.path.steps().last(), Some(Step::Index(_)));
        let empty = match (step, &base.value) {
            (Step::Key(_), Value::Map(_)) | (Step::Index(_), Value::List(_)) => return Ok(()),
            (Step::Index(_), Value::Null) => Value::List(Arc::default()),
            (Step::Key(_), _) if is_item || base.is_null() => Value::Map(Arc::default()),
            _ => {
                let message = format!(
                    "cannot set {}, because {} is {} ({}); correct the target path",
                    self.path.join(step.clone()),
                    self.path.in_words(),
                    base.kind(),
                    base.place()
                );
                return Err(Error::at(ErrorKind::Invalid, over, message));
            }
        };
        *base = over.with_value(empty);
        Ok(())
    }
}

/// The value of an item's key. `80` and `"80"` differ.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Text(SmolStr),
    Literal(String),
}

fn asks_for_deletion(item: &Node) -> Result<bool, Error> {
    match item.get(PATCH) {
        None => Ok(false),
        Some(patch) if patch.as_str() == Some("delete") => Ok(true),
        Some(patch) => {
            let message = format!("{PATCH} can only be 'delete'; correct or remove it");
            Err(Error::at(ErrorKind::Invalid, patch, message))
        }
    }
}

/// The child of `parent` at `step`, added as a null from `source`'s place if it is missing.
/// `parent` is the collection that `step` enters.
fn slot<'a>(parent: &'a mut Node, step: &Step, source: &Node) -> &'a mut Node {
    let null = || source.with_value(Value::Null);
    match (&mut parent.value, step) {
        (Value::Map(map), Step::Key(key)) => {
            Arc::make_mut(map).get_or_insert_with(key.clone(), null)
        }
        (Value::List(items), Step::Index(index)) => {
            let items = Arc::make_mut(items);
            items.resize_with(items.len().max(index + 1), null);
            &mut items[*index]
        }
        _ => unreachable!("the callers make the parent fit the step"),
    }
}
