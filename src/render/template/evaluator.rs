//! Runs templates over one set of variables, on one allowance of fuel.

use std::sync::Arc;

use minijinja::ErrorKind;
use parking_lot::Mutex;

use super::printed::{LEFT_OUT, Printed};
use super::program::{Program, TRACE};
use super::trace::{Event, Log, Outcome, Run, Trace};
use super::words::Words;
use super::yaml::Marked;
use super::{Delimiters, Fault, blind, data};
use crate::api::{Failure, Reason};
use crate::render::Engine;
use crate::values::{self, Map, Node, Origin, Path, Step, Value};

/// A guard sees each string that an expression yields, keys too, and changes or refuses it.
type Guard = fn(&str) -> Result<String, String>;

pub struct Evaluator<'a> {
    engine: &'a Engine,
    delimiters: Delimiters,
    names: Map,
    has_secrets: bool,
    /// What a blind run may see of `names` is worked out when the first secret is read.
    public: Option<Map>,
    fuel_used: u64,
    blind_fuel_used: u64,
    pub(in crate::render) guard: Option<Guard>,
    /// Whether a template has read a secret, even if nothing that it prints is secret.
    pub(in crate::render) read_secret: bool,
    /// Unlike `read_secret`, nobody clears this.
    pub(in crate::render) ever_read_secret: bool,
    /// Whether a secret may have decided which keys or items a template printed.
    pub(in crate::render) secret_shape: bool,
    /// Whether each secret variable that is set is defined as the mask. A tag that fails on that gives the mask.
    pub(in crate::render) uses_stand_ins: bool,
    /// Whether some variables were left out, so that a tag which needs one is left out too.
    pub(in crate::render) lacks_variables: bool,
    /// The places of the tags that were left out.
    pub(in crate::render) left_out: Vec<String>,
}

impl<'a> Evaluator<'a> {
    /// Expressions see each entry of `names` as a variable. One that is secret must be inside a map.
    pub fn new(engine: &'a Engine, delimiters: Delimiters, names: Map) -> Self {
        let has_secrets = names.values().any(Node::has_secret);
        Self {
            engine,
            delimiters,
            has_secrets,
            names,
            public: None,
            fuel_used: 0,
            blind_fuel_used: 0,
            guard: None,
            read_secret: false,
            ever_read_secret: false,
            secret_shape: false,
            uses_stand_ins: false,
            lacks_variables: false,
            left_out: Vec::new(),
        }
    }

    pub(in crate::render) fn define(&mut self, name: &str, value: Node) {
        self.has_secrets |= value.has_secret();
        self.names.insert(name.into(), if self.uses_stand_ins { stand_in(&value) } else { value });
        self.public = None;
    }

    /// The tree without the keys, values and items that depend on variables which were left out.
    pub(in crate::render) fn known_part(&self, node: Node) -> Option<Node> {
        let known = |child: &Node| self.known_part(child.clone());
        let value = match &node.value {
            _ if self.left_out.is_empty() => return Some(node),
            Value::String(text) if text.contains(LEFT_OUT) => return None,
            Value::List(items) => Value::List(Arc::new(items.iter().filter_map(known).collect())),
            Value::Map(map) => {
                let entries = map.iter().filter(|(key, _)| !key.contains(LEFT_OUT));
                let entries = entries.filter_map(|(key, child)| Some((key.clone(), known(child)?)));
                Value::Map(Arc::new(entries.collect()))
            }
            _ => return Some(node),
        };
        Some(Node { value, ..node })
    }

    /// The YAML documents that a file's text prints. Lines are those of the template.
    pub fn documents(
        &mut self,
        bytes: &[u8],
        origin: &Arc<Origin>,
        secret: bool,
    ) -> Result<Vec<Node>, Failure> {
        let source = values::decode(bytes, origin)?;
        let printed = (self.run(&source, &Node::empty_map(origin.clone()), secret))
            .map_err(|fault| fault.in_file(origin))?;
        let marked = Marked::new(&printed, blake3::hash(bytes));
        let limits = self.engine.limits;
        if marked.text.len() as u64 > limits.max_file_size {
            let message = format!(
                "the template prints more than {} bytes; print less, or raise --max-file-size",
                limits.max_file_size
            );
            return Err(Failure::new(Reason::LimitExceeded, message).at(origin));
        }
        marked.parse(origin, secret, limits.tree())
    }

    /// Evaluates every string and key in a tree. A string that is only an expression takes its type.
    pub fn strings(&mut self, node: &Node) -> Result<Node, Failure> {
        self.walk(node, &mut Path::default())
    }

    /// Evaluates a file's text to one string.
    pub fn text(&mut self, node: &Node) -> Result<Node, Failure> {
        self.string(node, Wanted::Text).map_err(|fault| fault.in_file(&node.origin))
    }

