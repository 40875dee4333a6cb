//! Turns merged values into the bytes that are published.

use sha2::{Digest, Sha256};

use crate::api::{Failure, Format, Reason};
use crate::values::{self, Node};

/// What Kubernetes lets a Secret or ConfigMap hold.
const MAX_OUTPUT: usize = 1 << 20;

pub fn emit(values: &Node, format: Format) -> Result<String, Failure> {
    emit_within(values, format, MAX_OUTPUT).map_err(|_| {
        let message = "the merged values are larger than 1 MiB, the most that Kubernetes stores in \
                       one object; split the stack, or leave out what the chart sets by default";
        Failure::new(Reason::LimitExceeded, message)
    })
}

pub fn emit_within(
    values: &Node,
    format: Format,
    max_bytes: usize,
) -> Result<String, values::TooLarge> {
    match format {
        Format::Yaml => values::emit_yaml(values, max_bytes),
        Format::Json => values::emit_json(values, max_bytes),
    }
}

/// The digest reads `sha256:<hex>`.
pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
