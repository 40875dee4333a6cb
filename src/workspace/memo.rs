//! A memo works out each result once, however many threads ask.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceLock<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Memo<K, V> {
    /// Only those who ask for the same key wait for `make`.
    pub fn get(&self, key: &K, make: impl FnOnce() -> V) -> V {
        let cell = self.0.lock().entry(key.clone()).or_default().clone();
        cell.get_or_init(make).clone()
    }

    pub fn keys(&self) -> Vec<K> {
        self.0.lock().keys().cloned().collect()
    }
}
