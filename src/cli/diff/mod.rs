//! `valfold diff` shows which keys a change alters, and which stacks and releases it reaches.

mod base;
mod compare;
mod markdown;
mod release;
mod repo;
mod report;
mod text;
mod waves;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::manifests::{self, Failed, Session};
use super::{Error, Outcome, git, hints, progress, streams};
use crate::api::ObjectId;
use crate::workspace::disk::{self, Earlier};
use crate::workspace::local::{Local, Manifest, StandIn};
use base::Base;
use compare::{Findings, Sides, Target};
use report::{DiffReport, Scope};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold diff --repo . --base main    # in any Flux repository
  valfold diff manifests/ --source fleet=. --base main
  valfold diff --cluster eu-1=clusters/eu-1 --cluster us-1=clusters/us-1 \\
    --source fleet=. --base main -o markdown
  valfold diff new.yaml --base-manifests old.yaml --source fleet=. --base-source fleet=../old
  valfold diff -A --source platform=.    # a working copy against what the cluster reads
  valfold diff stack.yaml --release      # would moving to this stack cause an upgrade?

Secret values are shown as ***. Exit status: 0 if nothing differs, 1 if something does, 2 for an
error.")]
pub struct Args {
    /// Compare with this revision of the Git checkout that holds the current directory
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Compare with this directory in place of the --source of the same name
    #[arg(long, value_name = "NAME=DIR", conflicts_with = "directories")]
    base_source: Vec<StandIn>,
    /// Compare with these manifests in place of MANIFEST; as NAME=PATH, in place of a --cluster's
    #[arg(long, value_name = "PATH", conflicts_with = "directories")]
    base_manifests: Vec<String>,
    /// Compare with the values that the cluster's HelmRelease gets today: the one that reads the
    /// stack, or else has its name, or NAME
    #[arg(long, value_name = "NAME", require_equals = true)]
    #[arg(conflicts_with_all = ["base", "base_source", "base_manifests", "clusters", "directories"])]
    release: Option<Option<String>>,
    // Without `--repo`, each `--cluster` names its manifests.
    #[arg(skip)]
    clusters: Vec<StandIn>,
    /// The format of the report
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
    #[command(flatten)]
    repo: super::repo::Args,
    #[command(flatten)]
    inputs: manifests::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    /// A comment for a pull request
    Markdown,
}

pub fn run(mut args: Args) -> Outcome {
    let report = match args.repo.directories.is_empty() {
        true => compare_stacks(&mut args)?,
        false => repo::compare(&args)?,
    };
    match args.output {
        Output::Text => streams::print(&text::write(&report)),
        Output::Json => streams::print_json(&report.to_json()),
        Output::Markdown => streams::print(&markdown::write(&report)),
    }?;
    let differs = !report.sections.is_empty() || !report.unfollowed().is_empty();
    Ok(super::status(!report.failures.is_empty(), differs))
}

fn compare_stacks(args: &mut Args) -> Result<DiffReport, Error> {
    for super::repo::ClusterChoice { name, path } in args.repo.clusters.clone() {
        let message = || Error::Message(format!("write --cluster {name}=PATH, or pass --repo"));
        args.clusters.push(StandIn { directory: path.ok_or_else(message)?.into(), name });
    }
    let session = args.inputs.open(args.is_live() || args.release.is_some())?;
    match &args.release {
        Some(name) => against_releases(&session, name.as_deref()),
        None => against_base(args, &session),
    }
}

/// What all clusters share is filed under `None`, and the rest under each cluster's name.
type Fleet<'a, T> = BTreeMap<Option<&'a str>, Vec<T>>;

impl Args {
    fn is_live(&self) -> bool {
        self.inputs.manifests.is_empty() && self.clusters.is_empty()
    }

    fn has_base(&self) -> bool {
        self.base.is_some() || !self.base_source.is_empty() || !self.base_manifests.is_empty()
    }

    fn is_against_cluster(&self) -> bool {
        self.is_live() && !self.has_base()
    }

