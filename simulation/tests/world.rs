//! One run: the clock, the API server's objects, and the events that change them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::controller::Controller;
use crate::flux::{Helm, Kustomize};
use crate::judge::{Judge, Outcome};
use crate::objects::{
    Change, ChartObject, Kind, KustomizationObject, Manifests, ReleaseObject, StackObject,
};
use crate::scenario::{Place, Scenario, Values};
use crate::stacks::{Output, Published};

pub const SECOND: Duration = Duration::from_secs(1);
/// Flux stops retrying this long after the last commit, so that a lasting failure ends the run too.
const RETRIES_END: Duration = Duration::from_secs(600);
const MOST_EVENTS: u64 = 100_000;

/// A guard that is taken out, by hiding something from valfold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Blind {
    /// The webhook lets Flux's edits of a release pass.
    Edits,
    /// The webhook lets dry runs and health checks pass.
    DryRuns,
    /// The webhook lets a chart's new artifact pass.
    Charts,
    /// The webhook lets a run edit a release with a spec that has been replaced.
    ReplacedRuns,
    /// No source says what it is made from.
    Families,
    /// Kustomizations show no parent and no new generation.
    Parents,
    Dependencies,
    /// The objects that stacks read have no Kustomization's labels.
    Labels,
    /// Each stack is decided on alone.
    OtherStacks,
    /// Only the newest artifact can be read.
    EarlierArtifacts,
}

#[derive(Debug, Clone, Copy)]
pub enum Event {
    Commit,
    Rotate,
    Fetch(usize),
    GeneratorStatus(usize, usize),
    BuildChart(usize),
    StoreChart(usize),
    Enqueue(usize),
    Retry(usize),
    Work(usize),
    Reconcile(usize),
    Upgraded(usize),
    Watch(Kind),
    Downloaded(usize),
    Pass,
    Timer(usize),
    Crash,
}

pub struct World<'a> {
    pub scenario: &'a Scenario,
    pub manifests: &'a Manifests<'a>,
    pub rng: Rng,
    pub now: Instant,
    pub retries_end: Instant,
    started_at: Instant,
    events: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
    is_traced: bool,

    pub head: usize,
    pub sources: Vec<usize>,
    pub stored: Vec<u64>,
    pub generator: Option<(usize, usize)>,
    pub charts: Vec<ChartObject>,
    pub kustomizations: Vec<KustomizationObject>,
    pub releases: Vec<ReleaseObject>,
    pub stacks: Vec<StackObject>,
    pub inputs: Vec<Values>,
    pub password: u8,
    pub outputs: Vec<Output>,
    /// These are the stacks' statuses.
    pub statuses: Vec<Published>,

    /// These charts have been built, and the webhook has held their status since then.
    pub built: BTreeMap<usize, (ChartObject, Instant)>,
    pub kustomize: Kustomize,
    pub helm: Helm,
    pub controller: Controller,
    pub judge: Judge,
}

/// Plays the scenario in the interleaving that the seed gives.
pub fn run(scenario: &Scenario, blind: Option<Blind>, rng: Rng, is_traced: bool) -> Outcome {
    let manifests = Manifests::new(scenario, blind);
    let mut world = World::deployed(&manifests, rng, is_traced);
    world.plan_disturbances();
    while let Some(((at, _), event)) = world.events.pop_first() {
        world.now = world.now.max(at);
        world.tick();
        world.handle(event);
        if world.judge.outcome.fault.is_some() {
            return world.judge.outcome;
        } else if world.scheduled > MOST_EVENTS {
            break;
        }
    }
    let is_at_rest = world.events.is_empty();
    world.judge_end(is_at_rest);
    world.judge.outcome
}

impl<'a> World<'a> {
    fn deployed(manifests: &'a Manifests<'a>, rng: Rng, is_traced: bool) -> Self {
        let (scenario, now) = (manifests.scenario, Instant::now());
        let (stacks, releases) = (0..scenario.stacks.len(), 0..scenario.releases.len());
        let (generation, observed_generation) = (1, 1);
        let kustomization = KustomizationObject {
            generation,
            observed_generation,
            ready: (Default::default(), 1),
            ..Default::default()
        };
        let release = |at| ReleaseObject {
            generation,
            observed_generation,
            spec: scenario.release_spec(0, at),
            attempted_chart: 1,
            is_ready: true,
            ..Default::default()
        };
        let cut = scenario.sources.iter().position(|it| *it == crate::scenario::Source::Cut);
        let mut world = Self {
            scenario,
            manifests,
            rng,
            now,
            retries_end: now,
            started_at: now,
            events: BTreeMap::new(),
            scheduled: 0,
            is_traced,
            head: 0,
            sources: vec![0; scenario.sources.len()],
            stored: vec![0; scenario.sources.len()],
            generator: cut.map(|at| (at, 0)),
            charts: vec![
                ChartObject {
                    generation,
                    observed_generation,
                    wanted: 1,
                    version: 1,
                    built_from: 0
                };
                releases.len()
            ],
            kustomizations: vec![kustomization; scenario.kustomizations.len()],
            releases: releases.map(release).collect(),
            stacks: stacks
                .clone()
                .map(|at| StackObject {
                    generation,
                    file: 1,
                    inline: scenario.layer(0, Place::Stack(at)),
                })
                .collect(),
            inputs: stacks.clone().map(|at| scenario.layer(0, Place::Object(at))).collect(),
            password: 1,
            outputs: Vec::new(),
            statuses: Vec::new(),
            built: BTreeMap::new(),
            kustomize: Kustomize::new(scenario),
            helm: Helm::new(scenario),
            controller: Controller::default(),
            judge: Judge::new(scenario),
        };
        let first = |at| Published::new(manifests, at, world.stacks[at], world.inputs[at], 1, 0);
        world.statuses = stacks.map(first).collect();
        world.outputs =
            world.statuses.iter().map(|it| Output { values: it.values(), token: 0 }).collect();
        world.start_controller(Duration::ZERO);
        world
    }

