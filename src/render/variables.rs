//! `${NAME}` is one of the stack's variables, or else a `postBuild` one of its Kustomization.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::envsubst::{self, Expression};
use super::record::Record;
use super::{Answer, Engine, Inputs, Need, applier};
use crate::api::flux::Applier;
use crate::api::{Failure, InputSource, Reason, names};
use crate::values::{Node, Value};

/// This starts the placeholder of a variable whose value is not at hand.
pub const UNKNOWN_VARIABLE: &str = "<unknown:";

pub(super) struct Variables<'a> {
    /// These are the stack's variables, as far as they are merged.
    pub own: Node,
    /// A secret decided which of those there are, so whatever is filled in is secret too.
    pub has_secret_shape: bool,
    inputs: &'a Inputs,
    engine: &'a Engine,
    applier: Option<Applier>,
    /// These variables of the Kustomization were used. A public one has the hash of its value.
    used: BTreeMap<String, Option<blake3::Hash>>,
    /// Expressions may give this many more bytes.
    room: usize,
    pub left_out: Vec<String>,
}

pub(super) struct Filled {
    pub text: String,
    pub secret: bool,
}

enum Lookup {
    Set(Filled),
    Unset,
    /// An object that may hold it is not at hand.
    Unknown,
}

impl<'a> Variables<'a> {
    pub fn new(inputs: &'a Inputs, engine: &'a Engine) -> Self {
        Self {
            own: Node::empty_map(Arc::default()),
            has_secret_shape: false,
            inputs,
            engine,
            applier: applier::among(inputs),
            used: BTreeMap::new(),
            room: engine.limits.max_file_size as usize,
            left_out: Vec::new(),
        }
    }

    pub fn fill(&mut self, text: &str) -> Result<Filled, Failure> {
        let (mut secret, mut failure) = (false, None);
        let filled = envsubst::expand(text, &mut |expression| {
            let filled = self.evaluate(expression).map_err(|it| _ = failure.get_or_insert(it));
            secret |= self.has_secret_shape || filled.as_ref().is_ok_and(|it| it.secret);
            filled.map(|it| it.text).unwrap_or_default()
        });
        let text =
            filled.map_err(|error| Failure::new(Reason::TemplateFailed, error.to_string()))?;
        failure.map_or(Ok(Filled { text, secret }), Err)
    }

    fn evaluate(&mut self, expression: &Expression) -> Result<Filled, Failure> {
        let name = expression.name;
        let Filled { text, secret } = match self.look_up(name)? {
            Lookup::Set(value) => value,
            Lookup::Unknown if !expression.has_default() => {
                self.left_out.push(format!("the value of ${{{name}}}"));
                return Ok(Filled { text: format!("{UNKNOWN_VARIABLE}{name}>"), secret: false });
            }
            Lookup::Unset if expression.is_bare() => {
                let message = format!(
                    "${{{name}}} is not set; set it in spec.variables or in the Kustomization's postBuild, or \
                     write ${{{name}:=default}}, or $${{{name}}} to keep it as text"
                );
                return Err(Failure::new(Reason::TemplateFailed, message));
            }
            Lookup::Unset | Lookup::Unknown => Filled { text: String::new(), secret: false },
        };
        self.room = self.room.checked_sub(expression.size(&text)).ok_or_else(|| {
            let limit = self.engine.limits.max_file_size;
            let message =
                format!("variables fill in more than {limit} bytes; raise --max-file-size");
            Failure::new(Reason::LimitExceeded, message)
        })?;
        Ok(Filled {
            text: if expression.is_bare() { text } else { expression.apply(&text) },
            secret,
        })
    }

    fn look_up(&mut self, name: &str) -> Result<Lookup, Failure> {
        if let Some(node) = self.own.get(name).filter(|node| !node.is_null()) {
            let text = match &node.value {
                Value::String(text) => text.as_str().to_owned(),
                _ => node.to_json().to_string(),
            };
            return Ok(Lookup::Set(Filled { text, secret: node.has_secret() }));
        }
        let mut found = self.in_post_build(name)?;
        if let Lookup::Set(Filled { text, secret }) = &mut found {
            // Flux drops the line feeds of its variables.
            text.retain(|letter| letter != '\n');
            if !self.used.contains_key(name) {
                let hash = (!*secret).then(|| blake3::hash(text.as_bytes()));
                self.used.insert(name.to_owned(), hash);
            }
        }
        Ok(found)
    }

    /// An object that cannot be read matters only to a variable that nothing above it sets.
    fn in_post_build(&self, name: &str) -> Result<Lookup, Failure> {
        // The command line may know a source, and no Kustomization.
        let Some(applier) = self.applier.as_ref().filter(|it| !it.id.name.is_empty()) else {
            return Ok(if self.engine.skip_missing { Lookup::Unknown } else { Lookup::Unset });
        };
        if let Some(text) = applier.post_build.substitute.get(name) {
            return Ok(Lookup::Set(Filled { text: text.clone(), secret: false }));
        }
        let mut otherwise = Lookup::Unset;
        for (id, is_optional) in applier.variable_objects().rev() {
            let blame =
                |failure: Failure| failure.at(format_args!("${{{name}}} may be set in {id}"));
            let source = match self.inputs.get(&Need::Variables(id.clone())) {
                Some(Ok(Answer::Sources(found))) => found.first(),
                Some(Err(failure)) => return Err(blame(failure.clone())),
                _ => None,
            };
            match source.map(|source| source.files.get(name)) {
                Some(Some(file)) => {
                    let text = String::from_utf8_lossy(&file.bytes).into_owned();
                    return Ok(Lookup::Set(Filled { text, secret: id.kind == names::SECRET }));
                }
                None if self.engine.skip_missing => otherwise = Lookup::Unknown,
                None if !is_optional => {
                    return Err(blame(Failure::new(
                        Reason::SourceNotFound,
                        "it does not exist; create it",
                    )));
                }
                _ => {}
            }
        }
        Ok(otherwise)
    }

    /// The Kustomization is an input like any other, whose files are the variables in use.
    pub fn record(&self, record: &mut Record, home: &str) {
        let Some(applier) = &self.applier else { return };
        for (name, hash) in &self.used {
            let entry = record.of(&InputSource::new(&applier.id, home));
            entry.note(name, true);
            hash.iter().for_each(|hash| entry.hashed(name, *hash));
        }
    }
}
