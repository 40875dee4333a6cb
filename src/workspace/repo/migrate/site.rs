//! A site is one manifest or patch where it is written: a document of a file, or a block of text in a
//! kustomization file.

use std::ops::Range;
use std::sync::Arc;

use super::super::recipe::FILE_NAMES;
use super::super::replay::Booleans;
use super::files::Files;
use super::outline::{self, dedented, indent, is_separator};
use crate::files::pattern::directory_and_name;
use crate::values::{self, Hook, Node, Path, Scalar, Step};
use crate::workspace::local::manifests::TREE_LIMITS;

const IN_FLUX_SPEC: &str = "it is in a Flux Kustomization, which Flux updates apart from the files";

/// The keys lead to a part of a release's values. They never lead into a list.
pub type Keys = Vec<String>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteId {
    pub file: String,
    /// This is the index of its first line.
    pub start: usize,
}

pub struct Site {
    pub id: SiteId,
    /// Only a block in a kustomization file is indented.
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

pub fn is_kustomization(path: &str) -> bool {
    FILE_NAMES.contains(&directory_and_name(path).1)
}

impl Site {
    /// `written` is a traced document. The error says why it cannot be edited.
    pub fn of(written: &Node, files: &Files) -> Result<Self, String> {
        let file = &written.origin.file;
        if !written.origin.source.is_empty() || written.line == 0 {
            return Err(format!("it is not written in this checkout ({})", written.place()));
        }
        let (text, at) = (files.text(file)?, written.line as usize - 1);
        let odd = || format!("{} is not in YAML's block style", written.place());
        let depth = indent(text.lines.get(at).ok_or_else(odd)?);
        if depth > 0 && !is_kustomization(file) {
            // Flux applies such a patch apart from the files, so for a moment a release would lack it.
            let is_flux = text.lines[..at].iter().any(|line| line.contains("patch: |"));
            return Err(if is_flux { IN_FLUX_SPEC.to_owned() } else { odd() });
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
        let (id, Reader { scalars, aliases, .. }) = (SiteId { file: file.clone(), start }, reader);
        Ok(Self { id, indent: depth, lines, node, scalars, aliases })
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
