//! The base is the manifests and checkouts before the change. It knows which changed files nothing
//! reads.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Args;
use super::git::Repository;
use crate::cli::manifests::{self, Session};
use crate::cli::{Error, streams};
use crate::render::Limits;
use crate::workspace::disk::{self, Earlier};
use crate::workspace::local::Checkout;

pub struct Base {
    pub earlier: Earlier,
    pub checkouts: Vec<Arc<Checkout>>,
    /// With `--base-manifests`, the files that manifests were built from count as read.
    has_built_manifests: bool,
    /// This is the root of the Git checkout, if `--base` names a revision.
    root: Option<PathBuf>,
    /// Each pair is a `--source` and the `--base-source` of its name.
    pairs: Vec<[Arc<Checkout>; 2]>,
}

impl Base {
    pub fn new(args: &Args, session: &Session) -> Result<Self, Error> {
        let repository =
            args.base.as_deref().map(|base| Repository::at(Path::new("."), base)).transpose()?;
        let earlier = repository.as_ref().map(Repository::earlier).transpose()?.unwrap_or_default();
        let root = repository.map(|repository| repository.root);
        if let Some(root) = &root {
            check_reach(args, root, &earlier)?;
        }

        let mut checkouts = manifests::checkouts(&args.base_source)?;
        let mut pairs = Vec::new();
        for now in &session.checkouts {
            let named = &checkouts[..args.base_source.len()];
            match named.iter().rfind(|base| base.stand_in.name == now.stand_in.name) {
                Some(base) => pairs.push([now.clone(), base.clone()]),
                None if args.is_against_cluster() => {}
                None => checkouts.push(now.before(&earlier)),
            }
        }
        // Of two that fit a source equally, the later is taken.
        checkouts.rotate_left(args.base_source.len());
        let has_built_manifests = !args.base_manifests.is_empty();
        Ok(Self { earlier, checkouts, has_built_manifests, root, pairs })
    }

    /// A `--base-source` that nothing read would make any change look like none.
    pub fn check_use(&self, args: &Args) -> Result<(), Error> {
        let mut named = self.checkouts.iter().rev().take(args.base_source.len());
        let is_paired =
            |base: &Arc<Checkout>| self.pairs.iter().any(|it| Arc::ptr_eq(&it[1], base));
        named.find(|base| !base.is_used() && !is_paired(base)).map_or(Ok(()), |unused| {
            let name = &unused.stand_in.name;
            Err(Error::Message(format!(
                "no stack read --base-source {name}; name it as in --source"
            )))
        })
    }

    /// The result is true if anything under these paths may have been different.
    pub fn touches(&self, paths: &[PathBuf]) -> bool {
        // A link may lead from a directory to any file.
        !self.earlier.files.is_empty()
            && paths.iter().any(|path| path.is_dir() || self.earlier.of(path).is_some())
    }

    fn is_manifest(&self, path: &Path) -> bool {
        let earlier = self.earlier.files.get(path).cloned().flatten();
        let file = earlier.or_else(|| disk::read(path, Limits::default().max_file_size).ok());
        let starts_object = |line: &[u8]| line.starts_with(b"apiVersion:");
        file.is_some_and(|file| file.bytes.split(|byte| *byte == b'\n').any(starts_object))
    }

    /// Both sides must have been rendered. `manifest_files` are the files that held objects.
    pub fn unread(
        &self,
        session: &Session,
        manifest_files: &BTreeSet<String>,
    ) -> Result<Vec<String>, Error> {
        let mut read: BTreeSet<PathBuf> =
            manifest_files.iter().map(|it| canonical(it.as_ref())).collect();
        for checkout in session.checkouts.iter().chain(&self.checkouts) {
            let root = canonical(&checkout.stand_in.directory);
            read.extend(checkout.paths_taken().iter().map(|path| root.join(path)));
        }
        let in_git = self.earlier.files.keys().filter(|path| !read.contains(*path));
        let in_git = in_git.filter(|path| !(self.has_built_manifests && self.is_manifest(path)));
        let in_git = in_git.filter_map(|path| path.strip_prefix(self.root.as_ref()?).ok());
        let mut unread: BTreeSet<String> = in_git.map(|path| path.display().to_string()).collect();

        let limits = &session.engine.limits;
        for sides in &self.pairs {
            let roots = sides.each_ref().map(|side| canonical(&side.stand_in.directory));
            let now = BTreeSet::from_iter(sides[0].paths()?);
            let before = BTreeSet::from_iter(sides[1].paths()?);
            for path in now.union(&before) {
                if roots.iter().any(|root| read.contains(&root.join(path))) {
                    continue;
                }
                let is_same = now.contains(path)
                    && before.contains(path)
                    && sides[0].read(path, limits)?.hash == sides[1].read(path, limits)?.hash;
                if !is_same {
                    let shown = sides[0].stand_in.directory.join(path);
                    unread.insert(shown.strip_prefix(".").unwrap_or(&shown).display().to_string());
                }
            }
        }
        Ok(unread.into_iter().collect())
    }
}

/// This also works for a file that is gone, perhaps with its directory.
fn canonical(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let resolve = |ancestor: &Path| {
        Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?))
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.clone())
}

/// `--base` can only speak of files in the checkout.
fn check_reach(args: &Args, root: &Path, earlier: &Earlier) -> Result<(), Error> {
    let clusters = args.clusters.iter().map(|cluster| &cluster.directory);
    let manifests = Vec::from_iter(args.inputs.manifests.iter().chain(clusters));
    for path in manifests.iter().filter(|path| matches!(earlier.of(path), Some(None))) {
        if args.base_manifests.is_empty() {
            streams::warn(format_args!(
                "{} is new, so its stacks are too; if it is built, pass --base-manifests or pipe it in",
                path.display()
            ));
        }
    }
    let sources = args.inputs.sources.iter().map(|source| &source.directory);
    let mut paths = sources.chain(manifests).filter(|path| !disk::is_stdin(path));
    if paths.any(|path| canonical(path).starts_with(root)) {
        return Ok(());
    }
    Err(Error::Message(format!(
        "--base compares the checkout {}, which holds none of the manifests or sources; run it in \
         the one that changed",
        root.display()
    )))
}
