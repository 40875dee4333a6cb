//! A directory that stands in for a Flux source.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use walkdir::WalkDir;

use super::ignore::Rules;
use crate::api::{Failure, ObjectId, Reason, SourceKind};
use crate::files::pattern::directory_and_name;
use crate::files::{ByPath, File, Files, Pattern};
use crate::render::Limits;
use crate::values::{self, Node};
use crate::workspace::disk::{self, Earlier};
use crate::workspace::memo::Memo;

/// `NAME=DIR`, where NAME is `name`, `Kind/name`, `namespace/name` or `Kind/namespace/name`.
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
    /// How exactly this names the source, if it does.
    pub fn fit(&self, id: &ObjectId) -> Option<u8> {
        match self.name.split('/').collect::<Vec<_>>()[..] {
            [name] if name == id.name => Some(0),
            [kind, name] if kind == id.kind && name == id.name => Some(1),
            [namespace, name] if namespace == id.namespace && name == id.name => Some(2),
            _ => (self.name == id.to_string()).then_some(3),
        }
    }
}

/// What a source of one kind, with one `spec.ignore`, has of a directory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub kind: String,
    pub ignore: String,
}

pub struct Checkout {
    pub stand_in: StandIn,
    /// What stands in for some of the directory's files. `None` hides one.
    replaced: BTreeMap<String, Option<File>>,
    views: Memo<View, Result<Arc<Artifact>, Failure>>,
}

struct Artifact {
    /// The directory under which a packaged chart has its files, with its slash.
    top: String,
    paths: ByPath<()>,
    rules: Rules,
    /// `None` for a file that the rules exclude.
    read: Mutex<HashMap<String, Option<File>>>,
}

impl Checkout {
    pub fn new(stand_in: StandIn) -> Result<Self, Failure> {
        if !stand_in.directory.is_dir() {
            let StandIn { name, directory } = stand_in;
            let message =
                format!("{} is not a directory; correct the source {name}", directory.display());
            return Err(Failure::new(Reason::SourceNotFound, message));
        }
        Ok(Self { stand_in, replaced: BTreeMap::new(), views: Memo::default() })
    }

    /// The same directory before some changes.
    pub fn before(self: &Arc<Self>, earlier: &Earlier) -> Arc<Self> {
        let replaced = earlier.under(&self.stand_in.directory);
        if replaced.is_empty() {
            return self.clone();
        }
        Arc::new(Self { stand_in: self.stand_in.clone(), replaced, views: Memo::default() })
    }

    /// Every file, whatever Flux would ignore.
    pub fn paths(&self) -> Result<BTreeSet<String>, Failure> {
        let root = &self.stand_in.directory;
        let mut paths = BTreeSet::new();
        let walk = WalkDir::new(root).into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || entry.file_name() != ".git") {
            let entry = entry.map_err(|error| unreadable(root, error))?;
            let path = entry.path().strip_prefix(root).ok().and_then(Path::to_str);
            paths.extend(
                path.filter(|_| entry.file_type().is_file())
                    .map(|path| path.replace(std::path::MAIN_SEPARATOR, "/")),
            );
        }
        for (path, file) in &self.replaced {
            _ = if file.is_some() { paths.insert(path.clone()) } else { paths.remove(path) };
        }
        Ok(paths)
    }

    /// The files that stacks have asked for and got so far.
    pub fn paths_read(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for artifact in self.views.values().into_iter().flatten() {
            let read = artifact.read.lock();
            let got = read.iter().filter(|(_, file)| file.is_some());
            paths.extend(got.map(|(path, _)| path[artifact.top.len()..].to_owned()));
        }
        paths
    }

    pub fn read(&self, path: &str, limits: &Limits) -> Result<File, Failure> {
        if let Some(Some(file)) = self.replaced.get(path) {
            return Ok(file.clone());
        }
        let path = self.stand_in.directory.join(path);
        disk::read(&path, limits.max_file_size).map_err(|error| unreadable(&path, error))
    }

    pub fn is_used(&self) -> bool {
        !self.views.values().is_empty()
    }

    /// The matches, each read once however many stacks ask.
    pub(super) fn files(
        &self,
        view: View,
        patterns: &[Pattern],
        limits: &Limits,
    ) -> Result<Files, Failure> {
        let artifact =
            self.views.get(&view, || Artifact::open(self, &view, limits).map(Arc::new))?;
        let mut files = BTreeMap::new();
        for pattern in patterns {
            let matches = (artifact.paths.matching(pattern)).filter_map(|(path, ())| {
                Some((path, artifact.file(self, path, limits).transpose()?))
            });
            // One more than a stack may read is enough for it to be refused.
            for (path, file) in matches.take(limits.max_files.saturating_add(1)) {
                files.insert(path.to_owned(), file?);
            }
        }
        Ok(files.into())
    }
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::ArtifactFailed, format!("cannot read {}: {error}", path.display()))
}

impl Artifact {
    fn open(checkout: &Checkout, view: &View, limits: &Limits) -> Result<Self, Failure> {
        let paths = checkout.paths()?;
        let is = |kind: SourceKind| view.kind == kind.as_str();
        let has_defaults = is(SourceKind::GitRepository) || is(SourceKind::OCIRepository);
        let is_chart = is(SourceKind::HelmChart) && paths.contains("Chart.yaml");
        let holds_rules = |(directory, name): &(&str, &str)| match *name {
            ".sourceignore" => has_defaults || directory.is_empty() && is(SourceKind::Bucket),
            ".helmignore" => is_chart && directory.is_empty(),
            _ => false,
        };
        let mut texts = Vec::new();
        let split = paths.iter().map(|path| directory_and_name(path));
        for (directory, name) in split.filter(holds_rules) {
            let file =
                checkout.read(format!("{directory}/{name}").trim_start_matches('/'), limits)?;
            texts.push((directory, String::from_utf8_lossy(&file.bytes).into_owned()));
        }
        texts.sort();
        texts.push(("", view.ignore.clone()));
        let rules = Rules::new(&texts, has_defaults);

        let top = if is_chart { chart_directory(checkout, limits)? } else { String::new() };
        let paths = paths.iter().map(|path| (format!("{top}{path}"), ())).collect();
        Ok(Self { top, paths, rules, read: Mutex::default() })
    }

    fn file(
        &self,
        checkout: &Checkout,
        path: &str,
        limits: &Limits,
    ) -> Result<Option<File>, Failure> {
        if let Some(known) = self.read.lock().get(path) {
            return Ok(known.clone());
        }
        let relative = &path[self.top.len()..];
        let file = (!self.rules.excludes(relative)).then(|| checkout.read(relative, limits));
        Ok(self.read.lock().entry(path.to_owned()).or_insert(file.transpose()?).clone())
    }
}

fn chart_directory(checkout: &Checkout, limits: &Limits) -> Result<String, Failure> {
    let path = checkout.stand_in.directory.join("Chart.yaml");
    let origin = Arc::new(values::Origin { source: String::new(), file: disk::name(&path) });
    let chart =
        values::parse(&checkout.read("Chart.yaml", limits)?.bytes, origin, false, limits.tree())?;
    let name = chart.get("name").and_then(Node::as_str);
    name.map(|name| format!("{name}/")).ok_or_else(|| unreadable(&path, "the chart has no name"))
}
