//! A repository's clusters are found by the paths that they sync.

use std::collections::{BTreeMap, BTreeSet};

use super::recipe::Recipe;
use super::sources::referred;
use super::tree::{Tree, join};
use super::{Repository, field, text};
use crate::api::{Failure, ObjectId, names};
use crate::files::pattern::directory_and_name;
use crate::values::{self, Node};
use crate::workspace::local::manifests::TREE_LIMITS;

const FLUX_SYSTEM: &str = "flux-system";
pub const KUSTOMIZE_API: &str = "kustomize.toolkit.fluxcd.io/v";
/// These directories say nothing about which cluster lies below them.
const GENERIC: [&str; 8] =
    ["cluster", "clusters", "config", "flux", "flux-system", "gitops", "k8s", "kubernetes"];

#[derive(Clone)]
pub struct Root {
    pub name: String,
    pub path: String,
    /// This Kustomization syncs the path from this source.
    pub(super) id: ObjectId,
    pub(super) source: ObjectId,
}

impl Root {
    /// The cluster syncs the path as `flux bootstrap` would have it do.
    pub fn new(name: &str, path: &str) -> Self {
        Self {
            name: name.to_owned(),
            path: join("", path).unwrap_or_else(|| path.to_owned()),
            id: ObjectId::new(names::KUSTOMIZATION, FLUX_SYSTEM, FLUX_SYSTEM),
            source: ObjectId::new("GitRepository", FLUX_SYSTEM, FLUX_SYSTEM),
        }
    }

    fn of_kustomization(kustomization: &Node, path: &str) -> Self {
        let plain = Self::new("", path);
        let metadata = field(kustomization, "metadata").unwrap_or(kustomization);
        let id = referred(metadata, FLUX_SYSTEM);
        let source = field(kustomization, "spec.sourceRef").map(|it| referred(it, &id.namespace));
        let id = ObjectId::new(names::KUSTOMIZATION, &id.namespace, &id.name);
        Self { id, source: source.unwrap_or_else(|| plain.source.clone()), ..plain }
    }

    /// Both the Flux Operator's FluxInstance and its chart's values have this `sync`.
    fn of_operator(sync: &Node) -> Option<Self> {
        let plain = Self::new("", field(sync, "path")?.as_str()?);
        let name = field(sync, "name").and_then(Node::as_str).unwrap_or(FLUX_SYSTEM);
        let kind = field(sync, "kind").and_then(Node::as_str).unwrap_or(&plain.source.kind);
        let source = ObjectId::new(kind, FLUX_SYSTEM, name);
        Some(Self { id: plain.id.sibling(name), source, ..plain })
    }
}

impl Repository {
    /// This is false for a revision from before the cluster's directory.
    pub fn has(&self, root: &Root) -> bool {
        self.whole_tree(&root.source).is_ok_and(|tree| tree.is_directory(&root.path))
    }

    /// The roots are in order of their paths. A name depends on its own path alone, if it can, so
    /// that a new cluster renames no other.
    pub fn roots(&self) -> Result<Vec<Root>, Failure> {
        let tree = self.whole_tree(&Root::new("", "").source)?;
        let by_path = find(&tree).into_iter().rev().map(|root| (root.path.clone(), root));
        let mut roots = Vec::from_iter(BTreeMap::from_iter(by_path).into_values());
        let short = Vec::from_iter(roots.iter().map(|root| {
            let parts = Vec::from_iter(root.path.split('/').filter(|it| !GENERIC.contains(it)));
            Some(parts.join("-")).filter(|name| !name.is_empty()).unwrap_or("cluster".into())
        }));
        for (root, name) in roots.iter_mut().zip(&short) {
            let is_unique =
                root.path.is_empty() || short.iter().filter(|it| *it == name).count() == 1;
            root.name = if is_unique { name.clone() } else { root.path.replace('/', "_") };
        }
        Ok(roots)
    }
}

/// Of two roots with one path, the first knows more.
fn find(tree: &Tree) -> Vec<Root> {
    let (mut roots, mut bootstrapped, mut kustomizations) = (Vec::new(), Vec::new(), Vec::new());
    for (path, blob) in
        tree.below("").filter(|it| it.0.ends_with(".yaml") || it.0.ends_with(".yml"))
    {
        let directory = format!("/{path}");
        let directory = directory.strip_suffix("/flux-system/gotk-sync.yaml");
        let mut is_described = false;
        let content = blob.text();
        let is_of_interest = content.contains(KUSTOMIZE_API) || content.contains(" sync:");
        let read =
            || values::parse_documents(content.as_bytes(), blob.origin.clone(), false, TREE_LIMITS);
        for document in is_of_interest.then(read).and_then(Result::ok).unwrap_or_default() {
            let sync = match text(&document, "kind") {
                "FluxInstance" => field(&document, "spec.sync"),
                names::HELM_RELEASE => field(&document, "spec.values.instance.sync"),
                _ => field(&document, "instance.sync"),
            };
            roots.extend(sync.and_then(Root::of_operator));
            if text(&document, "apiVersion").starts_with(KUSTOMIZE_API) {
                is_described = true;
                kustomizations.push((path, document));
            }
        }
        bootstrapped.extend(directory.filter(|_| !is_described).map(|it| Root::new("", it)));
    }
    let unreached = classify(tree, &kustomizations, &mut roots);
    roots.extend(bootstrapped);
    roots.retain(|root| tree.is_directory(&root.path));
    if roots.is_empty() { unreached } else { roots }
}

/// This adds Flux's own Kustomizations to `roots`, and those that nothing but themselves applies.
/// The result has the directories of those that nothing applies, which someone must apply by hand.
fn classify(tree: &Tree, kustomizations: &[(&str, Node)], roots: &mut Vec<Root>) -> Vec<Root> {
    let path_of = |it: &Node| join("", field(it, "spec.path")?.as_str()?);
    let mut read_by: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let specs = kustomizations.iter().filter_map(|(_, it)| Some((path_of(it)?, it.get("spec")?)));
    for (path, spec) in BTreeMap::from_iter(specs) {
        for file in Recipe::new(tree, spec).unwrap_or_default().files.into_keys() {
            read_by.entry(file).or_default().insert(path.clone());
        }
    }
    let mut unreached = Vec::new();
    for (file, kustomization) in kustomizations {
        let Some(path) = path_of(kustomization) else { continue };
        let root = Root::of_kustomization(kustomization, &path);
        match read_by.get(*file) {
            Some(readers) if readers.iter().eq([&path]) => roots.push(root),
            Some(readers) if readers.contains(&path) && root.id.name == FLUX_SYSTEM => {
                roots.push(root)
            }
            None if root.id.name == FLUX_SYSTEM => roots.push(root),
            None if tree.is_directory(&path) => {
                let source = root.source;
                unreached.push(Root { source, ..Root::new("", directory_and_name(file).0) });
            }
            _ => {}
        }
    }
    unreached
}
