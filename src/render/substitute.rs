//! `substitute: true` gives a file the values that it has after `flux envsubst --strict`.
//!
//! A marker stands in for each expression while the text is parsed, so a variable reaches no further
//! than its own scalar, and one in a comment is never looked at.

use core::fmt::NumBuffer;
use std::sync::Arc;

use super::variables::{Filled, Variables};
use super::{Engine, envsubst};
use crate::api::{Failure, Reason};
use crate::values::{
    self, Error, ErrorKind, Hook, Limits, Map, Node, Origin, Path, Scalar, Step, Value,
};

/// This private-use character is plain text to YAML, but not valid in an anchor or a tag.
const FENCE: char = '\u{f8ff}';

/// Every string and key is filled in, and stays a string.
pub(super) fn strings(node: &Node, variables: &mut Variables) -> Result<Node, Failure> {
    let blame = |failure: Failure| failure.at_line(&node.origin, node.line);
    match &node.value {
        Value::String(text) => {
            let filled = variables.fill(text).map_err(|it| blame(conceal(it, node.secret)))?;
            Ok(Node {
                secret: node.secret || filled.secret,
                ..node.with_value(Value::String(filled.text.into()))
            })
        }
        Value::Map(map) => {
            let mut all = Map::new();
            for (key, child) in map.iter() {
                let key = variables.fill(key).and_then(public_key).map_err(blame)?;
                all.insert(key.text.into(), strings(child, variables)?);
            }
            Ok(node.with_value(Value::Map(Arc::new(all))))
        }
        _ => node.try_map_children(|child| strings(child, variables)),
    }
}

pub(super) fn documents(
    text: &str,
    origin: &Arc<Origin>,
    secret: bool,
    variables: &mut Variables,
    engine: &Engine,
) -> Result<Vec<Node>, Failure> {
    let (marked, limits) = (Marked::new(text), engine.limits.tree());
    let mut watcher =
        engine.surprises.as_ref().filter(|_| !secret).map(|it| it.watch(origin, |_| true));
    let watcher = watcher.as_mut().map(|it| it as &mut dyn Hook);
    let mut filler = Filler { marked: &marked, variables, limits, watcher, failure: None };
    let parsed = values::parse_documents_with(
        marked.text.as_bytes(),
        origin.clone(),
        secret,
        limits,
        &mut filler,
    );
    filler.failure.map_or_else(|| Ok(parsed?), Err)
}

/// What looks like a variable's name in a secret text may be a part of a password.
fn conceal(failure: Failure, is_secret: bool) -> Failure {
    let message = "a ${…} cannot be filled in; set its variable, or write $${…} to keep it as text";
    if is_secret { Failure::new(failure.reason, message) } else { failure }
}

fn public_key(key: Filled) -> Result<Filled, Failure> {
    let message = "a secret variable may not be part of a key, since keys are shown";
    if key.secret { Err(Failure::new(Reason::TemplateFailed, message)) } else { Ok(key) }
}

/// A marker is a fence, the salt, the index of its expression and another fence.
struct Marked<'a> {
    text: String,
    /// A file that might spell a fence cannot spell this hash of itself.
    salt: String,
    expressions: Vec<&'a str>,
}

impl<'a> Marked<'a> {
    fn new(written: &'a str) -> Self {
        // An escape or a tag can give any character.
        let may_spell_fence = [FENCE, '\\', '!'].into_iter().any(|it| written.contains(it));
        let salt = may_spell_fence.then(|| blake3::hash(written.as_bytes()).to_hex()[..12].into());
        let text = String::with_capacity(written.len());
        let mut marked = Self { text, salt: salt.unwrap_or_default(), expressions: Vec::new() };
        for mut rest in written.split_inclusive('\n') {
            while let Some(start) = rest.bytes().position(|byte| byte == b'$') {
                marked.text += &rest[..start];
                rest = &rest[start..];
                let length = match rest.as_bytes().get(1) {
                    Some(b'{') => envsubst::length_of_expression(&rest[2..]).map(|it| 2 + it),
                    Some(b'$') => Some(2),
                    _ => Some(1),
                };
                // A malformed expression is refused if it is in a scalar, so the rest of its line is
                // of no account.
                let expression;
                (expression, rest) = rest.split_at(length.unwrap_or(2));
                marked.push(expression);
                if length.is_none() {
                    break;
                }
            }
            marked.text += rest;
        }
        marked
    }

    fn push(&mut self, expression: &'a str) {
        if expression == "$" {
            return self.text.push('$');
        }
        self.text.push(FENCE);
        self.text += &self.salt;
        self.text += self.expressions.len().format_into(&mut NumBuffer::new());
        self.text.push(FENCE);
        self.expressions.push(expression);
    }

