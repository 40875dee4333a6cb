//! Among many patterns, a path tries only the few that could match it.

use std::collections::HashMap;

use super::Pattern;
use super::pattern::{IndexKey, index_keys};

/// Each pattern is filed under the key that the fewest others have.
#[derive(Default)]
pub struct Patterns(HashMap<Option<IndexKey>, Vec<Pattern>>);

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
            filed.0.entry(rarest).or_default().push(pattern.clone());
        }
        filed
    }

    pub fn match_any(&self, path: &str) -> bool {
        let keys = index_keys(path).map(Some).chain([None]);
        keys.filter_map(|key| self.0.get(&key)).flatten().any(|pattern| pattern.matches(path))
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
                assert_eq!(filed.match_any(&path), expected, "{path} {patterns:?}");
                outcomes[usize::from(expected)] += 1;
            }
        }
        assert!(outcomes.iter().all(|count| *count > 2000), "{outcomes:?}");
    }
}
