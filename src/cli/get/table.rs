//! Each stack or set has a row, and below it a line for each thing that needs a look.

use serde_json::Value as Json;

use super::Stack;
use crate::cli::shared::releases::{Report, State};
use crate::cli::shared::sources::SourceProgress;
use crate::cli::style::{Palette, Tint};
use crate::cli::targets;

/// The flux CLI shows this many digits of a hash.
const HASH_DIGITS: usize = 8;

type Cell = (Tint, String);

struct Row {
    cells: Vec<Cell>,
    details: Vec<Cell>,
}

pub fn draw(stacks: &[Stack], sets: &[Json], with_namespace: bool) -> String {
    let stack_rows = stacks.iter().map(|stack| stack_row(stack, stacks.len() == 1));
    let tables = [
        table("NAME SUSPENDED READY UP-TO-DATE RELEASES", stack_rows.collect(), with_namespace),
        table("SET SUSPENDED READY ROWS", sets.iter().map(set_row).collect(), with_namespace),
    ];
    Vec::from_iter(tables.into_iter().flatten()).join("\n")
}

fn table(titles: &str, mut rows: Vec<Row>, with_namespace: bool) -> Option<String> {
    let columns = rows.first()?.cells.len();
    let titles = ["NAMESPACE"].into_iter().chain(titles.split(' ')).chain(["MESSAGE"]);
    let cells = titles.map(|title| (Tint::Plain, title.to_owned())).collect();
    rows.insert(0, Row { cells, details: Vec::new() });
    let width = |column: usize| rows.iter().map(|row| row.cells[column].1.len()).max();
    let widths = Vec::from_iter((0..columns).map(|column| width(column).unwrap_or(0)));
    let (palette, mut out) = (Palette::stdout(), String::new());
    for Row { cells, details } in &rows {
        for ((tint, text), width) in cells.iter().zip(&widths).skip(usize::from(!with_namespace)) {
            out.push_str(&palette.paint(*tint, text));
            out.push_str(&" ".repeat(width + 2 - text.len()));
        }
        out.truncate(out.trim_end().len());
        out.push('\n');
        for (tint, text) in details {
            // Helm's errors run over several lines, and the rest of them stay below the first.
            for (index, line) in text.lines().filter(|it| !it.trim().is_empty()).enumerate() {
                let indent = if index == 0 { "  " } else { "      " };
                out += &format!("{indent}{}\n", palette.paint(*tint, line));
            }
        }
    }
    Some(out)
}

fn truth(value: Option<bool>, wanted: bool) -> Cell {
    let tint = if value == Some(wanted) { Tint::Plain } else { Tint::Yellow };
    (tint, value.map_or("Unknown", |value| if value { "True" } else { "False" }).to_owned())
}

/// `own` holds the cells of the kind's own columns. The row is green only if all is well.
fn row(summary: &Json, own: Vec<Cell>, mut details: Vec<Cell>, is_well: bool) -> Row {
    let text = |field: &str| summary[field].as_str().unwrap_or_default().to_owned();
    let (tint, message) = match (text("ready").as_str(), summary["held"].as_str()) {
        ("False", _) => (Tint::Red, format!("{}: {}", text("reason"), text("message"))),
        (_, Some(hold)) => (Tint::Yellow, format!("held: {}", targets::without_advice(hold))),
        ("True", _) => (if is_well { Tint::Green } else { Tint::Plain }, text("message")),
        _ if summary["message"].is_null() => (Tint::Yellow, "waiting for the controller".into()),
        _ => (Tint::Yellow, text("message")),
    };
    let mut cells = vec![
        (Tint::Plain, text("namespace")),
        (Tint::Strong, text("name")),
        truth(summary["suspended"].as_bool(), false),
        (tint, text("ready")),
    ];
    cells.extend(own.into_iter().chain([(tint, message.replace('\n', " "))]));
    details.extend(summary["sourceStale"].as_str().map(|why| (Tint::Yellow, format!("! {why}"))));
    Row { cells, details }
}

/// A stack that is shown alone has a line for every source and release.
fn stack_row(stack: &Stack, is_alone: bool) -> Row {
    let releases = stack.releases.as_deref().unwrap_or_default();
    let running = releases.iter().filter(|it| it.state == State::Running).count();
    let count = format!("{running}/{}", releases.len());
    let count = match &stack.releases {
        None => (Tint::Yellow, "Unknown".into()),
        Some(all) if all.is_empty() => (Tint::Plain, "-".into()),
        Some(all) if all.iter().any(|it| it.state.is_failure()) => (Tint::Red, count),
        Some(all) => (if running == all.len() { Tint::Plain } else { Tint::Yellow }, count),
    };
    let sources = stack.sources.iter().filter(|it| is_alone || it.in_output != Some(true));
    let releases = releases.iter().flat_map(|release| release_lines(release, is_alone));
    let details = sources.map(source_line).chain(releases).collect();
    let own = vec![truth(stack.is_up_to_date(), true), count];
    row(&stack.summary, own, details, stack.has_arrived())
}

fn release_lines(report: &Report, is_alone: bool) -> impl Iterator<Item = Cell> {
    let Report { name, state, message, holds_only, .. } = report;
    let ((tint, mark), runs) = (state.mark(), *state == State::Running);
    let line =
        (if runs { Tint::Faint } else { tint }, format!("{mark} HelmRelease/{name} {message}"));
    let note = holds_only.as_ref().map(|why| {
        (Tint::Faint, format!("· HelmRelease/{name} has only the holds, and no pause: {why}"))
    });
    (is_alone || !runs).then_some(line).into_iter().chain(note)
}

fn set_row(summary: &Json) -> Row {
    let failed = summary["failedRows"].as_array().into_iter().flatten().map(|row| {
        let [row, reason, message] =
            ["row", "reason", "message"].map(|field| row[field].as_str().unwrap_or_default());
        (Tint::Red, format!("✗ {row}: {reason}: {message}"))
    });
    row(summary, vec![(Tint::Plain, summary["rows"].to_string())], failed.collect(), true)
}

fn source_line(SourceProgress { source, revision, in_output, problem }: &SourceProgress) -> Cell {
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
