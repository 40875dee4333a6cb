//! `valfold migrate` rewrites a checkout so that stacks feed its releases.

mod checkout;
mod report;

use std::path::PathBuf;
use std::sync::Arc;

use super::manifests::{CACHE_BYTES, address};
use super::repo::{ClusterChoice, variable};
use super::{Error, Outcome, progress, streams};
use crate::api::ObjectId;
use crate::render::{Access, Engine, Limits};
use crate::workspace::repo::{self, Options, ReleaseResult, Repository, Root};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold migrate --repo . --dry-run                # what would move, and what would not?
  valfold migrate --repo . --helmrelease podinfo    # start with one
  valfold migrate --repo .

Every cluster is built before and after, and nothing is written unless each release gets the same
values. Exit status: 0 for success, 1 if a release that is named is left, 2 for an error.")]
pub struct Args {
    /// The checkout to rewrite, which must have no uncommitted change. Further ones are only read,
    /// for the sources with their remote's URL
    #[arg(long = "repo", value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,
    /// Move only the HelmReleases of this name, or namespace/name, even if they have one layer
    #[arg(long = "helmrelease", value_name = "NAME")]
    named: Vec<String>,
    /// A cluster that syncs PATH, besides those that valfold finds
    #[arg(long = "cluster", value_name = "NAME=PATH")]
    clusters: Vec<ClusterChoice>,
    /// A postBuild variable that is not in Git
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
    /// Report, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Outcome {
    let mut engine = Engine::new(Limits::default(), CACHE_BYTES);
    engine.skip_missing = true;
    let repository = Repository::open(Options {
        directories: args.directories.clone(),
        stand_ins: Vec::new(),
        variables: args.variables.iter().cloned().collect(),
        shows_secrets: true,
        access: args.access.clone(),
        engine: Arc::new(engine),
    })?;
    let directory = &args.directories[0];
    if !args.dry_run {
        checkout::require_clean(directory)?;
    }
    let roots = roots(&repository, &args.clusters)?;
    let has_name = |id: &ObjectId, name: &String| id.name == *name || address(id) == *name;
    let is_named = |id: &ObjectId| args.named.iter().any(|name| has_name(id, name));
    let is_named = (!args.named.is_empty()).then_some(&is_named as &dyn Fn(&ObjectId) -> bool);
    let migration = progress::counting("building", repository.builds(), None, || {
        repo::migrate(&repository, &roots, is_named)
    })?;

    migration.gaps.iter().for_each(streams::warn);
    let is_absent =
        |name: &&String| migration.releases.iter().all(|(_, id, _)| !has_name(id, name));
    if let Some(name) = args.named.iter().find(is_absent) {
        return Err(Error::Message(format!("no HelmRelease is named {name}")));
    }
    let report = report::write(&migration, directory, args.dry_run);
    if !args.dry_run && !migration.files.is_empty() {
        // The proof took a while.
        checkout::require_clean(directory)?;
        checkout::write(directory, &migration.files)?;
    }
    streams::print(&report)?;
    let leaves_any =
        migration.releases.iter().any(|(_, _, result)| matches!(result, ReleaseResult::Left(_)));
    Ok(super::status(false, leaves_any && is_named.is_some()))
}

/// Clusters share their files, so none may be left out of the proof.
fn roots(repository: &Repository, given: &[ClusterChoice]) -> Result<Vec<Root>, Error> {
    let mut roots = repository.roots()?;
    for ClusterChoice { name, path } in given {
        let message = || {
            Error::Message(format!(
                "every cluster is migrated; to add one, write --cluster {name}=PATH"
            ))
        };
        let root = Root::new(name, path.as_ref().ok_or_else(message)?);
        if roots.iter().any(|it| it.name == root.name && it.path != root.path) {
            return Err(Error::Message(format!(
                "another cluster is named {name}; pick another name"
            )));
        }
        roots.retain(|it| it.path != root.path);
        roots.push(root);
    }
    let none = || {
        Error::Message(
            "found no cluster; name one with --cluster NAME=PATH, and the path that it syncs"
                .into(),
        )
    };
    Some(roots).filter(|roots| !roots.is_empty()).ok_or_else(none)
}
