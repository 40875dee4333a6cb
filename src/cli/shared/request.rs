//! A command asks for a pass as the flux CLI does, and waits for its result.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::releases::{Releases, Report, State};
use super::streams::{self, Output};
use super::style::Tint;
use super::targets;
use crate::api::flux::{self, SourceStatus};
use crate::api::{self, ObjectId, SourceKind, names};
use crate::cli::{self, Error, Outcome};
use crate::cluster::{Detail, Raw};
use crate::plan::kustomization::KustomizationState;
use crate::plan::vanished;
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Timeout {
    /// How long to wait in all
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: api::Duration,
}

/// This says how far a request follows a change.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// The controller has looked at the stack.
    Answered,
    /// No hold for Flux is left.
    Applied,
    /// The releases run the output.
    Released,
}

/// A request asks controllers to reconcile now, and waits for their answers.
pub struct Request<'a> {
    live: &'a LiveCluster,
    pub token: String,
    timeout: api::Duration,
    deadline: Instant,
    until: Until,
    pub has_failures: bool,
    is_unfinished: bool,
}

impl<'a> Request<'a> {
    pub fn new(live: &'a LiveCluster, &Timeout { timeout }: &Timeout, until: Until) -> Self {
        let token = Timestamp::now().to_string();
        let deadline = Instant::now() + timeout.0;
        Self { live, token, timeout, deadline, until, has_failures: false, is_unfinished: false }
    }

    pub fn patch(&self) -> Json {
        json!({"metadata": {"annotations": {names::REQUESTED_AT: self.token}}})
    }

    /// Every stack is patched first, and each is reported once the controller has handled it.
    pub fn settle(mut self, stacks: &[Manifest], patch: &Json, targets: &targets::Args) -> Outcome {
        for stack in stacks {
            streams::say(Tint::Cyan, "►", format_args!("requesting a pass over {}", stack.id()));
            targets::patch(self.live, &stack.id(), patch)?;
        }
        let (mut reports, mut published) = (Vec::new(), Vec::new());
        for stack in stacks {
            let (id, object) = (stack.id(), self.wait(stack)?);
            let status = targets::status(&object);
            let hold = targets::hold(&status);
            reports.push(targets::summary(&id, &object));
            match (self.verdict(&id, &object), hold) {
                (Some(_), Some((reason, wait))) => {
                    let message = match self.outlasts(reason) {
                        true => format!("{id} is still held after {}: {wait}", self.timeout),
                        false if reason == vanished::REASON => {
                            format!("{id} is held: {wait}; --force ends that")
                        }
                        false => format!("{id} is held: {wait}; --wait waits for that"),
                    };
                    streams::say(Tint::Yellow, "◎", message);
                }
                (Some(message), None) => {
                    streams::say(Tint::Green, "✔", format!("{id} {message}"));
                    let mut stack = stack.clone();
                    stack.object = object;
                    published.push((reports.len() - 1, stack));
                }
                (None, _) => {}
            }
            if let Some(stale) =
                status.header.conditions.get(names::SOURCE_STALE).filter(|it| it.is_true())
            {
                streams::warn(&stale.message);
            }
            self.is_unfinished |= hold.is_some();
        }
        if self.until == Until::Released {
            let (places, stacks): (Vec<_>, Vec<_>) = published.into_iter().unzip();
            let releases = self.wait_for_releases(&stacks, &targets.scopes(&stacks))?;
            for (place, releases) in places.into_iter().zip(releases) {
                reports[place]["releases"] = json!(releases);
            }
        }
        if targets.output == Output::Json {
            streams::print_json(&json!({"stacks": reports}))?;
        }
        Ok(cli::status(self.has_failures, self.is_unfinished))
    }

    /// A hold for a vanished input asks a person whether that was meant. The others end by themselves.
    fn outlasts(&self, hold: &str) -> bool {
        self.until == Until::Released || (self.until == Until::Applied && hold != vanished::REASON)
    }

