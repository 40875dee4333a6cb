//! This module merges one tree over another, by Helm's rule and the rules for lists that a stack
//! may add.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Weak};

use smol_str::{SmolStr, ToSmolStr};

use super::{Error, ErrorKind, Node, Path, PathPattern, Step, Value};

/// An item asks to remove its match with this key.
const PATCH: &str = "$patch";

/// A target path may add this many nulls to lists in order to reach its indexes.
const MAX_PADDING: usize = 1000;

/// A rule says how the lists at `path` combine. Where several rules match, the last applies.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ListRule {
    pub path: PathPattern,
    pub strategy: Strategy,
    /// This field identifies an item, for [`Strategy::Merge`].
    pub key: Option<String>,
}

impl ListRule {
    /// This finds the rule that applies at `path`.
    pub fn at<'a>(rules: &'a [Self], path: &Path) -> Option<&'a Self> {
        rules.iter().rfind(|rule| rule.path.matches(path))
    }

    /// This returns `None` if the item's key is absent or no string, number or boolean.
    pub fn identity(&self, item: &Node) -> Option<Identity> {
        let (text, is_string) = match &item.get(self.key.as_deref()?)?.value {
            Value::String(text) => (text.clone(), true),
            Value::Number(number) => (number.to_smolstr(), false),
            Value::Bool(flag) => (flag.to_smolstr(), false),
            _ => return None,
        };
        Some(Identity { text, is_string })
    }
}

/// Items match if their keys have equal values. `80` and `"80"` differ.
#[derive(PartialEq, Eq, Hash)]
pub struct Identity {
    text: SmolStr,
    is_string: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Strategy {
    Replace,
    Append,
    Prepend,
    Merge,
}

/// The merges into one tree share this, so that a keyed list is not searched again for each layer.
///
/// An index holds only for the list that it points to. `Arc` gives a list another address if
/// anything changes it while a weak pointer is left, so a stale index is never used.
#[derive(Default)]
pub struct Indexes(HashMap<(Path, Option<String>), Index>);

type Index = (Weak<Vec<Node>>, Positions);
type Positions = HashMap<Identity, Vec<usize>>;

/// A merge tells its observer of each thing that it does at a path.
pub enum Edit<'a> {
    /// The map that holds this path gains the key. Its value is null until it is replaced.
    Added,
    /// `old` gives way to `new`, whose children may follow as edits of their own.
    Replaced { old: Node, new: &'a Node },
    /// A rule combines this list with the later one, whose file and line it takes.
    Combined,
    /// This list gains items at these indexes. They are null until they are replaced.
    Inserted(Range<usize>),
    /// This list loses these items, which had these indexes.
    Deleted(BTreeMap<usize, Node>),
}

/// Maps merge, and any other value replaces, null too. Only the maps and lists that change are
/// copied. After an error `base` is half merged.
pub fn merge(base: &mut Node, over: &Node, rules: &[ListRule]) -> Result<(), Error> {
    merge_at(base, &Path::default(), over, rules)
}

/// This merges `over` into what is at `path`. As with `helm --set`, missing maps and lists are
/// made, and a list is padded with nulls up to the index.
pub fn merge_at(
    base: &mut Node,
    path: &Path,
    over: &Node,
    rules: &[ListRule],
) -> Result<(), Error> {
    merge_observed(base, path, over, rules, &mut Indexes::default(), &mut |_, _| {})
}

/// This does what [`merge_at`] does, and tells `observer` of each edit.
pub fn merge_observed(
    base: &mut Node,
    path: &Path,
    over: &Node,
    rules: &[ListRule],
    indexes: &mut Indexes,
    observer: &mut dyn FnMut(&Path, Edit),
) -> Result<(), Error> {
    Merger { rules, indexes, observer, path: Path::default() }.descend(
        base,
        path.steps(),
        over,
        MAX_PADDING,
    )
}

struct Merger<'a> {
    rules: &'a [ListRule],
    indexes: &'a mut Indexes,
    observer: &'a mut dyn FnMut(&Path, Edit),
    path: Path,
}

