//! The command line finds the Kustomization that applies a stack, or makes do without one.

use serde::Deserialize;

use super::{Local, Manifest, Reader};
use crate::api::flux::{self, Applier, KustomizationSpec};
use crate::api::{Failure, ObjectId, Reason, SourceKind, group_of, names};
use crate::render::set::marks;

impl Manifest {
    /// The manifest is that of a Flux Kustomization.
    pub fn as_applier(&self) -> Result<Applier, Failure> {
        let message = "its spec cannot be read; quote the values in postBuild.substitute";
        let spec = KustomizationSpec::deserialize(&self.object["spec"]);
        let spec = spec.map_err(|_| self.blame(Failure::new(Reason::InvalidSpec, message)))?;
        Ok(Applier::new(&self.id(), &spec))
    }
}

impl Local {
    /// The only checkout stands in for a source that has no other.
    pub(super) fn applier(&self, reader: Reader) -> Result<Option<Applier>, Failure> {
        let stack = reader.chain.last().and_then(|id| self.stack_manifest(id));
        let Some(stack) = stack.filter(|it| marks::owner(&it.meta).is_none()) else {
            return Ok(None);
        };
        let mut id = flux::applied_by(&stack.meta);
        if let (None, Some(live)) = (&id, &self.live) {
            id = live.object(&stack.id())?.and_then(|running| flux::applied_by(&running.meta));
        }
        if let Some(given) = id.as_ref().and_then(|id| self.appliers.get(id)) {
            return Ok(Some(given.clone()));
        }
        let found = self.kustomization(id.as_ref())?.map(|it| it.as_applier()).transpose()?;
        let has_files = |it: &Applier| self.live.is_some() || self.checkout(&it.source).is_some();
        let ([only], false) = (&self.checkouts[..], found.as_ref().is_some_and(has_files)) else {
            return Ok(found);
        };
        let parts = Vec::from_iter(only.stand_in.name.split('/'));
        let source = match parts[..] {
            [kind, namespace, name] => ObjectId::new(kind, namespace, name),
            [kind, name] if SourceKind::is_flux(kind) => {
                ObjectId::new(kind, reader.namespace, name)
            }
            [namespace, name] => ObjectId::new("GitRepository", namespace, name),
            _ => ObjectId::new("GitRepository", reader.namespace, &only.stand_in.name),
        };
        let unknown =
            Applier::new(&ObjectId::new(names::KUSTOMIZATION, "", ""), &Default::default());
        Ok(Some(Applier { source, ..found.unwrap_or(unknown) }))
    }

    /// A stack without Flux's labels belongs to the only Kustomization among the manifests.
    fn kustomization(&self, id: Option<&ObjectId>) -> Result<Option<Manifest>, Failure> {
        let group = group_of(flux::KUSTOMIZE_API_VERSION);
        let Some(id) = id else {
            let all =
                Vec::from_iter(self.index.of_kind(group, names::KUSTOMIZATION, None).flatten());
            return Ok(if let [only] = all[..] { Some(only.clone()) } else { None });
        };
        match (self.index.get(group, id)?, &self.live) {
            (None, Some(live)) => live.object(id),
            (written, _) => Ok(written.cloned()),
        }
    }
}
