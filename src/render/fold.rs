//! Reads layers one after another, and merges what each gives over what came before.

use std::sync::Arc;

use serde_json::Value as Json;

use super::content::Contents;
use super::prepared::Prepared;
use super::record::{Query, Record};
use super::{Answer, Engine, Inputs, Source, choose, objects};
use crate::api::{
    Failure, InputSource, ObjectId, ObjectsRef, Position, Reason, SourceKind, ValueStack, names,
};
use crate::files::File;
use crate::values::{self, Edit, Indexes, ListRule, Map, Node, Origin, Path, Value};

/// One file, inline value or set of objects, as it was merged.
#[derive(Debug, Clone)]
pub struct Applied {
    pub layer: Position,
    /// These are the values after `fromPath` and templates. Their origin names the source and the file.
    pub values: Node,
    pub target: Option<Path>,
}

impl Applied {
    pub fn merge_into(
        &self,
        root: &mut Node,
        rules: &[ListRule],
        indexes: &mut Indexes,
        observer: &mut dyn FnMut(&Path, Edit),
    ) -> Result<(), values::Error> {
        let target = self.target.clone().unwrap_or_default();
        values::merge_observed(root, &target, &self.values, rules, indexes, observer)
    }
}

/// The merged result of some layers.
pub(super) struct Tree {
    pub root: Node,
    pub rules: Vec<ListRule>,
    indexes: Indexes,
    pub applied: Vec<Applied>,
    /// The first place from which something secret shaped the result.
    pub secret_from: Option<String>,
}

impl Tree {
    pub fn new(rules: Vec<ListRule>) -> Self {
        Self {
            root: Node::empty_map(Arc::default()),
            rules,
            indexes: Indexes::default(),
            applied: Vec::new(),
            secret_from: None,
        }
    }
}

/// One pass over a stack whose needs have been answered.
pub(super) struct Fold<'a> {
    pub stack: &'a ValueStack,
    pub inputs: &'a Inputs,
    engine: &'a Engine,
    pub contents: Contents<'a>,
    pub record: Record,
    pub queries: Vec<Query>,
    files: usize,
    nodes: usize,
}

impl<'a> Fold<'a> {
    pub fn new(
        stack: &'a ValueStack,
        inputs: &'a Inputs,
        engine: &'a Engine,
    ) -> Result<Self, Failure> {
        let contents = Contents::new(stack, inputs, engine)?;
        let (record, queries) = Default::default();
        Ok(Self { stack, inputs, engine, contents, record, queries, files: 0, nodes: 0 })
    }

    pub fn layer(&mut self, layer: &Prepared, tree: &mut Tree) -> Result<(), Failure> {
        let query = |read| Query { read, patterns: layer.patterns.clone() };
        self.queries.extend(layer.read.clone().map(query));
        let answer = layer.need.as_deref().and_then(|need| self.inputs.get(need));
        match (answer, &layer.spec.objects, &layer.spec.values) {
            (Some(Err(failure)), ..) => Err(failure.clone()),
            (Some(Ok(Answer::Sources(found))), None, _) => self.sources(layer, found, tree),
            (Some(Ok(Answer::Objects(found))), Some(wanted), _) => {
                self.objects(layer, wanted, found, tree)
            }
            (_, _, Some(values)) => self.inline(layer, values, tree),
            _ => Err(Failure::new(Reason::ApiFailed, "the layer's input was not fetched")),
        }
        .map_err(|failure| failure.in_layer(layer.position))?;
        if std::mem::take(&mut self.contents.evaluator.read_secret) {
            tree.secret_from.get_or_insert_with(|| layer.position.to_string());
        }
        Ok(())
    }

