//! Why something could not be done, in the words of a status condition.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::values::Origin;

/// Declares the enum together with the list of its variants, so that the two cannot part.
macro_rules! reasons {
    ($($name:ident,)*) => {
        /// The reason of a `Ready` condition that is false.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Reason {
            $($name,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

reasons! {
    SourceNotFound,
    SourceNotReady,
    ArtifactFailed,
    FileNotFound,
    InvalidValues,
    InvalidSpec,
    AccessDenied,
    LimitExceeded,
    OutputConflict,
    DecryptionFailed,
    TemplateFailed,
    SchemaViolation,
    PathNotAllowed,
    DependencyCycle,
    TriggerFailed,
    ApiFailed,
    SecretLost,
}

impl Reason {
    /// Whether only an edit can help. Flux stops waiting for a stalled object at once, so what may
    /// just be late is not stalled.
    pub fn is_stalled(self) -> bool {
        matches!(
            self,
            Self::InvalidValues
                | Self::InvalidSpec
                | Self::AccessDenied
                | Self::LimitExceeded
                | Self::TemplateFailed
                | Self::SchemaViolation
                | Self::PathNotAllowed
                | Self::DependencyCycle
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Where a layer stands in its stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    Variables(usize),
    Layers(usize),
    /// Read like a layer, but never merged.
    Schema,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variables(index) => write!(f, "spec.variables[{index}]"),
            Self::Layers(index) => write!(f, "spec.layers[{index}]"),
            Self::Schema => f.write_str("spec.schema"),
        }
    }
}

/// A line of a file, counted from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub origin: Arc<Origin>,
    pub number: u32,
}

/// A reason, and a message that says where and what to do. It never holds a secret value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{reason}: {message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
    /// The layer that the message names.
    pub layer: Option<Position>,
    /// The line that the message names.
    pub line: Option<Line>,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), layer: None, line: None }
    }

    /// Puts the place of the failure before its message.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn in_layer(self, layer: Position) -> Self {
        Self { layer: Some(layer), ..self.at(layer) }
    }

    /// The number 0 blames the whole file.
    pub fn at_line(self, origin: &Arc<Origin>, number: u32) -> Self {
        let line = (number > 0).then(|| Line { origin: origin.clone(), number });
        Self { line, ..self.at(origin.at(number)) }
    }
}
