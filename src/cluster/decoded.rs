//! Two forms in which a store can hold objects: as their metadata, or decoded.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::room::FREE_BYTES;
use super::{Detail, Raw, Watched};
use crate::api::{Failure, Meta, Object, Reason};

impl Watched for Meta {
    const DETAIL: Detail = Detail::Metadata;

    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        raw.metadata.slim()
    }

    fn weight(raw: &Raw) -> u64 {
        raw.metadata.slim_weight()
    }

    /// Without its marks an object is shared with no one, and is no one's output.
    fn cut(raw: Raw) -> Self {
        match Self::weight(&raw) {
            ..=FREE_BYTES => raw.metadata.slim(),
            _ => {
                Self { labels: Default::default(), annotations: Default::default(), ..raw.metadata }
            }
        }
    }
}

/// An object of one of valfold's kinds. One whose spec cannot be read still gets a status.
pub struct Decoded<Spec, Status> {
    /// The spec is the default one if there is a `problem`.
    pub object: Arc<Object<Spec, Status>>,
    pub problem: Option<Failure>,
    /// Even a write of its status keeps the API server busy for long.
    pub is_large: bool,
}

impl<Spec, Status> Watched for Decoded<Spec, Status>
where
    Spec: DeserializeOwned + Default + Send + Sync + 'static,
    Status: DeserializeOwned + Default + Send + Sync + 'static,
{
    fn decode(raw: Raw, _: Option<&Self>) -> Self {
        let (spec, is_large) =
            (raw.spec(), raw.spec.as_ref().is_some_and(|it| it.get().len() as u64 > FREE_BYTES));
        let problem = spec.as_ref().err().map(|error| {
            let message = format!("cannot read the spec: {error}; correct it, or upgrade valfold");
            Failure::new(Reason::InvalidSpec, message)
        });
        let (spec, status) = (spec.unwrap_or_default(), raw.status().unwrap_or_default());
        Self {
            object: Arc::new(Object { metadata: raw.metadata.slim(), spec, status }),
            problem,
            is_large,
        }
    }

    fn weight(raw: &Raw) -> u64 {
        let spec = raw.spec.as_ref().map_or("", |spec| spec.get());
        // A list of short paths takes several times its text.
        let strings = spec.matches("\",\"").count() * (size_of::<String>() + 8);
        Meta::weight(raw) + (spec.len() + strings) as u64
    }

    fn cut(raw: Raw) -> Self {
        let status = raw.status().unwrap_or_default();
        let object = Object { metadata: Meta::cut(raw), spec: Spec::default(), status };
        let message = "the namespace's large objects do not all fit the controller's memory; move \
                       inline values into files, or raise --memory-limit";
        let problem = Failure::new(Reason::LimitExceeded, message);
        Self { object: Arc::new(object), problem: Some(problem), is_large: true }
    }
}
