//! Caches are bounded in bytes.

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

/// The cache sizes its record of evicted entries from this guess.
const TYPICAL_ENTRY_BYTES: u64 = 16 << 10;

pub type WeightedCache<K, V> = Cache<K, V, ByBytes<V>>;

#[derive(Clone)]
pub struct ByBytes<V>(fn(&V) -> u64);

impl<K, V> Weighter<K, V> for ByBytes<V> {
    fn weight(&self, _: &K, value: &V) -> u64 {
        self.0(value)
    }
}

/// The cache has one shard, since an entry larger than its shard's share is not kept.
pub fn weighted_cache<K: Eq + std::hash::Hash, V: Clone>(
    bytes: u64,
    weight: fn(&V) -> u64,
) -> WeightedCache<K, V> {
    let options = OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity((bytes / TYPICAL_ENTRY_BYTES).clamp(1, 1 << 16) as usize)
        .weight_capacity(bytes)
        .build()
        .expect("every option is set");
    Cache::with_options(
        options,
        ByBytes(weight),
        DefaultHashBuilder::default(),
        DefaultLifecycle::default(),
    )
}
