//! `valfold reconcile` has the controller look at stacks now, and waits for the result.

use super::request::{Request, Timeout, Until};
use super::{Outcome, streams, targets};
use crate::api::names;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold reconcile podinfo -n apps
  valfold reconcile podinfo -n apps --with-source    # fetch the newest commit first
  valfold reconcile podinfo -n apps --wait           # until the releases run the values
  valfold reconcile podinfo -n apps --force          # end a hold

Exit status: 0 if every stack is ready, 1 if one is held, 2 if one fails.
With --wait: 1 if a release is suspended or cannot be judged, 2 if one fails or takes too long.")]
pub struct Args {
    /// First have Flux fetch each source of the stacks, and wait until it has applied the commit
    #[arg(long)]
    with_source: bool,
    /// Wait through any hold, and until the releases run the values
    #[arg(long)]
    wait: bool,
    /// End any hold, and publish now
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    targets: targets::Args,
}

pub fn run(args: Args) -> Outcome {
    let live = args.targets.connect()?;
    let (suspended, stacks): (Vec<_>, Vec<_>) = (args.targets.to_change(&live)?.into_iter())
        .partition(|stack| targets::is_suspended(&stack.object));
    for stack in &suspended {
        streams::error(format_args!("{} is suspended; resume it first", stack.id()), None);
    }
    let until = match args {
        Args { wait: true, .. } => Until::Released,
        Args { with_source: true, .. } => Until::Applied,
        _ => Until::Answered,
    };
    let mut request = Request::new(&live, &args.timeout, until);
    request.has_failures = !suspended.is_empty();
    if args.with_source {
        let fetched = request.fetch_sources(&stacks)?;
        if !args.force {
            request.await_kustomizations(&stacks, &args.targets.scopes(&stacks), &fetched);
        }
    }
    let mut patch = request.patch();
    if args.force {
        patch["metadata"]["annotations"][names::FORCE] = request.token.as_str().into();
    }
    request.settle(&stacks, &patch, &args.targets)
}
