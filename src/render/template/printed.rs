//! What a template printed: pieces of its text, and the values of its expressions.

use std::sync::Arc;

use super::program::{Block, Part, Program};
use super::scan::Kind;
use super::trace::{Event, Outcome};
use super::{Fault, data};
use crate::values::{Node, Value};

/// This noncharacter stands for the value of an expression whose variables were left out.
pub(super) const LEFT_OUT: &str = "\u{fdd1}";
pub(super) const SECRET_KEY: &str = "a key may not be computed from a secret, since keys are shown; \
    use the name of a key or a public variable, unchanged";

pub(super) struct Printed {
    pub program: Arc<Program>,
    pub events: Vec<Event>,
    /// For each event, the outermost tag that needs a secret. This is empty if no secret was read.
    pub secret_tags: Vec<Option<usize>>,
    /// The value of each expression that is unknown.
    pub left_out: Node,
}

pub(super) struct Piece<'a> {
    pub content: Content<'a>,
    /// A secret piece has the line of its outermost secret tag, since its own would tell the branch.
    pub line: u32,
    pub secrecy: Secrecy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Secrecy {
    Public,
    /// A secret decided that the piece is there, but what it could give to a key is public text.
    Chosen,
    /// The value, or a key in it, may be a secret's text. Keys are shown, so it cannot make one.
    Computed,
}

pub(super) enum Content<'a> {
    Text(&'a str),
    Value(&'a Node),
    /// An `if` or a `for`, which may have printed nothing. It is inline if its text continues the line.
    Branch {
        inline: bool,
        /// Whether the block was passed over, since its variables were left out.
        left_out: bool,
    },
}

impl Piece<'_> {
    pub fn is_secret(&self) -> bool {
        self.secrecy != Secrecy::Public
    }
}

impl Printed {
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let parts = &self.program.parts;
        let starts_line = |part: &Part| {
            part.kind == Kind::Text && part.text.trim_start_matches([' ', '\r']).starts_with('\n')
        };
        self.events.iter().enumerate().filter_map(move |(position, event)| {
            let part = &parts[event.part];
            let content = match (&event.outcome, part.kind, part.block) {
                (Outcome::Printed { value, .. }, ..) => Content::Value(value),
                (_, Kind::Expression, _) => Content::Value(&self.left_out),
                (_, Kind::Text, _) => Content::Text(&part.text),
                (.., Some(Block::If | Block::For)) => {
                    let inline = !parts.get(event.part + 1).is_some_and(starts_line);
                    Content::Branch {
                        inline,
                        left_out: matches!(event.outcome, Outcome::Unknown(_)),
                    }
                }
                _ => return None,
            };
            let tag = self.secret_tags.get(position).copied().flatten();
            let secrecy = match (tag, &event.outcome) {
                (None, _) => Secrecy::Public,
                (_, Outcome::Printed { verbatim: false, .. }) => Secrecy::Computed,
                (Some(tag), Outcome::Printed { value, .. })
                    if tag == event.part && value.as_str().is_some() =>
                {
                    Secrecy::Computed
                }
                _ => Secrecy::Chosen,
            };
            Some(Piece { content, line: parts[tag.unwrap_or(event.part)].line, secrecy })
        })
    }

    /// Whether a secret may have decided which keys or items there are.
    pub fn has_secret_shape(&self) -> bool {
        self.pieces().filter(Piece::is_secret).any(|piece| match piece.content {
            Content::Value(node) => matches!(node.value, Value::List(_) | Value::Map(_)),
            _ => true,
        })
    }

    /// The one value that it printed, if the template is only an expression.
    pub fn lone_value(&self) -> Result<Option<Node>, Fault> {
        let mut values = self.pieces().filter(|piece| matches!(piece.content, Content::Value(_)));
        match (values.next(), values.next()) {
            (Some(Piece { content: Content::Value(node), line, secrecy }), None)
                if self.program.is_bare() =>
            {
                let value = secrecy.whole(node).map_err(|message| Fault::new(line, message))?;
                let secret = self.pieces().any(|piece| piece.is_secret());
                Ok(Some(if secret { value.classified() } else { value }))
            }
            _ => Ok(None),
        }
    }

    /// Everything as one string, and whether that is secret.
    pub fn text(&self, is_key: bool) -> Result<(String, bool), Fault> {
        let (mut text, mut secret) = (String::new(), false);
        for piece in self.pieces() {
            secret |= piece.is_secret();
            match piece.content {
                Content::Text(own) => text.push_str(own),
                Content::Value(node) => text.push_str(
                    &(piece.secrecy.splice(node, is_key))
                        .map_err(|why| Fault::new(piece.line, why))?,
                ),
                Content::Branch { .. } if is_key && piece.is_secret() => {
                    return Err(Fault::new(piece.line, SECRET_KEY));
                }
                Content::Branch { .. } => {}
            }
        }
        // A string from which a block is missing is not known either.
        if self.events.iter().any(|event| matches!(event.outcome, Outcome::Unknown(_))) {
            text.push_str(LEFT_OUT);
        }
        Ok((text, secret))
    }
}

impl Secrecy {
    /// A value that stands by itself.
    pub fn whole(self, node: &Node) -> Result<Node, String> {
        match (self, &node.value) {
            (Self::Public, _) => Ok(node.clone()),
            (Self::Computed, Value::List(_) | Value::Map(_)) => Err(SECRET_KEY.into()),
            _ => Ok(node.classified()),
        }
    }

    /// The text of a value that goes into a string or a key.
    pub fn splice(self, node: &Node, is_key: bool) -> Result<String, String> {
        let text = data::spliced(node)?;
        let is_shown = is_key && self == Self::Computed && text != LEFT_OUT;
        if is_shown { Err(SECRET_KEY.into()) } else { Ok(text) }
    }
}
