//! The status of a `ValueStack`, and the conditions that every kind shares.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ObjectId, OutputKind, SourceKind, names};

/// The fields that Flux expects in the status of every kind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StatusHeader {
    /// The generation that the conditions describe.
    pub observed_generation: i64,
    /// Ready, and those of Reconciling, Stalled, Held, SourceStale and Outdated that are true.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The last value of the annotation reconcile.fluxcd.io/requestedAt that was handled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<String>,
}

/// What valfold last saw and did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StackStatus {
    #[serde(flatten)]
    pub header: StatusHeader,
    /// The last value of the annotation valfold.dev/force that was handled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_force_at: Option<String>,
    /// The hash of the output, unless any of it is secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The last good output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<OutputStatus>,
    /// The HelmReleases that name the output.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub consumers: Vec<String>,
    /// What the last good output was made from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// The latest changes of the output, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OutputStatus {
    /// Secret or ConfigMap.
    pub kind: OutputKind,
    /// The name of the object.
    pub name: String,
    /// The key that holds the values.
    pub key: String,
    /// The generation of the stack that it was made from.
    pub generation: i64,
    /// The token of the last change that every trigger was told of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triggered: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Input {
    /// Kind/name, or Kind/namespace/name for another namespace.
    #[schemars(with = "String")]
    pub source: InputSource,
    /// The labels by which a selector found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The revision, or resource version, that last changed the files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// Tells whether the files changed. Absent for a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// The files or keys that were read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The optional files, keys and patterns that were absent or empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
}

/// Where an input came from. A status holds it as text.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum InputSource {
    /// The namespace is empty if it is the reader's own.
    Object(ObjectId),
    /// A selector that matched nothing.
    Selector(String),
}

impl InputSource {
    const SELECTOR: &str = "sourceSelector";

    pub fn new(id: &ObjectId, home: &str) -> Self {
        let is_local = id.namespace == home;
        Self::Object(if is_local { ObjectId::new(&id.kind, "", &id.name) } else { id.clone() })
    }

    pub fn id(&self, home: &str) -> Option<ObjectId> {
        let Self::Object(id) = self else { return None };
        let is_local = id.namespace.is_empty();
        Some(if is_local { ObjectId::new(&id.kind, home, &id.name) } else { id.clone() })
    }

    pub fn is_flux(&self) -> bool {
        matches!(self, Self::Object(id) if SourceKind::is_flux(&id.kind))
    }
}

impl Default for InputSource {
    fn default() -> Self {
        Self::Selector(String::new())
    }
}

impl fmt::Display for InputSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id) => write!(f, "{id}"),
            Self::Selector(labels) => write!(f, "{}/{labels}", Self::SELECTOR),
        }
    }
}

impl From<InputSource> for String {
    fn from(source: InputSource) -> Self {
        source.to_string()
    }
}

impl From<String> for InputSource {
    fn from(stored: String) -> Self {
        match stored.split_once('/').unwrap_or((&stored, "")) {
            (Self::SELECTOR, labels) => Self::Selector(labels.to_owned()),
            (kind, rest) => {
                let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
                Self::Object(ObjectId::new(kind, namespace, name))
            }
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HistoryEntry {
    /// When the output was written.
    pub time: String,
    /// The sources that changed, each with its revision.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<String>,
    /// The first of the paths that changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    /// The name of the condition.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: String,
    /// Why, in one word.
    pub reason: String,
    /// Why, and what to do.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: String,
    /// The generation that the condition describes.
    pub observed_generation: i64,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn is_false(&self) -> bool {
        self.status == "False"
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.get(names::READY)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(Condition::is_true)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
