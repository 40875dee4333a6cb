//! `valfold check` says whether an installation works, and what to do if it does not.

mod installation;
mod stacks;

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::shared::connection;
use super::streams::{self, Output};
use super::style::{Palette, Tint};
use super::{Outcome, status};
use crate::render::Limits;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold check                             # with the stacks of every namespace
  valfold check -n apps                     # with the stacks of one namespace only
  valfold check --flux-namespace gitops     # where Flux and valfold run

Exit status: 0 if no check fails, 1 if one does, 2 if the cluster does not answer.")]
pub struct Args {
    /// The format of the report
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
    #[command(flatten)]
    connection: connection::Args,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
enum State {
    Passed,
    Warning,
    Failed,
    /// The user may not see it, or there is nothing to judge it by.
    Unknown,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    state: State,
    message: String,
}

impl State {
    fn of(self, check: &'static str, message: impl ToString) -> Finding {
        Finding { check, state: self, message: message.to_string() }
    }
}

pub fn run(Args { output, connection }: Args) -> Outcome {
    let live = Arc::new(connection.connect(&Limits::default())?);
    let mut findings = vec![installation::versions(&live)?];
    let kinds = installation::kinds(&live);
    let scope = connection.named_scope();
    let listed = (kinds.state != State::Failed).then(|| live.stacks(scope));
    let shown = listed.as_ref().and_then(|it| it.as_deref().ok()).unwrap_or_default();
    findings.push(kinds);
    findings.extend(installation::controller(&live, &[&connection.flux_namespace, scope], shown));
    findings.push(installation::webhook(&live));
    match &listed {
        Some(Ok(all)) => findings.extend(stacks::examine(&live, all)?),
        Some(Err(failure)) => {
            findings.push(State::Unknown.of("stacks", format!("{}; pass -n", failure.message)));
        }
        None => {}
    }
    match output {
        Output::Json => streams::print_json(&json!({"checks": findings}))?,
        Output::Text => streams::print(&findings.iter().map(line).collect::<String>())?,
    }
    Ok(status(false, findings.iter().any(|it| it.state == State::Failed)))
}

fn line(Finding { check, state, message }: &Finding) -> String {
    let (tint, mark) = match state {
        State::Passed => (Tint::Green, "✔"),
        State::Warning => (Tint::Yellow, "!"),
        State::Failed => (Tint::Red, "✗"),
        State::Unknown => (Tint::Faint, "?"),
    };
    let (palette, head) = (Palette::stdout(), format!("{mark} {check:<10}"));
    format!("{}  {}\n", palette.paint(tint, &head), palette.paint(Tint::Plain, message))
}
