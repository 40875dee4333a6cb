//! The stacks that feed a release tell what pauses it, or why nothing ever will.

use std::collections::{BTreeSet, HashMap};

use crate::api::{ObjectId, ValueStack, names};
use crate::cli::shared::releases::{Report, State};
use crate::cli::targets;
use crate::plan::release::Release;
use crate::render::set::marks::SHARD;
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

/// Every stack of the releases' namespaces is filed under its output.
pub struct Feeders<'a>(HashMap<ObjectId, &'a Manifest>);

impl<'a> Feeders<'a> {
    pub fn new(stacks: &'a [Manifest]) -> Self {
        let output = |stack: &'a Manifest| {
            let output = &stack.object["status"]["output"];
            let kind = output["kind"].as_str().unwrap_or(names::SECRET);
            let name = output["name"].as_str().map(str::to_owned);
            let name =
                name.or_else(|| Some(stack.decode::<ValueStack>().ok()?.output_id().name.clone()))?;
            Some((ObjectId::new(kind, &stack.meta.namespace, &name), stack))
        };
        Self(stacks.iter().filter_map(output).collect())
    }

    pub fn explain(&self, report: &mut Report, live: &LiveCluster) {
        let stacks =
            Vec::from_iter(report.release.inputs().filter_map(|it| self.0.get(&it).copied()));
        if report.state == State::Paused {
            report.message += &format!(": {}", cause(&stacks));
        } else {
            report.holds_only = holds_only(&report.release, &stacks, live);
        }
    }
}

/// A failure comes first, since the other stacks' holds only point to it.
fn cause(stacks: &[&Manifest]) -> String {
    let statuses = || stacks.iter().map(|it| (&it.meta.name, targets::status(&it.object)));
    let failure = statuses().find_map(|(name, status)| {
        let ready = status.header.conditions.ready().filter(|it| it.is_false())?;
        Some(format!("ValueStack/{name} fails with {}", ready.reason))
    });
    let hold = || statuses().find_map(|(_, it)| Some(targets::hold(&it)?.1.to_owned()));
    failure.or_else(hold).unwrap_or_else(|| "waiting for the controller to resume it".into())
}

/// This follows the controller's rule as far as objects show it.
fn holds_only(release: &Release, stacks: &[&Manifest], live: &LiveCluster) -> Option<String> {
    let is_here = |writer: &ObjectId| !matches!(live.object(writer), Ok(None));
    let shards = BTreeSet::from_iter(stacks.iter().map(|it| it.meta.labels.get(SHARD)));
    let why = if release.refuses_pause {
        "it has valfold.dev/pause: disabled, is valfold's own, or is being deleted"
    } else if !release.made_by.iter().chain(&release.applied_by).any(is_here) {
        "no Kustomization or set of this cluster applies it"
    } else if shards.len() > 1 {
        "its stacks belong to different shards"
    } else if stacks.iter().all(|it| it.object["spec"]["waitForKustomization"] == false) {
        "its stacks have waitForKustomization: false"
    } else {
        return None;
    };
    Some(why.into())
}
