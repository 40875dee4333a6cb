//! Label selectors.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Pairs;
use super::syntax::{check_label_key, check_label_value};

/// Selects the objects whose labels meet every requirement.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct LabelSelector {
    /// Labels that must be present with these values.
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements on labels.
    pub match_expressions: Vec<LabelRequirement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LabelRequirement {
    /// The label.
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// At least one value for In and NotIn; none otherwise.
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Pairs) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| {
                let label = labels.get(&requirement.key);
                let listed = label.is_some_and(|value| requirement.values.contains(value));
                match requirement.operator {
                    Operator::In => listed,
                    Operator::NotIn => !listed,
                    Operator::Exists => label.is_some(),
                    Operator::DoesNotExist => label.is_none(),
                }
            })
    }

    /// A selector that passes holds none of the selector syntax in its keys and values.
    pub fn validate(&self) -> Result<(), String> {
        for (key, value) in &self.match_labels {
            check_label_key(key)?;
            check_label_value(value)?;
        }
        for LabelRequirement { key, operator, values } in &self.match_expressions {
            check_label_key(key)?;
            values.iter().try_for_each(|value| check_label_value(value))?;
            if matches!(operator, Operator::In | Operator::NotIn) == values.is_empty() {
                return Err(format!("{key}: In and NotIn need values; other operators take none"));
            }
        }
        Ok(())
    }
}

/// The selector in the API server's syntax.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions =
            self.match_expressions.iter().map(|LabelRequirement { key, operator, values }| {
                match operator {
                    Operator::In => format!("{key} in ({})", values.join(",")),
                    Operator::NotIn => format!("{key} notin ({})", values.join(",")),
                    Operator::Exists => key.clone(),
                    Operator::DoesNotExist => format!("!{key}"),
                }
            });
        f.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}
