//! A checkout is a directory that stands in for a Flux source, as it is or as it was.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use walkdir::WalkDir;

use crate::api::{Failure, ObjectId, Reason};
use crate::files::pattern::directory_and_name;
use crate::files::{ByPath, File};
use crate::render::Limits;
use crate::workspace::disk::{self, Earlier};
use crate::workspace::memo::Memo;

pub(super) const SOURCE_IGNORE: &str = ".sourceignore";

/// The user writes `NAME=DIR`, where NAME is `name`, `Kind/name`, `namespace/name` or `Kind/namespace/name`.
#[derive(Debug, Clone)]
pub struct StandIn {
    pub name: String,
    pub directory: PathBuf,
}

impl FromStr for StandIn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((name, directory)) if !name.is_empty() && !directory.is_empty() => {
                Ok(Self { name: name.to_owned(), directory: directory.into() })
            }
            _ => Err("write NAME=DIR, such as platform=../platform".to_owned()),
        }
    }
}

impl StandIn {
    /// The more exactly the name fits the source, the higher the result.
    fn fit(&self, id: &ObjectId) -> Option<u8> {
        match self.name.split('/').collect::<Vec<_>>()[..] {
            [name] if name == id.name => Some(0),
            [kind, name] if kind == id.kind && name == id.name => Some(1),
            [namespace, name] if namespace == id.namespace && name == id.name => Some(2),
            _ => (self.name == id.to_string()).then_some(3),
        }
    }
}

pub struct Checkout {
    pub stand_in: StandIn,
    /// These contents replace those on the disk. `None` hides a file.
    replaced: BTreeMap<String, Option<File>>,
    unfetched_submodules: Vec<String>,
    listing: OnceLock<Result<Listing, Failure>>,
    taken: Memo<String, Result<File, Failure>>,
}

/// A listing holds all that the directory has, whatever Flux would leave out.
pub(super) struct Listing {
    pub files: ByPath<()>,
    pub others: BTreeMap<String, Entry>,
    pub ignore_files: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Entry {
    File,
    Symlink,
    Submodule,
    UnfetchedSubmodule,
}

impl Checkout {
    pub fn new(stand_in: StandIn) -> Result<Self, Failure> {
        if !stand_in.directory.is_dir() {
            let StandIn { name, directory } = stand_in;
            let message =
                format!("{} is not a directory; correct the source {name}", directory.display());
            return Err(Failure::new(Reason::SourceNotFound, message));
        }
        let (replaced, unfetched_submodules, listing, taken) = Default::default();
        Ok(Self { stand_in, replaced, unfetched_submodules, listing, taken })
    }

