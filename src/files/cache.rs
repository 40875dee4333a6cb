//! Caches are bounded in bytes.

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

/// The cache sizes its record of evicted entries from this guess.
const TYPICAL_ENTRY_BYTES: u64 = 16 << 10;

/// The cache has one shard, since an entry larger than its shard's share is not kept.
pub fn weighted_cache<K: Eq + std::hash::Hash, V: Clone, W: Weighter<K, V> + Clone>(
    bytes: u64,
    weighter: W,
) -> Cache<K, V, W> {
    let options = OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity((bytes / TYPICAL_ENTRY_BYTES).clamp(1, 1 << 16) as usize)
        .weight_capacity(bytes)
        .build()
        .expect("every option is set");
    Cache::with_options(
        options,
        weighter,
        DefaultHashBuilder::default(),
        DefaultLifecycle::default(),
    )
}
