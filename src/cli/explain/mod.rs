//! `valfold explain` shows each value, where it was set, what it overrode and what hides it.

mod history;
mod redundant;
mod repo;
mod text;
mod trace;

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::streams::{self, Output};
use super::{Error, Outcome, consumers, manifests};
use crate::api::{Failure, ObjectId, Position, ValueStack};
use crate::render::Rendered;
use crate::render::schema::{Consumer, Release};
use crate::values::{Node, Path, PathPattern};
use crate::workspace::local::Local;
use trace::{Entry, Version};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold explain --repo . --helmrelease podinfo    # in any Flux repository
  valfold explain manifests/ --source platform=../platform --stack podinfo
  valfold explain manifests/ --source fleet=. --redundant
  valfold explain -A --key image.tag    # every stack in the cluster

Secret values are shown as ***. The status is 1 if no stack sets --key.")]
pub struct Args {
    /// Only this key and what is below it, written as for helm --set; * is any one key or item
    #[arg(long, value_name = "PATH")]
    key: Option<PathPattern>,
    /// List the lines that only repeat what earlier layers set, in every stack that reads them
    #[arg(long, conflicts_with_all = ["key", "directories"])]
    redundant: bool,
    /// The format of the report
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
    #[command(flatten)]
    repo: super::repo::Args,
    #[command(flatten)]
    inputs: manifests::Args,
}

/// An explanation holds all that is known of one stack.
struct Explanation<'a> {
    stack: &'a ValueStack,
    rendered: &'a Rendered,
    releases: &'a [Release],
    entries: &'a [Entry<'a>],
    key: Option<&'a PathPattern>,
}

pub fn run(args: Args) -> Outcome {
    if args.repo.is_given()? {
        return repo::run(&args);
    }
    args.inputs.with_stacks(|session, local| {
        let ids = &session.pick(local.stack_ids())?;
        if args.redundant {
            return redundant::report(local, ids, args.output);
        }
        let (reports, has_failures) = manifests::for_each(local, ids, |id| args.explain(local, id));
        let is_unset = args.key.is_some() && !reports.iter().any(|report| report.is_set);
        reports.iter().flat_map(|report| &report.warnings).for_each(streams::warn);
        if args.output == Output::Json {
            let stacks = Vec::from_iter(reports.into_iter().map(|report| report.json));
            streams::print_json(&Json::from_iter([("stacks", stacks)]))?;
        } else {
            // Among many stacks, those without the key are only noise.
            let shown =
                reports.iter().filter(|it| it.is_set || args.key.is_none() || ids.len() == 1);
            for (index, report) in shown.enumerate() {
                streams::print(if index == 0 { "" } else { "\n" })?;
                streams::print(&report.text)?;
            }
        }
        if let Some(key) = args.key.as_ref().filter(|_| is_unset && !has_failures) {
            streams::warn(format_args!("{key} is not in the merged values"));
        }
        Ok(super::status(has_failures, is_unset))
    })
}

#[derive(Default)]
struct Report {
    text: String,
    json: Json,
    is_set: bool,
    warnings: Vec<String>,
}

impl Args {
    fn explain(&self, local: &Local, id: &ObjectId) -> Result<Report, Error> {
        let (stack, rendered) = (local.stack(id)?, local.render(id)?);
        let merged = history::replay(&rendered)?;
        let mut report = Report::default();
        let releases = releases(local, &stack, &merged.0).unwrap_or_else(|failure| {
            let warning = format!("{id}: cannot tell what releases hide: {}", failure.message);
            report.warnings.push(warning);
            Vec::new()
        });
        for Release { name, .. } in releases.iter().filter(|it| it.partial) {
            report.warnings.push(format!(
                "{id}: HelmRelease/{name} has a valuesFrom that is not at hand, and may hide more"
            ));
        }
        let key = self.key.as_ref();
        let entries = &trace::entries(&merged, &rendered.rules, &releases, key);
        let explanation =
            Explanation { stack: &stack, rendered: &rendered, releases: &releases, entries, key };
        report.is_set =
            key.is_some_and(|key| with_paths(entries).any(|(path, _)| key.covers(&path)));
        match self.output {
            Output::Text => report.text = text::write(&explanation),
            Output::Json => report.json = explanation.to_json(),
        }
        Ok(report)
    }
}

fn releases(
    local: &Local,
    stack: &Arc<ValueStack>,
    output: &Node,
) -> Result<Vec<Release>, Failure> {
    let objects = local.releases(&stack.output_id())?;
    let consumers = objects.iter().filter_map(|object| Consumer::new(stack, object));
    consumers.map(|consumer| consumers::compose(local, stack, &consumer, output)).collect()
}

fn with_paths<'e, 'a>(entries: &'e [Entry<'a>]) -> impl Iterator<Item = (Path, &'e Entry<'a>)> {
    entries.iter().scan(Path::default(), |path, entry| {
        while path.steps().len() > entry.depth {
            path.pop();
        }
        path.push(entry.step.clone());
        Some((path.clone(), entry))
    })
}

/// `-o json` gives each value with where it was written.
fn located(node: &Node) -> Json {
    json!({
        "value": node.masked().to_json(),
        "secret": node.has_secret(),
        "source": node.origin.source,
        "file": node.origin.file,
        "line": (node.line > 0).then_some(node.line),
    })
}

impl Explanation<'_> {
    /// This returns an index in `spec.layers`.
    fn layer(&self, version: &Version) -> usize {
        layer_index(self.rendered.applied[version.stage].layer)
    }

    fn to_json(&self) -> Json {
        let version = |version: &Version| {
            let mut json = located(version.node);
            json["layer"] = self.layer(version).into();
            json
        };
        let value = |(path, entry): (Path, &Entry)| {
            let mut json = version(&entry.now);
            json["path"] = path.to_string().into();
            json["overrides"] = entry.overrode.iter().map(version).collect();
            json["deletes"] = (entry.deleted.iter())
                .map(|gone| json!({"layer": self.layer(gone), "item": located(gone.node)}))
                .collect();
            json["hiddenBy"] = (entry.hidden.iter())
                .map(|(release, node)| {
                    let mut json = located(node);
                    json["release"] = (*release).into();
                    json
                })
                .collect();
            json
        };
        let listed = with_paths(self.entries).filter(|(_, it)| it.is_leaf() || it.has_history());
        let mut json = json!({
            "namespace": self.stack.metadata.namespace,
            "name": self.stack.metadata.name,
            "output": self.stack.output_id().seen_from(&self.stack.metadata.namespace),
            "releases": Vec::from_iter(self.releases.iter().map(|release| &release.name)),
        });
        json["values"] = listed.map(value).collect();
        json
    }
}

fn layer_index(position: Position) -> usize {
    if let Position::Layers(index) = position { index } else { 0 }
}
