//! The parts of Flux's kinds that valfold reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::{Conditions, Failure, Meta, Object, ObjectId, Reason, names};

pub const SOURCE_API_VERSION: &str = "source.toolkit.fluxcd.io/v1";
pub const HELM_API_VERSION: &str = "helm.toolkit.fluxcd.io/v2";
pub const KUSTOMIZE_API_VERSION: &str = "kustomize.toolkit.fluxcd.io/v1";
pub const GENERATOR_API_VERSION: &str = "source.extensions.fluxcd.io/v1beta1";
const KUSTOMIZE_MANAGER: &str = "kustomize-controller";
pub const KUSTOMIZATION_NAME: &str = "kustomize.toolkit.fluxcd.io/name";
pub const KUSTOMIZATION_NAMESPACE: &str = "kustomize.toolkit.fluxcd.io/namespace";
pub const PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";

/// The Kustomization that applied an object.
pub fn applied_by(meta: &Meta) -> Option<ObjectId> {
    let is_output = meta.labels.get(names::OUTPUT).is_some();
    let namespace = meta.labels.get(KUSTOMIZATION_NAMESPACE).filter(|_| !is_output)?;
    Some(ObjectId::new(names::KUSTOMIZATION, namespace, meta.labels.get(KUSTOMIZATION_NAME)?))
}

/// Whether kustomize-controller was the last to change an object. Operators copy its labels to the
/// objects that they make, so those alone do not tell.
pub fn was_last_applied(object: &serde_json::Value) -> bool {
    last_write(object).is_some_and(|(_, is_flux)| is_flux)
}

/// The time of an object's last change, in the format of Flux's conditions.
pub fn written_at(object: &serde_json::Value) -> Option<&str> {
    last_write(object)?.0
}

fn last_write(object: &serde_json::Value) -> Option<(Option<&str>, bool)> {
    let managers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    managers.map(|it| (it["time"].as_str(), it["manager"] == KUSTOMIZE_MANAGER)).max()
}

/// The status of any of the five source kinds.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SourceStatus {
    /// An ExternalArtifact has none.
    pub observed_generation: Option<i64>,
    pub conditions: Conditions,
    pub artifact: Option<Artifact>,
    /// A GitRepository's artifact holds those of these repositories, in the same order.
    pub observed_include: Vec<Include>,
    pub included_artifacts: Vec<Artifact>,
    /// A HelmChart was last built from this revision of its source.
    pub observed_source_artifact_revision: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Include {
    pub repository: Reference,
}

/// The fields of any source kind that say where its content comes from.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SourceSpec {
    pub url: String,
    pub r#ref: serde_json::Value,
    pub endpoint: String,
    pub bucket_name: String,
    pub prefix: String,
    /// A HelmChart names its source here, and an ExternalArtifact its producer.
    pub source_ref: Option<Reference>,
    pub suspend: bool,
    pub chart: String,
    pub reconcile_strategy: String,
}

