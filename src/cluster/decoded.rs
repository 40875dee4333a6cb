//! Two forms in which a store can hold objects: as their metadata, or decoded.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{Detail, Raw, Watched};
use crate::api::{Failure, Meta, Object, Reason};

impl Watched for Meta {
    const DETAIL: Detail = Detail::Metadata;

    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        raw.metadata.slim()
    }
}

/// An object of one of valfold's kinds. One whose spec cannot be read still gets a status.
pub struct Decoded<Spec, Status> {
    /// The spec is the default one if there is a `problem`.
    pub object: Arc<Object<Spec, Status>>,
    pub problem: Option<Failure>,
}

impl<Spec, Status> Watched for Decoded<Spec, Status>
where
    Spec: DeserializeOwned + Default + Send + Sync + 'static,
    Status: DeserializeOwned + Default + Send + Sync + 'static,
{
    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        let spec = raw.spec();
        let problem = spec.as_ref().err().map(|error| {
            let message = format!("cannot read the spec: {error}; correct it, or upgrade valfold");
            Failure::new(Reason::InvalidSpec, message)
        });
        let (spec, status) = (spec.unwrap_or_default(), raw.status().unwrap_or_default());
        Self { object: Arc::new(Object { metadata: raw.metadata.slim(), spec, status }), problem }
    }
}
