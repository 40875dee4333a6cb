//! Reads the age identities in a decryption Secret.

use std::collections::BTreeMap;
use std::fmt;

use age::{pq, x25519};

/// Each identity is filed under its recipient.
pub struct Keys(BTreeMap<String, Identity>);

enum Identity {
    Classic(x25519::Identity),
    PostQuantum(Box<pq::Identity>),
}

impl Keys {
    /// This tells whether a Secret's entry of this name holds identities.
    pub(in crate::render) fn reads(name: &str) -> bool {
        name.ends_with(".agekey")
    }

    /// This reads a Secret's data as Flux does: every entry named `*.agekey` holds identities, one
    /// a line. Other entries may be there for Flux's sake and are passed over.
    pub fn from_files<'a>(
        files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<Keys, String> {
        let mut identities = BTreeMap::new();
        let mut others = Vec::new();
        for (name, bytes) in files {
            if !Self::reads(name) {
                others.push(describe(name));
                continue;
            }
            let (text, ..) = encoding_rs::UTF_8.decode(bytes);
            for (line, number) in text.lines().map(str::trim).zip(1..) {
                if !line.is_empty() && !line.starts_with('#') {
                    let (recipient, identity) =
                        read_identity(line).map_err(|why| format!("{name}:{number}: {why}"))?;
                    identities.insert(recipient, identity);
                }
            }
        }
        if identities.is_empty() {
            let found = if others.is_empty() { "nothing else".into() } else { others.join(", ") };
            return Err(format!(
                "no age key, the only type that valfold reads (found {found}); \
                 store the output of age-keygen under a name that ends in .agekey"
            ));
        }
        Ok(Self(identities))
    }

    /// The fingerprint is equal exactly for equal sets of keys. It is a hash over their public
    /// halves.
    pub fn fingerprint(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        for recipient in self.recipients() {
            hasher.update(recipient.as_bytes()).update(b"\n");
        }
        hasher.finalize().into()
    }

    pub(super) fn recipients(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// This opens an age file. It returns `None` if there is no key for `recipient`.
    pub(super) fn open(
        &self,
        recipient: &str,
        armored: &str,
    ) -> Option<Result<Vec<u8>, age::DecryptError>> {
        Some(match self.0.get(recipient)? {
            Identity::Classic(identity) => age::decrypt(identity, armored.as_bytes()),
            Identity::PostQuantum(identity) => age::decrypt(&**identity, armored.as_bytes()),
        })
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.recipients()).finish()
    }
}

fn read_identity(line: &str) -> Result<(String, Identity), &'static str> {
    if let Ok(identity) = line.parse::<x25519::Identity>() {
        Ok((identity.to_public().to_string(), Identity::Classic(identity)))
    } else if let Ok(identity) = line.parse::<pq::Identity>() {
        Ok((identity.to_public().to_string(), Identity::PostQuantum(Box::new(identity))))
    } else if line.starts_with("AGE-PLUGIN-") {
        Err("valfold runs no age plugins; use a key from age-keygen")
    } else if line.starts_with("-----BEGIN") {
        Err("valfold reads no SSH or passphrase-protected keys; use a key from age-keygen")
    } else if line.starts_with("age1") {
        Err("this is a public key; store the line that starts with AGE-SECRET-KEY-")
    } else {
        Err("this is not an age key; store the output of age-keygen unchanged")
    }
}

fn describe(name: &str) -> String {
    let kind = match name {
        "sops.vault-token" => "Vault",
        "sops.aws-kms" => "AWS KMS",
        "sops.azure-kv" => "Azure Key Vault",
        "sops.gcp-kms" => "GCP KMS",
        _ if name.ends_with(".asc") => "PGP",
        _ => return name.into(),
    };
    format!("{name} for {kind}")
}