    /// Whether a bare expression, such as `app.spec.replicas > 0`, holds.
    pub(in crate::render) fn condition(
        &mut self,
        expression: &str,
        origin: &Arc<Origin>,
    ) -> Result<bool, Failure> {
        let (open, close) = self.delimiters.statement();
        let source = format!("{open} if {expression} {close}y{open} endif {close}");
        let like = Node::empty_map(origin.clone());
        let text = self.run(&source, &like, false).and_then(|printed| printed.text(false));
        Ok(!text.map_err(|fault| fault.into_failure().at(origin))?.0.is_empty())
    }

    fn walk(&mut self, node: &Node, path: &mut Path) -> Result<Node, Failure> {
        let locate = |fault: Fault, node: &Node, path: &Path| match path.is_root() {
            true => fault.into_failure().at_line(&node.origin, node.line),
            false => fault.into_failure().at(path).at_line(&node.origin, node.line),
        };
        let mut child = |this: &mut Self, step: Step, node: &Node| {
            path.push(step);
            let done = this.walk(node, path);
            path.pop();
            done
        };
        match &node.value {
            Value::List(items) => {
                let items =
                    items.iter().enumerate().map(|(at, item)| child(self, Step::Index(at), item));
                Ok(node.with_value(Value::List(Arc::new(items.collect::<Result<_, _>>()?))))
            }
            Value::Map(map) => {
                let values =
                    map.iter().map(|(key, value)| child(self, Step::Key(key.clone()), value));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                let mut done = Map::new();
                for (key, value) in map.keys().zip(values) {
                    let key =
                        Node { line: value.line, ..node.with_value(Value::String(key.clone())) };
                    let name = self
                        .string(&key, Wanted::Key)
                        .map_err(|fault| locate(fault, &key, path))?;
                    if done.insert(name.as_str().unwrap_or_default().into(), value).is_some() {
                        return Err(locate(
                            Fault::new(0, "two keys come out equal; change one"),
                            &key,
                            path,
                        ));
                    }
                }
                Ok(node.with_value(Value::Map(Arc::new(done))))
            }
            _ => self.string(node, Wanted::Any).map_err(|fault| locate(fault, node, path)),
        }
    }

    fn string(&mut self, node: &Node, wanted: Wanted) -> Result<Node, Fault> {
        let Some(source) = node.as_str().filter(|text| self.delimiters.occur_in(text)) else {
            return Ok(node.clone());
        };
        let printed = self.run(source, &Node { secret: false, ..node.clone() }, node.secret)?;
        let lone = if wanted == Wanted::Any { printed.lone_value()? } else { None };
        let done = match lone {
            Some(value) => value,
            None => {
                let (text, secret) = printed.text(wanted == Wanted::Key)?;
                Node { secret, ..node.with_value(Value::String(text.into())) }
            }
        };
        Ok(if node.secret { done.classified() } else { done })
    }

    fn run(&mut self, source: &str, like: &Node, secret: bool) -> Result<Printed, Fault> {
        let limits = self.engine.limits;
        let key = (blake3::hash(source.as_bytes()), self.delimiters, self.has_secrets);
        let compile = || {
            Program::compile(source, self.delimiters, self.has_secrets, limits.template_fuel)
                .map(Arc::new)
        };
        let program = self.engine.programs.0.get_or_insert_with(&key, compile);
        let program = program.map_err(|fault| fault.redacted(secret))?;
        let printed = self.print(program, like).map_err(|fault| fault.redacted(secret))?;
        self.secret_shape |= self.read_secret && printed.has_secret_shape();
        Ok(printed)
    }

    fn print(&mut self, program: Arc<Program>, like: &Node) -> Result<Printed, Fault> {
        let (mut log, mut result) = self.trace(&program, like, Run::Real);
        if self.lacks_variables && result.as_ref().is_err_and(may_lack_variable) {
            let (lenient, finished) = self.trace(&program, like, Run::Lenient);
            if finished.is_ok() {
                self.leave_out(&program, &lenient, &like.origin)?;
                (log, result) = (lenient, finished);
            }
        }
        self.read_secret |= log.read_secret;
        self.ever_read_secret |= log.read_secret;

        // A run that read no secret is its own blind run.
        let blind = log.read_secret.then(|| self.trace(&program, like, Run::Blind).0.events);
        let mut left_out = like.with_value(Value::String(LEFT_OUT.into()));
        let is_fault = |event: &Event| matches!(event.outcome, Outcome::Unknown(Some(_)));
        let fails_blind = blind.as_ref().is_none_or(|events| events.iter().any(is_fault));
        if self.uses_stand_ins && result.is_err() && !fails_blind {
            (log, result) = self.trace(&program, like, Run::Lenient);
            left_out = like.with_value(Value::String(values::MASK.into())).classified();
        }
        let verdicts = blind.as_ref().map(|it| blind::compare(&program.parts, &log.events, it));
        let (blind, verdicts) = (blind.unwrap_or_default(), verdicts.unwrap_or_default());
        if let Err(error) = result {
            let fault = Fault::from_jinja(&error);
            if !log.read_secret {
                let part = program.parts.get(log.current).filter(|part| part.spans(fault.line));
                return Err(Fault { tag: part.map(|part| part.text.to_string()), ..fault });
            }
            let unknown = verdicts.last().copied().flatten().and_then(|at| blind.get(at));
            return Err(public_fault(&program, fault, unknown));
        }

        if let Some(guard) = self.guard {
            for Event { part, outcome } in &mut log.events {
                if let Outcome::Printed { value, .. } = outcome {
                    *value = guarded(value, guard)
                        .map_err(|message| Fault::new(program.parts[*part].line, message))?;
                }
            }
        }
        let tag = |position: usize| blind.get(position).map_or(0, |unknown| unknown.part);
        Ok(Printed {
            program,
            events: log.events,
            secret_tags: verdicts.into_iter().map(|verdict| verdict.map(tag)).collect(),
            left_out,
        })
    }

