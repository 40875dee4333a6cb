//! The nodes of an object get the places where they were written, and the variables that filled them.
//!
//! A node takes an origin only from a written node of the same value. Any other stays unknown.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::recipe::Recipe;
use super::replay::{self, Contribution};
use super::tree::Blob;
use super::unit::{Object, Unit, parse};
use super::variables::{classify, is_encrypted};
use super::{Cluster, UNKNOWN, field};
use crate::api::{ObjectId, names};
use crate::files::File;
use crate::render::envsubst;
use crate::values::{Node, Origin, Value};
use crate::workspace::local::manifests::MAX_BYTES;
use crate::workspace::memo::Memo;

/// A variable's value may be made of the variables of the Kustomization above, and so on.
const DEEPEST: usize = 8;

/// Values and variables are written below these keys.
const HOLDERS: [&str; 5] = ["values", "data", "stringData", "patches", "postBuild"];

pub struct Tracer<'a> {
    cluster: &'a Cluster<'a>,
    /// Each unit's objects have their contributions, by their positions in kustomize's output.
    contributions: Mutex<HashMap<ObjectId, Arc<Vec<Vec<Contribution>>>>>,
    /// A node that has a note has an origin of its own, whose address is the key.
    notes: Mutex<HashMap<usize, (Arc<Origin>, Note)>>,
    lines: Memo<Origin, Arc<[String]>>,
}

#[derive(Clone)]
enum Note {
    /// The unit's variables were filled into this text.
    Filled(Node, Arc<Unit>),
    /// The text is that of a file, merged from others into these values.
    Merged(Node),
    /// A stack's template gave the value, and names these variables.
    Template(Vec<Variable>),
}

/// A traced object has its origins.
pub struct Traced {
    pub node: Node,
    /// The object was each of these in turn, before its variables were filled in.
    pub states: Vec<Node>,
}

#[derive(Clone)]
pub struct Variable {
    /// The name is as it is written: `${NAME}` or `vars.name`.
    pub name: String,
    /// The value's origin is where the variable was set. There is none if it is not set.
    pub value: Option<Node>,
    /// These were filled into the value.
    pub variables: Vec<Variable>,
}

