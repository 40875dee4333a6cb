//! Stacks are rendered from manifests and checkouts, and from a cluster for what those lack.

mod answers;
mod applier;
pub(super) mod artifact;
mod checkout;
mod ignore;
mod index;
pub mod manifests;
mod owners;
mod sets;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub use checkout::{Checkout, StandIn};
pub use manifests::Manifest;

use super::live::LiveCluster;
use super::memo::Memo;
use crate::api::rollout::RolloutPolicy;
use crate::api::{Failure, ObjectId, Reason, ValueStack, flux, group_of, names};
use crate::render::set::Written;
use crate::render::{Access, Answer, Engine, Inputs, Need, Rendered, Source, Step};
use crate::worker::trial;
use artifact::Artifact;
use index::Index;

/// Each stack on another's output takes some of the call stack.
const LONGEST_CHAIN: usize = 100;

pub struct Local {
    pub engine: Arc<Engine>,
    access: Access,
    checkouts: Vec<Arc<Checkout>>,
    artifacts: Memo<ObjectId, Result<Arc<Artifact>, Failure>>,
    /// These count for more than a checkout.
    given_artifacts: BTreeMap<ObjectId, Arc<Artifact>>,
    /// These count for more than the manifests of their Kustomizations.
    pub(super) appliers: BTreeMap<ObjectId, flux::Applier>,
    live: Option<Arc<LiveCluster>>,
    index: Index,
    stacks: BTreeMap<ObjectId, Entry>,
    /// These stacks name each output. More than one is a conflict.
    writers: BTreeMap<ObjectId, Vec<Arc<ValueStack>>>,
    /// These stacks had the contested outputs before the change that `diff` looks at.
    earlier_owners: BTreeMap<ObjectId, ObjectId>,
    /// These HelmReleases name each object in `valuesFrom`.
    consumers: BTreeMap<ObjectId, BTreeSet<ObjectId>>,
    warnings: Mutex<BTreeSet<String>>,
    generated: Vec<Manifest>,
    /// Each stack that a set made is kept with the lines of its template.
    written: BTreeMap<ObjectId, Written>,
    inputs_at_failure: Mutex<BTreeMap<ObjectId, Inputs>>,
}

struct Entry {
    stack: Result<Arc<ValueStack>, Failure>,
    rendered: OnceLock<Result<Arc<Rendered>, Failure>>,
    ungated: OnceLock<Result<Arc<Rendered>, Failure>>,
}

impl Entry {
    fn new(stack: Result<Arc<ValueStack>, Failure>) -> Self {
        Self { stack, rendered: OnceLock::new(), ungated: OnceLock::new() }
    }
}

/// A reader is a namespace and the stacks that wait for the answer, the asking one last.
#[derive(Clone, Copy)]
struct Reader<'a> {
    namespace: &'a str,
    chain: &'a [ObjectId],
    /// A stack that is read for another's gate need not pass its schema, or two that feed one
    /// release would wait for each other.
    gated: bool,
}

impl Local {
    pub fn new(
        manifests: Vec<Manifest>,
        checkouts: Vec<Arc<Checkout>>,
        live: Option<Arc<LiveCluster>>,
        access: Access,
        engine: Arc<Engine>,
    ) -> Result<Self, Failure> {
        Self::with_artifacts(manifests, checkouts, BTreeMap::new(), live, access, engine)
    }

    pub(super) fn with_artifacts(
        manifests: Vec<Manifest>,
        checkouts: Vec<Arc<Checkout>>,
        given_artifacts: BTreeMap<ObjectId, Arc<Artifact>>,
        live: Option<Arc<LiveCluster>>,
        access: Access,
        engine: Arc<Engine>,
    ) -> Result<Self, Failure> {
        let mut local = Self {
            given_artifacts,
            appliers: BTreeMap::new(),
            engine,
            access,
            checkouts,
            artifacts: Memo::default(),
            live,
            index: Index::default(),
            stacks: BTreeMap::new(),
            writers: BTreeMap::new(),
            earlier_owners: BTreeMap::new(),
            consumers: BTreeMap::new(),
            warnings: Mutex::default(),
            inputs_at_failure: Mutex::default(),
            generated: Vec::new(),
            written: BTreeMap::new(),
        };
        manifests.into_iter().for_each(|manifest| local.index.insert(manifest));
        local.read_index();
        local.expand_sets()?;
        Ok(local)
    }

    /// What was rendered from an earlier index is forgotten.
    fn read_index(&mut self) {
        self.stacks.clear();
        self.artifacts = Memo::default();
        self.consumers.clear();
        let group = group_of(flux::HELM_API_VERSION);
        for release in self.index.of_kind(group, names::HELM_RELEASE, None).flatten() {
            for input in release.values_from() {
                self.consumers.entry(input).or_default().insert(release.id());
            }
        }
        self.writers.clear();
        for same in self.index.of_kind(names::GROUP, names::VALUE_STACK, None) {
            let stack = index::only(same).and_then(Manifest::decode::<ValueStack>).map(Arc::new);
            if let Ok(stack) = &stack {
                self.writers.entry(stack.output_id()).or_default().push(stack.clone());
            }
            let id = same.first().map(Manifest::id);
            self.stacks.extend(id.map(|id| (id, Entry::new(stack))));
        }
    }

