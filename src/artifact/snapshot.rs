//! A snapshot holds the files that are kept from an artifact.
//!
//! A small artifact is kept whole, so that stacks created later need no download. The larger it
//! turns out while streaming, the less is kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::api::{Failure, ObjectId, Reason};
use crate::files::pattern::is_values_file;
use crate::files::{File, Files, MOST_TRIES, Pattern, Patterns};
use crate::memory::Charge;

/// An artifact of this size is kept whole.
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
}

/// These are the fingerprints of what some readers' patterns find.
pub type Fingerprints = HashMap<Vec<Pattern>, blake3::Hash>;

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
    charge: Charge,
    /// The files in use have come to this many bytes, for which there is no memory now.
    starved_at: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Name,
    Content,
}

impl Builder {
    pub fn new(mut to_keep: FilesToKeep, budget: u64, charge: Charge) -> Self {
        for patterns in [&mut to_keep.needed, &mut to_keep.wanted] {
            patterns.sort_unstable();
            patterns.dedup();
        }
        let (files, wanted, needed) = Default::default();
        Self {
            files,
            weight: 0,
            kept: Kept::Everything,
            budget,
            to_keep,
            wanted,
            needed,
            charge,
            starved_at: None,
        }
    }

    pub fn starved_at(&self) -> Option<u64> {
        self.starved_at
    }

    /// Makes room for a file before it is read, and tells what to keep of it.
    pub fn admit(&mut self, path: &str, size: u64) -> Option<Part> {
        loop {
            let part = self.wants(path)?;
            let content = if part == Part::Content { size } else { 0 };
            let weight = self.weight + Files::name_weight(path) + content;
            let (budget, less) = match self.kept {
                Kept::Everything => (WHOLE_BUDGET.min(self.budget / 4), Kept::ValuesFiles),
                Kept::ValuesFiles => (self.budget / 4, Kept::Wanted),
                Kept::Wanted => (self.budget, Kept::Needed),
                Kept::Needed | Kept::Nothing => (self.budget, Kept::Nothing),
            };
            if weight <= budget {
                if weight <= self.charge.bytes() || self.charge.resize(weight).is_ok() {
                    self.weight = weight;
                    return Some(part);
                }
                if self.kept <= Kept::Wanted {
                    self.starved_at = Some(weight);
                    return None;
                }
            }
            self.keep_only(less);
        }
    }

    fn wants(&self, path: &str) -> Option<Part> {
        if self.kept == Kept::Everything || (self.kept == Kept::ValuesFiles && is_values_file(path))
        {
            return Some(Part::Content);
        }
        let levels = [(Kept::Wanted, &self.wanted), (Kept::Needed, &self.needed)].into_iter();
        let kept = levels.filter(|(level, _)| self.kept >= *level);
        let mut matches = kept.flat_map(|(_, patterns)| patterns.matching(path)).peekable();
        matches.peek()?;
        Some(if matches.any(Pattern::opens_files) { Part::Content } else { Part::Name })
    }

    /// The file must have been admitted.
    pub fn add(&mut self, path: String, content: Vec<u8>) {
        let previous = self.to_keep.previous.as_ref().and_then(|files| files.get(&path));
        let file = match previous {
            Some(file) if file.size == content.len() as u64 && file.bytes == content => {
                file.clone()
            }
            _ => File::new(content),
        };
        self.files.insert(path, file);
    }

    pub fn add_name(&mut self, path: String, size: u64) {
        self.files.insert(path, File::unread(size));
    }

    fn keep_only(&mut self, kept: Kept) {
        if self.kept == Kept::Everything {
            self.wanted = Patterns::new(&self.to_keep.wanted);
            self.needed = Patterns::new(&self.to_keep.needed);
        }
        self.kept = kept;
        let mut files = std::mem::take(&mut self.files);
        files.retain(|path, file| {
            let part = self.wants(path);
            if part == Some(Part::Name) {
                *file = File::unread(file.size);
            }
            part.is_some()
        });
        self.weight = files.iter().map(|(path, file)| Files::entry_weight(path, file)).sum();
        self.files = files;
    }

    pub fn finish(mut self) -> Snapshot {
        // Patterns that have given up have let matches pass.
        if self.wanted.has_given_up() {
            self.keep_only(self.kept.min(Kept::Needed));
        }
        if self.needed.has_given_up() {
            self.keep_only(Kept::Nothing);
        }
        let wanted = self.to_keep.wanted.into_iter().filter(|pattern| match self.kept {
            Kept::Wanted => true,
            kept => kept == Kept::ValuesFiles && !is_values_file(pattern.as_str()),
        });
        let mut files = Files::from(self.files);
        _ = self.charge.resize(self.weight);
        files.charge = Some(self.charge);
        files.prepare_index();
        Snapshot {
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
    use crate::memory::Memory;

    fn offer(builder: &mut Builder, path: &str, size: usize) {
        match builder.admit(path, size as u64) {
            Some(Part::Content) => builder.add(path.into(), vec![0; size]),
            Some(Part::Name) => builder.add_name(path.into(), size as u64),
            None => {}
        }
    }

    #[test]
    fn without_memory_to_spare_only_a_download_of_much_that_is_in_use_must_wait() {
        let memory = Memory::new(15 << 20);
        let build = |wanted: Pattern| {
            let to_keep = FilesToKeep { wanted: vec![wanted], ..FilesToKeep::default() };
            let mut builder = Builder::new(to_keep, 100 << 20, memory.charge("apps"));
            ["a.yaml", "b.yaml"].iter().for_each(|path| offer(&mut builder, path, 3 << 20));
            builder.starved_at().is_none().then(|| builder.finish().files)
        };
        let [all, one] = ["*.yaml", "a.yaml"].map(|text| Pattern::new(text).unwrap());
        let first = build(all.clone()).unwrap();
        assert!(build(all.clone()).is_none());
        assert_eq!(Vec::from_iter(build(one.clone()).unwrap().paths()), ["a.yaml"]);

        let listed = [all.for_names()];
        let names = build(listed[0].clone()).unwrap();
        assert!(names.weight() < 1000);
        assert_eq!(names.fingerprint(&listed), first.fingerprint(&listed));
        drop(first);
        assert_eq!(build(one).unwrap().paths().len(), 2);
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
                Memory::new(u64::MAX).charge(""),
            );
            paths.iter().for_each(|path| offer(&mut builder, path, 1000));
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
