//! The command line's world: manifests, checkouts and a live cluster.

pub mod disk;
pub mod live;
pub mod local;
mod memo;
pub mod parallel;
