//! The kind `ValueStackSet`.

use std::collections::HashSet;
use std::time;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::stack::DEFAULT_REMOVAL_DELAY;
use super::syntax::{NAME_PATTERN, check_name, invalid, require};
use super::{
    DeletionPolicy, Duration, Failure, InputSource, Object, ObjectId, ObjectsRef, Packed,
    SourceKind, SourceRef, StatusHeader, names,
};

const NO_SECRET: &str = "what a set makes is not secret, so it reads no Secret; name the Secret in a \
                         layer of the stack that the set makes";
const NO_LIST: &str = "this takes a list; start each item with a dash";
const NO_RESOURCES: &str = "set resources or resourcesFrom";
const ONE_KIND_OF_AXIS: &str = "set exactly one of list, objects, directories and files";

pub type ValueStackSet = Object<SetSpec, SetStatus>;

/// Makes stacks, HelmReleases or other objects for every row of a matrix, and keeps them so.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    // `resources` has items of no type, so CEL sees it only through `dyn`.
    "rule": "has(dyn(self).resources) || has(self.resourcesFrom)",
    "message": NO_RESOURCES,
}]))]
pub struct SetSpec {
    /// The axes. There is one row for each combination of their items.
    #[schemars(length(min = 1, max = 16))]
    pub matrix: Vec<Axis>,
    /// An expression without delimiters. A row for which it is false is left out.
    pub when: Option<String>,
    /// The objects of each row, with expressions between << and >>. An item is an object, or the
    /// text of a template.
    #[serde(default)]
    #[schemars(schema_with = "templates")]
    pub resources: Packed<Vec<Json>>,
    /// More templates, from the files of a source.
    pub resources_from: Option<ResourcesFrom>,
    /// Who the set reads and writes objects as. Default: the namespace's default account.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub service_account_name: Option<String>,
    /// Stops all writes to the set's objects.
    #[serde(default)]
    pub suspend: bool,
    /// Default: Delete, which prunes an object whose row is gone. Orphan keeps it.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// How long a row must be gone before its objects are pruned. Default: 1m.
    pub removal_delay: Option<Duration>,
    /// How long inputs must rest before a change is applied. Default: 500ms after an edit of a
    /// cluster object and none after a new artifact. When set, it covers both.
    pub settle: Option<Duration>,
    /// Whether to hold a change of the set's files until the Kustomization that applies the set has
    /// applied the same revision. Default: true.
    pub wait_for_kustomization: Option<bool>,
}

fn any_list(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "array", "items": {"x-kubernetes-preserve-unknown-fields": true}})
}

fn templates(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let mut schema = any_list(generator);
    schema.insert("minItems".into(), 1.into());
    schema
}

