//! The survey finds each release of each cluster, and the documents in which it is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::super::recipe::{Recipe, Step, kustomization_in};
use super::super::replay::{Contribution, parse_manifests, pointer_keys};
use super::super::sources::referred;
use super::super::tree::join;
use super::super::unit::{Object, Unit, parse};
use super::super::{Cluster, Release, Releases, field, items, text};
use super::document::{Document, DocumentId, Keys, keys_of};
use super::files::Files;
use super::flux_patches;
use crate::api::{ObjectId, names};
use crate::values::{Node, Path};
use crate::workspace::parallel;

/// Without these a cluster could not start again, so they must not wait for valfold.
const BOOTSTRAP_CHARTS: [&str; 3] = ["valfold", "flux-operator", "flux-instance"];

pub const OUTPUT_SUFFIX: &str = "-values";

/// An instance is one release in one cluster.
pub struct Instance<'a> {
    pub releases: &'a Releases<'a>,
    pub object: &'a Arc<Object>,
    pub unit: &'a Unit,
    /// It has this name before Flux fills in variables.
    pub built_name: String,
    /// This document is its own manifest.
    pub base: DocumentId,
    /// These patches set values or `valuesFrom`, in this order.
    pub patches: Vec<DocumentId>,
    /// These parts of its values must stay inline, each for the reason given.
    pub inline: Vec<(Keys, String)>,
    /// The patches at these places have values and cannot be edited, each for the reason given.
    pub uneditable: Vec<(String, String)>,
}

/// This Kustomization may apply releases that valfold does not see, such as those of a remote base.
pub struct PartialUnit<'a> {
    pub unit: &'a Unit,
    pub cluster: &'a str,
    pub files: BTreeSet<String>,
}

#[derive(Default)]
pub struct Survey<'a> {
    pub clusters: &'a [Releases<'a>],
    pub documents: BTreeMap<DocumentId, Document>,
    pub instances: Vec<Instance<'a>>,
    /// These releases of these clusters cannot move, or are fed by a stack already.
    pub immovable: Vec<(String, ObjectId, Option<String>)>,
    /// These documents are needed as they are, each for the reason given.
    pub frozen: BTreeMap<DocumentId, String>,
    /// These patches delete a release.
    pub deletions: BTreeSet<DocumentId>,
    pub partial: Vec<PartialUnit<'a>>,
    /// Flux would take a new file beside one of these for a manifest.
    pub scanned: BTreeSet<String>,
    /// In each cluster, these names of outputs are or may be those of other Secrets.
    pub taken: BTreeSet<(&'a str, ObjectId)>,
}

