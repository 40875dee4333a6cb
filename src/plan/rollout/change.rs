//! Tells whether two stacks were altered by the same change.
//!
//! A stack does not see every commit, and two sources of one repository do not see the same ones. So
//! a change is a span of a history, and two changes may be the same if their spans overlap.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::ObjectId;
use crate::plan::Flux;
use crate::plan::source::{self, Commit, Record, Version};

const MOST_COMMITS: usize = 8192;
/// Two sources can show two commits in the wrong order, if they come within this of each other.
const LONGEST_FETCH: Duration = Duration::from_secs(30);

/// A place in the history of a repository, a source, a set or an object.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position(pub u64, pub Option<Instant>);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Place {
    pub at: Position,
    /// Whatever is after this may have come later. It is before `at` if the order is in doubt.
    floor: Position,
    /// Whatever is up to this has surely come earlier.
    sure: Position,
}

impl Place {
    pub fn earliest(self, other: Self) -> Self {
        let (at, floor) = (self.at.min(other.at), self.floor.min(other.floor));
        Self { at, floor, sure: self.sure.min(other.sure) }
    }

    pub fn latest(self, other: Self) -> Self {
        if self.at < other.at { other } else { self }
    }
}

impl From<Position> for Place {
    fn from(at: Position) -> Self {
        Self { at, floor: at, sure: at }
    }
}

/// A place in each of some histories, which hashes name.
pub type Point = Arc<BTreeMap<u64, Place>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span {
    pub history: u64,
    /// It is `None` if the start is not known, as after a restart.
    pub after: Option<Position>,
    pub until: Position,
}

impl Span {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.history == other.history
            && self.after < Some(other.until)
            && other.after < Some(self.until)
    }
}

pub fn overlap(one: &[Span], other: &[Span]) -> bool {
    one.iter().any(|span| other.iter().any(|it| it.overlaps(span)))
}

/// Widens the spans to cover more, with one for each history.
pub fn widen(spans: &mut Vec<Span>, more: impl IntoIterator<Item = Span>) {
    for span in more {
        match spans.iter_mut().find(|it| it.history == span.history) {
            Some(it) => (it.after, it.until) = (it.after.min(span.after), it.until.max(span.until)),
            None => spans.push(span),
        }
    }
}

/// Names the history of an object's own edits.
pub fn history_of(id: &ObjectId) -> u64 {
    source::hash(("edits", id))
}

/// A source, a Kustomization, a set or another stack, through which changes reach a stack.
#[derive(Debug, Clone)]
pub struct Channel {
    pub id: ObjectId,
    /// These name what is at `ahead` in some of its histories. Commits come first.
    pub names: Vec<(u64, Arc<str>)>,
    /// Changes pass through these stacks on their way.
    pub stacks: Vec<ObjectId>,
    /// Nothing later than this has come through it.
    pub ahead: Point,
    /// It has got as far as `ahead`, which is otherwise only a bound.
    pub is_exact: bool,
    /// Everything up to here has come through it, and the stack has been observed since.
    pub seen: Option<Point>,
    /// It brings the stack's own inputs, and not only edits of a release.
    pub feeds: bool,
    pub is_suspended: bool,
}

impl Channel {
    pub fn new(id: ObjectId, ahead: Point, feeds: bool) -> Self {
        let (names, stacks) = Default::default();
        Self { id, names, stacks, ahead, is_exact: true, seen: None, feeds, is_suspended: false }
    }

    /// One Kustomization can be two channels of a stack, for its inputs and for its release.
    pub fn key(&self) -> (ObjectId, bool) {
        (self.id.clone(), self.feeds)
    }

    /// Gives what may have come through it since the stack was last known to be unaltered.
    pub fn news(&self) -> impl Iterator<Item = Span> {
        let seen = |it: &Span| self.seen.as_ref()?.get(&it.history);
        let has_moved = self.everything().any(|it| seen(&it).is_none_or(|seen| seen.at < it.until));
        let spans =
            self.everything().map(move |it| Span { after: seen(&it).map(|it| it.floor), ..it });
        spans.filter(move |it| has_moved && it.after < Some(it.until))
    }

    pub fn everything(&self) -> impl Iterator<Item = Span> {
        self.ahead.iter().map(|(history, it)| Span { history: *history, after: None, until: it.at })
    }

