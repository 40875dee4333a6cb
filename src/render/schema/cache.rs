//! Keeps gates by the content that they were made of, so that stacks share one compilation.

use std::convert::Infallible;
use std::sync::Arc;

use super::{Gate, Location};
use crate::api::{Failure, names};
use crate::files::{WeightedCache, weighted_cache};
use crate::render::Source;
use crate::values::Limits;

/// An entry weighs this much apart from its chart.
const OVERHEAD: u64 = 1 << 10;

pub struct Gates(WeightedCache<Key, Loaded>);

/// Failures are kept too, or a broken chart would be unpacked again for each of its stacks.
type Loaded = Result<Arc<Gate>, Failure>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    /// The source's name is part of every message.
    source: String,
    location: Location,
    content: blake3::Hash,
}

impl Gates {
    pub fn new(bytes: u64) -> Self {
        Self(weighted_cache(bytes, |loaded| {
            OVERHEAD + loaded.as_ref().map_or(0, |gate| gate.weight() as u64)
        }))
    }

    /// Returns the gate at `location`, for a stack in the namespace `home`.
    pub fn get(&self, source: &Source, home: &str, location: &Location, limits: Limits) -> Loaded {
        let key = Key {
            source: source.id.seen_from(home),
            location: location.clone(),
            content: source.files.fingerprint(&location.patterns()?),
        };
        let secret = source.id.kind == names::SECRET;
        let Ok(loaded) = self.0.get_or_insert_with(&key, || {
            let gate = Gate::load(&key.source, secret, &source.files, location, limits);
            Ok::<_, Infallible>(gate.map(Arc::new))
        });
        loaded
    }
}
