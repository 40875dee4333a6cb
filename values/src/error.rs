//! What is wrong with some values, and where.

use std::fmt;
use std::sync::Arc;

use super::{Node, Origin};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub origin: Arc<Origin>,
    /// Counted from 1; 0 if no line is to blame.
    pub line: u32,
    /// Says what to do. May name keys, but never quotes a secret value.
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

    /// An error at the place where `node` was written.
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
