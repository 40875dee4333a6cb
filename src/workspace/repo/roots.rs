//! A repository's clusters are found by the paths that they sync.

use std::collections::{BTreeMap, BTreeSet};

use super::origins::pin;
use super::recipe::{Recipe, parse_patches, set};
use super::replay::Contribution;
use super::sources::{EXTERNAL, address, referred};
use super::tree::{Tree, join};
use super::{Repository, UNKNOWN, entries, field, items, text};
use crate::api::{Failure, ObjectId, names};
use crate::files::pattern::directory_and_name;
use crate::values::{self, Node, Value};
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
    /// The Kustomization has this spec until it applies another to itself.
    pub(super) spec: Node,
}

impl Root {
    /// The cluster syncs the path as `flux bootstrap` would have it do.
    pub fn new(name: &str, path: &str) -> Self {
        let source = ObjectId::new("GitRepository", FLUX_SYSTEM, FLUX_SYSTEM);
        Self { name: name.to_owned(), ..Self::syncing(path, source) }
    }

    fn syncing(path: &str, source: ObjectId) -> Self {
        let mut spec = Node::empty_map(UNKNOWN.clone());
        let (mut reference, like) = (spec.clone(), spec.clone());
        let string = |text: &str| like.with_value(Value::String(text.into()));
        set(&mut reference, "kind", string(&source.kind));
        set(&mut reference, "namespace", string(&source.namespace));
        set(&mut reference, "name", string(&source.name));
        set(&mut spec, "sourceRef", reference);
        set(&mut spec, "path", string(path));
        let id = ObjectId::new(names::KUSTOMIZATION, FLUX_SYSTEM, FLUX_SYSTEM);
        let path = join("", path).unwrap_or_else(|| path.to_owned());
        Self { name: String::new(), path, id, source, spec }
    }

    /// The document may be a patch, which lacks most fields.
    fn of_kustomization(kustomization: &Node, path: &str) -> Self {
        let id = referred(field(kustomization, "metadata").unwrap_or(kustomization), FLUX_SYSTEM);
        let source = field(kustomization, "spec.sourceRef").map(|it| referred(it, &id.namespace));
        let mut root = source.map_or_else(|| Self::new("", path), |it| Self::syncing(path, it));
        root.id = ObjectId::new(names::KUSTOMIZATION, &id.namespace, &id.name);
        entries(kustomization, "spec").for_each(|(key, it)| set(&mut root.spec, key, it.clone()));
        root
    }

    /// The Flux Operator's FluxInstance has this spec, and so have the values of its chart.
    fn of_operator(instance: &Node) -> Option<Self> {
        let setting = |path| field(instance, path).and_then(Node::as_str);
        let name = setting("sync.name").unwrap_or(FLUX_SYSTEM);
        let source =
            ObjectId::new(setting("sync.kind").unwrap_or("GitRepository"), FLUX_SYSTEM, name);
        let root = Self::syncing(setting("sync.path")?, source);
        let mut object = Node::empty_map(UNKNOWN.clone());
        set(&mut object, "spec", root.spec.clone());
        let patches = items(instance, "kustomize.patches").iter();
        for patch in patches.filter(|it| text(it, "target.kind") == names::KUSTOMIZATION) {
            for patch in parse_patches(text(patch, "patch"))? {
                match patch.as_list() {
                    Some(_) => Contribution::JsonPatch(patch).apply(&mut object),
                    None => Contribution::MergePatch(patch).apply(&mut object),
                }
            }
        }
        Some(Self {
            id: root.id.sibling(name),
            spec: pin(object.get("spec")?, &UNKNOWN, 0),
            ..root
        })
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
        let remotes = self.checkouts.first().map(|(_, urls)| urls.as_slice()).unwrap_or_default();
        let by_path = find(&tree, remotes).into_iter().rev().map(|root| (root.path.clone(), root));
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

/// Of two roots with one path, the first has a source among the `remotes`, or else knows more.
fn find(tree: &Tree, remotes: &[String]) -> Vec<Root> {
    let mut own_sources = BTreeSet::new();
    let (mut roots, mut bootstrapped, mut kustomizations) = (Vec::new(), Vec::new(), Vec::new());
    for (path, blob) in
        tree.below("").filter(|it| it.0.ends_with(".yaml") || it.0.ends_with(".yml"))
    {
        let directory = format!("/{path}");
        let directory = directory.strip_suffix("/flux-system/gotk-sync.yaml");
        let mut is_described = false;
        let content = blob.text();
        let is_of_interest = [KUSTOMIZE_API, "FluxInstance", " sync:", "\nkind: GitRepository"]
            .iter()
            .any(|it| content.contains(it));
        let read =
            || values::parse_documents(content.as_bytes(), blob.origin.clone(), false, TREE_LIMITS);
        for document in is_of_interest.then(read).and_then(Result::ok).unwrap_or_default() {
            let instance = match text(&document, "kind") {
                "FluxInstance" => field(&document, "spec"),
                names::HELM_RELEASE => field(&document, "spec.values.instance"),
                _ => field(&document, "instance"),
            };
            roots.extend(instance.and_then(Root::of_operator));
            if remotes.contains(&address(text(&document, "spec.url"))) {
                own_sources.insert(text(&document, "metadata.name").to_owned());
            }
            if text(&document, "apiVersion").starts_with(KUSTOMIZE_API) {
                is_described = true;
                kustomizations.push((path, document));
            }
        }
        bootstrapped.extend(directory.filter(|_| !is_described).map(|it| Root::new("", it)));
    }
    let unreached = classify(tree, &kustomizations, &mut roots);
    roots.sort_by_key(|root| !own_sources.contains(&root.source.name));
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
    let wholes =
        kustomizations.iter().filter(|(_, it)| path_of(it).is_some_and(|it| it.is_empty()));
    let wholes = Vec::from_iter(wholes.map(|(_, it)| Root::of_kustomization(it, "").source));
    let mut unreached = Vec::new();
    for (file, kustomization) in kustomizations {
        let Some(path) = path_of(kustomization) else { continue };
        let root = Root::of_kustomization(kustomization, &path);
        // One that applies the whole of another source, such as Flux's manifests, reads nothing here.
        let counts = |reader: &&String| !reader.is_empty() || wholes.contains(&root.source);
        match read_by.get(*file) {
            Some(readers) if readers.iter().filter(counts).eq([&path]) => roots.push(root),
            Some(readers) if readers.contains(&path) && root.id.name == FLUX_SYSTEM => {
                roots.push(root)
            }
            None if root.id.name == FLUX_SYSTEM => roots.push(root),
            None if tree.is_directory(&path) => {
                // What lies anywhere below `clusters/NAME` belongs to one cluster.
                let parts = Vec::from_iter(directory_and_name(file).0.split('/'));
                let end =
                    parts.iter().position(|it| *it == "clusters").map_or(parts.len(), |at| at + 2);
                let source = Some(root.source).filter(|source| source.kind != EXTERNAL);
                let path = parts[..end.min(parts.len())].join("/");
                unreached.extend(source.map(|source| Root::syncing(&path, source)));
            }
            _ => {}
        }
    }
    unreached
}
