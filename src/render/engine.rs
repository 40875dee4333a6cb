//! The engine holds what all stacks share: the limits, and the files already parsed or compiled.

use std::sync::Arc;

use super::Limits;
use super::schema::Gates;
use super::sops::{self, Keys};
use super::template::Programs;
use crate::api::{Failure, Reason};
use crate::files::{File, WeightedCache, weighted_cache};
use crate::values::{self, Node, Origin};

/// Such a file is parsed in microseconds, and a fleet's thousands of them would fill the cache.
const SMALL_FILE_BYTES: u64 = 2 << 10;

pub struct Engine {
    pub limits: Limits,
    /// Rendering then goes on without an absent Secret or decryption key. The controller never sets
    /// it.
    pub skip_missing: bool,
    /// A command that masks secrets sets this, and then gets no result whose keys are secret.
    pub masks_secrets: bool,
    /// This collects the surprises of each plain file. The controller never sets it.
    pub surprises: Option<values::Surprises>,
    trees: WeightedCache<Key, Entry>,
    pub(super) programs: Programs,
    pub(super) gates: Gates,
}

/// A file has no tree if it holds no document.
pub(super) type Parsed = Result<Option<Node>, Failure>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    content: blake3::Hash,
    /// Every node names its file, so equal bytes elsewhere are another tree.
    origin: Arc<Origin>,
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reading {
    Plain {
        secret: bool,
        native: bool,
    },
    /// Only a stack with the same keys finds the tree.
    Decrypted {
        keys: [u8; 32],
    },
}

#[derive(Clone)]
struct Entry {
    parsed: Parsed,
    weight: u64,
}

impl Engine {
    pub fn new(limits: Limits, cache_bytes: u64) -> Self {
        let (for_programs, for_gates) = (cache_bytes / 8, cache_bytes / 4);
        Self {
            limits,
            skip_missing: false,
            masks_secrets: false,
            surprises: None,
            trees: weighted_cache(cache_bytes - for_programs - for_gates, |entry| entry.weight),
            programs: Programs::new(for_programs),
            gates: Gates::new(for_gates),
        }
    }

    /// Parsed trees hold this many bytes now.
    pub fn cached_bytes(&self) -> u64 {
        self.trees.weight()
    }

    /// This parses the file as it is written, encrypted or not. A single document may have any
    /// root.
    pub(super) fn parse(&self, file: &File, origin: &Arc<Origin>, secret: bool) -> Parsed {
        self.check_size(file, origin)?;
        let limits = self.limits.tree();
        let parse = || {
            if !file.native {
                return self.parse_text(&file.bytes, origin, secret);
            }
            let json = serde_json::from_slice(&file.bytes).map_err(|_| {
                Failure::new(Reason::LimitExceeded, "values are nested too deep; flatten them")
                    .at(origin)
            })?;
            let tree = Node::from_json(&json, origin.clone(), secret, limits)?;
            combine(Vec::from_iter((!tree.is_null()).then_some(tree)), origin)
        };
        // Surprises are reported once a file, so with those every file is parsed only once.
        let is_small = file.size < SMALL_FILE_BYTES && self.surprises.is_none();
        if is_small || self.trees.capacity() == 0 {
            return parse();
        }
        self.cached(file.hash, origin, Reading::Plain { secret, native: file.native }, parse)
    }

    /// This uses no cache, and so needs no hash of the text.
    pub fn parse_text(&self, text: &[u8], origin: &Arc<Origin>, secret: bool) -> Parsed {
        if text.len() as u64 > self.limits.max_file_size {
            return Err(self.too_large(origin));
        }
        let limits = self.limits.tree();
        let documents = match self.surprises.as_ref().filter(|_| !secret) {
            Some(surprises) => {
                let hook = &mut surprises.watch(origin, |_| true);
                values::parse_documents_with(text, origin.clone(), false, limits, hook)
            }
            None => values::parse_documents(text, origin.clone(), secret, limits),
        };
        if documents.is_err() {
            sops::refuse_other_formats(&values::decode(text, origin)?, origin)?;
        }
        combine(documents?, origin)
    }

    pub(super) fn decrypt(&self, file: &File, origin: &Arc<Origin>, keys: &Keys) -> Parsed {
        self.cached(file.hash, origin, Reading::Decrypted { keys: keys.fingerprint() }, || {
            sops::decrypt(&file.bytes, origin.clone(), keys, self.limits.tree()).map(Some)
        })
    }

    pub(super) fn check_size(&self, file: &File, origin: &Origin) -> Result<(), Failure> {
        let fits = file.size <= self.limits.max_file_size && file.is_whole();
        if fits { Ok(()) } else { Err(self.too_large(origin)) }
    }

    fn too_large(&self, origin: &Origin) -> Failure {
        let limit = self.limits.max_file_size;
        let message =
            format!("the file is larger than {limit} bytes; split it, or raise --max-file-size");
        Failure::new(Reason::LimitExceeded, message).at(origin)
    }

    /// Failures are kept too, or a broken file would be parsed again for each of its stacks.
    fn cached(
        &self,
        content: blake3::Hash,
        origin: &Arc<Origin>,
        reading: Reading,
        parse: impl FnOnce() -> Parsed,
    ) -> Parsed {
        let key = Key { content, origin: origin.clone(), reading };
        let Ok(entry) = self.trees.get_or_insert_with(&key, || {
            let parsed = parse();
            let heap = match &parsed {
                Ok(tree) => tree.as_ref().map_or(0, Node::weight),
                Err(failure) => failure.message.len(),
            };
            let weight = size_of::<(Key, Entry)>() + origin.source.len() + origin.file.len() + heap;
            Ok::<_, std::convert::Infallible>(Entry { parsed, weight: weight as u64 })
        });
        entry.parsed
    }
}

/// This makes one tree of a file's documents. Several must all be maps, and merge as in Helm.
pub(super) fn combine(mut documents: Vec<Node>, origin: &Arc<Origin>) -> Parsed {
    documents.iter().try_for_each(sops::refuse_stray_ciphertext)?;
    if documents.len() <= 1 {
        return Ok(documents.pop());
    }
    Ok(Some(values::merge_documents(documents, origin.clone())?))
}

impl From<values::Error> for Failure {
    fn from(error: values::Error) -> Self {
        let reason = match error.kind {
            values::ErrorKind::Invalid => Reason::InvalidValues,
            values::ErrorKind::Limit => Reason::LimitExceeded,
            values::ErrorKind::NotAllowed => Reason::PathNotAllowed,
        };
        Self::new(reason, error.message).at_line(&error.origin, error.line)
    }
}
