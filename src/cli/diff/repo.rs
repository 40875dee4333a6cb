//! `valfold diff --repo` compares what each HelmRelease gets now with what it got at a revision.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compare::{Finding, Target, changes};
use super::report::{self, DiffReport, Scope};
use super::{Args, git, waves};
use crate::api::{Failure, ObjectId};
use crate::cli::repo::Problems;
use crate::cli::{Error, hints, progress};
use crate::files::pattern::is_values_file;
use crate::values::{Change, Node, Origin};
use crate::workspace::disk::Earlier;
use crate::workspace::repo::{
    Cluster, Release, Releases, Repository, Variable, build_what_differs, unfollowed_changes,
};

/// These fields of a HelmRelease change what Helm installs, as its values do.
const SHAPING: [&str; 4] = ["releaseName", "targetNamespace", "storageNamespace", "postRenderers"];

/// A pair holds a cluster as it is now and as it was, if it is in that revision.
type Pair<T> = [Option<T>; 2];

pub fn compare(args: &Args) -> Result<DiffReport, Error> {
    let base = args.base.as_deref();
    let base = base.ok_or_else(|| Error::Message("say what to compare with: --base REF".into()))?;
    let now = args.repo.open(&args.inputs)?;
    let earlier = git::Repository::at(&changed_checkout(&now), base)?.earlier()?;
    let before = now.before(&earlier);
    let revisions = [&now, &before];
    // A chart in the repository is no file that kustomize reads, so any release may have it.
    let is_in_chart = |path: &PathBuf| {
        path.ends_with("Chart.yaml") || path.ancestors().any(|it| it.join("Chart.yaml").is_file())
    };
    let wanted = args.repo.release_name();
    let is_narrowed = wanted.is_some();
    let builds_all = is_narrowed || earlier.files.keys().any(is_in_chart);

    let roots = args.repo.roots(revisions)?;
    let mut clusters: BTreeMap<String, Pair<Cluster>> = BTreeMap::new();
    progress::counting("building", now.builds(), None, || {
        for (side, roots) in roots.into_iter().enumerate() {
            for root in roots.into_iter().filter(|root| side == 0 || before.has(root)) {
                let name = root.name.clone();
                clusters.entry(name).or_default()[side] = Some(Cluster::new(revisions[side], root));
            }
        }
        for pair in clusters.values_mut() {
            match pair {
                [Some(now), Some(before)] if !builds_all => build_what_differs([now, before]),
                _ => pair.iter_mut().flatten().for_each(|it| it.build_releases(wanted)),
            }
        }
    });
    let sides = clusters
        .iter()
        .map(|(name, pair)| (name, pair.each_ref().map(|it| it.as_ref().map(Releases::of))));
    let sides = Vec::from_iter(sides);
    let mut work = Vec::new();
    for (name, pair) in &sides {
        let ids = BTreeSet::from_iter(pair.iter().flatten().flat_map(Releases::ids));
        work.extend(
            ids.into_iter().filter(|id| args.repo.is_wanted(id)).map(|id| (*name, pair, id)),
        );
    }
    let results = progress::map("comparing", &work, |(_, pair, id)| compare_release(pair, id));

    let (mut problems, mut findings) = (Problems::default(), Vec::new());
    let mut of_charts = BTreeSet::new();
    for ((cluster, _, id), result) in work.iter().zip(results) {
        match result {
            Ok((found, release)) => {
                let target = Target::new(Some(cluster), id, Vec::new());
                findings.extend(found.into_iter().map(|finding| (finding, target.clone())));
                release.iter().for_each(|release| problems.note_release(id, release));
                of_charts.extend(release.into_iter().flat_map(|it| it.chart.files.into_keys()));
            }
            Err(failure) => problems.fail(cluster, id, failure.into()),
        }
    }
    for (cluster, [now, before]) in &sides {
        let known = before.as_ref().map(Releases::failures).unwrap_or_default();
        for failed @ (id, failure) in &now.as_ref().map(Releases::failures).unwrap_or_default() {
            if known.contains(failed) {
                problems.gaps.insert(format!("{id} fails, as it did before: {failure}"));
            } else {
                problems.fail(cluster, id, failure.clone().into());
            }
        }
        problems.gaps.extend(now.iter().flat_map(Releases::gaps));
    }
    problems.report();
    hints::report(now.engine());
    if is_narrowed && work.is_empty() && problems.failures.is_empty() {
        return Err(args.repo.found_none());
    }
    let failures = problems.failures.iter().flat_map(|(message, failed)| {
        failed
            .iter()
            .map(|(cluster, id)| (Target::new(Some(cluster), id, Vec::new()), message.clone()))
    });
    let is_whole = !is_narrowed && args.repo.clusters.is_empty() && problems.failures.is_empty();
    let mut unread = if is_whole {
        unread(revisions, clusters.values().flatten().flatten(), &earlier)
    } else {
        Vec::new()
    };
    unread.retain(|(path, name)| !is_in_chart(path) && !of_charts.contains(name));
    let mut unfollowed: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (name, pair) in &clusters {
        for change in unfollowed_changes(pair.each_ref().map(Option::as_ref)) {
            unfollowed.entry(change).or_default().push(name);
        }
    }
    let unfollowed =
        unfollowed.iter().map(|(change, names)| format!("{}: {change}", names.join(", ")));
    let mut rollouts = Vec::new();
    for (cluster, pair) in sides.iter().filter(|_| !is_narrowed) {
        if let [Some(now), Some(before)] = pair.each_ref().map(|it| it.as_ref()?.stacks()) {
            rollouts.extend(waves::of(Some(cluster), [now, before], waves::altered(now, before)));
        }
    }
    Ok(DiffReport {
        rollouts,
        sections: report::group(findings),
        failures: failures.collect(),
        unread: unread.into_iter().map(|(_, name)| name).collect(),
        scope: Scope::Releases {
            gaps: problems.gaps.iter().cloned().collect(),
            unfollowed: unfollowed.collect(),
        },
    })
}

