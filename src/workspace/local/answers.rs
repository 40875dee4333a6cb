//! Each need of a render is answered from the manifests, or else from the cluster.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value as Json;

use super::{Local, Manifest, Reader, index};
use crate::api::{
    Failure, LabelSelector, Meta, Object, ObjectId, ObjectsRef, Reason, SourceKind, ValueLayerSpec,
    ValueStack, credential, flux, group_of, names,
};
use crate::files::{File, Files};
use crate::render::objects::name_of;
use crate::render::{Answer, Need, Source, source_from_object};
use crate::values::PLACEHOLDER;

const FLUX_SOURCES: &str = "source.toolkit.fluxcd.io";

fn group_of_source(kind: &str) -> &'static str {
    match kind {
        names::CONFIG_MAP | names::SECRET => "",
        names::VALUE_LAYER => names::GROUP,
        _ => FLUX_SOURCES,
    }
}

/// A ConfigMap, Secret or ValueLayer comes from one of these.
enum Provider<'a> {
    Manifest(Box<Cow<'a, Manifest>>),
    Output(&'a ValueStack),
    /// This object will generate the Secret.
    Generator(&'a Manifest, &'static credential::Kind),
}

impl Provider<'_> {
    fn meta(&self) -> Meta {
        match self {
            Self::Manifest(manifest) => manifest.meta.clone(),
            Self::Generator(Manifest { meta, .. }, _) => Meta {
                name: meta.name.clone(),
                namespace: meta.namespace.clone(),
                ..Meta::default()
            },
            Self::Output(stack) => {
                let (id, output) = (stack.output_id(), stack.spec.output.clone());
                Meta {
                    name: id.name.clone(),
                    namespace: id.namespace.clone(),
                    labels: output.labels.into_iter().collect(),
                    annotations: output.annotations.into_iter().collect(),
                    ..Meta::default()
                }
            }
        }
    }
}

impl Local {
    pub(super) fn answer_for(&self, need: &Need, reader: Reader) -> Result<Answer, Failure> {
        match need {
            Need::Source { id, patterns } if SourceKind::is_flux(&id.kind) => {
                Ok(Answer::Sources(vec![self.flux_source(id, patterns, reader)?]))
            }
            Need::Source { id, .. } => Ok(Answer::Sources(Vec::from_iter(self.named(id, reader)?))),
            Need::Selection { kinds, namespace, selector } => {
                self.selection(kinds, namespace, selector, reader).map(Answer::Sources)
            }
            Need::Objects(wanted) => self.objects(wanted, reader).map(Answer::Objects),
            Need::Applier => {
                let applier = self.applier(reader)?.map(|it| serde_json::json!(it));
                Ok(Answer::Objects(Vec::from_iter(applier)))
            }
            // Of an object that is not at hand, there is no telling whether it is shared.
            Need::Variables(id) if self.live.is_none() && self.provider(id)?.is_none() => {
                Ok(Answer::Sources(Vec::new()))
            }
            Need::Variables(id) => Ok(Answer::Sources(Vec::from_iter(self.named(id, reader)?))),
            Need::Releases(output) => self.releases(output).map(Answer::Objects),
            Need::ReleaseInput(id) => {
                // What cannot be had here counts as absent; a stack that writes it has its own error.
                let found = self.named(id, Reader { chain: &[], gated: false, ..reader });
                Ok(Answer::Sources(Vec::from_iter(found.ok().flatten())))
            }
        }
    }

    /// These HelmReleases name the output. A manifest counts for more than the cluster's object.
    pub fn releases(&self, output: &ObjectId) -> Result<Vec<Json>, Failure> {
        let group = group_of(flux::HELM_API_VERSION);
        let mut releases = Vec::new();
        for id in self.consumers.get(output).into_iter().flatten() {
            releases.extend(self.index.get(group, id)?.map(|release| release.object.clone()));
        }
        if let Some(live) = &self.live {
            let running = live.consumers(output)?.into_iter();
            let others = running.filter(|it| matches!(self.index.get(group, &it.id()), Ok(None)));
            releases.extend(others.map(|release| release.object));
        }
        Ok(releases)
    }

