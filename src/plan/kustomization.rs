//! How far a Kustomization has got, told from the statuses that it has had.

use std::time::Instant;

use crate::api::flux::{self, Kustomization, KustomizationStatus};
use crate::api::{Condition, ObjectId, names};

const HEALTH_CHECK_FAILED: &str = "HealthCheckFailed";
const DEPENDENCY_NOT_READY: &str = "DependencyNotReady";
const EARLIER_RUNS: usize = 8;
const CHECKING: &str = "Running health checks for revision ";
/// Flux records each step before it takes it, and writes no object in these.
const PREPARING: [&str; 2] = ["Fetching manifests", "Building manifests"];

pub struct KustomizationState {
    pub id: ObjectId,
    pub object: Kustomization,
    /// It has applied the objects of this revision. It is empty if that cannot be told.
    pub applied: String,
    /// That run began then, and so read its source no later.
    pub started_at: Instant,
    /// That run had read its variables by then.
    pub built_at: Option<Instant>,
    pub applied_at: Instant,
    /// That run had this generation of the spec. It is 0 if that cannot be told.
    applied_generation: i64,
    /// Its spec was edited then, and it has not gone on to another revision with that spec.
    pub edited_at: Option<Instant>,
    unfinished: Option<Unfinished>,
    /// It finished applying these revisions then, before `applied`. The latest comes first.
    pub earlier: Vec<(String, Instant)>,
    /// It last failed to apply this revision, and has applied none since.
    failed: Option<String>,
    /// By Flux's clock, the last run to apply all its objects had done so then.
    ended: String,
}

/// The runs that have begun since the last one that applied all its objects.
#[derive(Clone, Copy)]
struct Unfinished {
    first_started_at: Instant,
    last_started_at: Instant,
    /// The last of them was first seen past its build then.
    built_at: Option<Instant>,
    /// The spec had this generation when the last of them began. A condition's `observedGeneration`
    /// does not tell, since Flux stamps it with the generation at the time of each patch.
    generation: i64,
    may_have_written: bool,
}

impl KustomizationState {
    pub fn new(object: Kustomization, previous: Option<&Self>, now: Instant) -> Self {
        let previous = previous.filter(|it| it.object.metadata.uid == object.metadata.uid);
        let earlier = previous.map(|previous| (&previous.object.status, &*previous.applied));
        let mut state = Self {
            id: object.metadata.id(names::KUSTOMIZATION),
            applied: applied_revision(&object.status, earlier).to_owned(),
            started_at: previous.map_or(now, |it| it.started_at),
            built_at: previous.and_then(|it| it.built_at),
            applied_at: previous.map_or(now, |it| it.applied_at),
            applied_generation: previous
                .map_or(object.status.observed_generation, |it| it.applied_generation),
            edited_at: previous.and_then(|it| {
                match it.object.metadata.generation == object.metadata.generation {
                    true => it.edited_at,
                    false => Some(now),
                }
            }),
            unfinished: previous.and_then(|it| it.unfinished),
            earlier: previous.map(|it| it.earlier.clone()).unwrap_or_default(),
            failed: previous.and_then(|it| it.failed.clone()),
            ended: previous.map(|it| it.ended.clone()).unwrap_or_default(),
            object,
        };
        if let Some(previous) = previous.filter(|it| it.applied != state.applied) {
            state.earlier.insert(0, (previous.applied.clone(), previous.applied_at));
            state.earlier.truncate(EARLIER_RUNS);
        }
        match state.proof_of_apply().cloned() {
            Some(proof) => state.finish(&proof, previous, now),
            None if state.is_applying()
                || state.object.status.last_attempted_revision != state.applied =>
            {
                state.go_on(previous, now)
            }
            None => {}
        }
        if state.is_stuck() {
            state.failed = Some(state.object.status.last_attempted_revision.clone());
        }
        state
    }

