//! Sets are expanded offline, so that their objects stand among the manifests.

use std::collections::BTreeMap;

use super::index::Index;
use super::{Entry, Local, Manifest, Reader};
use crate::api::{Failure, ObjectId, Reason, ValueStackSet, names};
use crate::plan::set::summarise;
use crate::render::set::{self, Address, Generated, Row, Written, marks};
use crate::render::{Answer, Inputs, Need};
use crate::values::Origin;
use crate::worker::trial;

/// One set may make another, or the objects of its axis.
const MOST_ROUNDS: usize = 8;

#[derive(Default)]
struct Round {
    /// Each object is kept with the set that made it.
    made: BTreeMap<Address, (ObjectId, Manifest)>,
    written: BTreeMap<ObjectId, Written>,
    failures: BTreeMap<ObjectId, Failure>,
}

impl Round {
    fn objects(&self) -> impl Iterator<Item = &serde_json::Value> {
        self.made.values().map(|(_, manifest)| &manifest.object)
    }
}

impl Local {
    /// The objects that sets make are in order of group, kind, namespace and name.
    pub fn generated(&self) -> &[Manifest] {
        &self.generated
    }

    /// A set that fails stands among the stacks as one that cannot be rendered.
    pub(super) fn expand_sets(&mut self) -> Result<(), Failure> {
        if self.manifests(names::GROUP, names::VALUE_STACK_SET).next().is_none() {
            return Ok(());
        }
        let (written, mut last) = (self.index.clone(), Round::default());
        for _ in 0..MOST_ROUNDS {
            let round = self.round(&written);
            if round.objects().eq(last.objects()) {
                let entry = |(id, failure)| (id, Entry::new(Err(failure)));
                self.stacks.extend(round.failures.into_iter().map(entry));
                self.written = round.written;
                self.generated = round.made.into_values().map(|(_, manifest)| manifest).collect();
                return Ok(());
            }
            self.index = written.clone();
            round.made.values().for_each(|(_, manifest)| self.index.replace(manifest.clone()));
            self.read_index();
            last = round;
        }
        let message = "sets keep making rows for one another; narrow their selectors";
        Err(Failure::new(Reason::DependencyCycle, message))
    }

    fn round(&self, written: &Index) -> Round {
        let mut round = Round::default();
        for same in self.index.of_kind(names::GROUP, names::VALUE_STACK_SET, None) {
            let Some(id) = same.first().map(Manifest::id) else { continue };
            let set = super::index::only(same).and_then(Manifest::decode::<ValueStackSet>);
            let failure = match set.and_then(|set| self.rows(&set)) {
                Err(failure) => Some(failure),
                Ok(rows) => {
                    let mut add = |row: &Row| {
                        let objects = row.objects.as_ref().map_err(Failure::clone)?;
                        objects.iter().try_for_each(|it| claim(&mut round, written, &id, it))
                    };
                    let failed = rows.iter().filter_map(|row| Some((row, add(row).err()?)));
                    summarise(&failed.collect::<Vec<_>>(), rows.len())
                }
            };
            round.failures.extend(failure.map(|failure| (id, failure)));
        }
        round
    }

    fn rows(&self, set: &ValueStackSet) -> Result<Vec<Row>, Failure> {
        let mut inputs = self.set_inputs(set, set::needs(set)?);
        if let Some(needs) = set::more_needs(set, &inputs)? {
            inputs = self.set_inputs(set, needs);
        }
        trial::expand(set, &inputs, &self.engine)
    }

    fn set_inputs(&self, set: &ValueStackSet, needs: Vec<Need>) -> Inputs {
        let (home, chain) = (&set.metadata.namespace, [set.id()]);
        let mut inputs = Inputs::new();
        for need in needs {
            let mut answer =
                self.answer_for(&need, Reader { namespace: home, chain: &chain, gated: true });
            // In a cluster, an object whose manifest names no namespace has one.
            if let (Need::Objects(wanted), Ok(Answer::Objects(found))) = (&need, &mut answer) {
                let namespace = wanted.namespace.as_ref().unwrap_or(home);
                for metadata in found.iter_mut().filter_map(|it| it["metadata"].as_object_mut()) {
                    metadata.entry("namespace").or_insert(namespace.as_str().into());
                }
            }
            inputs.insert(need, answer);
        }
        inputs
    }
}

/// As in a cluster, a set takes over only what names it.
fn claim(
    round: &mut Round,
    written: &Index,
    set: &ObjectId,
    new: &Generated,
) -> Result<(), Failure> {
    let address = new.address();
    let existing = written.get(&address.0, &new.id)?;
    let foreign = existing.filter(|manifest| marks::owner(&manifest.meta).as_ref() != Some(set));
    let rival = round.made.get(&address).map(|(rival, _)| rival.to_string());
    if let Some(rival) = rival.or(foreign.map(Manifest::place)) {
        let message = format!("{} is also defined by {rival}; rename one of them", new.id);
        return Err(Failure::new(Reason::OutputConflict, message));
    }
    let mut object = new.object();
    if existing.is_none() {
        object["metadata"]["annotations"][marks::CREATED] = marks::creation(set, &new.id).into();
    }
    let origin = Origin { file: new.origin.clone(), ..Origin::default() };
    let manifest = Manifest::new(object, &set.namespace, origin.into(), 0)?;
    round.written.extend(new.written.clone().map(|stack| (new.id.clone(), stack)));
    round.made.insert(address, (set.clone(), manifest));
    Ok(())
}