    /// The current paths come first, then those that `--base-manifests` puts in place of some.
    fn paths(&self) -> Result<[Fleet<'_, PathBuf>; 2], Error> {
        let (mut now, mut before) =
            (Fleet::from([(None, self.inputs.manifests.clone())]), Fleet::new());
        for StandIn { name, directory } in &self.clusters {
            now.entry(Some(name.as_str())).or_default().push(directory.clone());
        }
        for text in &self.base_manifests {
            let named = text.split_once('=').filter(|(name, _)| now.contains_key(&Some(name)));
            if named.is_none() && self.inputs.manifests.is_empty() && !self.clusters.is_empty() {
                let message = format!(
                    "write --base-manifests NAME=PATH with the name of a --cluster, not {text}"
                );
                return Err(Error::Message(message));
            }
            let (cluster, path) =
                named.map_or((None, text.as_str()), |(name, path)| (Some(name), path));
            before.entry(cluster).or_default().push(path.into());
        }
        if now.values().chain(before.values()).flatten().filter(|it| disk::is_stdin(it)).count() > 1
        {
            return Err(Error::Message("standard input can be read only once; use a file".into()));
        }
        Ok([now, before])
    }
}

/// Manifests that have not changed are read once for both sides, as standard input must be.
fn read<'a>(
    args: &'a Args,
    session: &Session,
    base: &Base,
) -> Result<[Fleet<'a, Manifest>; 2], Error> {
    let [paths, base_paths] = args.paths()?;
    let (mut now, mut before) = (Fleet::new(), Fleet::new());
    for (cluster, paths) in paths.iter().filter(|(_, paths)| !paths.is_empty() || args.is_live()) {
        let (pipes, files): (Vec<PathBuf>, Vec<PathBuf>) =
            paths.iter().cloned().partition(|path| !path.is_file() && !path.is_dir());
        let load = |paths: &[PathBuf], earlier: &Earlier| match paths {
            [] => Ok(Vec::new()),
            paths => session.manifests(paths, earlier),
        };
        let today = Earlier::default();
        let fixed =
            if paths.is_empty() { session.manifests(&[], &today) } else { load(&pipes, &today) }?;
        let current = [fixed.clone(), load(&files, &today)?].concat();
        let earlier = quietly(session, || match base_paths.get(cluster) {
            Some(paths) => load(paths, &today),
            None if base.touches(&files) => Ok([fixed, load(&files, &base.earlier)?].concat()),
            None => Ok(current.clone()),
        });
        before.insert(*cluster, earlier.map_err(|failure| failure.at("in the base"))?);
        now.insert(*cluster, current);
    }
    Ok([now, before])
}

/// Hints are for the files as they are now, so those that `work` comes across are dropped.
fn quietly<T>(session: &Session, work: impl FnOnce() -> T) -> T {
    hints::report(&session.engine);
    let result = work();
    session.engine.surprises.iter().for_each(|surprises| _ = surprises.take());
    result
}

