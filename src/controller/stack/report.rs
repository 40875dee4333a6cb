//! Owns a stack's status, and tells of its publishes.

use std::time::{Duration, Instant};

use super::current::Stack;
use super::output::{Output, Written};
use crate::api::{Failure, Input, OutputStatus, Reason, StackStatus, names};
use crate::controller::events::{Notice, PAUSED};
use crate::controller::reporter::{Reporter, timestamp};
use crate::controller::runner::Interrupt;
use crate::plan::changes::first_few;
use crate::plan::status::{self, Findings, Publication};
use crate::plan::{Hold, rollout, signal, vanished};
use crate::render::Rendered;

/// Most waits for Flux are over before this, and so cost no write of the status.
const UNREPORTED_HOLD: Duration = Duration::from_secs(2);
/// The status of a wait for a wave gives way to the writes of other waves, for this long at most.
const LONGEST_BEHIND_WAVES: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct StatusWriter {
    /// A publish waits here until a status holds all of it.
    unreported: Option<Publication>,
    warnings: Option<Vec<String>>,
    /// A hold that has not been reported began then.
    held_at: Option<Instant>,
    signal_fails: bool,
}

impl StatusWriter {
    pub fn has_unreported(&self) -> bool {
        self.unreported.is_some()
    }

    /// Gives what the last published result was made from.
    pub fn last_inputs<'a>(&'a self, stack: &'a Stack<'_>) -> &'a [Input] {
        self.unreported.as_ref().map_or(&stack.object.status.inputs, |it| &it.inputs)
    }

    pub fn last_generation(&self, stack: &Stack<'_>) -> Option<i64> {
        let unreported = self.unreported.as_ref().map(|it| &it.output);
        unreported.or(stack.object.status.output.as_ref()).map(|output| output.generation)
    }

    /// A release that refuses its signal is warned of once.
    pub fn note_signal(&mut self, stack: &Stack<'_>, failure: Option<&Failure>) {
        let refusal = failure.filter(|it| it.reason != Reason::ApiFailed);
        if let (Some(refusal), false) =
            (refusal, std::mem::replace(&mut self.signal_fails, refusal.is_some()))
        {
            stack.reporter().warn("SignalFailed", refusal.message.clone());
        }
    }

    /// Gives the time until which a hold is not worth a write.
    fn quiet_until(&mut self, stack: &Stack<'_>, hold: Option<&Hold>) -> Option<Instant> {
        let stored = &stack.object.status;
        let is_all_new = hold.is_some_and(|it| it.reason != vanished::REASON)
            && stored.header.conditions.0.iter().all(|it| it.kind == names::READY && it.is_true())
            && status::acknowledged(&stack.object) == *stored
            && self.unreported.as_ref().is_none_or(|it| it.changed.is_none());
        self.held_at = is_all_new.then(|| self.held_at.unwrap_or_else(Instant::now));
        let held_at = self.held_at?;
        let is_queued = hold.is_some_and(|it| it.reason == rollout::REASON);
        let busy_at = stack.cx.rollouts.busy_at().filter(|_| is_queued).unwrap_or(held_at);
        let due = busy_at.clamp(held_at, held_at + LONGEST_BEHIND_WAVES) + UNREPORTED_HOLD;
        (due > Instant::now()).then_some(due)
    }

    /// The output holds this result now.
    pub fn published(
        &mut self,
        stack: &Stack<'_>,
        rendered: Rendered,
        written: Written,
        token: Option<&str>,
    ) {
        let (meta, spec) = (&stack.object.metadata, &stack.object.spec.output);
        // A warning on every pass would make a restart write.
        let is_edited = meta.generation != stack.object.status.header.observed_generation;
        if !rendered.warnings.is_empty() && (is_edited || matches!(written, Written::Changed(_))) {
            stack.reporter().warn("SchemaWarning", rendered.warnings.join("\n"));
        }
        let mut changed = None;
        match written {
            Written::Nothing => {}
            Written::Repaired => repaired(stack, token),
            Written::Changed(paths) => {
                announce(stack, self.last_inputs(stack), &rendered.inputs, &paths, token);
                changed = Some(paths);
            }
        }
        let output = OutputStatus {
            kind: spec.kind,
            name: stack.output.name.clone(),
            key: spec.key().to_owned(),
            generation: meta.generation,
            triggered: None,
        };
        let changed = changed.or(self.unreported.take().and_then(|earlier| earlier.changed));
        let digest = (!rendered.secret).then_some(rendered.digest);
        self.unreported = Some(Publication { output, digest, inputs: rendered.inputs, changed });
    }

    /// Returns when to report again, if it has put that off.
    pub async fn report(
        &mut self,
        stack: &Stack<'_>,
        decided: &Result<Option<Hold>, Interrupt>,
        output: &Output,
        stale: &[String],
        triggered: &Result<Option<&str>, Failure>,
    ) -> Result<Option<Instant>, Failure> {
        self.warn_of_consumers(stack);
        let (mut hold, mut failure) = match decided {
            Ok(hold) => (hold.clone(), None),
            Err(Interrupt::Failed(failure)) => (None, Some(failure.clone())),
            Err(Interrupt::Wait(_)) => (None, None),
        };
        if let Some(due) = self.quiet_until(stack, hold.as_ref()) {
            return Ok(Some(due));
        }
        let paused = stack.consumers.iter().filter(|it| it.is_paused());
        let paused = first_few(
            Vec::from_iter(paused.map(|it| it.id.seen_from(&stack.id.namespace))).into_iter(),
        )
        .join(", ");
        if let Some(hold) = hold.as_mut().filter(|_| !paused.is_empty()) {
            hold.message = format!("{}; {paused} is paused until then", hold.message);
            let known = stack.object.status.header.conditions.get(names::HELD);
            if known.is_none_or(|it| !it.message.contains(&hold.message)) {
                stack.reporter().inform(PAUSED, hold.message.clone());
            }
        } else if let Some(failure) = failure.as_mut().filter(|_| !paused.is_empty()) {
            failure.message =
                format!("{}; {paused} is paused until this is mended", failure.message);
        }
        let message =
            hold.as_mut().map(|it| &mut it.message).or(failure.as_mut().map(|it| &mut it.message));
        if let Some(message) = message.filter(|_| output.is_lost(stack)) {
            *message = format!(
                "{message}. {} was edited or deleted, and valfold no longer has its last bytes, so it stays that way until this ends",
                stack.output_name()
            );
        }
        let findings = Findings {
            publication: self.unreported.as_ref(),
            failure: failure.as_ref().or(triggered.as_ref().err()),
            hold: hold.as_ref(),
            stale,
            consumers: stack.consumers.iter().map(|it| it.id.name.clone()).collect(),
            has_output: output.token(stack).is_some(),
            triggered: triggered.as_ref().ok().copied().flatten(),
        };
        let next = status::next(&stack.object, findings, &timestamp());
        match write(stack, &next).await {
            Ok(()) => self.unreported = None,
            // The conditions matter most. The inputs are then kept in memory alone.
            Err(failure) if failure.reason == Reason::LimitExceeded => {
                let short = StackStatus { inputs: Vec::new(), history: Vec::new(), ..next };
                if short != stack.object.status {
                    let message = "the status is too large for the cluster, so it leaves out inputs and history";
                    stack.reporter().warn("StatusTooLarge", message.to_owned());
                }
                write(stack, &short).await?;
            }
            Err(failure) => return Err(failure),
        }
        Ok(None)
    }

    /// Each warning is given once. After a restart, known consumers count as warned.
    fn warn_of_consumers(&mut self, stack: &Stack<'_>) {
        let (earlier, mut warnings) = (self.warnings.take(), Vec::new());
        for release in &stack.consumers {
            let id = &release.id;
            for warning in
                signal::warnings(&release.spec, &stack.output, stack.object.spec.output.key())
            {
                let message = format!("HelmRelease/{} {warning}", id.name);
                let is_known = match &earlier {
                    Some(earlier) => earlier.contains(&message),
                    None => stack.object.status.consumers.contains(&id.name),
                };
                if !is_known {
                    let reporter =
                        Reporter { consumers: std::slice::from_ref(release), ..stack.reporter() };
                    reporter.warn("ConsumerWarning", message.clone());
                }
                warnings.push(message);
            }
        }
        self.warnings = Some(warnings);
    }
}

