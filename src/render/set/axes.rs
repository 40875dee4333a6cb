//! The items of each kind of axis.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{Expander, Identity, marks, opened, patterns};
use crate::api::{Axis, AxisObjects, Failure, ObjectId, Reason, SourcePaths, names};
use crate::files::pattern::{directory_and_name, is_values_file};
use crate::files::{File, Pattern};
use crate::render::objects::{self, Picker};
use crate::render::{Answer, sops};
use crate::values::{Node, Origin, Value};

const LONGEST_LABEL: usize = 253;

pub(super) struct Item {
    /// Status calls the item by this label.
    pub label: String,
    pub identity: Identity,
    value: Result<Node, Failure>,
    /// This file is parsed for each row that has the item, so that only one is held at a time.
    content: Option<File>,
    /// The objects from which a `collect` axis took something.
    pub collected: Vec<String>,
}

impl Item {
    fn named(axis: &str, name: &str, value: Result<Node, Failure>) -> Self {
        let label = name[..name.floor_char_boundary(LONGEST_LABEL)].to_owned();
        Self { identity: [(axis.to_owned(), label.clone())].into(), ..Self::nameless(label, value) }
    }

    fn nameless(label: String, value: Result<Node, Failure>) -> Self {
        Self { label, identity: Identity::new(), value, content: None, collected: Vec::new() }
    }
}

impl Expander<'_> {
    pub(super) fn items(&self, axis: &Axis) -> Result<Vec<Item>, Failure> {
        match axis {
            Axis { name, objects: Some(wanted), .. } => self.object_items(name, wanted),
            Axis { name, directories: Some(wanted), .. } => self.directories(name, wanted),
            Axis { name, files: Some(wanted), .. } => self.files(name, wanted),
            Axis { name, list, .. } => {
                Ok(self.list(name, &list.clone().unwrap_or_default().unpack()?))
            }
        }
    }

    fn value(&self, axis: &str, json: &Json) -> Result<Node, Failure> {
        self.node(json, &self.origin(axis))
    }

    /// An item is known by its text or by a field that names it, never by its position.
    fn list(&self, axis: &str, items: &[Json]) -> Vec<Item> {
        let item = |(index, json): (usize, &Json)| {
            let names = [json, &json["id"], &json["number"], &json["name"]];
            let name = names.into_iter().find_map(|name| match name {
                Json::String(text) => Some(text.clone()),
                Json::Number(_) | Json::Bool(_) => Some(name.to_string()),
                _ => None,
            });
            match name {
                Some(name) => Item::named(axis, &name, self.value(axis, json)),
                None => Item::nameless(format!("[{index}]"), self.value(axis, json)),
            }
        };
        items.iter().enumerate().map(item).collect()
    }

    fn object_items(&self, axis: &str, wanted: &AxisObjects) -> Result<Vec<Item>, Failure> {
        let reference = &wanted.reference;
        let picker = Picker::new(reference.json_path.as_deref())?;
        let namespace = reference.namespace.as_deref().unwrap_or(self.home());
        let id = |name: &str| ObjectId::new(&reference.kind, namespace, name);
        let mut found = match self.inputs.get(&objects::need(reference)) {
            Some(Ok(Answer::Objects(found))) => objects::tidy(found),
            Some(Err(failure)) => return Err(failure.clone()),
            _ => return Err(Failure::new(Reason::ApiFailed, "the objects were not fetched")),
        };
        // The set's own objects are left out, since each would give a row that makes another.
        found.retain(|object| !marks::is_made_by(object, &self.set.id()));
        if let Some(name) = reference.name.as_ref().filter(|_| found.is_empty()) {
            return Err(self.absent(&id(name)));
        }
        let pick = |object: &Json| {
            let picked = picker.pick_all(std::slice::from_ref(object));
            if picked.is_empty()
                && awaits_status(object, reference.json_path.as_deref().unwrap_or("$"))
            {
                let name = id(objects::name_of(object)).seen_from(self.home());
                let message = format!("{name} has no ready status to read; look at its controller");
                return Err(Failure::new(Reason::SourceNotReady, message));
            }
            Ok(picked)
        };
        if wanted.collect {
            let all = found.iter().map(pick).collect::<Result<Vec<_>, _>>()?;
            let givers = found.iter().zip(&all).filter(|(_, picked)| !picked.is_empty());
            let name = |(object, _)| id(objects::name_of(object)).seen_from(self.home());
            let collected = givers.map(name).collect();
            let value = self.value(axis, &all.into_iter().flatten().collect());
            return Ok(vec![Item { collected, ..Item::nameless("*".into(), value) }]);
        }

        let mut items = Vec::new();
        for object in &found {
            let holder = objects::name_of(object);
            let own = match pick(object) {
                Err(failure) => vec![Item::nameless(String::new(), Err(failure))],
                Ok(picked) if picker.is_singular => (picked.iter())
                    .map(|json| Item::nameless(String::new(), self.value(axis, json)))
                    .collect(),
                Ok(picked) => self.list(axis, &picked),
            };
            items.extend(own.into_iter().map(|mut item| {
                let slash = if item.label.is_empty() { "" } else { "/" };
                item.label = format!("{holder}{slash}{}", item.label);
                item.identity.insert(format!("{axis}.object"), holder.to_owned());
                item
            }));
        }
        Ok(items)
    }

    fn directories(&self, axis: &str, wanted: &SourcePaths) -> Result<Vec<Item>, Failure> {
        let (source, patterns) = (self.source(&wanted.source_ref)?, patterns(&wanted.paths)?);
        let all: BTreeSet<&str> = (source.files.paths())
            .flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]))
            .collect();
        let is_match = |pattern: &Pattern, path: &str| match pattern.is_glob() {
            true => pattern.matches(path),
            false => pattern.as_str() == path,
        };
        let found = all.into_iter().filter(|path| patterns.iter().any(|one| is_match(one, path)));
        let item = |path: &str| {
            let value =
                self.value(axis, &json!({"path": path, "name": directory_and_name(path).1}));
            Item::named(axis, path, value)
        };
        Ok(found.map(item).collect())
    }

    fn files(&self, axis: &str, wanted: &SourcePaths) -> Result<Vec<Item>, Failure> {
        let (source, patterns) = (self.source(&wanted.source_ref)?, patterns(&wanted.paths)?);
        let found = source.files.matching_any(&patterns);
        let uses_content = opened::uses_content(&self.set.spec, self.home(), self.inputs, axis)?;
        let item = |(path, file): (&str, &File)| {
            let origin = Origin { source: source.id.seen_from(self.home()), file: path.to_owned() };
            let name = directory_and_name(path).1;
            let name = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
            let value = self.node(&json!({"path": path, "name": name}), &Arc::new(origin));
            Item { content: uses_content.then(|| file.clone()), ..Item::named(axis, path, value) }
        };
        Ok(found.into_iter().map(item).collect())
    }

    /// An encrypted file has no `content`: a set holds no key, and ciphertext is never passed on.
    /// A file that is not text has none either.
    pub(super) fn value_of(&self, item: &Item) -> Result<Node, Failure> {
        let (file, mut item) = (&item.content, item.value.clone()?);
        let Some(file) = file else { return Ok(item) };
        let origin = &item.origin.clone();
        self.engine.check_size(file, origin)?;
        let content = match is_values_file(&origin.file) {
            true => self.engine.parse(file, origin, false)?,
            false => match str::from_utf8(&file.bytes) {
                Ok(text) => Some(item.with_value(Value::String(text.into()))),
                Err(_) => return Ok(item),
            },
        };
        let content = content.unwrap_or_else(|| Node::empty_map(origin.clone()));
        let is_sealed =
            sops::is_encrypted(&content) || content.as_str().is_some_and(sops::has_ciphertext);
        if let (Value::Map(fields), false) = (&mut item.value, is_sealed) {
            Arc::make_mut(fields).insert("content".into(), content);
        }
        Ok(item)
    }
}

