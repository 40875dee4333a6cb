//! A stack is compared before and after, for the keys that differ and the releases that notice.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::api::{Failure, ObjectId, ValueStack, names};
use crate::cli::{consumers, manifests};
use crate::render::objects::name_of;
use crate::render::schema::Consumer;
use crate::render::{self, Rendered};
use crate::values::{self, Change, Node, Origin, Step};
use crate::workspace::local::Local;

/// A target is a stack that a change reaches, with its releases. With `--repo`, it is a release.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub id: ObjectId,
    pub releases: Vec<String>,
    /// These releases read the output, but their other values hide the change.
    pub hidden_in: Vec<String>,
    pub cluster: Option<String>,
}

pub enum Finding {
    /// A note is about the stack as a whole.
    Note(String),
    Key(Change),
}

pub type Findings = Vec<(Finding, Arc<Target>)>;

impl Target {
    pub fn new(cluster: Option<&str>, id: &ObjectId, releases: Vec<String>) -> Arc<Self> {
        let cluster = cluster.map(str::to_owned);
        Arc::new(Self { cluster, id: id.clone(), releases, hidden_in: Vec::new() })
    }
}

/// A map that comes or goes is told key by key, so that equal changes of different stacks meet.
pub fn changes(old: &Node, new: &Node) -> Vec<Change> {
    fn split(change: Change, into: &mut Vec<Change>) {
        let whole = change.old.as_ref().xor(change.new.as_ref());
        let Some(map) = whole.and_then(Node::as_map).filter(|map| !map.is_empty()) else {
            return into.push(change);
        };
        for (key, node) in map {
            let [old, new] = [&change.old, &change.new].map(|it| it.as_ref().map(|_| node.clone()));
            split(Change { path: change.path.join(Step::Key(key.clone())), old, new }, into);
        }
    }
    let mut all = Vec::new();
    values::diff(old, new).into_iter().for_each(|change| split(change, &mut all));
    all
}

/// The two sides hold one cluster's stacks after and before the change.
#[derive(Clone, Copy)]
pub struct Sides<'a> {
    pub cluster: Option<&'a str>,
    pub now: &'a Local,
    pub before: &'a Local,
    /// If this is set, `before` is the cluster, and its outputs are read instead of rendered.
    pub is_published: bool,
}

impl Sides<'_> {
    /// The comparison fails if the stack does not render now, or its published output cannot be
    /// read.
    pub fn compare(&self, id: &ObjectId) -> Result<Findings, Failure> {
        if !self.now.has_stack(id) {
            let releases =
                self.before.stack(id).and_then(|it| self.before.releases(&it.output_id()));
            let target = Target::new(self.cluster, id, names(&releases.unwrap_or_default()));
            let note = match manifests::is_set(id) {
                true => "the set failed before this change, so its stacks may seem new",
                false => "the stack is removed",
            };
            return Ok(vec![(Finding::Note(note.into()), target)]);
        }
        let (stack, rendered) = (self.now.stack(id)?, self.now.render(id)?);
        let (new, mut notes, mut is_rewritten) = (rendered.values.clone(), Vec::new(), false);
        let old = match self.earlier_output(&stack, &rendered) {
            Ok(Some((old, digest))) => {
                is_rewritten = digest != rendered.digest;
                old
            }
            Ok(None) => {
                let note =
                    if self.is_published { "there is no output yet" } else { "the stack is new" };
                notes.push(note.into());
                Node::empty_map(Arc::default())
            }
            Err(failure) if self.is_published => return Err(failure),
            Err(failure) => {
                notes.push(format!(
                    "the stack failed before this change, so no key is compared: {failure}"
                ));
                new.clone()
            }
        };
        if let Ok(earlier) = self.before.stack(id).map(|it| destination(&it))
            && earlier != destination(&stack)
        {
            notes.push(format!("the output moves from {earlier} to {}", destination(&stack)));
        }
        let changes = changes(&old, &new);
        if notes.is_empty() && changes.is_empty() {
            if !is_rewritten {
                return Ok(Vec::new());
            }
            notes.push("the output's text changes, though its values do not".into());
        }

        let releases = self.now.releases(&stack.output_id()).unwrap_or_else(|failure| {
            notes.push(format!("its releases are unknown: {}", failure.message));
            Vec::new()
        });
        let all = Target::new(self.cluster, id, names(&releases));
        let effects =
            Vec::from_iter(releases.iter().filter_map(|it| self.effect(&stack, it, &old, &new)));
        let keys = changes.into_iter().map(|change| {
            let hides =
                |(_, [old, new]): &&(&str, [Node; 2])| change.path.get(old) == change.path.get(new);
            let hidden_in = Vec::from_iter(effects.iter().filter(hides).map(|it| it.0.to_owned()));
            let mut target = all.clone();
            if !hidden_in.is_empty() {
                Arc::make_mut(&mut target).releases.retain(|name| !hidden_in.contains(name));
                Arc::make_mut(&mut target).hidden_in = hidden_in;
            }
            (Finding::Key(change), target)
        });
        Ok(notes.into_iter().map(|note| (Finding::Note(note), all.clone())).chain(keys).collect())
    }

    /// The values come with the digest of their text.
    fn earlier_output(
        &self,
        stack: &ValueStack,
        now: &Rendered,
    ) -> Result<Option<(Node, String)>, Failure> {
        let id = stack.id();
        if !self.is_published {
            let rendered =
                self.before.has_stack(&id).then(|| self.before.render(&id)).transpose()?;
            return Ok(rendered.map(|it| (it.values.clone(), it.digest.clone())));
        }
        let (output, key) = (stack.output_id(), stack.spec.output.key());
        let Some(source) = self.before.source(&output)? else { return Ok(None) };
        let Some(file) = source.files.get(key) else { return Ok(None) };
        if source.meta.annotation(names::SECRET_KEYS).is_some() {
            return Err(render::secret_keys::withheld());
        }
        // The controller shows the digest of an output only if nothing in it is secret.
        let digest = render::digest(&file.bytes);
        let is_public =
            self.now.stack_manifest(&id).is_some_and(|it| it.object["status"]["digest"] == digest);
        let origin = Arc::new(Origin { source: output.seen_from(&id.namespace), file: key.into() });
        let secret = output.kind == names::SECRET && (now.secret || !is_public);
        let values = values::parse(&file.bytes, origin, secret, self.now.engine.limits.tree())?;
        Ok(Some((values, digest)))
    }

    /// The result is what the release gives Helm with each of the two outputs, if that can be told.
    fn effect<'r>(
        &self,
        stack: &ValueStack,
        release: &'r Json,
        old: &Node,
        new: &Node,
    ) -> Option<(&'r str, [Node; 2])> {
        let consumer = Consumer::new(stack, release)?;
        let with =
            |output| Some(consumers::compose(self.now, stack, &consumer, output).ok()?.values);
        Some((name_of(release), [with(old)?, with(new)?]))
    }
}

fn names(releases: &[Json]) -> Vec<String> {
    releases.iter().map(|release| name_of(release).to_owned()).collect()
}

fn destination(stack: &ValueStack) -> String {
    let (id, output) = (stack.output_id(), &stack.spec.output);
    format!("{}/{} {} ({:?})", id.kind, id.name, output.key(), output.format)
}
