//! A migration moves a repository's values into stacks, and proves that no release changes.
//!
//! The `survey` finds the documents in which each release is written. The `plan` says what moves, and
//! `rewrite` gives the new files. The `proof` builds every cluster from those, and whatever differs
//! stays inline or is left in the next plan. Nothing here writes to the disk.

mod document;
mod files;
mod flux_patches;
mod kustomizations;
mod manifests;
mod outline;
mod plan;
mod proof;
mod references;
mod rewrite;
mod sharing;
mod split;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

use super::{Cluster, Releases, Repository, Root, invalid};
use crate::api::{Failure, ObjectId};
use crate::files::File;
use crate::workspace::disk::Earlier;
use crate::workspace::parallel;
use files::Files;
use plan::Plan;
use rewrite::Rewrite;
use survey::Survey;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum ReleaseResult {
    /// These parts of its values stay inline, each for the reason given.
    Moved(BTreeMap<String, String>),
    Left(String),
    /// A stack feeds it already.
    Done,
}

pub struct Migration {
    /// Each release of each cluster is here, unless others are named.
    pub releases: Vec<(String, ObjectId, ReleaseResult)>,
    /// These files of the first checkout change. One that is to be deleted has no text.
    pub files: BTreeMap<String, Option<String>>,
    pub values_files: BTreeSet<String>,
    /// These values files are layers of every stack in some overlay, or of all whose names match.
    pub wide_files: BTreeSet<String>,
    /// A Flux Kustomization's own patch has become a layer.
    pub needs_webhook: bool,
    /// The patches at these places keep their values, each for the reason given.
    pub staying: BTreeMap<String, String>,
    /// Each object is now shared with these namespaces.
    pub shared: BTreeMap<ObjectId, BTreeSet<String>>,
    /// Stacks read these sources, which have no manifest to share them in.
    pub unshared: BTreeSet<ObjectId>,
    /// These clusters get stacks, and do not install valfold from this repository.
    pub without_valfold: BTreeSet<String>,
    /// Each line tells of something that could not be followed.
    pub gaps: BTreeSet<String>,
}

/// The repository must show secrets, and skip what is missing. No value appears in the result's messages.
pub fn migrate(
    repository: &Repository,
    roots: &[Root],
    is_named: Option<&dyn Fn(&ObjectId) -> bool>,
) -> Result<Migration, Failure> {
    let checkout = repository.checkouts().next().ok_or_else(|| invalid("pass --repo"))?;
    let directory =
        checkout.stand_in.directory.canonicalize().map_err(|it| invalid(it.to_string()))?;
    let (files, clusters) =
        (Files::new(checkout), parallel::map(roots, |root| build(repository, root)));
    let before = Vec::from_iter(clusters.iter().map(Releases::of));
    let survey = Survey::new(&before, &files);
    let mut plan = Plan::new(&survey, &files, is_named);
    loop {
        let rewrite = rewrite::rewrite(&plan).map_err(invalid)?;
        let new = rewrite
            .files
            .iter()
            .map(|(path, text)| (directory.join(path), text.clone().map(File::new)));
        let rewritten = repository.before(&Earlier { files: new.collect(), ..Earlier::default() });
        let proved = if rewrite.files.is_empty() { &[] } else { &before[..] };
        let found = parallel::map(proved, |old| {
            let cluster = build(&rewritten, &old.cluster.root);
            proof::compare(old, &Releases::of(&cluster), &rewrite)
        });
        let found = roots
            .iter()
            .zip(found)
            .flat_map(|(root, all)| all.into_iter().map(|it| (root.name.as_str(), it)));
        let mismatches = Vec::from_iter(found);
        if mismatches.is_empty() {
            return Ok(report(&plan, rewrite, &before, is_named));
        }
        plan.narrow(mismatches, &rewrite).map_err(|why| {
            invalid(format!(
                "nothing is written, since in {why}; name fewer releases with --helmrelease"
            ))
        })?;
    }
}

fn build<'a>(repository: &'a Repository, root: &Root) -> Cluster<'a> {
    let mut cluster = Cluster::new(repository, root.clone());
    cluster.settle(&|_| true);
    cluster
}

fn report(
    plan: &Plan,
    rewrite: Rewrite,
    before: &[Releases],
    is_named: Option<&dyn Fn(&ObjectId) -> bool>,
) -> Migration {
    let survey = plan.survey;
    let immovable =
        survey.immovable.iter().filter(|(_, id, _)| is_named.is_none_or(|is_named| is_named(id)));
    let mut releases = Vec::from_iter(immovable.map(|(cluster, id, why)| {
        (cluster.clone(), id.clone(), why.clone().map_or(ReleaseResult::Done, ReleaseResult::Left))
    }));
    let (mut staying, mut without_valfold) = (BTreeMap::new(), BTreeSet::new());
    for instance in &survey.instances {
        let group = &plan.groups[&instance.base];
        let result = match &group.left {
            Some(why) if why == plan::NOT_NAMED => continue,
            Some(why) => ReleaseResult::Left(why.clone()),
            None => {
                let patches = instance.patches.iter().filter_map(|it| {
                    Some((survey.documents[it].place(), plan.staying.get(it)?.clone()))
                });
                staying.extend(patches.chain(instance.uneditable.iter().cloned()));
                let mut units = instance.releases.cluster.units.values();
                if !without_valfold.contains(instance.cluster())
                    && !units.any(|it| survey::installs_valfold(it))
                {
                    without_valfold.insert(instance.cluster().to_owned());
                }
                let is_used = |(keys, _): &(&document::Keys, _)| {
                    let mut written = instance
                        .documents()
                        .filter_map(|it| super::field(&survey.documents[it].node, "spec.values"));
                    written
                        .any(|values| keys.iter().try_fold(values, |it, key| it.get(key)).is_some())
                };
                let inline = group.inline.iter().filter(is_used);
                ReleaseResult::Moved(
                    inline.map(|(keys, why)| (document::path_of(keys), why.clone())).collect(),
                )
            }
        };
        releases.push((instance.cluster().to_owned(), instance.object.id.clone(), result));
    }
    let failures = before
        .iter()
        .flat_map(Releases::failures)
        .map(|(id, failure)| format!("{id} fails: {}", failure.message));
    let is_wide = |(document, _): &(&document::DocumentId, &String)| {
        plan.listings.of_patch(&survey.documents[*document]).iter().any(|it| it.has_wide_target())
    };
    Migration {
        releases,
        files: rewrite.files,
        wide_files: rewrite.values_files.iter().filter(is_wide).map(|it| it.1.clone()).collect(),
        needs_webhook: rewrite.values_files.keys().any(|it| survey.documents[it].is_in_flux_spec()),
        values_files: rewrite.values_files.into_values().collect(),
        staying,
        shared: rewrite.grants.shared,
        unshared: rewrite.grants.missing,
        without_valfold,
        gaps: before.iter().flat_map(Releases::gaps).chain(failures).collect(),
    }
}
