//! kustomize tells which documents and patches shaped an object, when each leaves a stamp on it.
//! Taking those again, in order, shows what each did. The result is only ever compared with
//! kustomize's own, and never takes its place.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::kustomize::Directory;
use super::origins::Tracer;
use super::recipe::{Entry, Recipe, Step, set};
use super::tree::join;
use super::{field, items, text};
use crate::api::{Failure, names};
use crate::files::File;
use crate::files::pattern::directory_and_name;
use crate::values::{self, Hook, Node, Origin, Scalar, Value};
use crate::workspace::local::manifests::TREE_LIMITS;

pub const STAMP: &str = "valfoldStamp";
/// Only the objects of these groups and kinds are traced.
const TRACED: [&str; 4] = [".toolkit.fluxcd.io/v", names::API_VERSION, "ConfigMap", "Secret"];

/// A contribution is one document or patch, with the origins of its nodes.
#[derive(Clone)]
pub enum Contribution {
    Document(Node),
    /// A generator counts as one of these.
    MergePatch(Node),
    JsonPatch(Node),
}

/// kustomize reads YAML 1.2, in which `yes` and `off` are strings.
pub struct Booleans;

impl Hook for Booleans {
    fn scalar(&mut self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, values::Error> {
        let is_word = |word| scalar.text.eq_ignore_ascii_case(word);
        let is_string = node.as_bool().is_some() && !is_word("true") && !is_word("false");
        Ok(is_string.then(|| node.with_value(Value::String(scalar.text.into()))))
    }
}

pub fn parse_manifests(text: &str, origin: Arc<Origin>) -> Option<Vec<Node>> {
    values::parse_documents_with(text.as_bytes(), origin, false, TREE_LIMITS, &mut Booleans).ok()
}

/// The directory builds the recipe's objects, each stamped with the indexes of its contributions.
pub fn stamp(recipe: &Recipe, tracer: &Tracer) -> Result<(Directory, Vec<Contribution>), Failure> {
    let (mut kustomizations, mut files) = (recipe.kustomizations.clone(), BTreeMap::new());
    let mut all = Vec::new();
    for step in &recipe.steps {
        match step {
            Step::Resources(path) | Step::PatchFile(path) => {
                let (blob, is_patch) = (&recipe.files[path], matches!(step, Step::PatchFile(_)));
                let is_traced = is_patch || TRACED.iter().any(|it| blob.text().contains(it));
                if is_traced && !files.contains_key(path) {
                    let documents = tracer.read(&tracer.text_of(blob), parse_manifests);
                    let stamped = documents.map(|it| stamp_documents(it, is_patch, &mut all));
                    files.extend(stamped.map(|text| (path.clone(), File::new(text))));
                }
            }
            Step::Patch(entry) => {
                let documents = tracer.read(&entry.node, parse_manifests);
                if let Some((documents, place)) = documents.zip(locate(&mut kustomizations, entry))
                {
                    *place = stamp_documents(documents, true, &mut all).into();
                }
            }
            Step::Generator(entry, kind) => {
                let Some(place) = locate(&mut kustomizations, entry) else { continue };
                let stamp =
                    json!({"options": {"annotations": {format!("{STAMP}{}", all.len()): ""}}});
                let written = Node::from_json(&stamp, Arc::default(), false, TREE_LIMITS)?;
                let mut stamped = entry.node.clone();
                values::merge(&mut stamped, &written, &[])?;
                *place = stamped.to_json();
                all.push(Contribution::MergePatch(generated(recipe, entry, kind, tracer)));
            }
        }
    }
    let mut directory = recipe.directory(&kustomizations)?;
    directory.files.extend(files);
    Ok((directory, all))
}

fn locate<'a>(files: &'a mut BTreeMap<String, Json>, entry: &Entry) -> Option<&'a mut Json> {
    files.get_mut(&entry.file)?.pointer_mut(&entry.pointer)
}

fn stamp_documents(documents: Vec<Node>, is_patch: bool, all: &mut Vec<Contribution>) -> String {
    let unlisted = |it: Node| match text(&it, "kind") {
        "List" => items(&it, "items").to_vec(),
        _ => vec![it],
    };
    let stamp = |document: Node| {
        let (mut json, key) = (document.to_json(), format!("{STAMP}{}", all.len()));
        match &mut json {
            Json::Array(steps) => {
                steps.push(json!({"op": "add", "path": format!("/{key}"), "value": ""}));
                all.push(Contribution::JsonPatch(document));
            }
            Json::Object(map) => {
                map.insert(key, "".into());
                all.push(if is_patch { Contribution::MergePatch } else { Contribution::Document }(
                    document,
                ));
            }
            _ => {}
        }
        json.to_string()
    };
    Vec::from_iter(documents.into_iter().flat_map(unlisted).map(stamp)).join("\n---\n")
}

