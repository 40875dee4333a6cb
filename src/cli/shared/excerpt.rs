//! An excerpt shows the lines that an error points at, unless the file may be secret.

use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::style::{self, Palette};
use crate::api::{Line, names};
use crate::render::{Answer, Inputs, Limits};
use crate::values;
use crate::workspace::disk;

const LINES_BEFORE: usize = 2;
const LONGEST_LINE: usize = 120;

/// The line is looked up among the `inputs` that a stack in `namespace` had read.
pub fn among(line: &Line, inputs: &Inputs, namespace: &str) -> Option<String> {
    let sources = inputs.values().flat_map(|answer| match answer {
        Ok(Answer::Sources(sources)) => sources.as_slice(),
        _ => &[],
    });
    let file = sources
        .filter(|it| {
            it.id.kind != names::SECRET && it.id.seen_from(namespace) == line.origin.source
        })
        .find_map(|source| source.files.get(&line.origin.file).filter(|file| !file.native))?;
    draw(&values::decode(&file.bytes, &line.origin).ok()?, line.number as usize)
}

/// A file that belongs to no source is read again from the disk.
pub fn on_disk(Line { origin, number }: &Line) -> Option<String> {
    let path =
        Some(Path::new(&origin.file)).filter(|it| origin.source.is_empty() && it.is_file())?;
    let file = disk::read(path, Limits::default().max_file_size).ok()?;
    let text = values::decode(&file.bytes, origin).ok()?;
    // It may be the manifest of a Secret, and too broken to tell.
    let may_be_secret =
        text.lines().any(|line| line.contains("kind") && line.contains(names::SECRET));
    if may_be_secret { None } else { draw(&text, *number as usize) }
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