    pub fn seen_in(&self, history: u64) -> Option<Position> {
        Some(self.seen.as_ref()?.get(&history)?.at)
    }

    pub fn advance(&mut self, to: &Point) {
        if to.iter().all(|(history, it)| self.seen_in(*history) <= Some(it.at)) {
            self.seen = Some(to.clone());
        }
    }

    /// A channel that is suspended, or that follows another history, is not waited for.
    pub fn has_seen(&self, history: u64, position: Position) -> bool {
        !self.feeds
            || self.is_suspended
            || !self.ahead.contains_key(&history)
            || self
                .seen
                .as_ref()
                .and_then(|it| it.get(&history))
                .is_some_and(|it| it.sure >= position || it.at == position)
    }
}

/// Gives each commit one place, whichever source showed it first.
#[derive(Default)]
pub struct CommitOrder(HashMap<Commit, Entry>);

struct Entry {
    at: Position,
    floor: Position,
    /// These commits came first, and no source has shown that they are older.
    concurrent: Vec<Commit>,
}

impl CommitOrder {
    /// Gives the point of a source's newest version that `is_wanted`, or else one before them all.
    pub fn point(
        &mut self,
        flux: &impl Flux,
        source: &ObjectId,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Point {
        // An artifact that a commit has left alone is older than that commit, and must not date it.
        for origin in source::origins(flux, source) {
            self.own_point(flux, &origin, |_| true);
        }
        self.own_point(flux, source, is_wanted)
    }

    fn own_point(
        &mut self,
        flux: &impl Flux,
        source: &ObjectId,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Point {
        let versions = source::versions(flux, source);
        let wanted = versions.iter().position(|it| is_wanted(&it.record));
        let (mut latest, mut point) = (BTreeMap::<u64, Place>::new(), None);
        for (age, version) in versions.iter().enumerate().rev() {
            // Of the artifacts that are there at the start, only Flux's clock tells which is older.
            let digits =
                version.record.artifact.last_update_time.bytes().filter(u8::is_ascii_digit);
            let clock = digits.take(14).fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
            let arrival = Position(clock, Some(version.record.arrived_at));
            for commit in &version.commits {
                let known = self.enter(*commit, arrival, &versions);
                // No commit is before one that a source had earlier, or another might never reach it.
                let last = latest.entry(commit.repository).or_default();
                known.at = last.at.max(known.at);
                known.concurrent.retain(|neighbour| {
                    versions[age..].iter().all(|it| !it.commits.contains(neighbour))
                });
                let sure =
                    if known.concurrent.is_empty() { known.at } else { known.floor.max(last.sure) };
                *last = Place { at: known.at, floor: known.floor, sure };
            }
            // A branch can go back to an earlier commit, which only the source's own history shows.
            let own = latest.entry(history_of(source)).or_default();
            *own = arrival.max(own.at).into();
            if wanted == Some(age) {
                point = Some(latest.clone());
            }
        }
        if self.0.len() > MOST_COMMITS {
            let mut positions = Vec::from_iter(self.0.values().map(|it| it.at));
            let (_, middle, _) = positions.select_nth_unstable(MOST_COMMITS / 2);
            self.0.retain(|_, it| it.at >= *middle);
        }
        Arc::new(
            point.unwrap_or_else(|| latest.into_keys().map(|it| (it, Place::default())).collect()),
        )
    }

    /// Of two commits that no source has shown in turn, the one that came second may be the older.
    fn enter(&mut self, commit: Commit, at: Position, history: &[Version]) -> &mut Entry {
        let mut new = Entry { at, floor: at, concurrent: Vec::new() };
        if !self.0.contains_key(&commit) {
            let is_near = |other: Position| {
                other.1.zip(at.1).is_some_and(|(a, b)| a.max(b) - a.min(b) < LONGEST_FETCH)
            };
            let concurrent = self.0.iter_mut().filter(|(other, place)| {
                other.repository == commit.repository
                    && is_near(place.at)
                    && history.iter().all(|it| !it.commits.contains(other))
            });
            for (other, neighbour) in concurrent {
                let before_both = Position(neighbour.at.min(at).0, None);
                let (second, first) =
                    if neighbour.at > at { (neighbour, commit) } else { (&mut new, *other) };
                second.concurrent.push(first);
                second.floor = second.floor.min(before_both);
            }
        }
        self.0.entry(commit).or_insert(new)
    }
}
