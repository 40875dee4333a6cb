//! Each stack's last published bytes, for repair during a hold or a failure and for naming changes.

use std::sync::Arc;

use crate::api::ObjectId;
use crate::files::{WeightedCache, weighted_cache};

/// An entry is a digest and its bytes. They are compressed, so that a large fleet's all fit.
type Entry = Arc<(String, Box<[u8]>)>;

pub struct LastOutputs(WeightedCache<ObjectId, Entry>);

impl LastOutputs {
    pub fn new(bytes: u64) -> Self {
        Self(weighted_cache(bytes, |entry| 256 + entry.1.len() as u64))
    }

    pub fn has(&self, stack: &ObjectId, digest: &str) -> bool {
        self.0.get(stack).is_some_and(|entry| entry.0 == digest)
    }

    pub fn get(&self, stack: &ObjectId, digest: &str) -> Option<String> {
        let entry = self.0.get(stack).filter(|entry| entry.0 == digest)?;
        String::from_utf8(lz4_flex::block::decompress_size_prepended(&entry.1).ok()?).ok()
    }

    pub fn insert(&self, stack: &ObjectId, digest: &str, text: &[u8]) {
        if !self.has(stack, digest) {
            let packed = lz4_flex::block::compress_prepend_size(text).as_slice().into();
            self.0.insert(stack.clone(), Arc::new((digest.to_owned(), packed)));
        }
    }

    pub fn forget(&self, stack: &ObjectId) {
        self.0.remove(stack);
    }
}
