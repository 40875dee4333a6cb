//! An error says what is wrong with some values, and where.

use std::fmt;
use std::sync::Arc;

use super::{Node, Origin};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub origin: Arc<Origin>,
    /// Lines count from 1, and 0 means that no line is to blame.
    pub line: u32,
    /// The message says what to do. It may name keys, but never quotes a secret value.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    Limit,
    NotAllowed,
}

impl Error {
    pub fn new(
        kind: ErrorKind,
        origin: &Arc<Origin>,
        line: u32,
        message: impl Into<String>,
    ) -> Self {
        Self { kind, origin: origin.clone(), line, message: message.into() }
    }

    /// The error points to where `node` was written.
    pub fn at(kind: ErrorKind, node: &Node, message: impl Into<String>) -> Self {
        Self::new(kind, &node.origin, node.line, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.origin.at(self.line), self.message)
    }
}

impl std::error::Error for Error {}
