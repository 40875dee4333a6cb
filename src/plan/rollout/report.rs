//! A policy's next status, and what its stacks say while they wait.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use super::approval::Approval;
use super::permits::Decision;
use super::waves::Obstacle;
use super::{Members, Now, REASON, Scope, Stacks};
use crate::api::rollout::{FailedStack, Phase, PolicyStatus, WaveStatus};
use crate::api::schedule::{format_time, parse_time};
use crate::api::{Failure, ObjectId, Reason};
use crate::plan::Hold;
use crate::plan::changes::first_few;
use crate::plan::header::{self, Readiness};

pub(super) const MOST_NAMED: usize = 10;
/// A change that only waits this long for the other stacks to be observed makes no rollout.
const BRIEF: Duration = Duration::from_secs(2);

/// What a stack says unless its wait needs somebody's attention. It stays the same from wave to
/// wave, since each new message is a write of the status.
pub fn usual_hold(policy: &ObjectId, wave: &str) -> Hold {
    Hold { reason: REASON, message: format!("waiting for its turn in the wave {wave} of {policy}") }
}

pub(super) fn hold(scope: &Scope<'_>, wave: usize, obstacle: &Obstacle) -> Option<Hold> {
    let (policy, wave) = (&scope.id, &scope.waves[wave].name);
    let message = match obstacle {
        Obstacle::Problem => format!("waiting for {policy} to be mended"),
        Obstacle::Suspended => format!("waiting for {policy} to be resumed"),
        Obstacle::Halted(_) => {
            format!("{policy} has halted the change, since other stacks failed on it")
        }
        Obstacle::Approval => format!("waiting for the approval of the wave {wave} of {policy}"),
        Obstacle::Window(_) => format!("waiting for a window of the wave {wave} of {policy}"),
        Obstacle::TooFewSlots(needed) => format!(
            "stacks that share releases go together, and need a maxInFlight of {needed} in the wave \
             {wave} of {policy}; raise it, or split the change"
        ),
        Obstacle::LostInputs => format!(
            "a rotated Secret waits with a change in the wave {wave} of {policy}, since valfold no \
             longer has the earlier files"
        ),
        _ => return None,
    };
    Some(Hold { reason: REASON, message })
}

/// Owns a policy's status from one evaluation to the next.
pub(super) struct StatusBuilder {
    status: PolicyStatus,
    /// The rollout lasts until these stacks, which have had to wait, are through.
    unfinished: HashSet<ObjectId>,
    is_taken_over: bool,
}

impl StatusBuilder {
    pub fn new(stored: &PolicyStatus) -> Self {
        let is_taken_over = stored.phase != Phase::Idle;
        Self { status: stored.clone(), unfinished: HashSet::new(), is_taken_over }
    }

    pub fn next(&mut self, view: &View<'_>, checkpoint: Option<String>) -> PolicyStatus {
        let View { scope, stacks, now, .. } = *view;
        let is_taken_over = std::mem::take(&mut self.is_taken_over);
        let mut phase = Phase::Idle;
        for (at, _) in view.members {
            let (id, rollout) = (stacks.id(*at), stacks.rollout(*at));
            let own = view.obstacle(*at).map_or(Phase::Idle, |it| view.phase(*at, it));
            if !rollout.is_waiting() && !rollout.is_in_flight() {
                self.unfinished.remove(id);
            } else if own != Phase::Idle || is_taken_over {
                self.unfinished.insert(id.clone());
            }
            phase = phase.max(own);
            if self.unfinished.contains(id) && (rollout.is_in_flight() || rollout.offer.is_some()) {
                phase = phase.max(Phase::Progressing);
            }
        }

        let mut status = PolicyStatus { phase, checkpoint, ..self.status.clone() };
        let waiting = || view.members.iter().flat_map(|(at, _)| stacks.rollout(*at).waiting());
        if phase != Phase::Idle {
            if self.status.phase == Phase::Idle {
                status.started_at = waiting().map(|it| format_time(now.wall_of(it.at))).min();
                status.changes.clear();
            }
            let names = BTreeSet::from_iter(waiting().flat_map(|it| &it.names));
            // A restart knows only the newest commit, which need not be the one that began the rollout.
            let new =
                names.iter().map(|it| it.to_string()).filter(|it| !status.changes.contains(it));
            let new = Vec::from_iter(new.take(MOST_NAMED));
            status.changes.extend(new);
            status.changes.truncate(MOST_NAMED);
        }
        let is_open = |it: &WaveStatus| it.waiting + it.in_flight + it.failed > 0;
        let names = scope.waves.iter().map(|it| &it.name);
        let is_over = phase == Phase::Idle
            && !status.waves.iter().any(is_open)
            && names.eq(status.waves.iter().map(|it| &it.name));
        if !is_over {
            view.describe(&mut status);
        }
        status
            .waves
            .iter_mut()
            .zip(&scope.sizes)
            .for_each(|(wave, size)| wave.stacks = *size as u32);

        let summary = summary(&status, scope.policy.spec.suspend);
        let problem = scope.problem.as_ref().map(|it| Failure::new(Reason::InvalidSpec, it));
        // A policy stays ready through a halt, or Flux's health checks would keep out the revert.
        let readiness = problem.as_ref().map_or(Readiness::Ready(&summary), Readiness::Failed);
        let (meta, time) = (&scope.policy.metadata, format_time(now.wall));
        status.header = header::next(meta, &status.header, readiness, &[], &time);
        self.status = status.clone();
        if scope.problem.is_some() {
            // Several shards may write this status, and must not undo each other's.
            return PolicyStatus { header: status.header, ..PolicyStatus::default() };
        }
        status
    }
}

