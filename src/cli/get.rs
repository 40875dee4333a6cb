//! `valfold get` lists stacks, and tells whether each source's newest revision is in the output.

use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::streams::{self, Output};
use super::style::{Palette, Tint};
use super::{Outcome, manifests, progress, targets};
use crate::api::{
    Condition, Failure, Input, InputSource, Layer, ObjectId, Position, Read, StackStatus,
    ValueStack,
};
use crate::render::{Access, Engine, Limits};
use crate::workspace::live::LiveCluster;
use crate::workspace::local::{Local, Manifest};

/// The flux CLI shows this many digits of a hash.
const HASH_DIGITS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold get -n apps
  valfold get podinfo -n apps    # with a line for every source
  valfold get -A -o json")]
pub struct Args {
    #[command(flatten)]
    targets: targets::Args,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SourceProgress {
    source: String,
    /// This is the source's newest revision.
    revision: Option<String>,
    /// This is true if the output was made from the files as they are at that revision.
    in_output: Option<bool>,
    /// The problem says why `in_output` is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

pub fn run(Args { targets }: Args) -> Outcome {
    let live = Arc::new(targets.connect()?);
    let stacks = targets.to_show(&live)?;
    // Only the files of Flux sources are compared, which takes no right to read Secrets.
    let mut engine = Engine::new(Limits::default(), manifests::CACHE_BYTES);
    engine.skip_missing = true;
    let local = Local::new(
        stacks.clone(),
        Vec::new(),
        Some(live.clone()),
        Access::default(),
        engine.into(),
    )?;
    let sources = progress::map("checking", &stacks, |stack| sources_of(stack, &local, &live));

    let rows = stacks.iter().zip(&sources);
    if targets.output == Output::Json {
        let report = |(stack, sources): (&Manifest, _)| {
            let mut summary = targets::summary(&stack.id(), &stack.object);
            summary["sources"] = json!(sources);
            summary
        };
        streams::print_json(&json!({"stacks": Vec::from_iter(rows.map(report))}))?;
    } else if stacks.is_empty() {
        streams::warn(targets.connection.found_none(&live));
    } else {
        streams::print(&table(rows.collect(), targets.connection.all_namespaces))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn sources_of(manifest: &Manifest, local: &Local, live: &LiveCluster) -> Vec<SourceProgress> {
    let Ok(stack) = local.stack(&manifest.id()) else { return Vec::new() };
    let status = targets::status(&manifest.object);
    let progress_of = |id: ObjectId| {
        let newest = live.newest(&id).map(|artifact| artifact.revision);
        let verdict = newest.clone().and_then(|it| is_in_output(&id, &it, &stack, &status, local));
        SourceProgress {
            source: id.seen_from(&stack.metadata.namespace),
            revision: newest.ok(),
            in_output: verdict.as_ref().ok().copied(),
            problem: verdict.err().map(|failure| failure.message),
        }
    };
    targets::flux_sources(&stack).into_iter().map(progress_of).collect()
}

/// A status names the revision that last changed the stack's files, and a later commit that leaves
/// them alone writes nothing. So a newer revision has to be read.
fn is_in_output(
    id: &ObjectId,
    revision: &str,
    stack: &ValueStack,
    status: &StackStatus,
    local: &Local,
) -> Result<bool, Failure> {
    let (home, ready) = (&stack.metadata.namespace, status.header.conditions.ready());
    let source = InputSource::new(id, home);
    let find = |inputs: &[Input]| inputs.iter().find(|input| input.source == source).cloned();
    let reads_it = |layer: &Layer| layer.read(home) == Some(Read::Source(id.clone()));
    let published = find(&status.inputs);
    match &published {
        Some(input) if input.revision.as_deref() == Some(revision) => return Ok(true),
        None if stack.spec.all_layers().any(reads_it) => return Ok(false),
        // A schema adds nothing to the output, so it is enough that it lets the stack pass.
        None if ready.is_some_and(Condition::is_true) && !stack.spec.suspend => return Ok(true),
        _ => {}
    }
    let failure = match local.render(&stack.id()) {
        Ok(now) => {
            let fingerprint = |input: Option<Input>| input.map(|input| input.fingerprint);
            return Ok(fingerprint(find(&now.inputs)) == fingerprint(published));
        }
        Err(failure) => failure,
    };
    let is_to_blame = failure.layer.is_some_and(|position| match position {
        Position::Variables(index) => stack.spec.variables.get(index).is_some_and(reads_it),
        Position::Layers(index) => stack.spec.layers.get(index).is_some_and(reads_it),
        Position::Schema => true,
    });
    let is_refused = ready.is_some_and(|ready| ready.message == failure.message);
    if is_refused && is_to_blame { Ok(false) } else { Err(failure) }
}

type Cell = (Tint, String);

fn truth(value: Option<bool>, wanted: bool) -> Cell {
    let tint = if value == Some(wanted) { Tint::Plain } else { Tint::Yellow };
    (tint, value.map_or("Unknown", |value| if value { "True" } else { "False" }).to_owned())
}

fn row(summary: &Json, sources: &[SourceProgress]) -> Vec<Cell> {
    let text = |field: &str| summary[field].as_str().unwrap_or_default().to_owned();
    let has = |verdict| sources.iter().any(|source| source.in_output == verdict);
    let is_current = if has(Some(false)) { Some(false) } else { (!has(None)).then_some(true) };
    let (tint, message) = match (text("ready").as_str(), summary["held"].as_str()) {
        ("False", _) => (Tint::Red, format!("{}: {}", text("reason"), text("message"))),
        (_, Some(hold)) => (Tint::Yellow, format!("held: {hold}")),
        ("True", _) => (Tint::Green, text("message")),
        _ if summary["message"].is_null() => (Tint::Yellow, "waiting for the controller".into()),
        _ => (Tint::Yellow, text("message")),
    };
    vec![
        (Tint::Plain, text("namespace")),
        (Tint::Strong, text("name")),
        truth(summary["suspended"].as_bool(), false),
        (tint, text("ready")),
        truth(is_current, true),
        (Tint::Plain, message.replace('\n', " ")),
    ]
}

/// Below a stack come the sources that need a look, or all of them if there is one stack.
fn table(stacks: Vec<(&Manifest, &Vec<SourceProgress>)>, with_namespace: bool) -> String {
    let palette = Palette::stdout();
    let header = ["NAMESPACE", "NAME", "SUSPENDED", "READY", "UP-TO-DATE", "MESSAGE"];
    let mut rows = vec![(header.map(|title| (Tint::Plain, title.to_owned())).to_vec(), Vec::new())];
    for (stack, sources) in &stacks {
        let summary = targets::summary(&stack.id(), &stack.object);
        let shown = sources.iter().filter(|it| stacks.len() == 1 || it.in_output != Some(true));
        let stale = summary["sourceStale"].as_str().map(|why| (Tint::Yellow, why.to_owned()));
        rows.push((row(&summary, sources), shown.map(detail).chain(stale).collect()));
    }
    let width = |column: usize| rows.iter().map(|(cells, _)| cells[column].1.len()).max();
    let widths = Vec::from_iter((0..header.len()).map(|column| width(column).unwrap_or(0)));
    let mut out = String::new();
    for (cells, details) in &rows {
        for ((tint, text), width) in cells.iter().zip(&widths).skip(usize::from(!with_namespace)) {
            out.push_str(&palette.paint(*tint, text));
            out.push_str(&" ".repeat(width + 2 - text.len()));
        }
        out.truncate(out.trim_end().len());
        out.push('\n');
        details
            .iter()
            .for_each(|(tint, text)| out += &format!("  {}\n", palette.paint(*tint, text)));
    }
    out
}

fn detail(SourceProgress { source, revision, in_output, problem }: &SourceProgress) -> Cell {
    let revision = revision.as_deref().map(short).unwrap_or_default();
    match (in_output, problem) {
        (Some(true), _) => (Tint::Faint, format!("✔ {source} {revision} is in the output")),
        (_, None) => (Tint::Yellow, format!("✗ {source} {revision} is not in the output")),
        (_, Some(problem)) => (Tint::Yellow, format!("? cannot tell for {source}: {problem}")),
    }
}

fn short(revision: &str) -> &str {
    let digits = revision.rfind(':').map_or(revision.len(), |colon| colon + 1 + HASH_DIGITS);
    revision.get(..digits).unwrap_or(revision)
}
