//! What rendering asks for, and what it gets back.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::{Failure, LabelSelector, Meta, ObjectId, ObjectsRef, Reason, SourceKind};
use crate::files::{Files, Pattern};

/// Every need asked so far, with its answer.
pub type Inputs = HashMap<Need, Result<Answer, Failure>>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Need {
    /// One source, with at least the files that match. A stack asks once for each source in a round.
    /// A ConfigMap, Secret or ValueLayer comes whole, whatever the patterns are.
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
    /// As `Answer::Objects`, the [`Applier`](crate::api::flux::Applier) of the stack, if it has one.
    Applier,
    /// As `Answer::Sources`, a ConfigMap or Secret of that Kustomization's `substituteFrom`.
    Variables(ObjectId),
}

impl Need {
    /// This estimates the bytes of its patterns.
    pub fn weight(&self) -> u64 {
        let Self::Source { patterns, .. } = self else { return 0 };
        patterns.iter().map(Pattern::weight).sum()
    }
}

#[derive(Clone)]
pub enum Answer {
    /// One for `Need::Source`, or none if the ConfigMap, Secret or ValueLayer is absent; any number,
    /// in any order, for `Need::Selection`. An absent Flux source is a failure.
    Sources(Vec<Source>),
    /// The objects are in any order.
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

/// Gives the source in the answer to a need for one, unless it is absent or was not asked for.
pub(super) fn one_source(
    answer: Option<&Result<Answer, Failure>>,
) -> Result<Option<&Source>, Failure> {
    match answer {
        Some(Ok(Answer::Sources(found))) => Ok(found.first()),
        Some(Err(failure)) => Err(failure.clone()),
        _ => Ok(None),
    }
}

pub fn missing_source(id: &ObjectId) -> Failure {
    Failure::new(
        Reason::SourceNotFound,
        format!("{id} does not exist; create it, or correct sourceRef"),
    )
}
