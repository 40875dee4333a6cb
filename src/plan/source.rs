//! A source's latest artifacts, and the commits that each was made from.
//!
//! Sources are of one family if their versions name commits of the same repository: two objects with
//! one URL and ref, an artifact and what it includes or is cut from, a chart and its source.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::Flux;
use crate::api::flux::{
    Artifact, Availability, Generator, GeneratorStatus, SourceSpec, SourceStatus,
};
use crate::api::{Meta, Object, ObjectId, SourceKind, names};
use crate::render::digest;

/// A writer may be this many artifacts behind its source and still be followed.
const HISTORY: usize = 64;
/// Sources that are made from each other in a circle are followed this far.
const DEEPEST: usize = 3;
/// A generator's hash is compared with this many combinations of its sources' artifacts.
const MOST_GUESSES: usize = 512;

/// A state of one repository. Both parts are hashes, since they are only compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Commit {
    pub repository: u64,
    revision: u64,
}

/// An artifact, with what it holds of each repository. Its own source counts as one of those, by
/// digest, since a revision can stay while the content changes.
#[derive(Clone)]
pub struct Version {
    pub record: Arc<Record>,
    pub commits: Vec<Commit>,
}

/// These are revisions of other sources.
type Parents = Vec<(ObjectId, String)>;

pub struct Record {
    pub artifact: Artifact,
    pub arrived_at: Instant,
    /// The source's spec had this generation then.
    pub generation: i64,
    repository: Option<u64>,
    /// It was made from these revisions of other sources.
    pub parents: Vec<(ObjectId, String)>,
}

pub struct SourceState {
    pub meta: Arc<Meta>,
    pub spec: SourceSpec,
    pub availability: Availability,
    /// It last had a usable artifact then.
    pub usable_at: Instant,
    /// These are its latest artifacts, newest first.
    pub recent: VecDeque<Arc<Record>>,
}

impl SourceState {
    pub fn new(
        source: Object<SourceSpec, SourceStatus>,
        previous: Option<&Self>,
        now: Instant,
    ) -> Self {
        let Object { metadata, spec, status } = source;
        let availability = Availability::of(metadata.generation, &status);
        let previous = previous.filter(|previous| previous.meta.uid == metadata.uid);
        let mut recent = previous.map(|previous| previous.recent.clone()).unwrap_or_default();
        // While a source is at work, its other fields can be ahead of its artifact.
        let is_at_work = status.conditions.is_true(names::RECONCILING)
            || matches!(availability, Availability::Unusable { .. });
        let parents = parents(&metadata.namespace, &spec, &status);
        let is_known = |artifact: &Artifact| {
            recent
                .front()
                .is_some_and(|it| it.artifact == *artifact && (is_at_work || it.parents == parents))
        };
        if let Some(artifact) = status.artifact.filter(|artifact| !is_known(artifact)) {
            recent.retain(|it| !(is_same(&it.artifact, &artifact) && it.parents == parents));
            let (generation, repository) = (metadata.generation, repository(&spec));
            recent.push_front(Arc::new(Record {
                artifact,
                arrived_at: now,
                generation,
                repository,
                parents,
            }));
            recent.truncate(HISTORY);
        }
        let usable_at =
            previous.filter(|it| it.artifact().is_none()).map_or(now, |it| it.usable_at);
        Self { meta: Arc::new(metadata), spec, availability, usable_at, recent }
    }

    pub fn artifact(&self) -> Option<&Artifact> {
        let is_usable = !matches!(self.availability, Availability::Unusable { .. });
        self.recent.front().filter(|_| is_usable).map(|it| &it.artifact)
    }

    pub fn fails(&self) -> bool {
        matches!(
            self.availability,
            Availability::Stale(_) | Availability::Unusable { failed: true, .. }
        )
    }

    /// Gives the source from which a HelmChart is built, if that has commits.
    pub fn parent(&self) -> Option<ObjectId> {
        let parent = self.spec.source_ref.as_ref()?.id(&self.meta.namespace);
        SourceKind::is_flux(&parent.kind).then_some(parent)
    }
}

pub fn is_same(one: &Artifact, other: &Artifact) -> bool {
    (&one.revision, &one.digest) == (&other.revision, &other.digest)
}

