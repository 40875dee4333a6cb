//! The commands share how they find stacks, reach a cluster and write to a terminal.

pub mod connection;
pub mod consumers;
mod error;
pub mod excerpt;
pub mod git;
pub mod health;
pub mod hints;
mod kubeconfig;
pub mod manifests;
pub mod progress;
pub mod releases;
pub mod repo;
pub mod request;
pub mod sources;
pub mod streams;
pub mod style;
pub mod targets;

pub use error::Error;
