//! A unit is one Flux Kustomization with all that decides what it applies. It is built on demand.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::kustomize::Documents;
use super::recipe::{GENERATORS, Recipe, Step};
use super::sources::referred;
use super::tree::Tree;
use super::variables::{Variables, is_encrypted};
use super::{Cluster, Shared, UNKNOWN, absent, entries, field, invalid, items, text};
use crate::api::{Failure, ObjectId, Reason, group_of, names};
use crate::values::{self, Node};
use crate::workspace::local::manifests::TREE_LIMITS;

const SUBSTITUTE: &str = "kustomize.toolkit.fluxcd.io/substitute";

pub struct Unit {
    pub id: ObjectId,
    pub spec: Node,
    pub tree: Result<Arc<Tree>, Failure>,
    pub recipe: Result<Arc<Recipe>, Failure>,
    pub variables: Variables,
    /// This is the text of all its files, and of their lines with the variables filled in.
    text: OnceLock<String>,
    built: OnceLock<Result<Vec<Arc<Object>>, Failure>>,
}

/// An object is as the cluster gets it. Its nodes have no origins.
pub struct Object {
    pub id: ObjectId,
    pub node: Node,
    /// This Kustomization or set applies it.
    pub applier: ObjectId,
    /// This is its position in kustomize's output.
    pub index: usize,
    /// Flux filled these variables with nothing.
    pub unset: BTreeSet<String>,
}

impl Object {
    pub fn new(node: Node, applier: &ObjectId, index: usize, unset: BTreeSet<String>) -> Arc<Self> {
        let namespace = Some(text(&node, "metadata.namespace")).filter(|name| !name.is_empty());
        let (kind, name) = (text(&node, "kind"), text(&node, "metadata.name"));
        let id = ObjectId::new(kind, namespace.unwrap_or("default"), name);
        Arc::new(Self { id, node, applier: applier.clone(), index, unset })
    }

    /// Other groups have kinds of the same names, such as `Bucket`.
    pub fn is_of_flux_or_core(&self) -> bool {
        let group = group_of(text(&self.node, "apiVersion"));
        group.ends_with(".fluxcd.io")
            || ["", "fluxcd.controlplane.io", names::GROUP].contains(&group)
    }

    /// These are the keys and texts of a ConfigMap or Secret. A later one overrides an earlier one.
    pub fn data(&self) -> impl Iterator<Item = (&str, String)> {
        ["data", "stringData"].into_iter().flat_map(move |field| {
            entries(&self.node, field).map(move |(key, value)| {
                let value = value.as_str().unwrap_or_default();
                let is_base64 = self.id.kind == names::SECRET && field == "data";
                let decoded = (is_base64 && !is_encrypted(value))
                    .then(|| BASE64_STANDARD.decode(value.replace(['\r', '\n'], "")).ok())
                    .flatten();
                let bytes = decoded.as_deref().unwrap_or(value.as_bytes());
                (key, String::from_utf8_lossy(bytes).into())
            })
        })
    }
}

impl Unit {
    /// `earlier` is this Kustomization's last unit, which serves as far as nothing has changed.
    pub fn new(
        cluster: &Cluster,
        id: &ObjectId,
        spec: &Node,
        earlier: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let tree = match field(spec, "sourceRef") {
            _ if field(spec, "kubeConfig").is_some() => Err(absent(format!(
                "{id} applies to another cluster; read that with --cluster NAME={}",
                text(spec, "path")
            ))),
            Some(source) => cluster.tree(&referred(source, &id.namespace)),
            None => Err(invalid("set spec.sourceRef")),
        };
        let variables = Variables::of(cluster, id, spec);
        let identity = |tree: &Result<Arc<Tree>, Failure>| tree.clone().map(|it| Arc::as_ptr(&it));
        let alike = earlier.filter(|it| it.spec == *spec && identity(&it.tree) == identity(&tree));
        let recipe = match alike {
            Some(earlier) if earlier.variables == variables => return earlier.clone(),
            Some(earlier) => earlier.recipe.clone(),
            None => tree.clone().and_then(|tree| Recipe::new(&tree, spec).map(Arc::new)),
        };
        let (text, built) = Default::default();
        Arc::new(Self { id: id.clone(), spec: spec.clone(), tree, recipe, variables, text, built })
    }

    pub fn source(&self) -> Option<ObjectId> {
        field(&self.spec, "sourceRef").map(|it| referred(it, &self.id.namespace))
    }

    /// These are the texts of `spec.patches`.
    pub fn inline_patches(&self) -> impl Iterator<Item = &str> {
        items(&self.spec, "patches").iter().map(|it| text(it, "patch"))
    }

    /// A Kustomization that applies to another cluster has no recipe of its own, but reads files too.
    pub fn recipe_anywhere(&self, cluster: &Cluster) -> Option<Arc<Recipe>> {
        self.recipe.clone().ok().or_else(|| {
            let tree = cluster.tree(&self.source()?);
            Recipe::new(tree.as_ref().ok()?, &self.spec).ok().map(Arc::new)
        })
    }

