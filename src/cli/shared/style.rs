//! Text for a terminal gets colour, and values stay on their line and cannot act on it.

use std::borrow::Cow;
use std::fmt::Write;
use std::io::{self, IsTerminal};

use crate::values::{self, MASK, Node, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tint {
    Plain,
    Strong,
    Faint,
    Red,
    Green,
    Yellow,
    Cyan,
}

/// A palette knows whether its stream takes colour.
#[derive(Clone, Copy)]
pub struct Palette(bool);

impl Palette {
    pub const NONE: Self = Self(false);

    pub fn stdout() -> Self {
        Self::of(io::stdout())
    }

    pub fn stderr() -> Self {
        Self::of(io::stderr())
    }

    fn of(stream: impl IsTerminal) -> Self {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        Self(stream.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb")
    }

    pub fn is_on(self) -> bool {
        self.0
    }

    pub fn paint(self, tint: Tint, text: &str) -> Cow<'_, str> {
        let code = match tint {
            _ if !self.0 || text.is_empty() => return printable(text),
            Tint::Plain => return printable(text),
            Tint::Strong => 1,
            Tint::Faint => 2,
            Tint::Red => 31,
            Tint::Green => 32,
            Tint::Yellow => 33,
            Tint::Cyan => 36,
        };
        format!("\x1b[{code}m{}\x1b[0m", printable(text)).into()
    }
}

/// The result is `None` unless standard output is a terminal.
pub fn columns() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into())
}

/// A character acts if it could move the cursor, end a line or reorder one.
pub fn acts(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> Cow<'_, str> {
    // Without a branch for each byte, the usual case is checked many bytes at a time.
    let is_plain = text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte));
    if is_plain || !text.contains(acts) {
        return text.into();
    }
    let escape = |c: char| if acts(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// The result has at most `most` characters.
pub fn shorten(text: &str, most: usize) -> Cow<'_, str> {
    if text.chars().nth(most).is_none() {
        return text.into();
    }
    text.chars().take(most.saturating_sub(1)).chain(['…']).collect()
}

/// The noun follows the number, as in `1 stack` and `2 stacks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The value becomes one line of YAML, with secrets masked.
pub fn inline(node: &Node) -> String {
    let mut text = String::new();
    write_inline(node, &mut text);
    text
}

pub fn write_inline(node: &Node, out: &mut String) {
    let comma = |index: usize| if index == 0 { "" } else { ", " };
    match &node.value {
        Value::List(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(comma(index));
                write_inline(item, out);
            }
            out.push(']');
        }
        Value::Map(map) => {
            out.push('{');
            for (index, (name, child)) in map.iter().enumerate() {
                _ = write!(out, "{}{}: ", comma(index), values::spell(name));
                write_inline(child, out);
            }
            out.push('}');
        }
        _ if node.secret => out.push_str(node.masked().as_str().unwrap_or(MASK)),
        Value::Null => out.push_str("null"),
        Value::Bool(flag) => _ = write!(out, "{flag}"),
        Value::Number(number) => _ = write!(out, "{number}"),
        Value::String(text) => out.push_str(&values::spell(text)),
    }
}

/// A leaf is a scalar or an empty collection.
pub fn is_leaf(node: &Node) -> bool {
    node.children().next().is_none()
}

/// A paragraph is a string that is public and has several lines.
pub fn paragraph(node: &Node) -> Option<&str> {
    node.as_str().filter(|text| !node.secret && text.trim_end().contains('\n'))
}
