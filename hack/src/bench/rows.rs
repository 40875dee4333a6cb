//! The names of the rows about a fleet, most of which the peer is measured in too.

/// From the start of the process until the last stack is published.
pub const COLD_START: &str = "cold-start";
/// A commit that changes every stack.
pub const CHANGE_ALL: &str = "change-all";
/// A commit that changes one stack, until its HelmRelease is patched.
pub const CHANGE_ONE: &str = "change-one";
/// A commit that changes no file in use.
pub const CHANGE_NONE: &str = "change-none";
/// A commit in another namespace while all of this one's stacks change.
pub const BUSY_NAMESPACE: &str = "busy-namespace";
pub const RESTART: &str = "restart";
/// The peak over all of the above.
pub const MEMORY: &str = "memory";
