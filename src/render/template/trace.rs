//! What a running template reached and printed, and whether it read a secret.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, ErrorKind, State, Value};
use parking_lot::Mutex;

use super::data::{self, BYTES_PER_FUEL, Converter};
use super::program::Program;
use super::words::Words;
use crate::values::Node;

/// The error of reading a name whose value is unknown. No template can cause it otherwise.
const UNKNOWN: ErrorKind = ErrorKind::TemplateNotFound;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Run {
    /// The template runs as it is written.
    Real,
    /// A tag that fails is unknown, and the run goes on.
    Lenient,
    /// The secrets are masked, and a tag that reads one is unknown too.
    Blind,
}

pub(super) struct Trace {
    pub program: Arc<Program>,
    pub run: Run,
    /// This node lends its origin and line to every printed value.
    pub like: Node,
    pub max_depth: usize,
    pub words: Words,
    pub log: Mutex<Log>,
}

#[derive(Default)]
pub(super) struct Log {
    /// The fuel that earlier templates of the stack consumed is charged at the first step.
    pub earlier_fuel: u64,
    /// The part that is being evaluated.
    pub current: usize,
    /// The parts reached, in order, except those inside a macro or a `set` block.
    pub events: Vec<Event>,
    pub read_secret: bool,
    /// The result of the current attempt.
    given: Option<Value>,
    /// Whether an unknown tag might have changed a namespace or a loop.
    objects_are_unknown: bool,
}

pub(super) struct Event {
    pub part: usize,
    pub outcome: Outcome,
}

pub(super) enum Outcome {
    Reached,
    /// The value is verbatim if it is a public word, or a collection whose keys all are.
    Printed {
        value: Node,
        verbatim: bool,
    },
    /// The part and its block were passed over. An error here is one that no unknown value caused.
    Unknown(Option<Box<Error>>),
}

impl Trace {
    pub fn read_secret(&self) {
        self.log.lock().read_secret = true;
    }

    fn print(&self, state: &mut State, index: usize, value: &Value) -> Result<Value, Error> {
        // Formatting fails unless this is an `if` without `else`, which prints nothing.
        let value =
            if value.is_undefined() { state.format(value.clone())?.into() } else { value.clone() };
        self.log.lock().current = index;
        let verbatim = Cell::new(value.as_object().is_some() || self.words.issued(&value));
        let on_key = |key: &Value| {
            let is_bare = || self.program.bare_keys.contains(&*key.to_string());
            verbatim.set(verbatim.get() && (self.words.issued(key) || is_bare()));
        };
        let converter = Converter { state, like: &self.like, on_key: Some(&on_key) };
        let is_captured = self.program.parts[index].captured_by.is_some();
        let node = converter.node(&value, self.max_depth)?;
        if is_captured {
            return data::spliced(&node).map(Value::from).map_err(data::invalid);
        }
        if let Some(event) = self.log.lock().events.last_mut() {
            event.outcome = Outcome::Printed { value: node, verbatim: verbatim.get() };
        }
        Ok(Value::from(""))
    }

    /// Calls the macro `body` with the variables in `names`, and returns what it gives. If that is
    /// unknown, this returns `none`, and the block at `part` counts as passed over.
    fn attempt(&self, state: &mut State, part: usize, args: &[Value]) -> Result<Value, Error> {
        let [mutates, body, names] = args else { return Err(ErrorKind::MissingArgument.into()) };
        let lookup = |name: Value| state.lookup(name.as_str().unwrap_or_default());
        let arguments: Vec<Value> =
            names.try_iter()?.map(|name| lookup(name).unwrap_or_default()).collect();
        let is_blind = self.run == Run::Blind;
        let log = self.log.lock();
        // What a blind run reads between attempts could be anywhere, so the run ends.
        if is_blind && log.read_secret {
            return Err(UNKNOWN.into());
        }
        let (earlier, objects_are_unknown) = (log.events.len(), log.objects_are_unknown);
        drop(log);
        let result = match objects_are_unknown && !arguments.iter().all(data::is_constant) {
            true => Err(UNKNOWN.into()),
            false => body.call(state, &arguments),
        };

        let mut log = self.log.lock();
        let given = log.given.take();
        let needs_secret = is_blind && std::mem::take(&mut log.read_secret);
        if result.is_ok() && !needs_secret {
            return Ok(given.unwrap_or(Value::from("")));
        }
        let error = result.err().filter(|error| !needs_secret && error.kind() != UNKNOWN);
        log.events.truncate(earlier);
        log.events.push(Event { part, outcome: Outcome::Unknown(error.map(Box::new)) });
        log.objects_are_unknown |= mutates.is_true();
        Ok(().into())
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
        state.consume_fuel(std::mem::take(&mut self.log.lock().earlier_fuel))?;
        match (method, args) {
            ("word", [text]) => {
                let word = text.as_str().and_then(|text| self.words.issue(text));
                return Ok(word.unwrap_or_else(|| text.clone()));
            }
            ("dig", [parent, keys @ ..]) => {
                let step = |value: Value, key| value.get_item(key).unwrap_or_default();
                return Ok(keys.iter().fold(parent.clone(), step));
            }
            ("unknown", []) => return Ok(Error::from(UNKNOWN).into()),
            ("give", [value]) => {
                self.log.lock().given = Some(value.clone());
                return Ok(Value::from(""));
            }
            _ => {}
        }
        let index = args.first().and_then(Value::as_usize).unwrap_or(usize::MAX);
        let part = self.program.parts.get(index).ok_or(ErrorKind::UnknownMethod)?;
        match (method, args) {
            ("print", [_, value]) => return self.print(state, index, value),
            ("attempt", [_, args @ ..]) => return self.attempt(state, index, args),
            ("text", _) if part.captured_by.is_some() => return Ok(Value::from(&*part.text)),
            ("text", _) => state.consume_fuel(part.text.len() as u64 / BYTES_PER_FUEL)?,
            _ => self.log.lock().current = index,
        }
        if part.captured_by.is_none() {
            self.log.lock().events.push(Event { part: index, outcome: Outcome::Reached });
        }
        Ok(if method == "at" { index.into() } else { Value::from("") })
    }
}
