//! The kinds that make a credential once, and the status that they share.

mod certificate;
mod key_pair;
mod password;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use certificate::CertificateSpec;
pub use key_pair::{Algorithm, KeyFormat, KeyPairSpec};
pub use password::PasswordSpec;

use super::{Failure, Reason, StatusHeader, crd, names};

/// A kind, and the Secret that it makes.
pub struct Kind {
    pub name: &'static str,
    pub secret_type: &'static str,
    pub keys: &'static [&'static str],
    parse: fn(Value) -> Result<Spec, String>,
    definition: fn() -> Value,
}

pub static KINDS: [&Kind; 3] = [&password::KIND, &key_pair::KIND, &certificate::KIND];

pub enum Spec {
    Password(PasswordSpec),
    KeyPair(KeyPairSpec),
    Certificate(CertificateSpec),
}

impl Kind {
    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.into_iter().find(|kind| kind.name == name)
    }

    /// Refuses what the API server refuses.
    pub fn spec(&self, spec: Value) -> Result<Spec, Failure> {
        (self.parse)(spec).map_err(|message| Failure::new(Reason::InvalidSpec, message).at("spec"))
    }
}

fn parse<T: serde::de::DeserializeOwned>(spec: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(spec).map_err(|error| error.to_string())
}

/// What valfold last saw and did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    #[serde(flatten)]
    pub header: StatusHeader,
    /// The last value of the annotation valfold.dev/rotate that was handled. Empty if there was
    /// none, and absent until there is a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_rotate: Option<String>,
    /// When a certificate expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_after: Option<String>,
    /// When a certificate will be renewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewal_time: Option<String>,
}

pub fn definitions() -> impl Iterator<Item = Value> {
    KINDS.iter().map(|kind| (kind.definition)())
}

/// `defaults` are stored, unlike those of other kinds, so that columns and field selectors see them.
fn definition(
    kind: &str,
    mut spec: Value,
    defaults: &[(&str, Value)],
    selectable: &[&str],
    columns: &[Value],
) -> Value {
    for (field, default) in defaults {
        spec["properties"][field]["default"] = default.clone();
    }
    let shared = [
        crd::condition_column("Outdated", names::OUTDATED, "status"),
        crd::condition_column("Ready", names::READY, "status"),
        crd::condition_column("Status", names::READY, "message"),
    ];
    let status = Some(crd::schema::<Status>());
    let mut definition = crd::definition(kind, spec, status, &[columns, &shared].concat());
    definition["spec"]["names"]["categories"] = json!(["valfold", "credentials"]);
    definition["spec"]["versions"][0]["selectableFields"] =
        selectable.iter().map(|field| json!({"jsonPath": format!(".spec.{field}")})).collect();
    definition
}