impl<'a> Merger<'a> {
    fn rule(&self) -> Option<&'a ListRule> {
        ListRule::at(self.rules, &self.path)
    }

    fn report(&mut self, edit: Edit) {
        (self.observer)(&self.path, edit);
    }

    fn replace(&mut self, base: &mut Node, new: Node) {
        let old = std::mem::replace(base, new);
        self.report(Edit::Replaced { old, new: base });
    }

    fn merge(&mut self, base: &mut Node, over: &Node) -> Result<(), Error> {
        if let Some(rule) = self.rule() {
            return self.merge_by_rule(base, over, rule);
        }
        // New subtrees are walked as well, so that rules apply to a first layer too.
        let rules_below = self.rules.iter().any(|rule| rule.path.reaches_below(&self.path));
        let has_keys = base.as_map().is_some_and(|ours| !ours.is_empty());
        match &over.value {
            Value::Map(theirs) if theirs.is_empty() && base.as_map().is_some() => {}
            Value::Map(theirs) if has_keys || rules_below => {
                if !has_keys {
                    self.replace(base, over.with_value(Value::Map(Arc::default())));
                }
                for (key, node) in theirs.iter() {
                    let child = self.enter(base, Step::Key(key.clone()), node);
                    self.merge(child, node)?;
                    self.path.pop();
                }
            }
            Value::List(theirs) if rules_below => {
                self.replace(base, over.with_value(Value::List(Arc::default())));
                base.value = Value::List(Arc::new(self.new_items(theirs, 0)?));
            }
            _ => self.replace(base, over.clone()),
        }
        Ok(())
    }

    /// This takes `step` into `parent`, which must be that kind of collection. A missing child is
    /// added as a null from the place of `source`.
    fn enter<'n>(&mut self, parent: &'n mut Node, step: Step, source: &Node) -> &'n mut Node {
        let null = || source.with_value(Value::Null);
        match (&mut parent.value, &step) {
            (Value::Map(map), Step::Key(key)) => {
                self.path.push(step.clone());
                Arc::make_mut(map).get_or_insert_with(key.clone(), || {
                    self.report(Edit::Added);
                    null()
                })
            }
            (Value::List(items), &Step::Index(index)) => {
                let items = Arc::make_mut(items);
                if index >= items.len() {
                    self.report(Edit::Inserted(items.len()..index + 1));
                    items.resize_with(index + 1, null);
                }
                self.path.push(step);
                &mut items[index]
            }
            _ => unreachable!("the callers make the parent fit the step"),
        }
    }

    fn merge_child(&mut self, base: &mut Node, over: &Node, step: Step) -> Result<(), Error> {
        self.path.push(step);
        self.merge(base, over)?;
        self.path.pop();
        Ok(())
    }

    /// This applies the rules to `items`, which enter a list from index `first` on.
    fn new_items(&mut self, items: &[Node], first: usize) -> Result<Vec<Node>, Error> {
        self.report(Edit::Inserted(first..first + items.len()));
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
                self.replace(base, over.clone());
                return Ok(());
            }
            _ => return Err(self.not_a_list(over, rule)),
        };
        // Which items are left may have been decided by a secret layer.
        let secret = over.secret || base.secret && rule.strategy != Strategy::Replace;
        let (place, mut positions) = ((self.path.clone(), rule.key.clone()), None);
        let mut items = match &mut base.value {
            Value::List(items) if rule.strategy != Strategy::Replace => {
                let index = self.indexes.0.remove(&place);
                positions = index.filter(|it| it.0.as_ptr() == Arc::as_ptr(items)).map(|it| it.1);
                self.report(Edit::Combined);
                Arc::unwrap_or_clone(std::mem::take(items))
            }
            Value::List(_) | Value::Null => {
                self.replace(base, over.with_value(Value::List(Arc::default())));
                Vec::new()
            }
            _ => return Err(self.not_a_list(base, rule)),
        };
        match rule.strategy {
            Strategy::Replace | Strategy::Append => {
                items.extend(self.new_items(theirs, items.len())?);
            }
            Strategy::Prepend => drop(items.splice(..0, self.new_items(theirs, 0)?)),
            Strategy::Merge => {
                positions = self.merge_by_key(&mut items, positions, theirs, rule)?
            }
        }
        let items = Arc::new(items);
        if let Some(positions) = positions.filter(|_| rule.strategy == Strategy::Merge) {
            self.indexes.0.insert(place, (Arc::downgrade(&items), positions));
        }
        *base = Node { secret, ..over.with_value(Value::List(items)) };
        Ok(())
    }

    /// An item merges only into one of an earlier list, so items of one list never fold together.
    /// This returns the positions of the items, unless a deletion has moved them.
    fn merge_by_key(
        &mut self,
        items: &mut Vec<Node>,
        positions: Option<Positions>,
        theirs: &[Node],
        rule: &ListRule,
    ) -> Result<Option<Positions>, Error> {
        let unindexed = if positions.is_some() { &[] } else { &items[..] };
        let mut positions = positions.unwrap_or_default();
        for (position, item) in unindexed.iter().enumerate() {
            positions.entry(self.identity(item, rule)?).or_default().push(position);
        }
        let earlier = items.len();
        // A deleted item stays in the list until the end, so that positions hold.
        let (mut merged_with, mut deleted) = (HashMap::new(), BTreeMap::new());
        for item in theirs {
            let matches = positions.entry(self.identity(item, rule)?).or_default();
            let deletes = asks_for_deletion(item)?;
            match matches[..] {
                [first, second, ..] if deletes || first < earlier => {
                    let [first, second] = [first, second].map(|at| items[at].place());
                    let problem = format!("this item matches both {first} and {second}");
                    return Err(self.ambiguous(item, rule, &problem));
                }
                _ if deletes => deleted.extend(matches.pop().map(|at| (at, items[at].clone()))),
                [at] if at < earlier => {
                    if let Some(rival) = merged_with.insert(at, item) {
                        let (rival, both) = (rival.place(), items[at].place());
                        let problem = format!("this item and {rival} both match {both}");
                        return Err(self.ambiguous(item, rule, &problem));
                    }
                    self.merge_child(&mut items[at], item, Step::Index(at))?;
                }
                _ => {
                    matches.push(items.len());
                    items.extend(self.new_items(std::slice::from_ref(item), items.len())?);
                }
            }
        }
        if deleted.is_empty() {
            return Ok(Some(positions));
        }
        let mut positions = 0..;
        items.retain(|_| positions.next().is_some_and(|at| !deleted.contains_key(&at)));
        self.report(Edit::Deleted(deleted));
        Ok(None)
    }

    fn identity(&self, item: &Node, rule: &ListRule) -> Result<Identity, Error> {
        rule.identity(item).ok_or_else(|| {
            let key = rule.key.as_deref().unwrap_or_default();
            let problem = match item.get(key) {
                Some(value) if !value.is_null() => "must be a string, number or boolean",
                _ => "this item lacks; give it one",
            };
            let message = format!("{} is merged by '{key}', which {problem}", self.path);
            Error::at(ErrorKind::Invalid, item, message)
        })
    }

    fn ambiguous(&self, item: &Node, rule: &ListRule, problem: &str) -> Error {
        let (path, key) = (&self.path, rule.key.as_deref().unwrap_or_default());
        let message = format!(
            "{path} is merged by '{key}', and {problem}; merge by a key that tells them apart"
        );
        Error::at(ErrorKind::Invalid, item, message)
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
        let Some(padding_left) = padding_left.checked_sub(padding) else {
            let path = self.path.join(step.clone());
            let message = format!("{path} is far beyond the end of its list; lower the index");
            return Err(Error::at(ErrorKind::Limit, over, message));
        };
        let child = self.enter(base, step.clone(), over);
        self.descend(child, rest, over, padding_left)?;
        if rule.is_some_and(|rule| rule.strategy == Strategy::Merge) && child.get(PATCH).is_some() {
            let message =
                format!("{PATCH} finds its item by key; target the list, not {}", self.path);
            return Err(Error::at(ErrorKind::Invalid, over, message));
        }
        self.path.pop();
        Ok(())
    }

    /// This makes `base` the kind of collection that `step` enters. Like Helm, this discards no
    /// value but a list item that must become a map.
    fn make_room(&mut self, base: &mut Node, step: &Step, over: &Node) -> Result<(), Error> {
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
        self.replace(base, over.with_value(empty));
        Ok(())
    }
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
