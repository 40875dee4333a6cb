//! `valfold completion` prints a script that teaches a shell the commands and flags.

use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, Outcome, streams};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(valfold completion bash)
  valfold completion fish > ~/.config/fish/completions/valfold.fish")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "valfold", &mut script);
    streams::print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}