    /// The manifests are in order of namespace and name. The core group is "".
    fn manifests<'a>(
        &'a self,
        group: &'a str,
        kind: &'a str,
    ) -> impl Iterator<Item = Result<&'a Manifest, Failure>> {
        self.index.of_kind(group, kind, None).map(index::only)
    }

    /// The ids are in order of namespace and name, and include those of invalid stacks.
    pub fn stack_ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.stacks.keys()
    }

    pub fn stack_manifest(&self, id: &ObjectId) -> Option<&Manifest> {
        self.index.get(names::GROUP, id).ok()?
    }

    /// The policies of the manifests come first, then the cluster's others if they can be listed.
    pub fn policies(&self) -> Vec<Result<RolloutPolicy, Failure>> {
        let list =
            |it: &Arc<LiveCluster>| it.list(names::ROLLOUT_POLICY, "", &Default::default()).ok();
        let listed = self.live.as_ref().and_then(list).unwrap_or_default();
        let own = Vec::from_iter(self.manifests(names::GROUP, names::ROLLOUT_POLICY));
        let is_other = |it: &&Manifest| own.iter().flatten().all(|own| own.id() != it.id());
        let others = Vec::from_iter(listed.iter().filter(is_other).map(Ok));
        own.into_iter().chain(others).map(|it| it?.decode()).collect()
    }

    pub fn has_stack(&self, id: &ObjectId) -> bool {
        self.stacks.contains_key(id)
    }

    pub fn stack(&self, id: &ObjectId) -> Result<Arc<ValueStack>, Failure> {
        self.entry(id)?.stack.clone()
    }

    /// The stacks whose outputs it reads are rendered first. Results are kept.
    pub fn render(&self, id: &ObjectId) -> Result<Arc<Rendered>, Failure> {
        self.render_for(id, &[], true)
    }

    /// The need is answered as for a stack in `namespace`.
    pub fn answer(&self, need: &Need, namespace: &str) -> Result<Answer, Failure> {
        self.answer_for(need, Reader { namespace, chain: &[], gated: true })
    }

    /// The result is `None` for a ConfigMap or Secret that is absent.
    pub fn source(&self, id: &ObjectId) -> Result<Option<Source>, Failure> {
        let need = Need::Source { id: id.clone(), patterns: Vec::new() };
        let Answer::Sources(found) = self.answer(&need, &id.namespace)? else { return Ok(None) };
        Ok(found.into_iter().next())
    }

    /// What a stack had read when it failed shows the line to blame.
    pub fn inputs_at_failure(&self, id: &ObjectId) -> Inputs {
        self.inputs_at_failure.lock().get(id).cloned().unwrap_or_default()
    }

    /// The warnings tell of what was left out so far, and of what the schema gate noticed.
    pub fn warnings(&self) -> BTreeSet<String> {
        self.warnings.lock().clone()
    }

    fn entry(&self, id: &ObjectId) -> Result<&Entry, Failure> {
        let absent = || Failure::new(Reason::SourceNotFound, format!("the manifests hold no {id}"));
        self.stacks.get(id).ok_or_else(absent)
    }

    fn render_for(
        &self,
        id: &ObjectId,
        waiting: &[ObjectId],
        gated: bool,
    ) -> Result<Arc<Rendered>, Failure> {
        let entry = self.entry(id)?;
        let result = if gated { &entry.rendered } else { &entry.ungated };
        if let Some(known) = result.get() {
            return known.clone();
        }
        let chain: Vec<ObjectId> = waiting.iter().chain([id]).cloned().collect();
        if waiting.contains(id) {
            let cycle = chain.iter().skip_while(|link| *link != id).map(|link| link.name.as_str());
            let cycle = cycle.collect::<Vec<_>>().join(" -> ");
            let message =
                format!("stacks read each other's outputs ({cycle}); remove one of these layers");
            return Err(Failure::new(Reason::DependencyCycle, message));
        }
        if chain.len() > LONGEST_CHAIN {
            let message =
                format!("more than {LONGEST_CHAIN} stacks are built on one another; join some");
            return Err(Failure::new(Reason::LimitExceeded, message));
        }
        // This runs outside `get_or_init`, where two threads that enter one cycle would wait for
        // each other.
        let rendered = entry.stack.clone().and_then(|mut stack| {
            if !gated {
                Arc::make_mut(&mut stack).spec.schema = None;
            }
            self.rounds(&stack, &chain, gated).map_err(|failure| match self.written.get(id) {
                Some(written) => written.locate(failure),
                None => failure,
            })
        });
        result.get_or_init(|| rendered.map(Arc::new)).clone()
    }

    fn rounds(
        &self,
        stack: &ValueStack,
        chain: &[ObjectId],
        gated: bool,
    ) -> Result<Rendered, Failure> {
        self.check_owner(stack)?;
        let reader = Reader { namespace: &stack.metadata.namespace, chain, gated };
        let mut inputs = Inputs::new();
        loop {
            let step = trial::render(stack, &inputs, &self.engine);
            if step.is_err() {
                self.inputs_at_failure.lock().insert(stack.id(), std::mem::take(&mut inputs));
            }
            match step? {
                Step::Needs(needs) => inputs.extend(needs.into_iter().map(|need| {
                    let answer = self.answer_for(&need, reader);
                    (need, answer)
                })),
                Step::Done(mut rendered) => {
                    if let Some(written) = self.written.get(&stack.id()) {
                        written.relocate(stack, &mut rendered);
                    }
                    rendered.left_out.iter().for_each(|what| self.leave_out(what, reader));
                    rendered.warnings.iter().for_each(|warning| self.warn(warning, reader));
                    return Ok(rendered);
                }
            }
        }
    }

    fn leave_out(&self, what: &str, reader: Reader) {
        self.warn(&format!("left out {what}"), reader);
    }

    fn warn(&self, warning: &str, reader: Reader) {
        let whose = reader.chain.last().map(|stack| format!("{stack}: ")).unwrap_or_default();
        self.warnings.lock().insert(format!("{whose}{warning}"));
    }
}
