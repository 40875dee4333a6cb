//! The command line has a file or folder for each command, and `shared` for the rest.

mod check;
mod completion;
mod controller;
mod crds;
mod diff;
mod explain;
mod get;
mod merge;
mod migrate;
mod reconcile;
mod render;
mod rollout;
mod schemas;
mod shared;
mod suspend;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use shared::{
    Error, consumers, excerpt, git, hints, manifests, progress, repo, request, streams, style,
    targets,
};

/// This exit status is a negative answer, such as "differs".
const NO: u8 = 1;
const TROUBLE: u8 = 2;

/// Folds ordered layers of Helm values into one Secret
#[derive(Parser)]
#[command(name = "valfold", version, max_term_width = 100)]
#[command(after_help = "Examples:
  valfold explain -n apps --stack podinfo --key replicaCount    # why is this value 3?
  valfold diff manifests/ --source fleet=. --base main          # what will this change do?
  valfold get -A                                                # has my commit arrived?

Exit status: 0 for success, 1 for a negative answer such as \"differs\", 2 for an error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Merge values files, as helm -f would
    Merge(merge::Args),
    /// Print a stack's output, byte for byte
    Render(render::Args),
    /// Show where each value was set, and what it overrode
    Explain(explain::Args),
    /// Show which keys a change alters, in which stacks and releases
    Diff(diff::Args),
    /// Rewrite a Flux repository so that stacks feed its releases, with the same values
    Migrate(migrate::Args),
    /// List stacks and sets, and whether the newest commit has reached their releases
    Get(get::Args),
    /// Say whether the installation works, and what to do if it does not
    Check(check::Args),
    /// Have the controller look at stacks now, and wait for the result
    Reconcile(reconcile::Args),
    /// Stop all writes to the outputs of stacks
    Suspend(suspend::Suspend),
    /// Let suspended stacks write again, and wait for the result
    Resume(suspend::Resume),
    /// Watch, approve, suspend or resume the rollouts of a policy
    Rollout(rollout::Args),
    /// Run the controller
    // As in Flux, a patch may repeat a flag that the manifests set.
    #[command(args_override_self = true)]
    Controller(Box<crate::controller::Options>),
    /// Print a completion script for a shell
    Completion(completion::Args),
    /// Write JSON Schemas of valfold's kinds, for editors
    Schemas(schemas::Args),
    /// Write the CustomResourceDefinitions to a directory
    #[command(hide = true)]
    Crds(crds::Args),
    /// Render for the valfold that started this one
    #[command(hide = true)]
    Worker,
}

type Outcome = Result<ExitCode, Error>;

pub fn main() -> ExitCode {
    let outcome = match parse(std::env::args_os().collect()).command {
        Command::Merge(args) => merge::run(args),
        Command::Render(args) => render::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Migrate(args) => migrate::run(args),
        Command::Get(args) => get::run(args),
        Command::Check(args) => check::run(args),
        Command::Reconcile(args) => reconcile::run(args),
        Command::Suspend(args) => suspend::suspend(args),
        Command::Resume(args) => suspend::resume(args),
        Command::Rollout(args) => rollout::run(args),
        Command::Controller(options) => controller::run(*options),
        Command::Completion(args) => completion::run(args),
        Command::Schemas(args) => schemas::run(args),
        Command::Crds(args) => crds::run(args),
        Command::Worker => Ok(status(crate::worker::serve().is_err(), false)),
    };
    outcome.unwrap_or_else(|error| {
        streams::error(&error, error.line().and_then(excerpt::on_disk));
        ExitCode::from(TROUBLE)
    })
}

/// flux and kubectl run a plugin under its own file name, and pass their flags on unread.
fn parse(mut arguments: Vec<OsString>) -> Cli {
    let program = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let name = match program {
        Some("flux-valfold") => "flux valfold",
        Some("kubectl-valfold") => "kubectl valfold",
        _ => "valfold",
    };
    if let Some(at) = command_position(&arguments) {
        let words = if arguments[at] == "rollout" && arguments.len() > at + 1 { 2 } else { 1 };
        arguments[1..at + words].rotate_right(words);
    }
    let matches = Cli::command().bin_name(name).get_matches_from(arguments);
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// As with kubectl, the flags that choose a cluster may come before the command.
fn command_position(arguments: &[OsString]) -> Option<usize> {
    const WITH_VALUE: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];
    let mut position = 1;
    loop {
        position += match arguments.get(position)?.to_str()? {
            flag if WITH_VALUE.contains(&flag) => 2,
            "-A" | "--all-namespaces" => 1,
            flag if WITH_VALUE.iter().any(|start| flag.starts_with(start)) => 1,
            _ => return Some(position),
        };
    }
}

/// The command must have reported its failures already.
fn status(has_failures: bool, is_negative: bool) -> ExitCode {
    ExitCode::from(if has_failures { TROUBLE } else { u8::from(is_negative) * NO })
}
