//! An error ends a command with status 2.

use std::fmt::Display;
use std::io;

use crate::api::{Failure, Line};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The controller would put the same reason and message in a status.
    #[error(transparent)]
    Failure(#[from] Failure),
    #[error("{0}")]
    Message(String),
}

impl Error {
    pub fn line(&self) -> Option<&Line> {
        match self {
            Self::Failure(failure) => failure.line.as_ref(),
            Self::Message(_) => None,
        }
    }

    /// This serves `map_err`, as in `Error::io("read", path.display())`.
    pub fn io(verb: &str, what: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Message(format!("cannot {verb} {what}: {error}"))
    }
}
