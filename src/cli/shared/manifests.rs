//! A command finds stacks and their inputs on the local disk or in a cluster.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use super::{Error, connection, excerpt, hints, progress, streams};
use crate::api::{Failure, ObjectId, names};
use crate::cli::Outcome;
use crate::render::{Access, Engine, Limits};
use crate::workspace::disk::Earlier;
use crate::workspace::live::LiveCluster;
use crate::workspace::local::manifests::Loader;
use crate::workspace::local::{Checkout, Local, Manifest, StandIn};

pub const CACHE_BYTES: u64 = 512 << 20;

#[derive(clap::Args)]
#[group(id = "manifest-args")]
#[command(about = None, long_about = None)]
pub struct Args {
    /// Files or directories with stacks and the cluster objects that they name; - is standard input.
    /// With none, the cluster is read
    #[arg(value_name = "MANIFEST")]
    pub manifests: Vec<PathBuf>,
    /// A directory that stands in for a Flux source. NAME may be led by Kind/, namespace/ or both
    #[arg(long = "source", value_name = "NAME=DIR")]
    pub sources: Vec<StandIn>,
    /// Only the stack of this name, or namespace/name
    #[arg(long, value_name = "NAME")]
    pub stack: Option<String>,
    /// What to do about a Secret, a decryption key or a variable that is not at hand
    #[arg(long, value_enum, default_value = "fail")]
    missing: Missing,
    #[command(flatten)]
    hints: hints::Args,
    #[command(flatten)]
    pub access: Access,
    #[command(flatten)]
    connection: connection::Args,
    #[command(flatten)]
    limits: Limits,
    #[arg(skip)]
    pub shows_secrets: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Missing {
    /// Stop with an error
    Fail,
    /// Go on without it, and name what is left out
    Skip,
}

/// A session holds what a command's stacks are read from. `diff` makes several [`Local`]s of one.
pub struct Session<'a> {
    pub args: &'a Args,
    pub engine: Arc<Engine>,
    pub checkouts: Vec<Arc<Checkout>>,
    pub live: Option<Arc<LiveCluster>>,
}

impl Args {
    pub fn engine(&self) -> Arc<Engine> {
        let mut engine = Engine::new(self.limits, CACHE_BYTES);
        engine.skip_missing = self.missing == Missing::Skip;
        engine.masks_secrets = !self.shows_secrets;
        engine.surprises = self.hints.collector();
        Arc::new(engine)
    }

    pub fn open(&self, reads_cluster: bool) -> Result<Session<'_>, Error> {
        let live = reads_cluster.then(|| self.connection.connect(&self.limits)).transpose();
        let live = live.map_err(|error| match self.manifests.as_slice() {
            [] => {
                Error::Message(format!("{error}, or name the manifests: a file, a directory or -"))
            }
            _ => error,
        })?;
        Ok(Session {
            args: self,
            engine: self.engine(),
            checkouts: checkouts(&self.sources)?,
            live: live.map(Arc::new),
        })
    }

    /// `command` runs on the manifests or, if there are none, on the cluster.
    pub fn with_stacks(&self, command: impl FnOnce(&Session, &Local) -> Outcome) -> Outcome {
        let session = self.open(self.manifests.is_empty())?;
        let manifests = session.manifests(&self.manifests, &Earlier::default())?;
        let local = session.local(manifests, session.checkouts.clone())?;
        let status = command(&session, &local)?;
        session.warn([&local]);
        Ok(status)
    }

    pub fn is_wanted(&self, id: &ObjectId) -> bool {
        self.stack.as_ref().is_none_or(|wanted| is_named(id, wanted))
    }
}

/// The user writes a name, or `namespace/name`.
pub(super) fn is_named(id: &ObjectId, written: &str) -> bool {
    id.name == written || address(id) == written
}

pub fn is_set(id: &ObjectId) -> bool {
    id.kind == names::VALUE_STACK_SET
}

pub fn checkouts(stand_ins: &[StandIn]) -> Result<Vec<Arc<Checkout>>, Failure> {
    stand_ins.iter().map(|stand_in| Checkout::new(stand_in.clone()).map(Arc::new)).collect()
}