    /// This gives the text before the first marker, that marker's expression, and the text after it.
    fn split<'t>(&self, text: &'t str) -> Option<(&'t str, &'a str, &'t str)> {
        let mut fences = text.char_indices().filter(|it| it.1 == FENCE).map(|it| it.0);
        let mut start = fences.next()?;
        fences.find_map(|end| {
            let start = std::mem::replace(&mut start, end);
            let index = text[start + FENCE.len_utf8()..end].strip_prefix(&self.salt)?;
            let expression = self.expressions.get(index.parse::<usize>().ok()?)?;
            Some((&text[..start], *expression, &text[end + FENCE.len_utf8()..]))
        })
    }
}

struct Filler<'a, 'v> {
    marked: &'a Marked<'a>,
    variables: &'a mut Variables<'v>,
    limits: Limits,
    watcher: Option<&'a mut dyn Hook>,
    failure: Option<Failure>,
}

impl Filler<'_, '_> {
    /// The result is `None` for a scalar without a marker. Where Flux's text would be no YAML, or more
    /// than this one value, the variable stays text.
    fn fill(&mut self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, Failure> {
        let mut rest = scalar.text;
        let mut all = Filled { text: String::with_capacity(rest.len() + 32), secret: false };
        while let Some((before, expression, after)) = self.marked.split(rest) {
            let Filled { text, secret } = self.variables.fill(expression)?;
            all.text += before;
            all.text += self
                .unescaped(&text, scalar, node)
                .as_ref()
                .and_then(Node::as_str)
                .unwrap_or(&text);
            all.secret |= secret;
            rest = after;
        }
        if rest.len() == scalar.text.len() {
            return Ok(None);
        }
        all.text += rest;
        let Filled { text, secret } = if scalar.key { public_key(all)? } else { all };
        let is_item = !scalar.key && matches!(scalar.path.steps().last(), Some(Step::Index(_)));
        let typed = scalar.plain.then(|| match values::parse_word(&text) {
            Some(value) => Some(node.with_value(value)),
            None => self.read(if is_item { "-" } else { "k:" }, &text, node),
        });
        let filled = typed.flatten().unwrap_or_else(|| node.with_value(Value::String(text.into())));
        if secret && (filled.as_map().is_some() || filled.as_list().is_some()) {
            let message =
                "a secret variable may not give a map or a list, since keys are shown; quote it";
            return Err(Failure::new(Reason::TemplateFailed, message));
        }
        Ok(Some(Node { secret: secret || node.secret, ..filled }))
    }

    /// Flux fills a variable in before YAML undoes the escapes of the quoted scalar around it.
    fn unescaped(&self, text: &str, scalar: &Scalar, node: &Node) -> Option<Node> {
        let may_escape = !scalar.plain && text.bytes().any(|byte| matches!(byte, b'\\' | b'\''));
        let written = may_escape.then(|| self.marked.text.get(scalar.span()))??;
        let quote = written.chars().next_back().filter(|it| matches!(it, '"' | '\''))?;
        self.read("k:", &format!("{quote}{text}{quote}"), node)
    }

    /// This reads one line of YAML that follows a key or a dash, and puts it in the place of `like`.
    fn read(&self, lead: &str, text: &str, like: &Node) -> Option<Node> {
        fn place(node: &Node, like: &Node) -> Node {
            Node { line: like.line, ..node.map_children(|child| place(child, like)) }
        }
        if text.contains(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']) {
            return None;
        }
        let line = format!("{lead} {text}");
        let read =
            values::parse_documents(line.as_bytes(), like.origin.clone(), like.secret, self.limits);
        Some(place(read.ok()?.first()?.children().next()?, like))
    }
}

impl Hook for Filler<'_, '_> {
    fn scalar(&mut self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, Error> {
        match (!scalar.text.is_ascii()).then(|| self.fill(scalar, node)) {
            None | Some(Ok(None)) => {
                self.watcher.as_mut().map_or(Ok(None), |it| it.scalar(scalar, node))
            }
            Some(Ok(filled)) => Ok(filled),
            Some(Err(failure)) => {
                let failure = conceal(failure, node.secret);
                self.failure = Some(failure.at_line(&node.origin, scalar.line));
                Err(Error::new(ErrorKind::Invalid, &node.origin, scalar.line, ""))
            }
        }
    }

    fn duplicate_key(&mut self, path: &Path, earlier_line: u32, line: u32) {
        self.watcher.iter_mut().for_each(|it| it.duplicate_key(path, earlier_line, line));
    }
}
