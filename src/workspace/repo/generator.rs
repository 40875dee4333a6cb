//! An ArtifactGenerator copies files into a new artifact, as source-watcher does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::tree::{Blob, Tree, join};
use super::unit::Object;
use super::{absent, invalid, items, text};
use crate::api::{Failure, Format, ObjectId};
use crate::files::File;
use crate::files::pattern::{directory_and_name, wildcard};
use crate::render::emit_within;
use crate::values::{self, Node};
use crate::workspace::local::artifact::Content;
use crate::workspace::local::manifests::{MAX_BYTES, TREE_LIMITS};

type Files = BTreeMap<String, Arc<Blob>>;
/// This finds the tree of the source that has an alias.
type Sources<'a> = &'a dyn Fn(&str) -> Result<Arc<Tree>, Failure>;

pub struct Copy {
    pub source: Arc<Tree>,
    from: String,
    to: String,
    exclude: Vec<String>,
    strategy: String,
}

/// The result is `None` if the generator makes no such artifact.
pub fn copies(
    Object { id: own, node: generator, .. }: &Object,
    id: &ObjectId,
    sources: Sources,
) -> Result<Option<Vec<Copy>>, Failure> {
    let mut artifacts = items(generator, "spec.artifacts").iter();
    if own.namespace != id.namespace && artifacts.all(|it| text(it, "namespace").is_empty()) {
        return Ok(None);
    }
    for captures in captures(text(generator, "spec.pathPattern"), sources)? {
        let fill =
            |text: &str| captures.iter().fold(text.to_owned(), |it, (a, b)| it.replace(a, b));
        let is_named = |artifact: &&Node| {
            let [namespace, name] =
                ["namespace", "name"].map(|key| fill(text(artifact, key)).to_lowercase());
            name == id.name
                && *(if namespace.is_empty() { &own.namespace } else { &namespace }) == id.namespace
        };
        let Some(artifact) = items(generator, "spec.artifacts").iter().find(is_named) else {
            continue;
        };
        let copy = |copy: &Node| {
            let (from, to) = (fill(text(copy, "from")), fill(text(copy, "to")));
            let ((alias, from), (_, to)) = (split_alias(&from)?, split_alias(&to)?);
            Ok(Copy {
                source: sources(alias)?,
                from: from.to_owned(),
                to: format!("/{to}"),
                exclude: items(copy, "exclude").iter().filter_map(Node::as_str).map(fill).collect(),
                strategy: text(copy, "strategy").to_owned(),
            })
        };
        return items(artifact, "copy").iter().map(copy).collect::<Result<_, _>>().map(Some);
    }
    Ok(None)
}

fn split_alias(path: &str) -> Result<(&str, &str), Failure> {
    let parts = path.strip_prefix('@').and_then(|rest| rest.split_once('/'));
    parts.ok_or_else(|| invalid(format!("write {path:?} as @alias/path")))
}

/// Each directory that matches a `pathPattern` gives a name for every `{capture}` in it.
fn captures(pattern: &str, sources: Sources) -> Result<BTreeSet<Vec<(String, String)>>, Failure> {
    if pattern.is_empty() {
        return Ok(BTreeSet::from([Vec::new()]));
    }
    let (alias, pattern) = split_alias(pattern)?;
    let (tree, parts) = (sources(alias)?, Vec::from_iter(pattern.split_terminator('/')));
    let captured = |path: &str| {
        let (mut names, mut found) = (directory_and_name(path).0.split_terminator('/'), Vec::new());
        for part in &parts {
            match names.next()? {
                name if part.starts_with('{') => found.push((part.to_string(), name.to_owned())),
                name if !matches(part, name) => return None,
                _ => {}
            }
        }
        Some(found)
    };
    Ok(tree.below("").filter_map(|(path, _)| captured(path)).collect())
}

