//! What a stack or a set reads. Rendering, the command line and the collection of unused outputs
//! all take the answer from here.

use serde::{Deserialize, Serialize};

use super::{
    LabelSelector, Layer, ObjectId, ObjectsRef, Pairs, SourceKind, ValueStack, ValueStackSet, names,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Read {
    /// A Flux source, ConfigMap, Secret or ValueLayer, by its name.
    Source(ObjectId),
    /// The ConfigMaps, Secrets or ValueLayers with these labels.
    Selection { kinds: Vec<SourceKind>, namespace: String, selector: LabelSelector },
    /// Objects of any kind. The reference names its namespace.
    Objects(ObjectsRef),
}

impl Read {
    fn objects(reference: &ObjectsRef, home: &str) -> Self {
        let namespace = reference.namespace.clone().or_else(|| Some(home.to_owned()));
        Self::Objects(ObjectsRef { namespace, ..reference.clone() })
    }

    pub fn selector(&self) -> Option<&LabelSelector> {
        match self {
            Self::Source(_) => None,
            Self::Selection { selector, .. } => Some(selector),
            Self::Objects(reference) => reference.selector.as_ref(),
        }
    }

    /// Whether it reads the object, given the right labels.
    pub fn may_cover(&self, id: &ObjectId) -> bool {
        match self {
            Self::Source(source) => source == id,
            Self::Selection { kinds, namespace, .. } => {
                *namespace == id.namespace && kinds.iter().any(|kind| kind.as_str() == id.kind)
            }
            Self::Objects(ObjectsRef { kind, namespace, name, .. }) => {
                (kind, namespace.as_ref()) == (&id.kind, Some(&id.namespace))
                    && name.as_ref().is_none_or(|name| *name == id.name)
            }
        }
    }

    pub fn covers(&self, id: &ObjectId, labels: &Pairs) -> bool {
        self.may_cover(id) && self.selector().is_none_or(|selector| selector.matches(labels))
    }
}

impl Layer {
    /// It is `None` for inline values, and for a layer that reads its Kustomization's source.
    pub fn read(&self, home: &str) -> Option<Read> {
        let selection = self.source_selector.as_ref().map(|selector| Read::Selection {
            kinds: selector.kinds().to_vec(),
            namespace: selector.namespace.as_deref().unwrap_or(home).to_owned(),
            selector: selector.labels(),
        });
        let source = self.source_ref.as_ref().map(|source| Read::Source(source.id(home)));
        source.or(selection).or_else(|| Some(Read::objects(self.objects.as_ref()?, home)))
    }
}

impl ValueStack {
    /// The reads of the variables, the layers, the decryption key and the schema, in that order.
    pub fn reads(&self) -> impl Iterator<Item = Read> {
        let home = &self.metadata.namespace;
        let schema = self.spec.schema.as_ref().map(|schema| schema.source_ref.id(home));
        let others = self.key_secret().into_iter().chain(schema).map(Read::Source);
        self.spec.all_layers().filter_map(|layer| layer.read(home)).chain(others)
    }

    /// Whether the source or the variables of its Kustomization are among its inputs.
    pub fn reads_applier(&self) -> bool {
        self.spec.all_layers().any(|layer| layer.reads_own_source() || layer.substitute)
    }

    pub fn substitutes(&self) -> bool {
        self.spec.all_layers().any(|layer| layer.substitute)
    }

    pub fn key_secret(&self) -> Option<ObjectId> {
        let secret = &self.spec.decryption.as_ref()?.secret_ref;
        let namespace = secret.namespace.as_ref().unwrap_or(&self.metadata.namespace);
        Some(ObjectId::new(names::SECRET, namespace, &secret.name))
    }
}

impl ValueStackSet {
    /// The reads of the axes and of `resourcesFrom`.
    pub fn reads(&self) -> impl Iterator<Item = Read> {
        let home = &self.metadata.namespace;
        let objects = self.spec.matrix.iter().filter_map(|axis| axis.objects.as_ref());
        let sources = self.spec.source_refs().map(|source| Read::Source(source.id(home)));
        objects.map(|objects| Read::objects(&objects.reference, home)).chain(sources)
    }
}
