//! A tree holds the files of a source's artifact, each with the place in a checkout that it is from.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::UNKNOWN;
use crate::api::{Failure, Reason};
use crate::files::File;
use crate::render::Limits;
use crate::values::{self, Node, Origin};
use crate::workspace::local::artifact::{Artifact, Content};
use crate::workspace::local::manifests::MAX_BYTES;

pub struct Tree {
    /// Stacks read the same files through this.
    pub artifact: Arc<Artifact>,
    files: BTreeMap<String, Arc<Blob>>,
}

/// A blob is a file that is read when it is first needed.
pub struct Blob {
    pub origin: Arc<Origin>,
    pub content: Content,
    /// An ArtifactGenerator merged these values from these files. Each value has its own origin.
    pub merged: Option<(Node, [Arc<Blob>; 2])>,
    file: OnceLock<Result<File, Failure>>,
    text: OnceLock<String>,
}

impl Blob {
    pub fn new(content: Content, merged: Option<(Node, [Arc<Blob>; 2])>) -> Arc<Self> {
        let origin = match &content {
            Content::OnDisk(checkout, path) => {
                Arc::new(Origin { source: checkout.stand_in.name.clone(), file: path.clone() })
            }
            Content::Downloaded(_) => UNKNOWN.clone(),
        };
        Arc::new(Self { origin, content, merged, file: OnceLock::new(), text: OnceLock::new() })
    }

    pub fn file(&self) -> Result<&File, Failure> {
        let read = || {
            let file =
                self.content.read(&Limits { max_file_size: MAX_BYTES, ..Limits::default() })?;
            let message = || format!("{} is larger than {MAX_BYTES} bytes; split it", self.origin);
            Some(file)
                .filter(|file| file.size <= MAX_BYTES)
                .ok_or_else(|| Failure::new(Reason::LimitExceeded, message()))
        };
        self.file.get_or_init(read).as_ref().map_err(Failure::clone)
    }

    pub fn origins(&self) -> Vec<&Origin> {
        match &self.merged {
            Some((_, parts)) => parts.iter().flat_map(|part| part.origins()).collect(),
            None => vec![&self.origin],
        }
    }

    /// A file that cannot be read is empty here.
    pub fn text(&self) -> &str {
        let decode =
            || Some(values::decode(&self.file().ok()?.bytes, &self.origin).ok()?.into_owned());
        let lossy = || Some(String::from_utf8_lossy(&self.file().ok()?.bytes).into_owned());
        self.text.get_or_init(|| decode().or_else(lossy).unwrap_or_default())
    }
}

impl Tree {
    pub fn of_artifact(artifact: Artifact) -> Result<Self, Failure> {
        let files = artifact.contents()?.into_iter();
        let files = files.map(|(path, content)| (path, Blob::new(content, None))).collect();
        Ok(Self { artifact: Arc::new(artifact), files })
    }

    /// The files were copied from trees such as this one.
    pub fn of_copies(&self, files: BTreeMap<String, Arc<Blob>>) -> Self {
        let contents = files.iter().map(|(path, blob)| (path.clone(), blob.content.clone()));
        Self { artifact: Arc::new(self.artifact.with_only(contents.collect())), files }
    }

    pub fn get(&self, path: &str) -> Option<&Arc<Blob>> {
        self.files.get(path)
    }

    /// The files at any depth have their whole paths. The root is "".
    pub fn below(&self, directory: &str) -> impl Iterator<Item = (&str, &Arc<Blob>)> + use<'_> {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        let from = self.files.range(prefix.clone()..).map(|(path, blob)| (path.as_str(), blob));
        from.take_while(move |(path, _)| path.starts_with(&prefix))
    }

    pub fn is_directory(&self, path: &str) -> bool {
        self.below(path).next().is_some()
    }

    /// These tell why files at, above or below `path` are not at hand.
    pub fn gaps_at(&self, path: &str) -> impl Iterator<Item = &Failure> {
        let touches =
            move |gap: &str| Path::new(gap).starts_with(path) || Path::new(path).starts_with(gap);
        self.artifact.unknown().filter(move |(gap, _)| touches(gap)).map(|(_, why)| why)
    }
}

/// The result is `None` for a path that leaves the tree.
pub fn join(directory: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in directory.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}
