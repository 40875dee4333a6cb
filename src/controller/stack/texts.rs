//! Each stack's last published bytes, for repair during a hold or a failure and for naming changes.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::packed::Packed;
use crate::api::ObjectId;
use crate::files::weighted_cache;

/// A digest, and the bytes that have it.
type Entry = Arc<(String, Packed)>;

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<ObjectId, Entry> for ByBytes {
    fn weight(&self, _: &ObjectId, entry: &Entry) -> u64 {
        256 + entry.1.size() as u64
    }
}

pub struct Texts(Cache<ObjectId, Entry, ByBytes>);

impl Texts {
    pub fn new(bytes: u64) -> Self {
        Self(weighted_cache(bytes, ByBytes))
    }

    pub fn has(&self, stack: &ObjectId, digest: &str) -> bool {
        self.0.get(stack).is_some_and(|entry| entry.0 == digest)
    }

    pub fn get(&self, stack: &ObjectId, digest: &str) -> Option<String> {
        self.0.get(stack).filter(|entry| entry.0 == digest)?.1.text()
    }

    pub fn insert(&self, stack: &ObjectId, digest: &str, text: &[u8]) {
        if !self.has(stack, digest) {
            self.0.insert(stack.clone(), Arc::new((digest.to_owned(), Packed::new(text))));
        }
    }

    pub fn remove(&self, stack: &ObjectId) {
        self.0.remove(stack);
    }
}
