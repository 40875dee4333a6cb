//! One stack's changes: those that wait, and those that are written and may not have soaked.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::change::{self, Channel, Span, history_of};
use super::health::Health;
use super::observation::{Input, InputHash, Observation, RenderResult, WriteRecord};
use super::writes::Writes;
use super::{CacheSync, Now, Permit, Target};
use crate::api::{ObjectId, SourceKind};
use crate::plan::Hold;

/// Further changes are folded into the last, which can only make them wait longer.
const MOST_STEPS: usize = 32;
/// A permit that a pass could not use is not given again at once.
const RETRY: Duration = Duration::from_millis(250);

/// A change that is not written, and the result that it and all earlier steps lead to.
#[derive(Debug, Clone)]
pub(super) struct Step {
    pub spans: Vec<Span>,
    pub names: Vec<Arc<str>>,
    pub at: Instant,
    pub input_hash: InputHash,
    digest: Option<Arc<str>>,
    /// An approval names the step by its first inputs.
    pub tag: u64,
    /// Nothing but the waves has kept this result from being written, and it can be made again.
    pub was_offered: bool,
    /// It was there before this process knew the stack, so its spans only have an end.
    pub is_restored: bool,
    /// It was waiting even then, so it is older than any edit of a release.
    is_old: bool,
}

#[derive(Default)]
pub struct StackRollout {
    /// These are the inputs of the last observation. It is `None` until there has been one.
    pub(super) inputs: Option<Vec<Input>>,
    pub(super) channels: Vec<Channel>,
    observed_at: Option<Instant>,
    /// The last pass could not read its inputs.
    is_unreadable: bool,
    /// Whatever came before this time has been observed.
    pub(super) synced_at: Option<Instant>,
    awaited: Option<Arc<CacheSync>>,
    digest: Option<Arc<str>>,
    published: Option<Arc<str>>,
    /// The output was made from these inputs, if that is known.
    base: Option<InputHash>,
    pub(super) has_lost_base: bool,
    pub(super) record: Option<WriteRecord>,
    pub(super) steps: Vec<Step>,
    /// Every result holds the rotated Secrets, so a rotation is apart from the steps.
    pub(super) rotation: Option<Step>,
    pub(super) writes: Writes,
    /// This was its [`Self::state_tag`] when this process came to know it.
    pub(super) restored_tag: Option<u64>,
    /// The edits of its paused releases came with these commits.
    edits: Vec<Span>,
    pub(super) group: Arc<[ObjectId]>,
    pub(super) after: Vec<ObjectId>,
    pub(super) consumers: Vec<ObjectId>,
    waves: u64,
    /// The last pass would have written this many steps.
    pub(super) offer: Option<usize>,
    /// It has written some of its steps, and has yet to offer the others.
    pub(super) needs_pass: bool,
    pub(super) target: Target,
    pub(super) permit: Option<Permit>,
    pub(super) retry_at: Option<Instant>,
    /// A pass is writing this many steps.
    writing: Option<(usize, RenderResult, WriteRecord)>,
    /// The stack gives this unusual reason for its wait, and should give `hold`.
    pub(super) reported_hold: Option<Hold>,
    pub(super) hold: Option<Hold>,
    /// The stack itself fails, with this reason.
    pub(super) own_failure: Option<String>,
}

