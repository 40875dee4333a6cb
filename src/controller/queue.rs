//! The work queue of one kind: one pass per object at a time, and namespaces take turns.
//! A namespace's heavy objects have a lane of their own, so its others never queue behind them.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::ObjectId;
use crate::plan::settle::Unsettled;
pub use crate::plan::settle::Wake;

/// A lane with nothing running may exceed the concurrency, up to this many times.
const HEADROOM: usize = 4;
/// A heavy lane gets only this part of the concurrency, since its writes keep the API server busy.
const HEAVY_PART: usize = 4;
const SLOW: Duration = Duration::from_millis(100);

/// What has woken an object.
#[derive(Debug, Clone, Copy)]
pub struct Wakes {
    /// Its inputs last changed then. A pass must see them as they were then, or later.
    pub changed_at: Instant,
    /// A cluster object among them was last edited then.
    pub edited_at: Instant,
    pub unsettled: Unsettled,
    /// Whether no pass has yet dealt with that change.
    pub outstanding: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    Queued,
    Running { again: bool },
}

struct Entry {
    wakes: Wakes,
    phase: Phase,
    /// The object is queued or running in the heavy lane.
    is_heavy: bool,
    timer: Option<Instant>,
    forgotten: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct LaneId {
    namespace: String,
    is_heavy: bool,
}

#[derive(Default)]
struct Lane {
    queued: VecDeque<ObjectId>,
    running: usize,
    /// So many of their steps wait for something slow. One pass may have several.
    aside: usize,
}

impl Lane {
    fn active(&self) -> usize {
        self.running.saturating_sub(self.aside)
    }
}

#[derive(Default)]
struct State {
    entries: HashMap<ObjectId, Entry>,
    lanes: HashMap<LaneId, Lane>,
    /// The lanes that have something queued.
    turns: VecDeque<LaneId>,
    heavy: HashSet<ObjectId>,
    timers: BTreeSet<(Instant, ObjectId)>,
    queued: usize,
    running: usize,
    /// So many of the running passes have stepped aside, and leave their place to another.
    aside: usize,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    progress: Notify,
}

/// A pass takes its place back when this is dropped.
struct Aside<'a>(&'a Queue, LaneId);

impl Drop for Aside<'_> {
    fn drop(&mut self) {
        self.0.state.lock().change_lane(&self.1, |lane| lane.aside -= 1);
    }
}

impl Queue {
    /// If a step of a pass takes long, another pass may start in its place.
    pub async fn aside_if_slow<T>(&self, id: &ObjectId, step: impl Future<Output = T>) -> T {
        let mut step = Box::pin(step);
        if let Ok(done) = tokio::time::timeout(SLOW, &mut step).await {
            return done;
        }
        let lane = self.state.lock().lane_of(id);
        self.state.lock().change_lane(&lane, |lane| lane.aside += 1);
        let _aside = Aside(self, lane);
        self.progress.notify_one();
        step.await
    }

    /// Chooses the object's lane for its later wakes.
    pub fn set_heavy(&self, id: &ObjectId, is_heavy: bool) {
        let heavy = &mut self.state.lock().heavy;
        _ = if is_heavy { heavy.insert(id.clone()) } else { heavy.remove(id) };
    }

    pub fn wake(&self, id: &ObjectId, wake: Wake) {
        self.wake_all([(id, wake)]);
    }