    fn finish(&mut self, proof: &Condition, previous: Option<&Self>, now: Instant) {
        let is_same_run = previous.is_some_and(|it| {
            let ready_at = |it: &Self| {
                it.object.status.conditions.ready().map(|it| it.last_transition_time.clone())
            };
            it.unfinished.is_none()
                && it.applied == self.applied
                && (it.is_checking() || ready_at(it) == ready_at(self))
        });
        if !is_same_run {
            let run = self.unfinished.take();
            let seen = run.filter(|_| previous.is_some_and(|it| self.continues(it)));
            // During the health checks `Ready` is still as the run's start wrote it.
            let start = self.object.status.conditions.ready().unwrap_or(proof);
            self.applied_generation = seen.map_or(start.observed_generation, |it| it.generation);
            self.started_at = run.map_or(now, |it| it.last_started_at);
            // Flux ends a run with two patches, so the state before may no longer be applying.
            let is_its_step = |it: &Self| {
                !it.is_stuck() && it.object.status.last_attempted_revision == self.applied
            };
            let built = run.filter(|_| previous.is_some_and(is_its_step));
            self.built_at = built.and_then(|it| it.built_at).or(Some(now));
            self.applied_at = now;
            self.ended.clone_from(&proof.last_transition_time);
        }
        if previous.is_some_and(|it| it.applied != self.applied && !it.has_new_spec()) {
            self.edited_at = None;
        }
        if !self.is_checking() && proof.is_true() {
            self.applied_generation = self.object.status.observed_generation;
        }
        self.failed = None;
    }

    /// Whether this is a later step of the run that `previous` shows. A read can skip steps.
    fn continues(&self, previous: &Self) -> bool {
        fn marks(it: &KustomizationState) -> impl PartialEq {
            let status = &it.object.status;
            let began = status.conditions.ready().map(|it| &it.last_transition_time);
            (began, status.observed_generation, &status.last_applied_revision)
        }
        previous.is_applying() && marks(previous) == marks(self)
    }

    fn go_on(&mut self, previous: Option<&Self>, now: Instant) {
        let is_writing = self.is_past_build();
        let begins = self.is_applying() && !previous.is_some_and(|it| self.continues(it));
        // A read may have skipped the run's start. Flux writes `Ready` then, and not again until the end.
        let start = self.object.status.conditions.ready().map(|it| it.observed_generation);
        let generation = start.filter(|it| *it > 0).unwrap_or(self.object.metadata.generation);
        let first = Unfinished {
            first_started_at: now,
            last_started_at: now,
            built_at: None,
            generation,
            may_have_written: previous.is_none(),
        };
        let unfinished = self.unfinished.get_or_insert(first);
        unfinished.may_have_written |= is_writing;
        if begins {
            (unfinished.last_started_at, unfinished.generation) = (now, generation);
            unfinished.built_at = None;
        }
        unfinished.built_at = unfinished.built_at.or(is_writing.then_some(now));
    }

    /// Gives the condition which shows that the latest run has applied all its objects.
    fn proof_of_apply(&self) -> Option<&Condition> {
        let status = &self.object.status;
        let ready =
            status.conditions.ready().filter(|it| it.is_true() || it.reason == HEALTH_CHECK_FAILED);
        let proof = if self.is_checking() { self.progress() } else { ready };
        proof.filter(|_| status.last_attempted_revision == self.applied)
    }

    fn progress(&self) -> Option<&Condition> {
        self.object.status.conditions.get(names::RECONCILING)
    }

    fn is_past_build(&self) -> bool {
        self.progress().is_some_and(|step| !PREPARING.iter().any(|it| step.message.starts_with(it)))
    }

    /// Whether it is writing objects, and not merely trying again what has failed.
    pub fn nears_checks(&self) -> bool {
        let is_retry = self.failed.as_ref() == Some(&self.object.status.last_attempted_revision);
        self.is_applying() && self.is_past_build() && !is_retry
    }

    pub fn has_failed(&self) -> bool {
        self.failed.is_some()
    }

    /// Whether no run is known to have applied its objects since a time, which is in Flux's own format.
    pub fn was_idle_since(&self, time: &str) -> bool {
        *self.ended < *time
    }

