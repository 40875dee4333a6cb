//! With `--repo`, a command follows Flux through a checkout, and works on each HelmRelease.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::str::FromStr;

use super::{Error, hints, manifests, progress, streams, style};
use crate::api::{Failure, ObjectId};
use crate::workspace::repo::{Cluster, Options, Release, Releases, Repository, Root, Variable};

#[derive(clap::Args)]
#[group(id = "repo-args")]
#[command(about = None, long_about = None)]
pub struct Args {
    /// Follow Flux through this checkout, to what each HelmRelease gets. Further ones stand in for
    /// the sources with their remote's URL
    #[arg(long = "repo", value_name = "DIR", conflicts_with_all = ["manifests", "stack"])]
    pub directories: Vec<PathBuf>,
    /// With --repo, only this cluster, or one that syncs PATH. For diff without --repo, a cluster
    /// with the manifests at PATH and each MANIFEST
    #[arg(long = "cluster", value_name = "NAME[=PATH]")]
    pub clusters: Vec<ClusterChoice>,
    /// With --repo, only the HelmRelease of this name, or namespace/name
    #[arg(long, value_name = "NAME", requires = "directories")]
    helmrelease: Option<String>,
    /// With --repo, a postBuild variable that is not in Git
    #[arg(long = "var", value_name = "NAME=VALUE", requires = "directories", value_parser = variable)]
    variables: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct ClusterChoice {
    pub name: String,
    pub path: Option<String>,
}

impl FromStr for ClusterChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=').map_or((text, None), |(name, path)| (name, Some(path))) {
            ("", _) | (_, Some("")) => Err("write NAME or NAME=PATH, such as eu-1=clusters/eu-1"),
            (name, path) => Ok(Self { name: name.to_owned(), path: path.map(str::to_owned) }),
        }
    }
}

pub fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// This names one release of one cluster.
pub struct ReleaseRef<'a> {
    pub releases: &'a Releases<'a>,
    pub id: &'a ObjectId,
}

impl ReleaseRef<'_> {
    pub fn cluster(&self) -> &str {
        &self.releases.cluster.root.name
    }
}

/// What goes wrong is told once, however many clusters and releases it concerns.
#[derive(Default)]
pub struct Problems {
    /// Each message has the clusters and objects that fail with it.
    pub failures: BTreeMap<String, Vec<(String, ObjectId)>>,
    pub gaps: BTreeSet<String>,
}

impl Problems {
    pub fn fail(&mut self, cluster: &str, id: &ObjectId, error: Error) {
        let failed = self.failures.entry(error.to_string()).or_default();
        failed.push((cluster.to_owned(), id.clone()));
    }

    pub fn note_release(&mut self, id: &ObjectId, release: &Release) {
        self.gaps.extend(release.left_out.keys().map(|gap| format!("{gap}, and is left out")));
        self.gaps.extend(release.warnings.iter().map(|warning| format!("{id}: {warning}")));
    }

    pub fn report(&self) {
        self.gaps.iter().for_each(streams::warn);
        for (message, failed) in &self.failures {
            let Some((cluster, id)) = failed.first() else { continue };
            let others = (failed.len() > 1).then(|| format!(" and {} more", failed.len() - 1));
            streams::error(
                format_args!("{cluster}: {id}{}: {message}", others.unwrap_or_default()),
                None,
            );
        }
    }
}

impl Args {
    /// `--cluster` alone is an error, except in `diff`.
    pub fn is_given(&self) -> Result<bool, Error> {
        match (self.directories.as_slice(), self.clusters.as_slice()) {
            ([], [_, ..]) => {
                Err(Error::Message("--cluster picks a cluster of --repo; pass that".into()))
            }
            (directories, _) => Ok(!directories.is_empty()),
        }
    }

    pub fn open(&self, inputs: &manifests::Args) -> Result<Repository, Failure> {
        Repository::open(Options {
            directories: self.directories.clone(),
            stand_ins: manifests::checkouts(&inputs.sources)?,
            variables: self.variables.iter().cloned().collect(),
            shows_secrets: inputs.shows_secrets,
            access: inputs.access.clone(),
            engine: inputs.engine(),
        })
    }

