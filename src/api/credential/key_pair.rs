//! The kind `GeneratedKeyPair`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::syntax::require;

const SIZES: &str =
    "size is 2048, 3072 or 4096 for RSA, 256, 384 or 521 for ECDSA, and 256 for Ed25519";

/// Makes a key pair once, under the keys `private` and `public` of a Secret of the same name.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.size) || self.size in (self.algorithm == 'RSA' ? [2048, 3072, 4096] : self.algorithm == 'ECDSA' ? [256, 384, 521] : [256])",
    "message": SIZES,
}]))]
pub struct KeyPairSpec {
    /// The type of the key.
    pub algorithm: Algorithm,
    /// In bits: 2048, 3072 (default) or 4096 for RSA; 256 (default), 384 or 521 for ECDSA.
    size: Option<i64>,
    /// PEM (PKCS #8 and SubjectPublicKeyInfo), or what ssh-keygen writes.
    pub format: KeyFormat,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Algorithm {
    #[default]
    Ed25519,
    #[serde(rename = "ECDSA")]
    Ecdsa,
    #[serde(rename = "RSA")]
    Rsa,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum KeyFormat {
    #[default]
    #[serde(rename = "PEM")]
    Pem,
    #[serde(rename = "OpenSSH")]
    OpenSsh,
}

impl KeyPairSpec {
    pub const PRIVATE: &str = "private";
    pub const PUBLIC: &str = "public";

    pub fn size(&self) -> i64 {
        self.size.unwrap_or(if self.algorithm == Algorithm::Rsa { 3072 } else { 256 })
    }

    pub(super) fn validated(self) -> Result<Self, String> {
        let sizes: &[i64] = match self.algorithm {
            Algorithm::Ed25519 => &[256],
            Algorithm::Ecdsa => &[256, 384, 521],
            Algorithm::Rsa => &[2048, 3072, 4096],
        };
        require(sizes.contains(&self.size()), || SIZES).map(|()| self)
    }
}