    /// No pass starts until all are marked, so a stack sees that its upstream is due too.
    pub fn wake_all<'a>(&self, wakes: impl IntoIterator<Item = (&'a ObjectId, Wake)>) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        for (id, wake) in wakes {
            state.wake(id, wake, now);
        }
        self.progress.notify_one();
    }

    pub fn wakes(&self, id: &ObjectId) -> Option<Wakes> {
        self.state.lock().entries.get(id).map(|entry| entry.wakes)
    }

    /// Makes the running pass read everything afresh, as if an input had just changed.
    pub fn renew(&self, id: &ObjectId) {
        if let Some(Entry { wakes, .. }) = self.state.lock().entries.get_mut(id) {
            (wakes.changed_at, wakes.outstanding) = (Instant::now(), true);
        }
    }

    pub fn is_outstanding(&self, id: &ObjectId) -> bool {
        self.wakes(id).is_some_and(|wakes| wakes.outstanding)
    }

    /// Gives the objects with an edit that no pass has dealt with.
    pub fn edited(&self) -> Vec<ObjectId> {
        let state = self.state.lock();
        let found = state
            .entries
            .iter()
            .filter(|(_, it)| it.wakes.outstanding && it.wakes.unsettled.first_edit().is_some());
        found.map(|(id, _)| id.clone()).collect()
    }

    /// Records that a pass has dealt with every change up to `changed_at`.
    pub fn handled(&self, id: &ObjectId, changed_at: Instant) {
        if let Some(Entry { wakes, .. }) = self.state.lock().entries.get_mut(id) {
            wakes.outstanding = wakes.changed_at > changed_at;
            wakes.unsettled.clear_until(changed_at);
        }
    }

    /// Drops the entry after the running pass, which has found its object gone.
    pub fn forget(&self, id: &ObjectId) {
        if let Some(entry) = self.state.lock().entries.get_mut(id) {
            entry.forgotten = true;
        }
    }

    /// How many passes are queued or running.
    pub fn depth(&self) -> usize {
        let state = self.state.lock();
        state.queued + state.running
    }

    pub fn running(&self) -> usize {
        let state = self.state.lock();
        state.running - state.aside
    }

    /// Ends a pass that [`Self::next`] began. The next one comes at `due` at the latest.
    pub fn finish(&self, id: &ObjectId, due: Option<Instant>) {
        self.state.lock().finish(id, due);
        self.progress.notify_one();
    }

    /// Waits for an object's turn.
    pub async fn next(&self, concurrency: usize) -> ObjectId {
        loop {
            let timer = {
                let mut state = self.state.lock();
                state.fire_timers(Instant::now());
                if let Some(id) = state.start(concurrency) {
                    return id;
                }
                state.timers.first().map(|(at, _)| *at)
            };
            match timer {
                Some(at) => _ = tokio::time::timeout_at(at.into(), self.progress.notified()).await,
                None => self.progress.notified().await,
            }
        }
    }
}

impl State {
    fn wake(&mut self, id: &ObjectId, wake: Wake, now: Instant) {
        let entry = self.entries.entry(id.clone()).or_insert(Entry {
            wakes: Wakes {
                changed_at: now,
                edited_at: now,
                unsettled: Unsettled::default(),
                outstanding: true,
            },
            phase: Phase::Idle,
            is_heavy: false,
            timer: None,
            forgotten: false,
        });
        entry.wakes.unsettled.note(wake, now);
        if wake == Wake::Edit {
            entry.wakes.edited_at = now;
        }
        if wake != Wake::Output {
            (entry.wakes.changed_at, entry.wakes.outstanding) = (now, true);
        }
        match entry.phase {
            Phase::Queued => {}
            Phase::Running { .. } => entry.phase = Phase::Running { again: true },
            Phase::Idle => {
                (entry.phase, entry.is_heavy) = (Phase::Queued, self.heavy.contains(id));
                let turn = self.lane_of(id);
                let lane = self.lanes.entry(turn.clone()).or_default();
                if lane.queued.is_empty() {
                    self.turns.push_back(turn);
                }
                lane.queued.push_back(id.clone());
                self.queued += 1;
            }
        }
    }

    fn lane_of(&self, id: &ObjectId) -> LaneId {
        let is_heavy = self.entries.get(id).is_some_and(|entry| entry.is_heavy);
        LaneId { namespace: id.namespace.clone(), is_heavy }
    }

    fn change_lane(&mut self, id: &LaneId, change: impl FnOnce(&mut Lane)) {
        let lane = self.lanes.entry(id.clone()).or_default();
        self.aside -= lane.running - lane.active();
        change(lane);
        self.aside += lane.running - lane.active();
        if lane.running + lane.aside == 0 && lane.queued.is_empty() {
            self.lanes.remove(id);
        }
    }

