//! Why a command ends with status 2.

use std::fmt::Display;
use std::io;

use crate::api::Failure;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The controller would put the same reason and message in a status.
    #[error(transparent)]
    Failure(#[from] Failure),
    #[error("{0}")]
    Message(String),
}

impl Error {
    /// This serves `map_err`, as in `Error::io("read", path.display())`.
    pub fn io(verb: &str, what: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Message(format!("cannot {verb} {what}: {error}"))
    }
}
