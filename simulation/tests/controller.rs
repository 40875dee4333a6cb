//! valfold's memory, watches and webhook. It decides nothing that `plan` decides.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::api::{ObjectId, names};
use crate::objects::{
    Change, Key, Kind, KustomizationObject, Ready, ReleaseObject, StackObject, key_of,
};
use crate::plan::kustomization::KustomizationState;
use crate::plan::pause::{self, Admission};
use crate::plan::progress::Progress;
use crate::plan::release::Release;
use crate::plan::settle::Wake;
use crate::plan::source::{GeneratorState, SourceState};
use crate::plan::{Cluster, Flux, facts, parent};
use crate::scenario::{Chart, Kustomization, Source, Values};
use crate::stacks::{Pass, StackMemory};
use crate::world::{Blind, Event, World};

/// A crash loses all of this.
#[derive(Default)]
pub struct Controller {
    /// Until then only a standby answers the webhook.
    pub leads_at: Option<Instant>,
    watches: BTreeMap<Kind, VecDeque<(Instant, Change)>>,
    pub sources: BTreeMap<Key, Arc<SourceState>>,
    generator: Option<Arc<GeneratorState>>,
    kustomizations: BTreeMap<usize, Arc<KustomizationState>>,
    pub releases: BTreeMap<usize, (Arc<Release>, ReleaseObject)>,
    pub specs: BTreeMap<usize, StackObject>,
    pub inputs: BTreeMap<usize, Values>,
    pub password: u8,
    /// The download of a source's artifact for a commit ends then.
    pub downloads: BTreeMap<(usize, usize), Instant>,
    /// The webhook first saw a release's next chart then.
    pub incoming: BTreeMap<usize, Instant>,
    pub stacks: Vec<StackMemory>,
    pub pass: Option<Pass>,
    pub is_scheduled: bool,
}

/// What a pass or the webhook sees. It notes what was looked at, since only that wakes the viewer.
pub struct View<'a> {
    world: &'a World<'a>,
    pub followed: RefCell<BTreeSet<Key>>,
    pub awaited: RefCell<BTreeSet<usize>>,
}

impl View<'_> {
    fn follow(&self, id: &ObjectId) -> Option<Key> {
        key_of(id).inspect(|key| _ = self.followed.borrow_mut().insert(*key))
    }
}

impl Flux for View<'_> {
    fn kustomization(&self, id: &ObjectId) -> Option<Arc<KustomizationState>> {
        self.world.controller.kustomizations.get(&self.follow(id)?.1).cloned()
    }

    fn waiting_kustomizations(&self) -> Vec<Arc<KustomizationState>> {
        self.world.controller.kustomizations.values().cloned().collect()
    }

    fn source(&self, id: &ObjectId) -> Option<Arc<SourceState>> {
        self.world.controller.sources.get(&self.follow(id)?).cloned()
    }

    fn generator(&self, id: &ObjectId) -> Option<Arc<GeneratorState>> {
        self.follow(id).and(self.world.controller.generator.clone())
    }
}

impl Cluster for View<'_> {
    fn release(&self, id: &ObjectId) -> Option<Arc<Release>> {
        Some(self.world.controller.releases.get(&self.follow(id)?.1)?.0.clone())
    }

    fn find_releases(&self, is_wanted: impl Fn(&Release) -> bool) -> Vec<Arc<Release>> {
        self.world
            .controller
            .releases
            .values()
            .map(|it| &it.0)
            .filter(|it| is_wanted(it))
            .cloned()
            .collect()
    }

    fn users(&self, id: &ObjectId) -> Vec<Arc<Release>> {
        self.find_releases(|it| it.needs().any(|need| need == *id))
    }

    fn may_pause(&self, _: &Release) -> bool {
        true
    }

    fn stacks_of(&self, release: &Release) -> Vec<ObjectId> {
        let stacks = &self.world.scenario.releases[number(&release.id)].stacks;
        stacks.iter().map(|at| self.world.controller.stacks[*at].id.clone()).collect()
    }

    fn reads(&self, stack: &ObjectId, input: &ObjectId) -> bool {
        key_of(input).is_some_and(|key| self.world.reads(number(stack), key))
    }

    fn is_taking(&self, release: &Release, stack: &ObjectId) -> bool {
        release.has_open_request || self.world.is_unsignalled(number(&release.id), number(stack))
    }

    fn progress(&self, stack: &ObjectId) -> Option<Arc<Progress>> {
        self.world.controller.stacks[self.follow(stack)?.1].progress.clone()
    }

    fn awaits_pass(&self, stack: &ObjectId) -> bool {
        let is_outstanding = self.world.controller.stacks[number(stack)].is_outstanding;
        self.awaited.borrow_mut().extend(is_outstanding.then(|| number(stack)));
        is_outstanding
    }

    fn applied_by(&self, _: &ObjectId) -> Option<ObjectId> {
        None
    }

    fn is_incoming(&self, chart: &ObjectId) -> bool {
        let announced = self.world.controller.incoming.get(&number(chart));
        announced.zip(self.source(chart)).is_some_and(|(at, it)| it.recent[0].arrived_at < *at)
    }

    fn chart_version(&self, _: &ObjectId, digest: &str, path: &str) -> Option<String> {
        let commit =
            self.world.manifests.commit_of(0, digest).filter(|it| self.world.has_files(0, *it))?;
        Some(
            self.world.scenario.commits[commit].charts[path[1..].parse::<usize>().ok()?]
                .to_string(),
        )
    }
}

