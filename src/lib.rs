//! valfold folds ordered layers of Helm values into one Secret.
//!
//! Imports go one way: `cli`, `controller`, `resolve`, `cluster` and `artifact`, `plan`, `render`,
//! `api`, `values`.

pub mod api;
pub mod artifact;
pub mod cli;
pub mod cluster;
pub mod controller;
pub mod plan;
pub mod render;
pub mod resolve;
pub use valfold_values as values;
