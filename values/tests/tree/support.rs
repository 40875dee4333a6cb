//! These helpers read values and Helm's recorded cases. The tests that run real Helm share them.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use valfold_values::{self as values, Error, Limits, Node, Origin};

pub fn origin(file: &str) -> Arc<Origin> {
    Arc::new(Origin { source: String::new(), file: file.into() })
}

pub fn try_read(text: &str) -> Result<Node, Error> {
    values::parse(text.as_bytes(), origin("a.yaml"), false, Limits::default())
}

#[track_caller]
pub fn read(text: &str) -> Node {
    try_read(text).unwrap()
}

/// Merges files as `helm -f` does.
pub fn fold(files: &[Vec<u8>]) -> Result<Node, Error> {
    let mut merged = Node::empty_map(origin("none"));
    for file in files {
        let layer = values::parse(file, origin("a.yaml"), false, Limits::default())?;
        values::merge(&mut merged, &layer, &[])?;
    }
    Ok(merged)
}

/// A spelling that is equal exactly when Helm, which holds all numbers as floats, sees the same.
pub fn as_helm_holds(value: &serde_json::Value) -> serde_json::Value {
    use serde_json::Value::{Array, Number, Object};
    match value {
        Number(n) => serde_json::json!({"float64": format!("{:?}", n.as_f64().unwrap())}),
        Array(items) => items.iter().map(as_helm_holds).collect(),
        Object(map) => map.iter().map(|(k, v)| (k.clone(), as_helm_holds(v))).collect(),
        other => other.clone(),
    }
}

pub fn cases() -> Vec<Value> {
    serde_json::from_str(include_str!("../data/helm-cases.json")).unwrap()
}

pub fn files(case: &Value) -> Vec<Vec<u8>> {
    match case["files"].as_array() {
        Some(files) => files.iter().map(|file| file.as_str().unwrap().into()).collect(),
        None => (case["files_b64"].as_array().unwrap().iter())
            .map(|file| BASE64_STANDARD.decode(file.as_str().unwrap()).unwrap())
            .collect(),
    }
}
