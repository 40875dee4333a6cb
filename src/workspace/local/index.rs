//! The index finds manifests by kind, namespace and name.

use std::collections::BTreeMap;

use super::Manifest;
use crate::api::{Failure, ObjectId, Reason};

/// Several manifests may share an address, which matters only once something reads it.
#[derive(Clone, Default)]
pub(super) struct Index(BTreeMap<(String, ObjectId), Vec<Manifest>>);

impl Index {
    pub fn insert(&mut self, manifest: Manifest) {
        let same = self.0.entry((manifest.group().to_owned(), manifest.id())).or_default();
        if same.iter().all(|other| other.object != manifest.object) {
            same.push(manifest);
        }
    }

    pub fn replace(&mut self, manifest: Manifest) {
        self.0.insert((manifest.group().to_owned(), manifest.id()), vec![manifest]);
    }

    pub fn get(&self, group: &str, id: &ObjectId) -> Result<Option<&Manifest>, Failure> {
        self.0.get(&(group.to_owned(), id.clone())).map(|same| only(same)).transpose()
    }

    /// Each item holds the versions of one object. They are in order of namespace and name.
    pub fn of_kind<'a>(
        &'a self,
        group: &'a str,
        kind: &'a str,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = &'a [Manifest]> {
        let first = (group.to_owned(), ObjectId::new(kind, namespace.unwrap_or_default(), ""));
        let within = move |((own, id), _): &(&(String, ObjectId), &Vec<Manifest>)| {
            own == group && id.kind == kind && namespace.is_none_or(|name| id.namespace == name)
        };
        self.0.range(first..).take_while(within).map(|(_, same)| same.as_slice())
    }
}

pub(super) fn only(same: &[Manifest]) -> Result<&Manifest, Failure> {
    if let [one] = same {
        return Ok(one);
    }
    let places: Vec<String> = same.iter().take(2).map(Manifest::place).collect();
    let message = format!(
        "{} is defined differently at {}; pass the manifests of one cluster, or pipe in kustomize build",
        same.first().map(|manifest| manifest.id().to_string()).unwrap_or_default(),
        places.join(" and ")
    );
    Err(Failure::new(Reason::InvalidSpec, message))
}
