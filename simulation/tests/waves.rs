//! Rollouts: the real coordinator and plan, against commits, two sources of one repository that fetch
//! when they like, lagging watches, slow upgrades and crashes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use serde_json::json;

use crate::api::ObjectId;
use crate::api::rollout::RolloutPolicy;
use crate::plan::Flux;
use crate::plan::group::{self, Candidate, Gate, Observed, Plan, StackAction, StackFacts, Which};
use crate::plan::kustomization::KustomizationState;
use crate::plan::rest::Rest;
use crate::plan::rollout::health::Health;
use crate::plan::rollout::{
    CacheSync, Channel, CommitOrder, Coordinator, Fleet, Input, InputHash, Now, Observation,
    RenderResult, Scope, StackRollout, Watermark, WriteRecord, usual_hold,
};
use crate::plan::source::{GeneratorState, SourceState};

const TICK: Duration = Duration::from_millis(250);
const WAVES: usize = 3;

/// A value is the number of the commit that first set it.
#[derive(Clone)]
struct Commit {
    shared: usize,
    own: Vec<usize>,
}

/// This is a stack's shared value and its own.
type Values = (usize, usize);

struct Stack {
    id: ObjectId,
    wave: usize,
    source: usize,
    reads_shared: bool,
    output: Values,
    record: Option<WriteRecord>,
    writes: usize,
    /// The release has finished with this write, and with this health. The watch shows `seen`.
    release: (usize, Health),
    seen: (usize, Health),
    /// It became healthy on each of these shared values then.
    healthy_on: Vec<(usize, Instant)>,
    /// It was woken then, and has had no pass since.
    woken_at: Option<Instant>,
    read: Option<Values>,
    results: HashMap<InputHash, Values>,
}

struct World {
    rng: Rng,
    is_traced: bool,
    now: Now,
    policy: Arc<RolloutPolicy>,
    soak: Duration,
    max_in_flight: usize,
    commits: Vec<Commit>,
    /// A release fails on these shared values.
    bad: Vec<usize>,
    /// Each source has fetched this commit, at this second.
    fetched: [(usize, u64); 2],
    stacks: Vec<Stack>,
    sources: [Option<Arc<SourceState>>; 2],
    commit_order: CommitOrder,
    coordinator: Coordinator,
    /// A cache sync takes a tick.
    sync: Option<CacheSync>,
}

fn source_id(at: usize) -> ObjectId {
    ObjectId::new("GitRepository", "apps", &at.to_string())
}

impl Flux for World {
    fn source(&self, id: &ObjectId) -> Option<Arc<SourceState>> {
        self.sources[id.name.parse::<usize>().ok()?].clone()
    }

    fn kustomization(&self, _: &ObjectId) -> Option<Arc<KustomizationState>> {
        None
    }

    fn waiting_kustomizations(&self) -> Vec<Arc<KustomizationState>> {
        Vec::new()
    }

    fn generator(&self, _: &ObjectId) -> Option<Arc<GeneratorState>> {
        None
    }
}

impl Fleet for Vec<Stack> {
    fn awaits_pass(&self, id: &ObjectId) -> bool {
        self.iter().any(|it| it.id == *id && it.woken_at.is_some())
    }

    fn health(&self, id: &ObjectId, _: &StackRollout) -> Health {
        let current = self.iter().find(|it| it.id == *id && it.seen.0 == it.writes);
        current.map_or(Health::Progressing, |it| it.seen.1.clone())
    }
}

/// What Git, Flux and Helm do.
impl World {
    fn new(mut rng: Rng) -> Self {
        let (soak, max_in_flight) = ([0, 5, 20][rng.usize(..3)], rng.usize(1..4));
        let wave = |at: usize| {
            json!({
                "name": format!("w{at}"), "selector": {"matchLabels": {"wave": at.to_string()}},
                "soak": format!("{soak}s"), "maxInFlight": max_in_flight,
            })
        };
        let spec = json!({"waves": Vec::from_iter((0..WAVES).map(wave))});
        let policy = json!({"metadata": {"name": "fleet"}, "spec": spec});
        let now = Now { instant: Instant::now(), wall: SystemTime::UNIX_EPOCH + 1_000_000 * TICK };
        let stack = |at: usize| Stack {
            id: ObjectId::new("ValueStack", "apps", &format!("{}-{at}", rng.u8(..))),
            wave: if at < WAVES { at } else { rng.usize(..WAVES) },
            source: rng.usize(..2),
            reads_shared: at < WAVES || rng.bool(),
            output: (0, 0),
            record: None,
            writes: 0,
            release: (0, Health::Healthy(None)),
            seen: (0, Health::Healthy(None)),
            healthy_on: Vec::new(),
            woken_at: None,
            read: None,
            results: HashMap::new(),
        };
        let stacks = Vec::from_iter((0..6).map(stack));
        let mut world = Self {
            policy: Arc::new(serde_json::from_value(policy).unwrap()),
            soak: Duration::from_secs(soak),
            commits: vec![Commit { shared: 0, own: vec![0; stacks.len()] }],
            bad: Vec::new(),
            fetched: [(0, 0); 2],
            sources: [None, None],
            commit_order: CommitOrder::default(),
            coordinator: Coordinator::default(),
            sync: None,
            is_traced: crate::setting("SIMULATION_SEED").is_some(),
            rng,
            now,
            max_in_flight,
            stacks,
        };
        world.crash();
        world
    }

