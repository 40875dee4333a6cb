//! A model of source-controller, source-watcher, kustomize-controller and helm-controller.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::objects::{
    Change, ChartObject, KustomizationObject, Ready, ReleaseObject, StackObject, Step,
};
use crate::scenario::{
    BROKEN, Chart, Object, PASSWORD, Place, SHARED, Scenario, Source, Values, merge,
};
use crate::world::{Event, SECOND, World};

const WORKERS: usize = 4;
const REQUEUE_DEPENDENCY: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_secs(90);
const TIMEOUT: Duration = Duration::from_secs(60);
const WEBHOOK_HOLD: Duration = Duration::from_secs(2);
const WEBHOOK_POLL: Duration = Duration::from_millis(20);

pub struct Kustomize {
    queue: VecDeque<usize>,
    runs: Vec<Option<Run>>,
    has_retry: Vec<bool>,
}

struct Run {
    commit: usize,
    generation: i64,
    variables: usize,
    tasks: VecDeque<Task>,
    /// The first of the tasks began then.
    since: Instant,
}

#[derive(Debug, Clone, Copy)]
enum Task {
    Record(Step),
    DryRun(usize),
    DryRunTag(usize),
    Apply(Object),
    Check,
    Finish(Ready),
}

impl Run {
    /// It goes anywhere among the other writes, which follow all dry runs.
    fn add_write(&mut self, object: Object, rng: &mut Rng) {
        let is_dry = |it: &&Task| matches!(it, Task::DryRun(_) | Task::DryRunTag(_));
        let first = self.tasks.iter().take_while(is_dry).count();
        let count = self.tasks.iter().filter(|it| matches!(it, Task::Apply(_))).count();
        self.tasks.insert(first + rng.usize(..=count), Task::Apply(object));
    }
}

impl Kustomize {
    pub fn new(scenario: &Scenario) -> Self {
        let count = scenario.kustomizations.len();
        let runs = (0..count).map(|_| None).collect();
        Self { queue: VecDeque::new(), runs, has_retry: vec![false; count] }
    }
}

pub struct Helm(pub Vec<Installed>);

#[derive(Clone, Copy)]
pub struct Installed {
    pub chart: u8,
    pub values: Values,
    /// An upgrade is running for this generation and request.
    upgrade: Option<(i64, u32)>,
    is_queued: bool,
    requeue_at: Option<Instant>,
}

impl Helm {
    pub fn new(scenario: &Scenario) -> Self {
        let installed = |at| {
            let mut values = scenario.values(0, at);
            values[PASSWORD] = 1;
            Installed { chart: 1, values, upgrade: None, is_queued: false, requeue_at: None }
        };
        Self((0..scenario.releases.len()).map(installed).collect())
    }
}