fn summary(status: &PolicyStatus, is_suspended: bool) -> String {
    let front = status.waves.iter().find(|it| it.waiting + it.in_flight > 0);
    match (status.phase, status.failures.first(), front) {
        _ if is_suspended => "suspended".to_owned(),
        (Phase::Halted, Some(FailedStack { kind, namespace, name, reason, .. }), _) => {
            format!("halted, since {kind}/{namespace}/{name} failed with {reason}")
        }
        (Phase::Idle, ..) | (.., None) => "no change waits".to_owned(),
        (.., Some(wave)) if wave.message.is_empty() => {
            format!("the wave {} is in flight", wave.name)
        }
        (.., Some(wave)) => format!("the wave {} {}", wave.name, wave.message),
    }
}

pub(super) struct View<'a> {
    pub policy: usize,
    pub scope: &'a Scope<'a>,
    pub members: &'a Members,
    pub approvals: &'a [Approval],
    pub stacks: &'a Stacks<'a>,
    pub decisions: &'a BTreeMap<usize, Decision>,
    pub now: Now,
}

impl View<'_> {
    /// Gives what this policy makes the stack wait for.
    fn obstacle(&self, at: usize) -> Option<&Obstacle> {
        let wait = self.decisions.get(&at)?.wait.as_ref();
        wait.filter(|(_, policy, _)| *policy == self.policy).map(|it| &it.0)
    }

    fn phase(&self, at: usize, obstacle: &Obstacle) -> Phase {
        let rollout = self.stacks.rollout(at);
        let is_brief = rollout.waiting().all(|it| it.at + BRIEF > self.now.instant);
        match obstacle {
            Obstacle::OtherHold => Phase::Idle,
            // What a stack that does not render has waiting is no change yet.
            _ if rollout.own_failure.is_some() => Phase::Idle,
            Obstacle::CacheSync | Obstacle::CatchUp | Obstacle::Unobserved(_) if is_brief => {
                Phase::Idle
            }
            Obstacle::Halted(_) => Phase::Halted,
            Obstacle::Suspended => Phase::Suspended,
            Obstacle::Approval => Phase::AwaitingApproval,
            _ => Phase::Progressing,
        }
    }

    fn describe(&self, status: &mut PolicyStatus) {
        let Self { scope, stacks, .. } = *self;
        let started_at = status.started_at.as_deref().and_then(parse_time);
        let halts = self.members.iter().filter_map(|(at, _)| match self.obstacle(*at) {
            Some(Obstacle::Halted(failed)) => Some(failed),
            _ => None,
        });
        let mut failed = BTreeSet::from_iter(halts.flatten());
        let name = |id: &ObjectId| format!("{}/{}", id.namespace, id.name);
        let (mut skipped, mut out_of_turn) = (Vec::new(), Vec::new());
        let is_running = status.phase != Phase::Idle;
        let suspended = scope.suspended.iter().filter(|_| is_running);
        skipped.extend(suspended.map(|it| format!("{}: it is suspended", name(it))));
        let waves =
            scope.waves.iter().map(|it| WaveStatus { name: it.name.clone(), ..Default::default() });
        status.waves = waves.collect();
        for (at, wave) in self.members {
            let (id, rollout, wave) =
                (stacks.id(*at), stacks.rollout(*at), &mut status.waves[*wave]);
            let is_written = started_at.is_some() && rollout.written_at() >= started_at;
            if failed.contains(id) || (is_written && rollout.has_failed()) {
                failed.insert(id);
                wave.failed += 1;
            } else if rollout.is_in_flight() && (is_written || is_running) {
                wave.in_flight += 1;
            } else if rollout.is_waiting() && is_running {
                wave.waiting += 1;
            } else {
                wave.done += u32::from(is_written);
            }
            if is_written {
                skipped.extend(rollout.writes.skipped.map(|why| format!("{}: {why}", name(id))));
                out_of_turn
                    .extend(rollout.record.iter().filter(|it| it.out_of_turn).map(|_| name(id)));
            }
        }
        for (index, wave) in status.waves.iter_mut().enumerate().filter(|_| is_running) {
            let own = || self.members.iter().filter(|(_, of)| *of == index).map(|(at, _)| *at);
            if let Some(obstacle) = own().filter_map(|at| self.obstacle(at)).max() {
                let (message, until) = self.explain(obstacle);
                (wave.message, wave.until) = (message, until.map(format_time));
            }
            let tags = own().filter_map(|at| {
                let is_approved = !self.decisions.get(&at)?.unapproved.contains(&self.policy);
                Some((is_approved, stacks.rollout(at).steps.last()?.tag))
            });
            wave.approval = self.approvals[index].request(tags.collect());
        }
        let failure = |id: &ObjectId| {
            let rollout = stacks.rollout(stacks.find(id)?);
            let own = rollout.own_failure.clone().map(|reason| (id.clone(), reason));
            let (object, reason) = own.or(rollout.writes.failure.clone())?;
            let (kind, namespace) = (object.kind.clone(), object.namespace.clone());
            Some(FailedStack {
                stack: name(id),
                kind,
                namespace,
                name: object.name.clone(),
                reason,
            })
        };
        status.failures = failed.into_iter().filter_map(failure).take(MOST_NAMED).collect();
        status.skipped = first_few(skipped.into_iter());
        status.out_of_turn = first_few(out_of_turn.into_iter());
    }

    fn explain(&self, obstacle: &Obstacle) -> (String, Option<SystemTime>) {
        let wave = |at: &usize| &self.scope.waves[*at].name;
        let message = match obstacle {
            Obstacle::OtherHold => "waits for Flux, or does not render; see valfold get".to_owned(),
            Obstacle::CacheSync => {
                "waits for the API server to confirm the earlier waves".to_owned()
            }
            Obstacle::CatchUp => {
                "waits for Flux to bring it a commit that an earlier wave has".to_owned()
            }
            Obstacle::Group => "waits for other stacks of the same releases".to_owned(),
            Obstacle::Slot => "waits for its stacks in flight, by maxInFlight".to_owned(),
            Obstacle::TooFewSlots(needed) => {
                format!("needs a maxInFlight of {needed}, for stacks that share releases")
            }
            Obstacle::Window(until) => return ("waits for its window".to_owned(), *until),
            Obstacle::Approval => "waits for approval".to_owned(),
            Obstacle::Soak(ends, of) => {
                let message = format!("waits for the wave {} to soak", wave(of));
                return (message, Some(self.now.wall_of(*ends)));
            }
            Obstacle::Dependency(id) => format!("waits for {id}, which dependsOn puts first"),
            Obstacle::Unobserved(id) => format!("waits to learn whether the change alters {id}"),
            Obstacle::Earlier(of, id) => format!("waits for the wave {}, such as {id}", wave(of)),
            Obstacle::LostInputs => "has a rotated Secret that waits with the change".to_owned(),
            Obstacle::Halted(_) => "is halted".to_owned(),
            Obstacle::Suspended => "waits for the policy to be resumed".to_owned(),
            Obstacle::Problem => "waits for the policy to be mended".to_owned(),
        };
        (message, None)
    }
}