pub fn number(id: &ObjectId) -> usize {
    key_of(id).unwrap().1
}

/// The watches.
impl World<'_> {
    pub fn view(&self) -> View<'_> {
        View { world: self, followed: RefCell::default(), awaited: RefCell::default() }
    }

    pub fn start_controller(&mut self, downtime: Duration) {
        self.trace(|| format!("valfold starts, and leads after {downtime:?}"));
        self.cancel(|it| {
            matches!(it, Event::Pass | Event::Timer(_) | Event::Watch(_) | Event::Downloaded(_))
        });
        self.judge.is_untraced |=
            self.generator.is_some_and(|(_, commit)| commit != self.sources[0]);
        for (at, it) in self.kustomizations.iter().enumerate() {
            self.judge.unjudged[at] |= it.ready.0 == Ready::Progressing;
        }
        let stacks = (0..self.stacks.len())
            .map(|at| StackMemory::new(self.manifests.id((Kind::Stack, at)), self.now));
        self.controller = Controller {
            leads_at: Some(self.now + downtime),
            stacks: stacks.collect(),
            ..Controller::default()
        };
        fn listed<T: Copy>(
            objects: &[T],
            change: fn(usize, T) -> Change,
        ) -> impl Iterator<Item = Change> {
            objects.iter().enumerate().map(move |(at, it)| change(at, *it))
        }
        let sources: Vec<_> = self.sources.iter().copied().zip(self.stored.clone()).collect();
        let objects: Vec<_> = listed(&sources, Change::Source)
            .chain(self.generator.map(|(cut, commit)| Change::Generator(cut, commit)))
            .chain(listed(&self.charts, Change::Chart))
            .chain(listed(&self.kustomizations, Change::Kustomization))
            .chain(listed(&self.releases, Change::Release))
            .chain(listed(&self.stacks, Change::Stack))
            .chain(listed(&self.inputs, Change::Input))
            .chain([Change::Password(self.password)])
            .collect();
        objects.into_iter().for_each(|change| self.observe(change));
    }

    /// Each kind's watch keeps its order, and lags by itself.
    pub fn notify(&mut self, change: Change) {
        let (kind, usual) = (change.key().0, if self.rng.u8(..40) == 0 { 100 } else { 2 });
        let watch = self.controller.watches.entry(kind).or_default();
        watch.push_back((self.now, change));
        if watch.len() == 1 {
            self.soon(usual, Event::Watch(kind));
        }
    }

    pub fn deliver(&mut self, kind: Kind) {
        let changes = self.controller.watches.remove(&kind).unwrap_or_default();
        changes.into_iter().for_each(|(_, change)| self.observe(change));
    }

    /// Reads an object that the watch has not shown as of `as_of`. That skips the versions in between.
    pub fn confirm(&mut self, key: Key, as_of: Instant) -> bool {
        let Some(watch) = self.controller.watches.get_mut(&key.0) else { return false };
        let mut unseen = watch.iter().filter(|(_, it)| it.key() == key);
        let is_behind = unseen.clone().any(|(at, _)| *at <= as_of);
        let Some((_, latest)) = unseen.next_back().filter(|_| is_behind).copied() else {
            return false;
        };
        watch.retain(|(_, it)| it.key() != key);
        self.observe(latest);
        true
    }

    fn observe(&mut self, change: Change) {
        let (now, key, manifests) = (self.tick(), change.key(), self.manifests);
        let seen = &mut self.controller;
        let has_progress = match change {
            Change::Source(at, artifact) => {
                let has_begun = |(it, object): (&Kustomization, &KustomizationObject)| {
                    it.source == at && object.ready_since >= artifact.1
                };
                self.judge.is_overtaken |= artifact.0 > 0
                    && self.scenario.sources[at] == Source::Including
                    && self.scenario.kustomizations.iter().zip(&self.kustomizations).any(has_begun);
                let state = SourceState::new(
                    manifests.source(at, artifact),
                    seen.sources.get(&key).map(|it| &**it),
                    now,
                );
                seen.sources.insert(key, Arc::new(state));
                self.download(at, artifact.0);
                true
            }
            Change::Chart(at, object) => {
                let state = SourceState::new(
                    manifests.chart(at, object),
                    seen.sources.get(&key).map(|it| &**it),
                    now,
                );
                seen.sources.insert(key, Arc::new(state));
                true
            }
            Change::Generator(cut, commit) => {
                let state = GeneratorState::new(
                    manifests.generator(cut, commit),
                    seen.generator.as_deref(),
                );
                seen.generator = Some(Arc::new(state));
                true
            }
            Change::Kustomization(at, object) => {
                let old = seen.kustomizations.remove(&at);
                let new = KustomizationState::new(
                    manifests.kustomization(at, object),
                    old.as_deref(),
                    now,
                );
                let has_progress = old.is_none_or(|old| old.milestone() != new.milestone());
                seen.kustomizations.insert(at, Arc::new(new));
                has_progress
            }
            Change::Release(at, object) => self.observe_release(at, object),
            Change::Stack(at, object) => {
                seen.specs.insert(at, object);
                false
            }
            Change::Input(at, values) => {
                seen.inputs.insert(at, values);
                false
            }
            Change::Password(password) => {
                seen.password = password;
                false
            }
        };
        if has_progress {
            self.wake_followers(key);
        }
        for at in 0..self.stacks.len() {
            if key.0 != Kind::Source && self.reads(at, key) {
                self.wake(at, Wake::Edit);
            }
        }
    }

    fn observe_release(&mut self, at: usize, object: ReleaseObject) -> bool {
        let old = self.controller.releases.remove(&at);
        let new = Release::new(
            self.manifests.release(at, object),
            old.as_ref().map(|it| &*it.0),
            self.now,
        );
        self.controller.releases.insert(at, (Arc::new(new), object));
        let old = old.map(|it| it.1).unwrap_or_default();
        let is_edited = old.generation != object.generation;
        for stack in self.scenario.releases[at]
            .stacks
            .iter()
            .filter(|_| is_edited || old.told != object.told)
        {
            self.wake(
                *stack,
                if is_edited && object.is_paused { Wake::Input } else { Wake::Output },
            );
        }
        let progress =
            |it: ReleaseObject| (it.generation, it.told, it.requested == it.handled, it.is_ready);
        progress(old) != progress(object)
    }

    fn download(&mut self, source: usize, commit: usize) {
        let commit = self
            .manifests
            .commit_of(source, &self.manifests.artifacts[source][commit].digest)
            .unwrap();
        let usual = if self.rng.u8(..30) == 0 { 2_000 } else { 15 };
        let time = self.delay(usual);
        self.controller.downloads.entry((source, commit)).or_insert(self.now + time);
        self.after(time, Event::Downloaded(source));
    }

    pub fn has_files(&self, source: usize, commit: usize) -> bool {
        self.controller.downloads.get(&(source, commit)).is_some_and(|at| *at <= self.now)
    }

    fn reads(&self, stack: usize, key: Key) -> bool {
        let layout = &self.scenario.stacks[stack];
        [(Kind::Source, layout.source), (Kind::Stack, stack), (Kind::Input, stack)].contains(&key)
            || (layout.reads_common && key.0 == Kind::Password)
    }

    pub fn is_unsignalled(&self, release: usize, stack: usize) -> bool {
        let mut told = self.scenario.releases[release]
            .stacks
            .iter()
            .zip(self.controller.releases[&release].1.told);
        told.any(|(at, token)| *at == stack && token != self.outputs[stack].token)
    }
}