/// What a pass reports.
impl StackRollout {
    pub fn observe(&mut self, stack: &ObjectId, observation: Observation) {
        self.end_write(observation.published.as_ref());
        if observation.published.is_none() {
            // A first output is no change of a running release.
            *self = Self::default();
        }
        let earlier = std::mem::replace(&mut self.channels, observation.channels.clone());
        for channel in &mut self.channels {
            match earlier.iter().find(|it| it.key() == channel.key()) {
                Some(it) => {
                    (channel.seen, channel.is_suspended) = (it.seen.clone(), it.is_suspended)
                }
                None => self.synced_at = None,
            }
        }
        let input_hash = InputHash::of(&observation.inputs);
        let (mut step, rotation) = self.causes(stack, &observation, input_hash);
        if self.inputs.is_none() {
            (self.record, self.base) =
                (observation.record.clone(), observation.record.as_ref().map(|it| it.input_hash));
            if observation.record.is_some() {
                self.writes.push(step.spans.iter().chain(&rotation.spans).copied().collect(), true);
            }
            (step.is_restored, step.is_old) = (true, observation.was_waiting);
            self.restored_tag = Some(self.tag_of(stack, input_hash));
        }
        if std::mem::replace(&mut self.waves, observation.waves) != observation.waves {
            self.permit = None;
        }
        step.tag = input_hash.tag(stack, self.write_count());
        if observation.published.is_none() || observation.digest == observation.published {
            (self.rotation, self.base, self.has_lost_base) = (None, Some(input_hash), false);
            self.truncate(0);
        } else {
            self.add(step, rotation);
        }

        let editors =
            self.channels.iter().filter(|it| !it.feeds && observation.editors.contains(&it.id));
        change::widen(&mut self.edits, editors.flat_map(Channel::news));
        if observation.editors.is_empty() {
            self.edits = Vec::new();
        }
        for channel in
            self.channels.iter_mut().filter(|it| it.is_exact && SourceKind::is_flux(&it.id.kind))
        {
            channel.advance(&channel.ahead.clone());
        }
        self.consumers = observation.consumers;
        self.digest = observation.digest.or(self.digest.take());
        (self.published, self.group, self.after) =
            (observation.published, observation.group, observation.after);
        (self.inputs, self.observed_at, self.is_unreadable) =
            (Some(observation.inputs), Some(observation.as_of), false);
    }

