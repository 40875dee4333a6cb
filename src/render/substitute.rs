//! `substitute: true` gives a file the values that it has after `flux envsubst --strict`.
//!
//! A marker stands in for each expression while the text is parsed, so a variable reaches no further
//! than its own scalar, and one in a comment is never looked at.

use std::fmt::Write;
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

struct Marked<'a> {
    text: String,
    /// This starts each marker. It holds a hash of the file, which therefore cannot spell it.
    opening: String,
    expressions: Vec<&'a str>,
}

impl<'a> Marked<'a> {
    fn new(written: &'a str) -> Self {
        let opening = format!("{FENCE}{:.12}", blake3::hash(written.as_bytes()).to_hex());
        let (mut text, mut expressions) = (String::new(), Vec::new());
        for mut rest in written.split_inclusive('\n') {
            while let Some(start) = rest.find('$') {
                text += &rest[..start];
                rest = &rest[start..];
                let length = match rest.strip_prefix("${").map(envsubst::length_of_expression) {
                    Some(Some(inside)) => 2 + inside,
                    // One that is malformed is refused if it is in a scalar, so the rest is of no account.
                    Some(None) => {
                        _ = write!(text, "{opening}{}{FENCE}", expressions.len());
                        expressions.push("${");
                        rest = &rest[2..];
                        break;
                    }
                    None if rest.starts_with("$$") => 2,
                    None => {
                        text.push('$');
                        rest = &rest[1..];
                        continue;
                    }
                };
                _ = write!(text, "{opening}{}{FENCE}", expressions.len());
                expressions.push(&rest[..length]);
                rest = &rest[length..];
            }
            text += rest;
        }
        Self { text, opening, expressions }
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
    /// Where Flux's text would be no YAML, or more than this one value, the variable stays text.
    fn fill(&mut self, scalar: &Scalar, node: &Node) -> Result<Node, Failure> {
        let written = self.marked.text.get(scalar.span()).unwrap_or_default();
        let quote = written.chars().next_back().filter(|it| !scalar.plain && "\"'".contains(*it));
        let mut pieces = scalar.text.split(&self.marked.opening);
        let mut all = Filled { text: pieces.next().unwrap_or_default().to_owned(), secret: false };
        for (index, rest) in pieces.filter_map(|piece| piece.split_once(FENCE)) {
            let expression =
                index.parse().ok().and_then(|at: usize| self.marked.expressions.get(at));
            let Filled { text, secret } = self.variables.fill(expression.unwrap_or(&""))?;
            let unescaped =
                quote.and_then(|quote| self.read("k:", &format!("{quote}{text}{quote}"), node));
            all.text.extend([unescaped.as_ref().and_then(Node::as_str).unwrap_or(&text), rest]);
            all.secret |= secret;
        }
        let Filled { text, secret } = if scalar.key { public_key(all)? } else { all };
        let is_item = !scalar.key && matches!(scalar.path.steps().last(), Some(Step::Index(_)));
        let typed = scalar.plain.then(|| self.read(if is_item { "-" } else { "k:" }, &text, node));
        let filled = typed.flatten().unwrap_or_else(|| node.with_value(Value::String(text.into())));
        if secret && (filled.as_map().is_some() || filled.as_list().is_some()) {
            let message =
                "a secret variable may not give a map or a list, since keys are shown; quote it";
            return Err(Failure::new(Reason::TemplateFailed, message));
        }
        Ok(Node { secret: secret || node.secret, ..filled })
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
        if !scalar.text.contains(&self.marked.opening) {
            return self.watcher.as_mut().map_or(Ok(None), |it| it.scalar(scalar, node));
        }
        self.fill(scalar, node).map(Some).map_err(|failure| {
            self.failure = Some(conceal(failure, node.secret).at_line(&node.origin, scalar.line));
            Error::new(ErrorKind::Invalid, &node.origin, scalar.line, "")
        })
    }

    fn duplicate_key(&mut self, path: &Path, earlier_line: u32, line: u32) {
        self.watcher.iter_mut().for_each(|it| it.duplicate_key(path, earlier_line, line));
    }
}