    /// The result has each stack's releases as they were last seen.
    fn wait_for_releases(
        &mut self,
        stacks: &[Manifest],
        scopes: &[&str],
    ) -> Result<Vec<Vec<Report>>, Error> {
        let is_busy = |it: &&Report| matches!(it.state, State::Pending | State::Paused);
        let all = self.poll(|is_late| match Releases::read(self.live, scopes.iter().copied()) {
            Ok(releases) => {
                let all = Vec::from_iter(stacks.iter().map(|stack| releases.of(stack)));
                let busy = all.iter().flatten().find(is_busy).filter(|_| !is_late);
                let busy = busy.map(|it| format!("{} {}", it.release.id, it.message));
                busy.map_or(Break(Ok(all)), Continue)
            }
            Err(error) if is_late || error.is_refusal() => {
                Break(Err(error.failure("list HelmReleases")))
            }
            Err(error) => Continue(format!("waiting for the API server: {error}")),
        })?;
        for (stack, releases) in stacks.iter().zip(&all) {
            if releases.is_empty() {
                streams::warn(format_args!("no HelmRelease reads the output of {}", stack.id()));
            }
            for report in releases {
                let ((tint, mark), is_late) = (report.state.mark(), is_busy(&report));
                let late =
                    if is_late { format!("after {}, ", self.timeout) } else { String::new() };
                streams::say(
                    tint,
                    mark,
                    format_args!("{late}{} {}", report.release.id, report.message),
                );
                self.has_failures |= is_late || report.state.is_failure();
                self.is_unfinished |= report.state != State::Running;
            }
        }
        Ok(all)
    }

    /// The result has the revision of each source that answered.
    pub fn fetch_sources(&mut self, stacks: &[Manifest]) -> Result<Vec<(ObjectId, String)>, Error> {
        let valid = stacks.iter().filter_map(|stack| stack.decode().ok());
        let ids: BTreeSet<ObjectId> =
            valid.flat_map(|it| targets::flux_sources(&it, self.live)).collect();
        let mut asked = Vec::new();
        for id in ids {
            // The stack's own status tells of an absent source.
            let Some(source) = self.live.object(&id)? else { continue };
            if id.kind == SourceKind::ExternalArtifact.as_str() {
                streams::warn(format_args!("{id} takes no requests; reconcile what produces it"));
            } else if targets::is_suspended(&source.object) {
                streams::warn(format_args!("{id} is suspended, so it fetches nothing"));
            } else {
                streams::say(Tint::Cyan, "►", format_args!("requesting a fetch of {id}"));
                targets::patch(self.live, &id, &self.patch())?;
                asked.push(source);
            }
        }
        let mut fetched = Vec::new();
        for source in asked {
            let (id, object) = (source.id(), self.wait(&source)?);
            if self.verdict(&id, &object).is_some() {
                let revision =
                    object["status"]["artifact"]["revision"].as_str().unwrap_or_default();
                streams::say(Tint::Green, "✔", format_args!("{id} is at {revision}"));
                fetched.push((id, revision.to_owned()));
            }
        }
        Ok(fetched)
    }

    /// This waits until the Kustomizations of the stacks and their releases apply what was `fetched`.
    /// A stack holds only for a commit that changes its files, and this one may change the rest.
    pub fn await_kustomizations(
        &mut self,
        stacks: &[Manifest],
        scopes: &[&str],
        fetched: &[(ObjectId, String)],
    ) {
        // The user may have no right to list releases.
        let releases = Releases::read(self.live, scopes.iter().copied()).unwrap_or_default();
        let of_releases =
            stacks.iter().flat_map(|it| releases.of(it)).map(|it| it.release.applied_by.clone());
        let of_stacks = stacks.iter().map(|it| flux::applied_by(&it.meta));
        for id in BTreeSet::from_iter(of_stacks.chain(of_releases).flatten()) {
            let problem = self.poll(|is_late| match self.progress_of(&id, fetched) {
                Continue(wait) if is_late => {
                    Break(Some(format!("is still {wait} after {}", self.timeout)))
                }
                progress => progress.map_continue(|wait| format!("{id} is {wait}")),
            });
            if let Some(problem) = problem {
                streams::say(Tint::Yellow, "◎", format_args!("{id} {problem}"));
                self.is_unfinished = true;
            }
        }
        // The stacks still get to say how they stand.
        self.deadline = self.deadline.max(Instant::now() + LONGEST_PAUSE * 2);
    }

