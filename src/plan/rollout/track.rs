//! One stack's changes: those that wait, and those that are written and may not have soaked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::change::{self, Channel, Position, Span, history_of};
use super::health::Health;
use super::look::{Input, Look, Note, Outcome, Shape};
use super::{Census, Now};
use crate::api::{ObjectId, SourceKind};
use crate::plan::Hold;

/// Further changes are folded into the last, which can only make them wait longer.
const MOST_STEPS: usize = 32;
const MOST_WRITES: usize = 256;
/// A turn that a pass could not use is not given again at once.
const RETRY: Duration = Duration::from_millis(250);

/// A change that is not written, and the result that it and all earlier steps lead to.
#[derive(Debug, Clone)]
pub(super) struct Step {
    pub spans: Vec<Span>,
    pub names: Vec<Arc<str>>,
    pub at: Instant,
    pub shape: Shape,
    digest: Option<Arc<str>>,
    /// An approval names the step by its first shape.
    pub tag: u64,
    /// Nothing but its turn has kept this result from being written, and it can be made again.
    pub was_offered: bool,
    /// It was waiting before this process began, so it is older than any edit of a release.
    is_old: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Written {
    pub spans: Vec<Span>,
    /// The stack has been healthy on it, or on later outputs, since then.
    pub healthy_since: Option<Instant>,
    pub has_failed: bool,
    /// It was written before the track began, and its health has not been asked for.
    is_restored: bool,
}

/// It is the stack's turn to write the result of its first `steps`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Permit {
    pub steps: usize,
    /// Only a pass that has read its inputs since then may use it.
    pub at: Instant,
    /// A window closes then.
    pub until: Option<SystemTime>,
}

/// How far a stack has got towards writing, once its oldest step is clear.
#[derive(Debug, Clone, Default)]
pub(super) enum Aim {
    #[default]
    None,
    /// It must see what the earlier waves had seen then, which may hold a fix or a revert.
    CatchUp(BTreeMap<u64, Position>),
    /// It writes this many steps or more, but need not wait for those that come later.
    AtLeast(usize),
}

#[derive(Default)]
pub struct Track {
    /// These are the inputs of the last look. It is `None` until there has been one.
    pub(super) inputs: Option<Vec<Input>>,
    pub(super) channels: Vec<Channel>,
    looked_at: Option<Instant>,
    /// The last pass could not read its inputs.
    is_blind: bool,
    /// Whatever came before this time has been looked at.
    pub(super) counted_at: Option<Instant>,
    awaited: Option<Arc<Census>>,
    digest: Option<Arc<str>>,
    published: Option<Arc<str>>,
    /// The output has this shape, if that is known.
    base: Option<Shape>,
    pub(super) has_lost_base: bool,
    pub(super) note: Option<Note>,
    pub(super) steps: Vec<Step>,
    /// Every result holds the rotated Secrets, so a rotation is apart from the steps.
    pub(super) rotation: Option<Step>,
    pub(super) written: Vec<Written>,
    /// The edits of its paused releases came with these commits.
    edits: Vec<Span>,
    pub(super) group: Arc<[ObjectId]>,
    pub(super) after: Vec<ObjectId>,
    /// The last pass would have written this many steps.
    pub(super) offer: Option<usize>,
    /// It has written some of its steps, and has yet to offer the others.
    pub(super) needs_pass: bool,
    pub(super) aim: Aim,
    pub(super) permit: Option<Permit>,
    pub(super) retry_at: Option<Instant>,
    /// A pass is writing this many steps.
    claim: Option<(usize, Outcome, Note)>,
    /// The stack gives this unusual reason for its wait, and should give `hold`.
    pub(super) said: Option<Hold>,
    pub(super) hold: Option<Hold>,
    /// The stack itself fails, with this reason.
    pub(super) breakage: Option<String>,
    pub(super) failure: Option<(ObjectId, String)>,
    pub(super) skipped: Option<&'static str>,
}

