//! One layer of a stack, and the kind `ValueLayer`.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::syntax::{NAME_PATTERN, NAMESPACE_PATTERN};
use super::{LabelRequirement, LabelSelector, ObjectId};

// The CRD and `validate` refuse a layer in the same words.
pub(super) const ONE_ORIGIN: &str =
    "set exactly one of sourceRef, sourceSelector, values and objects, or only valuesFiles";
pub(super) const NEEDLESS_FILES: &str = "valuesFiles goes with neither values nor objects";
pub(super) const LITERAL_NEEDS_TARGET: &str = "literal needs targetPath";
pub(super) const SELECTOR_NEEDS_LABELS: &str =
    "sourceSelector needs matchLabels or matchExpressions";
pub(super) const NAME_OR_SELECTOR: &str = "set either name or selector";
pub(super) const SECRET_AS_OBJECT: &str =
    "read a Secret with sourceRef or sourceSelector, which keep it secret";

/// A layer has one of sourceRef, sourceSelector, values and objects. One with only valuesFiles reads
/// the source of the Kustomization that applies the stack.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend(
    "x-kubernetes-validations" = [
        {
            // `values` has no type, so CEL sees it only through `dyn`.
            "rule": "[has(self.sourceRef), has(self.sourceSelector), has(dyn(self).values), has(self.objects)].exists_one(set, set) || (has(self.valuesFiles) && !has(self.sourceRef) && !has(self.sourceSelector) && !has(dyn(self).values) && !has(self.objects))",
            "message": ONE_ORIGIN,
        },
        {
            "rule": "!has(self.valuesFiles) || !(has(dyn(self).values) || has(self.objects))",
            "message": NEEDLESS_FILES,
        },
        {
            "rule": "!has(self.literal) || !self.literal || has(self.targetPath)",
            "message": LITERAL_NEEDS_TARGET,
        },
    ],
))]
pub struct Layer {
    /// The Flux source, ConfigMap, Secret or ValueLayer to read.
    pub source_ref: Option<SourceRef>,
    /// Reads every ConfigMap, Secret or ValueLayer with these labels, ordered by the annotation
    /// valfold.dev/order (default 50), then name, then kind.
    pub source_selector: Option<Box<SourceSelector>>,
    /// Inline values: native YAML, or YAML text. Only text keeps nulls under every way of applying.
    #[schemars(schema_with = "any_value")]
    pub values: Option<super::Packed>,
    /// Reads cluster objects of any kind but Secret, as the stack's service account.
    pub objects: Option<Box<ObjectsRef>>,
    /// Paths in the artifact, or keys of the object. `*` and `**` expand in byte order, and a
    /// directory means its .yaml, .yml and .json files. Default: values.yaml.
    #[schemars(length(min = 1, max = Self::MOST_PATHS), inner(length(min = 1, max = Self::LONGEST_PATH)))]
    pub values_files: Option<Vec<String>>,
    /// Skips an absent file, an absent or blank key, ConfigMap, Secret or ValueLayer, and a pattern or selector that
    /// matches nothing. A Flux source that is absent is always a failure.
    pub optional: bool,
    /// Takes only this subtree, in the syntax of Helm's --set.
    pub from_path: Option<String>,
    /// Puts the layer at this path, in the syntax of Helm's --set.
    pub target_path: Option<String>,
    /// Takes the file's text as one string, like Helm's --set-file. Needs targetPath.
    pub literal: bool,
    /// Takes the keys of a ConfigMap or Secret as a map of strings.
    pub as_map: bool,
    /// The only paths that this layer may set, null or replace. `*` matches any one key or item.
    pub allowed_paths: Option<Vec<String>>,
    /// The layer's files, or the strings of its values, are Jinja templates.
    pub template: bool,
    /// Fills Flux's variables into the layer's files: the stack's variables, and then the postBuild
    /// ones of the Kustomization that applies it.
    pub substitute: bool,
}

impl Layer {
    /// These limits hold for `valuesFiles` as it is written, and as it is computed.
    pub const MOST_PATHS: usize = 2000;
    pub const LONGEST_PATH: usize = 4096;

    /// Whether it names no source, and so reads that of the stack's Kustomization.
    pub fn reads_own_source(&self) -> bool {
        self.values_files.is_some() && self.source_ref.is_none() && self.source_selector.is_none()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceRef {
    /// The kind of the source.
    pub kind: SourceKind,
    /// The name of the source.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// Default: the stack's own. A source elsewhere must carry valfold.dev/share-with.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
}

impl SourceRef {
    pub fn id(&self, home: &str) -> ObjectId {
        ObjectId::new(self.kind.as_str(), self.namespace.as_deref().unwrap_or(home), &self.name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    GitRepository,
    OCIRepository,
    Bucket,
    HelmChart,
    ExternalArtifact,
    ConfigMap,
    Secret,
    ValueLayer,
}

impl SourceKind {
    /// The kinds whose files are in an artifact.
    pub const FLUX: [Self; 5] = [
        Self::GitRepository,
        Self::OCIRepository,
        Self::Bucket,
        Self::HelmChart,
        Self::ExternalArtifact,
    ];
    /// The kinds that hold their values themselves.
    pub const SELECTABLE: [Self; 3] = [Self::ConfigMap, Self::Secret, Self::ValueLayer];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::GitRepository => "GitRepository",
            Self::OCIRepository => "OCIRepository",
            Self::Bucket => "Bucket",
            Self::HelmChart => "HelmChart",
            Self::ExternalArtifact => "ExternalArtifact",
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
            Self::ValueLayer => "ValueLayer",
        }
    }

    pub fn is_flux(kind: &str) -> bool {
        Self::FLUX.iter().any(|flux| flux.as_str() == kind)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
    "message": SELECTOR_NEEDS_LABELS,
}]))]
pub struct SourceSelector {
    /// The kinds to select from. Default: all three.
    #[schemars(extend("items" = {"type": "string", "enum": ["ConfigMap", "Secret", "ValueLayer"]}))]
    pub kinds: Vec<SourceKind>,
    /// Default: the stack's own. Elsewhere only objects with valfold.dev/share-with are seen.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
    /// Labels that must be present with these values.
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements on labels.
    pub match_expressions: Vec<LabelRequirement>,
}

impl SourceSelector {
    pub fn kinds(&self) -> &[SourceKind] {
        if self.kinds.is_empty() { &SourceKind::SELECTABLE } else { &self.kinds }
    }

    pub fn labels(&self) -> LabelSelector {
        LabelSelector {
            match_labels: self.match_labels.clone(),
            match_expressions: self.match_expressions.clone(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.name) != has(self.selector)", "message": NAME_OR_SELECTOR},
    {
        "rule": "self.kind != 'Secret' || self.apiVersion != 'v1'",
        "message": SECRET_AS_OBJECT,
    },
]))]
pub struct ObjectsRef {
    /// The objects' apiVersion, such as v1 or example.com/v1.
    #[schemars(length(min = 1, max = 317))]
    pub api_version: String,
    /// The objects' kind.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// Default: the stack's own. Ignored for kinds without a namespace.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
    /// Reads this one object.
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// Reads the list of all matches, ordered by name.
    pub selector: Option<LabelSelector>,
    /// A JSONPath (RFC 9535) that picks from each object, such as $.spec.clusterIP.
    pub json_path: Option<String>,
}

/// Values that kustomize can patch and a selector can find.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ValueLayerSpec {
    /// Native YAML, or YAML text. Only text keeps nulls under every way of applying.
    #[schemars(schema_with = "any_value")]
    pub values: serde_json::Value,
}

/// The schema of a field that holds any YAML.
fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
