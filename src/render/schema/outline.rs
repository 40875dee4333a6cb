//! Says which parts of a JSON Schema speak of which values, which the validator does not tell.
//!
//! The gate needs that to know a map's keys, and to refuse a schema whose references multiply
//! before the validator spends years on it.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};

use super::graph::{Edge, Graph, Id, Kind, PATTERN_BYTES, ROOT};
use crate::values::{Node, Value};

/// One check may apply subschemas to values this often, and nest them this deep.
const MOST_STEPS: usize = 5_000_000;
const MOST_NESTED: usize = 600;

/// An outline has a shape for each subschema of the graph.
pub struct Outline(Vec<Shape>);

#[derive(Default)]
struct Shape {
    /// These subschemas apply to the same value.
    in_place: Vec<Id>,
    properties: BTreeMap<String, Id>,
    /// A pattern that does not compile here is taken to match.
    patterns: Vec<(Option<Regex>, Id)>,
    other_keys: Vec<Id>,
    /// These apply to an item at some position, and here they count for all items.
    items: Vec<Id>,
    /// The schema says that keys beyond `properties` are welcome.
    open: bool,
}

impl Outline {
    pub fn new(graph: &Graph) -> Self {
        let shapes = graph.subschemas.iter().enumerate().map(|(id, subschema)| {
            let mut shape = match subschema.kind {
                // Rules that cannot be seen from here may know any key, at any depth.
                Kind::MetaSchema | Kind::Unchecked => {
                    Shape { other_keys: vec![id], items: vec![id], open: true, ..Shape::default() }
                }
                kind => Shape { open: kind == Kind::Open, ..Shape::default() },
            };
            subschema.edges.iter().for_each(|edge| shape.add(edge, graph));
            shape
        });
        Self(shapes.collect())
    }

    /// Says whether validating `values` would end in reasonable time and stack.
    pub fn is_affordable(&self, values: &Node) -> bool {
        let mut steps = MOST_STEPS;
        self.spend(ROOT, values, MOST_NESTED, &mut steps).is_some()
    }

    fn spend(&self, id: Id, node: &Node, depth: usize, steps: &mut usize) -> Option<()> {
        let shape = &self.0[id];
        let depth = depth.checked_sub(1)?;
        *steps = steps.checked_sub(1)?;
        shape.in_place.iter().try_for_each(|id| self.spend(*id, node, depth, steps))?;
        match &node.value {
            Value::Map(map) => map.iter().try_for_each(|(key, child)| {
                *steps = steps.checked_sub(1 + shape.patterns.len())?;
                shape.for_key(key).try_for_each(|id| self.spend(id, child, depth, steps))
            }),
            Value::List(items) => shape.items.iter().try_for_each(|id| {
                items.iter().try_for_each(|item| self.spend(*id, item, depth, steps))
            }),
            _ => Some(()),
        }
    }
}

/// A view has all the subschemas that speak of one value.
#[derive(Clone, Default)]
pub struct View<'a>(Vec<(&'a Outline, Id)>);

impl<'a> View<'a> {
    pub fn add_root(&mut self, outline: &'a Outline) {
        self.add(outline, ROOT);
    }

    /// Adds a subschema and those that apply to the same value.
    fn add(&mut self, outline: &'a Outline, id: Id) {
        let mut seen = std::collections::BTreeSet::new();
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                self.0.push((outline, id));
                pending.extend(&outline.0[id].in_place);
            }
        }
    }

    pub fn of_key(&self, key: &str) -> Self {
        self.enter(|shape| shape.for_key(key).collect())
    }

    pub fn of_items(&self) -> Self {
        self.enter(|shape| shape.items.clone())
    }

    fn enter(&self, children: impl Fn(&Shape) -> Vec<Id>) -> Self {
        let mut view = Self::default();
        for (outline, id) in &self.0 {
            children(&outline.0[*id]).into_iter().for_each(|child| view.add(outline, child));
        }
        view.0.sort_by_key(|(outline, id)| (std::ptr::from_ref(*outline), *id));
        view.0.dedup_by_key(|(outline, id)| (std::ptr::from_ref(*outline), *id));
        view
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.shapes().flat_map(|shape| shape.properties.keys().map(String::as_str))
    }

    /// Says whether the key is named, matched by a pattern, or in a map that is declared open.
    pub fn knows(&self, key: &str) -> bool {
        self.shapes().any(|shape| shape.open || shape.for_known_key(key).next().is_some())
    }

    fn shapes(&self) -> impl Iterator<Item = &'a Shape> {
        self.0.iter().map(|(outline, id)| &outline.0[*id])
    }
}

impl Shape {
    fn add(&mut self, edge: &Edge, graph: &Graph) {
        let (name, id) = (&edge.name, edge.to);
        match edge.keyword {
            "properties" => drop(self.properties.insert(name.into(), id)),
            "patternProperties" => {
                let pattern = RegexBuilder::new(name).size_limit(PATTERN_BYTES).build();
                self.patterns.push((pattern.ok(), id));
            }
            "additionalProperties" | "unevaluatedProperties" => {
                self.open |= graph.subschemas[id].kind != Kind::Never;
                self.other_keys.push(id);
            }
            "propertyNames" => self.patterns.push((None, id)),
            "items" | "prefixItems" | "unevaluatedItems" | "contains" => {
                self.items.push(id);
            }
            _ => self.in_place.push(id),
        }
    }

    fn for_known_key(&self, key: &str) -> impl Iterator<Item = Id> {
        let matching = (self.patterns.iter())
            .filter(move |(pattern, _)| pattern.as_ref().is_none_or(|it| it.is_match(key)));
        self.properties.get(key).into_iter().chain(matching.map(|(_, id)| id)).copied()
    }

    fn for_key(&self, key: &str) -> impl Iterator<Item = Id> {
        let is_other = !self.properties.contains_key(key);
        self.for_known_key(key).chain(self.other_keys.iter().copied().filter(move |_| is_other))
    }
}