/// The result has the `data` that a generator gives its object.
fn generated(recipe: &Recipe, entry: &Entry, kind: &str, tracer: &Tracer) -> Node {
    let Entry { file, node: generator, .. } = entry;
    let blob = |name: &str| recipe.files.get(&join(directory_and_name(file).0, name)?);
    let mut data = Node::empty_map(generator.origin.clone());
    let mut add = |key: &str, value: &str, like: &Node| {
        let value = if kind == names::SECRET { &base64(value) } else { value };
        set(&mut data, key, like.with_value(Value::String(value.into())));
    };
    for name in items(generator, "files").iter().filter_map(Node::as_str) {
        let (key, path) = name.split_once('=').unwrap_or((directory_and_name(name).1, name));
        blob(path).into_iter().for_each(|blob| add(key, blob.text(), &tracer.text_of(blob)));
    }
    let envs = items(generator, "envs").iter().chain(field(generator, "env"));
    for blob in envs.filter_map(|name| blob(name.as_str()?)) {
        let whole = tracer.text_of(blob);
        for (pair, line) in blob.text().lines().zip(1..) {
            let pair = pair.trim_start().split_once('=');
            pair.into_iter()
                .for_each(|(key, value)| add(key, value, &Node { line, ..whole.clone() }));
        }
    }
    for literal in items(generator, "literals") {
        let pair = literal.as_str().and_then(|pair| pair.split_once('='));
        pair.into_iter()
            .for_each(|(key, value)| add(key, value.trim_matches(['"', '\'']), literal));
    }
    let mut object = Node::empty_map(generator.origin.clone());
    set(&mut object, "data", data);
    object
}

/// kustomize breaks what does not fit one line.
fn base64(text: &str) -> String {
    const WIDTH: usize = 70;
    let encoded = BASE64_STANDARD.encode(text);
    let lines = encoded.as_bytes().chunks(WIDTH).map(|line| String::from_utf8_lossy(line) + "\n");
    if encoded.len() < WIDTH { encoded.clone() } else { lines.collect() }
}

/// These contributions left their stamps on the object. Its own document comes first.
pub fn contributions(stamped: &Node, all: &[Contribution]) -> Vec<Contribution> {
    let maps = [Some(stamped), field(stamped, "metadata.annotations")];
    let keys = maps.into_iter().flatten().filter_map(Node::as_map).flat_map(|map| map.keys());
    let indexes = keys.filter_map(|key| key.strip_prefix(STAMP)?.parse::<usize>().ok());
    let mut found = Vec::from_iter(indexes.filter_map(|index| Some((index, all.get(index)?))));
    found.sort_by_key(|(index, it)| (!matches!(it, Contribution::Document(_)), *index));
    found.into_iter().map(|(_, contribution)| contribution.clone()).collect()
}

impl Contribution {
    pub fn apply(&self, object: &mut Node) {
        match self {
            Self::Document(document) => *object = document.clone(),
            Self::MergePatch(patch) => merge(object, patch),
            Self::JsonPatch(steps) => steps.children().for_each(|step| _ = edit(object, step)),
        }
    }
}

/// kustomize knows no schema for Flux's kinds, so a list is replaced whole.
fn merge(base: &mut Node, patch: &Node) {
    let (Value::Map(map), Some(changes), false) =
        (&mut base.value, patch.as_map(), text(patch, "$patch") == "replace")
    else {
        return *base = patch.clone();
    };
    let map = Arc::make_mut(map);
    for (key, change) in changes {
        match map.get_mut(key) {
            _ if change.is_null() || text(change, "$patch") == "delete" => _ = map.remove(key),
            Some(held) => merge(held, change),
            None => _ = map.insert(key.clone(), change.clone()),
        }
    }
}

fn edit(object: &mut Node, step: &Node) -> Option<()> {
    let (path, from) = (text(step, "path"), text(step, "from"));
    let value = match text(step, "op") {
        "add" => step.get("value")?.clone(),
        "replace" => {
            remove(object, path);
            step.get("value")?.clone()
        }
        "remove" => return remove(object, path).map(drop),
        "move" => remove(object, from)?,
        "copy" => remove(&mut object.clone(), from)?,
        _ => return None,
    };
    match parent(object, path)? {
        (Value::Map(map), key) => _ = Arc::make_mut(map).insert(key.into(), value),
        (Value::List(list), index) => {
            let index = index.parse().unwrap_or(usize::MAX).min(list.len());
            Arc::make_mut(list).insert(index, value);
        }
        _ => {}
    }
    Some(())
}

fn remove(object: &mut Node, pointer: &str) -> Option<Node> {
    match parent(object, pointer)? {
        (Value::Map(map), key) => Arc::make_mut(map).remove(&key),
        (Value::List(list), index) => {
            let index = index.parse().ok().filter(|index| *index < list.len())?;
            Some(Arc::make_mut(list).remove(index))
        }
        _ => None,
    }
}

pub fn pointer_keys(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
}

/// The result is the collection that a JSON pointer leads into, and the pointer's last key.
fn parent<'a>(mut node: &'a mut Node, pointer: &str) -> Option<(&'a mut Value, String)> {
    let mut keys = pointer_keys(pointer);
    let last = keys.pop()?;
    for key in keys {
        node = match &mut node.value {
            Value::Map(map) => Arc::make_mut(map).get_mut(&key)?,
            Value::List(list) => Arc::make_mut(list).get_mut(key.parse::<usize>().ok()?)?,
            _ => return None,
        };
    }
    Some((&mut node.value, last))
}
