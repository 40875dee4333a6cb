//! Reads objects of any kind, with the rights of a user or of a service account.

use serde_json::Value;

use super::{Api, Detail, Resource};
use crate::api::{Failure, ObjectId, ObjectsRef, Reason};

const LARGEST_LIST_MIB: u64 = 128;

/// A service account, with a client that has its rights.
pub struct Account {
    pub id: ObjectId,
    pub api: Api,
}

impl Account {
    pub fn new(api: &Api, namespace: &str, name: &str) -> Self {
        let id = ObjectId::new("ServiceAccount", namespace, name);
        Self { id, api: api.acting_as(namespace, name) }
    }
}

pub async fn find_resource(api: &Api, api_version: &str, kind: &str) -> Result<Resource, Failure> {
    let found = api.discover(api_version, kind).await;
    let resource = found.map_err(|error| error.failure(format_args!("look up {api_version}")))?;
    resource.ok_or_else(|| {
        let message = format!(
            "the cluster has no kind {kind} in {api_version}; install its CRD or correct the name"
        );
        Failure::new(Reason::SourceNotFound, message)
    })
}

/// Reads what a reference names, with whatever rights `api` has.
pub async fn read_objects(
    api: &Api,
    resource: &Resource,
    namespace: &str,
    reference: &ObjectsRef,
) -> Result<Vec<Value>, Failure> {
    let found = match &reference.name {
        Some(name) => api
            .get(&resource.path(namespace, name), Detail::Whole)
            .await
            .map(|one| Some(Vec::from_iter(one))),
        None => {
            let selector = reference.selector.as_ref().map(ToString::to_string).unwrap_or_default();
            let path = resource.collection_path(namespace);
            api.list_within(&path, &selector, Detail::Whole, LARGEST_LIST_MIB << 20).await
        }
    };
    let found = found.map_err(|error| error.failure(format_args!("read {}", resource.plural)))?;
    let mut objects: Vec<Value> = found.ok_or_else(|| {
        let message = format!(
            "the selected {} are too large to hold in {LARGEST_LIST_MIB} MiB; narrow the selector",
            resource.plural
        );
        Failure::new(Reason::LimitExceeded, message)
    })?;
    // The items of a list of a built-in kind lack these.
    for object in objects.iter_mut().filter_map(Value::as_object_mut) {
        object.insert("apiVersion".to_owned(), resource.api_version.clone().into());
        object.insert("kind".to_owned(), resource.kind.clone().into());
    }
    Ok(objects)
}
