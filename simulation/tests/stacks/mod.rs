//! valfold's passes. Time goes by between reading, planning and each write, and a crash may fall anywhere.

mod acting;
mod reading;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::{InputSource, ObjectId, names};
use crate::controller::{View, number};
use crate::objects::{Change, HOME, Key, Kind, Manifests, ReleaseObject, StackObject};
use crate::plan::Hold;
use crate::plan::facts::{self, StackChange};
use crate::plan::group::{
    self, Actions, Candidate, Observed, Plan, ReleaseAction, StackAction, StackFacts, Timers, Which,
};
use crate::plan::progress::Progress;
use crate::plan::release::Release;
use crate::plan::rest::{self, EditCommits, ReadSource, Rest, WriterFacts};
use crate::plan::settle::{Unsettled, Wake};
use crate::plan::source::Record;
use crate::plan::vanished::Gone;
use crate::plan::writer_facts::chart_moves;
use crate::plan::writers::Applied;
use crate::scenario::{Place, Values, merge};
use crate::world::{Blind, Event, World};

const LONGEST_DOWNLOAD_WAIT: Duration = Duration::from_secs(2);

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
    /// The last pass accounts for the change at this time, and for these releases being unsignalled.
    decision: Option<(Instant, Vec<ObjectId>)>,
    newest: Option<Published>,
    followed: BTreeSet<Key>,
    awaited: BTreeSet<usize>,
    /// These stacks wait on a decision of this one's pass, and follow nothing themselves.
    waiters: Vec<usize>,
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
            decision: None,
            newest: None,
            followed: BTreeSet::new(),
            awaited: BTreeSet::new(),
            waiters: Vec::new(),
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
