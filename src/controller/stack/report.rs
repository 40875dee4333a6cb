//! Owns a stack's status, and tells of its publishes.

use super::current::Stack;
use super::output::{Output, Written};
use crate::api::{Failure, Input, OutputStatus, Reason, StackStatus};
use crate::controller::events::Notice;
use crate::controller::reporter::{Reporter, timestamp};
use crate::controller::runner::Interrupt;
use crate::plan::status::{self, Findings, Publication};
use crate::plan::{Hold, signal};
use crate::render::Rendered;

#[derive(Default)]
pub struct StatusWriter {
    /// A publish waits here until a status holds all of it.
    unreported: Option<Publication>,
    warnings: Option<Vec<String>>,
}

impl StatusWriter {
    pub fn has_news(&self) -> bool {
        self.unreported.is_some()
    }

    /// Gives what the last published result was made from.
    pub fn last_inputs<'a>(&'a self, stack: &'a Stack<'_>) -> &'a [Input] {
        self.unreported.as_ref().map_or(&stack.object.status.inputs, |it| &it.inputs)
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

    pub async fn report(
        &mut self,
        stack: &Stack<'_>,
        decided: &Result<Option<Hold>, Interrupt>,
        output: &Output,
        stale: &[String],
        triggered: &Result<Option<&str>, Failure>,
    ) -> Result<(), Failure> {
        self.warn_of_consumers(stack);
        let (mut hold, mut failure) = match decided {
            Ok(hold) => (hold.clone(), None),
            Err(Interrupt::Failed(failure)) => (None, Some(failure.clone())),
            Err(Interrupt::Wait(_)) => (None, None),
        };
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
            consumers: stack.consumers.iter().map(|(id, _)| id.name.clone()).collect(),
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
        Ok(())
    }

    /// Each warning is given once. After a restart, known consumers count as warned.
    fn warn_of_consumers(&mut self, stack: &Stack<'_>) {
        let (earlier, mut warnings) = (self.warnings.take(), Vec::new());
        for consumer @ (id, release) in &stack.consumers {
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
                        Reporter { consumers: std::slice::from_ref(consumer), ..stack.reporter() };
                    reporter.warn("ConsumerWarning", message.clone());
                }
                warnings.push(message);
            }
        }
        self.warnings = Some(warnings);
    }
}

/// Reports on a stack that is suspended, or whose spec has this `problem`.
pub async fn at_rest(stack: &Stack<'_>, problem: Option<&Failure>) -> Result<(), Failure> {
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
