//! The kinds that make a credential once, and the status that they share.

mod certificate;
mod key_pair;
mod password;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use certificate::CertificateSpec;
pub use key_pair::{Algorithm, KeyFormat, KeyPairSpec};
pub use password::PasswordSpec;

use super::{Failure, Reason, StatusHeader};

/// A kind, and the Secret that it makes.
pub struct Kind {
    pub name: &'static str,
    pub secret_type: &'static str,
    pub keys: &'static [&'static str],
    parse: fn(Value) -> Result<Spec, String>,
}

pub static KINDS: [&Kind; 3] = [&PASSWORD, &KEY_PAIR, &CERTIFICATE];

pub(super) static PASSWORD: Kind = Kind {
    name: "GeneratedPassword",
    secret_type: "Opaque",
    keys: &[PasswordSpec::PASSWORD],
    parse: |spec| parse(spec).and_then(PasswordSpec::validated).map(Spec::Password),
};

pub(super) static KEY_PAIR: Kind = Kind {
    name: "GeneratedKeyPair",
    secret_type: "Opaque",
    keys: &[KeyPairSpec::PRIVATE, KeyPairSpec::PUBLIC],
    parse: |spec| parse(spec).and_then(KeyPairSpec::validated).map(Spec::KeyPair),
};

pub(super) static CERTIFICATE: Kind = Kind {
    name: CertificateSpec::KIND,
    secret_type: "kubernetes.io/tls",
    keys: &[CertificateSpec::CHAIN, CertificateSpec::KEY, CertificateSpec::ROOT],
    parse: |spec| parse(spec).and_then(CertificateSpec::validated).map(Spec::Certificate),
};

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