/// `--base` names a revision of the checkout that holds the current directory, or else of the first.
fn changed_checkout(repository: &Repository) -> PathBuf {
    let here = Path::new(".").canonicalize().unwrap_or_default();
    let all = Vec::from_iter(
        repository.checkouts().filter_map(|it| it.stand_in.directory.canonicalize().ok()),
    );
    let around = all.iter().filter(|directory| here.starts_with(directory)).max();
    around.or(all.first()).cloned().unwrap_or(here)
}

/// The findings come with the release as it is now.
fn compare_release(
    pair: &Pair<Releases>,
    id: &ObjectId,
) -> Result<(Vec<Finding>, Option<Release>), Failure> {
    let read = |side: usize, with_origins| {
        let releases = pair[side].as_ref().filter(|releases| releases.has(id));
        releases.map(|releases| releases.release(id, with_origins)).transpose()
    };
    // A release is not gone, or new, just because what applies it fails.
    let is_whole = |side: usize, release: &Release| {
        pair[side].as_ref().is_none_or(|it| it.is_whole(&release.applier))
    };
    let (now, before) = (read(0, false)?, read(1, false));
    let mut notes = Vec::new();
    match (&now, &before) {
        (None, Ok(Some(old))) if !is_whole(0, old) => {
            notes.push("what applies it can no longer be read, so it is not compared".into())
        }
        (None, Ok(Some(old)))
            if pair[0].as_ref().is_some_and(|it| it.lacks_a_part(&old.applier)) =>
        {
            notes.push("the release is removed, unless it is in what is not followed".into())
        }
        (None, _) => notes.push("the release is removed".to_owned()),
        (Some(_), Err(failure)) => {
            notes.push(format!("it failed before this change, so no key is compared: {failure}"));
        }
        (Some(new), Ok(None)) => notes.push(match is_whole(1, new) {
            true => format!(
                "the release is new, with the chart {} {}",
                new.chart.name, new.chart.version
            ),
            false => "what applies it could not be read before this change, so it seems new".into(),
        }),
        (Some(new), Ok(Some(old))) => notes = differences(old, new),
    }
    let mut findings = Vec::from_iter(notes.into_iter().map(Finding::Note));
    let values = |release: &Option<Release>| {
        release.as_ref().map_or_else(|| Node::empty_map(Arc::default()), |it| it.values.clone())
    };
    if let (Some(new), Ok(old)) = (&now, &before)
        && new.values != values(old)
    {
        // Origins cost a run of kustomize, and the old ones are shown only for a key that is gone.
        let plain = changes(&values(old), &new.values);
        let [adds, removes] =
            [true, false].map(|is_set| plain.iter().any(|it| it.new.is_some() == is_set));
        let (old, new) = (values(&read(1, removes)?), values(&read(0, adds)?));
        let placed =
            |side: usize, node: Option<Node>| Some(with_variables(pair[side].as_ref()?, node?));
        findings.extend(changes(&old, &new).into_iter().map(|Change { path, old, new }| {
            Finding::Key(Change { path, old: placed(1, old), new: placed(0, new) })
        }));
    }
    Ok((findings, now))
}

