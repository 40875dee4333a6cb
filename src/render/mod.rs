//! A stack's spec and the bytes of its inputs become a document, or a list of what is still needed.
//! No I/O, clock or randomness, so the CLI and the controller agree byte for byte.

mod by_path;
mod choose;
mod content;
mod engine;
mod fold;
mod inputs;
mod limits;
pub mod objects;
mod output;
pub mod pattern;
mod patterns;
mod prepared;
mod record;
pub mod schema;
pub mod set;
pub mod sops;
mod stack;
pub mod template;

pub use by_path::ByPath;
pub use engine::{Engine, weighted_cache};
pub use fold::Applied;
pub use inputs::{Answer, File, Files, Inputs, Need, Source};
pub use limits::{Limits, parse_size};
pub use output::{digest, emit, emit_within};
pub use pattern::Pattern;
pub use patterns::Patterns;
pub use prepared::Position;
pub use stack::{Rendered, Step, render};
