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

/// The message may hold a stranger's text, so its further lines are indented and pass for no other.
pub fn say(tint: Tint, label: &str, message: impl Display) {
    let message = message.to_string();
    let mut lines = message.lines().map(style::printable);
    let first =
        format!("{} {}", Palette::stderr().paint(tint, label), lines.next().unwrap_or_default());
    log(&lines.fold(first, |all, line| {
        format!("{all}\n{}{line}", if line.starts_with(' ') { "" } else { "  " })
    }));
}

/// A CI runner obeys a line of its log that starts with `::`, even after spaces, or that holds `##[`.
/// A failure to write standard error has nowhere to go.
fn log(text: &str) {
    let defuse = |line: &str| {
        let escape = if line.trim_start().starts_with("::") { "\\::" } else { "::" };
        line.replacen("::", escape, 1).replace("##[", "##\\[") + "\n"
    };
    _ = io::stderr().write_all(text.lines().map(defuse).collect::<String>().as_bytes());
}

pub fn warn(message: impl Display) {
    say(Tint::Yellow, "warning:", message);
}

pub fn error(message: impl Display, excerpt: Option<String>) {
    say(Tint::Red, "error:", message);
    if let Some(excerpt) = excerpt {
        log(&excerpt);
    }
}