    /// The result has the roots of each revision. A cluster must be in one of them at least.
    pub fn roots<const N: usize>(
        &self,
        revisions: [&Repository; N],
    ) -> Result<[Vec<Root>; N], Error> {
        let given =
            self.clusters.iter().filter_map(|it| Some(Root::new(&it.name, it.path.as_ref()?)));
        let named =
            Vec::from_iter(self.clusters.iter().filter(|it| it.path.is_none()).map(|it| &it.name));
        let mut all: [Vec<Root>; N] = std::array::repeat(Vec::from_iter(given));
        let mut found = BTreeSet::new();
        for (roots, repository) in all.iter_mut().zip(revisions) {
            if self.clusters.is_empty() || !named.is_empty() {
                let own = repository.roots()?;
                found.extend(own.iter().map(|root| root.name.clone()));
                roots.extend(
                    own.into_iter().filter(|it| named.is_empty() || named.contains(&&it.name)),
                );
            }
        }
        let message = match named.iter().find(|name| !found.contains(name.as_str())) {
            Some(name) if !found.is_empty() => {
                format!(
                    "no cluster is named {name}; there are {}",
                    Vec::from_iter(found).join(", ")
                )
            }
            None if all.iter().any(|roots| !roots.is_empty()) => return Ok(all),
            _ => "found no cluster; name one with --cluster NAME=PATH, and the path that it syncs"
                .into(),
        };
        Err(Error::Message(message))
    }

    pub fn release_name(&self) -> Option<&str> {
        self.helmrelease.as_deref().and_then(|wanted| wanted.rsplit('/').next())
    }

    pub fn is_wanted(&self, id: &ObjectId) -> bool {
        self.helmrelease.as_ref().is_none_or(|wanted| manifests::is_named(id, wanted))
    }

    pub fn found_none(&self) -> Error {
        Error::Message(match &self.helmrelease {
            Some(wanted) => format!("no HelmRelease is named {wanted}"),
            None => "found no HelmRelease".to_owned(),
        })
    }

    /// `work` runs for each wanted release, and `finish` gets the results of those that succeed,
    /// and whether anything failed. Problems are reported here.
    pub fn with_releases<R: Send, T>(
        &self,
        repository: &Repository,
        with_origins: bool,
        work: impl Fn(&ReleaseRef, &Release) -> Result<R, Error> + Sync,
        finish: impl FnOnce(Vec<(&ReleaseRef, R)>, bool) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let [roots] = self.roots([repository])?;
        let read = |root| {
            let mut cluster = Cluster::new(repository, root);
            cluster.build_releases(self.release_name());
            cluster
        };
        let clusters = progress::counting("building", repository.builds(), None, || {
            Vec::from_iter(roots.into_iter().map(read))
        });
        let all = Vec::from_iter(clusters.iter().map(Releases::of));
        let references = all.iter().flat_map(|releases| {
            releases.ids().into_iter().map(move |id| ReleaseRef { releases, id })
        });
        let references =
            Vec::from_iter(references.filter(|reference| self.is_wanted(reference.id)));
        let results = progress::map("composing", &references, |reference| {
            let release = reference.releases.release(reference.id, with_origins)?;
            let mut own = Problems::default();
            own.note_release(reference.id, &release);
            Ok((work(reference, &release)?, own.gaps))
        });
        let (mut problems, mut good) = (Problems::default(), Vec::new());
        for (reference, result) in references.iter().zip(results) {
            match result {
                Ok((result, gaps)) => {
                    problems.gaps.extend(gaps);
                    good.push((reference, result));
                }
                Err(error) => problems.fail(reference.cluster(), reference.id, error),
            }
        }
        for releases in &all {
            problems.gaps.extend(releases.gaps());
            for (id, failure) in releases.failures() {
                problems.fail(&releases.cluster.root.name, &id, failure.into());
            }
        }
        problems.report();
        hints::report(repository.engine());
        if references.is_empty() && problems.failures.is_empty() {
            return Err(self.found_none());
        }
        finish(good, !problems.failures.is_empty())
    }
}

/// Each variable gets a line, and those inside its value follow it, further in.
pub fn describe(variables: &[Variable], depth: usize) -> Vec<String> {
    let lines = |Variable { name, value, variables }: &Variable| {
        let fate = match value {
            Some(value) => format!("is {} from {}", style::inline(value), value.place()),
            None => "is not set in Git".to_owned(),
        };
        let own = format!("{}{name} {fate}", "  ".repeat(depth));
        std::iter::once(own).chain(describe(variables, depth + 1))
    };
    variables.iter().flat_map(lines).collect()
}
