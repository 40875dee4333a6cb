//! One pass over a stack: look at the output, decide, publish or repair, signal, report.

use std::sync::Arc;
use std::time::Instant;

use super::Stacks;
use super::decide::Decided;
use super::memory::{Memory, State, Verdict};
use crate::api::{Failure, ObjectId, Reason, ValueStack};
use crate::artifact::Download;
use crate::cluster::kinds::Release;
use crate::cluster::{Wake, Wakes};
use crate::controller::context::{Context, SILENT_FAILURES};
use crate::plan::status;

/// Inputs that change faster than they can be read must not keep every result back.
const MOST_OVERTAKEN: u32 = 10;

pub struct Pass<'a> {
    pub stacks: &'a Stacks,
    pub cx: &'a Context,
    pub id: &'a ObjectId,
    pub stack: &'a Arc<ValueStack>,
    pub output: ObjectId,
    pub consumers: Vec<(ObjectId, Arc<Release>)>,
    pub wakes: Wakes,
    /// Everything that is read must be at least this recent.
    pub since: Instant,
    pub memory: &'a mut Memory,
    pub stale: Vec<String>,
    pub downloads: Vec<Arc<Download>>,
    pub awaits_download: bool,
}

/// Why a pass cannot publish.
pub enum Stop {
    Failed(Failure),
    /// Until then, or until it is woken.
    Wait(Option<Instant>),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl<'a> Pass<'a> {
    pub fn new(
        stacks: &'a Stacks,
        id: &'a ObjectId,
        stack: &'a Arc<ValueStack>,
        wakes: Wakes,
        memory: &'a mut Memory,
    ) -> Self {
        let (cx, output) = (&*stacks.cx, stack.output_id());
        let consumers = cx.releases.consumers(&output);
        let (since, stale) = (wakes.changed_at, Vec::new());
        Self {
            stacks,
            cx,
            id,
            stack,
            output,
            consumers,
            wakes,
            since,
            memory,
            stale,
            downloads: Vec::new(),
            awaits_download: false,
        }
    }

    /// Returns when the next pass is due at the latest.
    pub async fn run(mut self, problem: Option<&Failure>) -> Option<Instant> {
        if problem.is_some() || self.stack.spec.suspend {
            return self.rest(problem).await;
        }
        let verdict = match self.standing_verdict() {
            Some(verdict) => verdict,
            None => Box::pin(self.converge()).await,
        };
        self.memory.verdict = Some(verdict.clone());

        let signalled = self.signal_releases().await;
        if matches!(verdict.state, State::Waiting) {
            return self.next_pass(verdict.until, signalled);
        }
        let triggered = self.trigger().await;
        let reported = self.report(&verdict, &triggered).await;
        self.stacks.queue.handled(self.id, self.wakes.changed_at);
        self.next_pass(verdict.until, signalled.and(triggered.map(drop)).and(reported))
    }

    /// A stack that is suspended, or whose spec cannot be read, writes only its status.
    async fn rest(&mut self, problem: Option<&Failure>) -> Option<Instant> {
        self.memory.verdict = None;
        self.memory.downloads.clear();
        if self.stack.spec.suspend {
            // Or resuming would undo an emergency edit while it waits to publish the real mend.
            self.stacks.texts.remove(self.id);
        }
        self.cx.index.prune(self.id);
        self.stacks.queue.handled(self.id, self.wakes.changed_at);
        let reported = match problem {
            Some(failure) => {
                let report = status::Report { failure: Some(failure), ..Default::default() };
                self.record(status::next(
                    self.stack,
                    report,
                    &crate::controller::context::timestamp(),
                ))
                .await
            }
            None => self.record(status::acknowledged(self.stack)).await,
        };
        self.next_pass(None, reported)
    }

    /// Most passes follow valfold's own writes, or a release's, and need no rendering.
    fn standing_verdict(&mut self) -> Option<Verdict> {
        let verdict = self.memory.verdict.take()?;
        // The stack was read after the wakes, and may hold an edit or a request that they lack.
        if verdict.changed_at != self.stacks.queue.wakes(self.id)?.changed_at {
            return None;
        }
        let is_due = verdict.until.is_some_and(|until| until <= Instant::now());
        let is_published = matches!(verdict.state, State::Published);
        let is_intact = self.output_is_as_remembered()
            && (!is_published || (self.stack.status.output.is_some() && !self.output_is_untidy()));
        if is_intact && !is_due {
            return Some(verdict);
        }
        if !is_intact || !matches!(verdict.state, State::Waiting) || self.memory.failures > 0 {
            self.since = Instant::now();
        }
        None
    }

    async fn publish_or_repair(&mut self) -> Decided {
        self.look_at_output().await?;
        match self.decide().await {
            published @ Ok((State::Published, _)) => published,
            other => self.repair(other).await,
        }
    }

    async fn converge(&mut self) -> Verdict {
        let started = Instant::now();
        let (state, until) = match self.publish_or_repair().await {
            Ok(decided) => {
                self.memory.failures = 0;
                decided
            }
            Err(Stop::Wait(until)) => (State::Waiting, until),
            Err(Stop::Failed(failure)) => {
                self.memory.failures = self.memory.failures.saturating_add(1);
                let retry = self.cx.retry_at(failure.reason, self.memory.failures);
                if failure.reason == Reason::ApiFailed && self.memory.failures <= SILENT_FAILURES {
                    tracing::debug!(stack = %self.id, %failure, "will retry");
                    (State::Waiting, retry)
                } else {
                    (State::Failed(failure), retry)
                }
            }
        };
        if !matches!(state, State::Waiting) {
            self.cx.index.prune(self.id);
            self.cx.metrics.reconciled(self.id, started.elapsed());
        }
        if !self.awaits_download && !self.downloads.is_empty() {
            self.memory.downloads = Vec::new();
        }
        let stale = std::mem::take(&mut self.stale);
        Verdict { changed_at: self.wakes.changed_at, until, state, stale }
    }

    fn next_pass(
        &mut self,
        due: Option<Instant>,
        followed_up: Result<(), Failure>,
    ) -> Option<Instant> {
        let Err(failure) = followed_up else {
            self.memory.setbacks = 0;
            return due;
        };
        tracing::warn!(stack = %self.id, %failure, "will retry");
        self.memory.setbacks = self.memory.setbacks.saturating_add(1);
        self.cx.retry_at(Reason::ApiFailed, self.memory.setbacks).into_iter().chain(due).min()
    }

    /// Ends this pass in favour of one that reads everything afresh.
    pub fn start_over(&self) -> Stop {
        self.stacks.queue.wake(self.id, Wake::Input);
        Stop::Wait(None)
    }

    /// A lagging watch must not hide a suspension, or pair an old spec with new files.
    pub async fn confirm_stack(&self) -> Result<(), Stop> {
        let current = self.stacks.store.read(self.id, self.since).await;
        let current = current.map_err(|error| error.failure("read the stack"))?;
        let ours = &self.stack.metadata;
        let is_same = current.is_some_and(|current| {
            let current = &current.metadata;
            (&current.uid, current.generation) == (&ours.uid, ours.generation)
        });
        if is_same { Ok(()) } else { Err(Stop::Wait(None)) }
    }

    /// Inputs are read one by one. If one changed during the pass, another may have changed before it,
    /// and the result would mix two moments. That change has already woken the next pass.
    pub fn confirm_inputs(&mut self) -> Result<(), Stop> {
        let latest = self.stacks.queue.wakes(self.id).unwrap_or(self.wakes);
        if self.memory.overtaken.drops(latest.changed_at > self.wakes.changed_at, MOST_OVERTAKEN) {
            return Err(Stop::Wait(None));
        }
        Ok(())
    }
}
