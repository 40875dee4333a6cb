//! `valfold get` lists stacks and sets, and tells how far the newest commit has come.

mod pauses;
mod table;

use std::process::ExitCode;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::shared::health::{self, Leases};
use super::shared::releases::{Releases, Report, State};
use super::shared::sources::{self, SourceProgress};
use super::streams::{self, Output};
use super::style::Tint;
use super::{Error, Outcome, progress, targets};
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold get -n apps
  valfold get podinfo -n apps      # with a line for every source and release
  valfold get set fleet -n apps    # a set, and the stacks that it made
  valfold get -A -l team=shop -o json")]
pub struct Args {
    #[command(flatten)]
    targets: targets::Args,
}

struct Stack {
    summary: Json,
    sources: Vec<SourceProgress>,
    /// This is `None` if the releases cannot be listed.
    releases: Option<Vec<Report>>,
}

impl Stack {
    fn is_up_to_date(&self) -> Option<bool> {
        let has = |verdict| self.sources.iter().any(|source| source.in_output == verdict);
        if has(Some(false)) { Some(false) } else { (!has(None)).then_some(true) }
    }

    fn has_arrived(&self) -> bool {
        self.is_up_to_date() == Some(true)
            && self.summary["ready"] == "True"
            && self.releases.iter().flatten().all(|it| it.state == State::Running)
    }

    fn into_json(mut self) -> Json {
        self.summary["sources"] = json!(self.sources);
        self.summary["releases"] = json!(self.releases);
        self.summary
    }
}

pub fn run(Args { targets }: Args) -> Outcome {
    let live = Arc::new(targets.connect()?);
    let (stacks, sets) = targets.to_show(&live)?;
    let shown = Vec::from_iter(stacks.iter().chain(&sets));
    let scopes = targets.scopes(shown.iter().copied());
    let homes =
        Vec::from_iter([&*targets.connection.flux_namespace].into_iter().chain(scopes.clone()));
    let (controller, webhook) =
        (Leases::read(&live, &homes).health(&shown), health::webhook(&live));
    let stacks = examine(&stacks, &scopes, &live)?;
    let sets = Vec::from_iter(sets.iter().map(set_summary));

    let needs_a_look = !stacks.iter().all(Stack::has_arrived);
    if targets.output == Output::Json {
        let stacks = Vec::from_iter(stacks.into_iter().map(Stack::into_json));
        let report =
            json!({"stacks": stacks, "sets": sets, "controller": controller, "webhook": webhook});
        streams::print_json(&report)?;
        return Ok(ExitCode::SUCCESS);
    }
    if shown.is_empty() {
        streams::warn(targets.found_none(&live));
    }
    streams::print(&table::draw(&stacks, &sets, targets.connection.all_namespaces))?;
    for health in [controller, webhook] {
        match (health.answers, health.message) {
            (Some(false), Some(message)) => streams::warn(message),
            (None, Some(message)) if needs_a_look || message == health::NO_WEBHOOK => {
                streams::say(Tint::Faint, "note:", message)
            }
            _ => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn examine(
    stacks: &[Manifest],
    scopes: &[&str],
    live: &Arc<LiveCluster>,
) -> Result<Vec<Stack>, Error> {
    let local = sources::workspace(stacks, live)?;
    let releases = Releases::read(live, scopes.iter().copied())
        .inspect_err(|error| streams::warn(error.failure("list HelmReleases").message));
    let neighbours = Vec::from_iter(scopes.iter().flat_map(|it| live.stacks(it)).flatten());
    let feeders = pauses::Feeders::new(&neighbours);
    Ok(progress::map("checking", stacks, |stack| {
        let mut releases = releases.as_ref().ok().map(|all| all.of(stack));
        releases.iter_mut().flatten().for_each(|report| feeders.explain(report, live));
        let summary = targets::summary(&stack.id(), &stack.object);
        Stack { summary, sources: sources::sources_of(stack, &local, live), releases }
    }))
}

fn set_summary(set: &Manifest) -> Json {
    let (mut summary, status) = (targets::summary(&set.id(), &set.object), &set.object["status"]);
    if let Some(fields) = summary.as_object_mut() {
        fields.retain(|name, _| !["output", "consumers"].contains(&name.as_str()));
    }
    summary["rows"] = status["rows"].as_i64().unwrap_or_default().into();
    summary["failedRows"] = status["failedRows"].as_array().cloned().unwrap_or_default().into();
    summary
}