    /// The cluster's object serves for a source that has no manifest.
    pub(super) fn manifest(&self, id: &ObjectId) -> Result<Option<Cow<'_, Manifest>>, Failure> {
        let written = self.index.get(group_of_source(&id.kind), id)?;
        let (None, Some(live)) = (written, &self.live) else {
            return Ok(written.map(Cow::Borrowed));
        };
        let may_skip = self.engine.skip_missing && id.kind == names::SECRET;
        match live.object(id) {
            Err(failure) if may_skip && failure.reason == Reason::AccessDenied => Ok(None),
            found => Ok(found?.map(Cow::Owned)),
        }
    }

    /// A stack's output counts for more than a manifest of it, which may be old. In a cluster, a
    /// suspended stack's output stays as it is.
    fn provider(&self, id: &ObjectId) -> Result<Option<Provider<'_>>, Failure> {
        match self.writer(id).filter(|stack| self.live.is_none() || !stack.spec.suspend) {
            Some(stack) => Ok(Some(Provider::Output(stack))),
            None => match self.manifest(id)? {
                None if id.kind == names::SECRET => self.generator(id),
                manifest => Ok(manifest.map(Box::new).map(Provider::Manifest)),
            },
        }
    }

    fn generator(&self, secret: &ObjectId) -> Result<Option<Provider<'_>>, Failure> {
        for kind in credential::KINDS {
            let id = ObjectId::new(kind.name, &secret.namespace, &secret.name);
            if let Some(manifest) = self.index.get(names::GROUP, &id)? {
                return Ok(Some(Provider::Generator(manifest, kind)));
            }
        }
        Ok(None)
    }

    fn named(&self, id: &ObjectId, reader: Reader) -> Result<Option<Source>, Failure> {
        let provider = self.provider(id)?;
        if provider.is_some() || !(self.engine.skip_missing && id.kind == names::SECRET) {
            let meta = provider.as_ref().map(Provider::meta);
            self.access.check(reader.namespace, id, meta.as_ref())?;
        }
        Ok(provider.map(|provider| self.open(id, &provider, reader)).transpose()?.flatten())
    }

    fn selection(
        &self,
        kinds: &[SourceKind],
        namespace: &str,
        selector: &LabelSelector,
        reader: Reader,
    ) -> Result<Vec<Source>, Failure> {
        let mut ids = BTreeSet::new();
        for kind in kinds.iter().map(|kind| kind.as_str()) {
            let written =
                self.index.of_kind(group_of_source(kind), kind, Some(namespace)).flatten();
            let written = written.filter(|manifest| selector.matches(&manifest.meta.labels));
            ids.extend(written.map(Manifest::id).filter(|id| !self.writers.contains_key(id)));
            ids.extend(self.outputs(kind, namespace, selector, reader).cloned());
            if let Some(live) = &self.live {
                let is_written = |id: &ObjectId| {
                    self.writers.contains_key(id)
                        || !matches!(self.index.get(group_of_source(kind), id), Ok(None))
                };
                let running = live.list(kind, namespace, selector)?;
                ids.extend(running.iter().map(Manifest::id).filter(|id| !is_written(id)));
            }
        }
        // Access is judged before any content is read, so that what is not shared cannot fail.
        let mut matches = Vec::new();
        for id in ids {
            let meta =
                Arc::new(self.provider(&id)?.map(|provider| provider.meta()).unwrap_or_default());
            matches.push(Source { id, meta, revision: None, files: Arc::default() });
        }
        let visible = self.access.visible(reader.namespace, namespace, matches)?;
        visible.iter().filter_map(|source| self.named(&source.id, reader).transpose()).collect()
    }

    /// A selector never matches the reader's own output.
    fn outputs<'a>(
        &'a self,
        kind: &'a str,
        namespace: &'a str,
        selector: &'a LabelSelector,
        reader: Reader<'a>,
    ) -> impl Iterator<Item = &'a ObjectId> {
        let is_match = move |stack: &Arc<ValueStack>| {
            selector.matches(&stack.spec.output.labels.clone().into_iter().collect())
                && reader.chain.last() != Some(&stack.id())
        };
        (self.writers.range(ObjectId::new(kind, namespace, "")..))
            .take_while(move |(id, _)| id.kind == kind && id.namespace == namespace)
            .filter(move |(_, stacks)| stacks.iter().any(is_match))
            .map(|(id, _)| id)
    }

    /// The result is `None` for an encrypted manifest that is skipped.
    fn open(
        &self,
        id: &ObjectId,
        provider: &Provider,
        reader: Reader,
    ) -> Result<Option<Source>, Failure> {
        let files = match provider {
            Provider::Output(stack) => {
                let file = File::new(self.output_text(stack, reader)?);
                Arc::new(Files::from_iter([(stack.spec.output.key().to_owned(), file)]))
            }
            Provider::Generator(manifest, kind) => {
                let spec = manifest.decode::<Object<Json, ()>>()?.spec;
                kind.spec(spec).map_err(|failure| manifest.blame(failure))?;
                let name = manifest.id().seen_from(reader.namespace);
                let what = format!("the value of {name}; a placeholder stands for it");
                self.leave_out(&what, reader);
                let files = kind.keys.iter().map(|key| ((*key).to_owned(), File::new(PLACEHOLDER)));
                Arc::new(files.collect())
            }
            Provider::Manifest(manifest) if !self.is_readable(manifest, reader)? => {
                return Ok(None);
            }
            Provider::Manifest(manifest) => {
                if id.kind == names::VALUE_LAYER {
                    manifest.decode::<Object<ValueLayerSpec, ()>>()?;
                }
                let source = source_from_object(&id.kind, manifest.object.clone());
                source.map_err(|failure| manifest.blame(failure))?.files
            }
        };
        Ok(Some(Source { id: id.clone(), meta: Arc::new(provider.meta()), revision: None, files }))
    }

    fn output_text(&self, stack: &ValueStack, reader: Reader) -> Result<String, Failure> {
        let rendered = self.render_for(&stack.id(), reader.chain, reader.gated);
        let rendered =
            rendered.map_err(|failure| failure.at(stack.id().seen_from(reader.namespace)))?;
        Ok(rendered.text.clone())
    }

    /// Flux decrypts a manifest before the cluster sees it, with a key that is not at hand here.
    fn is_readable(&self, manifest: &Manifest, reader: Reader) -> Result<bool, Failure> {
        if !manifest.is_encrypted {
            return Ok(true);
        }
        let name = manifest.id().seen_from(reader.namespace);
        if self.engine.skip_missing {
            self.leave_out(&name, reader);
            return Ok(false);
        }
        let message = format!(
            "the manifest of {name} is encrypted; pass it through sops -d, or use --missing skip"
        );
        Err(manifest.blame(Failure::new(Reason::DecryptionFailed, message)))
    }

    fn objects(&self, wanted: &ObjectsRef, reader: Reader) -> Result<Vec<Json>, Failure> {
        let namespace = wanted.namespace.as_deref().unwrap_or(reader.namespace);
        let group = group_of(&wanted.api_version);
        let selector = wanted.selector.clone().unwrap_or_default();
        let is_named = |name: &str| wanted.name.as_deref().is_none_or(|wanted| wanted == name);
        let outputs = self.outputs(&wanted.kind, namespace, &selector, reader);
        let outputs: Vec<&ObjectId> =
            outputs.filter(|id| group.is_empty() && is_named(&id.name)).collect();

        // A manifest without a namespace may be of a kind that has none.
        let is_match = |manifest: &Manifest| {
            is_named(&manifest.meta.name)
                && (manifest.meta.namespace == namespace
                    || manifest.object["metadata"]["namespace"].is_null())
                && selector.matches(&manifest.meta.labels)
                && !outputs.contains(&&manifest.id())
        };
        let mut found = Vec::new();
        for same in
            self.index.of_kind(group, &wanted.kind, None).filter(|same| same.iter().any(is_match))
        {
            let manifest = index::only(same)?;
            if self.is_readable(manifest, reader)? {
                found.push(manifest.object.clone());
            }
        }
        for stack in outputs.iter().filter_map(|id| self.writer(id)) {
            found.push(serde_json::json!({
                "apiVersion": wanted.api_version,
                "kind": wanted.kind,
                "metadata": Provider::Output(stack).meta(),
                "data": {stack.spec.output.key(): self.output_text(stack, reader)?},
            }));
        }
        if let Some(live) = &self.live {
            let written: BTreeSet<String> = found.iter().map(|it| name_of(it).to_owned()).collect();
            let running = live.objects(wanted, namespace)?.into_iter();
            found.extend(running.filter(|object| !written.contains(name_of(object))));
        }
        Ok(found)
    }
}
