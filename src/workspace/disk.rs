//! Local files are read within a limit, as they are or as they were.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::files::File;

/// This is how a Git checkout differed at another revision. Its paths are canonical.
#[derive(Default)]
pub struct Earlier {
    /// Each changed file has its earlier content, or `None` if it was no regular file then.
    pub files: BTreeMap<PathBuf, Option<File>>,
    /// These submodules were at a commit that is not at hand.
    pub unfetched_submodules: Vec<PathBuf>,
}

impl Earlier {
    /// The changed files at or below `path` are named from there.
    pub(super) fn under(&self, path: &Path) -> BTreeMap<String, Option<File>> {
        let Ok(root) = path.canonicalize() else { return BTreeMap::new() };
        let inside = (self.files.range(root.clone()..))
            .map_while(|(path, file)| Some((path.strip_prefix(&root).ok()?, file)));
        inside.filter_map(|(path, file)| Some((path.to_str()?.to_owned(), file.clone()))).collect()
    }

    /// The submodules below `path` are named from there. One that holds `path` is named "".
    pub(super) fn unfetched_under(&self, path: &Path) -> Vec<String> {
        let Ok(root) = path.canonicalize() else { return Vec::new() };
        let name = |submodule: &PathBuf| match submodule.strip_prefix(&root) {
            Ok(rest) => rest.to_str().map(str::to_owned),
            Err(_) => root.starts_with(submodule).then(String::new),
        };
        self.unfetched_submodules.iter().filter_map(name).collect()
    }

    /// The result is `None` if the file has not changed.
    pub fn of(&self, path: &Path) -> Option<&Option<File>> {
        if self.files.is_empty() || is_stdin(path) {
            return None;
        }
        self.files.get(&path.canonicalize().ok()?)
    }
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// A message calls the file by this name.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

pub fn read(path: &Path, limit: u64) -> io::Result<File> {
    let bytes = read_bytes(path, limit)?;
    let size = bytes.len() as u64;
    Ok(if size > limit { File::too_large(size) } else { File::new(bytes) })
}

/// Reading stops one byte past `limit`, so that a pipe or a device cannot fill the memory.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let enough = limit.saturating_add(1);
    if is_stdin(path) {
        io::stdin().take(enough).read_to_end(&mut bytes)?;
    } else {
        let file = fs::File::open(path)?;
        bytes.reserve(file.metadata()?.len().min(enough) as usize);
        file.take(enough).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
