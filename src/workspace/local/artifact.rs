//! An artifact is built from a checkout as Flux would build it, with a note of what is left out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;
use walkdir::WalkDir;

use super::checkout::{Checkout, Entry, SOURCE_IGNORE};
use super::ignore::Rules;
use crate::api::{Failure, ObjectId, Reason, SourceKind};
use crate::files::pattern::{directory_and_name, matches_name, normalise};
use crate::files::{ByPath, File, Files, Pattern};
use crate::render::Limits;
use crate::values::{self, Node, Origin};

/// A symlink may lead to a tree of any size, so the search behind it ends here.
const MOST_BEHIND_A_LINK: usize = 100_000;

/// Many sources may share a checkout, so an artifact filters its listing instead of copying it.
pub struct Artifact {
    checkout: Arc<Checkout>,
    /// The artifact has those files of the checkout whose path starts with one of these.
    prefixes: Vec<String>,
    /// These files come from another source, or lie under a chart's name.
    added: ByPath<Content>,
    gaps: BTreeMap<String, Gap>,
    rules: Rules,
}

/// A tree holds the whole of an artifact that another includes.
#[derive(Default)]
pub struct Tree {
    files: Vec<(String, Content)>,
    gaps: BTreeMap<String, Gap>,
}

#[derive(Clone)]
pub enum Content {
    OnDisk(Arc<Checkout>, String),
    Downloaded(File),
}

/// A gap is a path at or below which the files on the disk are not the artifact's.
#[derive(Clone)]
enum Gap {
    LeftOut {
        on_disk: PathBuf,
        why: &'static str,
    },
    /// Flux would have files here that are not at hand.
    Unknown(Failure),
}

impl Content {
    pub fn read(&self, limits: &Limits) -> Result<File, Failure> {
        match self {
            Self::OnDisk(checkout, path) => checkout.read(path, limits),
            Self::Downloaded(file) => Ok(file.clone()),
        }
    }

    fn text(&self, limits: &Limits) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&self.read(limits)?.bytes).into_owned())
    }
}

impl From<&Files> for Tree {
    fn from(files: &Files) -> Self {
        let file = |(path, file): (&str, &File)| (path.into(), Content::Downloaded(file.clone()));
        Self { files: files.iter().map(file).collect(), ..Self::default() }
    }
}

impl Artifact {
    /// `spec` is null if the source's manifest is not at hand.
    pub fn build(
        checkout: &Arc<Checkout>,
        id: &ObjectId,
        spec: &Json,
        limits: &Limits,
        included: impl Fn(&ObjectId) -> Result<Tree, Failure>,
    ) -> Result<Self, Failure> {
        let sparse = Vec::from_iter(items(&spec["sparseCheckout"]).filter_map(Json::as_str));
        // Flux compares text, so `apps` also keeps `apps-old/` and `apps.yaml`. A Bucket's `prefix`
        // works the same way.
        let prefixes = sparse.iter().map(|path| path.strip_prefix("./").unwrap_or(path).to_owned());
        let whole = sparse.is_empty().then(|| text(&spec["prefix"]).to_owned());
        let mut artifact = Self {
            checkout: checkout.clone(),
            prefixes: prefixes.chain(whole).collect(),
            added: ByPath::default(),
            gaps: BTreeMap::new(),
            rules: Rules::Flux(Vec::new()),
        };
        artifact.find_gaps(id, spec)?;
        if id.kind == SourceKind::HelmChart.as_str() {
            return artifact.packaged(limits);
        }
        for path in sparse {
            let directory = inside(id, path)?;
            if !artifact.has(&directory)? && !artifact.gaps.contains_key(&directory) {
                return Err(unbuildable(id, format!("sparseCheckout names the absent {path}")));
            }
        }
        for include in items(&spec["include"]) {
            let source = id.sibling(text(&include["repository"]["name"]));
            let to = Some(text(&include["toPath"])).filter(|to| !to.is_empty());
            let to = inside(id, to.unwrap_or(&source.name))?;
            let tree = included(&source);
            artifact.include(id, tree, &inside(id, text(&include["fromPath"]))?, to)?;
        }
        if spec["layerSelector"]["operation"] != "copy" {
            artifact.rules = artifact.read_rules(id, text(&spec["ignore"]), limits)?;
        }
        Ok(artifact)
    }

