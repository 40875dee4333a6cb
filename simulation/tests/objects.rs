//! The objects in the simulated API server, and how valfold's watches would decode them.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::api::flux::{self, Artifact, Reference};
use crate::api::{Condition, Conditions, Meta, Object, ObjectId, names};
use crate::plan::pause::Mark;
use crate::scenario::{Chart, Scenario, Source, Values};
use crate::world::Blind;

pub const HOME: &str = "apps";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct KustomizationObject {
    pub generation: i64,
    pub observed_generation: i64,
    /// Its `postBuild` is this commit's.
    pub variables: usize,
    pub attempted: usize,
    pub applied: usize,
    /// Each condition has the generation at the time of its patch, which need not be its run's.
    pub step: Option<(Step, i64)>,
    pub ready: (Ready, i64),
    pub ready_since: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Step {
    Fetching,
    Building,
    Applying,
    Checking,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Ready {
    #[default]
    True,
    Progressing,
    AwaitsDependency,
    BuildFailed,
    HealthCheckFailed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ReleaseObject {
    pub generation: i64,
    pub observed_generation: i64,
    pub spec: (u8, Values),
    pub is_paused: bool,
    pub mark: Option<i64>,
    /// It has been told of these tokens, in the order of its stacks.
    pub told: [u32; 3],
    pub requested: u32,
    pub handled: u32,
    pub attempted_chart: u8,
    pub is_ready: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ChartObject {
    pub generation: i64,
    pub observed_generation: i64,
    pub wanted: u8,
    pub version: u8,
    /// A chart in the repository was last built from this commit.
    pub built_from: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct StackObject {
    pub generation: i64,
    pub file: u8,
    pub inline: Values,
}

/// A new version of one object. Sources and the generator hold the commit that they have reached.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Change {
    /// The artifact was stored in that second.
    Source(usize, (usize, u64)),
    Generator(usize, usize),
    Chart(usize, ChartObject),
    Kustomization(usize, KustomizationObject),
    Release(usize, ReleaseObject),
    Stack(usize, StackObject),
    Input(usize, Values),
    Password(u8),
}

/// It is an object's kind and number.
pub type Key = (Kind, usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Source,
    Generator,
    Chart,
    Kustomization,
    Release,
    Stack,
    Input,
    Password,
}

impl Change {
    pub fn key(&self) -> Key {
        match *self {
            Self::Source(at, _) => (Kind::Source, at),
            Self::Generator(..) => (Kind::Generator, 0),
            Self::Chart(at, _) => (Kind::Chart, at),
            Self::Kustomization(at, _) => (Kind::Kustomization, at),
            Self::Release(at, _) => (Kind::Release, at),
            Self::Stack(at, _) => (Kind::Stack, at),
            Self::Input(at, _) => (Kind::Input, at),
            Self::Password(_) => (Kind::Password, 0),
        }
    }
}

/// Names are a letter for the kind and a digit for the number.
pub fn key_of(id: &ObjectId) -> Option<Key> {
    let [letter, digit] = id.name.as_bytes() else { return None };
    let kind = match letter {
        b'g' => Kind::Source,
        b'a' => Kind::Generator,
        b'c' => Kind::Chart,
        b'k' => Kind::Kustomization,
        b'r' => Kind::Release,
        b's' => Kind::Stack,
        b'i' => Kind::Input,
        _ => Kind::Password,
    };
    Some((kind, usize::from(digit - b'0')))
}

fn timestamp(second: u64) -> String {
    format!("{second:06}")
}

fn name(letter: char, at: usize) -> String {
    String::from_iter([letter, char::from(b'0' + at as u8)])
}

/// Spells the simulated objects as Flux does, less whatever valfold is blind to.
pub struct Manifests<'a> {
    pub scenario: &'a Scenario,
    pub blind: Option<Blind>,
    /// These are each source's artifacts, by commit.
    pub artifacts: Vec<Vec<Artifact>>,
}

impl<'a> Manifests<'a> {
    pub fn new(scenario: &'a Scenario, blind: Option<Blind>) -> Self {
        let artifact = |source: usize, commit: usize| {
            let mut digest = format!("sha256:{source}-{commit}");
            let revision = match scenario.sources[source] {
                Source::Git | Source::Twin => format!("main@sha1:{commit}"),
                Source::Including => format!("main@sha1:outer{}", scenario.commits[commit].outer),
                Source::Cut => {
                    let mut hasher = DefaultHasher::new();
                    scenario.cut(commit, source).hash(&mut hasher);
                    digest = format!("sha256:{:x}", hasher.finish());
                    format!("latest@{digest}")
                }
            };
            Artifact { revision, digest, ..Artifact::default() }
        };
        let artifacts =
            |source| (0..scenario.commits.len()).map(|it| artifact(source, it)).collect();
        Self { scenario, blind, artifacts: (0..scenario.sources.len()).map(artifacts).collect() }
    }

    /// Gives the first commit that makes this artifact.
    pub fn commit_of(&self, source: usize, digest: &str) -> Option<usize> {
        self.artifacts[source].iter().position(|it| it.digest == digest)
    }

    fn reference(&self, (kind, at): Key) -> Reference {
        let (kind, letter) = match kind {
            Kind::Source if self.scenario.sources[at] == Source::Cut => ("ExternalArtifact", 'g'),
            Kind::Source => ("GitRepository", 'g'),
            Kind::Generator => (names::ARTIFACT_GENERATOR, 'a'),
            Kind::Chart if self.scenario.releases[at].chart == Chart::Tagged => {
                ("OCIRepository", 'c')
            }
            Kind::Chart => ("HelmChart", 'c'),
            Kind::Kustomization => (names::KUSTOMIZATION, 'k'),
            Kind::Release => (names::HELM_RELEASE, 'r'),
            Kind::Stack => (names::VALUE_STACK, 's'),
            Kind::Input => (names::CONFIG_MAP, 'i'),
            Kind::Password => (names::SECRET, 'p'),
        };
        Reference { kind: Some(kind.into()), name: name(letter, at), ..Reference::default() }
    }

    pub fn id(&self, key: Key) -> ObjectId {
        self.reference(key).id(HOME)
    }

    pub fn meta(&self, key: Key, generation: i64, applier: Option<usize>) -> Meta {
        let (name, namespace) = (self.reference(key).name, HOME.into());
        let mut meta =
            Meta { name, namespace, generation, was_last_applied: true, ..Meta::default() };
        if let Some(applier) = applier {
            meta.labels.insert(flux::KUSTOMIZATION_NAME.into(), self::name('k', applier));
            meta.labels.insert(flux::KUSTOMIZATION_NAMESPACE.into(), HOME.into());
        }
        meta
    }

    pub fn source(
        &self,
        at: usize,
        (commit, stored): (usize, u64),
    ) -> Object<flux::SourceSpec, flux::SourceStatus> {
        let mut spec = flux::SourceSpec::default();
        let artifact = Some(Artifact {
            last_update_time: timestamp(stored),
            ..self.artifacts[at][commit].clone()
        });
        let mut status = flux::SourceStatus { artifact, ..Default::default() };
        match self.scenario.sources[at] {
            Source::Git => spec.url = "https://git.example/fleet".into(),
            Source::Twin if self.blind == Some(Blind::Families) => {}
            Source::Twin => spec.url = "ssh://git@git.example/fleet.git".into(),
            Source::Cut if self.blind == Some(Blind::Families) => {}
            Source::Cut => spec.source_ref = Some(self.reference((Kind::Generator, 0))),
            Source::Including if self.blind == Some(Blind::Families) => {}
            Source::Including => {
                spec.url = "https://git.example/outer".into();
                status.observed_include =
                    vec![flux::Include { repository: self.reference((Kind::Source, 0)) }];
                status.included_artifacts = vec![self.artifacts[0][commit].clone()];
            }
        }
        Object { metadata: self.meta((Kind::Source, at), 1, None), spec, status }
    }

    pub fn generator(&self, cut: usize, commit: usize) -> flux::Generator {
        let Artifact { digest, revision, url, .. } = &self.artifacts[0][commit];
        let read = format!("repo=[digest={digest},revision={revision},url={url}]");
        let made = flux::GeneratedArtifact {
            name: name('g', cut),
            digest: self.artifacts[cut][commit].digest.clone(),
        };
        let source = flux::GeneratorSource {
            alias: "repo".into(),
            reference: self.reference((Kind::Source, 0)),
        };
        Object {
            metadata: self.meta((Kind::Generator, 0), 1, None),
            spec: flux::GeneratorSpec { sources: vec![source] },
            status: flux::GeneratorStatus {
                observed_sources_digest: crate::render::digest(read.as_bytes()),
                inventory: vec![made],
            },
        }
    }

    pub fn chart(
        &self,
        at: usize,
        chart: ChartObject,
    ) -> Object<flux::SourceSpec, flux::SourceStatus> {
        let (release, version) = (&self.scenario.releases[at], chart.version.to_string());
        let mut spec = flux::SourceSpec { chart: name('c', at), ..Default::default() };
        let mut status = flux::SourceStatus {
            observed_generation: Some(chart.observed_generation),
            artifact: Some(Artifact {
                digest: version.clone(),
                revision: version,
                ..Artifact::default()
            }),
            ..Default::default()
        };
        if release.chart == Chart::InRepository {
            spec.source_ref = Some(self.reference((Kind::Source, 0)));
            status.observed_source_artifact_revision =
                self.artifacts[0][chart.built_from].revision.clone();
        }
        let applier = (release.chart == Chart::Tagged).then_some(release.applier);
        Object { metadata: self.meta((Kind::Chart, at), chart.generation, applier), spec, status }
    }

    pub fn kustomization(&self, at: usize, object: KustomizationObject) -> flux::Kustomization {
        let layout = &self.scenario.kustomizations[at];
        let revision = |commit: usize| self.artifacts[layout.source][commit].revision.clone();
        let condition = |kind: &str, status: &str, reason: &str, observed_generation| Condition {
            kind: kind.into(),
            status: status.into(),
            reason: reason.into(),
            last_transition_time: timestamp(object.ready_since),
            observed_generation,
            ..Condition::default()
        };
        let (status, reason) = match object.ready.0 {
            Ready::True => ("True", "ReconciliationSucceeded"),
            Ready::Progressing => ("Unknown", "Progressing"),
            Ready::AwaitsDependency => ("False", "DependencyNotReady"),
            Ready::BuildFailed => ("False", "BuildFailed"),
            Ready::HealthCheckFailed => ("False", "HealthCheckFailed"),
        };
        let ready = condition(names::READY, status, reason, object.ready.1);

        let progress = object.step.map(|(step, generation)| {
            let verb = match step {
                Step::Fetching => "Fetching manifests",
                Step::Building => "Building manifests",
                Step::Applying => "Detecting drift",
                Step::Checking => "Running health checks",
            };
            let message =
                [verb, " for revision ", &revision(object.attempted), " with a timeout"].concat();
            Condition {
                message,
                ..condition(names::RECONCILING, "True", "Progressing", generation)
            }
        });
        let sees = |blind| self.blind != Some(blind);
        let generation = if sees(Blind::Parents) { object.generation } else { 1 };
        let depends_on = layout.depends_on.filter(|_| sees(Blind::Dependencies));
        Object {
            metadata: self.meta(
                (Kind::Kustomization, at),
                generation,
                layout.parent.filter(|_| sees(Blind::Parents)),
            ),
            spec: flux::KustomizationSpec {
                source_ref: self.reference((Kind::Source, layout.source)),
                depends_on: Vec::from_iter(
                    depends_on.map(|it| self.reference((Kind::Kustomization, it))),
                ),
                health_checks: layout
                    .health_checks
                    .iter()
                    .map(|it| self.reference((Kind::Release, *it)))
                    .collect(),
                wait: layout.wait,
                ..Default::default()
            },
            status: flux::KustomizationStatus {
                observed_generation: object.observed_generation,
                last_applied_revision: revision(object.applied),
                last_attempted_revision: revision(object.attempted),
                conditions: Conditions([ready].into_iter().chain(progress).collect()),
                stacks: Vec::new(),
            },
        }
    }

    pub fn release(
        &self,
        at: usize,
        object: ReleaseObject,
    ) -> Object<flux::ReleaseSpec, flux::ReleaseStatus> {
        let layout = &self.scenario.releases[at];
        let mut metadata = self.meta((Kind::Release, at), object.generation, Some(layout.applier));
        metadata.annotations.insert(names::REQUESTED_AT.into(), object.requested.to_string());
        if object.is_paused {
            let mark =
                serde_json::to_string(&Mark { shard: String::new(), generation: object.mark });
            metadata.annotations.insert(names::PAUSED.into(), mark.unwrap());
        }
        let input = |stack: &usize| flux::ValuesReference {
            kind: names::SECRET.into(),
            name: name('s', *stack),
            ..Default::default()
        };
        let pause = object
            .is_paused
            .then(|| Reference { name: names::PAUSE_ENTRY.into(), ..Reference::default() });
        let depends_on = layout.depends_on.filter(|_| self.blind != Some(Blind::Dependencies));
        let ready =
            Condition { kind: names::READY.into(), status: "True".into(), ..Condition::default() };
        Object {
            metadata,
            spec: flux::ReleaseSpec {
                values_from: layout.stacks.iter().map(input).collect(),
                depends_on: depends_on
                    .map(|it| self.reference((Kind::Release, it)))
                    .into_iter()
                    .chain(pause)
                    .collect(),
                chart_ref: Some(Box::new(self.reference((Kind::Chart, at)))),
                ..Default::default()
            },
            status: flux::ReleaseStatus {
                conditions: Conditions(Vec::from_iter(object.is_ready.then_some(ready))),
                last_attempted_revision: object.attempted_chart.to_string(),
                last_handled_reconcile_at: Some(object.handled.to_string()),
                ..Default::default()
            },
        }
    }
}
