//! A wave's approval: an annotation of the policy that lists a tag for each step that it covers.

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use super::observation::{format_tags, parse_tags, stable_hash};
use super::stack::Step;

/// An annotation has room for the approval of this many stacks. The others need another.
const MOST_APPROVED: usize = 4000;

pub(super) struct Approval {
    text: String,
    tags: HashSet<u64>,
    seen_at: Instant,
}

impl Approval {
    pub fn new(text: &str, earlier: Option<Self>, now: Instant) -> Self {
        let new = || Self { text: text.to_owned(), tags: parse_tags(text), seen_at: now };
        earlier.filter(|it| it.text == text).unwrap_or_else(new)
    }

    /// A change that is reverted and then comes again has the same tag, but is a later change.
    pub fn covers(&self, step: &Step) -> bool {
        self.tags.contains(&step.tag) && (step.is_restored || step.at <= self.seen_at)
    }

    /// Gives the next approval, which always differs from this one. `steps` says of each tag whether
    /// it is approved; those stay in the list, since it replaces the earlier one.
    pub fn request(&self, steps: BTreeSet<(bool, u64)>) -> Option<String> {
        let tags = steps.iter().take(MOST_APPROVED).map(|(_, tag)| *tag);
        let is_needed = steps.first().is_some_and(|(is_approved, _)| !is_approved);
        is_needed.then(|| format_tags(tags.chain([stable_hash([self.text.as_bytes()])])))
    }
}