impl<'a> Survey<'a> {
    pub fn new(clusters: &'a [Releases<'a>], files: &Files) -> Self {
        let all = clusters
            .iter()
            .flat_map(|it| it.ids().into_iter().filter_map(move |id| Some((it, it.object(id)?))));
        let all = Vec::from_iter(all);
        // Each Kustomization is traced once, and several are at a time.
        let mut firsts = all.clone();
        firsts.sort_by_key(|(releases, it)| (&releases.cluster.root.name, it.applier.clone()));
        firsts.dedup_by_key(|(releases, it)| (&releases.cluster.root.name, it.applier.clone()));
        parallel::map(&firsts, |(releases, object)| releases.tracer.contributions_to(object));

        let mut survey = Self { clusters, ..Self::default() };
        let prerequisites = BTreeMap::from_iter(
            clusters.iter().map(|it| (&it.cluster.root.name, prerequisites(it.cluster))),
        );
        for (releases, object) in all {
            let (cluster, id) = (&releases.cluster.root.name, &object.id);
            let mut documents = Vec::new();
            let outcome =
                survey.instance(releases, object, files, &mut documents).and_then(|found| {
                    match found.is_some() && prerequisites[cluster].contains(&object.applier) {
                        true => Err(format!(
                            "a new cluster installs valfold only after {}",
                            object.applier
                        )),
                        false => Ok(found),
                    }
                });
            match outcome {
                Ok(Some(instance)) => survey.instances.push(instance),
                _ => {
                    let why = outcome.err();
                    let needed = format!("{id} in {cluster} has it too, and does not move");
                    survey
                        .frozen
                        .extend(documents.into_iter().map(|document| (document, needed.clone())));
                    survey.immovable.push((cluster.clone(), id.clone(), why));
                }
            }
        }
        clusters.iter().for_each(|releases| survey.add_deletions(releases, files));
        for cluster in clusters.iter().map(|it| it.cluster) {
            for unit in cluster.units.values() {
                survey.add_unbuilt(cluster, unit);
                survey.scanned.extend(scanned_files(unit));
                unit.objects().iter().for_each(|it| survey.add_names(cluster, it, &it.node));
            }
        }
        survey
    }

    /// There is no instance for a release that a stack feeds. `documents` gets all that it is written in.
    fn instance(
        &mut self,
        releases: &'a Releases<'a>,
        object: &'a Arc<Object>,
        files: &Files,
        documents: &mut Vec<DocumentId>,
    ) -> Result<Option<Instance<'a>>, String> {
        let (mut base, mut inline, mut obstacle) =
            (Err("where it is written is not known".to_owned()), Vec::new(), None);
        let (mut uneditable, mut written) = (Vec::new(), object.node.clone());
        for contribution in releases.tracer.contributions_to(object) {
            match contribution {
                Contribution::Document(node) => {
                    (base, written) = (self.add_document(&node, files), node)
                }
                Contribution::MergePatch(node)
                    if field(&node, "spec.values")
                        .or(field(&node, "spec.valuesFrom"))
                        .is_some() =>
                {
                    let document = self.add_document(&node, files);
                    let is_editable =
                        document.as_ref().is_ok_and(|it| !self.documents[it].is_in_flux_spec());
                    if !is_editable && field(&node, "spec.valuesFrom").is_some() {
                        obstacle.get_or_insert(format!(
                            "the patch at {} sets valuesFrom, and cannot be edited with it",
                            node.place()
                        ));
                    }
                    match document {
                        Ok(document) => documents.push(document),
                        Err(why) => uneditable.push((node.place(), why)),
                    }
                }
                Contribution::MergePatch(_) => {}
                Contribution::JsonPatch(steps) => {
                    obstacle = obstacle.or(steps
                        .children()
                        .try_for_each(|it| keep_for_step(it, &written, &mut inline))
                        .err());
                }
            }
        }
        let patches = documents.clone();
        documents.extend(base.clone());
        let references = items(&object.node, "spec.valuesFrom");
        if references
            .iter()
            .any(|it| releases.writer_of(&referred(it, &object.id.namespace)).is_some())
        {
            return Ok(None);
        }
        let unit = releases.cluster.units.get(&object.applier).ok_or("a set makes it")?;
        let base = obstacle.map_or(base, Err)?;
        let Release { chart, .. } = releases.release(&object.id, false).map_err(|it| it.message)?;
        if BOOTSTRAP_CHARTS.iter().any(|name| chart.name.rsplit('/').next() == Some(name)) {
            return Err("Flux or valfold itself needs it to start".into());
        }
        // What a targetPath overrides depends on which of its parents spec.values has.
        for path in references.iter().filter_map(|it| text(it, "targetPath").parse::<Path>().ok()) {
            let first = Vec::from_iter(keys_of(path.steps()).into_iter().take(1));
            inline.extend((!first.is_empty()).then(|| (first, format!("valuesFrom sets {path}"))));
        }
        let documents =
            unit.documents(&releases.cluster.repository.shared).map_err(|it| it.message)?;
        let built = parse(documents.get(object.index).map_or("", String::as_str))
            .map_err(|it| it.message)?;
        let built_name = text(&built, "metadata.name").to_owned();
        let mut instance =
            Instance { releases, object, unit, built_name, base, patches, inline, uneditable };
        for id in instance.patches.clone() {
            let patch = &self.documents[&id];
            if patch.is_in_flux_spec()
                && let Err(why) = flux_patches::check(patch, &instance, files)
            {
                instance.patches.retain(|it| *it != id);
                instance.uneditable.push((patch.place(), why.clone()));
                self.frozen.insert(id, why);
            }
        }
        Ok(Some(instance))
    }

    fn add_document(&mut self, written: &Node, files: &Files) -> Result<DocumentId, String> {
        let is_it = |document: &&Document| {
            document.id.file == written.origin.file && document.place() == written.place()
        };
        let last = DocumentId { file: written.origin.file.clone(), start: written.line as usize };
        if let Some(known) = self.documents.range(..last).next_back().map(|it| it.1).filter(is_it) {
            return Ok(known.id.clone());
        }
        let document = Document::of(written, files)?;
        Ok(self.documents.entry(document.id.clone()).or_insert(document).id.clone())
    }

    /// No stamp tells of such a patch, since its object is gone.
    fn add_deletions(&mut self, releases: &Releases, files: &Files) {
        for recipe in releases.cluster.units.values().flat_map(|unit| &unit.recipe) {
            let patches = recipe.steps.iter().filter_map(|step| match step {
                Step::PatchFile(path) => Some(releases.tracer.text_of(&recipe.files[path])),
                Step::Patch(entry) => Some(entry.node.clone()),
                Step::Resources(_) | Step::Generator(..) => None,
            });
            let patches =
                patches.filter(|it| it.as_str().is_some_and(|text| text.contains("$patch")));
            for patch in
                patches.filter_map(|it| releases.tracer.read(&it, parse_manifests)).flatten()
            {
                if text(&patch, "$patch") == "delete" && text(&patch, "kind") == names::HELM_RELEASE
                {
                    let document = self.add_document(&patch, files);
                    self.deletions.extend(document);
                }
            }
        }
    }

    /// Nothing can be proved of the files that a failing or a remote Kustomization reads.
    fn add_unbuilt(&mut self, cluster: &'a Cluster, unit: &'a Unit) {
        let (recipe, name) = (unit.recipe_anywhere(cluster), &cluster.root.name);
        if unit.failure().is_none() && recipe.as_ref().is_some_and(|it| it.gaps.is_empty()) {
            return;
        }
        let files =
            BTreeSet::from_iter(recipe.iter().flat_map(|it| files_of(it)).map(String::from));
        if let Some(failure) = unit.failure() {
            let why = format!(
                "{} in {name} reads it too, and cannot be built: {}",
                unit.id, failure.message
            );
            let documents = self.documents.keys().filter(|document| files.contains(&document.file));
            self.frozen.extend(documents.map(|document| (document.clone(), why.clone())));
        }
        self.partial.push(PartialUnit { unit, cluster: name, files });
    }

    /// An ExternalSecret or the like makes a Secret that is not in Git, so any mention counts.
    fn add_names(&mut self, cluster: &'a Cluster, object: &Object, node: &Node) {
        if let Some(name) = node.as_str().filter(|it| it.ends_with(OUTPUT_SUFFIX)) {
            let secret = ObjectId::new(names::SECRET, &object.id.namespace, name);
            self.taken.insert((&cluster.root.name, secret));
        } else if node.get("kind").and_then(Node::as_str) != Some(names::CONFIG_MAP) {
            node.children().for_each(|child| self.add_names(cluster, object, child));
        }
    }
}

