//! Presents a ConfigMap, Secret or ValueLayer as files.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use crate::api::{Failure, Meta, Packed, Reason, names};
use crate::files::File;
use crate::render::Source;

/// Errors name keys, never what they hold.
pub fn source_from_object(kind: &str, mut object: Json) -> Result<Source, Failure> {
    let invalid = |message: String| Failure::new(Reason::InvalidValues, message);
    let mut take = |field: &str| object.get_mut(field).map(Json::take).unwrap_or_default();
    let mut meta: Meta = serde_json::from_value(take("metadata")).map_err(|_| {
        invalid(format!("this {kind} has invalid metadata; quote its labels and annotations"))
    })?;
    // Another annotation can hold a copy of the whole Secret.
    meta.annotations.retain(|key, _| key.starts_with(names::GROUP));
    let id = meta.id(kind);

    let mut files = BTreeMap::new();
    // Each flag says whether the field is in base64. As in the API server, stringData overrides
    // data.
    let fields: &[(&str, bool)] = match kind {
        names::SECRET => &[("data", true), ("stringData", false)],
        names::CONFIG_MAP => &[("binaryData", true), ("data", false)],
        _ => {
            let file = File::from_values(&Packed::new(&take("spec")["values"]));
            files.insert(names::DEFAULT_KEY.to_owned(), file);
            &[]
        }
    };
    for (field, is_base64) in fields {
        let entries = match take(field) {
            Json::Null => continue,
            Json::Object(entries) => entries,
            _ => return Err(invalid(format!("{field} must be a map of strings")).at(&id)),
        };
        for (key, content) in entries {
            let bytes = decode(content, *is_base64)
                .map_err(|problem| invalid(format!("{field}.{key} {problem}")).at(&id))?;
            files.insert(key, File::new(bytes));
        }
    }
    let revision = Some(meta.resource_version.clone()).filter(|version| !version.is_empty());
    Ok(Source { id, meta: Arc::new(meta), revision, files: Arc::new(files.into()) })
}

fn decode(content: Json, is_base64: bool) -> Result<Vec<u8>, &'static str> {
    match content {
        Json::Null => Ok(Vec::new()),
        Json::String(text) if is_base64 => (BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")))
            .map_err(|_| "is not base64; encode it, or move it to a field for plain text"),
        Json::String(text) => Ok(text.into_bytes()),
        _ => Err("is not a string; quote it, or start a block of YAML with |"),
    }
}
