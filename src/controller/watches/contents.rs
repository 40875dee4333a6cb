//! The contents of the ConfigMaps, Secrets and ValueLayers that were read, and what selectors found.

use std::sync::Arc;
use std::time::Instant;

use quick_cache::sync::Cache;

use crate::api::{LabelSelector, Meta, ObjectId};
use crate::controller::index::Topic;
use crate::files::{WeightedCache, weighted_cache};
use crate::render::Source;

const MOST_SELECTIONS: usize = 32;

type Matches = (Instant, Arc<Vec<Arc<Meta>>>);

pub struct Contents {
    pub objects: WeightedCache<ObjectId, Source>,
    /// This holds the latest answer to each selector, with when it was asked.
    pub selections: Cache<(Topic, LabelSelector), Matches>,
}

impl Contents {
    pub fn new(bytes: u64) -> Self {
        Self {
            objects: weighted_cache(bytes, |source| 1024 + source.files.weight()),
            selections: Cache::new(MOST_SELECTIONS),
        }
    }

    pub fn at_version(&self, id: &ObjectId, meta: &Meta) -> Option<Source> {
        self.objects.get(id).filter(|held| held.meta.resource_version == meta.resource_version)
    }
}
