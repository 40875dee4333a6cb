//! Values on their way into Jinja and out of it.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Weak};

use minijinja::value::{Enumerator, Object, ObjectExt, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value as Jinja};
use smol_str::SmolStr;

use super::trace::Trace;
use crate::values::{Map, Node, Number, Value};

/// Jinja charges for data at this rate too.
pub(super) const BYTES_PER_FUEL: u64 = 64;

pub(super) fn invalid(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

/// A map or a list, which hands out its children on demand and tells the trace of the secret ones.
struct Collection {
    node: Node,
    trace: Weak<Trace>,
}

pub(super) fn to_jinja(node: &Node, trace: &Weak<Trace>) -> Jinja {
    if let Value::List(_) | Value::Map(_) = node.value {
        return Jinja::from_object(Collection { node: node.clone(), trace: trace.clone() });
    }
    note_reading(node, trace);
    match &node.value {
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) if node.secret => Arc::<str>::from(text.clone()).into(),
        Value::String(text) => public(text, trace),
        Value::Number(number) => match number.canonical() {
            Number::Signed(n) => n.into(),
            Number::Unsigned(n) => n.into(),
            Number::Float(n) => n.into(),
        },
        _ => ().into(),
    }
}

fn public(text: &SmolStr, trace: &Weak<Trace>) -> Jinja {
    let word = trace.upgrade().and_then(|trace| trace.words.issue(text));
    word.unwrap_or_else(|| Arc::<str>::from(text.clone()).into())
}

/// Reading a secret scalar tells something of it, and so does counting or listing a secret collection.
fn note_reading(node: &Node, trace: &Weak<Trace>) {
    if let Some(trace) = node.secret.then(|| trace.upgrade()).flatten() {
        trace.read_secret();
    }
}

/// Whether a value is sure to hold nothing that a template can change, such as a namespace.
pub(super) fn is_constant(value: &Jinja) -> bool {
    value.as_object().is_none_or(|object| object.repr() == ObjectRepr::Plain)
        || value.downcast_object_ref::<Collection>().is_some()
}

impl fmt::Debug for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.node.kind())
    }
}

impl Object for Collection {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.node.as_map().is_some() { ObjectRepr::Map } else { ObjectRepr::Seq }
    }

    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        let child = match self.node.as_list() {
            Some(items) => items.get(key.as_usize()?),
            // Keys are strings, whatever they looked like in the file.
            None if key.is_integer() => self.node.get(&key.to_string()),
            None => self.node.get(key.as_str()?),
        };
        Some(to_jinja(child?, &self.trace))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        note_reading(&self.node, &self.trace);
        if let Some(items) = self.node.as_list() {
            return Enumerator::Seq(items.len());
        }
        self.mapped_enumerator(|this| {
            Box::new(
                this.node
                    .as_map()
                    .into_iter()
                    .flat_map(Map::keys)
                    .map(|key| public(key, &this.trace)),
            )
        })
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        note_reading(&self.node, &self.trace);
        self.node.as_map().map(Map::len).or(self.node.as_list().map(<[Node]>::len))
    }
}

/// Makes nodes of Jinja's values, and charges for them.
pub(super) struct Converter<'a, 't, 'e> {
    pub state: &'a State<'t, 'e>,
    pub like: &'a Node,
    /// With this, a variable that is passed whole is copied unread, each value as secret as it was.
    /// It is told the key of each entry of any other map.
    pub on_key: Option<&'a dyn Fn(&Jinja)>,
}

impl Converter<'_, '_, '_> {
    pub fn node(&self, value: &Jinja, depth_left: usize) -> Result<Node, Error> {
        if let Some(whole) =
            value.downcast_object_ref::<Collection>().filter(|_| self.on_key.is_some())
        {
            // What `fromyaml` parsed has no trace, and its keys are no variable's.
            let on_key = self.on_key.filter(|_| whole.trace.strong_count() == 0);
            return Converter { on_key, ..*self }.restamp(&whole.node);
        }
        self.state.consume_fuel(1 + value.as_str().map_or(0, str::len) as u64 / BYTES_PER_FUEL)?;
        let child = |value: &Jinja| self.node(value, deeper(depth_left)?);
        Ok(self.like.with_value(match value.kind() {
            ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
            ValueKind::None => Value::Null,
            ValueKind::Bool => Value::Bool(value.is_true()),
            ValueKind::Number => Value::Number(number(value)?),
            ValueKind::String => Value::String(value.to_str().unwrap_or_default().into()),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.checked().map(|item| child(&item?));
                Value::List(Arc::new(items.collect::<Result<_, _>>()?))
            }
            ValueKind::Map => {
                let entries = value.try_iter()?.map(|key| {
                    self.on_key.inspect(|tell| tell(&key));
                    let name = spliced(&child(&key)?).map_err(invalid)?.into();
                    Ok((name, child(&value.get_item(&key)?)?))
                });
                Value::Map(Arc::new(entries.collect::<Result<_, Error>>()?))
            }
            kind => return Err(invalid(format!("a value cannot be {kind}"))),
        }))
    }

    fn restamp(&self, node: &Node) -> Result<Node, Error> {
        let keys = node.as_map().into_iter().flat_map(Map::keys);
        let keys =
            keys.inspect(|key| self.on_key.iter().for_each(|tell| tell(&key.as_str().into())));
        let bytes = keys.map(|key| key.len()).chain(node.as_str().map(str::len)).sum::<usize>();
        self.state.consume_fuel(1 + bytes as u64 / BYTES_PER_FUEL)?;
        let value = node.try_map_children(|child| self.restamp(child))?.value;
        Ok(Node { secret: node.secret, ..self.like.with_value(value) })
    }
}

fn deeper(depth_left: usize) -> Result<usize, Error> {
    depth_left.checked_sub(1).ok_or_else(|| invalid("the value is nested too deep"))
}

fn number(value: &Jinja) -> Result<Number, Error> {
    let number = if value.is_integer() {
        (value.as_i64().map(Number::Signed))
            .or(u64::try_from(value.clone()).ok().map(Number::Unsigned))
    } else {
        f64::try_from(value.clone()).ok().filter(|n| n.is_finite()).map(Number::Float)
    };
    number.ok_or_else(|| invalid("the number is out of range"))
}

/// The text of a value that is part of a longer string.
pub(super) fn spliced(node: &Node) -> Result<String, String> {
    match &node.value {
        Value::String(text) => Ok(text.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(format!(
            "{} cannot be part of a string or a key; make the expression the whole unquoted value, \
             or add | tojson",
            node.kind()
        )),
    }
}
