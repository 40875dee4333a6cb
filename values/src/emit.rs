//! This module writes a tree as text that depends on its values alone.
//!
//! These bytes are a stored format. Any change to them changes every output, and so upgrades every
//! release of every user.

use std::borrow::Cow;
use std::fmt::Write;

use super::{Map, Node, Value};

/// YAML readers look no further than 1024 characters for the colon of a key without `? `.
const LONGEST_SIMPLE_KEY: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the output is larger than {max_bytes} bytes")]
pub struct TooLarge {
    pub max_bytes: usize,
}

/// Helm 3, Helm 4 and Flux all read this block YAML back as `root`.
pub fn emit_yaml(root: &Node, max_bytes: usize) -> Result<String, TooLarge> {
    let mut out = Output { text: String::new(), max_bytes };
    out.yaml(root, 0)?;
    out.finish()
}

/// The JSON is indented, and keeps to what the YAML readers of Helm and Flux accept too.
pub fn emit_json(root: &Node, max_bytes: usize) -> Result<String, TooLarge> {
    let mut out = Output { text: String::new(), max_bytes };
    out.json(root, 0)?;
    out.finish()
}

/// This spells a string or a key as the YAML output does.
pub fn spell(text: &str) -> Cow<'_, str> {
    if is_safe_unquoted(text) {
        return text.into();
    }
    let mut out = Output { text: String::with_capacity(text.len() + 2), max_bytes: usize::MAX };
    // There is room for anything.
    let _ = out.quoted(text);
    out.text.into()
}

struct Output {
    text: String,
    max_bytes: usize,
}

impl Output {
    fn finish(mut self) -> Result<String, TooLarge> {
        self.new_line(0).map(|()| self.text)
    }

    fn room_for(&self, bytes: usize) -> Result<(), TooLarge> {
        let fits = self.text.len() + bytes <= self.max_bytes;
        if fits { Ok(()) } else { Err(TooLarge { max_bytes: self.max_bytes }) }
    }

    fn new_line(&mut self, level: usize) -> Result<(), TooLarge> {
        self.room_for(1 + 2 * level)?;
        self.text.push('\n');
        (0..level).for_each(|_| self.text.push_str("  "));
        Ok(())
    }

    /// This starts where the line stands and leaves its last line open.
    fn yaml(&mut self, node: &Node, level: usize) -> Result<(), TooLarge> {
        match &node.value {
            Value::Map(map) if !map.is_empty() => self.yaml_map(map, level),
            Value::List(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.new_line(level)?;
                    }
                    self.text.push_str("- ");
                    self.yaml(item, level + 1)?;
                }
                Ok(())
            }
            Value::String(text) => self.yaml_string(text),
            _ => self.json(node, level),
        }
    }

    fn yaml_map(&mut self, map: &Map, level: usize) -> Result<(), TooLarge> {
        for (index, (key, node)) in map.iter().enumerate() {
            if index > 0 {
                self.new_line(level)?;
            }
            let start = self.text.len();
            self.yaml_string(key)?;
            if self.text.len() - start > LONGEST_SIMPLE_KEY {
                self.text.insert_str(start, "? ");
                self.new_line(level)?;
            }
            self.text.push(':');
            match &node.value {
                Value::Map(map) if !map.is_empty() => self.new_line(level + 1)?,
                Value::List(items) if !items.is_empty() => self.new_line(level + 1)?,
                _ => self.text.push(' '),
            }
            self.yaml(node, level + 1)?;
        }
        Ok(())
    }

    fn yaml_string(&mut self, text: &str) -> Result<(), TooLarge> {
        self.room_for(text.len())?;
        if !is_safe_unquoted(text) {
            return self.quoted(text);
        }
        self.text.push_str(text);
        Ok(())
    }

    fn json(&mut self, node: &Node, level: usize) -> Result<(), TooLarge> {
        match &node.value {
            Value::Null => self.text.push_str("null"),
            Value::Bool(flag) => self.text.push_str(if *flag { "true" } else { "false" }),
            Value::Number(number) => self.formatted(format_args!("{number}")),
            Value::String(text) => self.quoted(text)?,
            Value::List(items) => {
                self.json_collection(['[', ']'], items.iter().map(|item| (None, item)), level)?;
            }
            Value::Map(map) => {
                let entries = map.iter().map(|(key, node)| (Some(&**key), node));
                self.json_collection(['{', '}'], entries, level)?;
            }
        }
        Ok(())
    }

    fn json_collection<'a>(
        &mut self,
        [open, close]: [char; 2],
        members: impl Iterator<Item = (Option<&'a str>, &'a Node)>,
        level: usize,
    ) -> Result<(), TooLarge> {
        self.text.push(open);
        let mut separator = "";
        for (key, node) in members {
            self.text.push_str(separator);
            self.new_line(level + 1)?;
            if let Some(key) = key {
                self.quoted(key)?;
                self.text.push_str(": ");
            }
            self.json(node, level + 1)?;
            separator = ",";
        }
        if !separator.is_empty() {
            self.new_line(level)?;
        }
        self.text.push(close);
        Ok(())
    }

    /// The result is valid as YAML and as JSON.
    fn quoted(&mut self, text: &str) -> Result<(), TooLarge> {
        self.room_for(text.len())?;
        self.text.push('"');
        let mut written = 0;
        for (at, c) in text.char_indices().filter(|(_, c)| needs_escape(*c)) {
            self.text.push_str(&text[written..at]);
            written = at + c.len_utf8();
            match c {
                '"' => self.text.push_str("\\\""),
                '\\' => self.text.push_str("\\\\"),
                '\n' => self.text.push_str("\\n"),
                '\r' => self.text.push_str("\\r"),
                '\t' => self.text.push_str("\\t"),
                _ => self.formatted(format_args!("\\u{:04x}", u32::from(c))),
            }
            self.room_for(text.len() - written)?;
        }
        self.text.push_str(&text[written..]);
        self.text.push('"');
        Ok(())
    }

    fn formatted(&mut self, arguments: std::fmt::Arguments) {
        // Writing to a string cannot fail.
        let _ = self.text.write_fmt(arguments);
    }
}

fn needs_escape(c: char) -> bool {
    matches!(
        c,
        '"' | '\\'
            | '\0'..='\u{1f}'
            | '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}'
    )
}

/// This test is kept apart from the parser's idea of a string, which may be refined while this may
/// not.
fn is_safe_unquoted(text: &str) -> bool {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'.' | b'/' | b'-'))
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}