/// The node's place also tells where its variables are set.
fn with_variables(releases: &Releases, node: Node) -> Node {
    fn places(variables: &[Variable]) -> String {
        let place = |Variable { name, value, variables }: &Variable| match value {
            Some(_) if !variables.is_empty() => places(variables),
            Some(value) => format!(", {name} at {}", value.place()),
            None => String::new(),
        };
        variables.iter().map(place).collect()
    }
    let file = node.place() + &places(&releases.variables(&node));
    Node { origin: Arc::new(Origin { source: String::new(), file }), line: 0, ..node }
}

/// These tell of all that differs apart from the values.
fn differences(old: &Release, new: &Release) -> Vec<String> {
    let mut notes = Vec::new();
    let (was, is) = (&old.chart, &new.chart);
    for (what, was, is) in
        [("chart", &was.name, &is.name), ("chart version", &was.version, &is.version)]
    {
        let [was, is] = [was, is].map(|text| if text.is_empty() { "any" } else { text });
        notes.extend((was != is).then(|| format!("{what}: {was} → {is}")));
    }
    let files =
        [was, is].map(|chart| Vec::from_iter(chart.files.iter().map(|(path, it)| (path, it.hash))));
    let looks_alike = was.name == is.name && was.version == is.version;
    for (differs, note) in [
        (looks_alike && was.secrets != is.secrets, "a secret part of the chart changes"),
        (old.secret_keys != new.secret_keys, "a key that holds a secret changes"),
        (was.name == is.name && files[0] != files[1], "the chart's files change"),
    ] {
        notes.extend(differs.then(|| note.to_owned()));
    }
    let field = |release: &Release, path: &str| {
        path.split('.').try_fold(release.object.get("spec")?, Node::get).cloned()
    };
    let paths = SHAPING.into_iter().chain(["chart.spec.valuesFiles"]);
    let changed = paths.filter(|path| field(old, path) != field(new, path));
    notes.extend(changed.map(|path| format!("spec.{path} changes")));
    for gap in BTreeSet::from_iter(old.left_out.keys().chain(new.left_out.keys())) {
        notes.extend(match (old.left_out.get(gap), new.left_out.get(gap)) {
            (None, _) => Some(format!("it now reads what cannot be compared: {gap}")),
            (_, None) => Some(format!("it no longer reads what cannot be compared: {gap}")),
            (Some(was), Some(is)) if was.uses != is.uses => {
                Some(format!("its valuesKey or targetPath changes: {gap}"))
            }
            (Some(was), Some(is)) => (was.ciphertexts != is.ciphertexts)
                .then(|| format!("its ciphertext changes: {gap}")),
        });
    }
    notes
}

/// Neither kustomize nor a stack reads these changed YAML files. Each has its name in its checkout.
fn unread<'a>(
    revisions: [&Repository; 2],
    clusters: impl Iterator<Item = &'a Cluster<'a>>,
    earlier: &Earlier,
) -> Vec<(PathBuf, String)> {
    let read = BTreeSet::from_iter(
        clusters.flat_map(Cluster::files).map(|it| (it.source.as_str(), it.file.as_str())),
    );
    let mut unread = Vec::new();
    for (now, before) in revisions[0].checkouts().zip(revisions[1].checkouts()) {
        let Ok(root) = now.stand_in.directory.canonicalize() else { continue };
        let taken = BTreeSet::from_iter([now.paths_taken(), before.paths_taken()].concat());
        for path in earlier.files.keys() {
            let Some(name) = path.strip_prefix(&root).ok().and_then(Path::to_str) else { continue };
            let is_read =
                taken.contains(name) || read.contains(&(now.stand_in.name.as_str(), name));
            if is_values_file(name) && !name.starts_with('.') && !is_read {
                unread.push((path.clone(), name.to_owned()));
            }
        }
    }
    unread
}