    /// The matches come with a warning for each symlink or submodule that would have had some.
    pub fn files(
        &self,
        patterns: &[Pattern],
        limits: &Limits,
    ) -> Result<(Files, Vec<String>), Failure> {
        let (mut files, mut warnings) = (BTreeMap::new(), Vec::new());
        for pattern in patterns {
            let prefix = pattern.prefix();
            let above = parents(prefix).filter_map(|parent| self.gaps.get_key_value(parent));
            let below = self.gaps.range(prefix.to_owned()..);
            let gaps = above.chain(below.take_while(|(path, _)| path.starts_with(prefix)));
            for (path, gap) in gaps.filter(|(path, _)| may_reach(pattern, path)) {
                match gap {
                    Gap::Unknown(failure) => return Err(failure.clone()),
                    Gap::LeftOut { on_disk, why } if self.would_match(pattern, path, on_disk) => {
                        warnings.push(format!("{path} is {why}"));
                    }
                    Gap::LeftOut { .. } => {}
                }
            }
            let mut meant = 0;
            for (path, content) in self.matching(pattern)? {
                // One more than a stack may read is enough for it to be refused.
                if meant > limits.max_files {
                    break;
                }
                meant += usize::from(pattern.means(&path));
                let file = match content {
                    Content::OnDisk(checkout, path) => checkout.take(&path, limits)?,
                    Content::Downloaded(file) => file,
                };
                files.insert(path, file);
            }
        }
        Ok((files.into(), warnings))
    }

    pub fn contents(&self) -> Result<Vec<(String, Content)>, Failure> {
        Ok(self.matching(&Pattern::new("**")?)?.collect())
    }

    pub fn to_tree(&self) -> Result<Tree, Failure> {
        Ok(Tree { files: self.contents()?, gaps: self.gaps.clone() })
    }

    /// Flux would have files at each of these paths that are not at hand, for the reason given.
    pub fn unknown(&self) -> impl Iterator<Item = (&str, &Failure)> {
        self.gaps.iter().filter_map(|(path, gap)| match gap {
            Gap::Unknown(failure) => Some((path.as_str(), failure)),
            Gap::LeftOut { .. } => None,
        })
    }

    /// The result is an artifact of these files alone.
    pub fn with_only(&self, added: ByPath<Content>) -> Self {
        let (checkout, rules) = (self.checkout.clone(), Rules::Flux(Vec::new()));
        Self { checkout, prefixes: Vec::new(), added, gaps: BTreeMap::new(), rules }
    }

