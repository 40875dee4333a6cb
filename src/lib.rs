//! valfold folds ordered layers of Helm values into one Secret.
//!
//! Imports go one way: `cli`, `workspace`, `controller`, `cluster` and `artifact`, `plan`, `worker`,
//! `render`, `files`, `budget` and `memory`, `api`, `values`.

pub mod api;
mod artifact;
mod budget;
pub mod cli;
pub mod cluster;
pub mod controller;
pub mod files;
pub mod memory;
pub mod plan;
pub mod render;
mod worker;
mod workspace;
pub use valfold_values as values;