fn against_base(args: &Args, session: &Session) -> Result<DiffReport, Error> {
    if !args.has_base() && !args.is_live() {
        let message =
            "say what to compare with: --base, --base-source, --base-manifests or --release";
        return Err(Error::Message(message.into()));
    }
    let base = Base::new(args, session)?;
    let [mut now, mut before] = read(args, session, &base)?;
    let is_published = args.is_against_cluster() && args.inputs.sources.is_empty();
    if is_published {
        before.clear();
    }
    let all = now.values().chain(before.values()).flatten();
    let manifest_files = BTreeSet::from_iter(all.map(|it| it.file().to_owned()));

    let is_fleet = !args.clusters.is_empty();
    let names = Vec::from_iter(now.keys().copied().filter(|name| name.is_some() == is_fleet));
    let mut clusters = Vec::new();
    for name in names {
        let mut now = session.local(take(&mut now, name), session.checkouts.clone())?;
        let before = session.local(take(&mut before, name), base.checkouts.clone())?;
        now.inherit_owners(&before);
        clusters.push((name, now, before));
    }
    let ids =
        clusters.iter().flat_map(|(_, now, before)| now.stack_ids().chain(before.stack_ids()));
    session.pick(ids)?;
    let mut work = Vec::new();
    for (cluster, now, before) in &clusters {
        let ids: BTreeSet<&ObjectId> = now.stack_ids().chain(before.stack_ids()).collect();
        let sides = Sides { cluster: *cluster, now, before, is_published };
        // A set is listed only if it fails. It then removes none of its stacks.
        let is_whole = !now.stack_ids().any(manifests::is_set);
        let wanted =
            ids.into_iter().filter(|id| args.inputs.is_wanted(id) || manifests::is_set(id));
        work.extend(wanted.filter(|id| is_whole || now.has_stack(id)).map(|id| (sides, id)));
    }

    progress::map("rendering", &work, |(sides, id)| _ = sides.now.render(id));
    let results =
        quietly(session, || progress::map("comparing", &work, |(sides, id)| sides.compare(id)));
    let mut rollouts = Vec::new();
    for (cluster, now, before) in &clusters {
        let altered = work.iter().zip(&results).filter(|((sides, id), found)| {
            sides.cluster == *cluster
                && (is_published || before.has_stack(id))
                && found.as_ref().is_ok_and(|it| !it.is_empty())
        });
        rollouts.extend(waves::of(*cluster, [now, before], altered.map(|((_, id), _)| *id)));
    }
    let results = work.iter().zip(results);
    let mut report = collect(
        results.map(|((sides, id), it)| (sides.cluster, sides.now, *id, it.map_err(Error::from))),
    );
    report.rollouts = rollouts;
    session.warn(clusters.iter().map(|(_, now, _)| now));
    // With some stacks left out or failing, there is no telling what all of them read.
    if args.inputs.stack.is_none() && report.failures.is_empty() {
        base.check_use(args)?;
        report.unread = base.unread(session, &manifest_files)?;
    }
    Ok(report)
}

/// A cluster's manifests include the shared ones.
fn take<'a>(fleet: &mut Fleet<'a, Manifest>, cluster: Option<&'a str>) -> Vec<Manifest> {
    let mut own = fleet.remove(&cluster).unwrap_or_default();
    own.extend(fleet.get(&None).into_iter().flatten().cloned());
    own
}

fn against_releases(session: &Session, name: Option<&str>) -> Result<DiffReport, Error> {
    let manifests = session.manifests(&session.args.manifests, &Earlier::default())?;
    let planned = &session.local(manifests, session.checkouts.clone())?;
    let ids = session.pick(planned.stack_ids())?;
    let (Some(live), true) = (session.live.as_deref(), name.is_none() || ids.len() == 1) else {
        return Err(Error::Message("--release=NAME is for one stack; pick it with --stack".into()));
    };
    let sides =
        release::Sides { planned, today: &session.local(Vec::new(), Vec::new())?, live, name };
    let results = progress::map("comparing", &ids, |id| sides.compare(id));
    let report = collect(ids.iter().zip(results).map(|(id, result)| (None, planned, id, result)));
    session.warn([planned]);
    Ok(report)
}

type Compared<'a> = (Option<&'a str>, &'a Local, &'a ObjectId, Result<Findings, Error>);

fn collect<'a>(results: impl Iterator<Item = Compared<'a>>) -> DiffReport {
    let (mut stacks, mut findings, mut failures) = (0, Vec::new(), Vec::new());
    for (cluster, local, id, result) in results {
        stacks += 1;
        match result {
            Ok(found) => findings.extend(found),
            Err(error) => failures.push(Failed { cluster, local, id, error }),
        }
    }
    manifests::report_failures(&failures);
    let failures = (failures.into_iter())
        .map(|failed| {
            (Target::new(failed.cluster, failed.id, Vec::new()), failed.error.to_string())
        })
        .collect();
    DiffReport {
        sections: report::group(findings),
        failures,
        unread: Vec::new(),
        rollouts: Vec::new(),
        scope: Scope::Stacks(stacks),
    }
}
