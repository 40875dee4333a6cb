//! Several stacks may name one output. In a cluster, the first to write it keeps it.

use std::sync::Arc;

use super::Local;
use crate::api::{Failure, ObjectId, Reason, ValueStack, names};

impl Local {
    /// Each contested output stays with the stack that had it before a change.
    pub fn inherit_owners(&mut self, before: &Self) {
        let contested = self.writers.iter().filter(|(_, stacks)| stacks.len() > 1);
        let owner = |output: &ObjectId| Some((output.clone(), before.owner(output)?.id()));
        self.earlier_owners = contested.filter_map(|(output, _)| owner(output)).collect();
    }

    /// There is no owner if several stacks name the output and nothing shows which came first.
    fn owner(&self, output: &ObjectId) -> Option<&Arc<ValueStack>> {
        let stacks = self.writers.get(output)?;
        if let [only] = stacks.as_slice() {
            return Some(only);
        }
        let find = |name: &str| stacks.iter().find(|stack| stack.metadata.name == name);
        let by_annotation = || find(self.manifest(output).ok()??.meta.annotation(names::STACK)?);
        // The status serves a user who may not read Secrets.
        let has_published = |stack: &&Arc<ValueStack>| {
            self.stack_manifest(&stack.id()).is_some_and(|manifest| {
                let published = &manifest.object["status"]["output"];
                published["kind"] == output.kind && published["name"] == output.name
            })
        };
        by_annotation()
            .or_else(|| stacks.iter().find(has_published))
            .or_else(|| find(&self.earlier_owners.get(output)?.name))
    }

    /// The first stack that names the output stands in for an unknown owner.
    pub(super) fn writer(&self, output: &ObjectId) -> Option<&Arc<ValueStack>> {
        self.owner(output).or_else(|| self.writers.get(output)?.first())
    }

    pub(super) fn check_owner(&self, stack: &ValueStack) -> Result<(), Failure> {
        let output = stack.output_id();
        let is_rival = |other: &&Arc<ValueStack>| other.metadata.name != stack.metadata.name;
        let message = match self.owner(&output) {
            Some(owner) => Some(owner).filter(is_rival).map(|owner| {
                let (output, owner) = (output.seen_from(&output.namespace), &owner.metadata.name);
                format!("{output} belongs to the stack {owner}; pick another output.name")
            }),
            None => (self.writers.get(&output).into_iter().flatten().find(is_rival))
                .map(|it| format!("{} writes {output} too; change output.name in one", it.id())),
        };
        message.map_or(Ok(()), |message| Err(Failure::new(Reason::OutputConflict, message)))
    }
}
