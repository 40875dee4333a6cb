//! The kind `ValueStack`.

use std::collections::BTreeMap;
use std::time;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::syntax::{KEY_PATTERN, NAME_PATTERN, NAMESPACE_PATTERN};
use super::{
    Condition, Duration, Layer, Object, ObjectId, OutputKind, Reason, SchemaRef, StackStatus, names,
};

pub(super) const DEFAULT_REMOVAL_DELAY: time::Duration = time::Duration::from_secs(60);

pub type ValueStack = Object<StackSpec, StackStatus>;

/// Folds ordered layers of values into one Secret, and wakes the HelmReleases that read it when
/// the result changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StackSpec {
    /// The layers, lowest precedence first, as with helm -f a -f b.
    #[schemars(length(min = 1, max = 256))]
    pub layers: Vec<Layer>,
    /// Layers whose merged result is `vars` in expressions. It is not published.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub variables: Vec<Layer>,
    /// Where the result goes.
    #[serde(default)]
    pub output: Output,
    /// Stops all writes, repair too, so that the output can be edited by hand.
    #[serde(default)]
    pub suspend: bool,
    /// Whether to wake the HelmReleases that name the output. Default: true.
    pub signal: Option<bool>,
    /// Whether to hold a change until the Kustomizations that apply this stack and its releases
    /// have applied the same commit, and to pause the releases meanwhile. Default: true.
    pub wait_for_kustomization: Option<bool>,
    /// How long to hold a change after an optional or matched input vanishes. Default: 1m.
    pub removal_delay: Option<Duration>,
    /// How long inputs must rest before a change is published. Default: 500ms after an edit of a
    /// cluster object and none after a new artifact. When set, it covers both.
    pub settle: Option<Duration>,
    /// How lists merge. A list without a rule is replaced.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub lists: Vec<ListRule>,
    /// How to decrypt SOPS files. Without it an encrypted file is refused.
    pub decryption: Option<Decryption>,
    /// A JSON Schema or a chart. Values that do not fit it are not published.
    pub schema: Option<SchemaRef>,
    /// Workloads to roll, or Argo CD Applications to refresh, when the output changes.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub triggers: Vec<Trigger>,
    /// Who objects layers and triggers act as. Default: the namespace's default account.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub service_account_name: Option<String>,
}

impl StackSpec {
    pub fn signals(&self) -> bool {
        self.signal.unwrap_or(true)
    }

    pub fn waits_for_kustomization(&self) -> bool {
        self.wait_for_kustomization.unwrap_or(true)
    }

    pub fn removal_delay(&self) -> time::Duration {
        self.removal_delay.map_or(DEFAULT_REMOVAL_DELAY, |delay| delay.0)
    }

    pub fn all_layers(&self) -> impl Iterator<Item = &Layer> {
        self.variables.iter().chain(&self.layers)
    }
}

impl ValueStack {
    pub fn id(&self) -> ObjectId {
        self.metadata.id(names::VALUE_STACK)
    }

    /// The status has this condition `Ready` for the present spec.
    pub fn ready(&self) -> Option<&Condition> {
        let ready = self.status.header.conditions.ready();
        ready.filter(|it| it.observed_generation == self.metadata.generation)
    }

    pub fn is_past_a_limit(&self) -> bool {
        self.ready().is_some_and(|it| it.reason == Reason::LimitExceeded.to_string())
    }

    pub fn output_id(&self) -> ObjectId {
        let Output { kind, name, .. } = &self.spec.output;
        let name = name.clone().unwrap_or_else(|| format!("{}-values", self.metadata.name));
        ObjectId::new(kind.as_str(), &self.metadata.namespace, &name)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Output {
    /// Default: Secret. A ConfigMap is refused if any value is secret.
    pub kind: OutputKind,
    /// Default: the stack's name followed by -values.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: Option<String>,
    /// Default: values.yaml.
    #[schemars(length(max = 253), pattern(KEY_PATTERN))]
    pub key: Option<String>,
    /// Default: yaml.
    pub format: Format,
    /// Labels to put on the output.
    pub labels: BTreeMap<String, String>,
    /// Annotations to put on the output.
    pub annotations: BTreeMap<String, String>,
    /// Default: Delete, which removes the output once no stack writes it and nothing has named it
    /// for ten minutes. Orphan keeps it.
    pub deletion_policy: DeletionPolicy,
}

impl Output {
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or(names::DEFAULT_KEY)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Yaml,
    Json,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.strategy == 'merge') == has(self.key)",
    "message": "the strategy merge needs a key, and no other takes one",
}]))]
pub struct ListRule {
    /// The list's path. `*` matches any one key or item.
    #[schemars(length(min = 1))]
    pub path: String,
    /// What a later layer's list does to an earlier one.
    pub strategy: ListStrategy,
    /// For merge: the field that tells which items are the same.
    pub key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ListStrategy {
    Replace,
    Append,
    Prepend,
    Merge,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Decryption {
    /// The tool that encrypted the files.
    pub provider: Provider,
    /// A Secret whose keys ending in .agekey hold age identities.
    pub secret_ref: SecretRef,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Sops,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// The name of the Secret.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// Default: the stack's own. A Secret elsewhere must carry valfold.dev/share-with.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    /// The kind of the target.
    pub kind: TriggerKind,
    /// The name of the target.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// Default: the stack's own.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
}

impl Trigger {
    pub fn target(&self, home: &str) -> ObjectId {
        ObjectId::new(
            &format!("{:?}", self.kind),
            self.namespace.as_deref().unwrap_or(home),
            &self.name,
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TriggerKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    Application,
}
