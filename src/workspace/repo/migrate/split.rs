//! A document's `spec.values` is split, line by line, into a values file and what stays inline.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::document::{Document, Keys, Written};
use super::outline::{self, Part, comments, dedented, flow, indent, is_code};
use crate::values::{self, spell};
use crate::workspace::local::manifests::TREE_LIMITS;

#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Stays,
    Moves,
    /// The line is the key of a map that is split.
    Both,
}

pub struct Split<'a> {
    document: &'a Document,
    pub values: Part,
    destinations: Vec<Destination>,
    /// These parts stay inline. One may be more than was asked for, if it cannot be split.
    pub kept: BTreeSet<Keys>,
}

impl<'a> Split<'a> {
    /// The result is `None` if the document has no `spec.values` in block style.
    pub fn new(document: &'a Document, inline: &BTreeSet<&Keys>) -> Option<Self> {
        let values = outline::find(&document.lines, &["spec", "values"])?;
        let destinations = vec![Destination::Stays; document.lines.len()];
        let mut split =
            Self { document, values: values.clone(), destinations, kept: BTreeSet::new() };
        split.divide(&values, Keys::new(), inline);
        Some(split)
    }

    fn divide(&mut self, part: &Part, keys: Keys, inline: &BTreeSet<&Keys>) {
        if !inline.iter().any(|kept| kept.starts_with(&keys)) {
            return self.destinations[part.start..part.end].fill(Destination::Moves);
        }
        let entries = part.entries(&self.document.lines).filter(|all| {
            !inline.contains(&keys) && !all.is_empty() && all.iter().all(|it| it.key != "<<")
        });
        let Some(entries) = entries else {
            self.kept.insert(keys);
            return;
        };
        let kept = self.kept.len();
        for entry in &entries {
            self.divide(entry, [&keys[..], std::slice::from_ref(&entry.key)].concat(), inline);
        }
        if self.kept.len() == kept {
            self.destinations[part.start..part.end].fill(Destination::Moves);
        } else if self.destinations[part.body()].contains(&Destination::Moves) {
            self.destinations[part.head] = Destination::Both;
        }
    }

    pub fn moves_anything(&self) -> bool {
        let values = self.document.node.get("spec").and_then(|spec| spec.get("values"));
        let has_keys = values.and_then(|it| it.as_map()).is_some_and(|map| !map.is_empty());
        has_keys && self.destinations[self.values.head] != Destination::Stays
    }

    pub fn moved_scalars(&self) -> impl Iterator<Item = &'a Written> {
        let scalars = self.document.scalars.iter().filter(|it| it.keys.is_some());
        scalars.filter(|it| self.destinations[it.line] != Destination::Stays)
    }

    /// The lines are the document's own in number, and those that have moved are `None`.
    pub fn remainder(&self) -> Vec<Option<String>> {
        let lines =
            self.spelled(self.alias_edits(Destination::Moves)).into_iter().zip(&self.destinations);
        lines
            .map(|(line, destination)| (*destination != Destination::Moves).then_some(line))
            .collect()
    }

    /// `changes_type` tells whether a text with variables would be another value without its quotes.
    pub fn values_file(&self, changes_type: impl Fn(&str) -> bool) -> Vec<String> {
        let mut edits = self.alias_edits(Destination::Stays);
        for scalar in self.moved_scalars() {
            let Written { line, columns, text, .. } = scalar;
            let Some(written) = self.document.lines[*line].get(columns.clone()) else { continue };
            if scalar.is_ambiguous {
                edits.push((*line, columns.end - text.len()..columns.end, spell(text).into()));
            } else if written.starts_with(['"', '\''])
                && self.loses_quotes(scalar)
                && changes_type(text)
            {
                edits.push((*line, columns.clone(), text.clone()));
            }
        }
        let (lines, Part { start, head, end, .. }) = (self.spelled(edits), &self.values);
        let moved = |range: Range<usize>| {
            Vec::from_iter(
                range
                    .filter(|at| self.destinations[*at] != Destination::Stays)
                    .map(|at| lines[at].clone()),
            )
        };
        let (mut file, mut body) = (comments(&moved(*start..*head)), moved(head + 1..*end));
        let rest = lines[*head].split_once(':').map_or("", |(_, rest)| rest.trim());
        let depth = body.iter().find(|it| is_code(it)).map_or(0, |it| indent(it));
        body.iter_mut().for_each(|line| *line = dedented(line, depth));
        let is_said = rest.is_empty() || self.destinations[*head] == Destination::Both;
        file.extend((!is_said).then(|| rest.to_owned()));
        file.extend(body.into_iter().skip_while(|line| line.trim().is_empty()));
        file
    }

    /// kustomize drops the quotes that a text does not need before Flux fills in its variables.
    /// Between brackets the text would be no YAML without them.
    fn loses_quotes(&self, scalar: &Written) -> bool {
        let before = &self.document.lines[scalar.line][..scalar.columns.start];
        scalar.text.contains("${") && !before.contains(['[', '{']) && is_plain_text(&scalar.text)
    }

    /// An alias is written out if its anchor is on a line of this destination and it is not.
    fn alias_edits(&self, lost: Destination) -> Vec<(usize, Range<usize>, String)> {
        let Document { lines, aliases, scalars, .. } = self.document;
        let mut edits = Vec::new();
        for on_line in aliases.chunk_by(|a, b| a.0 == b.0) {
            let at = on_line[0].0;
            let is_text = |column: &usize| {
                scalars.iter().any(|it| it.line == at && it.columns.contains(column))
            };
            let stars = lines[at].match_indices('*').map(|it| it.0).filter(|it| !is_text(it));
            for (column, (_, node)) in stars.zip(on_line) {
                let name = name_at(&lines[at][column + 1..]);
                let defines = |line: &String| line.split('&').skip(1).any(|it| name_at(it) == name);
                let anchor = lines[..=at].iter().rposition(|line| is_code(line) && defines(line));
                if self.destinations[at] != lost
                    && anchor.is_some_and(|it| self.destinations[it] == lost)
                {
                    edits.push((at, column..column + 1 + name.len(), flow(node)));
                }
            }
        }
        edits
    }

    fn spelled(&self, mut edits: Vec<(usize, Range<usize>, String)>) -> Vec<String> {
        let mut lines = self.document.lines.clone();
        edits.sort_by_key(|(_, columns, _)| columns.start);
        for (at, columns, text) in edits.into_iter().rev() {
            lines[at].replace_range(columns, &text);
        }
        lines
    }
}

fn name_at(text: &str) -> &str {
    text.split(|c: char| c.is_whitespace() || ",]}".contains(c)).next().unwrap_or_default()
}

/// Whether the text, without quotes, is that very string.
pub fn is_plain_text(text: &str) -> bool {
    let read = values::parse(format!("k: {text}").as_bytes(), Arc::default(), false, TREE_LIMITS);
    read.is_ok_and(|map| map.get("k").and_then(|it| it.as_str()) == Some(text))
}
