//! A command's targets are the stacks, or sets, in a cluster that it names.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;
use serde_json::Value as Json;

use super::{Error, connection, manifests, streams};
use crate::api::{
    Failure, LabelSelector, ObjectId, Read, SourceKind, StackStatus, ValueStack, flux, names,
};
use crate::cluster::{Detail, Raw, Resource};
use crate::render::Limits;
use crate::render::set::marks;
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

/// flux and kubectl want a kind before a name, so their users will type one.
const STACK_WORDS: [&str; 4] = ["stack", "valuestack", "stacks", "valuestacks"];
const SET_WORDS: [&str; 4] = ["set", "valuestackset", "sets", "valuestacksets"];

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
    /// Only those with these labels, such as team=shop,tier!=canary
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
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

    /// The result has the names that follow one of `words`, if the arguments begin with one.
    fn after(&self, words: [&str; 4]) -> Option<&[String]> {
        let (first, rest) = self.names.split_first()?;
        let is_name = rest.is_empty() && !self.is_plural() && !first.ends_with('s');
        (words.contains(&first.to_lowercase().as_str()) && !is_name).then_some(rest)
    }

    fn is_plural(&self) -> bool {
        self.all || self.selector.is_some()
    }

    fn names(&self) -> &[String] {
        self.after(STACK_WORDS).unwrap_or(&self.names)
    }

    /// The result is the stacks and the sets. With no argument, it is all in the namespace.
    pub fn to_show(&self, live: &LiveCluster) -> Result<(Vec<Manifest>, Vec<Manifest>), Error> {
        let Some(set_names) = self.after(SET_WORDS) else {
            let stacks = self.find(live, names::VALUE_STACK, self.names())?;
            let sets = self.names.is_empty().then(|| self.find(live, names::VALUE_STACK_SET, &[]));
            // The right to list stacks is enough to be shown them.
            let sets = sets.and_then(|found| found.map_err(streams::warn).ok());
            return Ok((stacks, sets.unwrap_or_default()));
        };
        let sets = self.find(live, names::VALUE_STACK_SET, set_names)?;
        // Only a set that is asked for by name is shown with its stacks.
        let named: HashSet<_> =
            sets.iter().filter(|_| !set_names.is_empty()).map(Manifest::id).collect();
        let mut stacks = Vec::new();
        for scope in self.scopes(&sets) {
            stacks.extend(live.stacks(scope)?);
        }
        stacks.retain(|stack| marks::owner(&stack.meta).is_some_and(|set| named.contains(&set)));
        Ok((stacks, sets))
    }

    /// A list of each of these namespaces covers the objects. An empty one means all of them.
    pub fn scopes<'a>(&self, objects: impl IntoIterator<Item = &'a Manifest>) -> Vec<&'a str> {
        let scope = |it: &'a Manifest| {
            if self.connection.all_namespaces { "" } else { &*it.meta.namespace }
        };
        BTreeSet::from_iter(objects.into_iter().map(scope)).into_iter().collect()
    }

    fn find(
        &self,
        live: &LiveCluster,
        kind: &str,
        wanted: &[String],
    ) -> Result<Vec<Manifest>, Error> {
        let scope = self.connection.scope(live);
        if wanted.is_empty() {
            return Ok(self.list(live, kind, scope)?);
        }
        let words = if kind == names::VALUE_STACK { STACK_WORDS } else { SET_WORDS };
        let mut found = Vec::new();
        for text in wanted {
            let (namespace, name) = text.split_once('/').unwrap_or((scope, text));
            let is_kind = words.contains(&namespace.to_lowercase().as_str());
            let all = self.list(live, kind, if is_kind { scope } else { namespace })?;
            let ids: Vec<ObjectId> = all.iter().map(Manifest::id).collect();
            if ids.iter().all(|id| id.name != name) {
                let others = match ids.as_slice() {
                    [] => "pass -n or -A".to_owned(),
                    ids => format!("there are {}", manifests::list(ids)),
                };
                let labelled = if self.selector.is_some() { " with these labels" } else { "" };
                let noun = words[0];
                return Err(Error::Message(format!(
                    "no {noun}{labelled} is named {text}; {others}"
                )));
            }
            found.extend(all.into_iter().filter(|it| it.meta.name == name));
        }
        Ok(found)
    }

    /// The API server applies the selector, so it means what it does to kubectl.
    fn list(
        &self,
        live: &LiveCluster,
        kind: &str,
        namespace: &str,
    ) -> Result<Vec<Manifest>, Failure> {
        let mut all = match kind {
            names::VALUE_STACK => live.stacks(namespace)?,
            _ => live.list(kind, namespace, &LabelSelector::default())?.to_vec(),
        };
        if let Some(selector) = &self.selector {
            let path = Resource::known(kind).collection_path(namespace);
            let selected = live.block_on(live.api.list::<Raw>(&path, selector, Detail::Metadata));
            let selected =
                selected.map_err(|error| error.failure(format_args!("select {kind}s")))?;
            let selected = HashSet::<_>::from_iter(selected.iter().map(|it| it.metadata.id(kind)));
            all.retain(|it| selected.contains(&it.id()));
        }
        Ok(all)
    }

    /// A change to every stack must be asked for with `--all`, and an empty selector does not ask.
    pub fn to_change(&self, live: &LiveCluster) -> Result<Vec<Manifest>, Error> {
        let selects = self.selector.as_ref().is_some_and(|it| !it.trim().is_empty());
        if self.names().is_empty() != (self.all || selects) {
            return Err(Error::Message("name the stacks, or else pass --all or -l".into()));
        }
        let stacks = self.find(live, names::VALUE_STACK, self.names())?;
        if stacks.is_empty() {
            return Err(Error::Message(self.found_none(live)));
        }
        Ok(stacks)
    }

    pub fn found_none(&self, live: &LiveCluster) -> String {
        match (&self.selector, self.after(SET_WORDS)) {
            (Some(selector), _) => {
                format!("nothing here matches {selector}; check it, or pass -n or -A")
            }
            (None, Some(_)) => "there is no ValueStackSet here; pass -n or -A".into(),
            (None, None) => self.connection.found_none(live),
        }
    }
}