/// Whether finding nothing at `json_path` may only mean that the object's status is not written yet,
/// as after a restore from backup. That must not read as an empty list.
fn awaits_status(object: &Json, json_path: &str) -> bool {
    let status = &object["status"];
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    may_read_status(json_path)
        && match conditions.find(|condition| condition["type"] == names::READY) {
            Some(ready) => ready["status"] != "True",
            None => !finds_empty_list(object, json_path),
        }
}

/// Whether the path's first step is anything but the name of one other field.
fn may_read_status(json_path: &str) -> bool {
    let probe = json!({"status": null});
    let first_step = prefixes(json_path).map(|(first, _)| first).nth(1);
    json_path.starts_with("$..")
        || first_step.is_some_and(|first| !first.is_singular || !first.pick(&probe).is_empty())
}

/// Whether the list that the path walks is there, and is empty or has no item that passes its filter.
fn finds_empty_list(object: &Json, json_path: &str) -> bool {
    let walks = |rest: &str| rest.trim_start_matches(['[', '.', ' ']).starts_with(['*', '?']);
    prefixes(json_path).find(|(_, rest)| walks(rest)).is_some_and(|(holder, rest)| {
        let is_filter = rest.trim_start_matches(['[', ' ']).starts_with('?');
        let is_empty = |list: &&Json| match list {
            Json::Array(items) => is_filter || items.is_empty(),
            Json::Object(fields) => fields.is_empty() && !std::ptr::eq(*list, &object["status"]),
            _ => false,
        };
        let lists = holder.pick(object);
        !lists.is_empty() && lists.iter().all(is_empty)
    })
}

/// The path up to the end of each of its steps, from `$` on, with the text that follows.
fn prefixes(json_path: &str) -> impl Iterator<Item = (Picker, &str)> {
    let ends = json_path.match_indices(['.', '[']).map(|(end, _)| end).chain([json_path.len()]);
    ends.filter_map(|end| Some((Picker::new(Some(&json_path[..end])).ok()?, &json_path[end..])))
}
