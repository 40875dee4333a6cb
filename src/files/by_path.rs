//! Keeps things by normalised path, so that a pattern finds its matches without trying every path.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use either::Either;

use super::Pattern;
use super::pattern::{IndexKey, index_keys};
use crate::api::{Failure, Reason};
use crate::memory::Charge;

/// Trying this many paths is quicker than making the index.
const FEW: usize = 64;
/// A search of this many tries takes well under a millisecond.
const QUICK_TRIES: u64 = 2000;
/// A search of this many tries takes about a second.
pub const MOST_TRIES: u64 = 10_000_000;

pub struct ByPath<T> {
    /// The entries are in byte order.
    entries: Box<[(String, T)]>,
    longest_path: usize,
    /// The sorted index pairs each key with the position of each entry that has it.
    index: OnceLock<Box<[(IndexKey, u32)]>>,
    /// The controller's budget is charged for as long as anyone holds the entries.
    pub charge: Option<Charge>,
}

impl<T> ByPath<T> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.entries.iter().map(|(path, item)| (path.as_str(), item))
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = &str> {
        self.iter().map(|(path, _)| path)
    }

    pub fn entry(&self, path: &str) -> Option<(&str, &T)> {
        let position = self.entries.binary_search_by(|(held, _)| held.as_str().cmp(path)).ok()?;
        Some(self.at(position))
    }

    pub fn get(&self, path: &str) -> Option<&T> {
        self.entry(path).map(|(_, item)| item)
    }

    /// The matches come in byte order.
    pub fn matching<'a>(&'a self, pattern: &'a Pattern) -> impl Iterator<Item = (&'a str, &'a T)> {
        let candidates = self.candidates(pattern).map(|position| self.at(position));
        candidates.filter(|(path, _)| pattern.matches(path))
    }

    /// Each match comes once, however many patterns find it.
    pub fn matching_any<'a>(
        &'a self,
        patterns: impl IntoIterator<Item = &'a Pattern>,
    ) -> BTreeMap<&'a str, &'a T> {
        // `collect` would hold every repetition until it has sorted them.
        let mut found = BTreeMap::new();
        found.extend(patterns.into_iter().flat_map(|pattern| self.matching(pattern)));
        found
    }

    /// Counts the paths that these patterns would try, without trying any.
    pub fn tries(&self, patterns: &[Pattern]) -> u64 {
        let tries =
            |it: &Pattern| self.candidates(it).len() as u64 * it.tries_for(self.longest_path);
        patterns.iter().map(tries).sum()
    }

    pub fn is_quick_search(&self, patterns: &[Pattern]) -> bool {
        patterns.len() <= 4 * FEW && self.tries(patterns) <= QUICK_TRIES
    }

    pub fn check_search(&self, patterns: &[Pattern]) -> Result<(), Failure> {
        if self.tries(patterns) <= MOST_TRIES {
            return Ok(());
        }
        let message = format!(
            "the globs would try more than {MOST_TRIES} paths; use fewer, or start each with a \
             directory"
        );
        Err(Failure::new(Reason::LimitExceeded, message))
    }

    /// The first search of many paths makes the index, unless this has.
    pub fn prepare_index(&self) {
        if self.entries.len() as u64 > QUICK_TRIES {
            self.index();
        }
    }

    fn candidates(&self, pattern: &Pattern) -> impl ExactSizeIterator<Item = usize> {
        let span = self.starting_with(pattern.prefix());
        let index_keys = (span.len() > FEW).then(|| pattern.index_keys()).into_iter().flatten();
        let rarest = index_keys.map(|key| self.having(key, &span)).min_by_key(|found| found.len());
        match rarest {
            Some(found) => Either::Left(found.iter().map(|(_, position)| *position as usize)),
            None => Either::Right(span),
        }
    }

    fn at(&self, position: usize) -> (&str, &T) {
        let (path, item) = &self.entries[position];
        (path, item)
    }

    fn starting_with(&self, prefix: &str) -> Range<usize> {
        let start = self.entries.partition_point(|(path, _)| path.as_str() < prefix);
        start..start + self.entries[start..].partition_point(|(path, _)| path.starts_with(prefix))
    }

    fn index(&self) -> &[(IndexKey, u32)] {
        self.index.get_or_init(|| {
            let of_path = |(path, position)| index_keys(path).map(move |key| (key, position));
            let mut index: Vec<_> = self.paths().zip(0..).flat_map(of_path).collect();
            index.sort_unstable();
            index.dedup();
            index.into()
        })
    }

    fn having(&self, key: IndexKey, span: &Range<usize>) -> &[(IndexKey, u32)] {
        let index = self.index();
        let reaching = |end| index.partition_point(|(held, at)| (*held, *at as usize) < (key, end));
        &index[reaching(span.start)..reaching(span.end)]
    }
}

impl<T> Default for ByPath<T> {
    fn default() -> Self {
        BTreeMap::new().into()
    }
}

impl<T> From<BTreeMap<String, T>> for ByPath<T> {
    fn from(entries: BTreeMap<String, T>) -> Self {
        let longest_path = entries.keys().map(String::len).max().unwrap_or(0);
        Self {
            entries: entries.into_iter().collect(),
            longest_path,
            index: OnceLock::new(),
            charge: None,
        }
    }
}

impl<T> FromIterator<(String, T)> for ByPath<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(entries: I) -> Self {
        BTreeMap::from_iter(entries).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::pattern::tests::{random_path, random_pattern};

    #[test]
    fn a_pattern_finds_what_trying_every_path_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let all: ByPath<()> = (0..3000).map(|_| (random_path(&mut random), ())).collect();
        let mut with_matches = 0;
        for pattern in (0..600).map(|_| random_pattern(&mut random)) {
            // `a/**` matches the directory `a`, but no file of that name.
            let is_match =
                |path: &&str| path.starts_with(pattern.prefix()) && pattern.matches(path);
            let expected: Vec<&str> = all.paths().filter(is_match).collect();
            let found: Vec<&str> = all.matching(&pattern).map(|(path, _)| path).collect();
            assert_eq!(found, expected, "{pattern}");
            with_matches += usize::from(!found.is_empty());
        }
        assert!(all.index.get().is_some() && with_matches > 200, "{with_matches}");
    }
}