pub(super) fn path(id: &ObjectId) -> String {
    Resource::known(&id.kind).path(&id.namespace, &id.name)
}

/// A hold's message ends with advice to force it, which is wrong for a hold that ends by itself.
pub fn without_advice(hold: &str) -> &str {
    hold.rsplit_once("; ").filter(|(_, end)| end.contains("force")).map_or(hold, |(wait, _)| wait)
}

/// The result is the hold's reason, and what it waits for.
pub fn hold(status: &StackStatus) -> Option<(&str, &str)> {
    let held = status.header.conditions.get(names::HELD).filter(|held| held.is_true())?;
    Some((&held.reason, without_advice(&held.message)))
}

pub fn is_suspended(object: &Json) -> bool {
    object["spec"]["suspend"] == true
}

/// This also reads the fields that a Flux source's status shares with a stack's.
pub fn status(object: &Json) -> StackStatus {
    StackStatus::deserialize(&object["status"]).unwrap_or_default()
}

/// The sources are in the order of their first use. That of the stack's Kustomization comes last.
pub fn flux_sources(stack: &ValueStack, live: &LiveCluster) -> Vec<ObjectId> {
    let mut seen = HashSet::new();
    let flux_source = |read| match read {
        Read::Source(id) if SourceKind::is_flux(&id.kind) && seen.insert(id.clone()) => Some(id),
        _ => None,
    };
    let reads_own = stack.spec.all_layers().any(|layer| layer.reads_own_source());
    let applier = flux::applied_by(&stack.metadata).filter(|_| reads_own);
    let applier = applier.and_then(|id| live.object(&id).ok()??.as_applier().ok());
    stack.reads().chain(applier.map(|it| Read::Source(it.source))).filter_map(flux_source).collect()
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
