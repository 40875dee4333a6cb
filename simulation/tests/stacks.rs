//! valfold's passes. Time goes by between reading, planning and each write, and a crash may fall anywhere.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::{InputSource, ObjectId, names};
use crate::controller::{View, number};
use crate::objects::{Change, HOME, Key, Kind, Manifests, ReleaseObject, StackObject};
use crate::plan::Hold;
use crate::plan::facts::{self, Feed};
use crate::plan::group::{
    self, Actions, Candidate, Observed, Plan, ReleaseAction, StackAction, StackFacts, Timers, Which,
};
use crate::plan::progress::Progress;
use crate::plan::release::Release;
use crate::plan::rest::{self, EditCommits, ReadSource, Rest, Survey};
use crate::plan::settle::{Unsettled, Wake};
use crate::plan::source::Record;
use crate::plan::survey::chart_moves;
use crate::plan::vanished::Gone;
use crate::plan::writers::Applied;
use crate::scenario::{Place, Values, merge};
use crate::world::{Blind, Event, World};

const LONGEST_DOWNLOAD_WAIT: Duration = Duration::from_secs(2);
const REMOVAL_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub struct Output {
    pub values: Values,
    pub token: u32,
}

/// The inputs of a result.
#[derive(Debug, Clone, Copy)]
pub struct Published {
    spec: StackObject,
    object: Values,
    password: u8,
    /// These are the stack's own file, if it is there, and the shared key.
    files: (Option<Values>, u8),
    commit: usize,
}

impl Published {
    pub fn new(
        manifests: &Manifests<'_>,
        at: usize,
        spec: StackObject,
        object: Values,
        password: u8,
        commit: usize,
    ) -> Self {
        let (scenario, content) = (manifests.scenario, &manifests.scenario.commits[commit]);
        let file =
            (content.names[at] == spec.file).then(|| scenario.layer(commit, Place::File(at)));
        let (shared, password) =
            if scenario.stacks[at].reads_common { (content.shared, password) } else { (0, 0) };
        Self { spec, object, password, files: (file, shared), commit }
    }

    pub fn values(&self) -> Values {
        merge([
            [0, 0, self.files.1, self.password],
            self.files.0.unwrap_or_default(),
            self.object,
            self.spec.inline,
        ])
    }
}

pub struct StackMemory {
    pub id: ObjectId,
    output: ObjectId,
    pub progress: Option<Arc<Progress>>,
    pub is_outstanding: bool,
    is_queued: bool,
    changed_at: Instant,
    edited_at: Instant,
    unsettled: Unsettled,
    due: Option<Instant>,
    download_wait_ends: Option<Instant>,
    /// The last pass accounts for the change at this time, and for these releases being untold.
    verdict: Option<(Instant, Vec<ObjectId>)>,
    newest: Option<Published>,
    followed: BTreeSet<Key>,
    awaited: BTreeSet<usize>,
    /// These stacks wait on a verdict of this one's pass, and follow nothing themselves.
    carried: Vec<usize>,
    timers: Timers,
    edit_commits: EditCommits,
    published: Option<Arc<Record>>,
}

impl StackMemory {
    pub fn new(id: ObjectId, now: Instant) -> Self {
        Self {
            output: ObjectId::new(names::SECRET, HOME, &id.name),
            id,
            progress: None,
            is_outstanding: true,
            is_queued: false,
            changed_at: now,
            edited_at: now,
            unsettled: Unsettled::default(),
            due: None,
            download_wait_ends: None,
            verdict: None,
            newest: None,
            followed: BTreeSet::new(),
            awaited: BTreeSet::new(),
            carried: Vec::new(),
            timers: Timers::default(),
            edit_commits: EditCommits::default(),
            published: None,
        }
    }

    pub fn has_open_edit(&self) -> bool {
        self.is_outstanding && self.unsettled.first_edit().is_some()
    }
}

#[derive(Clone)]
struct Reading {
    inputs: Published,
    record: Arc<Record>,
    candidate: Candidate,
    objects: Vec<Applied>,
    changed: Vec<ObjectId>,
}

struct Member {
    at: usize,
    changed_at: Instant,
    newest: Reading,
    pinned: Option<Reading>,
    download_hold: Option<Hold>,
}