    /// It breaks with the reason why the Kustomization will not apply the commit, if there is one.
    fn progress_of(
        &self,
        id: &ObjectId,
        fetched: &[(ObjectId, String)],
    ) -> ControlFlow<Option<String>, String> {
        let read =
            |id| self.live.block_on(self.live.api.get::<Raw>(&targets::path(id), Detail::Whole));
        let Ok(Some(raw)) = read(id) else { return Break(None) };
        let state = KustomizationState::new(raw.object(), None, Instant::now());
        let Some((source, revision)) = fetched.iter().find(|it| it.0 == state.source()) else {
            return Break(None);
        };
        // Flux skips to the newest commit.
        let newest =
            read(source).ok().flatten().and_then(|it| it.status::<SourceStatus>().ok()?.artifact);
        let is_wanted =
            |it: &str| it == revision || newest.as_ref().is_some_and(|new| new.revision == it);
        let status = &state.object.status;
        match status.conditions.ready() {
            _ if is_wanted(&state.applied) => Break(None),
            _ if state.object.spec.suspend => Break(Some("is suspended".into())),
            Some(ready) if state.is_stuck() && is_wanted(&status.last_attempted_revision) => {
                Break(Some(format!("cannot apply {revision}: {}: {}", ready.reason, ready.message)))
            }
            _ => Continue(format!("applying {revision}")),
        }
    }

    /// The result is the message of `Ready`. If that is false, it is reported and the result is
    /// `None`.
    fn verdict(&mut self, id: &ObjectId, object: &Json) -> Option<String> {
        let ready = targets::status(object).header.conditions.ready().cloned().unwrap_or_default();
        if !ready.is_false() {
            return Some(ready.message);
        }
        streams::say(Tint::Red, "✗", format_args!("{id}: {}: {}", ready.reason, ready.message));
        self.has_failures = true;
        None
    }

    /// The wait ends once the status answers a request later than any that `before` knew of.
    fn wait(&self, before: &Manifest) -> Result<Json, Error> {
        let id = before.id();
        let read = || self.live.block_on(self.live.api.get(&targets::path(&id), Detail::Whole));
        let late = format!("{id} was not reconciled in {}", self.timeout);
        self.poll(|is_late| match read() {
            Ok(Some(object)) if Self::is_answered(before, &object) => {
                let status = targets::status(&object);
                let has_failed = status.header.conditions.ready().is_some_and(|it| it.is_false());
                match targets::hold(&status).filter(|_| !is_late && !has_failed) {
                    Some((reason, wait)) if self.outlasts(reason) => {
                        Continue(format!("{id} is {wait}"))
                    }
                    _ => Break(Ok(object)),
                }
            }
            Ok(None) => Break(Err(Error::Message(format!("{id} was deleted meanwhile")))),
            Err(error) if error.is_refusal() => {
                Break(Err(error.failure(format_args!("read {id}")).into()))
            }
            _ if is_late => Break(Err(Error::Message(format!(
                "{late}; check that its controller runs, or raise --timeout"
            )))),
            _ => Continue(format!("waiting for {id}")),
        })
    }

    /// `look` is told whether the time is up. What it waits for is said once, unless the wait is short.
    fn poll<T>(&self, mut look: impl FnMut(bool) -> ControlFlow<T, String>) -> T {
        let (mut pause, mut said) = (FIRST_PAUSE, String::new());
        loop {
            match look(Instant::now() >= self.deadline) {
                Break(result) => return result,
                Continue(wait) if pause >= FIRST_PAUSE * 8 && wait != said => {
                    streams::say(Tint::Cyan, "◎", &wait);
                    said = wait;
                }
                Continue(_) => {}
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// A Receiver may overwrite the token before the controller sees it. Its request does as well.
    fn is_answered(before: &Manifest, object: &Json) -> bool {
        let status = targets::status(object);
        let known = [
            targets::status(&before.object).header.last_handled_reconcile_at,
            before.meta.annotation(names::REQUESTED_AT).map(str::to_owned),
        ];
        let is_handled = status.header.last_handled_reconcile_at.is_some()
            && !known.contains(&status.header.last_handled_reconcile_at);
        let generation = &object["metadata"]["generation"];
        let is_decided = status.header.conditions.ready().is_some_and(|ready| {
            ready.is_false() || ready.is_true() && *generation == status.header.observed_generation
        });
        is_handled && (is_decided || status.header.conditions.is_true(names::HELD))
    }
}
