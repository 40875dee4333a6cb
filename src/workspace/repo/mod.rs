//! A Flux repository is read as Flux's controllers would read it, with no cluster and no network.
//!
//! `roots` finds the clusters. A `cluster` settles into `unit`s, one for each Kustomization: the
//! `recipe` names the files of a source's `tree` that `kustomize` builds, and `variables` are
//! filled into the result. `releases` composes the values, and `origins` tells where each came from.

mod chart;
mod cluster;
mod generator;
mod kustomize;
mod migrate;
mod origins;
mod reach;
mod recipe;
mod releases;
mod replay;
mod roots;
mod sources;
mod stacks;
mod tree;
mod unfollowed;
mod unit;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

pub use chart::Chart;
pub use cluster::Cluster;
pub use migrate::{Migration, ReleaseResult, migrate};
pub use origins::Variable;
pub use reach::build_what_differs;
pub use releases::{Release, Releases};
pub use roots::Root;
pub use unfollowed::unfollowed_changes;

use super::disk::Earlier;
use super::local::{Checkout, StandIn};
use super::memo::Memo;
use crate::api::{Failure, Reason};
use crate::render::{Access, Engine};
use crate::values::{Node, Origin};
use kustomize::Kustomize;
use tree::Tree;
use variables::Concealer;

static UNKNOWN: LazyLock<Arc<Origin>> =
    LazyLock::new(|| Arc::new(Origin { source: "origin unknown".into(), file: String::new() }));

pub struct Options {
    /// The first checkout holds the clusters. Each stands in for the sources with its remotes' URLs.
    pub directories: Vec<PathBuf>,
    /// These stand in for the sources of their names.
    pub stand_ins: Vec<Arc<Checkout>>,
    /// These variables serve where Git has no value.
    pub variables: BTreeMap<String, String>,
    /// Without this, the variables of Secrets never enter a value.
    pub shows_secrets: bool,
    pub access: Access,
    pub engine: Arc<Engine>,
}

/// Two revisions of a repository share this, so that what has not changed is built once.
struct Shared {
    options: Options,
    kustomize: Kustomize,
    concealer: Concealer,
}

pub struct Repository {
    shared: Arc<Shared>,
    /// Each of the options' directories has the addresses of its remotes.
    checkouts: Vec<(Arc<Checkout>, Vec<String>)>,
    stand_ins: Vec<Arc<Checkout>>,
    /// The key spells out all that a tree is made from.
    trees: Memo<String, Result<Arc<Tree>, Failure>>,
}

impl Repository {
    pub fn open(options: Options) -> Result<Self, Failure> {
        let mut checkouts = Vec::new();
        for directory in options.directories.iter().cloned() {
            if !directory.is_dir() {
                let message = format!("{} is not a directory; correct --repo", directory.display());
                return Err(Failure::new(Reason::SourceNotFound, message));
            }
            // The first checkout's files are named by their paths alone.
            let name = checkouts.first().map(|_| directory.display().to_string());
            let stand_in = StandIn { name: name.unwrap_or_default(), directory };
            let remotes = remotes(&stand_in);
            checkouts.push((Arc::new(Checkout::new(stand_in)?), remotes));
        }
        let stand_ins = options.stand_ins.clone();
        let concealer = Concealer::new(options.shows_secrets)?;
        let shared = Arc::new(Shared { options, kustomize: Kustomize::default(), concealer });
        Ok(Self { shared, checkouts, stand_ins, trees: Memo::default() })
    }

    /// The result is the same repository before some changes.
    pub fn before(&self, earlier: &Earlier) -> Self {
        let checkouts = self.checkouts.iter().map(|(it, urls)| (it.before(earlier), urls.clone()));
        Self {
            shared: self.shared.clone(),
            checkouts: checkouts.collect(),
            stand_ins: self.stand_ins.iter().map(|it| it.before(earlier)).collect(),
            trees: Memo::default(),
        }
    }

    /// This counts the runs of kustomize so far, for all revisions.
    pub fn builds(&self) -> &AtomicU64 {
        &self.shared.kustomize.runs
    }

    pub fn checkouts(&self) -> impl Iterator<Item = &Arc<Checkout>> {
        self.checkouts.iter().map(|(checkout, _)| checkout).chain(&self.stand_ins)
    }

    pub fn engine(&self) -> &Engine {
        &self.options().engine
    }

    fn options(&self) -> &Options {
        &self.shared.options
    }
}

/// A directory that is no Git checkout has no remotes.
fn remotes(stand_in: &StandIn) -> Vec<String> {
    let mut git = Command::new("git");
    git.current_dir(&stand_in.directory).args(["config", "--get-regexp", r"^remote\..*\.url$"]);
    let listed = git.output().map(|output| output.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    listed.lines().filter_map(|line| Some(sources::address(line.split_once(' ')?.1))).collect()
}

/// The path's keys are joined with dots.
fn field<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('.').try_fold(node, Node::get).filter(|found| !found.is_null())
}

/// What is absent or no string is empty.
fn text<'a>(node: &'a Node, path: &str) -> &'a str {
    field(node, path).and_then(Node::as_str).unwrap_or_default()
}

/// What is absent or no list is empty.
fn items<'a>(node: &'a Node, path: &str) -> &'a [Node] {
    field(node, path).and_then(Node::as_list).unwrap_or_default()
}

fn is_set(node: &Node, path: &str) -> bool {
    field(node, path).and_then(Node::as_bool) == Some(true)
}

fn entries<'a>(node: &'a Node, path: &str) -> impl Iterator<Item = (&'a str, &'a Node)> + use<'a> {
    let map = field(node, path).and_then(Node::as_map);
    map.into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSpec, message)
}

/// This failure is no fault of the repository: something that it names is not at hand.
fn absent(message: impl Into<String>) -> Failure {
    Failure::new(Reason::SourceNotFound, message)
}
