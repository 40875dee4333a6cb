//! A Flux source's files come from the checkout that stands in for it, or else from the cluster.

use std::sync::Arc;

use serde_json::Value as Json;

use super::artifact::{Artifact, Tree};
use super::{Checkout, Local, Reader};
use crate::api::{Failure, ObjectId, Reason, names};
use crate::files::Pattern;
use crate::render::Source;

impl Local {
    pub(super) fn flux_source(
        &self,
        id: &ObjectId,
        patterns: &[Pattern],
        reader: Reader,
    ) -> Result<Source, Failure> {
        let manifest = self.manifest(id)?;
        let manifest = manifest.as_deref();
        let is_admitted = self.live.as_ref().is_some_and(|live| live.admits(reader.namespace, id));
        // Without the source's manifest there is no telling whether it is shared.
        if manifest.is_some() && !is_admitted || self.access.no_cross_namespace_refs {
            self.access.check(reader.namespace, id, manifest.map(|manifest| &manifest.meta))?;
        }
        let artifact = match (self.given_artifacts.get(id), self.checkout(id)) {
            (Some(artifact), _) => artifact.clone(),
            (None, Some(checkout)) => {
                self.artifacts.get(id, || self.build(checkout, id, &[]).map(Arc::new))?
            }
            (None, None) => return self.download(id, patterns, reader.namespace),
        };
        let mut limits = self.engine.limits;
        // A set's limit is on its rows, and a list cut short would lose some.
        if reader.chain.last().is_some_and(|asker| asker.kind == names::VALUE_STACK_SET) {
            limits.max_files = usize::MAX;
        }
        let (files, warnings) = artifact.files(patterns, &limits)?;
        for warning in warnings {
            self.warn(&format!("{} {warning}", id.seen_from(reader.namespace)), reader);
        }
        Ok(Source { id: id.clone(), meta: Arc::default(), revision: None, files: Arc::new(files) })
    }

    pub(super) fn checkout(&self, id: &ObjectId) -> Option<&Arc<Checkout>> {
        Checkout::best_fit(&self.checkouts, id)
    }

    fn download(&self, id: &ObjectId, patterns: &[Pattern], home: &str) -> Result<Source, Failure> {
        let Some(live) = &self.live else {
            let name = id.seen_from(home);
            let message = format!("{name} has no checkout; pass --source {}=DIR", id.name);
            return Err(Failure::new(Reason::SourceNotFound, message));
        };
        live.artifact(id, patterns)
    }

    /// `including` lists the sources whose artifacts wait for this one.
    fn build(
        &self,
        checkout: &Arc<Checkout>,
        id: &ObjectId,
        including: &[&ObjectId],
    ) -> Result<Artifact, Failure> {
        if including.contains(&id) {
            let message = format!("{id} includes itself; remove one of the includes");
            return Err(Failure::new(Reason::DependencyCycle, message));
        }
        let (manifest, including) = (self.manifest(id)?, [including, &[id]].concat());
        let spec = manifest.as_ref().map_or(&Json::Null, |manifest| &manifest.object["spec"]);
        Artifact::build(checkout, id, spec, &self.engine.limits, |other| {
            match self.checkout(other) {
                Some(checkout) => self.build(checkout, other, &including)?.to_tree(),
                None => {
                    let source = self.download(other, &[Pattern::new("**")?], &id.namespace)?;
                    Ok(Tree::from(&*source.files))
                }
            }
        })
    }
}
