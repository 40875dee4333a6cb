//! A file's content, and a source's files.

use bytes::Bytes;

use super::{ByPath, Pattern};
use crate::api::Packed;

/// A file has no `Debug`, since its content may be secret.
#[derive(Clone)]
pub struct File {
    /// The bytes are empty if the file was not read: it is too large, or only its name is wanted.
    pub bytes: Bytes,
    pub size: u64,
    pub hash: blake3::Hash,
    /// A native file's bytes are the JSON of values that were written as part of an object.
    pub native: bool,
}

impl File {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { size: bytes.len() as u64, hash: blake3::hash(&bytes), bytes, native: false }
    }

    /// The field may hold native YAML or YAML text.
    pub fn from_values(values: &Packed) -> Self {
        match values.string() {
            Some(text) => Self::new(text),
            None => Self { native: true, ..Self::new(values.text().to_owned()) },
        }
    }

    /// Whether all of its bytes were read.
    pub fn is_whole(&self) -> bool {
        self.size == self.bytes.len() as u64
    }

    pub fn too_large(size: u64) -> Self {
        Self { bytes: Bytes::new(), size, hash: blake3::Hash::from_bytes([0; 32]), native: false }
    }

    pub fn unread(size: u64) -> Self {
        if size == 0 { Self::new(Bytes::new()) } else { Self::too_large(size) }
    }
}

pub type Files = ByPath<File>;

impl Files {
    /// The fingerprint is equal for two sets of files exactly when the patterns find the same in
    /// both.
    pub fn fingerprint(&self, patterns: &[Pattern]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for pattern in patterns {
            for (path, file) in self.matching(pattern) {
                hasher.update(path.as_bytes()).update(&[0]);
                if pattern.opens_files() {
                    hasher.update(file.hash.as_bytes());
                }
            }
        }
        hasher.finalize()
    }

    /// Caches use this estimate of the bytes held.
    pub fn weight(&self) -> u64 {
        self.iter().map(|(path, file)| Self::entry_weight(path, file)).sum()
    }

    pub fn entry_weight(path: &str, file: &File) -> u64 {
        Self::name_weight(path) + file.bytes.len() as u64
    }

    pub fn name_weight(path: &str) -> u64 {
        (path.len() + 2 * size_of::<File>()) as u64
    }
}
