//! The tree of values and what can be done with it. Knows nothing of Kubernetes.
//!
//! It is a crate of its own so that it can be built for speed, and the rest of valfold for size.

mod abridge;
mod allowed;
mod diff;
mod emit;
mod error;
mod events;
mod json;
mod limits;
mod map;
mod merge;
mod node;
mod parse;
mod path;
mod scalar;
mod surprise;

pub use allowed::check_allowed;
pub use diff::{Change, diff};
pub use emit::{TooLarge, emit_json, emit_yaml, spell};
pub use error::{Error, ErrorKind};
pub use events::{count_events, decode};
pub use limits::Limits;
pub use map::Map;
pub use merge::{ListRule, Strategy, merge, merge_at};
pub use node::{MASK, Node, Number, Origin, PLACEHOLDER, Value};
pub use parse::{
    Hook, Scalar, merge_documents, parse, parse_documents, parse_documents_with, parse_with,
};
pub use path::{Path, PathPattern, Step};
pub use scalar::string_from_bytes;
pub use surprise::{Surprise, Surprises};
