//! What a tenant can program runs in another process of this binary, whose memory and time the
//! system limits.

mod job;
mod process;
mod serve;
pub mod trial;

pub use job::{Job, Reply, Task};
pub use process::{Death, Handle, Settings, Worker};
pub use serve::serve;