/// What a pass tells the track.
impl Track {
    pub fn look(&mut self, stack: &ObjectId, look: Look) {
        self.settle(look.published.as_ref());
        if look.published.is_none() {
            // A first output is no change of a running release.
            *self = Self::default();
        }
        let earlier = std::mem::replace(&mut self.channels, look.channels.clone());
        for channel in &mut self.channels {
            channel.seen =
                earlier.iter().find(|it| it.id == channel.id).and_then(|it| it.seen.clone());
        }
        let shape = Shape::of(&look.inputs);
        let (mut step, rotation) = self.causes(stack, &look, shape);
        if self.inputs.is_none() {
            (self.note, self.base) = (look.note.clone(), look.note.as_ref().map(|it| it.shape));
            let spans = step.spans.iter().chain(&rotation.spans).copied().collect();
            let restored =
                Written { spans, healthy_since: None, has_failed: false, is_restored: true };
            self.written = Vec::from_iter(look.note.as_ref().map(|_| restored));
            step.is_old = look.was_waiting;
        }
        step.tag = shape.tag(stack, self.writes());
        if look.published.is_none() || look.digest == look.published {
            (self.rotation, self.base, self.has_lost_base) = (None, Some(shape), false);
            self.truncate(0);
        } else {
            self.add(step, rotation);
        }

        let editors = self.channels.iter().filter(|it| look.editors.contains(&it.id));
        change::widen(&mut self.edits, editors.flat_map(Channel::news));
        if look.editors.is_empty() {
            self.edits = Vec::new();
        }
        for channel in self.channels.iter_mut().filter(|it| SourceKind::is_flux(&it.id.kind)) {
            channel.advance(&channel.ahead.clone());
        }
        self.digest = look.digest.or(self.digest.take());
        (self.published, self.group, self.after) = (look.published, look.group, look.after);
        (self.inputs, self.looked_at, self.is_blind) = (Some(look.inputs), Some(look.as_of), false);
    }