    /// If this holds, both apply the same objects.
    pub fn is_like(&self, other: &Self) -> bool {
        let files = |unit: &Self| {
            let recipe = unit.recipe.clone()?;
            recipe.directory(&recipe.kustomizations).map(|directory| directory.fingerprint())
        };
        self.spec == other.spec && self.variables == other.variables && files(self) == files(other)
    }

    /// If this is false, the unit makes no object of a kind or group with this word in its name.
    pub fn may_declare(&self, word: &str) -> bool {
        let Ok(recipe) = &self.recipe else { return false };
        let has_plugins = || recipe.kustomizations.values().any(|it| !it["generators"].is_null());
        recipe.may_rename && has_plugins()
            || recipe.steps.iter().any(|step| match step {
                Step::Resources(path) => recipe.files[path].text().contains(word),
                Step::Generator(_, kind) => *kind == word,
                Step::PatchFile(_) | Step::Patch(_) => false,
            })
    }

    /// If this is false, no object of the unit has this name, or refers to one that has.
    pub fn may_mention(&self, name: &str, shared: &Shared) -> bool {
        let Ok(recipe) = &self.recipe else { return false };
        let gather = || {
            let files = recipe.files.values().map(|it| it.text());
            let all = Vec::from_iter(files.chain(self.inline_patches()));
            let lines = all.iter().flat_map(|it| it.lines()).filter(|line| line.contains("${"));
            let filled = lines.filter_map(|line| self.variables.fill(line, &shared.concealer).ok());
            filled.fold(all.join("\n"), |all, (line, _)| all + "\n" + &line)
        };
        // A generator adds a hash to the name.
        let has_generator =
            |it: &serde_json::Value| GENERATORS.iter().any(|key| !it[key].is_null());
        let unhashed = name.rsplit_once('-').filter(|(_, hash)| hash.len() == 10);
        let unhashed = unhashed.filter(|_| recipe.kustomizations.values().any(has_generator));
        recipe.may_rename
            || self.text.get_or_init(gather).contains(unhashed.map_or(name, |it| it.0))
    }

    /// A chart's `valuesFiles` may be any files of its source, which kustomize does not read.
    pub fn may_name_values_files(&self) -> bool {
        let files = self.recipe.iter().flat_map(|recipe| recipe.files.values());
        // The definitions of Flux's own kinds have the word too.
        let names = |it: &str| it.contains("valuesFiles") && !it.contains("openAPIV3Schema");
        files.map(|it| it.text()).chain(self.inline_patches()).any(names)
    }

    pub fn is_built(&self) -> bool {
        self.built.get().is_some()
    }

    /// There are none until the unit is built.
    pub fn objects(&self) -> &[Arc<Object>] {
        self.built.get().and_then(|built| built.as_deref().ok()).unwrap_or_default()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.recipe.as_ref().err().or_else(|| self.built.get()?.as_ref().err())
    }

    pub fn documents(&self, shared: &Shared) -> Result<Documents, Failure> {
        let recipe = self.recipe.clone()?;
        let built = shared.kustomize.build(&recipe.directory(&recipe.kustomizations)?);
        built.map_err(|failure| match recipe.gaps.first() {
            // A patch may be for an object of what was left out.
            Some(gap) if failure.reason == Reason::InvalidSpec => {
                absent(format!("{} cannot be built without what is left out ({gap})", self.id))
            }
            _ => failure,
        })
    }

    pub fn build(&self, shared: &Shared) {
        self.built.get_or_init(|| {
            self.variables.check_names()?;
            let documents = self.documents(shared)?;
            // Definitions are most of the bytes in many builds, and never shape a value.
            let is_wanted =
                |(_, it): &(usize, &String)| !it.contains("\nkind: CustomResourceDefinition\n");
            let wanted = documents.iter().enumerate().filter(is_wanted);
            wanted.map(|(index, document)| self.object(index, document, shared)).collect()
        });
    }

    /// If this holds, Flux fills variables into the object.
    pub fn substitutes(&self, object: &Node) -> bool {
        let marks = ["metadata.labels", "metadata.annotations"];
        let mut marks = marks.iter().flat_map(|path| entries(object, path));
        self.variables.is_active
            && !marks.any(|(key, it)| key == SUBSTITUTE && it.as_str() == Some("disabled"))
    }

    fn object(
        &self,
        index: usize,
        document: &str,
        shared: &Shared,
    ) -> Result<Arc<Object>, Failure> {
        let object = Object::new(parse(document)?, &self.id, index, BTreeSet::new());
        if !self.substitutes(&object.node) || !document.contains('$') {
            return Ok(object);
        }
        let filled = self.variables.fill(document, &shared.concealer);
        let (filled, unset) = filled.map_err(|error| invalid(error.to_string()).at(&object.id))?;
        let node = parse(&filled).map_err(|_| {
            invalid("it is no YAML once its variables are filled in; quote them").at(&object.id)
        })?;
        Ok(Object::new(node, &self.id, index, unset))
    }
}

pub fn parse(document: &str) -> Result<Node, Failure> {
    Ok(values::parse(document.as_bytes(), UNKNOWN.clone(), false, TREE_LIMITS)?)
}
