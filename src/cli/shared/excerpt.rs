//! The lines of a file that an error points at. Never those of a file that may be secret.

use std::path::Path;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::style::{self, Palette};
use crate::api::names;
use crate::render::{Answer, Inputs, Limits};
use crate::values;
use crate::workspace::disk;

const LINES_BEFORE: usize = 2;
const LONGEST_LINE: usize = 120;

/// For the failure of a stack in `namespace` that had read `inputs`.
pub fn among(message: &str, inputs: &Inputs, namespace: &str) -> Option<String> {
    let sources = inputs.values().flat_map(|answer| match answer {
        Ok(Answer::Sources(sources)) => sources.as_slice(),
        _ => &[],
    });
    let blamed = sources.filter(|source| source.id.kind != names::SECRET).filter_map(|source| {
        let (before, place) =
            message.split_once(&format!("{} ", source.id.seen_from(namespace)))?;
        let (path, line) = split_place(place)?;
        Some((before.len(), source.files.get(path).filter(|file| !file.native)?, line))
    });
    let (_, file, line) = blamed.min_by_key(|(position, ..)| *position)?;
    draw(&values::decode(&file.bytes, &Arc::default()).ok()?, line)
}

/// For a message that starts with a place in a local file.
pub fn on_disk(message: &str) -> Option<String> {
    let (path, line) = split_place(message).filter(|(path, _)| Path::new(path).is_file())?;
    let file = disk::read(Path::new(path), Limits::default().max_file_size).ok()?;
    let text = values::decode(&file.bytes, &Arc::default()).ok()?;
    // It may be the manifest of a Secret, and too broken to tell.
    let may_be_secret =
        text.lines().any(|line| line.contains("kind") && line.contains(names::SECRET));
    if may_be_secret { None } else { draw(&text, line) }
}

/// Reads the `file:line:` that `text` starts with.
fn split_place(text: &str) -> Option<(&str, usize)> {
    let mut parts = text.split(':');
    Some((parts.next()?, parts.next()?.parse().ok()?))
}

fn draw(text: &str, line: usize) -> Option<String> {
    if text.contains("ENC[") {
        return None;
    }
    let first = line.saturating_sub(LINES_BEFORE).max(1);
    let tidy = |line: &str| style::printable(&style::shorten(line, LONGEST_LINE)).into_owned();
    let mut lines: Vec<String> = text.lines().take(line).skip(first - 1).map(tidy).collect();
    while lines.pop_if(|last| last.trim().is_empty()).is_some() {}
    let marked = lines.last()?.trim_start().len();
    let shown = lines.join("\n");
    let mark = AnnotationKind::Primary.span(shown.len() - marked..shown.len());
    let snippet = Snippet::source(&shown).line_start(first).fold(false).annotation(mark);
    let renderer = if Palette::stderr().is_on() { Renderer::styled() } else { Renderer::plain() };
    Some(renderer.render(&[Group::with_level(Level::ERROR).element(snippet)]))
}