    fn fire_timers(&mut self, now: Instant) {
        while self.timers.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, id)) = self.timers.pop_first()
        {
            self.wake(&id, Wake::Output, now);
        }
    }

    fn start(&mut self, concurrency: usize) -> Option<ObjectId> {
        let has_room = |turn: &LaneId| {
            !turn.is_heavy || self.lanes[turn].active() < concurrency.div_ceil(HEAVY_PART)
        };
        let turn = match self.running - self.aside {
            running if running < concurrency => self.turns.iter().position(has_room)?,
            running if running >= concurrency * HEADROOM => return None,
            // A namespace whose calls hang must not take every slot; others only borrow one.
            _ if self.lanes.values().all(|lane| lane.active() <= 1) => return None,
            _ => self.turns.iter().position(|turn| self.lanes[turn].active() == 0)?,
        };
        let turn = self.turns.remove(turn)?;
        let lane = self.lanes.get_mut(&turn)?;
        let id = lane.queued.pop_front()?;
        if !lane.queued.is_empty() {
            self.turns.push_back(turn.clone());
        }
        self.change_lane(&turn, |lane| lane.running += 1);
        (self.queued, self.running) = (self.queued - 1, self.running + 1);
        let entry = self.entries.get_mut(&id)?;
        (entry.phase, entry.forgotten) = (Phase::Running { again: false }, false);
        if let Some(at) = entry.timer.take() {
            self.timers.remove(&(at, id.clone()));
        }
        Some(id)
    }

    fn finish(&mut self, id: &ObjectId, timer: Option<Instant>) {
        self.running -= 1;
        self.change_lane(&self.lane_of(id), |lane| lane.running -= 1);
        let Some(entry) = self.entries.get_mut(id) else { return };
        if std::mem::replace(&mut entry.phase, Phase::Idle) == (Phase::Running { again: true }) {
            self.wake(id, Wake::Output, Instant::now());
        } else if entry.forgotten {
            self.entries.remove(id);
        } else if let Some(at) = timer {
            entry.timer = Some(at);
            self.timers.insert((at, id.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(namespace: &str, name: usize) -> ObjectId {
        ObjectId::new("ValueStack", namespace, &name.to_string())
    }

    #[test]
    fn a_namespace_that_fills_every_slot_holds_no_other_back() {
        let mut state = State::default();
        (0..100).for_each(|name| state.wake(&id("busy", name), Wake::Input, Instant::now()));
        assert_eq!(std::iter::from_fn(|| state.start(4)).count(), 4);

        state.wake(&id("quiet", 0), Wake::Input, Instant::now());
        assert_eq!(state.start(4), Some(id("quiet", 0)));
        assert_eq!(state.start(4), None);
    }

    #[test]
    fn heavy_objects_leave_most_slots_to_their_neighbours() {
        let mut state =
            State { heavy: (1..100).map(|name| id("apps", name)).collect(), ..State::default() };
        (1..100).for_each(|name| state.wake(&id("apps", name), Wake::Input, Instant::now()));
        let started = Vec::from_iter(std::iter::from_fn(|| state.start(16)));
        assert_eq!(started.len(), 4);

        state.wake(&id("apps", 0), Wake::Input, Instant::now());
        assert_eq!(state.start(16), Some(id("apps", 0)));

        // A pass ends in the lane in which it began.
        state.heavy.clear();
        started.iter().for_each(|it| state.finish(it, None));
        assert_eq!(state.lanes.values().map(|lane| lane.running).sum::<usize>(), 1);
    }

    #[test]
    fn a_pass_with_two_slow_steps_takes_its_place_back() {
        let mut state = State::default();
        (0..3).for_each(|name| state.wake(&id("apps", name), Wake::Input, Instant::now()));
        state.start(1).unwrap();
        let apps = state.lane_of(&id("apps", 0));
        state.change_lane(&apps, |lane| lane.aside += 2);
        let second = state.start(1).unwrap();
        state.finish(&second, None);
        assert_eq!((state.running, state.aside), (1, 1));
        state.change_lane(&apps, |lane| lane.aside -= 2);
        assert_eq!(state.start(1), None);
    }

    #[test]
    fn wakes_during_a_pass_make_one_more_pass_after_it() {
        let (mut state, stack) = (State::default(), id("apps", 0));
        state.wake(&stack, Wake::Edit, Instant::now());
        assert_eq!(state.start(4), Some(stack.clone()));
        state.wake(&stack, Wake::Edit, Instant::now());
        state.wake(&stack, Wake::Edit, Instant::now());
        assert_eq!(state.start(4), None);

        state.finish(&stack, None);
        assert_eq!(state.start(4), Some(stack.clone()));
        state.finish(&stack, None);
        assert_eq!(state.start(4), None);
    }
}
