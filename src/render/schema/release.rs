//! Gathers all the values that helm-controller would hand to Helm for a HelmRelease.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;

use super::set_flag;
use crate::api::flux::{ReleaseSpec, ValuesReference};
use crate::api::{Failure, ObjectId, ValueStack, names};
use crate::render::inputs::one_source;
use crate::render::{Inputs, Need, objects};
use crate::values::{self, Limits, Node, Origin, Path, Value};

pub struct Release {
    pub name: String,
    pub values: Node,
    /// Some of its `valuesFrom` could not be read.
    pub partial: bool,
}

impl Release {
    /// Stands in where no HelmRelease reads the output.
    pub fn alone(output: &Node) -> Self {
        Self { name: String::new(), values: output.clone(), partial: false }
    }
}

/// A consumer is a HelmRelease that reads a stack's output as values.
pub struct Consumer<'a> {
    stack: &'a ValueStack,
    object: &'a Json,
    references: Vec<ValuesReference>,
    /// This says whether the stack's new output stands in for what it last published.
    uses_new_output: bool,
}

impl<'a> Consumer<'a> {
    /// Returns `None` if the release takes nothing from the output, or takes it only as text.
    pub fn new(stack: &'a ValueStack, object: &'a Json) -> Option<Self> {
        let consumer = Self { uses_new_output: true, ..Self::as_it_stands(stack, object)? };
        consumer.references.iter().any(|it| consumer.is_output(it)).then_some(consumer)
    }

    /// Takes any release in the stack's namespace, with the output as one more object to read.
    pub fn as_it_stands(stack: &'a ValueStack, object: &'a Json) -> Option<Self> {
        let references = ReleaseSpec::deserialize(&object["spec"]).ok()?.values_from;
        Some(Self { stack, object, references: references.into_vec(), uses_new_output: false })
    }

    fn is_output(&self, reference: &ValuesReference) -> bool {
        self.uses_new_output
            && reference.names(&self.stack.output_id())
            && reference.key() == self.stack.spec.output.key()
            && target(reference).is_none()
    }

    fn need(&self, reference: &ValuesReference) -> Option<Need> {
        let id = ObjectId::new(&reference.kind, &self.stack.metadata.namespace, &reference.name);
        let is_readable = [names::SECRET, names::CONFIG_MAP].contains(&id.kind.as_str());
        (is_readable && !(self.uses_new_output && id == self.stack.output_id()))
            .then_some(Need::ReleaseInput(id))
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        self.references.iter().filter_map(|reference| self.need(reference))
    }

    /// Returns the release's values with `output` in place of what the stack last published.
    pub fn release(
        &self,
        output: &Node,
        inputs: &Inputs,
        limits: Limits,
    ) -> Result<Release, Failure> {
        let name = objects::name_of(self.object).to_owned();
        let source = format!("{}/{name}", names::HELM_RELEASE);
        let origin = Arc::new(Origin { source, file: "spec.values".into() });
        let mut inline = match &self.object["spec"]["values"] {
            json @ Json::Object(_) => Node::from_json(json, origin, false, limits)?,
            _ => Node::empty_map(origin),
        };
        let mut values = output.with_value(Value::Map(Arc::default()));
        let mut partial = false;
        for reference in &self.references {
            if self.is_output(reference) {
                values::merge(&mut values, output, &[])?;
                continue;
            }
            let source = one_source(self.need(reference).and_then(|need| inputs.get(&need)))?;
            partial |= match source.and_then(|source| source.files.get(reference.key())) {
                Some(file) => {
                    let content = content(reference, &file.bytes, limits);
                    content.and_then(|it| add(&mut values, &mut inline, reference, &it)).is_none()
                }
                None => !reference.optional,
            };
        }
        values::merge(&mut values, &inline, &[])?;
        Ok(Release { name, values, partial })
    }
}

pub fn target(reference: &ValuesReference) -> Option<&str> {
    reference.target_path.as_deref().filter(|path| !path.is_empty())
}

/// Flux reads only the first document of a key.
pub fn first_document(
    bytes: &[u8],
    origin: Arc<Origin>,
    secret: bool,
    limits: Limits,
) -> Result<Node, values::Error> {
    let mut documents = values::parse_documents(bytes, origin.clone(), secret, limits)?;
    documents.truncate(1);
    values::merge_documents(documents, origin)
}

/// Returns `None` if the entry is unreadable, which is for helm-controller to report.
fn content(reference: &ValuesReference, bytes: &[u8], limits: Limits) -> Option<Node> {
    let source = format!("{}/{}", reference.kind, reference.name);
    let origin = Arc::new(Origin { source, file: reference.key().into() });
    let secret = reference.kind == names::SECRET;
    if target(reference).is_none() {
        return first_document(bytes, origin, secret, limits).ok();
    }
    Some(Node { value: Value::String(str::from_utf8(bytes).ok()?.into()), origin, line: 0, secret })
}

/// The content is a map, or the text for a `targetPath`. Returns `None` if Helm refuses that.
pub fn add(
    values: &mut Node,
    inline: &mut Node,
    reference: &ValuesReference,
    content: &Node,
) -> Option<()> {
    let Some(path) = target(reference) else { return values::merge(values, content, &[]).ok() };
    let path: Path = path.parse().ok()?;
    let assignments = if reference.literal {
        vec![(path, content.clone())]
    } else {
        set_flag::parse(path, content)?
    };
    let before = values.clone();
    values::merge(values, inline, &[]).ok()?;
    for (path, node) in assignments {
        // Flux puts `spec.values` on before it sets the path, and again at the end. Where they
        // brought in a parent of the path, that parent is shared, so the value survives.
        let steps = path.steps();
        let survives = (1..steps.len()).any(|end| {
            let parent = Path::from_iter(steps[..end].to_vec());
            let is_map = |root: &Node| parent.get(root).is_some_and(|node| node.as_map().is_some());
            parent.get(inline).is_some_and(|node| node.as_list().is_some())
                || is_map(inline) && !is_map(&before)
        });
        set_flag::assign(values, &path, &node)?;
        if survives {
            set_flag::assign(inline, &path, &node)?;
        }
    }
    Some(())
}
