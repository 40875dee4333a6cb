//! A stack between its passes. Packed, it takes a third of the memory that it does decoded.

use serde_json::value::RawValue;

use super::packed::Packed;
use crate::api::{Meta, StackSpec, StackStatus};
use crate::cluster::kinds::{Decoded, slim};
use crate::cluster::{Raw, Watched};

pub struct Stored {
    pub metadata: Meta,
    spec: Option<Packed>,
    status: Option<Packed>,
}

impl Watched for Stored {
    fn decode(Raw { metadata, spec, status }: Raw, _: Option<&Self>) -> Self {
        let pack = |part: Box<RawValue>| Packed::new(part.get().as_bytes());
        Self { metadata: slim(metadata), spec: spec.map(pack), status: status.map(pack) }
    }
}

impl Stored {
    pub fn unpack(&self) -> Decoded<StackSpec, StackStatus> {
        let [spec, status] = [&self.spec, &self.status].map(|part| part.as_ref()?.text());
        Decoded::new(self.metadata.clone(), spec.as_deref(), status.as_deref())
    }
}