/// The sources.
impl World<'_> {
    pub fn push(&mut self) {
        self.head += 1;
        self.trace(|| format!("commit {}: {:?}", self.head, self.scenario.commits[self.head]));
        for (at, source) in self.scenario.sources.iter().enumerate() {
            match source {
                Source::Git => self.soon(100, Event::Fetch(at)),
                Source::Twin => self.soon(500, Event::Fetch(at)),
                Source::Including | Source::Cut => {}
            }
        }
    }

    pub fn fetch(&mut self, at: usize) {
        let kind = self.scenario.sources[at];
        let commit =
            if matches!(kind, Source::Git | Source::Twin) { self.head } else { self.sources[0] };
        let [old, new] = [self.sources[at], commit].map(|it| &self.manifests.artifacts[at][it]);
        if kind == Source::Cut {
            self.soon(10, Event::GeneratorStatus(at, commit));
        }
        if old == new {
            return;
        }
        self.write(Change::Source(at, (commit, self.second())));
        for reader in (0..self.kustomizations.len())
            .filter(|it| self.scenario.kustomizations[*it].source == at)
        {
            let is_recent = self.kustomize.runs[reader].is_some()
                || self.kustomizations[reader].ready_since == self.second();
            self.judge.is_overtaken |= old.revision == new.revision && is_recent;
            // A new digest under the same revision waits for the interval.
            match old.revision == new.revision {
                true => self.retry_after(INTERVAL.mul_f32(self.rng.clone().f32()), reader),
                false => self.soon(10, Event::Enqueue(reader)),
            }
        }
        if kind == Source::Git {
            for (other, _) in self
                .scenario
                .sources
                .iter()
                .enumerate()
                .filter(|(_, it)| matches!(it, Source::Including | Source::Cut))
            {
                self.soon(150, Event::Fetch(other));
            }
            for (release, _) in self
                .scenario
                .releases
                .iter()
                .enumerate()
                .filter(|(_, it)| it.chart == Chart::InRepository)
            {
                self.soon(150, Event::BuildChart(release));
            }
        }
    }

    pub fn record_cut(&mut self, cut: usize, commit: usize) {
        if self.generator < Some((cut, commit)) {
            self.write(Change::Generator(cut, commit));
        }
    }

    fn want_chart(&mut self, at: usize, wanted: u8) {
        let chart = self.charts[at];
        if chart.wanted != wanted {
            self.write(Change::Chart(
                at,
                ChartObject { generation: chart.generation + 1, wanted, ..chart },
            ));
            self.soon(150, Event::BuildChart(at));
        }
    }

    pub fn build_chart(&mut self, at: usize) {
        if self.built.contains_key(&at) {
            return self.soon(50, Event::BuildChart(at));
        }
        let old = self.charts[at];
        let mut new =
            ChartObject { observed_generation: old.generation, version: old.wanted, ..old };
        if self.scenario.releases[at].chart == Chart::InRepository {
            new.built_from = self.sources[0];
            new.version = self.scenario.commits[new.built_from].charts[at];
        }
        if new != old {
            self.built.insert(at, (new, self.now));
            self.store_chart(at, true);
        }
    }

    pub fn store_chart(&mut self, at: usize, is_first: bool) {
        let ((new, since), old) = (self.built[&at], self.charts[at]);
        let is_reviewed =
            new.version != old.version && self.scenario.releases[at].chart != Chart::Inline;
        if is_reviewed && !self.admits_chart(at, is_first, self.now < since + WEBHOOK_HOLD) {
            return self.after(WEBHOOK_POLL, Event::StoreChart(at));
        }
        self.built.remove(&at);
        self.write(Change::Chart(
            at,
            ChartObject { generation: old.generation, wanted: old.wanted, ..new },
        ));
        self.soon(20, Event::Reconcile(at));
    }
}