pub struct Pass {
    own: usize,
    as_of: Instant,
    members: Vec<Member>,
    releases: Vec<Arc<Release>>,
    planned: Option<(Observed, Actions)>,
    writes: VecDeque<Write>,
}

/// The numbers are places in the pass's lists.
enum Write {
    Pause(usize),
    Output(usize),
    Signal(usize),
}

/// The queue.
impl World<'_> {
    pub fn wake(&mut self, at: usize, wake: Wake) {
        let (now, stack) = (self.tick(), &mut self.controller.stacks[at]);
        stack.unsettled.note(wake, now);
        if wake == Wake::Edit {
            stack.edited_at = now;
        }
        if wake != Wake::Output {
            (stack.changed_at, stack.is_outstanding) = (now, true);
        }
        stack.is_queued = true;
        self.schedule_pass();
    }

    pub fn wake_followers(&mut self, key: Key) {
        for at in 0..self.stacks.len() {
            if self.controller.stacks[at].followed.contains(&key) {
                self.wake(at, Wake::Input);
            }
        }
    }

    pub fn ring(&mut self, at: usize) {
        if self.controller.stacks[at].due.is_some_and(|due| due <= self.now) {
            self.wake(at, Wake::Output);
        }
    }

    /// Only a change of its own files wakes a stack, unless it is waiting for the download.
    pub fn downloaded(&mut self, source: usize) {
        for at in (0..self.stacks.len()).filter(|at| self.scenario.stacks[*at].source == source) {
            let (stack, commit) =
                (&self.controller.stacks[at], self.commit_in(source, &self.records(source)[0]));
            let is_same = |it: Published| {
                Published::new(self.manifests, at, it.spec, it.object, 0, commit).files == it.files
            };
            if stack.download_wait_ends.is_some()
                || (self.has_files(source, commit) && !stack.newest.is_some_and(is_same))
            {
                self.wake(at, Wake::Artifact);
            }
        }
    }

    fn schedule_pass(&mut self) {
        if !std::mem::replace(&mut self.controller.is_scheduled, true) {
            let downtime =
                self.controller.leads_at.map(|at| at.saturating_duration_since(self.now));
            let delay = self.delay(1) + downtime.unwrap_or_default();
            self.after(delay, Event::Pass);
        }
    }

    pub fn go_on(&mut self) {
        self.controller.is_scheduled = false;
        self.controller.pass = match self.controller.pass.take() {
            None => self.begin_pass(),
            Some(pass) if pass.planned.is_none() => self.plan(pass),
            Some(pass) => self.act(pass),
        };
        if self.controller.pass.is_some() || self.controller.stacks.iter().any(|it| it.is_queued) {
            self.schedule_pass();
        }
    }

    fn wait_until<T>(&mut self, at: usize, due: Option<Instant>) -> Option<T> {
        if std::mem::replace(&mut self.controller.stacks[at].due, due) != due
            && let Some(due) = due
        {
            self.after(due.saturating_duration_since(self.now), Event::Timer(at));
        }
        None
    }
}