pub type Generator = Object<GeneratorSpec, GeneratorStatus>;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct GeneratorSpec {
    pub sources: Vec<GeneratorSource>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct GeneratorSource {
    pub alias: String,
    #[serde(flatten)]
    pub reference: Reference,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GeneratorStatus {
    /// This is a hash of the artifacts from which the inventory was made.
    pub observed_sources_digest: String,
    pub inventory: Vec<GeneratedArtifact>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GeneratedArtifact {
    pub name: String,
    pub digest: String,
}

/// Whether a source's artifact may be used.
#[derive(Debug, Clone, PartialEq)]
pub enum Availability {
    Current,
    /// It failed, with this message, and still serves its last artifact.
    Stale(String),
    /// It has no artifact, or only one from before an edit of its spec.
    Unusable {
        why: String,
        failed: bool,
    },
}

impl Availability {
    /// Explains why the source has no usable artifact.
    pub fn failure(&self, id: &ObjectId) -> Failure {
        let why = if let Self::Unusable { why, .. } = self { why } else { "has no artifact" };
        Failure::new(Reason::SourceNotReady, format!("{id} {why}; look at its status"))
    }

    pub fn of(generation: i64, status: &SourceStatus) -> Self {
        let failure = status.conditions.ready().filter(|ready| ready.is_false());
        let unusable = |state: &str, failed| {
            let cause = failure.map(|ready| format!(" ({})", ready.message)).unwrap_or_default();
            Self::Unusable { why: format!("{state}{cause}"), failed }
        };
        if status.artifact.is_none() {
            unusable("has no artifact", false)
        } else if status.conditions.is_true(names::STALLED) {
            unusable("is stalled", true)
        } else if status.observed_generation.is_some_and(|observed| observed != generation) {
            let failed = failure.is_some_and(|ready| ready.observed_generation == generation);
            unusable("has no artifact for its current spec", failed)
        } else {
            failure.map_or(Self::Current, |ready| Self::Stale(ready.message.clone()))
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Artifact {
    #[serde(rename = "lastUpdateTime")]
    pub last_update_time: String,
    pub url: String,
    pub digest: String,
    pub revision: String,
    pub size: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReleaseSpec {
    pub values_from: Box<[ValuesReference]>,
    pub upgrade: Upgrade,
    pub depends_on: Box<[Reference]>,
    pub suspend: bool,
    pub chart_ref: Option<Box<Reference>>,
    pub chart: Option<Box<ChartTemplate>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ChartTemplate {
    pub spec: ChartName,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ChartName {
    pub chart: String,
    /// An inline OCIRepository has this in place of a name.
    pub url: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReleaseStatus {
    pub conditions: Conditions,
    /// It names the source that `spec.chart` made, as `[<kind>/]<namespace>/<name>`.
    pub helm_chart: String,
    pub last_attempted_revision: String,
    pub last_attempted_revision_digest: String,
    pub last_handled_reconcile_at: Option<String>,
    /// These are Helm's revisions, newest first.
    pub history: Vec<HelmRevision>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HelmRevision {
    pub last_deployed: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Upgrade {
    pub preserve_values: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ValuesReference {
    pub kind: String,
    pub name: String,
    pub values_key: Option<String>,
    pub target_path: Option<String>,
    pub optional: bool,
    pub literal: bool,
}

impl ValuesReference {
    pub fn key(&self) -> &str {
        self.values_key.as_deref().filter(|key| !key.is_empty()).unwrap_or(names::DEFAULT_KEY)
    }

    pub fn names(&self, id: &ObjectId) -> bool {
        self.kind == id.kind && self.name == id.name
    }
}

pub type Kustomization = Object<KustomizationSpec, KustomizationStatus>;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KustomizationSpec {
    pub source_ref: Reference,
    pub depends_on: Vec<Reference>,
    pub health_checks: Vec<Reference>,
    pub wait: bool,
    pub suspend: bool,
    pub post_build: Option<Box<PostBuild>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PostBuild {
    pub substitute: BTreeMap<String, String>,
    pub substitute_from: Vec<SubstituteFrom>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubstituteFrom {
    pub kind: String,
    pub name: String,
    pub optional: bool,
}

/// What a Kustomization gives the stacks that it applies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Applier {
    pub id: ObjectId,
    pub source: ObjectId,
    pub post_build: PostBuild,
}

impl Applier {
    pub fn new(id: &ObjectId, spec: &KustomizationSpec) -> Self {
        let post_build = spec.post_build.as_deref().cloned().unwrap_or_default();
        Self { id: id.clone(), source: spec.source_ref.id(&id.namespace), post_build }
    }

    /// These ConfigMaps and Secrets hold variables, and a later one wins. Each may be optional.
    pub fn variable_objects(&self) -> impl DoubleEndedIterator<Item = (ObjectId, bool)> {
        let listed = self.post_build.substitute_from.iter();
        let listed = listed.filter(|it| [names::CONFIG_MAP, names::SECRET].contains(&&*it.kind));
        listed.map(|it| (ObjectId::new(&it.kind, &self.id.namespace, &it.name), it.optional))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reference {
    pub kind: Option<String>,
    pub name: String,
    pub namespace: Option<String>,
    pub ready_expr: Option<String>,
}

impl Reference {
    /// An entry of a Kustomization's `dependsOn` has no kind.
    pub fn id(&self, home: &str) -> ObjectId {
        self.id_or(names::KUSTOMIZATION, home)
    }

    pub fn id_or(&self, default_kind: &str, home: &str) -> ObjectId {
        let namespace = self.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        ObjectId::new(
            self.kind.as_deref().unwrap_or(default_kind),
            namespace.unwrap_or(home),
            &self.name,
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KustomizationStatus {
    pub observed_generation: i64,
    pub last_applied_revision: String,
    pub last_attempted_revision: String,
    pub conditions: Conditions,
    /// These are the stacks of its inventory, in order.
    #[serde(rename = "inventory", deserialize_with = "stacks_in_inventory")]
    pub stacks: Vec<ObjectId>,
}

/// An entry is `<namespace>_<name>_<group>_<kind>`. The other kinds would only take memory.
fn stacks_in_inventory<'de, D: Deserializer<'de>>(inventory: D) -> Result<Vec<ObjectId>, D::Error> {
    let inventory = serde_json::Value::deserialize(inventory)?;
    let stack = |entry: &serde_json::Value| match Vec::from_iter(entry["id"].as_str()?.split('_'))[..]
    {
        [namespace, name, names::GROUP, kind @ names::VALUE_STACK] => {
            Some(ObjectId::new(kind, namespace, name))
        }
        _ => None,
    };
    let mut stacks =
        Vec::from_iter(inventory["entries"].as_array().into_iter().flatten().filter_map(stack));
    stacks.sort();
    Ok(stacks)
}
