//! Globs, sets of files, and the caches that hold them.

mod by_path;
mod cache;
mod file;
pub mod pattern;
mod patterns;

pub use by_path::{ByPath, MOST_TRIES};
pub use cache::{WeightedCache, weighted_cache};
pub use file::{File, Files};
pub use pattern::Pattern;
pub use patterns::Patterns;
