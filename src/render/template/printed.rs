//! What a template printed: pieces of its text, and the values of its expressions.

use std::collections::HashSet;
use std::sync::Arc;

use smol_str::SmolStr;

use super::program::{Block, Part, Program};
use super::scan::Kind;
use super::{Fault, data, secrecy, trace::Log};
use crate::values::{Node, Value};

pub(super) struct Printed {
    program: Arc<Program>,
    events: Vec<(usize, Option<Node>)>,
    /// For each part of the program.
    secret: Vec<bool>,
    public: HashSet<SmolStr>,
}

pub(super) struct Piece<'a> {
    pub content: Content<'a>,
    pub line: u32,
    /// Whether a secret decided that it is printed, or what it holds.
    pub secret: bool,
}

pub(super) enum Content<'a> {
    Text(&'a str),
    Value(&'a Node),
    /// An `if` or a `for`, which may have printed nothing. Inline if its text continues the line.
    Branch {
        inline: bool,
    },
}

impl Printed {
    pub fn new(program: Arc<Program>, log: Log) -> Self {
        let secret = secrecy::spread(&program.parts, log.touched);
        Self { program, events: log.events, secret, public: log.public }
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let starts_line = |part: &Part| {
            part.kind == Kind::Text && part.text.trim_start_matches([' ', '\r']).starts_with('\n')
        };
        self.events.iter().filter_map(move |(index, value)| {
            let part = &self.program.parts[*index];
            let content = match (value, part.kind, part.block) {
                (Some(value), ..) => Content::Value(value),
                (_, Kind::Text, _) => Content::Text(&part.text),
                (.., Some(Block::If | Block::For)) => Content::Branch {
                    inline: !self.program.parts.get(index + 1).is_some_and(starts_line),
                },
                _ => return None,
            };
            Some(Piece { content, line: part.line, secret: self.secret[*index] })
        })
    }

    /// The one value that it printed, if the template is only an expression.
    pub fn lone_value(&self) -> Result<Option<Node>, Fault> {
        let mut values = self.pieces().filter(|piece| matches!(piece.content, Content::Value(_)));
        match (values.next(), values.next()) {
            (Some(Piece { content: Content::Value(node), line, secret }), None)
                if self.program.is_bare() =>
            {
                let secret = secret || self.pieces().any(|piece| piece.secret);
                self.whole(node, secret).map(Some).map_err(|message| Fault::new(line, message))
            }
            _ => Ok(None),
        }
    }

    /// Everything as one string, and whether that is secret.
    pub fn text(&self, is_key: bool) -> Result<(String, bool), Fault> {
        let (mut text, mut secret) = (String::new(), false);
        for piece in self.pieces() {
            secret |= piece.secret;
            match piece.content {
                Content::Text(own) => text.push_str(own),
                Content::Value(node) => text.push_str(
                    &self
                        .splice(node, is_key && piece.secret)
                        .map_err(|why| Fault::new(piece.line, why))?,
                ),
                Content::Branch { .. } => {}
            }
        }
        Ok((text, secret))
    }

    /// A value that stands by itself.
    pub fn whole(&self, node: &Node, secret: bool) -> Result<Node, String> {
        if !secret {
            return Ok(node.clone());
        }
        self.check_keys(node)?;
        Ok(node.classified())
    }

    /// A value that goes into a string.
    pub fn splice(&self, node: &Node, into_secret_key: bool) -> Result<String, String> {
        let text = data::spliced(node)?;
        if into_secret_key {
            self.check_key(&text)?;
        }
        Ok(text)
    }

    fn check_keys(&self, node: &Node) -> Result<(), String> {
        if let Value::Map(map) = &node.value {
            map.keys().try_for_each(|key| self.check_key(key))?;
        }
        node.children().try_for_each(|child| self.check_keys(child))
    }

    /// Keys are shown in status and in diffs, so near a secret only text known to be public makes one.
    fn check_key(&self, key: &str) -> Result<(), String> {
        if self.public.contains(key) || self.program.literals.contains(key) {
            return Ok(());
        }
        Err("a key may not be computed from a secret, since keys are shown; use the name of a key or \
             a public variable, unchanged"
            .into())
    }
}
