//! A snapshot holds the files that are kept from an artifact.
//!
//! A small artifact is kept whole, so that stacks created later need no download. The larger it
//! turns out while streaming, the less is kept.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::api::{Failure, ObjectId, Reason};
use crate::files::pattern::is_values_file;
use crate::files::{File, Files, Pattern, Patterns};

const WHOLE_BUDGET: u64 = 4 << 20;

/// The levels are ordered from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kept {
    Nothing,
    /// The snapshot has what the stack that caused the download reads.
    Needed,
    /// The snapshot has what any stack reads.
    Wanted,
    /// The snapshot also has every YAML and JSON file.
    ValuesFiles,
    Everything,
}

/// The stack that causes a download needs some files, and other stacks want more.
#[derive(Default)]
pub struct FilesToKeep {
    pub needed: Vec<Pattern>,
    pub wanted: Vec<Pattern>,
    /// A file that is equal in this earlier artifact of the source shares its memory.
    pub previous: Option<Arc<Files>>,
}

pub struct Snapshot {
    pub files: Arc<Files>,
    kept: Kept,
    needed: Vec<Pattern>,
    wanted: HashSet<Pattern>,
}

impl Snapshot {
    /// A snapshot covers patterns if it holds every match that the artifact has.
    pub fn covers(&self, patterns: &[Pattern]) -> bool {
        patterns.iter().all(|pattern| match self.kept {
            Kept::Everything => true,
            Kept::ValuesFiles if self.finds_only_values_files(pattern) => true,
            Kept::ValuesFiles | Kept::Wanted if self.wanted.contains(pattern) => true,
            kept => kept != Kept::Nothing && self.needed.contains(pattern),
        })
    }

    /// Patterns overflow a snapshot if their matches are more than can be kept.
    pub(super) fn overflowed_by(&self, patterns: &[Pattern]) -> bool {
        self.kept == Kept::Nothing && self.needed == patterns
    }

    /// The result is `None` if these patterns take another download.
    pub fn files_for(
        &self,
        source: &ObjectId,
        patterns: &[Pattern],
    ) -> Option<Result<Arc<Files>, Failure>> {
        if self.covers(patterns) {
            return Some(Ok(self.files.clone()));
        }
        self.overflowed_by(patterns).then(|| {
            let message = format!(
                "the files matched in {source} do not fit the cache; narrow valuesFiles, or raise \
                 --cache-size"
            );
            Err(Failure::new(Reason::LimitExceeded, message))
        })
    }

    fn finds_only_values_files(&self, pattern: &Pattern) -> bool {
        let is_directory =
            || self.files.matching(pattern).any(|(path, _)| path != pattern.as_str());
        is_values_file(pattern.as_str()) || (!pattern.is_glob() && is_directory())
    }
}

pub struct Builder {
    files: BTreeMap<String, File>,
    weight: u64,
    kept: Kept,
    budget: u64,
    to_keep: FilesToKeep,
    /// The wanted patterns are indexed once the artifact is too large to keep whole.
    wanted: Patterns,
}

impl Builder {
    pub fn new(mut to_keep: FilesToKeep, budget: u64) -> Self {
        to_keep.wanted.sort_unstable();
        to_keep.wanted.dedup();
        let (files, wanted) = Default::default();
        Self { files, weight: 0, kept: Kept::Everything, budget, to_keep, wanted }
    }

    pub fn wants(&self, path: &str) -> bool {
        self.kept == Kept::Everything
            || (self.kept >= Kept::ValuesFiles && is_values_file(path))
            || (self.kept >= Kept::Wanted && self.wanted.match_any(path))
            || (self.kept >= Kept::Needed
                && self.to_keep.needed.iter().any(|one| one.matches(path)))
    }

    pub fn add(&mut self, path: String, content: &[u8]) {
        let previous = self.to_keep.previous.as_ref().and_then(|files| files.get(&path));
        let file = match previous {
            Some(file) if file.size == content.len() as u64 && file.bytes == content => {
                file.clone()
            }
            _ => File::new(content.to_vec()),
        };
        self.insert(path, file);
    }

    pub fn insert(&mut self, path: String, file: File) {
        self.weight += Files::entry_weight(&path, &file);
        self.files.insert(path, file);
        loop {
            let (budget, less) = match self.kept {
                Kept::Everything => (WHOLE_BUDGET.min(self.budget / 4), Kept::ValuesFiles),
                Kept::ValuesFiles => (self.budget / 4, Kept::Wanted),
                Kept::Wanted => (self.budget, Kept::Needed),
                Kept::Needed | Kept::Nothing => (self.budget, Kept::Nothing),
            };
            if self.weight <= budget {
                return;
            }
            self.keep_only(less);
        }
    }

    fn keep_only(&mut self, kept: Kept) {
        if self.kept == Kept::Everything {
            self.wanted = Patterns::new(&self.to_keep.wanted);
        }
        self.kept = kept;
        let mut files = std::mem::take(&mut self.files);
        files.retain(|path, _| self.wants(path));
        self.weight = files.iter().map(|(path, file)| Files::entry_weight(path, file)).sum();
        self.files = files;
    }

    pub fn finish(self) -> Snapshot {
        let wanted = self.to_keep.wanted.into_iter().filter(|pattern| match self.kept {
            Kept::Wanted => true,
            kept => kept == Kept::ValuesFiles && !is_values_file(pattern.as_str()),
        });
        Snapshot {
            files: Arc::new(self.files.into()),
            kept: self.kept,
            needed: self.to_keep.needed,
            wanted: wanted.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_every_budget_a_covered_pattern_finds_all_its_files() {
        let patterns = |texts: &[&str]| -> Vec<Pattern> {
            texts.iter().map(|text| Pattern::new(text).unwrap()).collect()
        };
        let paths = ["a.yaml", "b.txt", "d/c.yaml", "d/e.conf", "f/g/h.json", "f/i.bin", "j.yml"];
        let asked = patterns(&["a.yaml", "b.txt", "d", "d/*", "f/**", "**/*.json", "j.yml", "."]);
        let mut levels = std::collections::BTreeSet::new();
        for budget in (0..40_000).step_by(250) {
            let (needed, wanted) = (patterns(&["a.yaml"]), patterns(&["d/*"]));
            let mut builder = Builder::new(FilesToKeep { needed, wanted, previous: None }, budget);
            for path in paths {
                if builder.wants(path) {
                    builder.add(path.to_owned(), &[0; 1000]);
                }
            }
            let snapshot = builder.finish();
            assert!(snapshot.files.weight() <= budget);
            for pattern in asked.chunks(1).filter(|pattern| snapshot.covers(pattern)).flatten() {
                let expected = paths.iter().filter(|path| pattern.matches(path)).count();
                assert_eq!(
                    snapshot.files.matching(pattern).count(),
                    expected,
                    "{pattern} {budget}"
                );
            }
            levels.insert(snapshot.kept);
        }
        assert_eq!(levels.len(), 5);
    }
}
