//! A template's output as YAML. A marker stands in for each value while the text is parsed.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use super::printed::{Content, LEFT_OUT, Printed, SECRET_KEY, Secrecy};
use super::scan::count_lines;
use crate::api::{Failure, Reason};
use crate::values::{self, Error, ErrorKind, Hook, Limits, Node, Origin, Scalar, Step, Value};

/// This private-use character is plain text to YAML, but not valid in an anchor or a tag.
const FENCE: char = '\u{f8ff}';

pub(super) struct Marked<'a> {
    pub text: String,
    /// This text starts each marker. It holds a hash of the template, which therefore cannot spell it.
    opening: String,
    values: Vec<(&'a Node, Secrecy)>,
    /// The template's line for each line of `text`.
    lines: Vec<u32>,
    /// The stretches of `text` that a secret shaped, with their starts and their ends in order.
    secret: Vec<Range<usize>>,
    /// The offsets in `text` at which a secret decided what comes next.
    secret_branches: Vec<usize>,
    /// The offsets of the blocks that were left out, and whether each is inline.
    gaps: Vec<(usize, bool)>,
    failed: bool,
}

impl<'a> Marked<'a> {
    pub fn new(printed: &'a Printed, template: blake3::Hash) -> Self {
        let opening = format!("{FENCE}{}", &template.to_hex()[..12]);
        let (mut text, mut values, mut lines, mut secret) =
            (String::new(), vec![], vec![1], vec![]);
        let (mut secret_branches, mut gaps, mut line_is_blank) = (vec![], vec![], true);
        for piece in printed.pieces() {
            let start = text.len();
            let mut margin = 0;
            match piece.content {
                Content::Text(own) => text.push_str(own),
                Content::Value(node) => {
                    let _ = write!(text, "{opening}{}{FENCE}", values.len());
                    values.push((node, piece.secrecy));
                }
                Content::Branch { inline, left_out } => {
                    gaps.extend(left_out.then_some((start, inline)));
                    margin = usize::from(inline);
                    secret_branches.extend(piece.is_secret().then_some(start));
                }
            }
            // A line belongs to the piece that gives it its first character.
            if let Some(last) = lines.last_mut().filter(|_| line_is_blank) {
                *last = piece.line;
            }
            let added = &text[start..];
            let step = u32::from(!piece.is_secret());
            lines.extend((1..=count_lines(added)).map(|at| piece.line.saturating_add(at * step)));
            line_is_blank = match added.rsplit_once('\n') {
                Some((_, tail)) => tail.trim().is_empty(),
                None => line_is_blank && added.trim().is_empty(),
            };
            if piece.is_secret() {
                secret.push(start.saturating_sub(margin)..text.len() + margin);
            }
        }
        secret.sort_by_key(|range: &Range<usize>| range.start);
        let mut furthest = 0;
        for range in &mut secret {
            furthest = furthest.max(range.end);
            range.end = furthest;
        }
        Self { text, opening, values, lines, secret, secret_branches, gaps, failed: false }
    }

    pub fn parse(
        mut self,
        origin: &Arc<Origin>,
        secret: bool,
        limits: Limits,
    ) -> Result<Vec<Node>, Failure> {
        let text = self.text.clone();
        match values::parse_documents_with(
            text.as_bytes(),
            origin.clone(),
            secret,
            limits,
            &mut self,
        ) {
            Ok(documents) => Ok(documents.iter().map(|node| self.relined(node, 1)).collect()),
            Err(error) => {
                let message = match error.message.split_once(" that starts on line ") {
                    Some((before, after)) => {
                        format!(
                            "{before}{}",
                            after.trim_start_matches(|c: char| c.is_ascii_digit())
                        )
                    }
                    None => error.message.clone(),
                };
                let failure =
                    Failure::from(Error { line: self.line_of(error.line), message, ..error });
                Err(if self.failed {
                    Failure { reason: Reason::TemplateFailed, ..failure }
                } else {
                    failure
                })
            }
        }
    }

