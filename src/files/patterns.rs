//! Among many patterns, a path tries only the few that could match it.

use std::cell::Cell;
use std::collections::HashMap;

use super::pattern::{IndexKey, index_keys};
use super::{MOST_TRIES, Pattern};

/// Each pattern is filed under the key that the fewest others have.
#[derive(Default)]
pub struct Patterns {
    by_key: HashMap<Option<IndexKey>, Vec<Pattern>>,
    tries: Cell<u64>,
}

impl Patterns {
    pub fn new(patterns: &[Pattern]) -> Self {
        let mut uses: HashMap<IndexKey, usize> = HashMap::new();
        patterns
            .iter()
            .flat_map(Pattern::index_keys)
            .for_each(|key| *uses.entry(key).or_default() += 1);
        let mut filed = Self::default();
        for pattern in patterns {
            let rarest = pattern.index_keys().min_by_key(|key| uses.get(key));
            filed.by_key.entry(rarest).or_default().push(pattern.clone());
        }
        filed
    }

    pub fn matching(&self, path: &str) -> impl Iterator<Item = &Pattern> {
        let keys = index_keys(path).map(Some).chain([None]);
        let candidates = keys.filter_map(|key| self.by_key.get(&key)).flatten();
        candidates.take_while(|_| !self.has_given_up()).filter(move |pattern| {
            self.tries.update(|tries| tries + pattern.tries_for(path.len()));
            pattern.matches(path)
        })
    }

    /// After too many tries, nothing matches any more. These may be the patterns of many stacks.
    pub fn has_given_up(&self) -> bool {
        self.tries.get() > 5 * MOST_TRIES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::pattern::tests::{random_path, random_pattern};

    #[test]
    fn a_path_matches_if_trying_every_pattern_finds_one() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut outcomes = [0, 0];
        for _ in 0..200 {
            let patterns: Vec<Pattern> = (0..8).map(|_| random_pattern(&mut random)).collect();
            let filed = Patterns::new(&patterns);
            for path in (0..100).map(|_| random_path(&mut random)) {
                let expected = patterns.iter().any(|pattern| pattern.matches(&path));
                assert_eq!(filed.matching(&path).next().is_some(), expected, "{path} {patterns:?}");
                outcomes[usize::from(expected)] += 1;
            }
        }
        assert!(outcomes.iter().all(|count| *count > 2000), "{outcomes:?}");
    }
}