impl Session<'_> {
    /// With no `paths`, the cluster's stacks take the place of manifests.
    pub fn manifests(
        &self,
        paths: &[PathBuf],
        earlier: &Earlier,
    ) -> Result<Vec<Manifest>, Failure> {
        let connection = &self.args.connection;
        if let ([], Some(live)) = (paths, &self.live) {
            let named = self.args.stack.as_ref().and_then(|stack| stack.split_once('/'));
            return live.stacks(named.map_or(connection.scope(live), |(namespace, _)| namespace));
        }
        let default_namespace = connection.home(self.live.as_deref());
        Loader { default_namespace, earlier, surprises: self.engine.surprises.as_ref() }.load(paths)
    }

    pub fn local(
        &self,
        manifests: Vec<Manifest>,
        checkouts: Vec<Arc<Checkout>>,
    ) -> Result<Local, Failure> {
        let (access, engine) = (self.args.access.clone(), self.engine.clone());
        Local::new(manifests, checkouts, self.live.clone(), access, engine)
    }

    /// `--stack` narrows the stacks, and it is an error if none is left.
    pub fn pick<'a>(
        &self,
        all: impl Iterator<Item = &'a ObjectId>,
    ) -> Result<Vec<ObjectId>, Error> {
        let all = Vec::from_iter(all.cloned().collect::<BTreeSet<_>>());
        let mut picked = Vec::from_iter(all.iter().filter(|id| self.args.is_wanted(id)).cloned());
        if picked.is_empty() {
            // A set is listed only if it fails, and that may be why the stack is missing.
            picked.extend(all.iter().filter(|id| is_set(id)).cloned());
        }
        if !picked.is_empty() {
            return Ok(picked);
        }
        let listed = self.live.as_ref().filter(|_| self.args.manifests.is_empty());
        Err(Error::Message(match (&self.args.stack, listed) {
            (Some(wanted), _) if !all.is_empty() => {
                format!("no stack is named {wanted}; there are {}", list(&all))
            }
            (Some(wanted), Some(_)) if wanted.contains('/') => {
                format!("no stack is named {wanted}")
            }
            (_, Some(live)) => self.args.connection.found_none(live),
            (_, None) => "found no ValueStack; name the files that hold one".to_owned(),
        }))
    }

    /// The stacks must have been rendered.
    pub fn warn<'a>(&self, locals: impl IntoIterator<Item = &'a Local>) {
        for checkout in self.checkouts.iter().filter(|checkout| !checkout.is_used()) {
            streams::warn(format_args!("no stack read the source {}", checkout.stand_in.name));
        }
        let warnings: BTreeSet<String> = locals.into_iter().flat_map(Local::warnings).collect();
        warnings.iter().for_each(streams::warn);
        hints::report(&self.engine);
    }
}

pub struct Failed<'a> {
    pub cluster: Option<&'a str>,
    pub local: &'a Local,
    pub id: &'a ObjectId,
    pub error: Error,
}

/// Each failure comes with the line to blame. One that many stacks share is told once.
pub fn report_failures(failures: &[Failed]) {
    const FEW: usize = 3;
    let mut alike: HashMap<String, usize> = HashMap::new();
    failures.iter().for_each(|failed| *alike.entry(failed.error.to_string()).or_default() += 1);
    for Failed { cluster, local, id, error } in failures {
        let message = error.to_string();
        let others = match alike.get(&message).copied() {
            None => continue,
            Some(..=FEW) => String::new(),
            Some(all) => {
                alike.remove(&message);
                format!(" and {} other stacks", all - 1)
            }
        };
        let excerpt = error
            .line()
            .and_then(|line| excerpt::among(line, &local.inputs_at_failure(id), &id.namespace));
        let cluster = cluster.map(|name| format!("{name}: ")).unwrap_or_default();
        streams::error(format_args!("{cluster}{id}{others}: {message}"), excerpt);
    }
}

/// Failures are reported here. The caller gets the other results, and whether there was a failure.
pub fn for_each<R: Send>(
    local: &Local,
    ids: &[ObjectId],
    work: impl Fn(&ObjectId) -> Result<R, Error> + Sync,
) -> (Vec<R>, bool) {
    let (mut good, mut failures) = (Vec::new(), Vec::new());
    for (id, result) in ids.iter().zip(progress::map("rendering", ids, work)) {
        match result {
            Ok(result) => good.push(result),
            Err(error) => failures.push(Failed { cluster: None, local, id, error }),
        }
    }
    report_failures(&failures);
    (good, !failures.is_empty())
}

pub fn address(id: &ObjectId) -> String {
    format!("{}/{}", id.namespace, id.name)
}

/// A message names only the first few stacks.
pub fn list(ids: &[ObjectId]) -> String {
    const SHOWN: usize = 10;
    let more = (ids.len() > SHOWN).then(|| format!("and {} more", ids.len() - SHOWN));
    ids.iter().take(SHOWN).map(address).chain(more).collect::<Vec<_>>().join(", ")
}