    /// Whether the last run to apply its objects may have read an object before a write at this time.
    /// Both times are in whole seconds.
    pub fn may_predate(&self, written_at: &str) -> bool {
        *self.ended <= *written_at
    }

    fn is_running(&self) -> bool {
        self.progress().is_some()
            && !self.object.status.conditions.ready().is_some_and(Condition::is_false)
    }

    pub fn is_checking(&self) -> bool {
        self.is_running() && self.progress().is_some_and(|it| it.message.starts_with(CHECKING))
    }

    /// Whether a run has begun and has not reached its health checks.
    pub fn is_applying(&self) -> bool {
        self.is_running() && !self.is_checking()
    }

    pub fn awaits_dependency(&self) -> bool {
        ready_reason(&self.object.status) == Some(DEPENDENCY_NOT_READY)
    }

    /// Whether somebody must step in before it applies anything.
    pub fn is_stuck(&self) -> bool {
        let fails = |it: &Condition| it.is_false() && it.reason != HEALTH_CHECK_FAILED;
        let ready = self.object.status.conditions.ready();
        self.object.spec.suspend
            || ready.is_some_and(|it| fails(it) && it.reason != DEPENDENCY_NOT_READY)
    }

    /// Whether it has yet to apply with its current spec, as after its parent's edit of that.
    pub fn has_new_spec(&self) -> bool {
        (1..self.object.metadata.generation).contains(&self.applied_generation)
            && !self.object.spec.suspend
    }

    /// Whether the run that is applying began with a spec that has since been replaced.
    pub fn runs_earlier_spec(&self) -> bool {
        let is_earlier = |run: Unfinished| run.generation < self.object.metadata.generation;
        self.is_applying() && !self.object.spec.suspend && self.unfinished.is_some_and(is_earlier)
    }

    /// Whether the unfinished run had read its variables before this time.
    pub fn was_built_before(&self, time: Instant) -> bool {
        self.unfinished.and_then(|it| it.built_at).is_some_and(|at| at < time)
    }

    /// Gives the time at which the run that is applying began.
    pub fn applying_since(&self) -> Option<Instant> {
        self.unfinished.filter(|_| self.is_applying()).map(|it| it.last_started_at)
    }

    /// Whether an edit that was seen at `edited_at` may be part of a run that has not finished.
    pub fn may_have_made(&self, edited_at: Instant) -> bool {
        let is_open =
            self.is_applying() || self.object.status.last_attempted_revision != self.applied;
        is_open
            && self
                .unfinished
                .is_some_and(|it| it.may_have_written || edited_at >= it.first_started_at)
    }

    /// Whether its health checks cover an object, which `applied_by` applies.
    pub fn checks(&self, id: &ObjectId, applied_by: Option<&ObjectId>) -> bool {
        match self.object.spec.wait {
            true => applied_by == Some(&self.id),
            false => self
                .object
                .spec
                .health_checks
                .iter()
                .any(|it| it.name == id.name && it.id(&self.id.namespace) == *id),
        }
    }

    pub fn source(&self) -> ObjectId {
        self.object.spec.source_ref.id(&self.id.namespace)
    }

    pub fn parent(&self) -> Option<ObjectId> {
        flux::applied_by(&self.object.metadata).filter(|parent| *parent != self.id)
    }

    /// Those who wait for the Kustomization look again when this changes.
    pub fn milestone(&self) -> impl PartialEq {
        let steps = (self.is_applying(), self.is_checking(), self.is_stuck(), self.has_new_spec());
        (
            &self.applied,
            self.applied_at,
            steps,
            self.awaits_dependency(),
            self.nears_checks(),
            &self.object.spec,
        )
    }
}

