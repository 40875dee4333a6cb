//! A command's targets are the stacks in a cluster that it names.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value as Json;

use super::{Error, connection, manifests, streams};
use crate::api::{Failure, ObjectId, Read, SourceKind, StackStatus, ValueStack, names};
use crate::cluster::Resource;
use crate::render::Limits;
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

/// flux and kubectl want a kind before a name, so their users will type one.
const KIND_WORDS: [&str; 4] = ["stack", "valuestack", "stacks", "valuestacks"];

#[derive(clap::Args)]
#[group(id = "target-args")]
#[command(about = None, long_about = None)]
pub struct Args {
    /// The stacks, each as NAME or NAMESPACE/NAME
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Every stack in the namespace
    #[arg(long)]
    all: bool,
    /// The format of the report
    #[arg(short, long, value_enum, default_value = "text")]
    pub output: streams::Output,
    #[command(flatten)]
    pub connection: connection::Args,
}

impl Args {
    pub fn connect(&self) -> Result<LiveCluster, Error> {
        self.connection.connect(&Limits::default())
    }

    fn names(&self) -> &[String] {
        match self.names.split_first() {
            Some((first, rest)) if KIND_WORDS.contains(&first.to_lowercase().as_str()) => {
                if rest.is_empty() && !self.all && !first.ends_with('s') {
                    &self.names
                } else {
                    rest
                }
            }
            _ => &self.names,
        }
    }

    /// With no name, every stack in the namespace is shown.
    pub fn to_show(&self, live: &LiveCluster) -> Result<Vec<Manifest>, Error> {
        let scope = self.connection.scope(live);
        if self.names().is_empty() {
            return Ok(live.stacks(scope)?);
        }
        let mut found = Vec::new();
        for text in self.names() {
            let (namespace, name) = text.split_once('/').unwrap_or((scope, text));
            let is_kind = KIND_WORDS.contains(&namespace.to_lowercase().as_str());
            let namespace = if is_kind { scope } else { namespace };
            let all = live.stacks(namespace)?;
            let ids: Vec<ObjectId> = all.iter().map(Manifest::id).collect();
            if ids.iter().all(|id| id.name != name) {
                let others = match ids.as_slice() {
                    [] => "pass -n or -A".to_owned(),
                    ids => format!("there are {}", manifests::list(ids)),
                };
                return Err(Error::Message(format!("no stack is named {text}; {others}")));
            }
            found.extend(all.into_iter().filter(|stack| stack.meta.name == name));
        }
        Ok(found)
    }

    /// A change to every stack must be asked for with `--all`.
    pub fn to_change(&self, live: &LiveCluster) -> Result<Vec<Manifest>, Error> {
        if self.names().is_empty() != self.all {
            return Err(Error::Message("name the stacks, or else pass --all".into()));
        }
        let stacks = self.to_show(live)?;
        if stacks.is_empty() {
            return Err(Error::Message(self.connection.found_none(live)));
        }
        Ok(stacks)
    }
}

pub(super) fn path(id: &ObjectId) -> String {
    Resource::known(&id.kind).path(&id.namespace, &id.name)
}

pub fn is_suspended(object: &Json) -> bool {
    object["spec"]["suspend"] == true
}

/// This also reads the fields that a Flux source's status shares with a stack's.
pub fn status(object: &Json) -> StackStatus {
    StackStatus::deserialize(&object["status"]).unwrap_or_default()
}

/// The sources are in the order of their first use.
pub fn flux_sources(stack: &ValueStack) -> Vec<ObjectId> {
    let mut seen = HashSet::new();
    let flux_source = |read| match read {
        Read::Source(id) if SourceKind::is_flux(&id.kind) && seen.insert(id.clone()) => Some(id),
        _ => None,
    };
    stack.reads().filter_map(flux_source).collect()
}

/// `-o json` prints this summary of a stack.
pub fn summary(id: &ObjectId, object: &Json) -> Json {
    let status = status(object);
    let ready = status.header.conditions.ready();
    let message =
        |kind| status.header.conditions.get(kind).filter(|it| it.is_true()).map(|it| &it.message);
    serde_json::json!({
        "namespace": id.namespace,
        "name": id.name,
        "suspended": is_suspended(object),
        "ready": ready.map_or("Unknown", |ready| &ready.status),
        "reason": ready.map(|ready| &ready.reason),
        "message": ready.map(|ready| &ready.message),
        "held": message(names::HELD),
        "sourceStale": message(names::SOURCE_STALE),
        "output": status.output.as_ref().map(|it| format!("{}/{}", it.kind.as_str(), it.name)),
        "consumers": status.consumers,
    })
}

pub fn patch(live: &LiveCluster, id: &ObjectId, patch: &Json) -> Result<(), Failure> {
    let patched = live.block_on(live.api.merge_patch(&path(id), patch));
    patched.map(drop).map_err(|error| error.failure(format_args!("patch {id}")))
}