/// Reading.
impl World<'_> {
    fn records(&self, source: usize) -> &VecDeque<Arc<Record>> {
        &self.controller.sources[&(Kind::Source, source)].recent
    }

    fn commit_in(&self, source: usize, record: &Record) -> usize {
        self.manifests.commit_of(source, &record.artifact.digest).unwrap()
    }

    pub fn has_held_edit(&self, at: usize) -> bool {
        (self.stacks[at], self.inputs[at]) != (self.statuses[at].spec, self.statuses[at].object)
    }

    fn untold(&self, stack: usize) -> Vec<ObjectId> {
        let untold = self.scenario.readers(stack).filter(|it| self.is_untold(*it, stack));
        untold.map(|it| self.controller.releases[&it].0.id.clone()).collect()
    }

    fn begin_pass(&mut self) -> Option<Pass> {
        let queued: Vec<_> =
            (0..self.stacks.len()).filter(|at| self.controller.stacks[*at].is_queued).collect();
        let own = self.rng.choice(queued)?;
        let untold = self.untold(own);
        let stack = &mut self.controller.stacks[own];
        stack.is_queued = false;
        let is_due = stack.due.is_some_and(|due| due <= self.now);
        let stands = |(at, known): &(Instant, Vec<_>)| {
            *at == stack.changed_at && untold.iter().all(|it| known.contains(it))
        };
        if !is_due && stack.verdict.as_ref().is_some_and(stands) {
            return None;
        }
        let mut as_of = if is_due && stack.verdict.is_some() { self.now } else { stack.changed_at };
        (stack.verdict, stack.due) = (None, None);
        stack.followed.clear();
        let mut wanted = BTreeSet::from([own]);
        loop {
            as_of = wanted
                .iter()
                .map(|at| self.controller.stacks[*at].changed_at)
                .fold(as_of, Instant::max);
            let members = wanted
                .iter()
                .map(|at| self.read_newest(*at, as_of, own))
                .collect::<Option<Vec<_>>>()?;
            let changing = members.iter().filter(|it| it.newest.candidate.changes);
            let leads = |release: usize| {
                let readers = |stack: &usize| self.scenario.readers(*stack).count();
                self.scenario.releases[release].stacks.iter().all(|it| readers(it) >= readers(&own))
            };
            let waiting = self.scenario.readers(own).filter(|it| {
                let release = &self.controller.releases[it].0;
                self.is_untold(*it, own)
                    || ((release.is_paused() || chart_moves(&self.view(), release)) && leads(*it))
            });
            let releases: BTreeSet<_> =
                changing.flat_map(|it| self.scenario.readers(it.at)).chain(waiting).collect();
            if self.manifests.blind != Some(Blind::OtherStacks) {
                wanted.extend(releases.iter().flat_map(|it| &self.scenario.releases[*it].stacks));
            }
            if wanted.len() == members.len() {
                let releases =
                    releases.iter().map(|it| self.controller.releases[it].0.clone()).collect();
                return Some(Pass {
                    own,
                    as_of,
                    members,
                    releases,
                    planned: None,
                    writes: VecDeque::new(),
                });
            }
        }
    }

    fn read_newest(&mut self, at: usize, as_of: Instant, own: usize) -> Option<Member> {
        let (source, changed_at) =
            (self.scenario.stacks[at].source, self.controller.stacks[at].changed_at);
        for key in
            [(Kind::Source, source), (Kind::Stack, at), (Kind::Input, at), (Kind::Password, 0)]
        {
            self.confirm(key, as_of);
        }
        let records = self.records(source);
        let (newest, published) = (records[0].clone(), &self.controller.stacks[at].published);
        let floor = records
            .iter()
            .position(|it| published.as_ref().is_some_and(|old| Arc::ptr_eq(it, old)));
        let mut usable = records.iter().take(floor.map_or(usize::MAX, |at| at + 1));
        let record = usable.find(|it| self.has_files(source, self.commit_in(source, it))).cloned();
        let is_late = !record.as_ref().is_some_and(|it| Arc::ptr_eq(it, &newest));
        let wait = &mut self.controller.stacks[at].download_wait_ends;
        *wait = is_late.then(|| wait.unwrap_or(self.now + LONGEST_DOWNLOAD_WAIT));
        let due = wait.filter(|due| *due > self.now);
        let Some(record) = record.filter(|_| due.is_none()) else {
            self.controller.stacks[at].awaited.insert(own);
            return self.wait_until(own, due);
        };
        let seen = &self.controller;
        let inputs = Published::new(
            self.manifests,
            at,
            seen.specs[&at],
            seen.inputs[&at],
            seen.password,
            self.commit_in(source, &record),
        );
        self.controller.stacks[at].newest = Some(inputs);
        let download_hold =
            is_late.then(|| rest::download_hold("the source", &newest.artifact.revision));
        Some(Member {
            at,
            changed_at,
            newest: self.reading(at, inputs, record),
            pinned: None,
            download_hold,
        })
    }

    fn reading(&self, at: usize, inputs: Published, record: Arc<Record>) -> Reading {
        let (layout, last, manifests) =
            (&self.scenario.stacks[at], &self.statuses[at], self.manifests);
        let edited_at = self.controller.stacks[at].edited_at;
        let has_new_files = inputs.files != last.files || inputs.spec.file != last.spec.file;
        let differences = [
            ((Kind::Source, layout.source), has_new_files),
            ((Kind::Input, at), inputs.object != last.object),
            ((Kind::Password, 0), inputs.password != last.password),
        ];
        let label = (manifests.blind != Some(Blind::Labels)).then_some(layout.object_applier);
        let applied = [
            (manifests.meta((Kind::Stack, at), 1, Some(layout.applier)), inputs.spec != last.spec),
            (manifests.meta((Kind::Input, at), 1, label), inputs.object != last.object),
        ];
        let describe = |(meta, is_edited): &(_, bool)| {
            Applied::input(&self.view(), meta, is_edited.then_some(edited_at))
        };
        let objects: Vec<_> = applied.iter().filter_map(describe).collect();
        let is_gone = last.files.0.is_some()
            && inputs.files.0.is_none()
            && inputs.spec.file == last.spec.file;
        let gone = || {
            Gone::File(
                InputSource::new(&manifests.id((Kind::Source, layout.source)), HOME),
                last.spec.file.to_string(),
            )
        };
        let candidate = Candidate {
            changes: inputs.values() != self.outputs[at].values,
            is_newest: true,
            is_by_hand: !has_new_files && objects.iter().all(|it| it.edited_at.is_none()),
            gone: Vec::from_iter(is_gone.then(gone)),
        };
        let changed = differences.iter().filter(|it| it.1).map(|it| manifests.id(it.0)).collect();
        Reading { inputs, record, candidate, objects, changed }
    }

    fn survey(&self, view: &View<'_>, pass: &Pass) -> (Survey, Vec<group::ReleaseFacts>) {
        let (mut survey, mut feeds) =
            (Survey { home: HOME.into(), ..Survey::default() }, Vec::new());
        for Member { at, newest, download_hold, .. } in &pass.members {
            let (source, stack) = (self.scenario.stacks[*at].source, &self.controller.stacks[*at]);
            let late = self.records(source).iter().filter(|it| {
                download_hold.is_some() && !self.has_files(source, self.commit_in(source, it))
            });
            let read = ReadSource {
                id: self.manifests.id((Kind::Source, source)),
                newest: newest.record.artifact.clone(),
                published: Vec::new(),
                late: late.map(|it| it.artifact.digest.clone()).collect(),
            };
            let recorded = newest
                .candidate
                .changes
                .then(|| &*self.manifests.artifacts[source][self.statuses[*at].commit].revision);
            survey.objects.extend(newest.objects.iter().cloned());
            survey.add_source(view, read, &newest.record, stack.published.as_deref(), recorded);
            let has_commit = newest.candidate.changes && !newest.candidate.is_by_hand;
            feeds.push(Feed {
                id: &stack.id,
                output: &stack.output,
                changed: &newest.changed,
                has_commit,
                untold: self.untold(*at),
            });
        }
        let releases = facts::releases(view, &feeds, &pass.releases, &mut survey);
        (survey, releases)
    }

    /// The Kustomizations are confirmed last, and those of edits as of now.
    fn ask_writers(&mut self, pass: &Pass) -> (Rest, Vec<group::ReleaseFacts>, bool) {
        let (first, started) = (pass.members[0].at, self.tick());
        let view = self.view();
        let (survey, releases) = self.survey(&view, pass);
        let (mut followed, awaited) = (view.followed.take(), view.awaited.take());
        awaited.iter().for_each(|at| _ = self.controller.stacks[*at].awaited.insert(pass.own));
        loop {
            let (now, mut commits) =
                (self.tick(), self.controller.stacks[first].edit_commits.clone());
            let view = self.view();
            let rest = rest::rest(&view, &survey, &mut commits, now);
            followed.extend(view.followed.take());
            self.controller.stacks[pass.own].followed.extend(&followed);
            let mut has_news = false;
            for key in followed.iter().filter(|it| it.0 == Kind::Kustomization) {
                let is_editor = survey
                    .objects
                    .iter()
                    .any(|it| number(&it.by) == key.1 && it.edited_at.is_some());
                has_news |= self.confirm(*key, if is_editor { started } else { pass.as_of });
            }
            if !has_news {
                self.controller.stacks[first].edit_commits = commits;
                return (rest, releases, survey.has_edits());
            }
        }
    }

    fn stack_facts(&self, member: &mut Member, rest: &Rest) -> StackFacts {
        let (source, stack) =
            (self.scenario.stacks[member.at].source, &self.controller.stacks[member.at]);
        let mut pinned = rest.pins.as_ref().map(|_| member.newest.candidate.clone());
        if let Some((_, artifact)) = rest.pins.iter().flatten().find(|(id, _)| number(id) == source)
        {
            let record = self.records(source).iter().find(|it| it.artifact == *artifact);
            let Published { spec, object, password, .. } = member.newest.inputs;
            member.pinned = record
                .filter(|_| self.manifests.blind != Some(Blind::EarlierArtifacts))
                .map(|record| {
                    let inputs = Published::new(
                        self.manifests,
                        member.at,
                        spec,
                        object,
                        password,
                        self.commit_in(source, record),
                    );
                    self.reading(member.at, inputs, record.clone())
                });
            let is_newest = |it: &Reading| it.inputs.values() == member.newest.inputs.values();
            pinned = member
                .pinned
                .as_ref()
                .map(|it| Candidate { is_newest: is_newest(it), ..it.candidate.clone() });
        }
        StackFacts {
            id: stack.id.clone(),
            settle: None,
            removal_delay: REMOVAL_DELAY,
            unsettled: stack.unsettled,
            is_forced: false,
            has_earlier_output: true,
            upstream_is_busy: false,
            upstream_is_pending: false,
            upstream_hold: None,
            is_torn: false,
            download_hold: member.download_hold.clone(),
            newest: Ok(member.newest.candidate.clone()),
            pinned: pinned.map(Ok),
            turn: None,
        }
    }
}