    /// Of two whose names fit the source equally, the later is taken.
    pub fn best_fit<'a>(all: &'a [Arc<Self>], source: &ObjectId) -> Option<&'a Arc<Self>> {
        let fitting = all.iter().filter_map(|it| Some((it.stand_in.fit(source)?, it)));
        fitting.max_by_key(|(fit, _)| *fit).map(|(_, checkout)| checkout)
    }

    /// The result is the same directory before some changes.
    pub fn before(self: &Arc<Self>, earlier: &Earlier) -> Arc<Self> {
        let replaced = earlier.under(&self.stand_in.directory);
        let unfetched_submodules = earlier.unfetched_under(&self.stand_in.directory);
        if replaced.is_empty() && unfetched_submodules.is_empty() {
            return self.clone();
        }
        let (stand_in, (listing, taken)) = (self.stand_in.clone(), Default::default());
        Arc::new(Self { stand_in, replaced, unfetched_submodules, listing, taken })
    }

    pub fn is_used(&self) -> bool {
        self.listing.get().is_some()
    }

    /// The paths include the files that Flux would leave out.
    pub fn paths(&self) -> Result<impl Iterator<Item = &str>, Failure> {
        Ok(self.listing()?.files.paths())
    }

    pub fn paths_taken(&self) -> Vec<String> {
        self.taken.keys()
    }

    pub fn read(&self, path: &str, limits: &Limits) -> Result<File, Failure> {
        if let Some(Some(file)) = self.replaced.get(path) {
            return Ok(file.clone());
        }
        let path = self.stand_in.directory.join(path);
        disk::read(&path, limits.max_file_size).map_err(|error| unreadable(&path, error))
    }

    /// A file is read once, however many stacks take it.
    pub(super) fn take(&self, path: &str, limits: &Limits) -> Result<File, Failure> {
        self.taken.get(&path.to_owned(), || self.read(path, limits))
    }

    pub(super) fn listing(&self) -> Result<&Listing, Failure> {
        self.listing.get_or_init(|| self.list()).as_ref().map_err(Failure::clone)
    }

    fn list(&self) -> Result<Listing, Failure> {
        let root = &self.stand_in.directory;
        let mut entries = BTreeMap::new();
        let mut walk = WalkDir::new(root).min_depth(1).into_iter();
        while let Some(found) = walk.next() {
            let found = found.map_err(|error| unreadable(root, error))?;
            let path = found.path().strip_prefix(root).ok().and_then(Path::to_str);
            let (Some(path), kind) = (path, found.file_type()) else { continue };
            match directory_and_name(path) {
                (directory, ".git") => {
                    if kind.is_dir() {
                        walk.skip_current_dir();
                    }
                    if !directory.is_empty() {
                        entries.insert(directory.to_owned(), Entry::Submodule);
                    }
                }
                _ if kind.is_symlink() => _ = entries.insert(path.to_owned(), Entry::Symlink),
                _ if kind.is_file() => _ = entries.insert(path.to_owned(), Entry::File),
                _ => {}
            }
        }
        let unfetched = named(&entries, ".gitmodules").flat_map(|it| empty_submodules(root, it));
        for path in Vec::from_iter(unfetched) {
            entries.insert(path, Entry::UnfetchedSubmodule);
        }
        for (path, file) in &self.replaced {
            entries.remove(path);
            entries.extend(file.is_some().then(|| (path.clone(), Entry::File)));
        }
        for path in &self.unfetched_submodules {
            entries.insert(path.clone(), Entry::UnfetchedSubmodule);
        }
        // Flux reads an ignore file through a symlink.
        let is_readable = |path: &&str| entries[*path] == Entry::File || root.join(path).is_file();
        let ignore_files = named(&entries, SOURCE_IGNORE).filter(is_readable);
        let ignore_files = ignore_files.map(str::to_owned).collect();
        let others = entries.extract_if(.., |_, entry| *entry != Entry::File).collect();
        let files = entries.into_keys().map(|path| (path, ())).collect();
        Ok(Listing { files, others, ignore_files })
    }
}

fn named<'a>(entries: &'a BTreeMap<String, Entry>, name: &str) -> impl Iterator<Item = &'a str> {
    entries.keys().map(String::as_str).filter(move |path| directory_and_name(path).1 == name)
}

/// Git leaves an empty directory for a submodule that it has not fetched.
fn empty_submodules(root: &Path, gitmodules: &str) -> Vec<String> {
    let file = disk::read_bytes(&root.join(gitmodules), Limits::default().max_file_size);
    let text = String::from_utf8_lossy(&file.unwrap_or_default()).into_owned();
    let directory = gitmodules.trim_end_matches(".gitmodules");
    (text.lines().filter_map(|line| line.split_once('=')))
        .filter(|(key, _)| key.trim() == "path")
        .map(|(_, path)| format!("{directory}{}", path.trim().trim_matches('"')))
        .filter(|path| fs::read_dir(root.join(path)).is_ok_and(|mut it| it.next().is_none()))
        .collect()
}

fn unreadable(path: &Path, error: impl Display) -> Failure {
    Failure::new(Reason::ArtifactFailed, format!("cannot read {}: {error}", path.display()))
}