/// These are the checkout's paths of the files that kustomize reads.
pub fn files_of(recipe: &Recipe) -> impl Iterator<Item = &str> {
    recipe.files.values().map(|it| it.origin.file.as_str())
}

pub fn installs_valfold(unit: &Unit) -> bool {
    unit.may_declare(&format!("valuestacks.{}", names::GROUP))
}

/// These Kustomizations must succeed before valfold is installed, which one with a stack cannot.
fn prerequisites(cluster: &Cluster) -> BTreeSet<ObjectId> {
    let mut open = Vec::from_iter(cluster.units.values().filter(|it| installs_valfold(it)));
    let mut found = BTreeSet::new();
    while let Some(unit) = open.pop() {
        let dependencies = items(&unit.spec, "dependsOn").iter().map(|it| {
            let id = referred(it, &unit.id.namespace);
            ObjectId::new(names::KUSTOMIZATION, &id.namespace, &id.name)
        });
        let parent = cluster.object(&unit.id).map(|it| it.applier.clone());
        let new =
            dependencies.chain(parent).filter(|id| *id != unit.id && found.insert(id.clone()));
        open.extend(new.filter_map(|id| cluster.units.get(&id)));
    }
    found
}

/// Flux takes every YAML file for a manifest, down to the directories that have a kustomization file.
fn scanned_files(unit: &Unit) -> Vec<String> {
    let (Ok(tree), Ok(recipe)) = (&unit.tree, &unit.recipe) else { return Vec::new() };
    let root = join("", text(&unit.spec, "path")).unwrap_or_default();
    let is_scanned = |path: &str| {
        let parents = std::path::Path::new(path).ancestors().skip(1);
        let mut parents =
            parents.take_while(|it| it.starts_with(&root)).filter_map(|it| it.to_str()).peekable();
        parents.peek().is_some() && parents.all(|it| kustomization_in(tree, it).is_none())
    };
    let scanned = recipe.files.iter().filter(|(path, _)| is_scanned(path));
    scanned.map(|(_, it)| it.origin.file.clone()).collect()
}