/// Planning and acting.
impl World<'_> {
    fn plan(&mut self, mut pass: Pass) -> Option<Pass> {
        let (rest, releases, has_edits) = match pass.releases.is_empty() {
            true => (Rest::unguarded(), Vec::new(), false),
            false => self.ask_writers(&pass),
        };
        let stacks = pass.members.iter_mut().map(|it| self.stack_facts(it, &rest)).collect();
        let observed =
            Observed { as_of: pass.as_of, stacks, releases, rest, has_edits, webhook_works: true };
        let mut timers: Vec<_> =
            pass.members.iter().map(|it| self.controller.stacks[it.at].timers.clone()).collect();
        let plan = group::plan(&observed, &mut timers, self.tick());
        pass.members
            .iter()
            .zip(timers)
            .for_each(|(it, timers)| self.controller.stacks[it.at].timers = timers);
        self.trace(|| {
            let stacks = Vec::from_iter(
                observed.stacks.iter().map(|it| (&it.id.name, &it.newest, &it.pinned)),
            );
            format!(
                "pass of s{}: {plan:?}\n\t{stacks:?}\n\t{:?}\n\t{:?}",
                pass.own, observed.releases, observed.rest
            )
        });
        let actions = match plan {
            Plan::Wait(due) => return self.wait_until(pass.own, due),
            Plan::Reread => {
                self.wake(pass.own, Wake::Input);
                return None;
            }
            Plan::Act(actions) => actions,
        };
        let planned = &actions.releases;
        let with = |action| (0..planned.len()).filter(move |at| planned[*at] == action);
        pass.writes.extend(
            with(ReleaseAction::Pause)
                .filter(|at| !pass.releases[*at].is_paused())
                .map(Write::Pause),
        );
        pass.writes.extend((0..pass.members.len()).map(Write::Output));
        pass.writes.extend(with(ReleaseAction::Signal).map(Write::Signal));
        self.judge_plan(&pass.releases, &observed);
        Some(Pass { planned: Some((observed, actions)), ..pass })
    }

    fn act(&mut self, mut pass: Pass) -> Option<Pass> {
        let (observed, actions) = pass.planned.as_ref()?;
        match pass.writes.pop_front() {
            Some(Write::Pause(at)) => self.patch(&pass.releases[at], |it| {
                (it.is_paused, it.mark) = (true, Some(it.generation + 1))
            }),
            Some(Write::Output(at)) => self.publish(
                &pass.members[at],
                &actions.stacks[at],
                &observed.stacks[at],
                &observed.rest,
            ),
            Some(Write::Signal(at)) => self.signal(&pass.releases[at], &pass.members),
            None => return self.conclude(&pass, actions),
        }
        Some(pass)
    }

    /// A patch of `dependsOn` is not sent if the release has been edited since it was seen.
    fn patch(&mut self, seen: &Release, edit: impl FnOnce(&mut ReleaseObject)) {
        let at = number(&seen.id);
        let mut object = self.releases[at];
        if object.generation == seen.generation {
            edit(&mut object);
            object.generation += 1;
            self.write(Change::Release(at, object));
        }
        self.confirm((Kind::Release, at), self.now);
    }

    fn signal(&mut self, seen: &Release, members: &[Member]) {
        let at = number(&seen.id);
        let mut told = self.releases[at].told;
        for (stack, token) in self.scenario.releases[at].stacks.iter().zip(&mut told) {
            if members.iter().any(|it| it.at == *stack) {
                *token = self.outputs[*stack].token;
            }
        }
        let requested = told.iter().sum();
        if seen.is_paused() {
            self.patch(seen, |it| {
                *it = ReleaseObject { told, requested, is_paused: false, mark: None, ..*it }
            });
        } else if told != self.releases[at].told {
            self.write(Change::Release(at, ReleaseObject { told, requested, ..self.releases[at] }));
            self.confirm((Kind::Release, at), self.now);
        }
    }

    fn publish(&mut self, member: &Member, action: &StackAction, facts: &StackFacts, rest: &Rest) {
        let at = member.at;
        if let StackAction::Publish(which, _) = action {
            let reading = member
                .pinned
                .as_ref()
                .filter(|_| *which == Which::Pinned)
                .unwrap_or(&member.newest);
            let (inputs, last) = (reading.inputs, self.statuses[at]);
            if reading.candidate.changes || reading.objects.iter().any(|it| it.edited_at.is_some())
            {
                self.controller.stacks[at].published = Some(reading.record.clone());
            }
            if reading.candidate.changes {
                self.outputs[at] =
                    Output { values: inputs.values(), token: self.outputs[at].token + 1 };
                self.trace(|| format!("output {at}: {:?}", self.outputs[at]));
                self.judge_output(at);
                self.maybe_reconcile(2);
            }
            self.statuses[at] = Published {
                commit: if inputs.files == last.files { last.commit } else { inputs.commit },
                ..inputs
            };
        }
        let source = self.manifests.id((Kind::Source, self.scenario.stacks[at].source));
        let revisions = vec![(source, member.newest.record.artifact.revision.clone())];
        let newest =
            Progress { revisions, objects: member.newest.objects.clone(), ..Progress::default() };
        let progress = Some(Arc::new(Progress::after(action, facts, rest, newest)));
        if std::mem::replace(&mut self.controller.stacks[at].progress, progress.clone()) != progress
        {
            self.wake_followers((Kind::Stack, at));
        }
    }

    fn conclude(&mut self, pass: &Pass, actions: &Actions) -> Option<Pass> {
        let is_done = actions.stacks.iter().all(|it| matches!(it, StackAction::Publish(_, None)))
            && actions.releases.iter().all(|it| *it == ReleaseAction::Signal);
        if is_done {
            self.controller.stacks[pass.own].followed.clear();
        }
        let concerned =
            pass.members.iter().filter(|it| it.at == pass.own || it.newest.candidate.changes);
        let others: Vec<_> =
            concerned.clone().map(|it| it.at).filter(|at| *at != pass.own).collect();
        let carried = if is_done { Vec::new() } else { others.clone() };
        let earlier = std::mem::replace(&mut self.controller.stacks[pass.own].carried, carried);
        earlier
            .into_iter()
            .filter(|at| !others.contains(at))
            .for_each(|at| self.wake(at, Wake::Input));
        for member in concerned {
            let untold = self.untold(member.at);
            let stack = &mut self.controller.stacks[member.at];
            stack.verdict = Some((member.changed_at, untold));
            stack.is_outstanding = stack.changed_at > member.changed_at;
            stack.unsettled.clear_until(member.changed_at);
            std::mem::take(&mut stack.awaited)
                .into_iter()
                .for_each(|other| self.wake(other, Wake::Input));
            self.wait_until::<()>(member.at, actions.due);
        }
        None
    }
}
