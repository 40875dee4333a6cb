//! A migration moves a repository's values into stacks, and proves that no release changes.
//!
//! The `survey` finds the `site`s at which each release is written. The `plan` says what moves, and
//! `rewrite` gives the new files. The `proof` builds every cluster from those, and whatever differs
//! stays inline or is left in the next plan. Nothing here writes to the disk.

mod files;
mod kustomizations;
mod outline;
mod plan;
mod proof;
mod references;
mod rewrite;
mod site;
mod split;
mod survey;
mod walls;

use std::collections::{BTreeMap, BTreeSet};

use super::{Cluster, Releases, Repository, Root, invalid};
use crate::api::{Failure, ObjectId, names};
use crate::files::File;
use crate::values::{Path, Step};
use crate::workspace::disk::Earlier;
use crate::workspace::parallel;
use files::Files;
use plan::Plan;
use rewrite::Rewrite;
use survey::Survey;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// These parts of its values stay inline, each for the reason given.
    Moved(BTreeMap<String, String>),
    Left(String),
    /// A stack feeds it already.
    Done,
}

pub struct Migration {
    /// Each release of each cluster is here, unless others are named.
    pub releases: Vec<(String, ObjectId, Fate)>,
    /// These files of the first checkout change. One that is to be deleted has no text.
    pub files: BTreeMap<String, Option<String>>,
    pub values_files: BTreeSet<String>,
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
        let doubts = Vec::from_iter(found);
        if doubts.is_empty() {
            return Ok(report(&plan, rewrite, &before, is_named));
        }
        plan.mend(doubts, &rewrite).map_err(|why| {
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
    let unfit =
        survey.unfit.iter().filter(|(_, id, _)| is_named.is_none_or(|is_named| is_named(id)));
    let mut releases = Vec::from_iter(unfit.map(|(cluster, id, why)| {
        (cluster.clone(), id.clone(), why.clone().map_or(Fate::Done, Fate::Left))
    }));
    let (mut staying, mut without_valfold) = (BTreeMap::new(), BTreeSet::new());
    for instance in &survey.instances {
        let group = &plan.groups[&instance.base];
        let fate = match &group.left {
            Some(why) if why == plan::NOT_NAMED => continue,
            Some(why) => Fate::Left(why.clone()),
            None => {
                let patches = instance.patches.iter().filter_map(|it| {
                    Some((survey.sites[it].place(), plan.staying.get(it)?.clone()))
                });
                staying.extend(patches.chain(instance.foreign.iter().cloned()));
                let installs = |unit: &std::sync::Arc<super::unit::Unit>| {
                    unit.may_declare(&format!("valuestacks.{}", names::GROUP))
                };
                if !without_valfold.contains(instance.cluster())
                    && !instance.releases.cluster.units.values().any(installs)
                {
                    without_valfold.insert(instance.cluster().to_owned());
                }
                let path = |keys: &site::Keys| {
                    Path::from_iter(keys.iter().map(|key| Step::Key(key.as_str().into())))
                };
                let pins = group.pins.iter().map(|(keys, why)| (path(keys), why));
                let is_used = |(path, _): &(Path, _)| {
                    let written = instance
                        .sites()
                        .filter_map(|it| super::field(&survey.sites[it].node, "spec.values"));
                    written.into_iter().any(|values| path.get(values).is_some())
                };
                Fate::Moved(
                    pins.filter(is_used)
                        .map(|(path, why)| (path.to_string(), why.clone()))
                        .collect(),
                )
            }
        };
        releases.push((instance.cluster().to_owned(), instance.object.id.clone(), fate));
    }
    let failures = before
        .iter()
        .flat_map(Releases::failures)
        .map(|(id, failure)| format!("{id} fails: {}", failure.message));
    Migration {
        releases,
        files: rewrite.files,
        values_files: rewrite.values_files.into_values().collect(),
        staying,
        shared: rewrite.grants.shared,
        unshared: rewrite.grants.missing,
        without_valfold,
        gaps: before.iter().flat_map(Releases::gaps).chain(failures).collect(),
    }
}
