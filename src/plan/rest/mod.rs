//! The one rule for waiting on Flux: use the newest commit that every writer has applied, and let an
//! edit through only together with its own commit.

mod choice;

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::source::{self, Commit};
use super::writers::{self, Applied, Producer, Writer, Writers};
use super::{Flux, Hold};
use crate::api::ObjectId;
use crate::api::flux::Artifact;
use choice::{Choice, Judge};

/// A health check occupies one of kustomize-controller's workers, perhaps the one that a writer needs.
pub const LONGEST_WAIT_UNDER_CHECK: Duration = Duration::from_secs(10);

pub const WAITING_FOR_SOURCE: &str = "WaitingForSource";

/// An artifact that comes during a pass, or downloads late, wakes only the stacks whose files it changes.
const SOURCE_POLL: Duration = Duration::from_secs(2);

/// A source that the stacks or the set read.
#[derive(Debug, Clone)]
pub struct ReadSource {
    pub id: ObjectId,
    /// The newest result was made from this artifact.
    pub newest: Artifact,
    /// There is no going back behind these artifacts. One without a digest stands for its revision.
    pub published: Vec<Artifact>,
    /// The downloads of these digests take too long to wait for.
    pub late: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct WriterFacts {
    pub home: String,
    pub sources: Vec<ReadSource>,
    pub objects: Vec<Applied>,
    pub producers: Vec<Producer>,
    /// The health of these objects may need the change. Each has the Kustomization that applies it.
    pub downstream: Vec<(ObjectId, Option<ObjectId>)>,
    /// These Kustomizations apply the releases.
    pub appliers: Vec<ObjectId>,
    /// A health check waits for a paused release.
    pub check: Option<Check>,
    /// For each stack whose objects a Kustomization has edited, what they were is known for these spans of time.
    pub remembered: Vec<(ObjectId, Vec<Range<Instant>>)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Check {
    pub started_at: Instant,
    /// The check's commit or spec is outdated, and the release has nothing new but its values.
    pub may_be_skipped: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Rest {
    /// These sources must be read at an earlier artifact. It is `None` if no known artifact will do.
    pub pins: Option<Vec<(ObjectId, Artifact)>>,
    /// The objects of these Kustomizations must be read as they were then.
    pub object_pins: Vec<(ObjectId, Instant)>,
    /// This is why the pins are not the newest artifacts.
    pub behind: Option<Hold>,
    /// This is why the edits may not go with the pins.
    pub blocked: Option<Hold>,
    /// This is why a release cannot have the commit that its own Kustomization has applied.
    pub lagging: Option<Hold>,
    /// The releases' own Kustomizations have nothing left to apply.
    pub is_newest_applied: bool,
    /// A file that has left one of these sources is gone on purpose.
    pub applied_sources: Vec<ObjectId>,
    /// These writers depend on the releases' health, and so are not waited for.
    pub dependents: Vec<ObjectId>,
    /// These dependent writers have not applied the pins.
    pub dependents_behind: Vec<(ObjectId, Hold)>,
    /// A stuck writer has not applied the pins, and may have an edit that makes up for a vanished file.
    pub stuck_behind: Option<Hold>,
    /// The wait for this ran out under a health check.
    pub given_up: Option<Hold>,
    /// A Kustomization has a run to make, and none is stuck.
    pub awaits_run: bool,
    /// Reads from before this are void.
    pub applied_at: Option<Instant>,
    /// The writers of the edits last worked on them then.
    pub edits_applied_at: Option<Instant>,
    pub due: Option<Instant>,
}

impl Rest {
    /// No writer has a say.
    pub fn without_writers() -> Self {
        Self { pins: Some(Vec::new()), ..Self::default() }
    }

    /// Says why the pins, the edits and the releases are not all of one commit.
    pub fn unrest(&self) -> Option<&Hold> {
        self.blocked.as_ref().or(self.lagging.as_ref())
    }

    pub fn is_clean(&self) -> bool {
        self.unrest().is_none()
    }
}

/// Remembers which commits an edit is known to belong to. Otherwise a writer that keeps moving on
/// would keep its own edit from ever meeting a slower writer's commit.
#[derive(Debug, Clone, Default)]
pub struct EditCommits(HashMap<ObjectId, (Instant, Vec<Commit>)>);

impl EditCommits {
    /// An edit that came with a parent's variables stays of that parent's commit while its writer moves on.
    fn recall_parents(&self, writers: &mut [Writer]) {
        let known_at = |id: &ObjectId| self.0.get(id).map(|(at, _)| *at);
        let editors =
            writers.iter().filter(|it| it.edited_at.is_some() && it.edited_at == known_at(&it.id));
        let parents: Vec<_> =
            editors.filter_map(|it| it.kustomization.as_ref()?.parent()).collect();
        for parent in writers.iter_mut().filter(|it| parents.contains(&it.id)) {
            parent.edited_at = parent.edited_at.or(known_at(&parent.id));
        }
    }
}

pub fn rest(
    flux: &impl Flux,
    writer_facts: &WriterFacts,
    known: &mut EditCommits,
    now: Instant,
) -> Rest {
    let mut writers = writers::find(
        flux,
        &writer_facts.objects,
        &writer_facts.producers,
        &writer_facts.downstream,
    );
    known.recall_parents(&mut writers.awaited);
    let rest = judge(flux, writer_facts, &writers, known, now);
    let Some(check) = writer_facts.check.filter(|check| !rest.is_clean() && !check.may_be_skipped)
    else {
        return rest;
    };
    // Flux takes no newer commit until the check ends, and the check waits for the release.
    let Some(object_pins) = take_back_later_edits(flux, writer_facts, known, &mut writers) else {
        return rest;
    };
    if !object_pins.is_empty() {
        let earlier = judge(flux, writer_facts, &writers, &mut known.clone(), now);
        if earlier.is_clean() {
            let behind = rest.unrest().cloned();
            return Rest {
                object_pins,
                behind,
                edits_applied_at: rest.edits_applied_at,
                ..earlier
            };
        }
    }
    let due = check.started_at + LONGEST_WAIT_UNDER_CHECK;
    if now < due || writers.awaited.iter().any(Writer::is_applying) {
        return Rest {
            due: Some(due).filter(|due| now < *due).into_iter().chain(rest.due).min(),
            ..rest
        };
    }
    writers.awaited.retain(|it| {
        it.kustomization.as_ref().is_some_and(|it| it.is_checking() && !it.has_new_spec())
            && writer_facts.appliers.contains(&it.id)
    });
    let partial = judge(flux, writer_facts, &writers, &mut EditCommits::default(), now);
    Rest {
        pins: partial.pins.or_else(|| Some(Vec::new())),
        behind: partial.behind.or(rest.unrest().cloned().filter(|_| !object_pins.is_empty())),
        object_pins,
        given_up: rest.blocked.or(rest.lagging),
        applied_at: rest.applied_at,
        edits_applied_at: rest.edits_applied_at,
        ..Rest::default()
    }
}

/// A writer may have gone on to edits of a later commit than the one whose health is being checked.
/// Its objects are then read as they were at that commit. If those are not known, the answer is `None`:
/// the release stays paused until the check times out and Flux takes the later commit.
fn take_back_later_edits(
    flux: &impl Flux,
    writer_facts: &WriterFacts,
    known: &EditCommits,
    writers: &mut Writers,
) -> Option<Vec<(ObjectId, Instant)>> {
    let (checkers, others): (Vec<_>, Vec<_>) = writers.awaited.iter_mut().partition(|it| {
        writer_facts.appliers.contains(&it.id)
            && it.kustomization.as_ref().is_some_and(|it| it.is_checking())
    });
    let is_checked = |commits: &[Commit]| {
        checkers.iter().all(|it| reaches(commits, |commit| it.has_applied(commit)))
    };
    let mut pins = Vec::new();
    for writer in
        others.into_iter().filter(|it| it.edited_at.is_some() && it.id.kind != "HelmChart")
    {
        let commits = known.0.get(&writer.id).map_or(&writer.current, |(_, commits)| commits);
        if is_checked(commits) || writer.is_applying() {
            continue;
        }
        // A parent's later edit is a spec that the running check does not have.
        let is_parent = checkers.iter().any(|it| {
            it.kustomization.as_ref().is_some_and(|it| it.parent().as_ref() == Some(&writer.id))
        });
        if is_parent && writer_facts.remembered.iter().all(|(id, _)| *id != writer.id) {
            writer.edited_at = None;
            continue;
        }
        let state = writer.kustomization.as_ref()?;
        let (source, versions) = (state.source(), source::versions(flux, &state.source()));
        let is_same = |commits: Vec<Commit>| {
            commits.iter().all(|commit| {
                checkers.iter().all(|it| !it.follows(commit) || it.current.contains(commit))
            })
        };
        let (_, at) = state
            .earlier
            .iter()
            .find(|(revision, _)| is_same(source::commits_at(&source, &versions, revision)))?;
        let mut stacks =
            writer_facts.remembered.iter().filter(|(id, _)| *id == writer.id).peekable();
        (stacks.peek().is_some()
            && stacks.all(|(_, spans)| spans.iter().any(|span| span.contains(at))))
        .then_some(())?;
        pins.push((writer.id.clone(), *at));
        writer.edited_at = None;
    }
    Some(pins)
}

/// Whether, for each repository among the commits, one of its commits has been reached.
fn reaches(commits: &[Commit], has_reached: impl Fn(&Commit) -> bool) -> bool {
    commits
        .iter()
        .all(|one| commits.iter().any(|it| it.repository == one.repository && has_reached(it)))
}

fn judge(
    flux: &impl Flux,
    writer_facts: &WriterFacts,
    writers: &Writers,
    known: &mut EditCommits,
    now: Instant,
) -> Rest {
    let mut choices: Vec<_> =
        writer_facts.sources.iter().map(|read| Choice::new(flux, read)).collect();
    choices.retain(|choice| !choice.versions.is_empty());
    let judge = Judge { home: &writer_facts.home, writers: &writers.awaited };
    // An ExternalArtifact changes before its generator's status says what it was made from.
    let untraced = choices
        .iter()
        .find(|it| !source::is_same(&it.versions[0].record.artifact, &it.read.newest));
    let untraced = untraced.map(|it| judge.source_hold(&it.read.id, &it.read.newest.revision));
    let appliers = || writers.awaited.iter().filter(|it| writer_facts.appliers.contains(&it.id));
    let is_newest_applied =
        appliers().all(|writer| choices.iter().all(|it| judge.awaits(writer, it).is_none()));
    let behind = judge.choose(&mut choices).or(untraced.clone());
    let pins: Option<Vec<_>> =
        choices.iter().map(|it| Some((it.read, &it.chosen()?.record.artifact))).collect();
    let pins: Option<Vec<_>> = pins.map(|pins| {
        let earlier =
            pins.into_iter().filter(|(read, artifact)| !source::is_same(&read.newest, artifact));
        earlier.map(|(read, artifact)| (read.id.clone(), artifact.clone())).collect()
    });

    known.0.retain(|id, (at, _)| {
        writers.awaited.iter().any(|it| it.id == *id && it.edited_at == Some(*at))
    });
    // A source that cannot step back far enough may be ahead of a writer, and so holds all that is new.
    let objection = choices.iter().find_map(|it| judge.objection(&choices, it));
    // Flux skips to the newest commit, so the message names that one.
    let newest = |hold: Hold| behind.clone().filter(|it| it.reason == hold.reason).unwrap_or(hold);
    let mut blocked = objection.map(newest).or(untraced);
    for (writer, edited_at) in writers.awaited.iter().filter_map(|it| Some((it, it.edited_at?))) {
        let unfinished = writer.kustomization.as_ref().filter(|it| it.may_have_made(edited_at));
        let untraced = writer.kustomization.as_ref().filter(|_| writer.is_untraced);
        let hold = match unfinished.filter(|_| !known.0.contains_key(&writer.id)) {
            Some(state) => Some(judge.hold(
                writer,
                &state.object.status.last_attempted_revision,
                &state.source(),
            )),
            None if let Some(state) = untraced => {
                Some(judge.source_hold(&state.source(), &state.applied))
            }
            None => {
                let (_, commits) =
                    known.0.entry(writer.id.clone()).or_insert((edited_at, Vec::new()));
                commits.extend(Vec::from_iter(
                    writer.current.iter().filter(|it| !commits.contains(it)),
                ));
                judge.mismatch(&choices, writer, commits, behind.as_ref())
            }
        };
        // With no artifact to go by, nothing shows that the edit has its commit.
        blocked = blocked.or(hold).or_else(|| behind.clone().filter(|_| pins.is_none()));
    }
    let lagging = appliers().find_map(|it| {
        judge
            .mismatch(&choices, it, &it.current, behind.as_ref())
            .filter(|_| it.edited_at.is_none())
    });

    let awaits = |writer: &Writer| choices.iter().find_map(|choice| judge.awaits(writer, choice));
    let dependents_behind: Vec<_> =
        writers.dependent.iter().filter_map(|it| Some((it.id.clone(), awaits(it)?))).collect();
    let stuck_behind = writers.stuck.iter().find_map(awaits);
    let is_applied = |choice: &&Choice<'_>| {
        let mut kustomizations = writers.awaited.iter().filter(|it| it.kustomization.is_some());
        dependents_behind.is_empty()
            && stuck_behind.is_none()
            && kustomizations.any(|it| choice.commits().any(|commit| it.follows(commit)))
    };
    let states = || {
        writers
            .awaited
            .iter()
            .chain(&writers.dependent)
            .filter_map(|it| Some((it, it.kustomization.as_ref()?)))
    };
    let is_outdated = |read: &ReadSource| {
        let newest = flux.source(&read.id).and_then(|it| it.recent.front().cloned());
        newest.is_some_and(|it| !source::is_same(&it.artifact, &read.newest))
    };
    let awaited = || writers.awaited.iter().filter_map(|it| Some((it, it.kustomization.as_ref()?)));
    let editors = states().filter(|(writer, _)| writer.edited_at.is_some());
    Rest {
        applied_sources: choices.iter().filter(is_applied).map(|it| it.read.id.clone()).collect(),
        applied_at: states().map(|(_, state)| state.applied_at).max(),
        edits_applied_at: editors
            .map(|(_, it)| if it.is_applying() { now } else { it.applied_at })
            .max(),
        pins,
        behind,
        blocked,
        lagging,
        is_newest_applied,
        dependents: writers.dependent.iter().map(|it| it.id.clone()).collect(),
        dependents_behind,
        stuck_behind,
        object_pins: Vec::new(),
        awaits_run: awaited()
            .any(|(writer, it)| writer.has_more || it.is_applying() || it.has_new_spec())
            && !awaited().any(|(_, it)| it.is_stuck()),
        given_up: None,
        due: writer_facts.sources.iter().any(is_outdated).then(|| now + SOURCE_POLL),
    }
}

pub fn download_hold(source: &str, revision: &str) -> Hold {
    Hold {
        reason: WAITING_FOR_SOURCE,
        message: format!("waiting for the download of {revision} of {source}"),
    }
}

#[cfg(test)]
mod tests;
