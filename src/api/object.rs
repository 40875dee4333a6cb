//! What all Kubernetes objects share, cut down to what valfold reads.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use litemap::LiteMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names;

/// The core group has the empty name.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// An object's address. Its copies share their text, since it is the key of a dozen maps.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId(Arc<IdParts>);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IdParts {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Deref for ObjectId {
    type Target = IdParts;

    fn deref(&self) -> &IdParts {
        &self.0
    }
}

impl ObjectId {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self(Arc::new(IdParts {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }))
    }

    /// Another object of this kind in this namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(&self.kind, &self.namespace, name)
    }

    /// `Kind/name`, with the namespace between them if it is not `home`.
    pub fn seen_from(&self, home: &str) -> String {
        if self.namespace == home {
            format!("{}/{}", self.kind, self.name)
        } else {
            self.to_string()
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}/{}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// Labels or annotations, as a sorted list: a B-tree would take half a kilobyte for the first.
pub type Pairs = LiteMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing)]
    pub generation: i64,
    #[serde(skip_serializing)]
    pub deletion_timestamp: Option<String>,
    /// This is known only of an object that was read whole: see [`super::flux::was_last_applied`].
    #[serde(skip)]
    pub was_last_applied: bool,
    /// The same holds for this: see [`super::flux::written_at`].
    #[serde(skip)]
    pub written_at: Option<Box<str>>,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub labels: Pairs,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub annotations: Pairs,
}

impl Meta {
    pub fn id(&self, kind: &str) -> ObjectId {
        ObjectId::new(kind, &self.namespace, &self.name)
    }

    /// Drops the annotations that are not valfold's, since one of them can hold a whole Secret.
    pub fn slim(mut self) -> Self {
        self.annotations.retain(|key, _| is_ours(key));
        if self.annotations.is_empty() {
            self.annotations = Pairs::new();
        }
        self
    }

    /// The labels and annotations that [`Self::slim`] keeps take so many bytes.
    pub fn slim_weight(&self) -> u64 {
        let kept =
            self.labels.iter().chain(self.annotations.iter().filter(|(key, _)| is_ours(key)));
        kept.map(|(key, value)| (key.len() + value.len() + 2 * size_of::<String>()) as u64).sum()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

fn is_ours(annotation: &str) -> bool {
    annotation.starts_with("valfold.dev/") || annotation == names::REQUESTED_AT
}

#[derive(Debug, Clone, Deserialize)]
#[serde(bound(deserialize = "Spec: Deserialize<'de>, Status: Default + Deserialize<'de>"))]
pub struct Object<Spec, Status> {
    pub metadata: Meta,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OutputKind {
    #[default]
    Secret,
    ConfigMap,
}

impl OutputKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Secret => names::SECRET,
            Self::ConfigMap => names::CONFIG_MAP,
        }
    }
}