/// The webhook.
impl World<'_> {
    pub fn is_leading(&self) -> bool {
        self.controller.leads_at <= Some(self.now)
    }

    fn admission(&self, release: usize, commit: usize) -> Admission {
        let old = &self.releases[release];
        let entries = Vec::from_iter(old.is_paused.then(|| json!({"name": names::PAUSE_ENTRY})));
        let new = json!({"spec": {"values": self.scenario.release_spec(commit, release)}});
        pause::admission(&new, &json!({"spec": {"values": old.spec, "dependsOn": entries}}), true)
    }

    /// Gives the release as Flux's apply would leave it.
    pub fn admit(&self, at: usize, commit: usize) -> ReleaseObject {
        let (old, blind) = (self.releases[at], self.manifests.blind);
        let mut new = ReleaseObject { spec: self.scenario.release_spec(commit, at), ..old };
        let will_change = || {
            let (view, release) = (self.view(), &self.controller.releases[&at].0);
            facts::is_checked(&view, release)
                && facts::values_will_change(&view, release, &view.stacks_of(release))
        };
        match self.admission(at, commit) {
            Admission::PauseEdit if blind != Some(Blind::Edits) => {
                (new.is_paused, new.mark) = (true, None)
            }
            Admission::PauseIfValuesChange if blind != Some(Blind::DryRuns) && will_change() => {
                (new.is_paused, new.mark) = (true, Some(old.generation + 1))
            }
            _ => {}
        }
        new.generation += i64::from(new != old);
        new
    }

    fn is_up_to_date(&self, stack: usize) -> bool {
        let source = self.scenario.stacks[stack].source;
        let mut downloads = self.controller.downloads.range((source, 0)..(source + 1, 0));
        !self.controller.stacks[stack].is_outstanding && downloads.all(|(_, at)| *at <= self.now)
    }

    /// Whether a dry run of an edit is shown as no change. It is `None` while that is held.
    pub fn is_left_to_next_run(&mut self, at: usize, may_hold: bool) -> Option<bool> {
        let applier = self.scenario.releases[at].applier;
        let is_checked = facts::is_checked(&self.view(), &self.controller.releases[&at].0);
        if !is_checked || self.manifests.blind == Some(Blind::ReplacedRuns) {
            return Some(false);
        }
        self.confirm((Kind::Kustomization, applier), self.now);
        let child = &self.controller.kustomizations[&applier];
        let is_held =
            may_hold && self.is_leading() && parent::may_edit(&self.view(), child, self.now);
        (!is_held).then(|| child.runs_earlier_spec())
    }

    pub fn edits(&self, at: usize, commit: usize) -> bool {
        self.admission(at, commit) == Admission::PauseEdit
    }

    /// Whether the status with a new chart may be written. `is_first` if its review has just begun.
    pub fn admits_chart(&mut self, at: usize, is_first: bool, may_hold: bool) -> bool {
        let stacks = &self.scenario.releases[at].stacks;
        if !self.is_leading() || self.manifests.blind == Some(Blind::Charts) {
            self.judge.unjudged_chart[at] = !self.is_leading();
            return true;
        }
        if is_first {
            let now = self.tick();
            self.controller.incoming.insert(at, now);
            if self.scenario.releases[at].chart == Chart::InRepository {
                self.confirm((Kind::Source, 0), now);
            }
            stacks.iter().for_each(|stack| self.wake(*stack, Wake::Input));
        }
        let is_judged = self.controller.releases[&at].1.is_paused
            || stacks.iter().all(|stack| self.is_up_to_date(*stack));
        self.judge.unjudged_chart[at] |= !is_judged && !may_hold;
        is_judged || !may_hold
    }

    pub fn admits_dry_run(&mut self, at: usize, commit: usize, may_hold: bool) -> bool {
        let (view, release) = (self.view(), &self.controller.releases[&at].0);
        let is_up_to_date = |stack: &usize| self.is_up_to_date(*stack);
        let is_judged = !facts::is_checked(&view, release)
            || (facts::knows_commit(&view, release, &view.stacks_of(release))
                && self.scenario.releases[at].stacks.iter().all(is_up_to_date))
            || self.admission(at, commit) != Admission::PauseIfValuesChange;
        self.lets_through(self.scenario.releases[at].applier, is_judged, may_hold)
    }

    pub fn admits_checks(&mut self, checker: usize, may_hold: bool) -> bool {
        let is_open = |at: &usize| {
            self.scenario.checks(checker, *at) && !self.controller.releases[at].1.is_paused
        };
        let mut stacks = (0..self.releases.len())
            .filter(is_open)
            .flat_map(|at| &self.scenario.releases[at].stacks);
        let is_judged = !stacks.any(|at| self.controller.stacks[*at].has_open_edit());
        self.lets_through(checker, is_judged, may_hold)
    }

    fn lets_through(&mut self, kustomization: usize, is_judged: bool, may_hold: bool) -> bool {
        let gives_up = !self.is_leading() || !(is_judged || may_hold);
        self.judge.unjudged[kustomization] |= gives_up;
        let mut unseen = self.controller.watches.values().flatten().map(|(_, it)| it.key().0);
        self.judge.unseen[kustomization] |= is_judged && unseen.any(|kind| kind != Kind::Release);
        is_judged || gives_up || self.manifests.blind == Some(Blind::DryRuns)
    }
}
