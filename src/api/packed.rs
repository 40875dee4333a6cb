//! JSON that a tenant shapes is held as text, since a tree of it can take eighty times as much.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;
use serde_json::value::{RawValue, to_raw_value};

use super::{Failure, Reason};

/// A map's first entry allocates a whole node of a B-tree.
pub const BYTES_PER_MAP: u64 = 640;

/// The text of a `T`, on one line.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct Packed<T = Json>(Arc<RawValue>, #[serde(skip)] PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Packed<T> {
    pub fn new(value: &T) -> Self {
        Self(to_raw_value(value).unwrap_or_default().into(), PhantomData)
    }

    pub fn unpack(&self) -> Result<T, Failure> {
        serde_json::from_str(self.text()).map_err(|_| {
            Failure::new(Reason::LimitExceeded, "values are nested too deep; flatten them")
        })
    }
}

impl<T> Packed<T> {
    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// The result is `None` if this is no list.
    pub fn has_items(&self) -> Option<bool> {
        Some(self.text().strip_prefix('[')?.trim_start() != "]")
    }
}

impl Packed {
    pub fn string(&self) -> Option<String> {
        self.text().starts_with('"').then(|| serde_json::from_str(self.text()).ok())?
    }
}

impl<T: Default + Serialize + DeserializeOwned> Default for Packed<T> {
    fn default() -> Self {
        Self::new(&T::default())
    }
}

impl<T> PartialEq for Packed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl<'de, T> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut text = Box::<RawValue>::deserialize(deserializer)?;
        if text.get().contains('\n') {
            text = RawValue::from_string(text.get().replace('\n', " ")).map_err(Error::custom)?;
        }
        Ok(Self(text.into(), PhantomData))
    }
}

/// Estimates the bytes that a tree of this JSON would take, without making one.
pub fn tree_bytes(json: &[u8]) -> u64 {
    let (mut sum, mut is_quoted, mut rest) = (json.len() as u64, false, json.iter().peekable());
    while let Some(byte) = rest.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => _ = rest.next(),
            _ if is_quoted => {}
            b'{' if rest.peek() != Some(&&b'}') => sum += BYTES_PER_MAP,
            b'[' => sum += 4 * size_of::<Json>() as u64,
            b',' => sum += 2 * size_of::<Json>() as u64,
            _ => {}
        }
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_on_one_line_and_means_the_same() {
        let packed: Packed<Vec<Json>> = serde_json::from_str("[\n \"a\\nb\"\n]").unwrap();
        assert!(!serde_json::to_string(&packed).unwrap().contains('\n'));
        assert_eq!(
            (packed.unpack().unwrap(), packed.has_items()),
            (vec!["a\nb".into()], Some(true))
        );
    }

    #[test]
    fn only_brackets_outside_strings_make_a_tree_large() {
        assert_eq!(tree_bytes(br#""{\"{,[\\""#), 10);
        assert_eq!(tree_bytes(br#"{"\\":{"a":{}}}"#), 15 + 2 * BYTES_PER_MAP);
    }
}
