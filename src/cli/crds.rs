//! `valfold crds` regenerates the files in `crds/`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::{Error, Outcome};
use crate::api::{Failure, Format, crd, credential};
use crate::render;
use crate::values::{Limits, Node};

const HEADER: &str = "# Generated from src/api by `cargo run -- crds crds`. Do not edit.\n";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write <plural>.yaml for each kind
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run(Args { directory }: Args) -> Outcome {
    let optional = directory.join("credentials");
    fs::create_dir_all(&optional).map_err(Error::io("create", optional.display()))?;
    for definition in crd::all() {
        let plural = definition["spec"]["names"]["plural"].as_str().unwrap_or_default();
        let kind = definition["spec"]["names"]["kind"].as_str().and_then(credential::Kind::named);
        let folder = if kind.is_some() { &optional } else { &directory };
        let path = folder.join(format!("{plural}.yaml"));
        let tree = Node::from_json(&definition, Arc::default(), false, Limits::default());
        let text = render::emit(&tree.map_err(Failure::from)?, Format::Yaml)?;
        fs::write(&path, format!("{HEADER}{text}")).map_err(Error::io("write", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