    /// Gives what has changed since the last observation, with the rotations apart. Before the first one,
    /// anything may have.
    fn causes(
        &self,
        stack: &ObjectId,
        observation: &Observation,
        input_hash: InputHash,
    ) -> (Step, Step) {
        let mut step = Step {
            spans: Vec::new(),
            names: Vec::new(),
            at: observation.as_of,
            input_hash,
            digest: observation.digest.clone(),
            tag: 0,
            was_offered: false,
            is_restored: false,
            is_old: false,
        };
        let mut rotation = step.clone();
        let (last, is_first) = (self.inputs.as_deref().unwrap_or_default(), self.inputs.is_none());
        let find = |all: &'_ [Input], id: &ObjectId| {
            all.binary_search_by(|it| it.id.cmp(id)).ok().map(|at| all[at].clone())
        };
        let content = |all| find(all, stack).map(|it| it.content);
        let is_respecified = !is_first && content(last) != content(&observation.inputs);
        let gone = last.iter().filter(|it| find(&observation.inputs, &it.id).is_none());
        let gone =
            gone.map(|it| Input { version: it.version.map(|it| it + 1), content: 0, ..it.clone() });
        for input in observation.inputs.iter().cloned().chain(gone) {
            let before = find(last, &input.id);
            let is_chosen = is_respecified && (before.is_none() || input.content == 0);
            if is_chosen || before.as_ref().is_some_and(|it| it.content == input.content) {
                continue;
            }
            let channel =
                self.channels.iter().find(|it| it.feeds && Some(&it.id) == input.through.as_ref());
            let channel = channel.filter(|_| !input.rotates);
            let mut spans = Vec::from_iter(channel.into_iter().flat_map(Channel::news));
            // A source or a Kustomization has no version of its own to go by.
            if spans.is_empty() && input.through.as_ref() == Some(&input.id) {
                spans.extend(channel.into_iter().flat_map(Channel::everything));
            }
            let mut names = channel.into_iter().flat_map(|it| &it.names);
            let name = names.find(|(history, _)| spans.iter().any(|it| it.history == *history));
            let name = name.map_or_else(|| input.id.to_string().into(), |it| it.1.clone());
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
        let (input_hash, digest, is_first) =
            (step.input_hash, step.digest.clone(), self.inputs.is_none());
        match self.position(input_hash, digest.as_ref()) {
            Some(steps) => self.truncate(steps),
            None if is_same && self.steps.is_empty() => self.base = Some(input_hash),
            None if is_same => {}
            None => {
                let is_targeted =
                    matches!(self.target, Target::AtLeast(it) if it == self.steps.len());
                let is_full = self.steps.len() >= MOST_STEPS && !is_targeted;
                if let Some(last) = self.steps.pop_if(|_| is_full) {
                    change::widen(&mut step.spans, last.spans);
                }
                self.truncate(self.steps.len());
                self.steps.push(step);
            }
        }
        if let Some(last) = self.steps.last_mut() {
            (last.input_hash, last.digest) = (input_hash, digest.clone());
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
        if matches!(self.target, Target::AtLeast(it) if it > steps) || steps == 0 {
            self.target = Target::None;
        }
    }

    /// The pass could not read the stack. With no output, it has no release to wait for.
    pub fn mark_unreadable(&mut self, has_output: bool) {
        self.is_unreadable = true;
        if !has_output {
            self.inputs.get_or_insert_default();
        }
    }

    /// Counts the steps that a result holds. It is `None` for one that no pass has seen, or that a
    /// later commit has undone.
    fn position(&self, input_hash: InputHash, digest: Option<&Arc<str>>) -> Option<usize> {
        let is_it = |it: &Step| {
            it.input_hash == input_hash || (digest.is_some() && it.digest.as_ref() == digest)
        };
        let found = self.steps.iter().rposition(is_it).map(|at| at + 1);
        (self.base == Some(input_hash)).then_some(0).or(found)
    }

    fn steps_in(&self, result: &RenderResult) -> Option<usize> {
        self.position(result.input_hash, Some(&result.digest))
    }

    pub fn permit(&self, as_of: Instant, wall: SystemTime) -> Option<Permit> {
        self.permit.filter(|it| it.at <= as_of && it.until.is_none_or(|until| wall < until))
    }

    pub fn admits(&self, permit: Permit, result: &RenderResult) -> bool {
        self.steps_in(result) == Some(permit.steps)
    }

    /// Gives the inputs of the result that a permit is for.
    pub fn input_hash_at(&self, steps: usize) -> Option<InputHash> {
        steps.checked_sub(1).map_or(self.base, |at| Some(self.steps.get(at)?.input_hash))
    }

    /// Whether these inputs may still be asked for.
    pub fn may_need(&self, input_hash: InputHash) -> bool {
        self.position(input_hash, None).is_some()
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

    /// The pass writes nothing. It would have written the `offer`, had it had a permit.
    pub fn wait(
        &mut self,
        offer: Option<&RenderResult>,
        own_failure: Option<String>,
        as_of: Instant,
    ) {
        self.offer = offer.and_then(|result| self.steps_in(result));
        (self.reported_hold, self.own_failure) = (self.hold.clone(), own_failure);
        if let Some(at) = self.offer.and_then(|it| it.checked_sub(1)) {
            self.steps[at].was_offered = true;
        }
        if self.permit.take_if(|it| it.at <= as_of).is_some() {
            self.retry_at = Some(as_of + RETRY);
        }
    }

    /// The pass is about to write the result, with the record that this returns.
    pub fn begin_write(
        &mut self,
        result: RenderResult,
        out_of_turn: bool,
        wall: SystemTime,
    ) -> WriteRecord {
        let steps = self.steps_in(&result).unwrap_or(self.steps.len());
        let elapsed = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (earlier_input_hash, earlier_digest) = match &self.record {
            _ if steps > 0 => (self.base, self.published.clone()),
            Some(record) => (record.earlier_input_hash, record.earlier_digest.clone()),
            None => (None, None),
        };
        let record = WriteRecord {
            time: elapsed.as_millis() as u64,
            writes: self.write_count() + u64::from(steps > 0),
            input_hash: result.input_hash,
            earlier_input_hash,
            earlier_digest,
            out_of_turn,
        };
        (self.writing, self.permit, self.own_failure) =
            (Some((steps, result, record.clone())), None, None);
        record
    }

    /// The output has this digest now. Without one, nobody knows whether a write got through.
    pub fn end_write(&mut self, published: Option<&Arc<str>>) {
        let Some(published) = published else { return };
        let is_written = self.published.as_ref().is_some_and(|it| it != published);
        let Some((steps, result, record)) =
            self.writing.take().filter(|it| it.1.digest == *published)
        else {
            if is_written {
                // An earlier leader wrote it.
                *self = Self::default();
            }
            return;
        };
        let taken = self.steps.drain(..steps.min(self.steps.len())).chain(self.rotation.take());
        let spans = Vec::from_iter(taken.flat_map(|it| it.spans));
        if is_written {
            self.writes.push(spans, false);
            self.record = Some(record);
        }
        (self.offer, self.needs_pass) = (None, !self.steps.is_empty());
        (self.base, self.has_lost_base) = (Some(result.input_hash), false);
        self.published = Some(published.clone());
        if steps > 0 {
            self.target = Target::None;
        }
    }

    fn tag_of(&self, stack: &ObjectId, input_hash: InputHash) -> u64 {
        input_hash.tag(stack, self.record.as_ref().map_or(0, |it| it.time))
    }

    /// Names the stack with its present inputs and output, in the same way in every process.
    pub(super) fn state_tag(&self, stack: &ObjectId) -> u64 {
        self.tag_of(stack, InputHash::of(self.inputs()))
    }

    fn write_count(&self) -> u64 {
        self.record.as_ref().map_or(0, |it| it.writes)
    }
}

/// What is learnt between passes.
impl StackRollout {
    /// A cache sync holds for the stack once the wakes that it caused have been dealt with.
    pub(super) fn apply_sync(
        &mut self,
        latest: &Arc<CacheSync>,
        is_outstanding: impl Fn() -> bool,
    ) {
        while self.synced_at < Some(latest.as_of) && self.inputs.is_some() && !self.is_unreadable {
            let sync = self.awaited.take().unwrap_or_else(|| latest.clone());
            if self.observed_at < Some(sync.ended_at) && is_outstanding() {
                self.awaited = Some(sync);
                return;
            }
            for channel in &mut self.channels {
                if let Some(watermark) = sync.watermark.get(&channel.key()) {
                    channel.is_suspended = watermark.is_suspended;
                    watermark.point.iter().for_each(|point| channel.advance(point));
                }
            }
            self.synced_at = Some(sync.as_of);
        }
    }

    pub(super) fn set_health(&mut self, health: Health, longest_soak: Duration, now: Now) {
        let health = if self.is_writing() { Health::Progressing } else { health };
        self.writes.set_health(health, self.written_at(), longest_soak, now);
    }

    pub fn has_written(&self) -> bool {
        !self.writes.all.is_empty()
    }

    pub fn written_at(&self) -> Option<SystemTime> {
        self.record.as_ref().map(WriteRecord::written_at)
    }

    pub fn channels(&self) -> impl Iterator<Item = (ObjectId, bool)> {
        self.channels.iter().map(Channel::key)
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
        self.writing.is_some()
    }

    pub fn is_in_flight(&self) -> bool {
        let last = self.writes.awaited().last();
        self.is_writing() || last.is_some_and(|it| it.healthy_since.is_none() && !it.has_failed)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.writes.awaited().last().is_some_and(|it| it.has_failed)
    }

    /// Whether a change has made the stack itself fail.
    pub(super) fn is_broken(&self) -> bool {
        self.own_failure.is_some() && self.is_waiting()
    }

    /// Gives the spans of its steps and writes. `is_cleared` leaves out the restored ones.
    pub(super) fn spans(&self, is_cleared: bool) -> impl Iterator<Item = &Span> {
        let steps = self.waiting().map(|it| (it.is_restored, &it.spans));
        let all = steps.chain(self.writes.all.iter().map(|it| (it.is_restored, &it.spans)));
        all.filter(move |(is_restored, _)| !(*is_restored && is_cleared)).flat_map(|it| it.1)
    }

    /// Whether its newest result is the one that it had before its last write.
    pub(super) fn is_revert(&self) -> bool {
        self.steps.last().zip(self.record.as_ref()).is_some_and(|(step, record)| {
            record.earlier_input_hash == Some(step.input_hash)
                || (step.digest.is_some() && record.earlier_digest == step.digest)
        })
    }

    /// Gives every history whose changes can alter the stack, or have.
    pub(super) fn histories(&self) -> Vec<u64> {
        let channels = self.channels.iter().filter(|it| it.feeds).flat_map(|it| it.ahead.keys());
        let objects = self.inputs().iter().filter(|it| it.version.is_some());
        let mut all = Vec::from_iter(channels.copied());
        all.extend(objects.map(|it| history_of(&it.id)));
        all.extend(self.spans(false).map(|it| it.history));
        all.sort_unstable();
        all.dedup();
        all
    }
}