pub fn run(copies: &[Copy]) -> Result<Tree, Failure> {
    let mut files = Files::new();
    for copy in copies {
        copy.run(&mut files)
            .map_err(|failure| failure.at(format_args!("copy of {}", copy.from)))?;
    }
    let first = copies.first().ok_or_else(|| invalid("an artifact has no copy; add one"))?;
    Ok(first.source.of_copies(files))
}

impl Copy {
    fn run(&self, files: &mut Files) -> Result<(), Failure> {
        let has_class = |pattern: &String| pattern.contains(['[', '{']);
        if self.strategy == "Extract" || self.exclude.iter().chain([&self.from]).any(has_class) {
            return Err(absent("valfold follows neither Extract nor a pattern with [ or {"));
        }
        let from = join("", &self.from).ok_or_else(|| invalid("it leaves the source"))?;
        let parts = Vec::from_iter(from.split_terminator('/'));
        let fixed = parts.iter().take_while(|part| !part.contains(['*', '?'])).count();
        let (base, is_glob) = (parts[..fixed].join("/"), fixed < parts.len());
        let is_directory = |to: String| {
            let to = format!("{to}/");
            files.range(to.clone()..).next().is_some_and(|(path, _)| path.starts_with(&to))
        };
        // This much of each path is left behind.
        let dropped = match from.strip_suffix("/**") {
            Some(directory) if directory == base => base.len(),
            _ if is_glob => 0,
            _ => directory_and_name(&from).0.len(),
        };
        let is_renamed = self.source.get(&from).is_some()
            && !self.to.ends_with('/')
            && !join("", &self.to).is_some_and(is_directory);
        let single = self.source.get(&from).map(|blob| (from.as_str(), blob));
        let mut is_empty = true;
        for (path, blob) in self.source.below(&base).chain(single) {
            // In `from`, even `**` is one name. A directory that matches is copied whole.
            let names = Vec::from_iter(path.split('/'));
            let is_match = parts.iter().zip(&names).all(|(part, name)| matches(part, name));
            if names.len() < parts.len() || !is_match {
                continue;
            }
            is_empty = false;
            let mut within = (parts.len().max(1)..=names.len()).map(|end| &names[..end]);
            if within.any(|it| self.excludes(it) || self.excludes(&it[fixed..])) {
                continue;
            }
            let to = join(&self.to, if is_renamed { "" } else { &path[dropped..] });
            let to = to.ok_or_else(|| invalid("it leaves the artifact"))?;
            let merges = self.strategy == "Merge" && names.len() == parts.len();
            let earlier = files.get(&to).filter(|_| merges);
            let blob = earlier.map_or_else(|| Ok(blob.clone()), |earlier| merge(earlier, blob))?;
            files.insert(to, blob);
        }
        if is_empty { Err(invalid("no file matches; correct the path")) } else { Ok(()) }
    }

    fn excludes(&self, names: &[&str]) -> bool {
        self.exclude.iter().any(|pattern| match Vec::from_iter(pattern.split('/')).as_slice() {
            [name] => names.last().is_some_and(|last| matches(name, last)),
            parts => wildcard(parts, names, |part| *part == "**", |a, b| matches(a, b)),
        })
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    wildcard(pattern.as_bytes(), name.as_bytes(), |it| *it == b'*', |a, b| a == b || *a == b'?')
}

fn merge(earlier: &Arc<Blob>, later: &Arc<Blob>) -> Result<Arc<Blob>, Failure> {
    let read = |blob: &Blob| match &blob.merged {
        Some((merged, _)) => Ok::<_, Failure>(merged.clone()),
        None => Ok(values::parse(&blob.file()?.bytes, blob.origin.clone(), false, TREE_LIMITS)?),
    };
    let mut merged = read(earlier)?;
    values::merge(&mut merged, &read(later)?, &[])?;
    let text = emit_within(&merged, Format::Yaml, MAX_BYTES as usize);
    let file = File::new(text.map_err(|error| invalid(error.to_string()))?);
    Ok(Blob::new(Content::Downloaded(file), Some((merged, [earlier.clone(), later.clone()]))))
}