impl<'a> Tracer<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Self {
        let (contributions, notes, lines) = Default::default();
        Self { cluster, contributions, notes, lines }
    }

    pub fn trace(&self, object: &Object) -> Traced {
        self.trace_within(object, &[])
    }

    /// `waiting` lists the Kustomizations that need this object's origins for their own.
    fn trace_within(&self, object: &Object, waiting: &[&ObjectId]) -> Traced {
        let traced = || {
            let unit = self.cluster.units.get(&object.applier)?;
            let (mut replayed, mut states) = (Node::empty_map(UNKNOWN.clone()), Vec::new());
            for contribution in self.contributions(unit, waiting).get(object.index)? {
                contribution.apply(&mut replayed);
                states.push(replayed.clone());
            }
            let documents = unit.documents(&self.cluster.repository.shared).ok()?;
            let built = self.align(&parse(documents.get(object.index)?).ok()?, &replayed, None);
            Some(Traced { node: self.align(&object.node, &built, Some(unit)), states })
        };
        traced().unwrap_or_else(|| match self.cluster.units.contains_key(&object.applier) {
            true => Traced { node: pin(&object.node, &UNKNOWN, 0), states: Vec::new() },
            false => Traced { node: object.node.clone(), states: Vec::new() },
        })
    }

    /// These documents and patches shaped the object, in this order. There are none if that is unknown.
    pub fn contributions_to(&self, object: &Object) -> Vec<Contribution> {
        let unit = self.cluster.units.get(&object.applier);
        unit.and_then(|unit| self.contributions(unit, &[]).get(object.index).cloned())
            .unwrap_or_default()
    }

    fn contributions(&self, unit: &Unit, waiting: &[&ObjectId]) -> Arc<Vec<Vec<Contribution>>> {
        if let Some(known) = self.contributions.lock().get(&unit.id) {
            return known.clone();
        }
        let is_waiting = waiting.contains(&&unit.id);
        let find = || {
            // The patches of a Kustomization were written where that was. Most only set how Flux
            // works, and are not worth building its parent again.
            let mut words =
                unit.inline_patches().flat_map(|it| it.split(|c: char| !c.is_alphanumeric()));
            let has_patches = words.any(|word| HOLDERS.contains(&word));
            let own = self.cluster.object(&unit.id).filter(|_| has_patches && !is_waiting);
            let own = own.map(|it| self.trace_within(it, &[waiting, &[&unit.id]].concat()).node);
            let spec = own.as_ref().and_then(|own| own.get("spec")).unwrap_or(&unit.spec);
            let recipe = Recipe::new(unit.tree.as_ref().ok()?, spec).ok()?;
            let (directory, all) = replay::stamp(&recipe, self).ok()?;
            let shared = &self.cluster.repository.shared;
            let stamped = shared.kustomize.build(&directory).ok()?;
            let of_object = |text: &String| match text.contains(replay::STAMP).then(|| parse(text))
            {
                Some(Ok(object)) => replay::contributions(&object, &all),
                _ => Vec::new(),
            };
            let is_alike = stamped.len() == unit.documents(shared).ok()?.len();
            is_alike.then(|| stamped.iter().map(of_object).collect())
        };
        let found: Arc<Vec<_>> = Arc::new(find().unwrap_or_default());
        if !is_waiting {
            self.contributions.lock().insert(unit.id.clone(), found.clone());
        }
        found
    }

    /// `real` gets the origins of `written`, into which the variables of `unit` were filled.
    fn align(&self, real: &Node, written: &Node, unit: Option<&Arc<Unit>>) -> Node {
        let value = match (&real.value, &written.value, unit) {
            (Value::Map(map), Value::Map(theirs), _) => {
                let shared = &self.cluster.repository.shared;
                let filled = |key: &str| Some(unit?.variables.fill(key, &shared.concealer).ok()?.0);
                let renamed = theirs.iter().filter(|(key, _)| key.contains('$'));
                let renamed: HashMap<_, _> =
                    renamed.filter_map(|it| Some((filled(it.0)?, it.1))).collect();
                let entry = |(key, child): (&smol_str::SmolStr, &Node)| {
                    let written = theirs.get(key).or_else(|| renamed.get(key.as_str()).copied());
                    let aligned = written.map(|written| self.align(child, written, unit));
                    (key.clone(), aligned.unwrap_or_else(|| pin(child, &UNKNOWN, 0)))
                };
                Value::Map(Arc::new(map.iter().map(entry).collect()))
            }
            (Value::List(list), Value::List(theirs), _) if list.len() == theirs.len() => {
                let pairs = list.iter().zip(theirs.iter());
                Value::List(Arc::new(pairs.map(|(a, b)| self.align(a, b, unit)).collect()))
            }
            _ if real == written || is_hashed(real, written) => real.value.clone(),
            (_, Value::String(text), Some(unit)) if text.contains('$') => {
                let origin =
                    self.note(&written.origin, Note::Filled(written.clone(), unit.clone()));
                return pin(real, &origin, written.line);
            }
            _ => return pin(real, &UNKNOWN, 0),
        };
        Node { secret: real.secret, ..written.with_value(value) }
    }

    fn note(&self, origin: &Origin, note: Note) -> Arc<Origin> {
        let own = Arc::new(origin.clone());
        self.notes.lock().insert(Arc::as_ptr(&own).addr(), (own.clone(), note));
        own
    }

    fn note_of(&self, node: &Node) -> Option<Note> {
        self.notes.lock().get(&Arc::as_ptr(&node.origin).addr()).map(|(_, note)| note.clone())
    }

    /// The node is a value that a template gave with these variables.
    pub fn templated(&self, node: &Node, variables: Vec<Variable>) -> Node {
        Node { origin: self.note(&node.origin, Note::Template(variables)), ..node.clone() }
    }

    /// The whole of a file is a string at line 0.
    pub fn text_of(&self, blob: &Blob) -> Node {
        let merged = blob.merged.as_ref().map(|(values, _)| Note::Merged(values.clone()));
        let origin = merged.map_or(blob.origin.clone(), |note| self.note(&blob.origin, note));
        Node { value: Value::String(blob.text().into()), origin, line: 0, secret: false }
    }

    /// This parses the YAML in a string, such as a patch or a ConfigMap's key, with its origins.
    pub fn read(
        &self,
        text: &Node,
        parse: impl Fn(&str, Arc<Origin>) -> Option<Vec<Node>> + Copy,
    ) -> Option<Vec<Node>> {
        let real = parse(text.as_str()?, Arc::new(Origin::clone(&text.origin)))?;
        let (written, unit) = match self.note_of(text) {
            Some(Note::Filled(written, unit)) => (self.read(&written, parse), Some(unit)),
            Some(Note::Merged(values)) => (Some(vec![values]), None),
            _ => (None, None),
        };
        Some(match written.filter(|written| written.len() == real.len()) {
            Some(written) => {
                real.iter().zip(written).map(|(a, b)| self.align(a, &b, unit.as_ref())).collect()
            }
            None => real.iter().map(|document| self.inside(document, text)).collect(),
        })
    }

    /// The node's lines count from the start of `text`, and get those of the file around that.
    pub fn inside(&self, node: &Node, text: &Node) -> Node {
        fn shift(node: &Node, origin: &Arc<Origin>, lines: u32) -> Node {
            let shifted = node.map_children(|child| shift(child, origin, lines));
            Node { origin: origin.clone(), line: node.line + lines, ..shifted }
        }
        let starts_block = |line: String| {
            let code = line.split(" #").next().unwrap_or_default().trim_end();
            code.trim_end_matches(['-', '+', '1', '2', '4']).ends_with('|')
        };
        let origin = Arc::new(Origin::clone(&text.origin));
        match text.line {
            _ if text.origin == *UNKNOWN => pin(node, &UNKNOWN, 0),
            0 => shift(node, &origin, 0),
            line if self.line(text).is_some_and(starts_block) => shift(node, &origin, line),
            line => pin(node, &origin, line),
        }
    }

    /// This is the line of a checkout's file at which the node was written.
    pub fn line(&self, node: &Node) -> Option<String> {
        let read = || {
            let mut checkouts = self.cluster.repository.checkouts();
            let checkout = checkouts.find(|it| it.stand_in.name == node.origin.source)?;
            let limits = crate::render::Limits { max_file_size: MAX_BYTES, ..Default::default() };
            checkout.read(&node.origin.file, &limits).ok()
        };
        let split =
            |file: File| String::from_utf8_lossy(&file.bytes).lines().map(String::from).collect();
        let lines = self.lines.get(&node.origin, || read().map(split).unwrap_or_default());
        lines.get(node.line.checked_sub(1)? as usize).cloned()
    }

    /// These variables were filled into the node.
    pub fn variables(&self, node: &Node) -> Vec<Variable> {
        self.variables_within(node, 0)
    }

    fn variables_within(&self, node: &Node, depth: usize) -> Vec<Variable> {
        let (written, unit) = match self.note_of(node).filter(|_| depth < DEEPEST) {
            Some(Note::Filled(written, unit)) => (written, unit),
            Some(Note::Template(variables)) => return variables,
            _ => return Vec::new(),
        };
        let mut names = Vec::new();
        _ = envsubst::expand(written.as_str().unwrap_or_default(), &mut |expression| {
            names.extend(Some(expression.name.to_owned()).filter(|name| !names.contains(name)));
            String::new()
        });
        let variable = |name: &String| {
            let value = self.definition(&unit, name);
            let variables = value.iter().flat_map(|it| self.variables_within(it, depth + 1));
            Variable { name: format!("${{{name}}}"), variables: variables.collect(), value }
        };
        self.variables_within(&written, depth + 1)
            .into_iter()
            .chain(names.iter().map(variable))
            .collect()
    }

    fn definition(&self, unit: &Unit, name: &str) -> Option<Node> {
        let definition = unit.variables.known.get(name)?;
        let secret = definition.is_secret() || is_encrypted(&definition.value);
        let value = Value::String(definition.value.as_str().into());
        let Some(id) = &definition.object else {
            let origin = Arc::new(Origin { source: "--var".into(), file: String::new() });
            return Some(Node { value, origin, line: 0, secret });
        };
        let Some(object) = self.cluster.object(id).map(|object| self.trace(object).node) else {
            // Nothing applies a root that is applied by hand, and its spec has its own origins.
            return field(&unit.spec, "postBuild.substitute")?.get(name).cloned();
        };
        let places: &[&str] = if id.kind == names::KUSTOMIZATION {
            &["spec.postBuild.substitute"]
        } else {
            &["stringData", "data"]
        };
        let written = places.iter().find_map(|path| field(&object, path)?.get(name))?;
        Some(classify(&Node { secret, ..written.with_value(value) }))
    }
}

/// kustomize adds a hash of this form to the name of a generated object, wherever it is referred to.
fn is_hashed(real: &Node, written: &Node) -> bool {
    let hash = real
        .as_str()
        .zip(written.as_str())
        .and_then(|(real, name)| real.strip_prefix(name)?.strip_prefix('-'));
    hash.is_some_and(|hash| {
        hash.len() == 10 && hash.chars().all(|c| "bcdfghkmt2456789".contains(c))
    })
}

/// Every node of the copy has this place.
pub fn pin(node: &Node, origin: &Arc<Origin>, line: u32) -> Node {
    Node { origin: origin.clone(), line, ..node.map_children(|child| pin(child, origin, line)) }
}
