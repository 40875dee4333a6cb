//! This module converts to and from `serde_json`'s tree.

use std::sync::Arc;

use serde_json::Value as Json;

use super::limits::Budget;
use super::{Error, ErrorKind, Limits, Node, Number, Origin, Value};

impl Node {
    /// The result includes secret values, so a caller that shows it must mask them first.
    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Null => Json::Null,
            Value::Bool(flag) => Json::Bool(*flag),
            Value::Number(number) => match number.canonical() {
                Number::Signed(n) => n.into(),
                Number::Unsigned(n) => n.into(),
                Number::Float(n) => n.into(),
            },
            Value::String(text) => Json::String(text.to_string()),
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Map(map) => {
                map.iter().map(|(key, node)| (key.to_string(), node.to_json())).collect()
            }
        }
    }

    pub fn from_json(
        json: &Json,
        origin: Arc<Origin>,
        secret: bool,
        limits: Limits,
    ) -> Result<Node, Error> {
        let like = Node { value: Value::Null, origin, line: 0, secret };
        convert(json, &like, &mut Budget::new(limits), 1)
            .map_err(|message| Error::at(ErrorKind::Limit, &like, message))
    }
}

fn convert(json: &Json, like: &Node, budget: &mut Budget, depth: usize) -> Result<Node, String> {
    budget.spend(1)?;
    if json.is_array() || json.is_object() {
        budget.reach(depth)?;
    }
    let mut child = |json| convert(json, like, budget, depth + 1);
    Ok(like.with_value(match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(n) => (n.as_i64().map(Number::Signed))
            .or(n.as_u64().map(Number::Unsigned))
            .or(n.as_f64().map(Number::Float))
            .map_or(Value::Null, Value::Number),
        Json::String(text) => Value::String(text.as_str().into()),
        Json::Array(items) => {
            Value::List(Arc::new(items.iter().map(child).collect::<Result<_, _>>()?))
        }
        Json::Object(map) => {
            let entries = map.iter().map(|(key, json)| Ok((key.as_str().into(), child(json)?)));
            Value::Map(Arc::new(entries.collect::<Result<_, String>>()?))
        }
    }))
}
