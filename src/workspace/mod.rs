//! The command line works on manifests, checkouts and a live cluster.

pub mod disk;
pub mod live;
pub mod local;
mod memo;
pub mod parallel;
pub mod repo;