    fn home(&self) -> &'a str {
        &self.stack.metadata.namespace
    }

    fn inline(
        &mut self,
        layer: &Prepared,
        values: &crate::api::Packed,
        tree: &mut Tree,
    ) -> Result<(), Failure> {
        let origin = Arc::new(Origin {
            source: self.stack.id().seen_from(self.home()),
            file: format!("{}.values", layer.position),
        });
        let node = self.contents.read(layer.spec, &File::from_values(values), &origin, false)?;
        self.apply(layer, node, &origin, tree).map(drop)
    }

    fn sources(
        &mut self,
        layer: &Prepared,
        found: &[Source],
        tree: &mut Tree,
    ) -> Result<(), Failure> {
        let output = self.stack.output_id();
        let found = match layer.source {
            Some(_) => found.iter().collect(),
            None => choose::in_order(found.iter().filter(|one| one.id != output), self.home())?,
        };
        if found.is_empty() {
            return self.no_source(layer);
        }
        found.into_iter().try_for_each(|source| self.source(layer, source, tree))
    }

    fn no_source(&mut self, layer: &Prepared) -> Result<(), Failure> {
        let selector = layer.spec.source_selector.as_ref().map(|selector| selector.labels());
        let Some(id) = &layer.source else {
            let labels = selector.unwrap_or_default().to_string();
            let problem = format!("nothing has the labels {labels}; label an object");
            return self.absent(layer, &InputSource::Selector(labels.clone()), &[labels], problem);
        };
        let name = InputSource::new(id, self.home());
        if self.engine.skip_missing && id.kind == names::SECRET && !layer.spec.optional {
            self.contents.left_out.push(name.to_string());
            return Ok(());
        }
        let skipped: Vec<String> = layer.patterns.iter().map(ToString::to_string).collect();
        self.absent(layer, &name, &skipped, format!("{name} does not exist; create it"))
    }

    /// Skips what is absent if the layer is optional.
    fn absent(
        &mut self,
        layer: &Prepared,
        source: &InputSource,
        skipped: &[String],
        problem: String,
    ) -> Result<(), Failure> {
        if !layer.spec.optional {
            let message = format!("{problem}, or set optional: true");
            return Err(Failure::new(Reason::SourceNotFound, message));
        }
        let entry = self.record.of(source);
        skipped.iter().for_each(|name| entry.skipped(name));
        Ok(())
    }

    fn source(
        &mut self,
        layer: &Prepared,
        source: &Source,
        tree: &mut Tree,
    ) -> Result<(), Failure> {
        let name = InputSource::new(&source.id, self.home());
        let secret = source.id.kind == names::SECRET;
        let files = self.choose(layer, source, &name)?;
        let origin =
            |file: &str| Arc::new(Origin { source: name.to_string(), file: file.to_owned() });
        let mut keys = Map::new();
        for (path, file) in files {
            let origin = origin(path);
            let node = self.contents.read(layer.spec, file, &origin, secret)?;
            let used = if layer.spec.as_map {
                keys.extend(node.map(|text| (path.into(), text)));
                true
            } else {
                self.apply(layer, node, &origin, tree)?
            };
            let entry = self.record.of(&name);
            entry.note(path, used && !is_blank(source, file));
            if !secret {
                entry.hashed(path, file.hash);
            }
        }
        if layer.spec.as_map {
            let origin = origin("");
            let value = Value::Map(Arc::new(keys));
            let node = Node { value, origin: origin.clone(), line: 0, secret };
            self.apply(layer, Some(node), &origin, tree)?;
        }
        Ok(())
    }

    fn choose<'s>(
        &mut self,
        layer: &'s Prepared,
        source: &'s Source,
        name: &InputSource,
    ) -> Result<Vec<(&'s str, &'s File)>, Failure> {
        let (home, most) = (self.home(), self.engine.limits.max_files);
        let entry = self.record.of(name);
        if !entry.at_revision(&source.revision) && SourceKind::is_flux(&source.id.kind) {
            let message = format!("{name} changed while it was being read; it will be read again");
            return Err(Failure::new(Reason::SourceNotReady, message));
        }
        entry.found_by(layer.read.as_ref());
        let mut chosen = choose::files(source, &layer.patterns, most);
        if !name.is_flux() {
            let finds =
                |pattern| source.files.matching(pattern).any(|(_, it)| !is_blank(source, it));
            let found: Vec<_>;
            (found, chosen.absent) = layer.patterns.iter().partition(|pattern| finds(pattern));
            // A blank key among those of a map is an empty string.
            let is_in_map = |key| layer.spec.as_map && found.iter().any(|it| it.matches(key));
            chosen.files.retain(|(key, file)| !is_blank(source, file) || is_in_map(key));
        }
        for pattern in chosen.absent {
            if !layer.spec.optional {
                return Err(choose::not_found(source, pattern, home));
            }
            entry.skipped(pattern);
        }
        self.files += chosen.files.len();
        if self.files > most {
            let message = format!(
                "with {name} the stack reads more than {most} files; narrow valuesFiles, or raise \
                 --max-files"
            );
            return Err(Failure::new(Reason::LimitExceeded, message));
        }
        Ok(chosen.files)
    }

    fn objects(
        &mut self,
        layer: &Prepared,
        wanted: &ObjectsRef,
        found: &[Json],
        tree: &mut Tree,
    ) -> Result<(), Failure> {
        let namespace = wanted.namespace.as_deref().unwrap_or(self.home());
        let id = |name: &str| ObjectId::new(&wanted.kind, namespace, name);
        let source = InputSource::new(&id(wanted.name.as_deref().unwrap_or("*")), self.home());
        let mut found = objects::tidy(found);
        let output = self.stack.output_id();
        found.retain(|object| wanted.api_version != "v1" || id(objects::name_of(object)) != output);
        if found.is_empty() {
            let labels = wanted.selector.clone().unwrap_or_default().to_string();
            let problem = match wanted.name {
                Some(_) => format!("{source} does not exist; create it"),
                None => format!("no {} matches {{{labels}}}; label one", wanted.kind),
            };
            return self.absent(layer, &source, &[wanted.name.clone().unwrap_or(labels)], problem);
        }

        let mut picked = layer.picker.pick_all(&found);
        let is_one = wanted.name.is_some() && layer.picker.is_singular;
        let json = if is_one || picked.is_empty() { picked.pop() } else { Some(picked.into()) };
        let Some(json) = json else {
            let path = wanted.json_path.clone().unwrap_or_default();
            let problem = format!("{source} has nothing at {path} yet; correct jsonPath");
            let absent = self.absent(layer, &source, &[path], problem);
            return absent.map_err(|failure| Failure { reason: Reason::SourceNotReady, ..failure });
        };
        let origin = Arc::new(Origin { source: source.to_string(), file: String::new() });
        let node = Node::from_json(&json, origin.clone(), false, self.engine.limits.tree())?;
        let used = self.apply(layer, Some(node), &origin, tree)?;
        let entry = self.record.of(&source);
        entry.hashed("", blake3::hash(json.to_string().as_bytes()));
        entry.found_by(layer.read.as_ref());
        for object in &found {
            let gives = layer.picker.pick(object).into_iter().any(|value| !is_empty(value));
            entry.note(objects::name_of(object), used && gives);
        }
        Ok(())
    }

    /// Merges `node` into the tree. Returns false if an optional `fromPath` finds nothing in it.
    fn apply(
        &mut self,
        layer: &Prepared,
        node: Option<Node>,
        origin: &Arc<Origin>,
        tree: &mut Tree,
    ) -> Result<bool, Failure> {
        let node = match &layer.from {
            None => node,
            Some(from) => match node.as_ref().and_then(|node| from.get(node)) {
                Some(part) => Some(part.clone()),
                None if layer.spec.optional || self.contents.was_left_out(origin) => {
                    return Ok(false);
                }
                None => {
                    let message = format!(
                        "there is nothing at {from}; correct fromPath, or set optional: true"
                    );
                    return Err(Failure::new(Reason::InvalidValues, message).at(origin));
                }
            },
        };
        let node = node.and_then(|node| self.contents.evaluator.known_part(node));
        let Some(node) = node else { return Ok(true) };
        self.check_depth(&node)?;
        self.count(&node)?;
        if node.has_secret() {
            tree.secret_from.get_or_insert_with(|| format!("{}: {origin}", layer.position));
        }
        if layer.target.is_none() && node.as_map().is_none() {
            let message = format!(
                "this is {}, not a map; write values as 'key: value', or set targetPath",
                node.kind()
            );
            return Err(
                Failure::new(Reason::InvalidValues, message).at_line(&node.origin, node.line)
            );
        }
        if let Some(allowed) = &layer.allowed {
            values::check_allowed(&tree.root, layer.target.as_ref(), &node, allowed)?;
        }
        let applied = Applied { layer: layer.position, values: node, target: layer.target.clone() };
        applied.merge_into(&mut tree.root, &tree.rules, &mut tree.indexes, &mut |_, _| {})?;
        tree.applied.push(applied);
        Ok(true)
    }

    /// A template can put a variable deep inside its own values, and make a variable of that.
    fn check_depth(&self, node: &Node) -> Result<(), Failure> {
        let checked = self.engine.limits.tree().check_depth(node.height());
        checked.map_err(|why| Failure::new(Reason::LimitExceeded, why).at(&node.origin))
    }

    /// The limit is on the whole stack, or many small files of aliases would take minutes to merge.
    fn count(&mut self, node: &Node) -> Result<(), Failure> {
        let most = self.engine.limits.max_nodes;
        self.nodes += node.count();
        if self.nodes <= most {
            return Ok(());
        }
        let message = format!(
            "the stack's layers hold more than {most} values; read fewer, or raise --max-nodes"
        );
        Err(Failure::new(Reason::LimitExceeded, message).at(&node.origin))
    }
}

/// A tool that fills an object in two steps leaves a key blank in between, so that counts as absent.
/// A commit has no such steps.
fn is_blank(source: &Source, file: &File) -> bool {
    file.is_whole() && file.bytes.trim_ascii().is_empty() && !SourceKind::is_flux(&source.id.kind)
}

fn is_empty(value: &Json) -> bool {
    value.is_null()
        || value.as_str() == Some("")
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(serde_json::Map::is_empty)
}