fn parents(home: &str, spec: &SourceSpec, status: &SourceStatus) -> Vec<(ObjectId, String)> {
    let included = status.observed_include.iter().zip(&status.included_artifacts);
    let included = included.map(|(it, artifact)| {
        (it.repository.id_or("GitRepository", home), artifact.revision.clone())
    });
    let built = spec
        .source_ref
        .iter()
        .map(|it| (it.id(home), status.observed_source_artifact_revision.clone()));
    included
        .chain(built)
        .filter(|(id, revision)| SourceKind::is_flux(&id.kind) && !revision.is_empty())
        .collect()
}

/// The same repository can be reached over HTTPS and over SSH.
fn repository(spec: &SourceSpec) -> Option<u64> {
    let address = spec.url.split_once("://").map_or(&*spec.url, |(_, address)| address);
    let (host, path) = address.split_once('/').unwrap_or((address, ""));
    let host = host.rsplit('@').next().unwrap_or(host).trim_end_matches(":22").to_lowercase();
    let path = path.trim_end_matches('/').trim_end_matches(".git");
    let branch = spec.r#ref["name"].as_str().and_then(|name| name.strip_prefix("refs/heads/"));
    let reference =
        branch.map_or_else(|| spec.r#ref.clone(), |branch| serde_json::json!({"branch": branch}));
    let bucket = (&spec.endpoint, &spec.bucket_name, &spec.prefix);
    (!address.is_empty() || !spec.bucket_name.is_empty())
        .then(|| hash((host, path, reference.to_string(), bucket)))
}

/// An ArtifactGenerator, with the results of its latest runs, newest first.
pub struct GeneratorState {
    sources: Vec<(String, ObjectId)>,
    runs: VecDeque<Arc<Run>>,
}

struct Run {
    status: GeneratorStatus,
    /// The run read these revisions. Its status has only their hash, so they are worked out once.
    parents: OnceLock<Option<Vec<(ObjectId, String)>>>,
}

impl GeneratorState {
    pub fn new(Generator { metadata, spec, status }: Generator, previous: Option<&Self>) -> Self {
        let mut runs = previous.map(|previous| previous.runs.clone()).unwrap_or_default();
        if runs.front().is_none_or(|run| run.status != status) {
            runs.push_front(Arc::new(Run { status, parents: OnceLock::new() }));
            runs.truncate(HISTORY);
        }
        let sources =
            spec.sources.into_iter().map(|it| (it.alias, it.reference.id(&metadata.namespace)));
        Self { sources: sources.filter(|(_, id)| SourceKind::is_flux(&id.kind)).collect(), runs }
    }

    pub fn latest(&self) -> Option<&GeneratorStatus> {
        self.runs.front().map(|run| &run.status)
    }

    /// A commit that leaves an artifact's files alone makes no new one, so one artifact can have many versions.
    fn cuts(&self, flux: &impl Flux, name: &str, cut: &SourceState) -> Vec<(Arc<Record>, Parents)> {
        let sources: Vec<_> = self
            .sources
            .iter()
            .filter_map(|(alias, id)| Some((alias, id, flux.source(id)?)))
            .collect();
        let guess = |run: &Run| {
            let lengths: Vec<_> = sources.iter().map(|(.., state)| state.recent.len()).collect();
            combinations(&lengths).into_iter().find_map(|indices| {
                let chosen = || {
                    sources
                        .iter()
                        .zip(&indices)
                        .map(|((alias, id, state), at)| (alias, *id, &state.recent[*at].artifact))
                };
                let mut parts: Vec<_> = chosen()
                    .map(|(alias, _, it)| {
                        format!(
                            "{alias}=[digest={},revision={},url={}]",
                            it.digest, it.revision, it.url
                        )
                    })
                    .collect();
                parts.sort();
                let is_right =
                    digest(parts.join("|").as_bytes()) == run.status.observed_sources_digest;
                is_right.then(|| {
                    chosen().map(|(_, id, it)| (id.clone(), it.revision.clone())).collect()
                })
            })
        };
        let runs = self.runs.iter().enumerate().filter_map(|(age, run)| {
            let made = run.status.inventory.iter().find(|made| made.name == name)?;
            let record = cut.recent.iter().find(|it| it.artifact.digest == made.digest)?;
            // The newest run may have read an artifact that the watch has yet to show.
            let parents = match run.parents.get() {
                Some(known) => known.clone(),
                None => Some(guess(run))
                    .filter(|it| it.is_some() || age > 0)
                    .and_then(|it| run.parents.get_or_init(|| it).clone()),
            };
            Some((record.clone(), parents?))
        });
        runs.collect()
    }
}

/// Gives choices of one index below each length, those with the least sum first.
fn combinations(lengths: &[usize]) -> Vec<Vec<usize>> {
    let mut found = Vec::from_iter((!lengths.contains(&0)).then(|| vec![0; lengths.len()]));
    let mut next = 0;
    while let Some(indices) = found.get(next).filter(|_| found.len() < MOST_GUESSES).cloned() {
        let last_raised = indices.iter().rposition(|index| *index > 0).unwrap_or(0);
        for place in
            (last_raised..lengths.len()).filter(|place| indices[*place] + 1 < lengths[*place])
        {
            let mut raised = indices.clone();
            raised[place] += 1;
            found.push(raised);
        }
        next += 1;
    }
    found
}

fn generator_of(flux: &impl Flux, id: &ObjectId) -> Option<Arc<GeneratorState>> {
    let producer = flux.source(id)?.spec.source_ref.as_ref()?.id(&id.namespace);
    (producer.kind == names::ARTIFACT_GENERATOR).then(|| flux.generator(&producer))?
}

/// Gives the sources from which a generator cuts this one.
pub fn origins(flux: &impl Flux, id: &ObjectId) -> Vec<ObjectId> {
    generator_of(flux, id).iter().flat_map(|it| &it.sources).map(|(_, id)| id.clone()).collect()
}

/// Whether it is known what a source's newest artifact was cut from. A generator publishes an
/// artifact before the status that tells so.
pub fn is_traced(flux: &impl Flux, id: &ObjectId, origin: &ObjectId) -> bool {
    let newest = flux.source(id).and_then(|it| it.recent.front().cloned());
    versions(flux, id).first().zip(newest).is_some_and(|(version, newest)| {
        is_same(&version.record.artifact, &newest.artifact)
            && version.commits.iter().any(|it| it.repository == hash(origin))
    })
}

/// Gives a source's versions, newest first.
pub fn versions(flux: &impl Flux, id: &ObjectId) -> Vec<Version> {
    versions_within(flux, id, DEEPEST)
}

fn versions_within(flux: &impl Flux, id: &ObjectId, depth: usize) -> Vec<Version> {
    let Some(state) = flux.source(id) else { return Vec::new() };
    let generator = generator_of(flux, id);
    let mut made = generator.map(|it| it.cuts(flux, &id.name, &state)).unwrap_or_default();
    if made.is_empty() {
        made = state.recent.iter().map(|record| (record.clone(), record.parents.clone())).collect();
    }
    let mut of_parents: Vec<(ObjectId, Vec<Version>)> = Vec::new();
    for (parent, _) in made.iter().flat_map(|(_, parents)| parents).filter(|_| depth > 0) {
        if of_parents.iter().all(|(known, _)| known != parent) {
            of_parents.push((parent.clone(), versions_within(flux, parent, depth - 1)));
        }
    }
    let version = |(record, parents): (Arc<Record>, Parents)| {
        let mut commits =
            own_commits(id, &record, &record.artifact.revision, &record.artifact.digest);
        for (parent, revision) in &parents {
            let known = of_parents.iter().find(|(known, _)| known == parent);
            commits.extend(
                known.into_iter().flat_map(|(_, versions)| commits_at(parent, versions, revision)),
            );
        }
        Version { record, commits }
    };
    made.into_iter().map(version).collect()
}

/// A commit of a repository that the source does not follow counts as reached.
pub fn has_reached(versions: &[Version], commit: &Commit) -> bool {
    let mut newest = versions.iter().take(1).flat_map(|it| &it.commits);
    newest.all(|it| it.repository != commit.repository)
        || versions.iter().any(|it| it.commits.contains(commit))
}

/// Gives what is known of a revision, which may be from before valfold began to watch.
pub fn commits_at(id: &ObjectId, versions: &[Version], revision: &str) -> Vec<Commit> {
    match versions.iter().find(|it| it.record.artifact.revision == revision) {
        Some(version) => version.commits.clone(),
        None => {
            versions.first().map(|it| own_commits(id, &it.record, revision, "")).unwrap_or_default()
        }
    }
}

fn own_commits(id: &ObjectId, record: &Record, revision: &str, digest: &str) -> Vec<Commit> {
    // The part before the @ is the ref as that source spells it.
    let commit = revision.rsplit('@').next().unwrap_or(revision);
    let shared = record.repository.map(|repository| Commit { repository, revision: hash(commit) });
    [Commit { repository: hash(id), revision: hash((revision, digest)) }]
        .into_iter()
        .chain(shared)
        .collect()
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