/// kustomize-controller.
impl World<'_> {
    pub fn enqueue(&mut self, at: usize) {
        if !self.kustomize.queue.contains(&at) {
            self.kustomize.queue.push_back(at);
        }
        self.start_runs();
    }

    pub fn retry(&mut self, at: usize) {
        self.kustomize.has_retry[at] = false;
        self.enqueue(at);
    }

    fn retry_after(&mut self, delay: Duration, at: usize) {
        if self.now < self.retries_end
            && !std::mem::replace(&mut self.kustomize.has_retry[at], true)
        {
            self.after(delay, Event::Retry(at));
        }
    }

    fn start_runs(&mut self) {
        while self.kustomize.runs.iter().flatten().count() < WORKERS
            && let Some(place) =
                self.kustomize.queue.iter().position(|it| self.kustomize.runs[*it].is_none())
            && let Some(at) = self.kustomize.queue.remove(place)
        {
            let KustomizationObject { generation, variables, .. } = self.kustomizations[at];
            let commit = self.sources[self.scenario.kustomizations[at].source];
            let tasks = self.tasks(at, commit).into();
            self.kustomize.runs[at] =
                Some(Run { commit, generation, variables, tasks, since: self.now });
            self.soon(2, Event::Work(at));
        }
    }

    fn tasks(&mut self, at: usize, commit: usize) -> Vec<Task> {
        let layout = &self.scenario.kustomizations[at];
        let revision = |commit: usize| &self.manifests.artifacts[layout.source][commit].revision;
        let is_met = |other: usize| {
            let is_same_source = self.scenario.kustomizations[other].source == layout.source;
            self.is_ready(other)
                && (!is_same_source
                    || revision(self.kustomizations[other].applied) == revision(commit))
        };
        if !layout.depends_on.is_none_or(is_met) {
            return vec![Task::Finish(Ready::AwaitsDependency)];
        }
        let mut tasks = vec![Task::Record(Step::Fetching), Task::Record(Step::Building)];
        if self.scenario.commits[commit].broken == Some(at) {
            tasks.push(Task::Finish(Ready::BuildFailed));
            return tasks;
        }
        let mut objects = self.scenario.objects(at);
        self.rng.shuffle(&mut objects);
        tasks.push(Task::Record(Step::Applying));
        for object in objects {
            tasks.push(match object {
                Object::Release(it) => Task::DryRun(it),
                Object::Tag(it) => Task::DryRunTag(it),
                _ => Task::Apply(object),
            });
        }
        // All dry runs come before the first write.
        tasks.sort_by_key(|it| matches!(it, Task::Apply(_)));
        if layout.wait || !layout.health_checks.is_empty() {
            tasks.extend([Task::Record(Step::Checking), Task::Check]);
        }
        tasks.push(Task::Finish(Ready::True));
        tasks
    }

    fn is_ready(&self, at: usize) -> bool {
        let it = &self.kustomizations[at];
        it.ready.0 == Ready::True && it.observed_generation == it.generation
    }

    fn is_healthy(&self, release: usize) -> bool {
        let it = &self.releases[release];
        it.is_ready && it.observed_generation == it.generation
    }

    pub fn work(&mut self, at: usize) {
        let Some(mut run) = self.kustomize.runs[at].take() else { return };
        let Some(task) = run.tasks.pop_front() else { return };
        let (may_hold, mut again) = (self.now < run.since + WEBHOOK_HOLD, None);
        match task {
            Task::Record(Step::Checking) if !self.admits_checks(at, may_hold) => {
                again = Some(WEBHOOK_POLL)
            }
            Task::Record(step) => {
                self.judge_apply(at, run.commit);
                self.record(at, &run, Some(step), Ready::Progressing)
            }
            Task::DryRun(release) if !self.admits_dry_run(release, run.commit, may_hold) => {
                again = Some(WEBHOOK_POLL)
            }
            Task::DryRun(it) | Task::DryRunTag(it) => {
                let (object, is_edit) = match task {
                    Task::DryRun(_) => (Object::Release(it), self.edits(it, run.commit)),
                    _ => (
                        Object::Tag(it),
                        self.scenario.commits[run.commit].charts[it] != self.charts[it].wanted,
                    ),
                };
                let differs = match is_edit {
                    true => self.is_left_to_next_run(it, may_hold).map(|is_left| !is_left),
                    false => Some(
                        object == Object::Release(it)
                            && self.admit(it, run.commit) != self.releases[it],
                    ),
                };
                match differs {
                    None => again = Some(WEBHOOK_POLL),
                    Some(true) => run.add_write(object, &mut self.rng),
                    Some(false) => {}
                }
            }
            Task::Apply(object) => self.apply(object, &run),
            Task::Check if self.checks_pass(at) => {
                self.judge_checks(at, run.commit, run.generation)
            }
            Task::Check if self.now < run.since + TIMEOUT => again = Some(SECOND),
            Task::Check => run.tasks = [Task::Finish(Ready::HealthCheckFailed)].into(),
            Task::Finish(ready) => return self.finish(at, &run, ready),
        }
        let usual = match task {
            Task::Record(Step::Fetching | Step::Building) => 50,
            Task::Apply(_) => 30,
            _ => 5,
        };
        let delay = again.unwrap_or_else(|| self.delay(usual));
        match again {
            Some(_) => run.tasks.push_front(task),
            None => run.since = self.now + delay,
        }
        self.kustomize.runs[at] = Some(run);
        self.after(delay, Event::Work(at));
    }

    fn checks_pass(&self, at: usize) -> bool {
        let layouts = &self.scenario.kustomizations;
        let mut children =
            (0..layouts.len()).filter(|it| layouts[at].wait && layouts[*it].parent == Some(at));
        let mut releases = (0..self.releases.len()).filter(|it| self.scenario.checks(at, *it));
        children.all(|it| self.is_ready(it)) && releases.all(|it| self.is_healthy(it))
    }

    /// A failure leaves the last step in the status.
    fn record(&mut self, at: usize, run: &Run, step: Option<Step>, ready: Ready) {
        let old = self.kustomizations[at];
        // Flux patches only the conditions that differ from the run's own last ones.
        self.judge.is_overtaken |= step == Some(Step::Fetching) && old.generation != run.generation;
        let is_unchanged = step > Some(Step::Fetching);
        let stamp = if is_unchanged { old.ready.1 } else { old.generation };
        let mut new = KustomizationObject { ready: (ready, stamp), ..old };
        new.step =
            step.map(|it| (it, old.generation)).or(old.step.filter(|_| ready != Ready::True));
        if old.ready.0 != ready {
            new.ready_since = self.second();
        }
        if step == Some(Step::Building) {
            new.attempted = run.commit;
        }
        if ready == Ready::True {
            (new.applied, new.observed_generation) = (run.commit, run.generation);
        }
        if new != old {
            self.write(Change::Kustomization(at, new));
        }
    }

    fn finish(&mut self, at: usize, run: &Run, ready: Ready) {
        self.record(at, run, None, ready);
        if ready == Ready::AwaitsDependency {
            self.retry_after(REQUEUE_DEPENDENCY, at);
        } else if ready != Ready::True
            || run.commit != self.sources[self.scenario.kustomizations[at].source]
        {
            self.retry_after(INTERVAL, at);
        }
        self.start_runs();
    }

    fn apply(&mut self, object: Object, run: &Run) {
        let (scenario, commit) = (self.scenario, run.commit);
        match object {
            Object::Release(at) => {
                let new = self.admit(at, commit);
                if new != self.releases[at] {
                    self.write(Change::Release(at, new));
                }
            }
            Object::Tag(at) => self.want_chart(at, scenario.commits[commit].charts[at]),
            Object::Stack(at) => {
                let named_in =
                    if scenario.stacks[at].is_substituted { run.variables } else { commit };
                let (old, inline) = (self.stacks[at], scenario.layer(commit, Place::Stack(at)));
                let new = StackObject { file: scenario.commits[named_in].names[at], inline, ..old };
                if new != old {
                    self.write(Change::Stack(
                        at,
                        StackObject { generation: old.generation + 1, ..new },
                    ));
                }
            }
            Object::Input(at) => {
                let values = scenario.layer(commit, Place::Object(at));
                if values != self.inputs[at] {
                    self.write(Change::Input(at, values));
                }
            }
            Object::Child(at) => {
                let old = self.kustomizations[at];
                if scenario.variables(commit, at) != scenario.variables(old.variables, at) {
                    let new = KustomizationObject {
                        generation: old.generation + 1,
                        variables: commit,
                        ..old
                    };
                    self.write(Change::Kustomization(at, new));
                    self.soon(10, Event::Enqueue(at));
                }
            }
        }
    }
}

