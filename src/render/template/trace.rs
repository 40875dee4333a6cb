//! What a running template reached, printed and read.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, ErrorKind, State, Value};
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::data::{self, BYTES_PER_FUEL, Converter};
use super::program::Program;
use crate::values::Node;

pub(super) struct Trace {
    pub program: Arc<Program>,
    /// Lends its origin and line to every printed value.
    pub like: Node,
    pub max_depth: usize,
    /// Whether any variable is secret. If none is, names need not be noted.
    pub watchful: bool,
    pub log: Mutex<Log>,
}

#[derive(Default)]
pub(super) struct Log {
    /// What earlier templates of the stack consumed. It is charged at the first step.
    pub debt: u64,
    /// The part that is being evaluated.
    pub current: usize,
    /// The parts reached, in order, each expression with its value.
    pub events: Vec<(usize, Option<Node>)>,
    /// The parts that read a secret value.
    pub touched: BTreeSet<usize>,
    /// The keys and public strings that were read.
    pub public: HashSet<SmolStr>,
}

impl Trace {
    pub fn read_secret(&self) {
        let mut log = self.log.lock();
        let current = log.current;
        log.touched.insert(current);
    }

    pub fn read_public(&self, text: &SmolStr) {
        if self.watchful {
            self.log.lock().public.insert(text.clone());
        }
    }

    fn print(&self, state: &mut State, index: usize, value: &Value) -> Result<Value, Error> {
        // Fails unless this is an `if` without `else`, which prints nothing.
        let value =
            if value.is_undefined() { state.format(value.clone())?.into() } else { value.clone() };
        self.log.lock().current = index;
        let is_captured = self.program.parts[index].captured_by.is_some();
        let converter = Converter { state, like: &self.like, trace: Some(self) };
        let node = converter.node(&value, self.max_depth)?;
        if is_captured {
            return data::spliced(&node).map(Value::from).map_err(data::invalid);
        }
        self.log.lock().events.push((index, Some(node)));
        Ok(Value::from(""))
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("trace")
    }
}

impl Object for Trace {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        state.consume_fuel(std::mem::take(&mut self.log.lock().debt))?;
        if let ("keep", [value]) = (method, args) {
            return data::flat_copy(state, value, self.max_depth);
        }
        let index = args.first().and_then(Value::as_usize).unwrap_or(usize::MAX);
        let part = self.program.parts.get(index).ok_or(ErrorKind::UnknownMethod)?;
        match (method, args) {
            ("print", [_, value]) => return self.print(state, index, value),
            ("at", _) => {
                self.log.lock().current = index;
                return Ok(index.into());
            }
            ("text", _) if part.captured_by.is_some() => return Ok(Value::from(&*part.text)),
            ("text", _) => state.consume_fuel(part.text.len() as u64 / BYTES_PER_FUEL)?,
            _ => self.log.lock().current = index,
        }
        if part.captured_by.is_none() {
            self.log.lock().events.push((index, None));
        }
        Ok(Value::from(""))
    }
}
