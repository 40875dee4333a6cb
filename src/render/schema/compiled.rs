//! Compiles one JSON Schema into a validator that judges as Helm's does.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use jsonschema::{Draft, PatternOptions, PatternSyntax, Registry, Validator};
use serde_json::{Value as Json, json};

use super::flatten::flatten;
use super::format::FORMATS;
use super::graph::{Graph, PATTERN_BYTES};
use super::outline::Outline;
use crate::api::{Failure, Reason};
use crate::values::{self, Limits, Origin};

/// A schema has a warning for at most this many unchecked parts.
const MOST_WARNINGS: usize = 10;

/// A schema is compiled at its first use, since Helm never looks at the schema of a disabled subchart.
pub struct Schema {
    pub origin: Arc<Origin>,
    /// Nothing of a schema from a Secret is quoted.
    pub secret: bool,
    bytes: bytes::Bytes,
    limits: Limits,
    compiled: OnceLock<Result<Compiled, Failure>>,
}

pub struct Compiled {
    pub validator: Validator,
    pub outline: Outline,
    /// This maps each pattern that the validator has to the one that the author wrote.
    pub patterns: HashMap<String, String>,
    unchecked: Vec<String>,
}

impl Schema {
    pub fn new(bytes: bytes::Bytes, origin: Arc<Origin>, secret: bool, limits: Limits) -> Self {
        Self { origin, secret, bytes, limits, compiled: OnceLock::new() }
    }

    pub fn compiled(&self) -> Result<&Compiled, Failure> {
        let compile = || {
            compile(&self.read()?).map_err(|why| {
                let why = if self.secret { "the details are secret" } else { &why };
                Failure::new(Reason::SchemaViolation, format!("the schema is not usable: {why}"))
                    .at(&self.origin)
            })
        };
        self.compiled.get_or_init(compile).as_ref().map_err(Failure::clone)
    }

    /// Names the parts of the schema that only Helm can check.
    pub fn warnings(&self) -> Result<impl Iterator<Item = String>, Failure> {
        Ok(self.compiled()?.unchecked.iter().map(|what| {
            let what = if self.secret { "a part of the schema" } else { what };
            format!("{}: values are not checked against {what}", self.origin)
        }))
    }

    fn read(&self) -> Result<Json, Failure> {
        if !self.origin.file.ends_with(".json") {
            let tree = values::parse(&self.bytes, self.origin.clone(), self.secret, self.limits);
            return Ok(tree?.to_json());
        }
        serde_json::from_str(&encoding_rs::UTF_8.decode(&self.bytes).0).map_err(|error| {
            Failure::new(Reason::SchemaViolation, format!("the schema is not JSON: {error}"))
                .at(&self.origin)
        })
    }
}

fn compile(document: &Json) -> Result<Compiled, String> {
    let graph = Graph::new(document)?;
    let validator = validator(flatten(&graph)).map_err(|error| error.to_string())?;
    let outline = Outline::new(&graph);
    let patterns = graph.patterns.into_iter();
    let patterns = patterns.filter_map(|(written, ours)| Some((ours?, written.into()))).collect();
    let unchecked = graph.unchecked.into_iter().take(MOST_WARNINGS).collect();
    Ok(Compiled { validator, outline, patterns, unchecked })
}

fn validator(schema: Json) -> Result<Validator, Box<dyn std::error::Error>> {
    // The library would hold the patterns of a schema that it is given directly to ECMA 262.
    const URI: &str = "urn:valfold:schema";
    let registry = Registry::new().draft(Draft::Draft202012).add(URI, schema)?.prepare()?;
    let patterns = PatternOptions::regex().size_limit(PATTERN_BYTES).syntax(PatternSyntax::Engine);
    let mut options = jsonschema::options()
        .offline()
        .with_draft(Draft::Draft202012)
        .with_registry(&registry)
        .with_pattern_options(patterns)
        .should_validate_formats(true);
    for (name, check) in FORMATS {
        options = options.with_format(name, check);
    }
    Ok(options.build(&json!({"$ref": URI})).map_err(|error| error.masked().to_string())?)
}