    fn push(&mut self, edit: impl FnOnce(&mut Commit, usize)) {
        let mut commit = self.commits[self.commits.len() - 1].clone();
        edit(&mut commit, self.commits.len());
        self.trace(|| format!("commit {}: {} {:?}", self.commits.len(), commit.shared, commit.own));
        self.commits.push(commit);
    }

    fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!(
                "{:?} {}",
                self.now.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap(),
                line()
            );
        }
    }

    fn push_for_one_app(&mut self) {
        let app = self.rng.usize(..self.stacks.len());
        self.push(|commit, number| commit.own[app] = number);
    }

    fn values(&self, at: usize, commit: usize) -> Values {
        let Commit { shared, own } = &self.commits[commit];
        (if self.stacks[at].reads_shared { *shared } else { 0 }, own[at])
    }

    /// Lets a tick go by, in which each thing that can happen may.
    fn tick(&mut self) -> Result<(), String> {
        self.now = Now { instant: self.now.instant + TICK, wall: self.now.wall + TICK };
        for (at, odds) in [2, 12].into_iter().enumerate() {
            if self.rng.u8(..odds) == 0 && self.fetched[at].0 + 1 < self.commits.len() {
                let second =
                    self.now.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
                self.fetched[at] = (self.commits.len() - 1, second);
            }
            if self.rng.u8(..3) == 0 {
                self.watch_source(at);
            }
        }
        for at in 0..self.stacks.len() {
            let stack = &mut self.stacks[at];
            if stack.release.0 != stack.writes && self.rng.u8(..4) == 0 {
                let health = match self.bad.contains(&stack.output.0) {
                    true => Health::Failed(stack.id.clone(), "UpgradeFailed".into()),
                    false => {
                        stack.healthy_on.push((stack.output.0, self.now.instant));
                        Health::Healthy(Some(self.now.wall))
                    }
                };
                stack.release = (stack.writes, health);
            }
            if self.rng.u8(..3) == 0 {
                stack.seen = stack.release.clone();
            }
            if stack.woken_at.is_some() && self.rng.u8(..3) > 0 {
                self.pass(at)?;
            }
        }
        self.evaluate();
        Ok(())
    }

    /// These are the promises that a write must keep.
    fn check_write(&self, at: usize, values: Values) -> Result<(), String> {
        let stack = &self.stacks[at];
        self.trace(|| {
            format!(
                "{} of wave {} and source {} gets {values:?}",
                stack.id, stack.wave, stack.source
            )
        });
        let others = || self.stacks.iter().filter(|it| it.id != stack.id);
        let in_flight = others().filter(|it| it.wave == stack.wave && it.release.0 != it.writes);
        if in_flight.count() >= self.max_in_flight {
            return Err(format!("{} passes maxInFlight", stack.id));
        }
        if stack.wave > 0 && self.bad.contains(&values.0) {
            return Err(format!("{} gets the bad value {}", stack.id, values.0));
        }
        let has_soaked = |it: &Stack| {
            let mut healthy = it.healthy_on.iter();
            healthy
                .any(|(value, since)| *value >= values.0 && *since + self.soak <= self.now.instant)
        };
        let mut earlier = others().filter(|it| it.wave < stack.wave && it.reads_shared);
        match earlier.find(|it| values.0 > stack.output.0 && !has_soaked(it)) {
            Some(it) => Err(format!("{} gets {} before {} has soaked", stack.id, values.0, it.id)),
            None => Ok(()),
        }
    }
}

/// What the controller does around `plan`.
impl World {
    /// No two observations have the same time.
    fn instant(&mut self) -> Instant {
        self.now.instant += Duration::from_nanos(1);
        self.now.instant
    }

