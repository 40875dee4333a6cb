//! The stacks' statuses tell what the controller can read, which no probe from outside the cluster could.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Finding, State};
use crate::api::{ObjectId, Reason, SourceKind, ValueStack, names};
use crate::cli::shared::sources;
use crate::cli::style::count;
use crate::cli::{Error, targets};
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

/// With more sources than this at fault, `valfold get` is the better view.
const MOST_SOURCES: usize = 5;
const SOURCE_FAULTS: [Reason; 4] =
    [Reason::ArtifactFailed, Reason::AccessDenied, Reason::SourceNotFound, Reason::SourceNotReady];

/// So many stacks cannot read one source.
struct Unreadable {
    stacks: usize,
    first: ObjectId,
    message: String,
    is_download: bool,
}

pub fn examine(live: &Arc<LiveCluster>, stacks: &[Manifest]) -> Result<Vec<Finding>, Error> {
    let local = sources::workspace(stacks, live)?;
    let lacks_commit = |stack: &Manifest| {
        sources::sources_of(stack, &local, live).iter().any(|it| it.in_output == Some(false))
    };
    let (mut read, mut unreadable) = (BTreeSet::new(), BTreeMap::new());
    let (mut failing, mut unseen) = (0, 0);
    for stack in stacks.iter().filter(|it| !targets::is_suspended(&it.object)) {
        let status = targets::status(&stack.object);
        match status.header.conditions.ready() {
            None => unseen += 1,
            Some(ready) if ready.is_false() => {
                failing += 1;
                let reason = SOURCE_FAULTS.into_iter().find(|it| it.to_string() == ready.reason);
                if let Some(source) = reason.and_then(|_| blamed(stack, &ready.message, live)) {
                    let new = || Unreadable {
                        stacks: 0,
                        first: stack.id(),
                        message: ready.message.clone(),
                        is_download: reason == Some(Reason::ArtifactFailed),
                    };
                    unreadable.entry(source).or_insert_with(new).stacks += 1;
                }
            }
            Some(_) => {
                // A controller that has lost its rights, or this stack, leaves the status as it was.
                let is_held = status.header.conditions.is_true(names::HELD);
                let lacks_edit = status.header.observed_generation < stack.meta.generation;
                unseen += usize::from(lacks_edit || (!is_held && lacks_commit(stack)));
                let inputs =
                    status.inputs.iter().filter_map(|it| it.source.id(&stack.meta.namespace));
                read.extend(inputs.filter(|id| SourceKind::is_flux(&id.kind)));
            }
        }
    }
    let mut findings = Vec::new();
    if !unreadable.values().any(|it| it.is_download) {
        findings.push(artifacts(live, &read));
    }
    findings.extend(unreadable.values().take(MOST_SOURCES).map(describe));
    if unreadable.len() > MOST_SOURCES {
        let more = count(unreadable.len() - MOST_SOURCES, "more source");
        findings.push(State::Failed.of("sources", format!("{more} cannot be read")));
    }
    findings.push(summary(stacks.len(), failing, unseen));
    Ok(findings)
}

/// Gives the Flux source that a failure's message names.
fn blamed(stack: &Manifest, message: &str, live: &LiveCluster) -> Option<ObjectId> {
    let sources = targets::flux_sources(&stack.decode::<ValueStack>().ok()?, live);
    let words = Vec::from_iter(message.split([' ', ':', ';', ',']));
    sources.into_iter().find(|id| words.contains(&id.to_string().as_str()))
}

fn describe(Unreadable { stacks, first, message, is_download }: &Unreadable) -> Finding {
    let others = if *stacks > 1 { format!(" and {} more", stacks - 1) } else { String::new() };
    let message = format!("{}/{}{others}: {message}", first.namespace, first.name);
    State::Failed.of(if *is_download { "artifacts" } else { "sources" }, message)
}

/// One download from here shows whether `diff`, `explain` and `get` will work.
fn artifacts(live: &LiveCluster, read: &BTreeSet<ObjectId>) -> Finding {
    let Some(first) = read.first() else {
        return State::Unknown.of("artifacts", "no stack has read a Flux source yet");
    };
    let seen = format!("the controller reads {}", count(read.len(), "Flux source"));
    match live.try_download(first) {
        Ok(()) => {
            State::Passed.of("artifacts", format!("{seen}, and downloads work from here too"))
        }
        Err(failure) => State::Warning.of(
            "artifacts",
            format!("{seen}, but a download from here fails: {}", failure.message),
        ),
    }
}

fn summary(all: usize, failing: usize, unseen: usize) -> Finding {
    let all = count(all, "stack");
    match (failing, unseen) {
        (0, 0) => State::Passed.of("stacks", format!("{all}, and none fails")),
        (_, 0) => {
            State::Warning.of("stacks", format!("{failing} of {all} failing; run valfold get -A"))
        }
        _ => State::Warning.of(
            "stacks",
            format!(
                "{failing} of {all} failing, and {unseen} behind their last edit or commit; if that \
                 lasts, read the controller's log, and check which namespaces and shards it watches"
            ),
        ),
    }
}