    fn line_of(&self, line: u32) -> u32 {
        let own = self.lines.get((line as usize).saturating_sub(1)).or(self.lines.last());
        own.copied().unwrap_or(line)
    }

    /// What is inside a printed value has no line yet, and takes that of its expression.
    fn relined(&self, node: &Node, parent_line: u32) -> Node {
        let line = if node.line == 0 { parent_line } else { self.line_of(node.line) };
        Node { line, ..node.map_children(|child| self.relined(child, line)) }
    }

    /// A scalar reaches over the spaces that follow it, where a branch could have added to it.
    fn is_secret(&self, span: &Range<usize>) -> bool {
        if self.secret.is_empty() {
            return false;
        }
        let end =
            span.start + self.text.get(span.clone()).map_or(span.len(), |own| own.trim_end().len());
        let after = self.text.get(end..).unwrap_or_default();
        let end = end + after.len() - after.trim_start_matches(' ').len();
        let earlier = self.secret.partition_point(|range| range.start < end);
        self.secret[..earlier].last().is_some_and(|range| range.end > span.start)
    }

    /// Whether a secret block ends, repeats or branches after the first character of this text.
    fn branches_on_secret(&self, span: &Range<usize>) -> bool {
        let next = self.secret_branches.partition_point(|at| *at <= span.start);
        self.secret_branches.get(next).is_some_and(|at| *at <= span.end)
    }

    /// Whether a block that was left out would have added to this scalar, or have been its value.
    fn has_gap(&self, scalar: &Scalar) -> bool {
        let span = scalar.span();
        let next = self.gaps.partition_point(|(at, _)| *at < span.start);
        self.gaps.get(next).is_some_and(|&(at, inline)| match self.text.get(span.end..at) {
            None => true,
            Some(between) if scalar.text.is_empty() => between.trim_start().is_empty(),
            Some(between) => inline && between.trim_start_matches(' ').is_empty(),
        })
    }

    /// The value whose marker `text` starts with, less its opening, and the text after it.
    fn marker<'t>(&self, text: &'t str) -> Option<(&'a Node, Secrecy, &'t str)> {
        let (index, rest) = text.split_once(FENCE)?;
        let (node, secrecy) = self.values.get(index.parse::<usize>().ok()?)?;
        Some((node, *secrecy, rest))
    }

    fn fill(&self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, String> {
        if scalar.key && self.branches_on_secret(&scalar.span()) {
            return Err(SECRET_KEY.into());
        }
        if !scalar.key && !scalar.path.is_root() && !self.gaps.is_empty() && self.has_gap(scalar) {
            return Ok(Some(node.with_value(Value::String(LEFT_OUT.into()))));
        }
        let secret = node.secret || !scalar.key && self.is_secret(&scalar.span());
        let Some((before, markers)) = scalar.text.split_once(&self.opening) else {
            return Ok((secret != node.secret).then(|| node.classified()));
        };
        if let Some((value, secrecy, "")) = self.marker(markers)
            && before.is_empty()
            && scalar.plain
            && !scalar.key
        {
            let takes_map =
                scalar.path.steps().last().is_none_or(|it| *it == Step::Key("<<".into()));
            if takes_map && value.as_str() == Some(LEFT_OUT) {
                return Ok(Some(node.with_value(Value::Map(Arc::default()))));
            }
            let value = secrecy.whole(value)?;
            let value = if secret { value.classified() } else { value };
            return Ok(Some(Node { line: node.line, ..value }));
        }
        let mut text = before.to_owned();
        for marker in markers.split(&self.opening) {
            let (value, secrecy, after) =
                self.marker(marker).ok_or("an expression is cut in two")?;
            text.push_str(&secrecy.splice(value, scalar.key)?);
            text.push_str(after);
        }
        Ok(Some(Node { secret, ..node.with_value(Value::String(text.into())) }))
    }
}

impl Hook for Marked<'_> {
    fn scalar(&mut self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, Error> {
        self.fill(scalar, node).map_err(|message| {
            self.failed = true;
            Error::at(ErrorKind::Invalid, node, message)
        })
    }
}
