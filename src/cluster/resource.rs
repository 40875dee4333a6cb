//! Where a kind lives in the API, and an object before it is decoded.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::api::{Meta, Object, SourceKind, flux, names};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Makes text safe as one part of a path or query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    /// A kind that valfold knows without discovery: its own, Flux's, and a few of Kubernetes'.
    pub fn known(kind: &str) -> Self {
        let api_version = match kind {
            names::SECRET | names::CONFIG_MAP | "Pod" | "Service" | "ReplicationController" => "v1",
            names::HELM_RELEASE => flux::HELM_API_VERSION,
            names::ARTIFACT_GENERATOR => flux::GENERATOR_API_VERSION,
            names::KUSTOMIZATION => flux::KUSTOMIZE_API_VERSION,
            "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" => "apps/v1",
            "Job" | "CronJob" => "batch/v1",
            "Application" => "argoproj.io/v1alpha1",
            _ if SourceKind::is_flux(kind) => flux::SOURCE_API_VERSION,
            _ => names::API_VERSION,
        };
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            plural: names::plural(kind),
            namespaced: true,
        }
    }

    pub fn group_path(api_version: &str) -> String {
        match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
            None => format!("/api/{}", escape(api_version)),
        }
    }

    /// An empty namespace means all of them.
    pub fn collection_path(&self, namespace: &str) -> String {
        let group = Self::group_path(&self.api_version);
        if self.namespaced && !namespace.is_empty() {
            format!("{group}/namespaces/{}/{}", escape(namespace), self.plural)
        } else {
            format!("{group}/{}", self.plural)
        }
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection_path(namespace), escape(name))
    }
}

/// An object whose spec and status are still text, so that one bad object cannot fail a list.
#[derive(Clone, Deserialize)]
pub struct Raw {
    pub metadata: Meta,
    pub spec: Option<Box<RawValue>>,
    pub status: Option<Box<RawValue>>,
}

impl Raw {
    pub fn spec<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        decode_part(self.spec.as_deref())
    }

    pub fn status<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        decode_part(self.status.as_deref())
    }

    /// See [`Meta::slim`].
    pub fn slim(self) -> Self {
        Self { metadata: self.metadata.slim(), ..self }
    }

    /// A part that cannot be read gets its default.
    pub fn object<Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default>(
        self,
    ) -> Object<Spec, Status> {
        let (spec, status) = (self.spec().unwrap_or_default(), self.status().unwrap_or_default());
        Object { metadata: self.metadata, spec, status }
    }

    /// Resource versions of one kind grow with every write.
    pub fn version(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap_or_default()
    }
}

impl From<Meta> for Raw {
    fn from(metadata: Meta) -> Self {
        Self { metadata, spec: None, status: None }
    }
}

fn decode_part<T: DeserializeOwned>(json: Option<&RawValue>) -> serde_json::Result<T> {
    serde_json::from_str(json.map_or("{}", RawValue::get))
}
