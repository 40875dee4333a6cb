//! The vanished-input hold: what is gone may be half of a rename, a re-creation or a restore.

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, Instant};

use super::Hold;
use super::changes::first_few;
use crate::api::{self, Input, InputSource, Read, ValueStack};
use crate::render::Query;

pub const REASON: &str = "InputVanished";

/// An input of the last output that is absent or empty now.
#[derive(Debug, Clone, PartialEq)]
pub enum Gone {
    File(InputSource, String),
    /// The last inputs are not known, and a selector may have had more matches.
    EarlierMatches,
}

impl fmt::Display for Gone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(source, file) => write!(f, "{source} {file}"),
            Self::EarlierMatches => f.write_str("a selector's earlier matches"),
        }
    }
}

/// Gives those of the inputs `before` that the layers still look for, and no longer find.
pub fn gone(stack: &ValueStack, before: &[Input], now: &[Input], queries: &[Query]) -> Vec<Gone> {
    let generation = stack.status.output.as_ref().map(|output| output.generation);
    let is_same_spec = generation == Some(stack.metadata.generation);
    if before.is_empty() && (generation.is_none() || is_same_spec) {
        return perhaps_gone(now, queries);
    }
    let is_sought = |input: &Input, file: &str| {
        let Some(id) = input.source.id(&stack.metadata.namespace) else { return false };
        queries.iter().filter(|query| query.read.may_cover(&id)).any(|Query { read, patterns }| {
            let selects_alike = read.selector().is_none_or(|selector| {
                input
                    .selector
                    .as_ref()
                    .map_or(is_same_spec, |earlier| *earlier == selector.to_string())
            });
            selects_alike
                && match read {
                    Read::Objects(objects) => objects.name.as_ref().is_none_or(|name| name == file),
                    _ => patterns.iter().any(|pattern| pattern.matches(file)),
                }
        })
    };
    let present: HashSet<_> = files(now).map(|(input, file)| (&input.source, file)).collect();
    files(before)
        .filter(|(input, file)| !present.contains(&(&input.source, file)) && is_sought(input, file))
        .map(|(input, file)| Gone::File(input.source.clone(), file.to_owned()))
        .collect()
}

/// A backup drops the status, so whatever is absent or selected may not be restored yet.
fn perhaps_gone(now: &[Input], queries: &[Query]) -> Vec<Gone> {
    let skipped = now.iter().flat_map(|input| {
        input.skipped.iter().map(|file| Gone::File(input.source.clone(), file.clone()))
    });
    let selects = queries.iter().any(|query| query.read.selector().is_some());
    skipped.chain(selects.then_some(Gone::EarlierMatches)).collect()
}

fn files(inputs: &[Input]) -> impl Iterator<Item = (&Input, &str)> {
    inputs.iter().flat_map(|input| input.files.iter().map(move |file| (input, &**file)))
}

/// Knows since when the same inputs have been gone.
#[derive(Debug, Clone, Default)]
pub struct RemovalTimer(Option<(Vec<String>, Instant)>);

impl RemovalTimer {
    /// Gives the hold and its end, unless nothing is gone or the time is up. A further loss starts the time again.
    pub fn hold(
        &mut self,
        gone: Vec<String>,
        delay: Duration,
        now: Instant,
    ) -> Option<(Hold, Instant)> {
        let earlier =
            self.0.take().filter(|(earlier, _)| gone.iter().all(|it| earlier.contains(it)));
        if gone.is_empty() {
            return None;
        }
        let started = earlier.map_or(now, |(_, started)| started);
        let names = first_few(gone.iter()).join(", ");
        let message = format!("waiting {} for the return of {names}", api::Duration(delay));
        self.0 = Some((gone, started));
        (now < started + delay).then_some((Hold { reason: REASON, message }, started + delay))
    }

    pub fn reset(&mut self) {
        self.0 = None;
    }
}
