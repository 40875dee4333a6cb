//! Validates one chart's values, and says what is wrong in terms of the files that set them.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};

use super::compiled::{Compiled, Schema};
use super::finding::{Finding, advice_on_key, suggestion};
use super::outline::{Outline, View};
use super::pattern;
use crate::api::{Failure, Reason};
use crate::values::{Node, Path, Step, Value};

/// Past this, findings are neither worded nor counted.
const MOST_FINDINGS: usize = 1000;

pub struct Check<'a> {
    pub schema: &'a Schema,
    /// These are the chart's `.Values`.
    pub values: &'a Node,
    /// This path leads to them in the top chart's values.
    pub prefix: &'a Path,
    /// These are the release's values, before any defaults.
    pub given: &'a Node,
    /// Some of the release's values could not be read, so a missing key proves nothing.
    pub partial: bool,
}

impl Check<'_> {
    pub fn run(&self, findings: &mut Vec<Finding>) -> Result<(), Failure> {
        let compiled = self.schema.compiled()?;
        if !compiled.outline.is_affordable(self.values) {
            let message = "the schema's references loop or multiply beyond what can be checked";
            return Err(Failure::new(Reason::LimitExceeded, message).at(&self.schema.origin));
        }
        let json = self.values.to_json();
        if !compiled.validator.is_valid(&json) {
            for error in compiled.validator.iter_errors(&json) {
                self.report(&error, compiled, findings);
            }
        }
        Ok(())
    }

    fn report(&self, error: &ValidationError, compiled: &Compiled, findings: &mut Vec<Finding>) {
        if findings.len() >= MOST_FINDINGS || self.partial && may_be_for_lack_of_a_key(error) {
            return;
        }
        let (path, node, view) = self.locate(error, &compiled.outline);
        match error.kind() {
            Kind::AnyOf { context } | Kind::OneOfNotValid { context }
                if let Some(errors) = only_branch_of_the_right_type(error, context) =>
            {
                errors.iter().for_each(|error| self.report(error, compiled, findings));
            }
            Kind::AdditionalProperties { unexpected }
            | Kind::UnevaluatedProperties { unexpected } => {
                for key in unexpected.iter().take(MOST_FINDINGS) {
                    let advice = advice_on_key(suggestion(key, view.keys()));
                    findings.push(Finding::new(
                        path.join(Step::Key(key.as_str().into())),
                        node.get(key).unwrap_or(node),
                        format!("the schema does not allow this key; {advice}"),
                    ));
                }
            }
            Kind::Required { property } => {
                let path = path.join(Step::Key(property.as_str().unwrap_or_default().into()));
                let (node, message) = match path.get(self.given) {
                    Some(null) => (null, "is required, but this null removes it"),
                    None => (node, "is required; set it"),
                };
                findings.push(Finding::new(path, node, message.into()));
            }
            Kind::PropertyNames { error } => {
                let key = error.instance();
                let key = key.as_str().unwrap_or_default();
                let message = self.describe(error, "the key", "a string", compiled);
                let path = path.join(Step::Key(key.into()));
                findings.push(Finding::new(path, node.get(key).unwrap_or(node), message));
            }
            kind => {
                let mut message = self.describe(error, &quote(node), node.kind(), compiled);
                if matches!(kind, Kind::Format { format } if format == "regex" && !node.secret)
                    && let Some(Err(why)) = node.as_str().map(pattern::translate)
                {
                    message += &format!(": {why}");
                }
                findings.push(Finding::new(path, node, message));
            }
        }
    }

    fn locate<'a>(
        &'a self,
        error: &ValidationError,
        outline: &'a Outline,
    ) -> (Path, &'a Node, View<'a>) {
        let (mut path, mut node, mut view) = (self.prefix.clone(), self.values, View::default());
        view.add_root(outline);
        for segment in error.instance_path().segments() {
            // A pointer does not tell the key "0" from the first item.
            let name = segment.to_string();
            let (step, inner) = match name.parse() {
                Ok(index) if node.as_list().is_some() => (Step::Index(index), view.of_items()),
                _ => (Step::Key(name.as_str().into()), view.of_key(&name)),
            };
            (node, view) = (step.get(node).unwrap_or(node), inner);
            path.push(step);
        }
        (path, node, view)
    }

    /// The message calls the offender `value`, and its type `found`.
    fn describe(
        &self,
        error: &ValidationError,
        value: &str,
        found: &str,
        compiled: &Compiled,
    ) -> String {
        match error.kind() {
            Kind::Type { kind } => {
                let wanted = match kind {
                    TypeKind::Single(name) => name.to_string(),
                    TypeKind::Multiple(names) => {
                        names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(" or ")
                    }
                };
                format!("is {found}, but the schema wants {wanted}")
            }
            Kind::FalseSchema => "the schema allows nothing here; remove it".into(),
            Kind::AnyOf { .. } | Kind::OneOfNotValid { .. } => {
                format!("{value} fits none of the schema's alternatives")
            }
            Kind::OneOfMultipleValid { .. } => {
                format!("{value} fits several of the schema's alternatives, but must fit only one")
            }
            Kind::Contains => format!("{value} lacks an item that the schema asks for"),
            Kind::UnevaluatedItems { .. } => {
                format!("{value} has items that the schema does not allow")
            }
            // Quoting `not: {const: changeme}` would give a secret away.
            kind if self.schema.secret || matches!(kind, Kind::Not { .. }) => {
                format!("{value} breaks the schema's rule '{}'", kind.keyword())
            }
            Kind::Constant { expected_value } => format!("{value} is not {expected_value}"),
            Kind::Format { format } if format == "regex" => {
                format!("{value} is not a regular expression that Helm accepts")
            }
            Kind::Format { format } => format!("{value} does not have the format {format}"),
            Kind::Pattern { pattern } => {
                let written = compiled.patterns.get(pattern).unwrap_or(pattern);
                format!("{value} does not match the pattern '{written}'")
            }
            _ => error.masked_with(value).to_string(),
        }
    }
}

/// Short values that are not secret are shown.
fn quote(node: &Node) -> String {
    match &node.value {
        Value::Map(_) => "the map".into(),
        Value::List(_) => "the list".into(),
        _ if node.secret => "the secret value".into(),
        Value::String(text) if text.len() > 60 => "the text".into(),
        _ => node.to_json().to_string(),
    }
}

/// In `anyOf: [{type: "null"}, {type: object, …}]`, what is wrong with a map is in the second.
fn only_branch_of_the_right_type<'a>(
    error: &ValidationError,
    branches: &'a [Vec<ValidationError<'static>>],
) -> Option<&'a [ValidationError<'static>]> {
    let is_wrong_type = |inner: &ValidationError| {
        matches!(inner.kind(), Kind::Type { .. })
            && inner.instance_path().as_str() == error.instance_path().as_str()
    };
    let mut fitting = branches.iter().filter(|errors| !errors.iter().any(is_wrong_type));
    let only = fitting.next().filter(|errors| !errors.is_empty())?;
    fitting.next().is_none().then_some(only)
}

fn may_be_for_lack_of_a_key(error: &ValidationError) -> bool {
    match error.kind() {
        Kind::Required { .. } | Kind::MinProperties { .. } => true,
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            context.iter().any(|branch| branch.iter().all(may_be_for_lack_of_a_key))
        }
        _ => false,
    }
}
