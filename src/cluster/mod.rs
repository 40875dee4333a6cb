//! Talking to the API server: calls, stores that watches feed, and the lease. It holds no policy.

mod client;
mod decoded;
pub mod lease;
mod objects;
mod resource;
mod room;
mod store;
mod watch;

pub use client::{Api, ApiError, Detail};
pub use decoded::Decoded;
pub use objects::{Account, find_resource, read_objects};
pub use resource::{Raw, Resource};
pub use store::{Change, Listener, Scope, Store, Watched};
pub use watch::{Health, Watch};
