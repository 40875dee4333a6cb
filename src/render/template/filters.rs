//! The Jinja that templates get: strict, without access to anything outside, and with a few more filters.

use std::sync::{Arc, LazyLock, Weak};

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value};
use sha2::{Digest, Sha256};

use super::data::{self, Converter, invalid};
use crate::values::{self, Limits, Node};

/// This many loops, `with` blocks and macro calls may be inside one another.
pub(super) const MOST_FRAMES: usize = 50;

pub(super) fn environment(fuel: u64) -> Environment<'static> {
    static SHARED: LazyLock<Environment<'static>> = LazyLock::new(|| {
        let mut environment = Environment::new();
        // Both would print the values of variables.
        environment.set_debug(false);
        environment.remove_global("debug");
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_recursion_limit(MOST_FRAMES);
        // Jinja's own let an undefined value pass, and spell booleans as Python does.
        environment.remove_filter("pprint");
        environment.add_filter("string", to_string);
        environment.add_filter("join", join);
        environment.add_filter("tojson", to_json);
        environment.add_filter("bool", to_bool);
        environment.add_filter("fromyaml", from_yaml);
        environment.add_filter("toyaml", to_yaml);
        environment
            .add_filter("b64encode", |value: &Value| Ok(BASE64_STANDARD.encode(text(value)?)));
        environment.add_filter("b64decode", from_base64);
        environment
            .add_filter("sha256", |value: &Value| Ok(hex::encode(Sha256::digest(text(value)?))));
        environment
    });
    let mut environment = SHARED.clone();
    environment.set_fuel(Some(fuel));
    environment
}

fn text(value: &Value) -> Result<&str, Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    value
        .as_str()
        .ok_or_else(|| invalid(format!("this filter takes a string, not {}", value.kind())))
}

/// Jinja's own filter would make the text "false" true.
fn to_bool(value: &Value) -> Result<bool, Error> {
    if value.as_str().is_none() && !value.is_undefined() {
        return Ok(value.is_true());
    }
    match text(value)?.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(invalid("bool takes true, false, yes, no, on, off, 1 or 0")),
    }
}

fn from_yaml(value: &Value) -> Result<Value, Error> {
    let (text, limits) = (text(value)?, Limits::default());
    let documents = values::parse_documents(text.as_bytes(), Arc::default(), false, limits)
        .map_err(|error| invalid(format!("line {} of the text: {}", error.line, error.message)))?;
    match documents.as_slice() {
        [] => Ok(().into()),
        [document] => Ok(data::to_jinja(document, &Weak::new())),
        _ => Err(invalid("fromyaml takes one document")),
    }
}

fn to_node(state: &State, value: &Value) -> Result<Node, Error> {
    let like = Node::empty_map(Arc::default());
    Converter { state, like: &like, on_key: None }.node(value, Limits::default().depth)
}

fn to_string(state: &State, value: &Value) -> Result<Value, Error> {
    // A public word stays one.
    if value.as_str().is_some() && !value.is_safe() {
        return Ok(value.clone());
    }
    data::spliced(&to_node(state, value)?).map(Value::from).map_err(invalid)
}

fn join(state: &State, items: &Value, separator: Option<&Value>) -> Result<String, Error> {
    let (items, separator) = (to_node(state, items)?, separator.map_or(Ok(""), text)?);
    let items = items.as_list().ok_or_else(|| invalid("join takes a list"))?;
    let texts = items.iter().map(data::spliced).collect::<Result<Vec<_>, _>>();
    Ok(texts.map_err(invalid)?.join(separator))
}

fn to_json(state: &State, value: &Value) -> Result<String, Error> {
    Ok(to_node(state, value)?.to_json().to_string())
}

fn to_yaml(state: &State, value: &Value) -> Result<String, Error> {
    values::emit_yaml(&to_node(state, value)?, usize::MAX).map_err(|_| invalid("this is too large"))
}

fn from_base64(value: &Value) -> Result<String, Error> {
    let bytes = BASE64_STANDARD.decode(text(value)?.trim()).ok();
    bytes
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .ok_or_else(|| invalid("this is not text in base64"))
}
