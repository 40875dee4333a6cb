//! The survey finds each release of each cluster, and the sites at which it is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::super::recipe::Step;
use super::super::replay::{Contribution, parse_manifests};
use super::super::unit::{Object, Unit, parse};
use super::super::{Release, Releases, field, items, text};
use super::files::Files;
use super::site::{Keys, Site, SiteId, keys_of};
use crate::api::{ObjectId, names};
use crate::values::{Node, Path};
use crate::workspace::parallel;

/// Without these a cluster could not start again, so they must not wait for valfold.
const FOUNDATIONS: [&str; 3] = ["valfold", "flux-operator", "flux-instance"];

/// An instance is one release in one cluster.
pub struct Instance<'a> {
    pub releases: &'a Releases<'a>,
    pub object: &'a Arc<Object>,
    pub unit: &'a Unit,
    /// It has this name before Flux fills in variables.
    pub built_name: String,
    /// This site is its own manifest.
    pub base: SiteId,
    /// These patches set values or `valuesFrom`, in this order.
    pub patches: Vec<SiteId>,
    /// These parts of its values must stay inline, each for the reason given.
    pub pins: Vec<(Keys, String)>,
    /// The patches at these places have values and cannot be edited, each for the reason given.
    pub foreign: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Survey<'a> {
    pub sites: BTreeMap<SiteId, Site>,
    pub instances: Vec<Instance<'a>>,
    /// These releases of these clusters cannot move, or are fed by a stack already.
    pub unfit: Vec<(String, ObjectId, Option<String>)>,
    /// These sites are needed as they are, each for the reason given.
    pub frozen: BTreeMap<SiteId, String>,
    /// These patches delete a release.
    pub deletions: BTreeSet<SiteId>,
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

        let mut survey = Self::default();
        for (releases, object) in all {
            let (cluster, id) = (&releases.cluster.root.name, &object.id);
            let mut sites = Vec::new();
            let outcome = survey.instance(releases, object, files, &mut sites);
            match outcome {
                Ok(Some(instance)) => survey.instances.push(instance),
                _ => {
                    let why = outcome.err();
                    let needed = format!("{id} in {cluster} has it too, and does not move");
                    survey.frozen.extend(sites.into_iter().map(|site| (site, needed.clone())));
                    survey.unfit.push((cluster.clone(), id.clone(), why));
                }
            }
        }
        clusters.iter().for_each(|releases| survey.add_deletions(releases, files));
        clusters.iter().for_each(|releases| survey.freeze_what_is_unbuilt(releases));
        survey
    }

    /// There is no instance for a release that a stack feeds. `sites` gets all that it is written at.
    fn instance(
        &mut self,
        releases: &'a Releases<'a>,
        object: &'a Arc<Object>,
        files: &Files,
        sites: &mut Vec<SiteId>,
    ) -> Result<Option<Instance<'a>>, String> {
        let (mut base, mut pins, mut obstacle) =
            (Err("where it is written is not known".to_owned()), Vec::new(), None);
        let (mut foreign, mut written) = (Vec::new(), object.node.clone());
        for contribution in releases.tracer.contributions_to(object) {
            match contribution {
                Contribution::Document(node) => {
                    (base, written) = (self.add_site(&node, files), node)
                }
                Contribution::MergePatch(node)
                    if field(&node, "spec.values")
                        .or(field(&node, "spec.valuesFrom"))
                        .is_some() =>
                {
                    match self.add_site(&node, files) {
                        Ok(site) => sites.push(site),
                        Err(why) => foreign.push((node.place(), why)),
                    }
                }
                Contribution::MergePatch(_) => {}
                Contribution::JsonPatch(steps) => {
                    obstacle = obstacle.or(steps
                        .children()
                        .try_for_each(|it| pin_step(it, &written, &mut pins))
                        .err());
                }
            }
        }
        let patches = sites.clone();
        sites.extend(base.clone());
        let references = items(&object.node, "spec.valuesFrom");
        let input =
            |it: &Node| ObjectId::new(text(it, "kind"), &object.id.namespace, text(it, "name"));
        if references.iter().any(|it| releases.writer_of(&input(it)).is_some()) {
            return Ok(None);
        }
        let unit = releases.cluster.units.get(&object.applier).ok_or("a set makes it")?;
        let base = obstacle.map_or(base, Err)?;
        let Release { chart, .. } = releases.release(&object.id, false).map_err(|it| it.message)?;
        if FOUNDATIONS.iter().any(|name| chart.name.rsplit('/').next() == Some(name)) {
            return Err("Flux or valfold itself needs it to start".into());
        }
        // What a targetPath overrides depends on which of its parents spec.values has.
        for path in references.iter().filter_map(|it| text(it, "targetPath").parse::<Path>().ok()) {
            let first = Vec::from_iter(keys_of(path.steps()).into_iter().take(1));
            pins.extend((!first.is_empty()).then(|| (first, format!("valuesFrom sets {path}"))));
        }
        let documents =
            unit.documents(&releases.cluster.repository.shared).map_err(|it| it.message)?;
        let built = parse(documents.get(object.index).map_or("", String::as_str))
            .map_err(|it| it.message)?;
        let built_name = text(&built, "metadata.name").to_owned();
        Ok(Some(Instance { releases, object, unit, built_name, base, patches, pins, foreign }))
    }

    fn add_site(&mut self, written: &Node, files: &Files) -> Result<SiteId, String> {
        let is_it =
            |site: &&Site| site.id.file == written.origin.file && site.place() == written.place();
        let last = SiteId { file: written.origin.file.clone(), start: written.line as usize };
        if let Some(known) = self.sites.range(..last).next_back().map(|it| it.1).filter(is_it) {
            return Ok(known.id.clone());
        }
        let site = Site::of(written, files)?;
        Ok(self.sites.entry(site.id.clone()).or_insert(site).id.clone())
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
                    let site = self.add_site(&patch, files);
                    self.deletions.extend(site);
                }
            }
        }
    }

    /// Nothing can be proved of the files that a failing or a remote Kustomization reads.
    fn freeze_what_is_unbuilt(&mut self, releases: &Releases) {
        let cluster = releases.cluster;
        for unit in cluster.units.values() {
            let Some(recipe) = unit.recipe_anywhere(cluster) else { continue };
            let why = match unit.failure() {
                Some(failure) => failure.message.clone(),
                None => continue,
            };
            let read = BTreeSet::from_iter(recipe.files.values().map(|it| it.origin.file.as_str()));
            let why = format!(
                "{} in {} reads it too, and cannot be built: {why}",
                unit.id, cluster.root.name
            );
            let sites = self.sites.keys().filter(|site| read.contains(site.file.as_str()));
            self.frozen.extend(sites.map(|site| (site.clone(), why.clone())));
        }
    }
}

/// A JSON patch needs what it edits. To add a key it needs the map, which one of `base`'s keys keeps.
fn pin_step(step: &Node, base: &Node, pins: &mut Vec<(Keys, String)>) -> Result<(), String> {
    for pointer in [text(step, "path"), text(step, "from")] {
        let keys = pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"));
        let keys = Vec::from_iter(keys);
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
                    pins.push(([parent, &keeper].concat(), why.clone()));
                }
                pins.push((own, why));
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
    pub fn sites(&self) -> impl Iterator<Item = &SiteId> {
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