    fn crash(&mut self) {
        self.trace(|| "valfold starts".into());
        (self.coordinator, self.commit_order, self.sources, self.sync) = Default::default();
        for stack in &mut self.stacks {
            (stack.read, stack.seen) = (None, stack.release.clone());
            stack.results.clear();
        }
        let first = self.rng.usize(..2);
        [first, 1 - first].into_iter().for_each(|at| self.watch_source(at));
    }

    fn watch_source(&mut self, at: usize) {
        let (commit, second) = self.fetched[at];
        let revision = format!("main@sha1:{commit}");
        let previous = self.sources[at].clone();
        if previous.as_ref().is_some_and(|it| it.recent[0].artifact.revision == revision) {
            return;
        }
        let artifact =
            json!({"revision": revision, "digest": revision, "lastUpdateTime": second.to_string()});
        let object = json!({"metadata": {}, "spec": {"url": "https://git/fleet"}, "status": {"artifact": artifact}});
        let now = self.instant();
        let state =
            SourceState::new(serde_json::from_value(object).unwrap(), previous.as_deref(), now);
        self.sources[at] = Some(Arc::new(state));
        self.trace(|| format!("source {at} shows {commit}, fetched at {second}"));
        for stack in 0..self.stacks.len() {
            if self.stacks[stack].source == at
                && self.stacks[stack].read != Some(self.values(stack, commit))
            {
                self.stacks[stack].woken_at = Some(now);
            }
        }
    }

    fn point(&mut self, source: usize) -> crate::plan::rollout::Point {
        let mut commit_order = std::mem::take(&mut self.commit_order);
        let point = commit_order.point(self, &source_id(source), |_| true);
        self.commit_order = commit_order;
        point
    }

