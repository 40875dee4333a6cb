//! A Kustomization can take a commit before its parent has given it that commit's variables.
//!
//! If it then edited a release and checked its health, the release could neither wait for the right
//! variables nor go without them. So such a run is shown nothing to edit, and the next run edits it.

use std::time::{Duration, Instant};

use super::kustomization::KustomizationState;
use super::writers::Writer;
use super::{Flux, source};

/// All the dry runs of one run together wait no longer than this for a parent that has not started.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Whether a parent may be about to replace the spec with which `child` is applying.
pub fn may_edit(flux: &impl Flux, child: &KustomizationState, now: Instant) -> bool {
    let parent = child.parent().filter(|_| child.is_applying() && !child.runs_earlier_spec());
    let Some(parent) = parent.and_then(|id| flux.kustomization(&id)) else { return false };
    let (source, revision) = (child.source(), &child.object.status.last_attempted_revision);
    let commits = source::commits_at(&source, &source::versions(flux, &source), revision);
    let writer = Writer::of_kustomization(flux, &parent, None);
    // The dry runs follow the build, which can itself take longer than the wait.
    let is_late = now.checked_sub(LONGEST_WAIT).is_some_and(|then| child.was_built_before(then));
    (!is_late || parent.is_applying())
        && !parent.is_stuck()
        && !commits.iter().all(|commit| writer.has_reached(commit))
}
