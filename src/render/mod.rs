//! A stack's spec and the bytes of its inputs become a document, or a list of what is still needed.
//! No I/O, clock or randomness, so the CLI and the controller agree byte for byte.

mod access;
mod applier;
mod choose;
mod content;
pub mod cost;
mod engine;
pub mod envsubst;
mod fold;
mod inputs;
mod limits;
pub mod objects;
mod output;
mod prepared;
mod record;
pub mod schema;
pub mod secret_keys;
pub mod set;
pub mod sops;
mod source;
mod stack;
mod substitute;
pub mod template;
mod variables;

pub use access::Access;
pub use engine::Engine;
pub use fold::Applied;
pub use inputs::{Answer, Inputs, Need, Source, missing_source};
pub use limits::{Limits, parse_size};
pub use output::{digest, emit, emit_within};
pub use record::Query;
pub use source::source_from_object;
pub use stack::{Rendered, Step, render};
pub use variables::UNKNOWN_VARIABLE;