/// Gives the latest revision whose objects a Kustomization has applied, or nothing if that cannot be told.
/// `earlier` is its status before, with the answer for that.
///
/// Flux records a revision as applied only after the health checks, which may be waiting for these
/// very values. So having reached them counts.
fn applied_revision<'a>(
    status: &'a KustomizationStatus,
    earlier: Option<(&KustomizationStatus, &'a str)>,
) -> &'a str {
    let (attempted, recorded) = (&*status.last_attempted_revision, &*status.last_applied_revision);
    let progress = status.conditions.get(names::RECONCILING);
    let reached_health_checks = match progress {
        Some(progress) => (progress.message.strip_prefix(CHECKING))
            .is_some_and(|rest| rest.split(' ').next() == Some(attempted)),
        None => {
            ready_reason(status) == Some(HEALTH_CHECK_FAILED)
                && earlier.is_none_or(|(it, _)| it.conditions.ready() != status.conditions.ready())
        }
    };
    if reached_health_checks && !attempted.is_empty() {
        return attempted;
    }
    let Some((before, known)) = earlier else { return recorded };
    if recorded != before.last_applied_revision || (recorded == attempted && progress.is_none()) {
        recorded
    } else if attempted == known && attempted != before.last_attempted_revision {
        // A rollback has begun, and the objects may still be the failed attempt's.
        ""
    } else {
        // Not `recorded`: a revision whose health checks failed is later, and nothing has undone it.
        known
    }
}

fn ready_reason(status: &KustomizationStatus) -> Option<&str> {
    status.conditions.ready().map(|ready| ready.reason.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(conditions: serde_json::Value) -> KustomizationStatus {
        let status = json!({
            "lastAppliedRevision": "main@sha1:1", "lastAttemptedRevision": "main@sha1:3",
            "conditions": conditions,
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn health_checks_count_only_for_the_revision_that_they_name() {
        let checking = |revision: &str| {
            let message = format!("Running health checks for revision {revision} with a timeout");
            status(json!([
                {"type": "Reconciling", "status": "True", "message": message},
                {"type": "Ready", "status": "False", "reason": "HealthCheckFailed"},
            ]))
        };
        assert_eq!(applied_revision(&checking("main@sha1:3"), None), "main@sha1:3");
        assert_eq!(applied_revision(&checking("main@sha1:2"), None), "main@sha1:1");
        assert_eq!(applied_revision(&checking("main@sha1:33"), None), "main@sha1:1");
    }

    #[test]
    fn a_run_has_the_spec_with_which_it_began_whatever_its_conditions_say() {
        let step = |previous: Option<&KustomizationState>, generation: i64, began, message| {
            let object = json!({
                "metadata": {"generation": generation},
                "spec": {"sourceRef": {"kind": "GitRepository", "name": "fleet"}},
                "status": {"observedGeneration": 1, "lastAttemptedRevision": "2", "conditions": [
                    {"type": "Ready", "status": "Unknown", "lastTransitionTime": began},
                    {"type": "Reconciling", "message": message, "observedGeneration": generation},
                ]},
            });
            KustomizationState::new(
                serde_json::from_value(object).unwrap(),
                previous,
                Instant::now(),
            )
        };
        let building = step(None, 1, "first", "Building manifests");
        let edited = step(Some(&building), 2, "first", "Detecting drift");
        assert!(edited.runs_earlier_spec());
        assert!(
            step(Some(&edited), 2, "first", "Running health checks for revision 2").has_new_spec()
        );

        let next = step(Some(&edited), 2, "second", "Detecting drift");
        assert!(!next.runs_earlier_spec());
        assert!(
            !step(Some(&next), 2, "second", "Running health checks for revision 2").has_new_spec()
        );
    }

    #[test]
    fn a_retry_keeps_what_was_applied() {
        let building = status(json!([{"type": "Reconciling", "message": "Building manifests"}]));
        for known in ["main@sha1:2", "main@sha1:3"] {
            assert_eq!(applied_revision(&building, Some((&building, known))), known);
        }
    }

    #[test]
    fn a_failure_that_names_no_revision_counts_only_when_it_is_new() {
        let failed = status(json!([{"type": "Ready", "reason": "HealthCheckFailed"}]));
        let applied_after = |before| applied_revision(&failed, Some((before, "main@sha1:2")));
        let running = status(json!([]));
        assert_eq!(applied_after(&running), "main@sha1:3");
        assert_eq!(applied_after(&failed), "main@sha1:2");
    }
}
