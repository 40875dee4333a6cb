//! Public text keeps its identity on its way through Jinja, so that a key can be traced back to it.
//!
//! Comparing text would not do: a secret, or each of its characters, may equal a public word.

use std::collections::HashSet;
use std::sync::Arc;

use minijinja::Value;
use parking_lot::Mutex;

/// Longer text is no word, since hashing it at each reading would cost more than the fuel charged.
const LONGEST: usize = 1024;

#[derive(Default)]
pub(super) struct Words(Mutex<HashSet<Arc<str>>>);

impl Words {
    /// Hands out public text: a key, a public variable's string, or a string that a tag spells.
    pub fn issue(&self, text: &str) -> Option<Value> {
        if text.len() > LONGEST {
            return None;
        }
        let mut words = self.0.lock();
        let word = words.get(text).cloned().unwrap_or_else(|| text.into());
        words.insert(word.clone());
        Some(word.into())
    }

    /// Jinja shares a string that it passes on, and allocates one that it computes.
    pub fn issued(&self, value: &Value) -> bool {
        let is_same = |text| self.0.lock().get(text).is_some_and(|it| std::ptr::eq(&**it, text));
        value.as_str().is_some_and(is_same)
    }
}
