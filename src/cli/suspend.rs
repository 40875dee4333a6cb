//! `valfold suspend` stops all writes to an output, and `valfold resume` allows them again.

use std::process::ExitCode;

use serde_json::json;

use super::request::{Request, Timeout, Until};
use super::streams::{self, Output};
use super::style::Tint;
use super::{Outcome, targets};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold suspend podinfo -n apps    # its Secret may now be edited by hand
  valfold suspend --all -n apps")]
pub struct Suspend {
    #[command(flatten)]
    targets: targets::Args,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold resume podinfo -n apps    # edits made by hand are undone
  valfold resume --all -n apps")]
pub struct Resume {
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    targets: targets::Args,
}

pub fn suspend(Suspend { targets }: Suspend) -> Outcome {
    let live = targets.connect()?;
    let mut reports = Vec::new();
    for mut stack in targets.to_change(&live)? {
        let id = stack.id();
        targets::patch(&live, &id, &json!({"spec": {"suspend": true}}))?;
        streams::say(Tint::Green, "✔", format_args!("{id} is suspended"));
        stack.object["spec"]["suspend"] = true.into();
        reports.push(targets::summary(&id, &stack.object));
    }
    if targets.output == Output::Json {
        streams::print_json(&json!({"stacks": reports}))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn resume(Resume { timeout, targets }: Resume) -> Outcome {
    let live = targets.connect()?;
    let stacks = targets.to_change(&live)?;
    let request = Request::new(&live, &timeout, Until::Answered);
    let mut patch = request.patch();
    patch["spec"]["suspend"] = false.into();
    request.settle(&stacks, &patch, &targets)
}
