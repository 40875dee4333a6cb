//! Flux's artifacts are downloaded and verified here, and their useful files shared among stacks.

mod cache;
mod digest;
mod download;
mod snapshot;
pub mod tls;
mod unpack;
mod url;

pub use cache::{Artifacts, Download, Observer};
pub use download::{ArtifactLimits, Fetcher};
pub use snapshot::{FilesToKeep, Snapshot};
pub use url::Hosts;
