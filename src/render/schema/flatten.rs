//! Writes a graph as one schema of draft 2020-12, in which the validator has nothing to interpret.
//!
//! An unchecked part allows anything. That alone could refuse good values, because `not`, `oneOf`
//! and a few others can fail when a subschema passes. So those give way wherever they reach an
//! unchecked part, and the result allows all that the whole schema could allow.

use jsonschema::Draft;
use serde_json::{Map, Value as Json, json};

use super::draft;
use super::graph::{Edge, Graph, Id, Kind, ROOT};

pub fn flatten(graph: &Graph) -> Json {
    let mut parents = vec![Vec::new(); graph.subschemas.len()];
    let mut is_named = vec![false; parents.len()];
    is_named[ROOT] = true;
    for (id, subschema) in graph.subschemas.iter().enumerate() {
        for edge in &subschema.edges {
            parents[edge.to].push(id);
            is_named[edge.to] |= edge.keyword == "$ref" || parents[edge.to].len() > 1;
            // A dynamic reference is an `allOf`, and a chain of them must not nest without bound.
            is_named[edge.to] |= edge.keyword == "allOf";
        }
    }
    let mut reaches_unchecked = vec![false; parents.len()];
    let mut pending: Vec<Id> =
        (0..parents.len()).filter(|id| graph.subschemas[*id].kind == Kind::Unchecked).collect();
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut reaches_unchecked[id], true) {
            pending.extend(&parents[id]);
        }
    }
    let mut edges = graph.subschemas.iter().flat_map(|subschema| &subschema.edges);
    let has_unevaluated_items = edges.any(|edge| edge.keyword == "unevaluatedItems");
    let writer = Writer { graph, is_named, reaches_unchecked, has_unevaluated_items };
    let named = (0..parents.len()).filter(|id| writer.is_named[*id]);
    let definitions: Json = named.map(|id| (id.to_string(), writer.write(id))).collect();
    json!({"$ref": pointer(ROOT), "$defs": definitions})
}

fn pointer(id: Id) -> String {
    format!("#/$defs/{id}")
}

struct Writer<'a> {
    graph: &'a Graph<'a>,
    /// A named subschema is written once under `$defs`. The others are written in place.
    is_named: Vec<bool>,
    reaches_unchecked: Vec<bool>,
    has_unevaluated_items: bool,
}

impl Writer<'_> {
    fn write(&self, id: Id) -> Json {
        let subschema = &self.graph.subschemas[id];
        if subschema.kind == Kind::Never {
            return false.into();
        }
        let mut schema = subschema.assertions.clone();
        for Edge { keyword, name, to } in &subschema.edges {
            let child =
                if self.is_named[*to] { json!({"$ref": pointer(*to)}) } else { self.write(*to) };
            let slot = schema.entry(*keyword).or_insert(Json::Null);
            match (*keyword, slot) {
                ("$ref", slot) => *slot = pointer(*to).into(),
                (_, Json::Array(list)) => list.push(child),
                ("allOf" | "anyOf" | "oneOf" | "prefixItems", slot) => *slot = vec![child].into(),
                (keyword, slot) if draft::holds_map(keyword) => slot[name] = child,
                (_, slot) => *slot = child,
            }
        }
        let unsure = subschema.edges.iter().filter(|edge| self.reaches_unchecked[edge.to]);
        let mut keywords: Vec<&str> = unsure.map(|edge| edge.keyword).collect();
        keywords.dedup();
        keywords.into_iter().for_each(|keyword| relax(&mut schema, keyword));
        // Before draft 2020-12, `contains` marks no item as evaluated. Nothing under `not` does.
        if self.has_unevaluated_items && subschema.draft < Draft::Draft202012 {
            let keywords = ["contains", "minContains", "maxContains"].into_iter();
            let contains: Map<_, _> = keywords.filter_map(|it| schema.remove_entry(it)).collect();
            if !contains.is_empty() {
                return json!({"allOf": [schema, {"not": {"not": contains}}]});
            }
        }
        schema.into()
    }
}

/// Removes the rules whose verdict depends on the exact verdict of `keyword`'s subschemas.
fn relax(schema: &mut Map<String, Json>, keyword: &str) {
    let dependents: &[&str] = match keyword {
        "not" => &["not"],
        "contains" => &["maxContains", "unevaluatedItems"],
        "if" => &["if", "then", "else", "unevaluatedProperties", "unevaluatedItems"],
        "$ref" | "allOf" | "anyOf" | "oneOf" | "then" | "else" | "dependencies"
        | "dependentSchemas" => &["unevaluatedProperties", "unevaluatedItems"],
        _ => &[],
    };
    dependents.iter().for_each(|keyword| drop(schema.remove(*keyword)));
    if let Some(branches) = schema.get_mut("oneOf").filter(|_| keyword == "oneOf") {
        *branches = json!([{"anyOf": branches.take()}]);
    }
}
