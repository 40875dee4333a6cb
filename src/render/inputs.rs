//! What rendering asks for, and what it gets back.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{ByPath, Pattern};
use crate::api::{Failure, LabelSelector, Meta, ObjectId, ObjectsRef, SourceKind};

/// Every need asked so far, with its answer.
pub type Inputs = HashMap<Need, Result<Answer, Failure>>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Need {
    /// One source, with at least the files that match. A stack asks once for each source in a round.
    Source { id: ObjectId, patterns: Vec<Pattern> },
    /// The ConfigMaps, Secrets and ValueLayers that match and that the stack may see.
    Selection { kinds: Vec<SourceKind>, namespace: String, selector: LabelSelector },
    /// Objects of any kind, as the service account sees them. `jsonPath` is not applied.
    Objects(ObjectsRef),
    /// As `Answer::Objects`, at least the HelmReleases whose `valuesFrom` names this output, with
    /// their `spec.values`.
    Releases(ObjectId),
    /// As `Answer::Sources`, a ConfigMap or Secret that such a release reads too. It is no input of
    /// the stack: it makes no cycle and holds nothing back.
    ReleaseInput(ObjectId),
}

#[derive(Clone)]
pub enum Answer {
    /// One for `Need::Source`, or none if the ConfigMap, Secret or ValueLayer is absent; any number,
    /// in any order, for `Need::Selection`. An absent Flux source is a failure.
    Sources(Vec<Source>),
    /// In any order.
    Objects(Vec<serde_json::Value>),
}

/// A Flux source's artifact, or a ConfigMap, Secret or ValueLayer, as files.
#[derive(Clone)]
pub struct Source {
    pub id: ObjectId,
    pub meta: Arc<Meta>,
    /// An artifact's revision, or an object's resource version.
    pub revision: Option<String>,
    pub files: Arc<Files>,
}

/// A file's content. It has no `Debug`, since it may be secret.
#[derive(Clone)]
pub struct File {
    /// Empty if the file is past the size limit, and so was not read.
    pub bytes: Bytes,
    pub size: u64,
    pub hash: blake3::Hash,
    /// Whether the bytes are the JSON of values that were written as part of an object.
    pub native: bool,
}

impl File {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { size: bytes.len() as u64, hash: blake3::hash(&bytes), bytes, native: false }
    }

    /// A field that holds native YAML or YAML text.
    pub fn from_values(values: &serde_json::Value) -> Self {
        match values.as_str() {
            Some(text) => Self::new(text.to_owned()),
            None => Self { native: true, ..Self::new(values.to_string()) },
        }
    }

    pub fn too_large(size: u64) -> Self {
        Self { bytes: Bytes::new(), size, hash: blake3::Hash::from_bytes([0; 32]), native: false }
    }
}

pub type Files = ByPath<File>;

impl Files {
    /// Equal for two sets of files exactly when the patterns find the same in both.
    pub fn fingerprint(&self, patterns: &[Pattern]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for (path, file) in patterns.iter().flat_map(|pattern| self.matching(pattern)) {
            hasher.update(path.as_bytes()).update(&[0]).update(file.hash.as_bytes());
        }
        hasher.finalize()
    }

    /// Roughly the bytes held, for caches.
    pub fn weight(&self) -> u64 {
        self.iter().map(|(path, file)| Self::entry_weight(path, file)).sum()
    }

    pub fn entry_weight(path: &str, file: &File) -> u64 {
        (path.len() + file.bytes.len() + 2 * size_of::<File>()) as u64
    }
}