/// Reports on a stack that is suspended, or whose spec cannot be read.
pub async fn at_rest(stack: &Stack<'_>) -> Result<(), Failure> {
    let problem = stack.problem.as_ref();
    let next = match problem {
        Some(_) => status::next(
            &stack.object,
            Findings { failure: problem, ..Findings::default() },
            &timestamp(),
        ),
        None => status::acknowledged(&stack.object),
    };
    write(stack, &next).await
}

pub fn repaired(stack: &Stack<'_>, token: Option<&str>) {
    tell(stack, "Repaired", format!("restored {}", stack.output_name()), None, token);
}

fn announce(
    stack: &Stack<'_>,
    before: &[Input],
    inputs: &[Input],
    paths: &[String],
    token: Option<&str>,
) {
    let mut message = format!("published {}", stack.output_name());
    for (label, items) in
        [(" from ", &*status::new_revisions(before, inputs)), ("; changed: ", paths)]
    {
        if !items.is_empty() {
            message = format!("{message}{label}{}", items.join(", "));
        }
    }
    let commit = status::changed_inputs(before, inputs).find(|input| input.source.is_flux());
    tell(stack, "Published", message, commit.and_then(|input| input.revision.clone()), token);
}

fn tell(
    stack: &Stack<'_>,
    reason: &str,
    message: String,
    revision: Option<String>,
    token: Option<&str>,
) {
    stack.cx.metrics.published(&stack.id.namespace);
    let reporter = stack.reporter();
    reporter.tell(Notice {
        revision,
        token: token.map(str::to_owned),
        ..reporter.notice(reason, message)
    });
}

async fn write(stack: &Stack<'_>, next: &StackStatus) -> Result<(), Failure> {
    let (store, object) = (&stack.cx.watches.stacks, &stack.object);
    stack
        .reporter()
        .write_status(store, [&object.status, next], |it| &it.header, object.spec.suspend)
        .await
}