    fn pass(&mut self, at: usize) -> Result<(), String> {
        let source = self.stacks[at].source;
        self.watch_source(source);
        let (values, ahead) = (self.values(at, self.fetched[source].0), self.point(source));
        let (id, stack) = (source_id(source), &mut self.stacks[at]);
        let as_of = stack.woken_at.take().unwrap();
        let input = |(shared, own): Values| Input {
            id: id.clone(),
            content: ((shared << 32) + own + 1) as u64,
            version: None,
            through: Some(id.clone()),
            rotates: false,
        };
        let rendered = |it: Values| RenderResult {
            input_hash: InputHash::of(&[input(it)]),
            digest: format!("{it:?}").into(),
        };
        let channel = Channel::new(id.clone(), ahead, true);
        let observation = Observation {
            as_of,
            inputs: vec![input(values)],
            channels: vec![channel],
            digest: Some(rendered(values).digest),
            published: Some(rendered(stack.output).digest),
            record: stack.record.clone(),
            editors: Vec::new(),
            was_waiting: false,
            group: Arc::default(),
            after: Vec::new(),
            consumers: Vec::new(),
            waves: 0,
        };
        let rollout = self.coordinator.rollout(&stack.id);
        rollout.observe(&stack.id, observation);
        stack.read = Some(values);
        stack.results.insert(rendered(values).input_hash, values);

        let permit = rollout.permit(as_of, self.now.wall);
        let earlier =
            permit.and_then(|it| stack.results.get(&rollout.input_hash_at(it.steps)?).copied());
        let result = |which| if which == Which::Earlier { earlier } else { Some(values) };
        let is_admitted = |which: &Which| {
            permit
                .zip(result(*which))
                .is_some_and(|(permit, it)| rollout.admits(permit, &rendered(it)))
        };
        let gate = Gate {
            hold: usual_hold(&stack.id, ""),
            admits: [Which::Newest, Which::Pinned, Which::Earlier]
                .into_iter()
                .filter(is_admitted)
                .collect(),
            is_rotation: false,
            yields_to_force: true,
            goes_with_release: false,
        };
        let changes = values != stack.output;
        match plan(&stack.id, changes, gate, as_of) {
            StackAction::Publish(which, _) if changes => {
                let (values, id) = (result(which).unwrap(), stack.id.clone());
                let record = rollout.begin_write(rendered(values), false, self.now.wall);
                self.check_write(at, values)?;
                let stack = &mut self.stacks[at];
                (stack.output, stack.record, stack.writes) =
                    (values, Some(record), stack.writes + 1);
                self.coordinator.rollout(&id).end_write(Some(&rendered(values).digest));
            }
            action => {
                rollout.wait(action.is_queued().then(|| rendered(values)).as_ref(), None, as_of)
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) {
        if let Some(sync) = self.sync.take() {
            let ended_at = self.instant();
            self.coordinator.finish_sync(CacheSync { ended_at, ..sync });
        }
        let (policy, now) = (self.policy.clone(), self.instant());
        let mut scope = Scope::new(&policy);
        self.stacks.iter().for_each(|it| scope.add(&it.id, it.wave, false));
        let evaluation = self.coordinator.evaluate(&[scope], &self.stacks, self.now);
        // The status is written late, so a new leader may find an old checkpoint.
        if let Some(status) = evaluation.statuses[0].as_ref().filter(|_| self.rng.u8(..4) == 0) {
            self.policy = Arc::new(RolloutPolicy { status: status.clone(), ..(*policy).clone() });
        }
        for stack in self.stacks.iter_mut().filter(|it| evaluation.wake.contains(&it.id)) {
            stack.woken_at = Some(now);
        }
        let watermark = |at| {
            ((source_id(at), true), Watermark { point: Some(self.point(at)), is_suspended: false })
        };
        let watermark = HashMap::from_iter((0..2).map(watermark));
        if evaluation.wants_sync
            || self.coordinator.last_sync().is_none_or(|it| it.watermark != watermark)
        {
            self.stacks.iter_mut().for_each(|it| it.seen = it.release.clone());
            let as_of = self.instant();
            self.sync = Some(CacheSync { as_of, ended_at: as_of, watermark });
        }
    }
}

fn plan(id: &ObjectId, changes: bool, gate: Gate, as_of: Instant) -> StackAction {
    let result = Candidate { changes, is_newest: true, ..Candidate::default() };
    let stack = StackFacts { gate: Some(Box::new(gate)), ..StackFacts::of(id.clone(), result) };
    let (stacks, releases, rest) = (vec![stack], Vec::new(), Rest::without_writers());
    let observed =
        Observed { as_of, stacks, releases, rest, has_edits: false, webhook_works: true };
    match group::plan(&observed, &mut [Default::default()], as_of) {
        Plan::Act(mut actions) => actions.stacks.remove(0),
        plan => panic!("{plan:?}"),
    }
}

/// Plays a share of the seeds, and gives the faults.
fn faults(one_in: u64, play: fn(&mut World) -> Result<(), String>) -> Vec<String> {
    let runs = crate::setting("SIMULATION_RUNS").unwrap_or(100_000) / one_in;
    let fault =
        |seed| Some(format!("seed {seed}: {}", play(&mut World::new(Rng::with_seed(seed))).err()?));
    crate::setting("SIMULATION_SEED")
        .map_or(0..runs, |seed| seed..seed + 1)
        .filter_map(fault)
        .take(8)
        .collect()
}

#[test]
fn no_wave_goes_early_and_all_end_at_the_last_commit() {
    let found = faults(100, |world| {
        let mut good = 0;
        for round in (0..8).rev() {
            match world.rng.u8(..5) {
                _ if round == 0 => world.push(|commit, _| commit.shared = good),
                0 => world.push(|commit, _| commit.shared = good),
                1 => world.push(|commit, number| (commit.shared, good) = (number, number)),
                2 => {
                    world.bad.push(world.commits.len());
                    world.push(|commit, number| commit.shared = number);
                }
                _ => world.push_for_one_app(),
            }
            let longest = [4, 30, 120][world.rng.usize(..3)];
            for _ in 0..world.rng.usize(..longest) {
                world.tick()?;
                if world.rng.u8(..60) == 0 {
                    world.crash();
                }
            }
        }
        for _ in 0..2000 {
            let last = world.commits.len() - 1;
            if world.stacks.iter().enumerate().all(|(at, it)| it.output == world.values(at, last)) {
                return Ok(());
            }
            world.tick()?;
        }
        Err("some stack never gets the last commit".into())
    });
    assert_eq!(found, [""; 0]);
}

#[test]
fn every_wave_gets_its_turn_while_commits_come_every_few_seconds() {
    let found = faults(1000, |world| {
        for _ in 0..400 {
            match world.rng.u8(..5) {
                0 => world.push(|commit, number| commit.shared = number),
                _ => world.push_for_one_app(),
            }
            (0..world.rng.usize(4..16)).try_for_each(|_| world.tick())?;
            if world.stacks.iter().all(|it| !it.reads_shared || it.output.0 > 30) {
                return Ok(());
            }
        }
        Err("some stack is starved".into())
    });
    assert_eq!(found, [""; 0]);
}