/// helm-controller.
impl World<'_> {
    pub fn reconcile(&mut self, at: usize) {
        let (layout, old) = (&self.scenario.releases[at], self.releases[at]);
        if self.helm.0[at].upgrade.is_some() {
            self.helm.0[at].is_queued = true;
            return;
        }
        if layout.chart == Chart::Inline {
            self.want_chart(at, old.spec.0);
        }
        let (chart, installed) = (self.charts[at], self.helm.0[at]);
        let values =
            merge(layout.stacks.iter().map(|it| self.outputs[*it].values).chain([old.spec.1]));
        let mut new = ReleaseObject { handled: old.requested, is_ready: false, ..old };
        if old.is_paused || chart.observed_generation != chart.generation {
            // The end of either wait wakes the release.
        } else if layout.depends_on.is_some_and(|it| !self.is_healthy(it)) {
            if self.now < self.retries_end && installed.requeue_at.is_none_or(|at| at <= self.now) {
                self.helm.0[at].requeue_at = Some(self.now + REQUEUE_DEPENDENCY);
                self.after(REQUEUE_DEPENDENCY, Event::Reconcile(at));
            }
        } else if (chart.version, values) == (installed.chart, installed.values) {
            (new.is_ready, new.observed_generation) = (values[SHARED] != BROKEN, old.generation);
        } else {
            (new.handled, new.attempted_chart) = (old.handled, chart.version);
            let upgrade = Some((old.generation, old.requested));
            self.helm.0[at] = Installed { chart: chart.version, values, upgrade, ..installed };
            self.judge_revision(at, installed);
            self.soon(400, Event::Upgraded(at));
        }
        if new != old {
            self.write(Change::Release(at, new));
        }
    }

    pub fn finish_upgrade(&mut self, at: usize) {
        let installed = &mut self.helm.0[at];
        let Some((observed_generation, handled)) = installed.upgrade.take() else { return };
        let (is_ready, is_queued) =
            (installed.values[SHARED] != BROKEN, std::mem::take(&mut installed.is_queued));
        self.write(Change::Release(
            at,
            ReleaseObject { observed_generation, handled, is_ready, ..self.releases[at] },
        ));
        self.judge_upgraded(at);
        if is_queued {
            self.soon(2, Event::Reconcile(at));
        }
    }
}
