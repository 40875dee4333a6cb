//! This crate reads, merges, compares and writes trees of values. It knows nothing of Kubernetes.
//!
//! It is a crate of its own so that `cargo install` can optimise it fully, and still build the rest quickly.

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
mod text;

pub use allowed::check_allowed;
pub use diff::{Change, diff};
pub use emit::{TooLarge, emit_json, emit_yaml, spell};
pub use error::{Error, ErrorKind};
pub use limits::Limits;
pub use map::Map;
pub use merge::{Edit, Identity, Indexes, ListRule, Strategy, merge, merge_at, merge_observed};
pub use node::{MASK, Node, Number, Origin, PLACEHOLDER, Value};
pub use parse::{Hook, Scalar, merge_documents, parse, parse_documents, parse_documents_with};
pub use path::{Path, PathPattern, Step};
pub use scalar::parse_word;
pub use surprise::{Surprise, Surprises};
pub use text::{decode, separate_json_values};
