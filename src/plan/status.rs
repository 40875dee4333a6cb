//! A stack's next status. It equals the stored one unless something has changed.

use std::collections::HashMap;

use super::Hold;
use super::changes::first_few;
use super::header::{self, Readiness};
use crate::api::{Failure, HistoryEntry, Input, OutputStatus, StackStatus, ValueStack, names};

const HISTORY: usize = 5;

/// The output is the result of these inputs.
#[derive(Debug, Clone)]
pub struct Publication {
    /// By the time that it is reported, the spec may name another.
    pub output: OutputStatus,
    /// It is absent if anything is secret.
    pub digest: Option<String>,
    pub inputs: Vec<Input>,
    /// It lists the changed paths, and is absent if the values did not change.
    pub changed: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Findings<'a> {
    pub publication: Option<&'a Publication>,
    pub failure: Option<&'a Failure>,
    pub hold: Option<&'a Hold>,
    /// This is what each failing source says.
    pub stale: &'a [String],
    pub consumers: Vec<String>,
    /// Whether the cluster holds an output of this stack.
    pub has_output: bool,
    pub triggered: Option<&'a str>,
}

pub fn next(stack: &ValueStack, findings: Findings<'_>, now: &str) -> StackStatus {
    let output = stack.output_id();
    let mut status = acknowledged(stack);
    status.consumers = findings.consumers;
    if let Some(publication) = findings.publication {
        if let Some(changed) = &publication.changed {
            let revisions = new_revisions(&stack.status.inputs, &publication.inputs);
            let entry = HistoryEntry { time: now.to_owned(), revisions, changed: changed.clone() };
            status.history.insert(0, entry);
            status.history.truncate(HISTORY);
        }
        status.digest = publication.digest.clone();
        status.inputs = with_last_changes(&stack.status.inputs, &publication.inputs);
        let triggered = status.output.and_then(|output| output.triggered);
        status.output = Some(OutputStatus { triggered, ..publication.output.clone() });
    }
    if let (Some(output), Some(token)) = (&mut status.output, findings.triggered) {
        output.triggered = Some(token.to_owned());
    }

    let published = format!("published {}/{}", output.kind, output.name);
    let readiness = match (findings.failure, findings.hold) {
        (Some(failure), _) => Readiness::Failed(failure),
        (None, Some(hold)) if !findings.has_output => Readiness::Progressing(&hold.message),
        (None, _) => Readiness::Ready(&published),
    };
    let advice = match findings.hold.is_some_and(|it| it.reason == super::rollout::REASON) {
        true => "see valfold rollout status",
        false => "to publish now, run valfold reconcile --force",
    };
    let raised = header::held_or_stale(findings.hold, advice, findings.stale);
    StackStatus {
        header: header::next(&stack.metadata, &status.header, readiness, &raised, now),
        ..status
    }
}

/// Gives the stored status with receipts for the spec and the requests.
pub fn acknowledged(ValueStack { metadata, status, .. }: &ValueStack) -> StackStatus {
    StackStatus {
        header: header::acknowledged(metadata, &status.header),
        last_handled_force_at: header::receipt(
            metadata,
            names::FORCE,
            &status.last_handled_force_at,
        ),
        ..status.clone()
    }
}

/// Gives the inputs whose files have changed.
pub fn changed_inputs<'a>(
    before: &'a [Input],
    now: &'a [Input],
) -> impl Iterator<Item = &'a Input> {
    compare(before, now).filter(|(_, unchanged)| unchanged.is_none()).map(|(input, _)| input)
}

/// Names the sources whose files have changed, each with its revision.
pub fn new_revisions(before: &[Input], now: &[Input]) -> Vec<String> {
    let line = |input: &Input| Some(format!("{} {}", input.source, input.revision.as_ref()?));
    first_few(changed_inputs(before, now).filter_map(line).collect::<Vec<_>>().into_iter())
}

/// A commit that leaves a source's files alone leaves its revision alone.
fn with_last_changes(before: &[Input], now: &[Input]) -> Vec<Input> {
    let inputs = compare(before, now).map(|(input, unchanged)| Input {
        revision: unchanged.unwrap_or(input).revision.clone(),
        ..input.clone()
    });
    inputs.collect()
}

/// Gives each input, with its earlier self if its files are the same.
fn compare<'a>(
    before: &'a [Input],
    now: &'a [Input],
) -> impl Iterator<Item = (&'a Input, Option<&'a Input>)> {
    let before: HashMap<_, _> = before.iter().map(|input| (&input.source, input)).collect();
    now.iter().map(move |input| {
        let unchanged = before.get(&input.source).copied().filter(|earlier| {
            let is_secret = input.fingerprint.is_none() && !input.files.is_empty();
            (&earlier.fingerprint, &earlier.files) == (&input.fingerprint, &input.files)
                && (!is_secret || earlier.revision == input.revision)
        });
        (input, unchanged)
    })
}
