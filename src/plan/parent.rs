//! A Kustomization can take a commit before its parent has given it that commit's variables.
//!
//! If it then edited a release and checked its health, the release could neither wait for the right
//! variables nor go without them. So such a run is shown nothing to edit, and the next run edits it.

use std::time::{Duration, Instant};

use super::kustomization::KustomizationState;
use super::writers::Writer;
use super::{Flux, source};

/// All the dry runs of one run together wait no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Whether a parent may be about to replace the spec with which `child` is applying.
pub fn may_edit(flux: &impl Flux, child: &KustomizationState, now: Instant) -> bool {
    let is_early = child.applying_since().is_some_and(|since| now < since + LONGEST_WAIT);
    let parent = child.parent().filter(|_| is_early && !child.runs_earlier_spec());
    let Some(parent) = parent.and_then(|id| flux.kustomization(&id)) else { return false };
    let (source, revision) = (child.source(), &child.object.status.last_attempted_revision);
    let commits = source::commits_at(&source, &source::versions(flux, &source), revision);
    let writer = Writer::of_kustomization(flux, &parent, None);
    !parent.is_stuck() && !commits.iter().all(|commit| writer.has_reached(commit))
}
