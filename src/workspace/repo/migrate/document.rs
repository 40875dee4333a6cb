//! A document is one manifest or patch where it is written: in a file, or as a block of text in a
//! kustomization file or a Flux Kustomization.

use std::ops::Range;
use std::sync::Arc;

use super::super::recipe::FILE_NAMES;
use super::super::replay::Booleans;
use super::files::Files;
use super::outline::{self, dedented, indent, is_code, is_separator};
use crate::files::pattern::directory_and_name;
use crate::values::{self, Hook, Node, Path, Scalar, Step};
use crate::workspace::local::manifests::TREE_LIMITS;

/// The keys lead to a part of a release's values. They never lead into a list.
pub type Keys = Vec<String>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DocumentId {
    pub file: String,
    /// This is the index of its first line.
    pub start: usize,
}

pub struct Document {
    pub id: DocumentId,
    /// Only a block of text is indented.
    pub indent: usize,
    /// The lines are without that indentation.
    pub lines: Vec<String>,
    pub node: Node,
    pub scalars: Vec<Written>,
    /// Each alias has the index of its line, and its value.
    pub aliases: Vec<(usize, Node)>,
}

/// A scalar as it is written.
pub struct Written {
    pub line: usize,
    /// It covers these bytes of that line, and goes on to the next if it ends beyond.
    pub columns: Range<usize>,
    pub text: String,
    /// It is a string to kustomize, and a boolean to Helm.
    pub is_ambiguous: bool,
    /// These are `None` outside `spec.values`.
    pub keys: Option<Keys>,
}

pub fn keys_of(steps: &[Step]) -> Keys {
    let key = |step: &Step| match step {
        Step::Key(key) if key != "<<" => Some(key.to_string()),
        _ => None,
    };
    steps.iter().map_while(key).collect()
}

/// The keys are spelled as in Helm's `--set`.
pub fn path_of(keys: &[String]) -> String {
    let path = Path::from_iter(keys.iter().map(|key| Step::Key(key.as_str().into())));
    if keys.is_empty() { "spec.values".to_owned() } else { path.to_string() }
}

pub fn is_kustomization(path: &str) -> bool {
    FILE_NAMES.contains(&directory_and_name(path).1)
}

impl Document {
    /// `written` is a traced document. The error says why it cannot be edited.
    pub fn of(written: &Node, files: &Files) -> Result<Self, String> {
        let file = &written.origin.file;
        if !written.origin.source.is_empty() || written.line == 0 {
            return Err(format!("it is not written in this checkout ({})", written.place()));
        }
        let (text, at) = (files.text(file)?, written.line as usize - 1);
        let odd = || format!("{} is not in YAML's block style", written.place());
        let depth = indent(text.lines.get(at).ok_or_else(odd)?);
        let above = text.lines[..at].iter().rfind(|line| is_code(line) && indent(line) < depth);
        if depth > 0 && !is_kustomization(file) && above.is_none_or(|it| !it.contains("patch: |")) {
            return Err(odd());
        }
        let is_outside = |line: &String| {
            !line.trim().is_empty() && (indent(line) < depth || is_separator(&line[depth..]))
        };
        let start = text.lines[..at].iter().rposition(is_outside).map_or(0, |it| it + 1);
        let length = text.lines[start..].iter().position(is_outside);
        let own = text.lines[start..].iter().take(length.unwrap_or(usize::MAX));
        let mut lines = Vec::from_iter(own.map(|line| dedented(line, depth)));
        while depth > 0 && lines.pop_if(|line| line.trim().is_empty()).is_some() {}

        let starts =
            lines.iter().scan(0, |at, line| Some(std::mem::replace(at, *at + line.len() + 1)));
        let mut reader =
            Reader { starts: starts.collect(), scalars: Vec::new(), aliases: Vec::new() };
        let yaml = lines.join("\n");
        let read = values::parse_documents_with(
            yaml.as_bytes(),
            Arc::default(),
            false,
            TREE_LIMITS,
            &mut reader,
        );
        let node = read.ok().and_then(|mut documents| documents.pop());
        let node = node.filter(|node| node.get("kind") == written.get("kind")).ok_or_else(odd)?;
        outline::entries(&lines, 0..lines.len()).ok_or_else(odd)?;
        let (id, Reader { scalars, aliases, .. }) =
            (DocumentId { file: file.clone(), start }, reader);
        Ok(Self { id, indent: depth, lines, node, scalars, aliases })
    }

    pub fn is_in_flux_spec(&self) -> bool {
        self.indent > 0 && !is_kustomization(&self.id.file)
    }

    pub fn range(&self) -> Range<usize> {
        self.id.start..self.id.start + self.lines.len()
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.id.file, self.id.start + self.node.line as usize)
    }
}

struct Reader {
    /// Each line starts at this byte.
    starts: Vec<usize>,
    scalars: Vec<Written>,
    aliases: Vec<(usize, Node)>,
}

impl Hook for Reader {
    fn scalar(&mut self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, values::Error> {
        let (span, string) = (scalar.span(), Booleans.scalar(scalar, node)?);
        let line = self.starts.partition_point(|start| *start <= span.start).saturating_sub(1);
        let start = self.starts.get(line).copied().unwrap_or_default();
        let mut keys = keys_of(scalar.path.steps());
        if scalar.key && keys.len() == scalar.path.steps().len() {
            keys.push(scalar.text.to_owned());
        }
        self.scalars.push(Written {
            line,
            columns: span.start - start..span.end - start,
            text: scalar.text.to_owned(),
            is_ambiguous: string.is_some() && scalar.plain,
            keys: keys.strip_prefix(&["spec", "values"].map(String::from)).map(<[_]>::to_vec),
        });
        Ok(string)
    }

    fn alias(&mut self, _: &Path, node: &Node) {
        self.aliases.push((node.line as usize - 1, node.clone()));
    }
}