/// A JSON patch needs what it edits. To add a key it needs the map, which one of `base`'s keys keeps.
fn keep_for_step(step: &Node, base: &Node, inline: &mut Vec<(Keys, String)>) -> Result<(), String> {
    for pointer in [text(step, "path"), text(step, "from")] {
        let keys = pointer_keys(pointer);
        let why = format!("the JSON patch at {} needs it", step.place());
        match Vec::from_iter(keys.iter().map(String::as_str))[..] {
            ["spec"] | ["spec", "values"] | ["spec", "valuesFrom", ..] => return Err(why),
            ["spec", "values", ..] => {
                let is_index = |key: &String| key == "-" || key.parse::<usize>().is_ok();
                let own = Vec::from_iter(keys[2..].iter().take_while(|it| !is_index(it)).cloned());
                if let Some((last, parent)) =
                    own.split_last().filter(|_| own.len() == keys.len() - 2)
                {
                    let map = field(base, "spec.values")
                        .and_then(|it| parent.iter().try_fold(it, |it, key| it.get(key)));
                    let map = map.and_then(Node::as_map);
                    let keeper =
                        map.and_then(|map| map.keys().find(|it| *it == last).or(map.keys().next()));
                    let keeper = Vec::from_iter(keeper.map(|key| key.to_string()));
                    inline.push(([parent, &keeper].concat(), why.clone()));
                }
                inline.push((own, why));
            }
            _ => {}
        }
    }
    Ok(())
}

impl Instance<'_> {
    pub fn cluster(&self) -> &str {
        &self.releases.cluster.root.name
    }

    /// Its own manifest comes first.
    pub fn documents(&self) -> impl Iterator<Item = &DocumentId> {
        std::iter::once(&self.base).chain(&self.patches)
    }

    /// An ArtifactGenerator or an `include` gives a checkout's file another path.
    pub fn path_in_source(&self, file: &str) -> Option<&str> {
        let files = &self.unit.recipe.as_ref().ok()?.files;
        let found =
            files.iter().find(|(_, it)| it.origin.source.is_empty() && it.origin.file == file);
        found.map(|(path, _)| path.as_str())
    }

    /// Whether Flux fills variables into the release.
    pub fn is_substituted(&self) -> bool {
        self.unit.substitutes(&self.object.node)
    }

    pub fn fill(&self, text: &str) -> Option<String> {
        let concealer = &self.releases.cluster.repository.shared.concealer;
        match self.is_substituted() {
            true => self
                .unit
                .variables
                .fill(text, concealer)
                .ok()
                .filter(|it| it.1.is_empty())
                .map(|it| it.0),
            false => Some(text.to_owned()),
        }
    }

    pub fn secret(&self, name: &str) -> ObjectId {
        ObjectId::new(names::SECRET, &self.object.id.namespace, name)
    }
}
