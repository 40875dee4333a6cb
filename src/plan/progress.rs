//! How far a stack or a set has got, for the webhook and for the stacks that come after it.

use std::collections::HashSet;
use std::time::Instant;

use super::group::{StackAction, StackFacts, Which, may_be_half_way};
use super::rest::{Rest, WriterFacts};
use super::vanished;
use super::writers::Applied;
use super::{Hold, set};
use crate::api::{ObjectId, names};

/// What came of the latest pass.
#[derive(Clone, Default, PartialEq)]
pub struct Progress {
    /// It last wrote a change that a commit made then.
    pub applied_at: Option<Instant>,
    /// What it has written is right for these revisions. One is empty if it is right for none.
    pub revisions: Vec<(ObjectId, String)>,
    /// These are its own writers.
    pub objects: Vec<Applied>,
    /// It has a change that waits for Flux.
    pub is_pending: bool,
    /// It has not delivered a commit that its release's Kustomization has applied.
    pub is_lagging: bool,
    /// It cannot deliver at all.
    pub is_stuck: bool,
    /// These objects of a set are not as its rows have them.
    pub behind: HashSet<ObjectId>,
}

impl Progress {
    /// Says why a group must wait for this set or stack. `ours` are the group's stacks and releases.
    pub fn hold(
        &self,
        id: &ObjectId,
        ours: &[&ObjectId],
        writer_facts: &WriterFacts,
        rest: &Rest,
    ) -> Option<Hold> {
        if id.kind != names::VALUE_STACK_SET {
            let message =
                format!("waiting for {id}, whose output this stack reads; look at its status");
            return self.is_stuck.then_some(Hold { reason: "WaitingForStack", message });
        }
        let is_read = |id: &ObjectId| writer_facts.sources.iter().any(|it| it.id == *id);
        let is_related =
            !rest.applied_sources.is_empty() || self.revisions.iter().any(|(id, _)| is_read(id));
        let is_behind = self.is_stuck || ours.iter().any(|it| self.behind.contains(it));
        (is_related && is_behind).then(|| set::stack_hold(id))
    }

    /// `newest` has the revisions and the objects of the stack's newest result, and its time of apply.
    pub fn after(action: &StackAction, stack: &StackFacts, rest: &Rest, mut newest: Self) -> Self {
        // Those who come after it do not wait for a wave.
        let unqueued;
        let action = match action {
            StackAction::Queue(which, _) => {
                unqueued = StackAction::Publish(*which, rest.behind.clone());
                &unqueued
            }
            _ => action,
        };
        let (is_published, hold) = match action {
            StackAction::Publish(_, hold) => (true, hold.as_ref()),
            StackAction::Hold(hold) | StackAction::Queue(_, hold) => (false, Some(hold)),
            StackAction::Fail(_) => (false, None),
        };
        for (source, revision) in &mut newest.revisions {
            let pin = rest.pins.iter().flatten().find(|(pinned, _)| pinned == source);
            match (action, pin) {
                (StackAction::Publish(Which::Pinned, Some(_)), Some((_, artifact))) => {
                    revision.clone_from(&artifact.revision)
                }
                (StackAction::Publish(..), _) => {}
                _ => revision.clear(),
            }
        }
        newest.objects.iter_mut().filter(|_| is_published).for_each(|it| it.edited_at = None);
        let is_vanished = hold.is_some_and(|it| it.reason == vanished::REASON);
        let is_changing = may_be_half_way(&stack.newest);
        let is_kept_back = is_changing && !action.is_final();
        Self {
            is_pending: is_kept_back && !is_vanished && stack.gate.is_none(),
            is_lagging: is_kept_back
                && (!is_published || rest.lagging.is_some() || rest.is_newest_applied),
            is_stuck: is_vanished || matches!(action, StackAction::Fail(_)),
            ..newest
        }
    }
}