    /// Gives what has changed since the last look, with the rotations apart. Before the first look,
    /// anything may have.
    fn causes(&self, stack: &ObjectId, look: &Look, shape: Shape) -> (Step, Step) {
        let mut step = Step {
            spans: Vec::new(),
            names: Vec::new(),
            at: look.as_of,
            shape,
            digest: look.digest.clone(),
            tag: 0,
            was_offered: false,
            is_old: false,
        };
        let mut rotation = step.clone();
        let (last, is_first) = (self.inputs.as_deref().unwrap_or_default(), self.inputs.is_none());
        let find = |all: &'_ [Input], id: &ObjectId| {
            all.binary_search_by(|it| it.id.cmp(id)).ok().map(|at| all[at].clone())
        };
        let content = |all| find(all, stack).map(|it| it.content);
        let is_respecified = !is_first && content(last) != content(&look.inputs);
        let gone = last.iter().filter(|it| find(&look.inputs, &it.id).is_none());
        let gone =
            gone.map(|it| Input { version: it.version.map(|it| it + 1), content: 0, ..it.clone() });
        for input in look.inputs.iter().cloned().chain(gone) {
            let before = find(last, &input.id);
            let is_chosen = is_respecified && (before.is_none() || input.content == 0);
            if is_chosen || before.as_ref().is_some_and(|it| it.content == input.content) {
                continue;
            }
            let channel = self.channels.iter().find(|it| Some(&it.id) == input.through.as_ref());
            let channel = channel.filter(|_| !input.rotates);
            let mut spans = Vec::from_iter(channel.into_iter().flat_map(Channel::news));
            // A source or a Kustomization has no version of its own to go by.
            if spans.is_empty() && input.through.as_ref() == Some(&input.id) {
                spans.extend(channel.into_iter().flat_map(Channel::everything));
            }
            let name = match channel.filter(|_| !spans.is_empty()) {
                Some(channel) => channel.commit.clone(),
                None => input.id.to_string().into(),
            };
            spans.extend(input.edit(before.and_then(|it| it.version)));
            let cause = if input.rotates { &mut rotation } else { &mut step };
            change::widen(&mut cause.spans, spans);
            if !cause.names.contains(&name) && (!is_first || channel.is_some()) {
                cause.names.push(name);
            }
        }
        (step, rotation)
    }

    fn add(&mut self, mut step: Step, rotation: Step) {
        let is_same = step.digest.is_some()
            && step.digest == self.digest
            && self.steps.last().is_none_or(|it| it.digest.is_some());
        let (shape, digest, is_first) = (step.shape, step.digest.clone(), self.inputs.is_none());
        match self.position(shape, digest.as_ref()) {
            Some(steps) => self.truncate(steps),
            None if is_same && self.steps.is_empty() => self.base = Some(shape),
            None if is_same => {}
            None => {
                let is_aimed_at = matches!(self.aim, Aim::AtLeast(it) if it == self.steps.len());
                let is_full = self.steps.len() >= MOST_STEPS && !is_aimed_at;
                if let Some(last) = self.steps.pop_if(|_| is_full) {
                    change::widen(&mut step.spans, last.spans);
                }
                self.truncate(self.steps.len());
                self.steps.push(step);
            }
        }
        if let Some(last) = self.steps.last_mut() {
            (last.shape, last.digest) = (shape, digest.clone());
        }
        let is_rotated = !is_same && !is_first && !rotation.spans.is_empty();
        if is_rotated || (self.steps.is_empty() && digest.is_some()) {
            let known = self.rotation.get_or_insert_with(|| rotation.clone());
            change::widen(&mut known.spans, rotation.spans);
        }
    }

    /// Drops the later steps, and whatever was decided about them.
    fn truncate(&mut self, steps: usize) {
        self.steps.truncate(steps);
        self.offer = self.offer.filter(|it| *it <= steps);
        self.permit = self.permit.filter(|it| it.steps <= steps);
        if matches!(self.aim, Aim::AtLeast(it) if it > steps) || steps == 0 {
            self.aim = Aim::None;
        }
    }

    /// The pass could not read the stack. With no output, it has no release to wait for.
    pub fn look_in_vain(&mut self, has_output: bool) {
        self.is_blind = true;
        if !has_output {
            self.inputs.get_or_insert_default();
        }
    }

    /// Counts the steps that a result holds. It is `None` for one that no look has seen, or that a
    /// later commit has undone.
    fn position(&self, shape: Shape, digest: Option<&Arc<str>>) -> Option<usize> {
        let is_it =
            |it: &Step| it.shape == shape || (digest.is_some() && it.digest.as_ref() == digest);
        let found = self.steps.iter().rposition(is_it).map(|at| at + 1);
        (self.base == Some(shape)).then_some(0).or(found)
    }

    fn steps_in(&self, result: &Outcome) -> Option<usize> {
        self.position(result.shape, Some(&result.digest))
    }

    pub fn permit(&self, as_of: Instant, wall: SystemTime) -> Option<Permit> {
        self.permit.filter(|it| it.at <= as_of && it.until.is_none_or(|until| wall < until))
    }

    pub fn admits(&self, permit: Permit, result: &Outcome) -> bool {
        self.steps_in(result) == Some(permit.steps)
    }

    /// Gives the shape of the result that a permit is for.
    pub fn shape_at(&self, steps: usize) -> Option<Shape> {
        steps.checked_sub(1).map_or(self.base, |at| Some(self.steps.get(at)?.shape))
    }

    /// Whether the inputs of this shape may still be asked for.
    pub fn may_need(&self, shape: Shape) -> bool {
        self.position(shape, None).is_some()
    }

    /// The result of these steps cannot be made again.
    pub fn lose(&mut self, steps: usize) {
        match steps.checked_sub(1) {
            None => self.has_lost_base = true,
            Some(at) => {
                self.steps.iter_mut().skip(at).take(1).for_each(|it| it.was_offered = false)
            }
        }
    }

    /// Whether a commit that changes the values has edited a release too.
    pub fn changes_with_release(&self) -> bool {
        self.steps.iter().any(|it| !it.is_old && change::overlap(&it.spans, &self.edits))
    }

    pub fn hold(&self) -> Option<&Hold> {
        self.hold.as_ref()
    }

    /// The pass writes nothing. It would have written the `offer`, had that been its turn.
    pub fn wait(&mut self, offer: Option<&Outcome>, breakage: Option<String>, as_of: Instant) {
        self.offer = offer.and_then(|result| self.steps_in(result));
        (self.said, self.breakage) = (self.hold.clone(), breakage);
        if let Some(at) = self.offer.and_then(|it| it.checked_sub(1)) {
            self.steps[at].was_offered = true;
        }
        if self.permit.take_if(|it| it.at <= as_of).is_some() {
            self.retry_at = Some(as_of + RETRY);
        }
    }

    /// The pass is about to write the result, with the note that this returns.
    pub fn claim(&mut self, result: Outcome, out_of_turn: bool, wall: SystemTime) -> Note {
        let steps = self.steps_in(&result).unwrap_or(self.steps.len());
        let elapsed = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (earlier_shape, earlier_digest) = match &self.note {
            _ if steps > 0 => (self.base, self.published.clone()),
            Some(note) => (note.earlier_shape, note.earlier_digest.clone()),
            None => (None, None),
        };
        let note = Note {
            time: elapsed.as_millis() as u64,
            writes: self.writes() + u64::from(steps > 0),
            shape: result.shape,
            earlier_shape,
            earlier_digest,
            out_of_turn,
        };
        (self.claim, self.permit, self.breakage) =
            (Some((steps, result, note.clone())), None, None);
        note
    }

    /// The output has this digest now. Without one, nobody knows whether a write got through.
    pub fn settle(&mut self, published: Option<&Arc<str>>) {
        let Some(published) = published else { return };
        let is_written = self.published.as_ref().is_some_and(|it| it != published);
        let Some((steps, result, note)) = self.claim.take().filter(|it| it.1.digest == *published)
        else {
            if is_written {
                // An earlier leader wrote it.
                *self = Self::default();
            }
            return;
        };
        let taken = self.steps.drain(..steps.min(self.steps.len())).chain(self.rotation.take());
        let mut spans = Vec::from_iter(taken.flat_map(|it| it.spans));
        if is_written {
            let is_full = self.written.len() >= MOST_WRITES;
            if let Some(last) = self.written.pop_if(|_| is_full) {
                change::widen(&mut spans, last.spans);
            }
            self.written.push(Written {
                spans,
                healthy_since: None,
                has_failed: false,
                is_restored: false,
            });
            self.note = Some(note);
        }
        (self.offer, self.needs_pass) = (None, !self.steps.is_empty());
        (self.base, self.has_lost_base) = (Some(result.shape), false);
        self.published = Some(published.clone());
        if steps > 0 {
            self.aim = Aim::None;
        }
    }

    fn writes(&self) -> u64 {
        self.note.as_ref().map_or(0, |it| it.writes)
    }
}

