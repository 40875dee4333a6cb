//! Every node of the tree knows where it was written and whether it is secret.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Map;

/// This text stands in for a secret value.
pub const MASK: &str = "***";
/// This text stands for a secret value that does not exist yet. It hides nothing, so it is never
/// masked.
pub const PLACEHOLDER: &str = "<generated in the cluster>";

/// An origin names the file that a node came from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The source holds the file, as in `GitRepository/platform`. It is empty for a plain file.
    pub source: String,
    pub file: String,
}

/// A node is a value with its provenance. Cloning is cheap, since collections are shared.
#[derive(Clone)]
pub struct Node {
    pub value: Value,
    pub origin: Arc<Origin>,
    /// Lines count from 1. The line is 0 where there is no text, as for native inline values.
    pub line: u32,
    /// A collection may hold secret nodes without being secret itself.
    pub secret: bool,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Number(Number),
    /// Most strings and keys are short enough to need no allocation.
    String(SmolStr),
    List(Arc<Vec<Node>>),
    Map(Arc<Map>),
}

/// Integers stay exact, since not every reader of the output is Helm.
#[derive(Debug, Clone, Copy)]
pub enum Number {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

impl Origin {
    /// The form is `<source> <file>:<line>`, less the parts that are absent.
    pub fn at(&self, line: u32) -> String {
        if line == 0 { self.to_string() } else { format!("{self}:{line}") }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if self.source.is_empty() || self.file.is_empty() { "" } else { " " };
        write!(f, "{}{gap}{}", self.source, self.file)
    }
}

impl Node {
    pub fn empty_map(origin: Arc<Origin>) -> Self {
        Self { value: Value::Map(Arc::default()), origin, line: 0, secret: false }
    }

    /// The new node keeps this node's provenance and secrecy.
    pub fn with_value(&self, value: Value) -> Self {
        Self { value, origin: self.origin.clone(), line: self.line, secret: self.secret }
    }

    /// Messages use this to say where the node was written.
    pub fn place(&self) -> String {
        self.origin.at(self.line)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.as_map()?.get(key)
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Value::Map(map) = &self.value { Some(map) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Node]> {
        if let Value::List(items) = &self.value { Some(items) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = &self.value { Some(text) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Value::Bool(flag) = self.value { Some(flag) } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// Messages name the type in these words.
    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        }
    }

    /// The children are a list's items or a map's values.
    pub fn children(&self) -> impl Iterator<Item = &Node> {
        let entries = self.as_map().into_iter().flat_map(Map::values);
        entries.chain(self.as_list().unwrap_or_default())
    }

    /// The count includes this node and all below it.
    pub fn count(&self) -> usize {
        1 + self.children().map(Node::count).sum::<usize>()
    }

    /// This many collections lie inside one another, from this node down.
    pub fn height(&self) -> usize {
        let own = usize::from(matches!(self.value, Value::List(_) | Value::Map(_)));
        own + self.children().map(Node::height).max().unwrap_or(0)
    }

    /// This tells whether this node or any below it is secret.
    pub fn has_secret(&self) -> bool {
        self.secret || self.children().any(Node::has_secret)
    }

    /// The copy has [`MASK`] for every secret scalar. Keys, provenance and secrecy stay.
    pub fn masked(&self) -> Node {
        match &self.value {
            Value::List(_) | Value::Map(_) => self.map_children(Node::masked),
            _ if self.secret && self.as_str() != Some(PLACEHOLDER) => {
                self.with_value(Value::String(MASK.into()))
            }
            _ => self.clone(),
        }
    }

    /// Every node of the copy is secret.
    pub fn classified(&self) -> Node {
        Node { secret: true, ..self.map_children(Node::classified) }
    }

    /// The copy has each item or map value replaced.
    pub fn map_children(&self, mut change: impl FnMut(&Node) -> Node) -> Node {
        let Ok(node) = self.try_map_children(|child| Ok::<_, Infallible>(change(child)));
        node
    }

    pub fn try_map_children<E>(
        &self,
        mut change: impl FnMut(&Node) -> Result<Node, E>,
    ) -> Result<Node, E> {
        Ok(self.with_value(match &self.value {
            Value::List(items) => {
                Value::List(Arc::new(items.iter().map(change).collect::<Result<_, E>>()?))
            }
            Value::Map(map) => {
                let entries = map.iter().map(|(key, node)| Ok((key.clone(), change(node)?)));
                Value::Map(Arc::new(entries.collect::<Result<_, E>>()?))
            }
            scalar => scalar.clone(),
        }))
    }

    /// This estimates the bytes of heap that this node keeps alive. Shared subtrees count each
    /// time.
    pub fn weight(&self) -> usize {
        const ARC: usize = 2 * size_of::<usize>();
        let of_text = |text: &SmolStr| if text.is_heap_allocated() { ARC + text.len() } else { 0 };
        let own = match &self.value {
            Value::String(text) => of_text(text),
            Value::List(items) => ARC + size_of::<Vec<Node>>() + size_of_val(items.as_slice()),
            Value::Map(map) => {
                let keys: usize = map.keys().map(of_text).sum();
                ARC + size_of::<Map>() + map.weight() + keys
            }
            _ => 0,
        };
        own + self.children().map(Node::weight).sum::<usize>()
    }
}

/// Equal nodes are emitted as the same bytes, wherever they were written.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::List(a), Self::List(b)) => Arc::ptr_eq(a, b) || a == b,
            (Self::Map(a), Self::Map(b)) => Arc::ptr_eq(a, b) || a == b,
            _ => false,
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            _ if self.secret => f.write_str(MASK),
            Value::Null => f.write_str("null"),
            Value::Bool(flag) => flag.fmt(f),
            Value::Number(number) => write!(f, "{number}"),
            Value::String(text) => text.fmt(f),
            Value::List(items) => items.fmt(f),
            Value::Map(map) => map.fmt(f),
        }
    }
}

/// From here on, floats no longer hold every integer.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;

impl Number {
    /// Each number has one form, which is `Signed` wherever that is exact.
    pub fn canonical(self) -> Self {
        match self {
            Self::Unsigned(n) => i64::try_from(n).map_or(self, Self::Signed),
            Self::Float(n) if n == 0.0 && n.is_sign_negative() => self,
            Self::Float(n) if n.fract() == 0.0 && n.abs() < EXACT_BELOW => Self::Signed(n as i64),
            _ => self,
        }
    }

    /// Helm holds every number in this form.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Signed(n) => n as f64,
            Self::Unsigned(n) => n as f64,
            Self::Float(n) => n,
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (self.canonical(), other.canonical()) {
            (Self::Signed(a), Self::Signed(b)) => a == b,
            (Self::Unsigned(a), Self::Unsigned(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            _ => false,
        }
    }
}

/// The output spells numbers this way. An exponent comes with a point and a sign, without which
/// readers of YAML 1.1 take it for a string.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.canonical() {
            Self::Signed(n) => write!(f, "{n}"),
            Self::Unsigned(n) => write!(f, "{n}"),
            Self::Float(0.0) => f.write_str("-0.0"),
            Self::Float(n) if (1e-4..EXACT_BELOW).contains(&n.abs()) => write!(f, "{n}"),
            Self::Float(n) => {
                let text = format!("{n:e}");
                let Some((digits, exponent)) = text.split_once('e') else {
                    return f.write_str(&text);
                };
                let point = if digits.contains('.') { "" } else { ".0" };
                let sign = if exponent.starts_with('-') { "" } else { "+" };
                write!(f, "{digits}{point}e{sign}{exponent}")
            }
        }
    }
}
