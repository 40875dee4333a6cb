//! A map keeps its keys in byte order, which is the order of the output.
//!
//! Most maps in values have two or three keys, for which a B-tree's block of eleven would make up
//! most of a tree's memory. So a small map is a sorted list.

use std::collections::BTreeMap;
use std::fmt;

use either::Either;
use smol_str::SmolStr;

use super::Node;

/// Beyond this, inserting into a list would take time that grows with its square.
const LARGEST_LIST: usize = 64;

type Key = SmolStr;

#[derive(Clone)]
pub struct Map(Either<Vec<(Key, Node)>, BTreeMap<Key, Node>>);

use Either::{Left as List, Right as Tree};

impl Map {
    pub fn new() -> Self {
        Self(List(Vec::new()))
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().either(Vec::len, BTreeMap::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.0 {
            List(list) => position(list, key).ok().map(|at| &list[at].1),
            Tree(tree) => tree.get(key),
        }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        match &mut self.0 {
            List(list) => position(list, key).ok().map(|at| &mut list[at].1),
            Tree(tree) => tree.get_mut(key),
        }
    }

    pub fn insert(&mut self, key: Key, node: Node) -> Option<Node> {
        match self.with_room() {
            List(list) => match position(list, &key) {
                Ok(at) => Some(std::mem::replace(&mut list[at].1, node)),
                Err(at) => {
                    list.insert(at, (key, node));
                    None
                }
            },
            Tree(tree) => tree.insert(key, node),
        }
    }

    pub fn get_or_insert_with(&mut self, key: Key, node: impl FnOnce() -> Node) -> &mut Node {
        match self.with_room() {
            List(list) => {
                let at = position(list, &key).unwrap_or_else(|at| {
                    list.insert(at, (key, node()));
                    at
                });
                &mut list[at].1
            }
            Tree(tree) => tree.entry(key).or_insert_with(node),
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        match &mut self.0 {
            List(list) => position(list, key).ok().map(|at| list.remove(at).1),
            Tree(tree) => tree.remove(key),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Key, &mut Node) -> bool) {
        match &mut self.0 {
            List(list) => list.retain_mut(|(key, node)| keep(key, node)),
            Tree(tree) => tree.retain(keep),
        }
    }

    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Key> + ExactSizeIterator + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Node> + ExactSizeIterator + Clone {
        self.iter().map(|(_, node)| node)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        let entries = self.0.as_mut();
        entries.map_either(|list| list.iter_mut().map(|(_, node)| node), BTreeMap::values_mut)
    }

    pub(super) fn shrink_to_fit(&mut self) {
        if let List(list) = &mut self.0 {
            list.shrink_to_fit();
        }
    }

    /// This estimates the bytes that the entries take, less what they point to.
    pub(super) fn weight(&self) -> usize {
        // A B-tree fills about two thirds of its blocks.
        self.0.as_ref().either(Vec::capacity, |tree| tree.len() * 3 / 2) * size_of::<(Key, Node)>()
    }

    fn with_room(&mut self) -> &mut Either<Vec<(Key, Node)>, BTreeMap<Key, Node>> {
        if let List(list) = &mut self.0
            && list.len() >= LARGEST_LIST
        {
            self.0 = Tree(std::mem::take(list).into_iter().collect());
        }
        &mut self.0
    }
}

fn position(list: &[(Key, Node)], key: &str) -> Result<usize, usize> {
    list.binary_search_by(|(held, _)| (**held).cmp(key))
}

impl Default for Map {
    fn default() -> Self {
        Self::new()
    }
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other)
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}

impl Extend<(Key, Node)> for Map {
    fn extend<I: IntoIterator<Item = (Key, Node)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, node)| _ = self.insert(key, node));
    }
}

impl FromIterator<(Key, Node)> for Map {
    fn from_iter<I: IntoIterator<Item = (Key, Node)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map.shrink_to_fit();
        map
    }
}

impl<const N: usize> From<[(Key, Node); N]> for Map {
    fn from(entries: [(Key, Node); N]) -> Self {
        entries.into_iter().collect()
    }
}

impl IntoIterator for Map {
    type Item = (Key, Node);
    type IntoIter =
        Either<std::vec::IntoIter<(Key, Node)>, std::collections::btree_map::IntoIter<Key, Node>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.map_either(Vec::into_iter, BTreeMap::into_iter)
    }
}

type Split<'a> = fn(&'a (Key, Node)) -> (&'a Key, &'a Node);

impl<'a> IntoIterator for &'a Map {
    type Item = (&'a Key, &'a Node);
    type IntoIter = Either<
        std::iter::Map<std::slice::Iter<'a, (Key, Node)>, Split<'a>>,
        std::collections::btree_map::Iter<'a, Key, Node>,
    >;

    fn into_iter(self) -> Self::IntoIter {
        let split: Split<'a> = |(key, node)| (key, node);
        self.0.as_ref().map_either(|list| list.iter().map(split), BTreeMap::iter)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn it_agrees_with_a_b_tree_on_both_sides_of_the_switch() {
        let (mut map, mut model) = (Map::new(), BTreeMap::new());
        for line in 0..600 {
            let key: Key = (line * 37 % 101).to_string().into();
            let node = Node { line, ..Node::empty_map(Arc::default()) };
            match line % 5 {
                0 => assert_eq!(map.remove(&key).map(|node| node.line), model.remove(&key)),
                1 => {
                    let held = map.get_or_insert_with(key.clone(), || node).line;
                    assert_eq!(held, *model.entry(key).or_insert(line));
                }
                _ => {
                    map.insert(key.clone(), node);
                    model.insert(key, line);
                }
            }
            assert!(map.iter().map(|(key, node)| (key, &node.line)).eq(&model));
        }
        assert!(map.0.is_right());
    }
}