    fn matching<'a>(
        &'a self,
        pattern: &'a Pattern,
    ) -> Result<impl Iterator<Item = (String, Content)>, Failure> {
        let own = self.checkout.listing()?.files.matching(pattern).map(|(path, ())| path);
        let own = own.filter(|path| self.is_cloned(path) && self.added.get(path).is_none());
        let added = self.added.matching(pattern).map(|(path, it)| (path.to_owned(), it.clone()));
        let all = own.map(|path| (path.to_owned(), self.on_disk(path))).chain(added);
        Ok(all.filter(|(path, _)| !self.rules.exclude(path)))
    }

    fn on_disk(&self, path: &str) -> Content {
        Content::OnDisk(self.checkout.clone(), path.to_owned())
    }

    /// Flux's clone lacks what is outside the sparse checkout or inside a gap.
    fn is_cloned(&self, path: &str) -> bool {
        self.prefixes.iter().any(|prefix| path.starts_with(prefix))
            && !parents(path).any(|parent| self.gaps.contains_key(parent))
    }

    /// The result is true if there is a file at or below `path`, before any is ignored.
    fn has(&self, path: &str) -> Result<bool, Failure> {
        let is_inside = |file: &&str| Path::new(file).starts_with(path);
        let mut own = self.checkout.paths()?.filter(is_inside);
        Ok(own.any(|file| self.is_cloned(file)) || self.added.paths().any(|it| is_inside(&it)))
    }

    fn would_match(&self, pattern: &Pattern, path: &str, on_disk: &Path) -> bool {
        let is_taken =
            |path: &str| pattern.matches(path) && pattern.means(path) && !self.rules.exclude(path);
        if !on_disk.is_dir() {
            return is_taken(path);
        }
        let name = |found: &Path| {
            let rest = found.strip_prefix(on_disk).unwrap_or(found);
            format!("{path}/{}", rest.display())
        };
        let walk = WalkDir::new(on_disk).min_depth(1).follow_links(true).into_iter();
        (walk.filter_entry(|found| may_reach(pattern, &name(found.path()))))
            .take(MOST_BEHIND_A_LINK)
            .flatten()
            .any(|found| found.file_type().is_file() && is_taken(&name(found.path())))
    }

    fn find_gaps(&mut self, id: &ObjectId, spec: &Json) -> Result<(), Failure> {
        let is_git = id.kind == SourceKind::GitRepository.as_str();
        let no_submodules = if !is_git || spec.is_null() {
            None
        } else if items(&spec["sparseCheckout"]).next().is_some() {
            Some("a submodule, which Flux leaves out of a sparseCheckout")
        } else {
            (spec["recurseSubmodules"] != true)
                .then_some("a submodule, which Flux leaves out without recurseSubmodules")
        };
        for (path, entry) in &self.checkout.listing()?.others {
            let on_disk = self.checkout.stand_in.directory.join(path);
            let gap = match (entry, no_submodules) {
                _ if !self.is_cloned(path) => continue,
                (Entry::Symlink, _) if is_git => {
                    Gap::LeftOut { on_disk, why: "a symlink, which Flux leaves out" }
                }
                (Entry::Symlink, _) => {
                    Gap::LeftOut { on_disk, why: "a symlink, which --source does not follow" }
                }
                (_, Some(why)) => Gap::LeftOut { on_disk, why },
                (Entry::UnfetchedSubmodule, None) if is_git && !spec.is_null() => {
                    let message = format!(
                        "the submodule {} of {id} lacks this revision; fetch it with git submodule \
                         update --init --recursive",
                        on_disk.display()
                    );
                    Gap::Unknown(Failure::new(Reason::SourceNotFound, message))
                }
                _ => continue,
            };
            self.gaps.insert(path.clone(), gap);
        }
        Ok(())
    }

    /// Flux moves the included path into its clone, where it can replace a file but no directory.
    fn include(
        &mut self,
        id: &ObjectId,
        tree: Result<Tree, Failure>,
        from: &str,
        to: String,
    ) -> Result<(), Failure> {
        let is_occupied = self.has(&to)?;
        let tree = match tree {
            Ok(tree) => tree,
            // The user has put the included files in place.
            Err(_) if is_occupied => return Ok(()),
            Err(failure) => {
                let failure = failure.at(format_args!("{id} includes {to}"));
                self.gaps.insert(to, Gap::Unknown(failure));
                return Ok(());
            }
        };
        let moved = |path: &str| {
            let rest = Path::new(path).strip_prefix(from).ok()?;
            normalise(&format!("{to}/{}", rest.display()))
        };
        let files = tree.files.into_iter().filter_map(|(path, it)| Some((moved(&path)?, it)));
        let gaps = tree.gaps.into_iter().filter_map(|(path, gap)| match gap {
            Gap::Unknown(_) if Path::new(from).starts_with(&path) => Some((to.clone(), gap)),
            _ => Some((moved(&path)?, gap)),
        });
        let (mut files, gaps) = (BTreeMap::from_iter(files), Vec::from_iter(gaps));
        if files.is_empty() && gaps.is_empty() {
            return Err(unbuildable(id, format!("an include's fromPath names the absent {from}")));
        }
        if is_occupied && !files.contains_key(&to) {
            return Err(unbuildable(id, format!("an include's toPath names the existing {to}")));
        }
        for (path, content) in self.added.iter() {
            files.entry(path.to_owned()).or_insert_with(|| content.clone());
        }
        self.added = files.into();
        self.gaps.extend(gaps);
        Ok(())
    }

    /// Ignore files count only if they are in the clone, and those that are included count too. A
    /// Bucket has only the one at its root, whatever its prefix.
    fn read_rules(&self, id: &ObjectId, of_spec: &str, limits: &Limits) -> Result<Rules, Failure> {
        let is = |kind: SourceKind| id.kind == kind.as_str();
        let has_defaults = is(SourceKind::GitRepository) || is(SourceKind::OCIRepository);
        let own = self.checkout.listing()?.ignore_files.iter();
        let own = own.filter(|path| is(SourceKind::Bucket) || self.is_cloned(path));
        let own = own.map(|path| (path.as_str(), self.on_disk(path)));
        let added =
            self.added.iter().filter(|(path, _)| directory_and_name(path).1 == SOURCE_IGNORE);
        let mut texts = BTreeMap::new();
        for (path, content) in own.chain(added.map(|(path, content)| (path, content.clone()))) {
            if has_defaults || is(SourceKind::Bucket) && path == SOURCE_IGNORE {
                texts.insert(path.trim_end_matches(SOURCE_IGNORE).into(), content.text(limits)?);
            }
        }
        let texts = texts.into_iter().chain([(String::new(), of_spec.to_owned())]);
        Ok(Rules::of_flux(&Vec::from_iter(texts), has_defaults))
    }

    /// A packaged chart has its files under its name. A directory that is no chart stays as it is.
    fn packaged(self, limits: &Limits) -> Result<Self, Failure> {
        let files = &self.checkout.listing()?.files;
        if files.get("Chart.yaml").is_none() {
            return Ok(self);
        }
        let file = self.checkout.stand_in.directory.join("Chart.yaml").display().to_string();
        let origin = Arc::new(Origin { source: String::new(), file });
        let chart = self.checkout.read("Chart.yaml", limits)?;
        let chart = values::parse(&chart.bytes, origin.clone(), false, limits.tree())?;
        let name = chart.get("name").and_then(Node::as_str).ok_or_else(|| {
            Failure::new(Reason::ArtifactFailed, "the chart has no name").at(&origin)
        })?;
        let text = files.get(".helmignore").map(|()| self.on_disk(".helmignore").text(limits));
        let rules = Rules::of_helm(&text.transpose()?.unwrap_or_default());
        let added = files.paths().filter(|path| !rules.exclude(path));
        let added = added.map(|path| (format!("{name}/{path}"), self.on_disk(path))).collect();
        let gaps = self.gaps.into_iter().map(|(path, gap)| (format!("{name}/{path}"), gap));
        Ok(Self { added, gaps: gaps.collect(), prefixes: Vec::new(), ..self })
    }
}

/// A pattern reaches a path if it could match that or something below it.
fn may_reach(pattern: &Pattern, path: &str) -> bool {
    let mut parts = pattern.as_str().split('/');
    for name in path.split_terminator('/') {
        match parts.next() {
            Some("**") => return true,
            Some(part) if matches_name(part, name) => {}
            _ => return pattern.matches(path),
        }
    }
    true
}

/// The root counts as the first parent.
fn parents(path: &str) -> impl Iterator<Item = &str> {
    std::iter::once("").chain(path.match_indices('/').map(|(end, _)| &path[..end]))
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn text(field: &Json) -> &str {
    field.as_str().unwrap_or_default()
}

fn inside(id: &ObjectId, path: &str) -> Result<String, Failure> {
    normalise(path.trim_start_matches('/'))
        .ok_or_else(|| unbuildable(id, format!("{path} leaves the repository")))
}

fn unbuildable(id: &ObjectId, why: String) -> Failure {
    let message = format!("Flux cannot build the artifact of {id}: {why}; correct the source");
    Failure::new(Reason::SourceNotReady, message)
}