    /// Crashes, rotations and Flux's intervals fall near the commits, where they can do harm.
    fn plan_disturbances(&mut self) {
        let (mut at, mut times) = (10 * SECOND, Vec::new());
        for _ in 1..self.scenario.commits.len() {
            self.after(at, Event::Commit);
            times.push(at);
            at += Duration::from_millis([300, 3_000, 30_000, 300_000][self.rng.usize(..4)])
                .mul_f32(self.rng.f32());
        }
        self.retries_end = self.now + at + RETRIES_END;
        let mut events = vec![Event::Crash; self.scenario.crashes];
        events.extend(self.scenario.rotates.then_some(Event::Rotate));
        events.push(Event::Enqueue(self.rng.usize(..self.kustomizations.len())));
        for event in events {
            let at = times[self.rng.usize(..times.len())] + self.delay(1_000);
            self.after(at, event);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Commit => self.push(),
            Event::Rotate => self.write(Change::Password(self.password + 1)),
            Event::Fetch(at) => self.fetch(at),
            Event::GeneratorStatus(cut, commit) => self.record_cut(cut, commit),
            Event::BuildChart(at) => self.build_chart(at),
            Event::StoreChart(at) => self.store_chart(at, false),
            Event::Enqueue(at) => self.enqueue(at),
            Event::Retry(at) => self.retry(at),
            Event::Work(at) => self.work(at),
            Event::Reconcile(at) => self.reconcile(at),
            Event::Upgraded(at) => self.finish_upgrade(at),
            Event::Watch(kind) => self.deliver(kind),
            Event::Downloaded(source) => self.downloaded(source),
            Event::Pass => self.go_on(),
            Event::Timer(at) => self.ring(at),
            Event::Crash => {
                let downtime = self.delay(3_000);
                self.judge.outcome.crashes += 1;
                self.start_controller(downtime);
            }
        }
    }

    /// Stores an object. helm-controller may reconcile right after any write, as at its interval.
    pub fn write(&mut self, change: Change) {
        self.trace(|| format!("{change:?}"));
        match change {
            Change::Source(at, artifact) => (self.sources[at], self.stored[at]) = artifact,
            Change::Generator(cut, commit) => self.generator = Some((cut, commit)),
            Change::Chart(at, object) => self.charts[at] = object,
            Change::Kustomization(at, object) => self.kustomizations[at] = object,
            Change::Release(at, object) => {
                let old = std::mem::replace(&mut self.releases[at], object);
                if (old.generation, old.requested) != (object.generation, object.requested) {
                    self.soon(20, Event::Reconcile(at));
                }
            }
            Change::Stack(at, object) => self.stacks[at] = object,
            Change::Input(at, values) => self.inputs[at] = values,
            Change::Password(password) => self.password = password,
        }
        self.notify(change);
        self.maybe_reconcile(8);
    }

    pub fn maybe_reconcile(&mut self, odds: u8) {
        if self.rng.u8(..odds) == 0 && self.now < self.retries_end {
            let release = self.rng.usize(..self.releases.len());
            self.after(Duration::ZERO, Event::Reconcile(release));
        }
    }

    pub fn second(&self) -> u64 {
        (self.now - self.started_at).as_secs()
    }

    /// No two observations have the same time.
    pub fn tick(&mut self) -> Instant {
        self.now += Duration::from_nanos(1);
        self.now
    }

    /// Most delays are below twice the `usual` milliseconds, and one in twelve is up to twenty times that.
    pub fn delay(&mut self, usual: u64) -> Duration {
        let longest = usual * if self.rng.u8(..12) == 0 { 20_000 } else { 2_000 };
        Duration::from_micros(self.rng.u64(..=longest))
    }

    pub fn soon(&mut self, usual: u64, event: Event) {
        let delay = self.delay(usual);
        self.after(delay, event);
    }

    pub fn after(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), event);
    }

    pub fn cancel(&mut self, is_void: impl Fn(&Event) -> bool) {
        self.events.retain(|_, event| !is_void(event));
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:9.4} {}", (self.now - self.started_at).as_secs_f64(), line());
        }
    }
}
