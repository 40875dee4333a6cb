//! Makes values of cluster objects: it drops their bookkeeping, and applies a JSONPath.

use serde_json::Value as Json;
use serde_json_path::JsonPath;

use super::Need;
use crate::api::{BYTES_PER_MAP, Failure, ObjectsRef, Reason, names};

/// References that differ only in what they pick share one read.
pub(super) fn need(objects: &ObjectsRef) -> Need {
    Need::Objects(ObjectsRef { json_path: None, ..objects.clone() })
}

pub fn name_of(object: &Json) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The copies are in order of name, and lack the bookkeeping that changes with every write.
pub fn tidy(objects: &[Json]) -> Vec<Json> {
    let mut objects = objects.to_vec();
    objects.sort_by(|a, b| name_of(a).cmp(name_of(b)));
    for metadata in objects.iter_mut().filter_map(|o| o.get_mut("metadata")?.as_object_mut()) {
        metadata.remove("managedFields");
        metadata.remove("resourceVersion");
        if let Some(Json::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove(names::LAST_APPLIED);
            if annotations.is_empty() {
                metadata.remove("annotations");
            }
        }
    }
    objects
}

/// This estimates the bytes that a copy takes.
pub fn weight(json: &Json) -> u64 {
    let inside = match json {
        Json::String(text) => text.len() as u64,
        Json::Array(items) => items.iter().map(weight).sum(),
        Json::Object(map) if !map.is_empty() => {
            let entries = map.iter().map(|(key, value)| key.len() as u64 + weight(value));
            BYTES_PER_MAP + entries.sum::<u64>()
        }
        _ => 0,
    };
    inside + size_of::<Json>() as u64
}

/// A picker applies a `jsonPath`, or takes the whole object where there is none.
pub(super) struct Picker {
    path: Option<JsonPath>,
    /// A singular path names one place. This, not the number of results, decides between a value
    /// and a list, so that a type never changes with the cluster's state.
    pub is_singular: bool,
}

impl Picker {
    pub fn new(json_path: Option<&str>) -> Result<Self, Failure> {
        let path = json_path.map(parse).transpose()?;
        Ok(Self { path, is_singular: json_path.is_none_or(is_singular) })
    }

    pub fn pick<'a>(&self, object: &'a Json) -> Vec<&'a Json> {
        self.path.as_ref().map_or_else(|| vec![object], |path| path.query(object).all())
    }

    /// This copies what is picked from each object.
    pub fn pick_all(&self, objects: &[Json]) -> Vec<Json> {
        objects.iter().flat_map(|object| self.pick(object)).cloned().collect()
    }
}

fn parse(text: &str) -> Result<JsonPath, Failure> {
    JsonPath::parse(text).map_err(|error| {
        let message = format!("{error}; write it as RFC 9535 does, such as $.spec.clusterIP");
        Failure::new(Reason::InvalidSpec, message).at("jsonPath")
    })
}

fn is_singular(text: &str) -> bool {
    let syntax = unquoted(text);
    !syntax.contains(['*', '?', ':', ',']) && !syntax.contains("..")
}

/// This returns a path's text without its string literals.
fn unquoted(text: &str) -> String {
    let (mut quote, mut escaped) = (None, false);
    let outside = |c: &char| {
        match quote {
            None if matches!(c, '\'' | '"') => quote = Some(*c),
            None => return true,
            Some(_) if escaped => escaped = false,
            Some(open) if *c == open => quote = None,
            Some(_) => escaped = *c == '\\',
        }
        false
    };
    text.chars().filter(outside).collect()
}
