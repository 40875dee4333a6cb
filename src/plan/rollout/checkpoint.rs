//! Tells the next leader which unhealthy stacks no change waits for.
//!
//! A new leader takes each stack to have been altered by every commit so far. In a fleet some release
//! is always broken, and it would then halt whatever waits.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::change::Span;
use super::observation::{format_tags, parse_tags, stable_hash};
use super::report::View;
use super::stack::StackRollout;
use crate::api::ObjectId;

/// Past this, the status has no checkpoint, and the next leader waits for more than it must.
const MOST_TAGS: usize = 4000;
/// A stack that has not failed is listed only after this long, so that most writes leave the status alone.
const SLOW: Duration = Duration::from_secs(60);

/// Its tags name the unrelated stacks, each in its present state. Other tags name the stacks for
/// which that is not known to hold, such as those that are suspended or do not render.
pub(super) struct Checkpoint {
    inherited: HashSet<u64>,
    latest: HashSet<u64>,
}

impl Checkpoint {
    pub fn new(stored: Option<&str>) -> Self {
        let inherited = parse_tags(stored.unwrap_or_default());
        Self { latest: inherited.clone(), inherited }
    }

    /// Whether nothing waited for what the stack had when this process began.
    pub fn clears(&self, rollout: &StackRollout) -> bool {
        rollout.restored_tag.is_some_and(|it| self.inherited.contains(&it))
    }

    /// Whether this stack was among those that did not wait.
    pub fn speaks_for(&self, stack: &ObjectId) -> bool {
        !self.inherited.is_empty() && !self.inherited.contains(&exception(stack))
    }

    /// Gives the tags for the next status.
    pub fn next(&self, view: &View<'_>) -> HashSet<u64> {
        let View { stacks, now, .. } = *view;
        let members = || view.members.iter().map(|(at, _)| (stacks.id(*at), stacks.rollout(*at)));
        let is_slow = |rollout: &StackRollout| {
            rollout.waiting().any(|it| it.at + SLOW < now.instant)
                || (rollout.is_in_flight() && rollout.written_at() < now.wall.checked_sub(SLOW))
        };
        let unhealthy =
            members().filter(|(_, it)| it.has_failed() || it.is_broken() || is_slow(it));
        let unhealthy = Vec::from_iter(unhealthy);
        // Two of the stacks that wait on a span are enough to tell that another one does.
        let mut waiting = HashMap::<Span, Vec<_>>::new();
        for (id, rollout) in members().filter(|(_, it)| !unhealthy.is_empty() && !it.is_broken()) {
            for span in rollout.waiting().flat_map(|it| &it.spans) {
                let ids = waiting.entry(*span).or_default();
                ids.extend((ids.len() < 2 && !ids.contains(&id)).then_some(id));
            }
        }
        let mut seen_by_all = HashMap::new();
        let unrelated = unhealthy.into_iter().filter_map(|(id, rollout)| {
            let (tag, spans) = (rollout.state_tag(id), || rollout.spans(self.clears(rollout)));
            let is_awaited = spans().any(|own| {
                let mut same = waiting.iter().filter(|(span, _)| span.overlaps(own));
                same.any(|(_, ids)| ids.iter().any(|it| *it != id))
            });
            let is_seen = |span: &Span| {
                let by_all = || members().all(|(_, it)| it.has_seen(*span));
                *seen_by_all.entry(*span).or_insert_with(by_all)
            };
            (!is_awaited && (self.latest.contains(&tag) || spans().all(is_seen))).then_some(tag)
        });
        let mut tags = HashSet::from_iter(unrelated);
        if !tags.is_empty() {
            let unknown = members().filter(|(id, rollout)| {
                let is_restored = rollout.waiting().any(|it| it.is_restored);
                rollout.inputs.is_none()
                    || rollout.is_broken()
                    || (is_restored && self.latest.contains(&exception(id)))
            });
            tags.extend(unknown.map(|(id, _)| id).chain(&view.scope.suspended).map(exception));
        }
        tags
    }

    /// Returns the text for the status.
    pub fn store(&mut self, tags: HashSet<u64>) -> Option<String> {
        self.latest = tags;
        let sorted = BTreeSet::from_iter(self.latest.iter().copied());
        (1..=MOST_TAGS).contains(&sorted.len()).then(|| format_tags(sorted))
    }
}

fn exception(stack: &ObjectId) -> u64 {
    stable_hash([stack.to_string().as_bytes()])
}
