//! `valfold schemas` writes JSON Schemas of valfold's kinds, for editors and validators.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value as Json, json};

use super::{Error, Outcome, streams};
use crate::api::{crd, names};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold schemas .schemas

Then start a manifest with this line:
  # yaml-language-server: $schema=.schemas/valuestack_v1alpha1.json")]
pub struct Args {
    /// Where to write <kind>_<version>.json for each kind
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run(Args { directory }: Args) -> Outcome {
    fs::create_dir_all(&directory).map_err(Error::io("create", directory.display()))?;
    for mut definition in crd::all() {
        let spec = &mut definition["spec"];
        let mut schema = spec["versions"][0]["schema"]["openAPIV3Schema"].take();
        close(&mut schema);
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["required"] = json!(["apiVersion", "kind", "metadata", "spec"]);
        schema["properties"]["apiVersion"]["const"] = names::API_VERSION.into();
        schema["properties"]["kind"]["const"] = spec["names"]["kind"].clone();
        let singular = spec["names"]["singular"].as_str().unwrap_or_default();
        let path = directory.join(format!("{singular}_{}.json", names::VERSION));
        fs::write(&path, format!("{schema:#}\n")).map_err(Error::io("write", path.display()))?;
        streams::print(&format!("{}\n", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A CRD refuses unknown fields without saying so, and an editor must be told.
fn close(schema: &mut Json) {
    let Json::Object(keywords) = schema else { return };
    let is_open = keywords.contains_key("x-kubernetes-preserve-unknown-fields");
    keywords.retain(|keyword, _| !keyword.starts_with("x-kubernetes-"));
    if let Some(Json::Object(properties)) = keywords.get_mut("properties") {
        properties.values_mut().for_each(close);
        keywords.entry("additionalProperties").or_insert(is_open.into());
    }
    for keyword in ["items", "additionalProperties"] {
        keywords.get_mut(keyword).into_iter().for_each(close);
    }
}
