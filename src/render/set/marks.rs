//! The label and annotations by which an object says that it is a set's.

use serde_json::{Value as Json, json};

use super::Identity;
use crate::api::{Meta, ObjectId, ValueStackSet, group_of, names};

/// This annotation holds `<namespace>/<name>` of the set that may write the object.
pub const SET: &str = "valfold.dev/set";
/// The set finds its objects by this label.
pub const SET_ID: &str = "valfold.dev/set-id";
/// This annotation holds the identity of the object's row.
const ROW: &str = "valfold.dev/row";
/// This annotation holds the hash of what was applied.
pub const APPLIED: &str = "valfold.dev/applied";
/// This annotation is present if the set created the object. See [`creation`].
pub const CREATED: &str = "valfold.dev/created";
pub const SHARD: &str = "sharding.fluxcd.io/key";

pub fn owner_name(set: &ObjectId) -> String {
    format!("{}/{}", set.namespace, set.name)
}

pub fn owner(meta: &Meta) -> Option<ObjectId> {
    let (namespace, name) = meta.annotation(SET)?.split_once('/')?;
    Some(ObjectId::new(names::VALUE_STACK_SET, namespace, name))
}

/// The set's name is hashed, since it can be too long for a label.
pub fn set_id(set: &ObjectId) -> String {
    blake3::hash(owner_name(set).as_bytes()).to_hex()[..32].to_owned()
}

/// The value of [`CREATED`] names the object too, so that a copy does not pass for the set's creation.
pub fn creation(set: &ObjectId, object: &ObjectId) -> String {
    format!("{object} by {}", owner_name(set))
}

pub fn row(meta: &Meta) -> Identity {
    meta.annotation(ROW).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub(super) fn is_made_by(object: &Json, set: &ObjectId) -> bool {
    let created = object["metadata"]["annotations"][CREATED].as_str().unwrap_or_default();
    created.rsplit_once(" by ").is_some_and(|(_, by)| by == owner_name(set))
}

/// The object's labels and annotations must be maps, or absent.
pub(super) fn mark(object: &mut Json, set: &ValueStackSet, row: &Identity) {
    let is_ours = group_of(object["apiVersion"].as_str().unwrap_or_default()) == names::GROUP;
    let (id, metadata) = (set.id(), &mut object["metadata"]);
    // The process that runs the set runs its stacks.
    if let Some(shard) = set.metadata.labels.get(SHARD).filter(|_| is_ours)
        && metadata["labels"].get(SHARD).is_none()
    {
        metadata["labels"][SHARD] = json!(shard);
    }
    metadata["labels"][SET_ID] = set_id(&id).into();
    metadata["annotations"][SET] = owner_name(&id).into();
    metadata["annotations"][ROW] = json!(row).to_string().into();
    // A template may have copied these from an object of its row.
    if let Some(annotations) = metadata["annotations"].as_object_mut() {
        annotations.retain(|key, _| key != APPLIED && key != CREATED);
    }
}
