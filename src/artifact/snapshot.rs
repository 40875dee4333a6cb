//! A snapshot holds the files that are kept from an artifact.
//!
//! A small artifact is kept whole, so that stacks created later need no download. The larger it
//! turns out while streaming, the less is kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::api::{Failure, ObjectId, Reason};
use crate::budget::{Budget, Share};
use crate::files::pattern::is_values_file;
use crate::files::{File, Files, MOST_TRIES, Pattern, Patterns};

/// A snapshot of this size takes nothing from the memory that downloads share.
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
#[derive(Clone, Default)]
pub struct FilesToKeep {
    pub needed: Vec<Pattern>,
    pub wanted: Vec<Pattern>,
    /// A file that is equal in this earlier artifact of the source shares its memory.
    pub previous: Option<Arc<Files>>,
}

pub struct Snapshot {
    pub files: Arc<Files>,
    kept: Kept,
    /// These are sorted, and each comes once.
    needed: Vec<Pattern>,
    wanted: HashSet<Pattern>,
    _memory: Option<Share>,
}

/// These are the fingerprints of what some readers' patterns find.
pub type Fingerprints = HashMap<Vec<Pattern>, blake3::Hash>;

/// A large snapshot needs a share of the memory that all downloads have.
pub enum Room {
    Unlimited,
    ToAskOf(Arc<Budget>),
    Granted(Share),
    Refused,
}

impl Snapshot {
    /// A snapshot covers patterns if it holds every match that the artifact has.
    pub fn covers(&self, patterns: &[Pattern]) -> bool {
        patterns.iter().all(|pattern| match self.kept {
            Kept::Everything => true,
            Kept::ValuesFiles if self.finds_only_values_files(pattern) => true,
            Kept::ValuesFiles | Kept::Wanted if self.wanted.contains(pattern) => true,
            kept => kept != Kept::Nothing && self.needs(pattern),
        })
    }

    /// Patterns overflow a snapshot if their matches are more than can be kept.
    pub(super) fn overflowed_by(&self, patterns: &[Pattern]) -> bool {
        self.kept == Kept::Nothing
            && self.needed.len() <= patterns.len()
            && patterns.iter().all(|it| self.needs(it))
    }

    fn needs(&self, pattern: &Pattern) -> bool {
        self.needed.binary_search(pattern).is_ok()
    }

    /// The result is `None` if the snapshot cannot tell, or not at once.
    pub fn quick_fingerprint(&self, patterns: &[Pattern]) -> Option<blake3::Hash> {
        let is_known = self.files.is_quick_search(patterns) && self.covers(patterns);
        is_known.then(|| self.files.fingerprint(patterns))
    }

    /// The cheapest searches come first. Those for which no time is left are not answered.
    pub(super) fn fingerprints(&self, reads: Vec<Vec<Pattern>>) -> Fingerprints {
        let distinct: HashSet<_> = reads.into_iter().collect();
        let mut reads: Vec<_> =
            distinct.into_iter().map(|it| (self.files.tries(&it), it)).collect();
        reads.sort_unstable_by_key(|(tries, _)| *tries);
        let mut spent = 0;
        let affordable = reads.into_iter().take_while(|(tries, _)| {
            spent += tries;
            spent <= 2 * MOST_TRIES
        });
        let covered = affordable.filter(|(_, read)| self.covers(read));
        covered.map(|(_, read)| (read.clone(), self.files.fingerprint(&read))).collect()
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
    needed: Patterns,
    room: Room,
}

impl Builder {
    pub fn new(mut to_keep: FilesToKeep, budget: u64, room: Room) -> Self {
        for patterns in [&mut to_keep.needed, &mut to_keep.wanted] {
            patterns.sort_unstable();
            patterns.dedup();
        }
        let (files, wanted, needed) = Default::default();
        Self { files, weight: 0, kept: Kept::Everything, budget, to_keep, wanted, needed, room }
    }

    /// Whether the files in use need more memory than there is now.
    pub fn is_starved(&self) -> bool {
        matches!(self.room, Room::Refused) && self.weight > WHOLE_BUDGET
    }

    pub fn wants(&self, path: &str) -> bool {
        self.kept == Kept::Everything
            || (self.kept >= Kept::ValuesFiles && is_values_file(path))
            || (self.kept >= Kept::Wanted && self.wanted.match_any(path))
            || (self.kept >= Kept::Needed && self.needed.match_any(path))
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
            if self.weight <= budget && (self.has_room() || self.kept <= Kept::Wanted) {
                return;
            }
            self.keep_only(less);
        }
    }

    /// All that the snapshot may come to is asked for at once, so that no two hold half each.
    fn has_room(&mut self) -> bool {
        if let Room::ToAskOf(memory) = &self.room
            && self.weight > WHOLE_BUDGET
        {
            self.room = memory.try_take(self.budget).map_or(Room::Refused, Room::Granted);
        }
        !self.is_starved()
    }

    fn keep_only(&mut self, kept: Kept) {
        if self.kept == Kept::Everything {
            self.wanted = Patterns::new(&self.to_keep.wanted);
            self.needed = Patterns::new(&self.to_keep.needed);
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
        let mut memory = if let Room::Granted(share) = self.room { Some(share) } else { None };
        memory.iter_mut().for_each(|share| share.shrink_to(self.weight));
        let files = Files::from(self.files);
        files.prepare_index();
        Snapshot {
            _memory: memory,
            files: Arc::new(files),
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
    fn without_memory_to_spare_only_a_download_of_much_that_is_in_use_must_wait() {
        let memory = Budget::new(100 << 20);
        let build = |wanted: &str| {
            let wanted = vec![Pattern::new(wanted).unwrap()];
            let to_keep = FilesToKeep { wanted, ..FilesToKeep::default() };
            let mut builder = Builder::new(to_keep, 100 << 20, Room::ToAskOf(memory.clone()));
            for path in ["a.yaml", "b.yaml"] {
                builder.add(path.into(), &vec![0; 3 << 20]);
            }
            (!builder.is_starved()).then(|| builder.finish())
        };
        let first = build("*.yaml").unwrap();
        assert!(build("*.yaml").is_none());
        assert_eq!(Vec::from_iter(build("a.yaml").unwrap().files.paths()), ["a.yaml"]);
        drop(first);
        assert_eq!(build("a.yaml").unwrap().files.paths().len(), 2);
    }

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
            let mut builder = Builder::new(
                FilesToKeep { needed, wanted, previous: None },
                budget,
                Room::Unlimited,
            );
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
