//! `valfold merge` prints the merged values of plain files.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::{Error, Outcome, hints, streams};
use crate::api::{Failure, Format, Reason};
use crate::render::{Engine, Limits, sops};
use crate::values::{self, Node, Origin};
use crate::workspace::disk;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold merge values.yaml prod.yaml
  sops -d secrets.yaml | valfold merge values.yaml - -o json")]
pub struct Args {
    /// Values files, lowest precedence first; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The format to print
    #[arg(short, long, value_enum, default_value = "yaml")]
    output: Output,
    #[command(flatten)]
    hints: hints::Args,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Yaml,
    Json,
}

pub fn run(args: Args) -> Outcome {
    let mut engine = Engine::new(args.limits, 0);
    engine.surprises = args.hints.collector();
    let mut merged = Node::empty_map(Arc::default());
    for path in &args.files {
        let origin = Arc::new(Origin { source: String::new(), file: disk::name(path) });
        let text = disk::read_bytes(path, args.limits.max_file_size)
            .map_err(Error::io("read", &origin))?;
        let documents = Vec::from_iter(engine.parse_text(&text, &origin, false)?);
        let tree = values::merge_documents(documents, origin.clone()).map_err(Failure::from)?;
        if sops::is_encrypted(&tree) {
            let message = "this file is encrypted with sops; pipe it through sops -d and pass -";
            return Err(Failure::new(Reason::DecryptionFailed, message).at(origin).into());
        }
        values::merge(&mut merged, &tree, &[]).map_err(Failure::from)?;
    }
    let format = match args.output {
        Output::Yaml => Format::Yaml,
        Output::Json => Format::Json,
    };
    streams::print(&streams::emit(&merged, format)?)?;
    hints::report(&engine);
    Ok(ExitCode::SUCCESS)
}