/// What is learnt between passes.
impl Track {
    /// A census holds for the stack once the wakes that it caused have been dealt with.
    pub(super) fn count(&mut self, latest: &Arc<Census>, is_outstanding: impl Fn() -> bool) {
        while self.counted_at < Some(latest.as_of) && self.inputs.is_some() && !self.is_blind {
            let census = self.awaited.take().unwrap_or_else(|| latest.clone());
            if self.looked_at < Some(census.ended_at) && is_outstanding() {
                self.awaited = Some(census);
                return;
            }
            for channel in &mut self.channels {
                if let Some(reach) = census.reach.get(&channel.id) {
                    channel.is_suspended = reach.is_suspended;
                    reach.point.iter().for_each(|point| channel.advance(point));
                }
            }
            self.counted_at = Some(census.as_of);
        }
    }

    /// A failure starts the soak again. A later output does not, since it still holds the change.
    pub(super) fn note_health(&mut self, health: Health, longest_soak: Duration, now: Now) {
        let latest = self.written.len().saturating_sub(1);
        let has_soaked =
            |it: &Written| it.healthy_since.is_some_and(|at| at + longest_soak <= now.instant);
        let over = self.written[..latest].iter().take_while(|it| has_soaked(it)).count();
        self.written.drain(..over);
        self.skipped = None;
        match health {
            _ if self.claim.is_some() => {}
            Health::Skipped(why) => self.skipped = Some(why),
            Health::Progressing => {}
            Health::Healthy(since) => {
                // Flux's clock has whole seconds.
                let since = since
                    .zip(self.note.as_ref())
                    .map(|(since, note)| since.max(note.written_at()) + Duration::from_secs(1));
                let restored = since.map_or(now.instant, |it| now.instant_of(it).min(now.instant));
                for it in &mut self.written {
                    let since = if it.is_restored { restored } else { now.instant };
                    (it.healthy_since, it.has_failed) = (it.healthy_since.or(Some(since)), false);
                }
                self.failure = None;
            }
            Health::Failed(object, reason) => {
                self.written
                    .iter_mut()
                    .for_each(|it| (it.healthy_since, it.has_failed) = (None, true));
                self.failure = Some((object, reason));
            }
        }
        self.written.iter_mut().for_each(|it| it.is_restored = false);
    }