/// An axis has exactly one of list, objects, directories and files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(dyn(self).list), has(self.objects), has(self.directories), has(self.files)].exists_one(set, set)",
    "message": ONE_KIND_OF_AXIS,
}]))]
pub struct Axis {
    /// What expressions call the row's item of this axis.
    #[schemars(length(max = 63), pattern("^[a-zA-Z][a-zA-Z0-9_]*$"))]
    pub name: String,
    /// The items themselves.
    #[serde(default)]
    #[schemars(schema_with = "any_list")]
    pub list: Option<Packed<Vec<Json>>>,
    /// An item for each cluster object, or for each result of jsonPath.
    pub objects: Option<AxisObjects>,
    /// An item {path, name} for each directory that matches.
    pub directories: Option<SourcePaths>,
    /// An item {path, name, content} for each file that matches.
    pub files: Option<SourcePaths>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AxisObjects {
    #[serde(flatten)]
    pub reference: ObjectsRef,
    /// Gives one item: the list of them all.
    #[serde(default)]
    pub collect: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SourcePaths {
    /// Any source but a Secret.
    pub source_ref: SourceRef,
    /// Paths in which `*` and `**` expand.
    #[schemars(length(min = 1))]
    pub paths: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResourcesFrom {
    /// Any source but a Secret.
    pub source_ref: SourceRef,
    /// Files, directories or patterns, as in a layer's valuesFiles. Each must match.
    #[schemars(length(min = 1))]
    pub files: Vec<String>,
}

/// What valfold last saw and did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SetStatus {
    #[serde(flatten)]
    pub header: StatusHeader,
    /// The last value of the annotation valfold.dev/force that was handled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_force_at: Option<String>,
    /// How many rows there are, failed ones included.
    pub rows: i64,
    /// The first of the rows that fail.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_rows: Vec<FailedRow>,
    /// Where the set has objects. The objects themselves say whether they are the set's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inventory: Vec<Place>,
    /// The sources that the set has read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub sources: Vec<InputSource>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedRow {
    /// The row's item of each axis.
    pub row: String,
    /// Why, in one word.
    pub reason: String,
    /// Why, and what to do.
    pub message: String,
}

#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase", default)]
pub struct Place {
    /// The objects' apiVersion.
    pub api_version: String,
    /// The objects' kind.
    pub kind: String,
    /// The objects' namespace, or the set's for a kind that has none.
    pub namespace: String,
}

impl SetSpec {
    pub fn removal_delay(&self) -> time::Duration {
        self.removal_delay.map_or(DEFAULT_REMOVAL_DELAY, |delay| delay.0)
    }

    pub fn source_refs(&self) -> impl Iterator<Item = &SourceRef> {
        let axes = self.matrix.iter().flat_map(|axis| axis.directories.iter().chain(&axis.files));
        axes.map(|paths| &paths.source_ref)
            .chain(self.resources_from.iter().map(|from| &from.source_ref))
    }
}

impl ValueStackSet {
    pub fn id(&self) -> ObjectId {
        self.metadata.id(names::VALUE_STACK_SET)
    }

    pub fn validate(&self) -> Result<(), Failure> {
        let spec = &self.spec;
        check_name(&self.metadata.name, Some(&self.metadata.namespace))
            .map_err(invalid("metadata"))?;
        require((1..=16).contains(&spec.matrix.len()), || "a set takes 1 to 16 axes")
            .map_err(invalid("spec.matrix"))?;
        let mut taken = HashSet::from(["set"]);
        for (index, axis) in spec.matrix.iter().enumerate() {
            require(taken.insert(&axis.name), || format!("the name {} is taken", axis.name))
                .and_then(|()| axis.validate())
                .map_err(invalid(format_args!("spec.matrix[{index}]")))?;
        }
        let has_resources = spec.resources.has_items().ok_or_else(|| NO_LIST.to_owned());
        let has_resources = has_resources.map_err(invalid("spec.resources"))?;
        match &spec.resources_from {
            Some(from) => check_source(&from.source_ref, &from.files),
            None => require(has_resources, || NO_RESOURCES),
        }
        .map_err(invalid("spec.resourcesFrom"))?;
        (spec.service_account_name.iter())
            .try_for_each(|account| check_name(account, None))
            .map_err(invalid("spec.serviceAccountName"))
    }
}

impl Axis {
    fn validate(&self) -> Result<(), String> {
        let is_word = self.name.starts_with(|c: char| c.is_ascii_alphabetic())
            && self.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        require(
            is_word && self.name.len() <= 63,
            || "an axis's name is a letter and then up to 62 letters, digits or _",
        )?;
        match (&self.list, &self.objects, &self.directories, &self.files) {
            (Some(list), None, None, None) => require(list.has_items().is_some(), || NO_LIST),
            (None, Some(objects), None, None) => objects.reference.validate(),
            (None, None, Some(paths), None) | (None, None, None, Some(paths)) => {
                check_source(&paths.source_ref, &paths.paths)
            }
            _ => Err(ONE_KIND_OF_AXIS.into()),
        }
    }
}

fn check_source(source: &SourceRef, paths: &[String]) -> Result<(), String> {
    require(source.kind != SourceKind::Secret, || NO_SECRET)?;
    require(!paths.is_empty(), || "name at least one path")?;
    source.validate()
}
