//! A stream is checked against the digest that its source states.

use std::io::{self, Read};

use sha2::digest::DynDigest;
use sha2::{Sha256, Sha384, Sha512};

enum Hasher {
    Sha2(Box<dyn DynDigest + Send>),
    Blake3(Box<blake3::Hasher>),
}

/// A verifier hashes and counts what is read through it.
pub struct Verifier<R> {
    inner: R,
    hasher: Hasher,
    expected: String,
    pub length: u64,
    /// The first error of `inner` is kept, since the readers above would disguise it.
    pub read_error: Option<String>,
}

impl<R> Verifier<R> {
    pub fn new(inner: R, digest: &str) -> Result<Self, String> {
        let (algorithm, expected) = digest.split_once(':').unwrap_or_default();
        let hasher = match algorithm {
            "sha256" => Hasher::Sha2(Box::new(Sha256::default())),
            "sha384" => Hasher::Sha2(Box::new(Sha384::default())),
            "sha512" => Hasher::Sha2(Box::new(Sha512::default())),
            "blake3" => Hasher::Blake3(Box::default()),
            _ => {
                return Err(format!(
                    "its digest {digest:?} is not sha256, sha384, sha512 or blake3; set \
                     --artifact-digest-algo on the controller that serves it"
                ));
            }
        };
        Ok(Self { inner, hasher, expected: expected.to_owned(), length: 0, read_error: None })
    }

    pub fn matches(self) -> bool {
        let actual = match self.hasher {
            Hasher::Sha2(hasher) => hex::encode(hasher.finalize()),
            Hasher::Blake3(hasher) => hasher.finalize().to_string(),
        };
        actual.eq_ignore_ascii_case(&self.expected)
    }
}

impl<R: Read> Read for Verifier<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer).inspect_err(|error| {
            self.read_error.get_or_insert_with(|| error.to_string());
        })?;
        match &mut self.hasher {
            Hasher::Sha2(hasher) => hasher.update(&buffer[..count]),
            Hasher::Blake3(hasher) => _ = hasher.update(&buffer[..count]),
        }
        self.length += count as u64;
        Ok(count)
    }
}