    fn trace(
        &mut self,
        program: &Arc<Program>,
        like: &Node,
        run: Run,
    ) -> (Log, Result<(), minijinja::Error>) {
        let names = match run {
            Run::Blind => self.public.get_or_insert_with(|| {
                self.names.iter().map(|(name, node)| (name.clone(), node.masked())).collect()
            }),
            Run::Real | Run::Lenient => &self.names,
        };
        let fuel_used =
            if run == Run::Real { &mut self.fuel_used } else { &mut self.blind_fuel_used };
        let trace = Arc::new(Trace {
            program: program.clone(),
            run,
            like: like.clone(),
            max_depth: self.engine.limits.max_depth,
            words: Words::default(),
            log: Mutex::default(),
        });
        trace.log.lock().earlier_fuel = *fuel_used;
        let weak = Arc::downgrade(&trace);
        let names = names.iter().map(|(name, node)| (&**name, data::to_jinja(node, &weak)));
        let own = (TRACE, minijinja::Value::from_dyn_object(trace.clone()));
        let result = program.run(run, minijinja::Value::from_pairs(names.chain([own])));
        *fuel_used = match &result {
            Ok(consumed) => *consumed.max(fuel_used),
            Err(error) if error.kind() == ErrorKind::OutOfFuel => u64::MAX,
            Err(_) => *fuel_used,
        };
        (std::mem::take(&mut *trace.log.lock()), result.map(drop))
    }

    /// Notes the tags that a lenient run passed over, and fails if one has a fault of another kind.
    fn leave_out(&mut self, program: &Program, log: &Log, origin: &Origin) -> Result<(), Fault> {
        for event in &log.events {
            let Outcome::Unknown(error) = &event.outcome else { continue };
            let tag = &program.parts[event.part];
            if let Some(error) = error.as_deref().filter(|error| !may_lack_variable(error)) {
                return Err(Fault::from_jinja(error).redacted(log.read_secret).in_tag(tag));
            }
            let place = format!("what depends on missing variables in {}", origin.at(tag.line));
            if self.left_out.last() != Some(&place) {
                self.left_out.push(place);
            }
        }
        Ok(())
    }
}

/// That a secret is blank is shown anyway, since a blank key counts as absent.
fn stand_in(node: &Node) -> Node {
    match &node.value {
        Value::List(_) | Value::Map(_) => node.map_children(stand_in),
        _ if node.is_null() || node.as_str() == Some("") => node.clone(),
        _ => node.masked(),
    }
}

/// Jinja calls arithmetic on an undefined value an invalid operation.
fn may_lack_variable(error: &minijinja::Error) -> bool {
    matches!(error.kind(), ErrorKind::UndefinedError | ErrorKind::InvalidOperation)
}

/// What may be said of a run that read a secret and failed, where the blind run met `unknown`.
fn public_fault(program: &Program, real: Fault, unknown: Option<&Event>) -> Fault {
    let fault = match unknown.map(|event| &event.outcome) {
        _ if real.reason == Reason::LimitExceeded => Fault { line: 0, ..real.redacted(true) },
        Some(Outcome::Unknown(Some(error))) => Fault::from_jinja(error),
        _ => Fault::new(
            0,
            "this fails, and the details could show a secret; check the names and types in the tag \
             and its block, or render it with stand-in values from a ConfigMap",
        ),
    };
    match unknown {
        Some(event) => fault.in_tag(&program.parts[event.part]),
        None => fault,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Any,
    Text,
    Key,
}

fn guarded(node: &Node, guard: Guard) -> Result<Node, String> {
    let node = node.try_map_children(|child| guarded(child, guard))?;
    Ok(node.with_value(match &node.value {
        Value::String(text) => Value::String(guard(text)?.into()),
        Value::Map(map) => {
            let entries = map.iter().map(|(key, value)| Ok((guard(key)?.into(), value.clone())));
            Value::Map(Arc::new(entries.collect::<Result<_, String>>()?))
        }
        other => other.clone(),
    }))
}