    pub fn has_written(&self) -> bool {
        !self.written.is_empty()
    }

    pub fn written_at(&self) -> Option<SystemTime> {
        self.note.as_ref().map(Note::written_at)
    }

    pub fn channels(&self) -> impl Iterator<Item = &ObjectId> {
        self.channels.iter().map(|it| &it.id)
    }

    pub fn inputs(&self) -> &[Input] {
        self.inputs.as_deref().unwrap_or_default()
    }

    /// A variable's object reaches a stack only with its Kustomization's next run.
    pub(super) fn has_seen(&self, span: Span) -> bool {
        let mut edits = self.inputs().iter().filter_map(|it| it.edit(None));
        edits.all(|it| it.history != span.history || it.until >= span.until)
            && self.channels.iter().all(|it| it.has_seen(span.history, span.until))
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Step> {
        self.rotation.iter().chain(&self.steps)
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting().next().is_some()
    }

    pub(super) fn is_writing(&self) -> bool {
        self.claim.is_some()
    }

    pub fn is_in_flight(&self) -> bool {
        let is_open = |it: &Written| it.healthy_since.is_none() && !it.has_failed;
        self.is_writing() || (self.skipped.is_none() && self.written.last().is_some_and(is_open))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.skipped.is_none() && self.written.last().is_some_and(|it| it.has_failed)
    }

    /// Whether its newest result is the one that it had before its last write.
    pub(super) fn is_revert(&self) -> bool {
        self.steps.last().zip(self.note.as_ref()).is_some_and(|(step, note)| {
            note.earlier_shape == Some(step.shape)
                || (step.digest.is_some() && note.earlier_digest == step.digest)
        })
    }

    /// Gives every history whose changes can alter the stack, or have.
    pub(super) fn histories(&self) -> Vec<u64> {
        let channels = self.channels.iter().filter(|it| it.feeds).flat_map(|it| it.ahead.keys());
        let objects = self.inputs().iter().filter(|it| it.version.is_some());
        let spans =
            self.waiting().map(|it| &it.spans).chain(self.written.iter().map(|it| &it.spans));
        let mut all = Vec::from_iter(channels.copied());
        all.extend(
            objects.map(|it| history_of(&it.id)).chain(spans.flatten().map(|it| it.history)),
        );
        all.sort_unstable();
        all.dedup();
        all
    }
}
