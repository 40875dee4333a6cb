//! Everything that a command prints goes through here.

use std::fmt::Display;
use std::io::{self, Write};

use super::Error;
use super::style::{self, Palette, Tint};
use crate::api::{Failure, Format, Reason};
use crate::render;
use crate::values::Node;

/// No Secret has to hold what is printed, so it is bounded only to stop a runaway.
const MAX_PRINTED: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

pub fn emit(values: &Node, format: Format) -> Result<String, Failure> {
    render::emit_within(values, format, MAX_PRINTED)
        .map_err(|error| Failure::new(Reason::LimitExceeded, error.to_string()))
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Error> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Error::io("write", "the output")),
    }
}

pub fn print_json(report: &serde_json::Value) -> Result<(), Error> {
    print(&format!("{report:#}\n"))
}

/// The message may hold users' text. A failure to write standard error has nowhere to go.
pub fn say(tint: Tint, label: &str, message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(style::printable).collect();
    _ = writeln!(io::stderr(), "{} {}", Palette::stderr().paint(tint, label), lines.join("\n"));
}

pub fn warn(message: impl Display) {
    say(Tint::Yellow, "warning:", message);
}

pub fn error(message: impl Display, excerpt: Option<String>) {
    say(Tint::Red, "error:", message);
    if let Some(excerpt) = excerpt {
        _ = writeln!(io::stderr(), "{excerpt}");
    }
}
